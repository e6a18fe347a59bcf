"""Structured Text as a project in PLCopen XML, the import format of CODESYS, TwinCAT and Beremiz."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pillgate.plc.export.source import StType, StUnit, StVariable, parameters_of, rewrite

XHTML = "http://www.w3.org/1999/xhtml"
ELEMENTARY = {"BOOL", "WORD", "INT", "UINT", "DINT", "UDINT", "TIME"}
POU_TYPES = {"FUNCTION": "function", "FUNCTION_BLOCK": "functionBlock"}
SECTIONS = {
    "VAR_INPUT": "inputVars",
    "VAR_OUTPUT": "outputVars",
    "VAR_IN_OUT": "inOutVars",
    "VAR": "localVars",
    "VAR RETAIN": "localVars",
}
CREATED = "1970-01-01T00:00:00"  # the format demands a time, and one version must always give the same file


@dataclass(frozen=True)
class Flavour:
    """The tools follow different versions of the schema, which lets any XHTML element hold a text."""

    namespace: str
    text_tag: str


CODESYS = Flavour("http://www.plcopen.org/xml/tc6_0200", "xhtml")
BEREMIZ = Flavour("http://www.plcopen.org/xml/tc6_0201", "p")


def to_plcopen(units: Sequence[StUnit], name: str, notice: str, flavour: Flavour) -> str:
    project = Element("project", xmlns=flavour.namespace)
    maker = {"companyName": "pillgate", "productName": "pillgate", "productVersion": version("pillgate")}
    SubElement(project, "fileHeader", maker, creationDateTime=CREATED, contentDescription=notice)
    coordinates = SubElement(SubElement(project, "contentHeader", name=name), "coordinateInfo")
    for language in "fbd", "ld", "sfc":
        SubElement(SubElement(coordinates, language), "scaling", x="1", y="1")
    types = SubElement(project, "types")
    data_types, pous = SubElement(types, "dataTypes"), SubElement(types, "pous")
    parameters = parameters_of(units)
    for unit in units:
        if unit.category == "TYPE":
            _add_data_type(data_types, unit)
        else:
            _add_pou(pous, unit, rewrite(unit.code, parameters))
    SubElement(SubElement(project, "instances"), "configurations")
    for text in project.iter("xhtml"):
        text.tag = flavour.text_tag
    indent(project)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(project, "unicode")}\n'


def _add_data_type(parent: Element, unit: StUnit) -> None:
    base = SubElement(SubElement(parent, "dataType", name=unit.name), "baseType")
    if unit.kind:
        _add_kind(base, unit.kind)
    else:
        _add_variables(SubElement(base, "struct"), unit.variables())


def _add_pou(parent: Element, unit: StUnit, code: str) -> None:
    pou = SubElement(parent, "pou", name=unit.name, pouType=POU_TYPES[unit.category])
    interface = SubElement(pou, "interface")
    if unit.kind:
        _add_kind(SubElement(interface, "returnType"), unit.kind)
    for section, variables in unit.sections:
        retained = {"retain": "true"} if section == "VAR RETAIN" else {}
        _add_variables(SubElement(interface, SECTIONS[section], retained), variables)
    _add_text(SubElement(pou, "body"), "ST", code)
    _add_text(pou, "documentation", unit.comment)


def _add_variables(parent: Element, variables: Sequence[StVariable]) -> None:
    for variable in variables:
        element = SubElement(parent, "variable", name=variable.name)
        _add_kind(SubElement(element, "type"), variable.kind)
        if variable.initial:
            SubElement(SubElement(element, "initialValue"), "simpleValue", value=variable.initial)
        _add_text(element, "documentation", variable.comment)


def _add_kind(parent: Element, kind: StType) -> None:
    if kind.bounds:
        array = SubElement(parent, "array")
        SubElement(array, "dimension", lower=kind.bounds[0], upper=kind.bounds[1])
        parent = SubElement(array, "baseType")
    if kind.element in ELEMENTARY:
        SubElement(parent, kind.element)
    else:
        SubElement(parent, "derived", name=kind.element)


def _add_text(parent: Element, tag: str, text: str) -> None:
    if text:
        SubElement(SubElement(parent, tag), "xhtml", xmlns=XHTML).text = text
