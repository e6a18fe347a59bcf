"""The interpreter is as strict as a real compiler.

Each case in the four tables was also given to the two builds of matiec that docs/plc.md names.
"""

import re

import pytest

from tests.plc.st_rules import RefusedError
from tests.plc.st_runner import Runtime

PROGRAM = """
TYPE Row : ARRAY[0..3] OF INT; END_TYPE
TYPE Item : STRUCT Count : INT; Cells : ARRAY[0..3] OF INT; END_STRUCT; END_TYPE
TYPE Items : ARRAY[0..3] OF Item; END_TYPE
FUNCTION Bump : INT
    VAR_IN_OUT X : Item; END_VAR
    X.Count := X.Count + 1; Bump := X.Count;
END_FUNCTION
FUNCTION SetAndRead : INT
    VAR_IN_OUT X : Item; Y : Item; END_VAR
    X.Count := 5; SetAndRead := Y.Count;
END_FUNCTION
FUNCTION Head : INT
    VAR_IN_OUT Numbers : Row; END_VAR
    Head := Numbers[0];
END_FUNCTION
FUNCTION_BLOCK Probe
    VAR_OUTPUT Result : INT; END_VAR
    VAR
        I : INT; U : UINT; D : DINT; UD : UDINT; W : WORD; B : BOOL; T : TIME;
        One : Item; Many : Items; Named : Row; Unnamed : ARRAY[0..3] OF INT; Lap : TON; Spare : INT;
    END_VAR
    Result := 0;
END_FUNCTION_BLOCK
"""


def running(statements):
    return PROGRAM.replace("Result := 0;", statements)


def run(source):
    runtime = Runtime(source)
    block = runtime.new("Probe")
    runtime.invoke(block)
    return block.Result


# matiec stops with an error at each of these.
BAD_DECLARATIONS = [
    ("END_STRUCT;", "END_STRUCT", "expected ; before END_TYPE"),
    ("Spare : INT", "Step : INT", "Step is taken"),
    ("Spare : INT", "Left : INT", "Left is taken"),
    ("Spare : INT", "bump : INT", "bump is taken"),
    ("Spare : INT", "ROW : INT", "ROW is taken"),
    ("Spare : INT", "ud : INT", "ud is taken"),
    ("Spare : INT", "A__B : INT", "not a name"),
    ("Spare : INT", "Spare : INT := TRUE", "from BOOL to INT"),
    ("Spare : INT;", "END_VAR VAR", "VAR is empty"),
    ("Head := Numbers[0]", "Head := Head(Numbers)", "Head is not declared"),
]
BAD_STATEMENTS = [
    ("I := Head(Unnamed);", "has no name to Row"),
    ("Named := One.Cells;", "has no name to Row"),
    ("D := I;", "from INT to DINT"),
    ("W := U;", "from UINT to WORD"),
    ("B := D = UD;", "from UDINT to DINT"),
    ("B := T > 5;", "from a number to TIME"),
    ("D := INT_TO_DINT(D);", "from DINT to INT"),
    ("D := LIMIT(0, D, I);", "from INT to DINT"),
    ("I := SHL(I, 1);", "from INT to WORD"),
    ("IF W THEN I := 1; END_IF;", "from WORD to BOOL"),
    ("Lap(IN := TRUE, PT := 5);", "from a number to TIME"),
    ("W := W + 1;", "+ does not apply to WORD"),
    ("U := U AND 1;", "AND does not apply to UINT"),
    ("U := -U;", "- does not apply to UINT"),
    ("I := 40000;", "does not fit INT"),
    ("U := -1;", "does not fit UINT"),
    ("Named[4] := 1;", "out of bounds"),
    ("Named[W] := 1;", "an index is an integer"),
    ("IF B THEN Missing := 1; END_IF;", "Missing is not declared"),
    ("IF B THEN I := One.Missing; END_IF;", "Item has no Missing"),
    ("Bump(One);", "result of Bump is dropped"),
    ("I := Bump(One, One);", "takes 1 arguments"),
    ("Lap.ET := T#1S;", "only by calling it"),
    ("IF B THEN END_IF;", "needs a statement"),
    ("FOR I := 0 TO 2 DO I := 5; END_FOR;", "counter is changed"),
    ("(* a (* nested *) comment *) I := 1;", "comment is not declared"),
    ("// a remark\nI := 1;", "/ is not declared"),
]
# matiec accepts these, and then its C does not compile, or does not do what one would expect.
MISCOMPILED = [
    ("Result := Bump(Many[1]);", "invalid C"),
    ("Result := TIME_TO_INT(T#2S);", "unit of TIME_TO_INT"),  # 2
    ("T := INT_TO_TIME(2); Result := BOOL_TO_INT(T = T#2MS);", "unit of INT_TO_TIME"),  # 0
    ("FOR I := 0 TO 0 DO Result := 1; END_FOR;", "just once"),  # 0 in Beremiz's
    ("FOR I := 0 TO Spare DO Result := 1; END_FOR;", "just once"),  # likewise
    ("Result := BOOL_TO_INT(U - 1 > 5);", "does not wrap"),  # 0
    ("Result := BOOL_TO_INT((NOT W) = 16#FFFF);", "upper 16 bits"),  # 0
    ("Result := SetAndRead(One, One);", "overlap"),  # 0
    ("B := B AND Bump(One) > 0; Result := One.Count;", "skipped by some"),  # 0
]
# Both matiecs give these results.
SOUND = [
    ("I := -7; Result := I / 2;", -3),
    ("I := -7; Result := I MOD 2;", -1),
    ("U := U - 1; Result := BOOL_TO_INT(U = 65535);", 1),
    ("Result := BOOL_TO_INT(UD - 1 > 5);", 1),
    ("Result := DINT_TO_INT(UDINT_TO_DINT(UD - 3));", -3),
    ("W := 16#8001; Result := WORD_TO_INT(SHL(W, 1));", 2),
    ("One := Many[1]; I := Bump(One); Result := 10 * One.Count + Many[1].Count;", 10),
    ("FOR I := 8 TO 0 BY -8 DO Result := Result + I + 1; END_FOR;", 10),
    ("WHILE Result < 1 DO Result := Result + 1; END_WHILE;", 1),
    ("FOR I := 1 TO 1000 DO T := T + T#1MS; END_FOR; Result := BOOL_TO_INT(T < T#1S);", 1),
]


