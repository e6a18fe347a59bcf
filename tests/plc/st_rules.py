"""The types and names of Structured Text, and what an expression may do with them.

These are the rules of matiec, the compiler of OpenPLC and Beremiz. Where it accepts a construct and
then writes wrong C, or where compilers differ, the construct is refused.
"""

from dataclasses import dataclass

RANGES = {
    "INT": range(-(2**15), 2**15),
    "UINT": range(2**16),
    "WORD": range(2**16),
    "DINT": range(-(2**31), 2**31),
    "UDINT": range(2**32),
}
LITERAL = "a number"  # it takes the type of whatever it meets
SIGNED = {"INT", "DINT", LITERAL}
INTEGERS = SIGNED | {"UINT", "UDINT"}
ELEMENTARY = {"BOOL", "TIME", *RANGES}
COMPARISONS = {"=": "==", "<>": "!=", "<": "<", ">": ">", "<=": "<=", ">=": ">="}
LOGIC = {"OR": "|", "XOR": "^", "AND": "&"}
PARAMETERS = {"SHL": ["IN", "N"], "SHR": ["IN", "N"], "LIMIT": ["MN", "IN", "MX"]}

# The standard's keywords, functions and blocks. None may name a variable, in either case.
_RESERVED = """
    ACTION AND ARRAY AT BY CASE CONFIGURATION CONSTANT DO ELSE ELSIF EN ENO EXIT FALSE FOR FROM FUNCTION IF
    INITIAL_STEP MOD NOT OF ON OR PROGRAM REPEAT RESOURCE RETAIN RETURN STEP STRUCT TASK THEN TO TRANSITION
    TRUE TYPE UNTIL VAR WHILE WITH XOR
    BOOL BYTE DATE DINT DT DWORD INT LINT LREAL LWORD REAL SINT STRING TIME TOD UDINT UINT ULINT USINT WORD
    ABS ACOS ADD ASIN ATAN CONCAT COS DELETE DIV EQ EXP EXPT FIND GE GT INSERT LE LEFT LEN LIMIT LN LOG LT
    MAX MID MIN MOVE MUL MUX NE REPLACE RIGHT ROL ROR SEL SHL SHR SIN SQRT SUB TAN TRUNC
    CTD CTU CTUD F_TRIG RS R_TRIG SR TOF TON TP
"""
RESERVED = set(_RESERVED.split())


class RefusedError(Exception):
    """A real compiler would refuse this, or might give it another meaning."""


def require(condition, reason):
    if not condition:
        raise RefusedError(reason)


@dataclass(eq=False)
class ArrayType:
    """Two of these are different types, even with the same size and element."""

    size: int
    element: str

    def __str__(self):
        return "an array type that has no name"


@dataclass(frozen=True)
class Expression:
    python: str
    kind: str | ArrayType
    constant: int | None = None
    variable: str | None = None  # the variable that it is, or is a part of
    is_element: bool = False
    has_effect: bool = False  # it calls a function that changes a VAR_IN_OUT
    is_widened: bool = False  # 16-bit arithmetic, which C does in 32 bits until it is stored


def number(value):
    return Expression(f"({value})", LITERAL, constant=value)


def check_type(value, kind):
    if value.kind == LITERAL and kind in RANGES:
        require(value.constant in RANGES[kind], f"{value.constant} does not fit {kind}")
    else:
        require(value.kind == kind, f"no implicit conversion from {value.kind} to {kind}")


def common_type(*values):
    kind = next((value.kind for value in values if value.kind != LITERAL), None)
    require(kind, "write the result of arithmetic on bare numbers")
    for value in values:
        check_type(value, kind)
    return kind


def binary(left, operator, right):
    kind = common_type(left, right)
    if operator not in ("+", "-", "*"):
        require(not (left.is_widened or right.is_widened), "store UINT arithmetic first: C does not wrap it")
    has_effect = left.has_effect or right.has_effect
    if operator in COMPARISONS:
        require(kind in ELEMENTARY, f"{operator} does not apply to {kind}")
        python = f"({left.python} {COMPARISONS[operator]} {right.python})"
        return Expression(python, "BOOL", has_effect=has_effect)
    if operator in LOGIC:
        require(kind in ("BOOL", "WORD"), f"{operator} does not apply to {kind}")
        require(not right.has_effect, f"a call after {operator} is skipped by some compilers")
        return Expression(f"({left.python} {LOGIC[operator]} {right.python})", kind, has_effect=has_effect)
    is_duration = kind == "TIME" and operator in ("+", "-")
    require(kind in INTEGERS or is_duration, f"{operator} does not apply to {kind}")
    if operator in ("/", "MOD"):
        python = f"{'quotient' if operator == '/' else 'remainder'}({left.python}, {right.python})"
    else:
        python = f"{left.python} {operator} {right.python}"
    return Expression(f"result('{kind}', {python})", kind, has_effect=has_effect, is_widened=kind == "UINT")


def unary(operator, value):
    if operator == "NOT":
        require(value.kind == "BOOL", "NOT is only for BOOL: on a WORD, C sets the upper 16 bits too")
        return Expression(f"(not {value.python})", "BOOL", has_effect=value.has_effect)
    require(value.kind in SIGNED, f"- does not apply to {value.kind}")
    if value.kind == LITERAL:
        return number(-value.constant)
    return Expression(f"result('{value.kind}', -{value.python})", value.kind, has_effect=value.has_effect)


def standard_call(name, arguments):
    before, is_conversion, kind = name.partition("_TO_")
    listed = ", ".join(argument.python for argument in arguments)
    if is_conversion and len(arguments) == 1:
        require("TIME" not in (before, kind), f"the unit of {name} depends on the compiler")
        require(before in ELEMENTARY and kind in RANGES, f"{name} is not declared")
        check_type(arguments[0], before)
        python = f"wrapped('{kind}', {listed})"
    elif name in ("SHL", "SHR") and len(arguments) == 2:
        kind, python = "WORD", f"{name}({listed})"
        check_type(arguments[0], kind)
        require(arguments[1].kind in INTEGERS, f"{name} shifts by an integer")
    elif name == "LIMIT" and len(arguments) == 3:
        kind, python = common_type(*arguments), f"LIMIT({listed})"
    else:
        raise RefusedError(f"{name} is not declared with {len(arguments)} parameters")
    return Expression(python, kind, has_effect=any(argument.has_effect for argument in arguments))
