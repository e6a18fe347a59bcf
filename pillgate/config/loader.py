"""Reads the configuration, and names the line and the cure for whatever is wrong with it.

Values stay text until the model says what they are, so YAML's guesses (`no` as false, `010` as 8,
`1e-3` as a word) never apply.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import yaml
from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from pillgate.config.base import Section
from pillgate.config.cameras import OWN_KEYS, CamerasMisfit, Key, by_camera, named_cameras
from pillgate.config.model import Config, joined, parse_camera
from pillgate.core.errors import BadInput

# A pass's place rests on these, and nothing checks them while the line runs. So they have no default.
# The values only stand in for a blank, in commands that place no tablet.
MEASURED_ON_SITE = {
    "camera.max_delay_ms": 200,
    "gate.distance_mm": 10,
    "gate.close_ms": 500,
    "gate.valve_ms": 500,
    "plc.scan_ms": 50,
}

MAX_FILE_KB = 64
KnownKeys = dict[str, list[FieldInfo]]
Model = TypeVar("Model", bound=Section)
FEATURES = "features", "first_features"
CAMERAS = ("cameras",)
_ONE_VALUE = "holds a list or a section. Give one value, and check the indentation."
_NOT_A_LIST = "holds a list, but takes names. Write each as `name:`, with its keys indented below it."
_ODD_BLANKS = {"\t": "tabs", "\xa0": "no-break spaces", "\u3000": "full-width spaces"}
_WELL_FORMED = re.compile(r"(-.*|[{\[\]}].*|[^:]+:( .*)?)?")


def load_config(path: Path, *, is_measured: bool = True) -> Config:
    """A command that places no tablet need not wait for what is still to be measured on site."""
    lines: dict[Key, int] = {}
    values = _values(path, _read_yaml(path), (), lines, known_keys() | _keys_of_cameras())
    try:
        cameras = by_camera(values)
        if not is_measured:
            for number, own in enumerate(cameras.values()):
                _fill_unmeasured(own, is_first=number == 0)
        return joined([_parsed(path, name, own, lines) for name, own in cameras.items()])
    except CamerasMisfit as error:
        raise BadInput(f"{path}{_line_of(error.key, lines)}: {error}.") from None


def _parsed(path: Path, camera: str, values: dict[str, Any], lines: dict[Key, int]) -> Config:
    try:
        return parse_camera(camera, values, path.absolute().parent.resolve())
    except ValidationError as error:
        problems = error.errors()
        for problem in problems:
            problem["loc"] = problem["loc"][1:]  # it begins with the kind of machine
        raise BadInput(f"{path}{_explain_problems(problems, lines, known_keys(), camera)}") from None


def load_settings(path: Path, model: type[Model]) -> Model:
    """Reads another file in the same way. It may name `cameras` too."""
    known = known_keys(model)
    lines: dict[Key, int] = {}
    values = _values(path, _read_yaml(path), (), lines, known)
    try:
        named_cameras(values)
        return model.model_validate(values)
    except CamerasMisfit as error:
        raise BadInput(f"{path}{_line_of(error.key, lines)}: {error}.") from None
    except ValidationError as error:
        raise BadInput(f"{path}{_explain_problems(error.errors(), lines, known)}") from None


def _read_yaml(path: Path) -> yaml.MappingNode:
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
    return root


def _fill_unmeasured(values: dict[str, Any], *, is_first: bool) -> None:
    for name, stand_in in (MEASURED_ON_SITE | ({} if is_first else {"camera.at_mm": 0})).items():
        section, _, key = name.partition(".")
        if isinstance(values.setdefault(section, {}), dict):
            values[section].setdefault(key, stand_in)


def _explain_problems(
    problems: list[ErrorDetails], lines: dict[Key, int], known: KnownKeys, camera: str = ""
) -> str:
    """The first wrong value or, if there is none, every missing key."""
    for problem in problems:
        if problem["type"] != "missing":
            key = _as_typed(_key_of(problem, known), camera, lines)
            return f"{_line_of(key, lines)}: {_explain_value('.'.join(key), problem)}"
    missing = {_key_of(problem, known) for problem in problems}
    keys = [_as_typed(key, camera, lines) for name in known if (key := tuple(name.split("."))) in missing]
    gaps = "; ".join(_explain_missing(key, lines) for key in keys)
    return f", {gaps}. Fill {'it' if len(missing) == 1 else 'them'} in."


def _as_typed(key: Key, camera: str, lines: dict[Key, int]) -> Key:
    """Where this camera's value is, or belongs: in its own entry, unless it has the shared one."""
    entry = (*CAMERAS, camera)
    if not camera or key == ("camera",):
        return entry if camera else key
    own = (*entry, key[-1])
    is_own = own in lines or (key[:1] == ("camera",) and key not in lines)
    return own if is_own and OWN_KEYS.get(key[-1]) == key else key


def _line_of(key: Key, lines: dict[Key, int]) -> str:
    line = lines.get(key) or lines.get(key[:-1])
    return f", line {line}" if line else ""


def _key_of(problem: ErrorDetails, known: KnownKeys) -> Key:
    """Pydantic's location also names the member of each union, which is no part of the key."""
    parts = list(map(str, problem["loc"]))
    if named := problem.get("ctx", {}).get("key"):
        return parts[0], named
    key = tuple(parts[:1])
    for part in parts[1:]:
        if ".".join(_unnamed((*key, part))) in known:
            key = *key, part
    return key