@pytest.mark.parametrize(("good", "bad", "reason"), BAD_DECLARATIONS)
def test_a_declaration_that_matiec_refuses_is_refused(good, bad, reason):
    with pytest.raises(RefusedError, match=re.escape(reason)):
        Runtime(PROGRAM.replace(good, bad))


@pytest.mark.parametrize(("statements", "reason"), BAD_STATEMENTS + MISCOMPILED)
def test_a_statement_that_matiec_refuses_or_miscompiles_is_refused_before_it_runs(statements, reason):
    with pytest.raises(RefusedError, match=re.escape(reason)):
        Runtime(running(statements))


def test_a_parameter_of_an_array_type_with_no_name_is_refused():
    """matiec accepts the declaration, and then refuses every argument for it."""
    with pytest.raises(RefusedError, match="line 14: a parameter's array type needs a name"):
        Runtime(PROGRAM.replace("Numbers : Row", "Numbers : ARRAY[0..3] OF INT"))


@pytest.mark.parametrize(("statements", "expected"), SOUND)
def test_a_sound_program_gives_the_result_that_matiec_does(statements, expected):
    assert run(running(statements)) == expected


@pytest.mark.parametrize(
    ("statements", "error"),
    [
        ("D := 2147483647; D := D + 1;", OverflowError),
        ("T := T#500H; T := T + T;", OverflowError),
        ("T := T - T#1S;", OverflowError),
        ("I := 16; W := SHL(W, I);", OverflowError),
        ("I := -1; Named[I] := 1;", IndexError),
        ("I := 4; B := B AND Named[I] = 0;", IndexError),
        ("FOR I := 0 TO 2 DO D := 0; END_FOR; Result := I;", AttributeError),
        ("WHILE NOT B DO I := 0; END_WHILE;", TimeoutError),
    ],
)
def test_what_a_plc_need_not_define_raises_when_it_happens(statements, error):
    with pytest.raises(error):
        run(running(statements))
