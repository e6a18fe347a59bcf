"""The SCL and the PLCopen XML are each turned back into plain Structured Text, and run."""

import re
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

from pillgate.core.errors import BadInput
from pillgate.plc.export.files import program_files, write_programs
from pillgate.plc.export.scl import to_scl
from pillgate.plc.export.source import read_units
from tests.plc.comparing import SETTINGS, STRUCTURED_TEXT, compare_gates, compare_indexed, st_gate
from tests.plc.st_translator import Unit, translate

FILES = program_files()
XML_SECTIONS = {"inputVars": "VAR_INPUT", "outputVars": "VAR_OUTPUT", "inOutVars": "VAR_IN_OUT"}


def from_scl(scl):
    text = re.sub(r"//.*|\{.*?\}|VERSION : 0.1|\bBEGIN\b|\"|(?<!\w)#", "", scl)
    text = re.sub(r"(?m)^(TYPE \w+)", r"\1 :", text).replace("VAR_TEMP", "VAR").replace("TON_TIME", "TON")
    for name, array in re.findall(r"TYPE (\w+) : (ARRAY.*?);", STRUCTURED_TEXT):
        text = text.replace(array, name)
        first = text.rindex("END_TYPE") + len("END_TYPE")
        text = f"{text[:first]}\nTYPE {name} : {array}; END_TYPE\n{text[first:]}"
    return text


def from_xml(xml):
    def kind(parent):
        if (array := parent.find("{*}array")) is not None:
            return "ARRAY[{lower}..{upper}] OF ".format(**array[0].attrib) + kind(array[1])
        if (members := parent.find("{*}struct")) is not None:
            return f"STRUCT {variables(members)} END_STRUCT"
        return parent[0].get("name") or parent[0].tag.split("}")[1]

    def variables(parent):
        return "\n".join(
            f"{one.get('name')} : {kind(one[0])}"
            + "".join(f" := {value.get('value')}" for value in one.findall(".//{*}simpleValue"))
            + ";"
            for one in parent
        )

    project = ElementTree.fromstring(xml)
    lines = [
        f"TYPE {one.get('name')} : {kind(one[0])}; END_TYPE" for one in project.findall(".//{*}dataType")
    ]
    for pou in project.findall(".//{*}pou"):
        category = {"function": "FUNCTION", "functionBlock": "FUNCTION_BLOCK"}[pou.get("pouType")]
        lines.append(f"{category} {pou.get('name')}")
        for part in pou.find("{*}interface"):
            tag = part.tag.split("}")[1]
            section = XML_SECTIONS.get(tag, "VAR RETAIN" if part.get("retain") else "VAR")
            lines.append(f": {kind(part)}" if tag == "returnType" else f"{section} {variables(part)} END_VAR")
        lines += [pou.findtext("{*}body/{*}ST/{*}xhtml"), f"END_{category}"]
    return "\n".join(lines)


def declarations(source):
    units = {name: unit for name, unit in translate(source).items() if isinstance(unit, Unit)}
    return {name: (unit.category, unit.sections, unit.initial) for name, unit in units.items()}


@pytest.mark.parametrize(("name", "read"), [("pillgate.scl", from_scl), ("pillgate.xml", from_xml)])
def test_each_form_declares_what_the_source_does_and_matches_the_reference(name, read):
    source = read(FILES[Path(name)])
    assert declarations(source) == declarations(STRUCTURED_TEXT)
    assert compare_gates(partial(st_gate, source=source), SETTINGS[-1], 0, 300)["opened"]
    assert compare_indexed(0, 200, source)[1].counts.opened


def test_the_form_for_beremiz_differs_only_in_its_version_and_the_element_that_holds_its_text():
    usual, beremiz = (FILES[Path(name)] for name in ("pillgate.xml", "pillgate.beremiz.xml"))
    assert beremiz == usual.replace("<xhtml ", "<p ").replace("</xhtml>", "</p>").replace("_0200", "_0201")
    assert "tc6_0200" in usual


SMALL = """
TYPE Row : ARRAY[0..1] OF WORD; END_TYPE
TYPE Pair : STRUCT N : INT; (* a member *) END_STRUCT; END_TYPE
FUNCTION Top : WORD
VAR_IN_OUT Words : Row; END_VAR
VAR_INPUT N : INT; END_VAR
VAR Both : Pair; END_VAR
Both.N := N; (* N, as it came *)
Top := SHL(Words[0], (Both.N + 1));
END_FUNCTION
FUNCTION_BLOCK Main
VAR Words : Row; Wait : TON; PT, Last : WORD := 16#FF; END_VAR
Wait(IN := Top(Words, LIMIT(0, 1, 2)) = PT, PT := T#1S);
END_FUNCTION_BLOCK
"""
SMALL_IN_SCL = """
// Small
TYPE "Pair" VERSION : 0.1 STRUCT N : INT; // a member
END_STRUCT; END_TYPE
FUNCTION "Top" : WORD { S7_Optimized_Access := 'TRUE' } VERSION : 0.1
VAR_INPUT N : INT; END_VAR
VAR_IN_OUT Words : ARRAY[0..1] OF WORD; END_VAR
VAR_TEMP Both : "Pair"; END_VAR
BEGIN
#Both.N := #N; (* N, as it came *)
#Top := SHL(IN := #Words[0], N := (#Both.N + 1));
END_FUNCTION
FUNCTION_BLOCK "Main" { S7_Optimized_Access := 'TRUE' } VERSION : 0.1
VAR Words : ARRAY[0..1] OF WORD; Wait {InstructionName := 'TON_TIME'; LibVersion := '1.0'} : TON_TIME;
PT : WORD := 16#FF; Last : WORD := 16#FF; END_VAR
BEGIN
#Wait(IN := "Top"(Words := #Words, N := LIMIT(MN := 0, IN := 1, MX := 2)) = #PT, PT := T#1S);
END_FUNCTION_BLOCK
"""


def test_scl_marks_its_names_and_names_its_arguments():
    assert to_scl(read_units(SMALL), "Small").split() == SMALL_IN_SCL.split()


@pytest.mark.parametrize(
    "source", ["PROGRAM Main END_PROGRAM", "FUNCTION_BLOCK B VAR A AT %I0; END_VAR END_FUNCTION_BLOCK"]
)
def test_a_construct_that_is_not_known_is_refused_and_never_left_out(source):
    with pytest.raises(ValueError, match="Expected"):
        read_units(source)


def test_the_programs_are_written_again_but_never_over_an_edited_one(tmp_path):
    written = write_programs(tmp_path / "new")
    sketch = tmp_path / "new/arduino_gate/arduino_gate.ino"
    assert {sketch, tmp_path / "new/pillgate.scl", tmp_path / "new/pillgate.xml"} < set(written)
    assert write_programs(tmp_path / "new") == written
    sketch.write_text("mine")
    with pytest.raises(BadInput, match="Name a new folder"):
        write_programs(tmp_path / "new")
    assert sketch.read_text() == "mine"
