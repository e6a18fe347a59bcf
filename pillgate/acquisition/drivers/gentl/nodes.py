"""A camera's GenICam features: finding them by any of their names, what they accept, and their values."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from genicam import genapi
from pydantic import TypeAdapter

from pillgate.acquisition.drivers.gentl.dialects import OFF_WORDS, ON_WORDS, ONE_WORDS
from pillgate.acquisition.drivers.gentl.harvesters_patches import CAMERA_ERRORS, explain, forget_answers

T = TypeVar("T")
Value = bool | int | float | str
Number = genapi.IInteger | genapi.IFloat
UNLIMITED = 1e18  # GenApi gives its type's limit where a description states none


class InRegister(Exception):
    """The answer is in a register, and there is only a description of the camera."""

    def __init__(self, node_map: Any) -> None:
        self.node_map = node_map


def known(ask: Callable[[], T]) -> T | None:
    """None if only the real camera could tell."""
    try:
        return ask()
    except InRegister as error:
        forget_answers(error.node_map)
        return None


@dataclass(frozen=True)
class Feature:
    category: str
    name: str
    access: str
    value: str | None
    accepts: str


class NumberRange(NamedTuple):
    """What is not known is infinite, or a step of 0."""

    low: float
    high: float
    step: float

    @classmethod
    def of(cls, node: Any) -> "NumberRange":
        low, high = known(lambda: node.min), known(lambda: node.max)
        step = known(lambda: node.inc if isinstance(node, genapi.IInteger) or node.has_inc() else 0)
        return cls(-math.inf if low is None else low, math.inf if high is None else high, step or 0)

    @property
    def is_known(self) -> bool:
        return math.isfinite(self.high - self.low)

    def clamp(self, value: float) -> float:
        return min(max(value, self.low), self.high)

    def __str__(self) -> str:
        steps = f" in steps of {self.step:g}" if self.step not in (0, 1) else ""
        has_low, has_high = abs(self.low) < UNLIMITED, abs(self.high) < UNLIMITED
        if has_low and has_high:
            return f"{self.low:.10g} to {self.high:.10g}{steps}"
        if has_low or has_high:
            return (f"at least {self.low:.10g}" if has_low else f"at most {self.high:.10g}") + steps
        return f"a number{steps}"


class Nodes:
    """`names` is one feature's names with different makers, in one text: "ExposureTime ExposureTimeAbs".

    Whatever only a real camera could rule out counts as possible.
    """

    is_real = True

    def __init__(self, node_map: Any, camera: str) -> None:
        self._map, self.camera = node_map, camera

    def _named(self, names: str) -> Iterator[Any]:
        nodes = (self._map.get_node(name) for name in names.split() if self._map.has_node(name))
        return (node for node in nodes if not isinstance(node, genapi.ICategory))  # some call one Gain

    def find(self, names: str) -> Any | None:
        return next(filter(_may_be_available, self._named(names)), None)

    def has(self, names: str) -> bool:
        """Even if it is not available with the other features as they are now."""
        return any(map(_may_be_implemented, self._named(names)))

    def get(self, names: str) -> Any | None:
        node = self.find(names)
        return None if node is None else self.read(node)

    def read(self, node: Any) -> Any | None:
        return node.get_value(False, True) if genapi.is_readable(node) else None

    def write(self, node: Any, value: Value | None) -> None:
        """A command takes no value. A locked feature is left as it is, for the reading back to judge."""
        if value is None:
            node.execute()
        elif genapi.is_writable(node):
            node.set_value(value)

    def choices(self, names: str) -> tuple[str, ...]:
        return choices_of(self.find(names))

    def features(self) -> Iterator[Feature]:
        return self._below(self._map.get_node("Root")) if self._map.has_node("Root") else iter(())

    def _below(self, category: Any) -> Iterator[Feature]:
        for node in category.features:
            if isinstance(node, genapi.ICategory):
                yield from self._below(node)
            elif _may_be_implemented(node):
                yield _described(category.node.name, node)


def _may_be_available(node: Any) -> bool:
    return known(lambda: genapi.is_available(node)) is not False


def _may_be_implemented(node: Any) -> bool:
    return known(lambda: genapi.is_implemented(node)) is not False


def may_be_writable(node: Any) -> bool:
    return known(lambda: genapi.is_writable(node)) is not False


def choices_of(node: Any | None) -> tuple[str, ...]:
    entries = node.entries if isinstance(node, genapi.IEnumeration) else ()
    return tuple(entry.symbolic for entry in entries if _may_be_available(entry))


def is_sure_choice(node: Any, choice: str) -> bool:
    return bool(known(lambda: genapi.is_available(node.get_entry_by_name(choice))))


def fitted(node: Any, value: Value) -> Value:
    """The value in the node's own type. Raises ValueError if the node cannot take it.

    A whole number must fit exactly, and a float is rounded to the node's step.
    """
    if isinstance(node, genapi.IBoolean):
        return TypeAdapter(bool).validate_python(value)
    if isinstance(node, genapi.IEnumeration):
        return _entry(node, value)
    if isinstance(node, genapi.IString):
        return str(value)
    if not isinstance(node, Number):
        raise ValueError
    is_whole = isinstance(node, genapi.IInteger)
    if isinstance(value, str):
        value = int(value, 16 if value.lower().startswith("0x") else 10) if is_whole else float(value)
    limits = NumberRange.of(node)
    within = limits.clamp(value)
    # A float's limits are seldom round: 23.99999 stands for 24.
    if within != value and (is_whole or not math.isclose(within, value, rel_tol=1e-3)):
        raise ValueError
    if limits.step and abs(limits.low) < UNLIMITED:
        steps = (within - limits.low) / limits.step
        if is_whole and isinstance(value, int) and steps % 1:
            raise ValueError
        within = limits.low + round(steps) * limits.step
        within -= limits.step if is_whole and within > limits.high else 0
    return round(within) if is_whole else float(limits.clamp(within))


def _entry(node: Any, value: Value) -> str:
    words: tuple[str, ...] = (str(value),)
    if isinstance(value, bool):
        words = ON_WORDS if value else OFF_WORDS
    elif value == 1:
        words = tuple(word.format(name=node.node.name) for word in ONE_WORDS)
    choices = choices_of(node)
    spellings = {choice.lower(): choice for choice in choices}
    for word in words:
        if word.lower() in spellings:
            return word if word in choices else spellings[word.lower()]
    raise ValueError


def accepts(node: Any) -> str:
    if isinstance(node, genapi.IEnumeration):
        return ", ".join(choices_of(node))
    if isinstance(node, Number):
        return f"{NumberRange.of(node)} {node.unit}".strip()
    if isinstance(node, genapi.IBoolean):
        return "true, false"
    return "text" if isinstance(node, genapi.IString) else "no value"


def _described(category: str, node: Any) -> Feature:
    access = known(lambda: genapi.EAccessMode(node.get_access_mode()).name) or "?"
    value, accepted = None, ""
    try:
        if not isinstance(node, genapi.ICommand):
            value = known(lambda: node.to_string() if genapi.is_readable(node) else None)
            accepted = accepts(node) if may_be_writable(node) else ""
    except (*CAMERA_ERRORS, UnicodeDecodeError) as error:
        value = f"unreadable: {explain(error)}"
    return Feature(category, node.node.name, access, value, accepted)
