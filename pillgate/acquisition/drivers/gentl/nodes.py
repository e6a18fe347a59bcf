"""A camera's GenICam features: finding them by any of their names, setting them with proof, listing them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from genicam import genapi
from pydantic import TypeAdapter

from pillgate.acquisition.drivers.gentl.harvesters_patches import CAMERA_ERRORS, explain
from pillgate.core.errors import BadInput

READ_BACK_TOLERANCE = 0.02  # cameras round a float to what their sensor can do
ROUNDING = 0.05  # near 0, as of a gain in dB, a share of the value would allow nothing
Value = bool | int | float | str


@dataclass(frozen=True)
class Feature:
    category: str
    name: str
    access: str
    value: str | None
    accepts: str


class Nodes:
    """`names` is one feature's names with different makers, in one text: "ExposureTime ExposureTimeAbs"."""

    def __init__(self, node_map: Any, camera: str) -> None:
        self._map, self.camera = node_map, camera
        self._taken: dict[str, tuple[Value, str]] = {}  # each node's value when it was set, and the key

    def find(self, names: str) -> Any | None:
        nodes = (self._map.get_node(name) for name in names.split() if self._map.has_node(name))
        return next((node for node in nodes if genapi.is_available(node)), None)

    def has(self, names: str) -> bool:
        """Even if it is not available with the other features as they are now."""
        return any(
            self._map.has_node(name) and genapi.is_implemented(self._map.get_node(name))
            for name in names.split()
        )

    def get(self, names: str) -> Any | None:
        node = self.find(names)
        return node.get_value(False, True) if node is not None and genapi.is_readable(node) else None

    def choices(self, names: str) -> tuple[str, ...]:
        return tuple(getattr(self.find(names), "symbolics", ()))

    def need(self, names: str, key: str) -> Any:
        if (node := self.find(names)) is not None:
            return node
        first = names.split()[0]
        if self.has(names):
            raise BadInput(
                f"The camera {self.camera} does not offer {' or '.join(names.split())} with its other "
                f"settings, so {key} cannot be applied. See `pillgate camera info`."
            )
        guesses = get_close_matches(first, [one.name for one in self.features() if one.name != first], 1, 0.8)
        cure = f"Did you mean {guesses[0]}?" if guesses else "Remove that, or see `pillgate camera info`."
        raise BadInput(
            f"The camera {self.camera} has no {' or '.join(names.split())} to set for {key}. {cure}"
        )

    def put(self, names: str, value: Value, key: str) -> None:
        """`key` is the setting that asks for this. A whole number must fit exactly; a float is rounded."""
        node = self.need(names, key)
        try:
            if isinstance(node, genapi.ICommand):
                node.execute()
                return
            wanted = _fitted(node, value)
            if genapi.is_writable(node):
                node.set_value(wanted)
            taken = node.get_value(False, True) if genapi.is_readable(node) else wanted
            if _agrees(node, taken, wanted):
                self._taken[node.node.name] = taken, key
                return
            cause = f"It took {taken} instead" if genapi.is_writable(node) else f"It is fixed at {taken}"
        except ValueError:
            cause = f"It accepts {_accepts(node)}"
        except CAMERA_ERRORS as error:
            cause = f"It accepts {_accepts(node)}, but answers: {explain(error)}"
        shown = f"{value:g}" if isinstance(value, float) else value
        raise BadInput(f"The camera {self.camera} refuses {node.node.name} = {shown}, for {key}. {cause}.")

    def offer(self, names: str, value: Value, key: str) -> None:
        """Sets a feature that many cameras do not have."""
        if self.find(names) is not None:
            self.put(names, value, key)

    def put_if_present(self, names: str, value: Value, key: str) -> None:
        """For a switch that some cameras lack, but without which the others ignore the setting."""
        if self.has(names):
            self.put(names, value, key)

    def check_kept(self, names: str) -> None:
        """Each of these that was set must still hold: a camera moves one feature to make room for another."""
        for name in filter(self._taken.__contains__, names.split()):
            taken, key = self._taken[name]
            value = self.get(name)
            if value is not None and not _agrees(self.find(name), value, taken):
                raise BadInput(
                    f"The camera {self.camera} changed {name} from {taken} to {value} when it was given its "
                    f"other settings. Change {key}, or the rate or window that limits it."
                )

    def choose(self, names: str, values: Sequence[str], key: str) -> None:
        """Sets whichever of these, one choice under several makers' names, the camera has."""
        self.put(names, next((value for value in values if value in self.choices(names)), values[0]), key)

    def features(self) -> Iterator[Feature]:
        return self._below(self._map.get_node("Root"))

    def _below(self, category: Any) -> Iterator[Feature]:
        for node in category.features:
            if isinstance(node, genapi.ICategory):
                yield from self._below(node)
            elif genapi.is_implemented(node):
                yield _described(category.node.name, node)


def _fitted(node: Any, value: Value) -> Value:
    """Raises ValueError if the node cannot take it."""
    if isinstance(node, genapi.IBoolean):
        return TypeAdapter(bool).validate_python(value)
    if isinstance(node, genapi.IEnumeration):
        if value not in node.symbolics:
            raise ValueError
        return value
    if not isinstance(node, genapi.IInteger | genapi.IFloat):
        if not isinstance(node, genapi.IString):
            raise ValueError
        return str(value)
    if isinstance(value, str):
        is_whole = isinstance(node, genapi.IInteger)
        value = int(value, 16 if value.lower().startswith("0x") else 10) if is_whole else float(value)
    if not node.min <= value <= node.max:
        raise ValueError
    step = _step(node)
    fitted: float = min(node.min + round((value - node.min) / step) * step, node.max) if step else value
    if isinstance(node, genapi.IFloat):
        return float(fitted)
    if isinstance(value, int) and (value - node.min) % step:
        raise ValueError
    return int(fitted)


def _step(node: Any) -> float:
    step: float = node.inc if isinstance(node, genapi.IInteger) or node.has_inc() else 0
    return step


def _agrees(node: Any, taken: Value, wanted: Value) -> bool:
    if not isinstance(wanted, float):
        return taken == wanted
    # A locked node has rounded nothing, and 0.05 of a colour's factor is no rounding.
    may_round = genapi.is_writable(node) and not node.node.name.startswith("BalanceRatio")
    slack = max(_step(node), ROUNDING) if may_round else 0
    return math.isclose(float(taken), wanted, rel_tol=READ_BACK_TOLERANCE, abs_tol=slack)


def _accepts(node: Any) -> str:
    if isinstance(node, genapi.IEnumeration):
        return ", ".join(node.symbolics)
    if isinstance(node, genapi.IInteger | genapi.IFloat):
        step = _step(node)
        steps = f" in steps of {step:g}" if step not in (0, 1) else ""
        return f"{node.min:.10g} to {node.max:.10g}{steps} {node.unit}".strip()
    if isinstance(node, genapi.IBoolean):
        return "true, false"
    return "text" if isinstance(node, genapi.IString) else "no value"


def _described(category: str, node: Any) -> Feature:
    access = genapi.EAccessMode(node.get_access_mode()).name
    value, accepts = None, ""
    try:
        if genapi.is_readable(node) and not isinstance(node, genapi.ICommand):
            value = node.to_string()
        if genapi.is_writable(node) and not isinstance(node, genapi.ICommand):
            accepts = _accepts(node)
    except (*CAMERA_ERRORS, UnicodeDecodeError) as error:
        value = f"unreadable: {explain(error)}"
    return Feature(category, node.node.name, access, value, accepts)