def _explain_missing(key: Key, lines: dict[Key, int]) -> str:
    name = ".".join(key)
    if key in lines:
        return f"line {lines[key]}: {name} is empty"
    return f"line {lines[key[:-1]]}: {name} is missing" if key[:-1] in lines else f"{name} is missing"


def _values(
    path: Path, mapping: yaml.MappingNode, parent: Key, lines: dict[Key, int], known: KnownKeys
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, node in mapping.value:
        key, line = (*parent, str(name.value)), name.start_mark.line + 1
        typed, dotted = ".".join(key), ".".join(_unnamed(key))
        where = f"{path}, line {line}: {typed if typed.isprintable() else repr(typed)}"
        if dotted not in known or "." in key[-1]:
            raise BadInput(f"{where} {_explain_unknown(key, list(known))}")
        if key in lines:
            raise BadInput(f"{where} is already set on line {lines[key]}. Keep one of them.")
        lines[key] = line
        if key[-1] in FEATURES:
            values[key[-1]] = _features(node, where)
        elif isinstance(node, yaml.MappingNode) and (not parent or _is_section(known[dotted])):
            values[key[-1]] = _values(path, node, key, lines, known)
        elif _is_list_for(node, known[dotted]):
            values[key[-1]] = [item.value.strip() for item in node.value]
        elif not isinstance(node, yaml.ScalarNode):
            raise BadInput(f"{where} {_NOT_A_LIST if key == CAMERAS else _ONE_VALUE}")
        elif not _means_default(node, known[dotted]):
            values[key[-1]] = node.value.strip()
        elif parent[:1] == CAMERAS:  # it is still a camera; or it has the default, and not the shared value
            values[key[-1]] = {} if parent == CAMERAS else None
    return values


def _unnamed(key: Key) -> Key:
    """Every camera takes the same keys, whatever its name."""
    return (*CAMERAS, *key[2:]) if key[:1] == CAMERAS else key


def _keys_of_cameras() -> KnownKeys:
    known = known_keys()
    own = {f"cameras.{short}": known[".".join(key)] for short, key in OWN_KEYS.items()}
    return {"cameras": known["camera"], **own}


def _is_section(fields: list[FieldInfo]) -> bool:
    return any(section for field in fields for section in _sections_in(field.annotation))


def _is_list_for(node: yaml.Node, fields: list[FieldInfo]) -> bool:
    """Whether it is a list of plain values, for a key that takes one."""
    takes_list = any(get_origin(kind) is tuple for field in fields for kind in get_args(field.annotation))
    is_list = isinstance(node, yaml.SequenceNode)
    return takes_list and is_list and all(isinstance(item, yaml.ScalarNode) for item in node.value)


def _means_default(node: yaml.ScalarNode, fields: list[FieldInfo]) -> bool:
    """The manual gives `none` as the default of the keys that may be left out."""
    text = node.value.strip().lower()
    if node.tag.endswith(":null") or not text:
        return True
    return text == "none" and any(field.default is None for field in fields)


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


def _explain_unknown(key: Key, known: list[str]) -> str:
    name = ".".join(key)
    if name in known:
        section, _, inner = name.partition(".")
        return f"is the manual's name for it. Write `{inner}:` on an indented line below `{section}:`."
    if key[-1].isdigit():  # `{open_ms: 15,5}` has a key 5
        return "is not a known key. Write numbers with a point for decimals and no comma."
    if key[:1] == CAMERAS:
        own = [other.partition(".")[2] for other in known if other.startswith("cameras.")]
        return f"is not a known key. {_guess_own_key(key[-1].lower(), own)}"
    # A right name in the wrong section is as common as a wrong name.
    moved = [other for other in known if other.rpartition(".")[2] == key[-1]]
    guesses = moved or get_close_matches(name.lower(), known, n=1)
    return "is not a known key. " + (f"Did you mean {guesses[0]}?" if guesses else "Remove it.")


def _guess_own_key(typed: str, own: list[str]) -> str:
    begun = [name for name in own if name.startswith(typed) and name.count("_") == 1]
    if guesses := begun or get_close_matches(typed, own, n=1, cutoff=0.75):
        return f"Did you mean {guesses[0]}?"
    return "Remove it or, if it is a camera's name, indent it like the first."


def _explain_value(name: str, problem: ErrorDetails) -> str:
    given = problem["input"]
    match problem["type"]:
        case "value_error" if isinstance(given, dict):
            return f"{problem['ctx']['error']}."
        case "model_type":
            return f"{name} is a section. Put its keys on indented lines below it, each as `key: value`."
        case "unknown_kind":
            given = given[problem["ctx"]["key"]]
            cure = problem["msg"]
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


@cache
def known_keys(model: type[Section] = Config) -> KnownKeys:
    """Each key in the manual's order, with its field in each kind of its section."""
    keys: KnownKeys = {}
    for name, field in model.model_fields.items():
        if field.exclude:
            continue
        keys[name] = [field]
        for section in _sections_in(field.annotation):
            for key, inner in known_keys(section).items():
                keys.setdefault(f"{name}.{key}", []).extend(inner)
    return keys


def _sections_in(annotation: object) -> Iterator[type[Section]]:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation
    for member in get_args(annotation):
        yield from _sections_in(member)
