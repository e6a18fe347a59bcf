"""Reads the declarations of the Structured Text that ships, and rewrites the names and calls in its code."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

COMMENT = r"\(\*.*?\*\)"
_UNIT = re.compile(rf"{COMMENT}|\b(TYPE|FUNCTION_BLOCK|FUNCTION)\s+(\w+)(.*?)\bEND_\1\b|\S+", re.DOTALL)
_SECTION = re.compile(r"\s*(VAR(?:_\w+| RETAIN)?)\s(.*?)\bEND_VAR\b", re.DOTALL)
_KIND = r"(?:ARRAY\[(?P<first>\d+)\.\.(?P<last>\d+)\] OF )?(?P<element>\w+)"
_VARIABLE = re.compile(
    rf"(?P<before>(?:\s*\(\*(?:(?!\*\)).)*\*\))*)\s*(?P<names>\w+(?:, \w+)*) : {_KIND}"
    rf"(?: := (?P<initial>[\w#]+))?;(?P<after> *{COMMENT})?",
    re.DOTALL,
)
_TOKEN = re.compile(rf"{COMMENT}|\s+|\w+#\w+|\w+|:=|.", re.DOTALL)


@dataclass(frozen=True)
class StType:
    element: str
    bounds: tuple[str, str] | None = None  # of an array


@dataclass(frozen=True)
class StVariable:
    name: str
    kind: StType
    initial: str | None
    comment: str


@dataclass
class StUnit:
    """A type, a function or a function block."""

    category: str
    name: str
    comment: str
    kind: StType | None = None  # what a function gives, or what a type is if it is no structure
    sections: list[tuple[str, list[StVariable]]] = field(default_factory=list)
    code: str = ""

    def variables(self, *sections: str) -> list[StVariable]:
        return [one for name, some in self.sections if name in sections or not sections for one in some]


def read_units(source: str) -> list[StUnit]:
    units, comment = [], ""
    for found in _UNIT.finditer(source):
        if found[1]:
            units.append(_unit(found[1], found[2], found[3], comment))
            comment = ""
        elif found[0].startswith("(*"):
            comment = "" if found[0].startswith("(* ----") or not found.start() else _plain(found[0])
        else:
            raise ValueError(f"Expected a type, a function or a block, not {found[0]}")
    return units


def _unit(category: str, name: str, text: str, comment: str) -> StUnit:
    unit = StUnit(category, name, comment)
    if structure := re.fullmatch(r"\s*:\s*STRUCT\b(.*)END_STRUCT;\s*", text, re.DOTALL):
        unit.sections.append(("STRUCT", list(_variables(structure[1]))))
        return unit
    if kind := re.match(rf" : {_KIND};?", text):
        unit.kind, text = _kind(kind), text[kind.end() :]
    elif remark := re.match(rf" +{COMMENT}", text):
        unit.comment, text = _plain(remark[0]), text[remark.end() :]
    while section := _SECTION.match(text):
        unit.sections.append((section[1], list(_variables(section[2]))))
        text = text[section.end() :]
    unit.code = text.strip()
    return unit


def _variables(text: str) -> Iterator[StVariable]:
    while text.strip():
        if not (found := _VARIABLE.match(text)):
            raise ValueError(f"Expected a declaration, not {text.strip().splitlines()[0]}")
        comment = _plain(found["after"] or found["before"])
        for name in found["names"].split(", "):
            yield StVariable(name, _kind(found), found["initial"], comment)
        text = text[found.end() :]


def _kind(found: re.Match[str]) -> StType:
    return StType(found["element"], (found["first"], found["last"]) if found["first"] else None)


def _plain(comment: str) -> str:
    return " ".join(comment.replace("(*", "").replace("*)", "").split())


def parameters_of(units: Sequence[StUnit]) -> dict[str, list[str]]:
    functions = (unit for unit in units if unit.category == "FUNCTION")
    return {unit.name: [one.name for one in unit.variables("VAR_INPUT", "VAR_IN_OUT")] for unit in functions}


def rewrite(code: str, parameters: Mapping[str, Sequence[str]], spell: Callable[[str], str] = str) -> str:
    """Names the arguments of those functions, because an importer may reorder a function's parameters.

    `spell` gets each word but a member or a parameter.
    """
    tokens = _TOKEN.findall(code)
    places = [at for at, token in enumerate(tokens) if not token.isspace() and not token.startswith("(*")]
    words = ["", *(tokens[at] for at in places), ""]
    brackets: list[Iterator[str]] = []  # for each that is open, the parameters yet to be named
    for at, before, word, after in zip(places, words, words[1:], words[2:], strict=False):
        is_parameter = bool(brackets) and after == ":="
        if word.isidentifier() and before != "." and not is_parameter:
            tokens[at] = spell(word)
        if before in ("(", ",") and (name := next(brackets[-1], None)):
            tokens[at] = f"{name} := {tokens[at]}"
        if word == "(":
            brackets.append(iter(parameters.get(before, ())))
        elif word == ")":
            brackets.pop()
    return "".join(tokens)
