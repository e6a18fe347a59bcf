"""Reads the configuration, and names the line and the cure for whatever is wrong with it.

Values stay text until the model says what they are, so YAML's guesses (`no` as false, `010` as 8,
`1e-3` as a word) never apply.
"""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pillgate.core.errors import BadInput
from pillgate.daemon.config import Config

MAX_FILE_KB = 64
Key = tuple[str, ...]
FEATURES = "camera", "features"


def load_config(path: Path) -> Config:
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
        return Config.model_validate(_values(path, root, (), lines), context=path.absolute().parent.resolve())
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the cause.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        key = tuple(map(str, problem["loc"]))
        line = lines.get(key) or lines.get(key[:-1])
        raise BadInput(f"{path}{f', line {line}' if line else ''}: {_explain(key, problem)}") from None


def _values(path: Path, mapping: yaml.MappingNode, parent: Key, lines: dict[Key, int]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, node in mapping.value:
        key, line = (*parent, str(name.value)), name.start_mark.line + 1
        where = f"{path}, line {line}: {'.'.join(key)}"
        if key in lines:
            raise BadInput(f"{where} is already set on line {lines[key]}. Keep one of them.")
        lines[key] = line
        if key == FEATURES:
            values[key[-1]] = _features(node, where)
        elif isinstance(node, yaml.MappingNode) and not parent:
            values[key[-1]] = _values(path, node, key, lines)
        elif not isinstance(node, yaml.ScalarNode):
            raise BadInput(f"{where} holds a list or a section. Give one value, and check the indentation.")
        elif not node.tag.endswith(":null"):
            values[key[-1]] = node.value
    return values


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
    mark = error.problem_mark
    assert mark and mark.buffer
    for number, line in enumerate(mark.buffer.splitlines()[: mark.line + 1], start=1):
        for blank, name in (("\t", "tabs"), ("\xa0", "no-break spaces")):
            if blank in line.partition("#")[0]:
                return f"line {number}: YAML does not take {name}. Type plain spaces."
    return f"line {mark.line + 1}: {error.problem}. Check the colons and the indentation."


def _explain(key: Key, problem: ErrorDetails) -> str:
    name, given = ".".join(key), problem["input"]
    match problem["type"]:
        case "extra_forbidden":
            known = known_keys()
            # A right name in the wrong section is as common as a wrong name.
            moved = [other for other in known if other.rpartition(".")[2] == key[-1]]
            guesses = moved or get_close_matches(name, known, n=1)
            cure = f"Did you mean {guesses[0]}?" if guesses else "Remove it."
            return f"{name} is not a known key. {cure}"
        case "missing":
            return f"{name} is missing. Add it."
        case "value_error" if isinstance(given, dict):
            return f"{problem['ctx']['error']}."
        case "model_type":
            return f"{name} is a section. Put its keys on indented lines below it."
        case "float_parsing" | "int_parsing":
            return (
                f"{name} is {given!r}. Write a plain number, with a point for decimals and no comma or unit."
            )
        case _:
            return (
                f"{name} is {given!r}. {problem['msg'].replace('Input', 'It').removeprefix('Value error, ')}."
            )


def known_keys(model: type[BaseModel] = Config, prefix: str = "") -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        keys.append(prefix + name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += known_keys(field.annotation, f"{name}.")
    return keys
