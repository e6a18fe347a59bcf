"""Reads the configuration, and names the line and the cure for whatever is wrong with it.

Values stay text until the model says what they are, so YAML's guesses (`no` as false, `010` as 8,
`1e-3` as a word) never apply.
"""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from pillgate.config.model import MEASURED_ON_SITE, Config
from pillgate.core.errors import BadInput

MAX_FILE_KB = 64
Key = tuple[str, ...]
FEATURES = "camera", "features"
_ODD_BLANKS = {"\t": "tabs", "\xa0": "no-break spaces", "\u3000": "full-width spaces"}
_WELL_FORMED = re.compile(r"(-.*|[{\[\]}].*|[^:]+:( .*)?)?")


def load_config(path: Path, *, is_measured: bool = True) -> Config:
    """A command that places no tablet need not wait for what is still to be measured on site."""
    with path.open("rb") as file:
        content = file.read(MAX_FILE_KB * 1024 + 1)
    if len(content) > MAX_FILE_KB * 1024:
        raise BadInput(f"{path} is over {MAX_FILE_KB} kB, too large for a configuration. Name the YAML file.")
    try:
        root = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        raise BadInput(f"{path}, {_explain_syntax(error)}") from None
    except (yaml.YAMLError, RecursionError):
        raise BadInput(f"{path} is not YAML text. Save it as UTF-8.") from None
    if not isinstance(root, yaml.MappingNode):
        raise BadInput(f"{path} holds no settings. Write them as `key: value` lines.")

    lines: dict[Key, int] = {}
    try:
        values = _values(path, root, (), lines)
        config = Config.model_validate(values, context=path.absolute().parent.resolve())
    except ValidationError as error:
        problem = error.errors()[0]
        key = tuple(map(str, problem["loc"]))
        line = lines.get(key) or lines.get(key[:-1])
        explanation = _explain(".".join(key), problem)
        raise BadInput(f"{path}{f', line {line}' if line else ''}: {explanation}") from None
    if missing := [key for key in config.missing_keys() if is_measured or key not in MEASURED_ON_SITE]:
        gaps = "; ".join(_explain_missing(name, lines) for name in missing)
        raise BadInput(f"{path}, {gaps}. Fill {'it' if len(missing) == 1 else 'them'} in.")
    return config


def _explain_missing(name: str, lines: dict[Key, int]) -> str:
    key = tuple(name.split("."))
    if key in lines:
        return f"line {lines[key]}: {name} is empty"
    return f"line {lines[key[:-1]]}: {name} is missing" if key[:-1] in lines else f"{name} is missing"


def _values(path: Path, mapping: yaml.MappingNode, parent: Key, lines: dict[Key, int]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    known = known_keys()
    for name, node in mapping.value:
        key, line = (*parent, str(name.value)), name.start_mark.line + 1
        dotted = ".".join(key)
        where = f"{path}, line {line}: {dotted if dotted.isprintable() else repr(dotted)}"
        if dotted not in known or "." in key[-1]:
            raise BadInput(f"{where} {_explain_unknown(key)}")
        if key in lines:
            raise BadInput(f"{where} is already set on line {lines[key]}. Keep one of them.")
        lines[key] = line
        if key == FEATURES:
            values[key[-1]] = _features(node, where)
        elif isinstance(node, yaml.MappingNode) and not parent:
            values[key[-1]] = _values(path, node, key, lines)
        elif not isinstance(node, yaml.ScalarNode):
            raise BadInput(f"{where} holds a list or a section. Give one value, and check the indentation.")
        elif not _means_default(node, known[dotted]):
            values[key[-1]] = node.value.strip()
    return values


def _means_default(node: yaml.ScalarNode, field: FieldInfo) -> bool:
    """The manual gives `none` as the default of the keys that may be left out."""
    text = node.value.strip().lower()
    return node.tag.endswith(":null") or not text or (text == "none" and field.default is None)


def _features(node: yaml.Node, where: str) -> list[tuple[str, str]]:
    """A selector is set again and again, so here a name may repeat. A command has no value."""
    features = []
    for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        pairs = item.value if isinstance(item, yaml.MappingNode) else [(item, yaml.ScalarNode("", ""))]
        for name, value in pairs:
            if not isinstance(name, yaml.ScalarNode) or not isinstance(value, yaml.ScalarNode):
                raise BadInput(f"{where} is nested too deeply. Write one `- Name: value` on each line.")
            if name.tag.endswith(":null"):
                continue
            if not re.fullmatch(r"\w+", name.value, re.ASCII):
                raise BadInput(
                    f"{where} holds {name.value!r}. Write `- Name: value`, with a space after the colon."
                )
            features.append((name.value, value.value))
    return features


def _explain_syntax(error: yaml.MarkedYAMLError) -> str:
    """YAML often stumbles a line after the mistake, so the lines before are searched for it."""
    mark = error.problem_mark
    assert mark and mark.buffer
    lines = mark.buffer.strip("\ufeff\0").splitlines()[: mark.line + 1]
    for number, line in enumerate(lines, start=1):
        typed = line.partition("#")[0]
        for blank, name in _ODD_BLANKS.items():
            if blank in typed:
                return f"line {number}: YAML does not take {name}. Type plain spaces."
        if not _WELL_FORMED.fullmatch(typed.strip()):
            return (
                f"line {number}: {typed.strip()!r} is not a setting. "
                "Write `key: value`, with a space after the colon, or begin a comment with #."
            )
    if "single document" in str(error.context):
        return f"line {mark.line + 1}: `---` begins a second document. Remove it."
    if "quoted" in str(error.context) and error.context_mark:
        return f"line {error.context_mark.line + 1}: A quote is left open, or holds a backslash. Correct it."
    return (
        f"line {mark.line + 1}: {error.problem}. Check the colons, and the indentation here and just above."
    )


def _explain_unknown(key: Key) -> str:
    name, known = ".".join(key), list(known_keys())
    if name in known:
        section, _, inner = name.partition(".")
        return f"is the manual's name for it. Write `{inner}:` on an indented line below `{section}:`."
    if key[-1].isdigit():  # `{open_ms: 15,5}` has a key 5
        return "is not a known key. Write numbers with a point for decimals and no comma."
    # A right name in the wrong section is as common as a wrong name.
    moved = [other for other in known if other.rpartition(".")[2] == key[-1]]
    guesses = moved or get_close_matches(name.lower(), known, n=1)
    return "is not a known key. " + (f"Did you mean {guesses[0]}?" if guesses else "Remove it.")


def _explain(name: str, problem: Mapping[str, Any]) -> str:
    given = problem["input"]
    match problem["type"]:
        case "value_error" if isinstance(given, dict):
            return f"{problem['ctx']['error']}."
        case "model_type":
            return f"{name} is a section. Put its keys on indented lines below it, each as `key: value`."
        case "float_parsing":
            cure = "Write a plain number, with a point for decimals and no comma or unit"
        case "int_parsing" | "int_from_float":
            cure = "Write a whole number, with no comma, point or unit"
        case "bool_parsing":
            cure = "Write true or false"
        case "ip_any_address":
            cure = "Write an IP address alone, such as 127.0.0.1, with no leading zeros"
        case _:
            cure = problem["msg"].replace("Input", "It").removeprefix("Value error, ")
    return f"{name} is {given!r}. {cure}."


def known_keys(model: type[BaseModel] = Config, prefix: str = "") -> dict[str, FieldInfo]:
    keys = {}
    for name, field in model.model_fields.items():
        keys[prefix + name] = field
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys |= known_keys(field.annotation, f"{name}.")
    return keys
