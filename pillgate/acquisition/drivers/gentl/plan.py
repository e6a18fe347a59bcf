"""The writes that set a camera up. Each is checked, carried out and read back, or refused with its cure.

What a camera offers depends on what it was last given, so each write is made before the next is chosen.
A description takes the same writes, and the plan then says what only the real camera can tell.
"""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from genicam import genapi

from pillgate.acquisition.drivers.gentl.harvesters_patches import CAMERA_ERRORS, explain
from pillgate.acquisition.drivers.gentl.nodes import (
    UNLIMITED,
    Nodes,
    Number,
    NumberRange,
    Value,
    accepts,
    fitted,
    is_sure_choice,
    known,
    may_be_writable,
)
from pillgate.core.errors import BadInput

OURS = "pillgate's own needs"
FIRST, LAST = "camera.first_features", "camera.features"
READ_BACK_TOLERANCE = 0.02  # cameras round a float to what their sensor can do
ROUNDING = 0.05  # near 0, as of a gain in dB, a share of the value would allow nothing
IF_PRESENT = "if the camera has it"
UNCHECKED = "the camera may refuse it"

_ANOTHER_CAMERA = "Use another camera."
_BY_HAND = "If it has a feature of its own for this, set that in camera.features."
_NO_ENCODER = "Remove the camera.encoder_* keys. " + _BY_HAND
# What to do about a camera that lacks a key's feature, where the key cannot simply be removed.
_CURES = {
    OURS: _ANOTHER_CAMERA,
    FIRST: "Remove it from there.",
    LAST: "Remove it from there.",
    "camera.pixel_format": _ANOTHER_CAMERA,
    "camera.width": _ANOTHER_CAMERA,
    "camera.height": _ANOTHER_CAMERA,
    "camera.trigger_source": "Remove that key and let the camera run free, with `camera.scan: area` and "
    "camera.frame_rate_hz, or with camera.line_rate_hz. Otherwise use another camera.",
    "camera.line_rate_hz": "Remove that key, and trigger its rows with camera.trigger_source.",
    "camera.encoder_a": _NO_ENCODER,
    "camera.encoder_b": _NO_ENCODER,
}


@dataclass(frozen=True)
class Write:
    feature: str
    value: Value | None  # None for a command; words such as "maximum" if only the camera knows the number
    key: str  # the setting that asks for it
    read_back: Value | None = None
    doubt: str | None = None  # what a description leaves open


@dataclass(frozen=True)
class Scale:
    """For a number: how far the camera may round it, and what one of the camera's values is in the key."""

    slack: float = ROUNDING
    to_key: Callable[[float], float] = float


class CameraPlan:
    def __init__(self, nodes: Nodes, by_hand: Collection[str] = ()) -> None:
        """`by_hand` are the features that the configuration names itself."""
        self.nodes, self.by_hand = nodes, by_hand
        self.writes: list[Write] = []
        self.notes: list[str] = []
        self._held: dict[str, tuple[Value, str]] = {}  # each feature's last value as read back, and its key

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def refusal(self, text: str) -> BadInput:
        return BadInput(f"The camera {self.nodes.camera} {text}")

    def need(self, names: str, key: str) -> Any:
        if (node := self.nodes.find(names)) is not None:
            return node
        listed = " or ".join(names.split())
        if self.nodes.has(names):
            raise self.refusal(
                f"does not offer {listed} with its other settings, so {key} cannot be applied. "
                f"`pillgate camera info` shows them: put the one that unlocks it in {FIRST}."
            )
        cure = _CURES.get(key, f"Remove that key. {_BY_HAND}")
        if key in (FIRST, LAST):
            guesses = get_close_matches(names, [one.name for one in self.nodes.features()], 1, 0.8)
            cure = f"Did you mean {guesses[0]}?" if guesses else cure
        raise self.refusal(f"has no {listed} to set for {key}. {cure}")

    def put(self, names: str, value: Value, key: str, scale: Scale | None = None, doubt: str = "") -> None:
        self._carry_out(self.need(names, key), value, key, scale, doubt)

    def offer(self, names: str, value: Value, key: str, scale: Scale | None = None) -> None:
        """Sets a feature that many cameras do not have."""
        if (node := self.nodes.find(names)) is not None:
            self._carry_out(node, value, key, scale, "" if _is_surely_there(node) else IF_PRESENT)

    def attempt(self, names: str, value: Value, key: str = OURS) -> None:
        """For a feature that does no harm if the camera refuses it."""
        with suppress(BadInput):
            self.offer(names, value, key)

    def neutralise(self, name: str, value: Value, *, is_vital: bool) -> None:
        """Switches off what would change the picture or its timing. What stays on is refused, or noted."""
        if self.was_given_first(name):
            return
        try:
            self.offer(name, value, OURS)
        except BadInput:
            self._held.pop(name, None)
            if name in self.by_hand:
                return
            stays = self.nodes.get(name)
            if is_vital and stays is not None:
                raise self.refusal(
                    f"keeps {name} at {stays}, which changes its pictures or their timing. Switch that off "
                    f"with its maker's viewer. {cure_by_hand(name, stays)}"
                ) from None
            self.note(f"{name} could not be switched off{'' if stays is None else f', and is {stays}'}.")
        if not is_vital or name in self.by_hand:
            self._held.pop(name, None)

    def choose(self, names: str, values: Sequence[str], key: str) -> None:
        """Sets whichever of these, one choice under several makers' names, the camera has."""
        choices = self.nodes.choices(names)
        self.put(names, next((value for value in values if value in choices), values[0]), key)

    def defer(self, node: Any, words: str, key: str) -> None:
        """For a number that follows from a range which the description leaves to the camera."""
        self.writes.append(Write(node.node.name, words, key, doubt="only the camera knows its range"))

    def _carry_out(self, node: Any, value: Value, key: str, scale: Scale | None, doubt: str) -> None:
        name, nodes = node.node.name, self.nodes
        try:
            wanted = None if isinstance(node, genapi.ICommand) else fitted(node, value)
            self._check_not_given_first(node, wanted, key)
            is_locked = not may_be_writable(node)
            doubt = doubt or ("" if nodes.is_real or _is_surely_taken(node, wanted) else UNCHECKED)
            nodes.write(node, wanted)
            taken = None if wanted is None else nodes.read(node)
            if taken is None or _agrees(node, taken, wanted, scale):
                if not is_locked:
                    self.writes.append(
                        Write(name, wanted, key, taken if nodes.is_real else None, doubt or None)
                    )
                elif taken is None and key != OURS:
                    self.note(f"{name} is locked. Only the camera can tell if it is {wanted}, for {key}.")
                if taken is not None:
                    self._held[name] = taken, key
                return
            cause = f"It is fixed at {taken}" if is_locked else f"It took {taken} instead"
            cure = _cure_for_taken(name, taken, key, scale)
        except ValueError:
            cause, cure = f"It accepts {accepts(node)}", _cure_for_range(node, key, scale)
        except CAMERA_ERRORS as error:
            cause = f"It accepts {accepts(node)}, but answers: {explain(error)}"
            cure = f"Another of its settings may forbid that: see `pillgate camera info`, and use {FIRST}."
        shown = f"{value:g}" if isinstance(value, float) else value
        raise self.refusal(f"refuses {name} = {shown}, for {key}. {cause}. {cure}")

    def _check_not_given_first(self, node: Any, wanted: Value | None, key: str) -> None:
        """Under a selector, the two writes may be to different things."""
        name = node.node.name
        if key in (FIRST, LAST) or not self.was_given_first(name) or self._held[name][0] == wanted:
            return
        if not name.endswith("Selector") and not node.node.selecting_features:
            raise self.refusal(f"would have {name} set again after {FIRST}, for {key}. Move it to {LAST}.")

    def was_given_first(self, name: str) -> bool:
        return name in self._held and self._held[name][1] == FIRST

    def holds(self, name: str) -> bool:
        """Whether this was set, and has not changed since."""
        if name not in self._held:
            return False
        value = self.nodes.get(name)
        return value is None or _agrees(self.nodes.find(name), value, self._held[name][0], Scale(0))

    def read_back(self) -> None:
        """All must still hold, as a camera moves one feature to make room for another."""
        for name, (taken, key) in self._held.items():
            if key in (FIRST, LAST) or name.endswith("Selector") or self.holds(name):
                continue
            value = self.nodes.get(name)
            cure = f"Change {key}, or the rate or window that limits it."
            raise self.refusal(
                f"changed {name} from {taken} to {value} when it was given its other settings. "
                + (cure_by_hand(name, value) if key == OURS else cure)
            )


def cure_by_hand(name: str, value: Value | None) -> str:
    return f"If that is as it should be, add `- {name}: {value}` to {LAST}."


def _cure_for_taken(name: str, taken: Value, key: str, scale: Scale | None) -> str:
    if scale:
        return f"Set {key} to {scale.to_key(float(taken)):.6g}."
    return _ANOTHER_CAMERA if key == OURS else f"Change {key}, so that {name} is {taken}."


def _cure_for_range(node: Any, key: str, scale: Scale | None) -> str:
    if not scale or not isinstance(node, Number):
        return _ANOTHER_CAMERA if key == OURS else f"Correct {key}."
    low, high, _ = NumberRange.of(node)
    bounds = (("at least", low, math.ceil), ("at most", high, math.floor))
    words = [
        f"{side} {inwards(round(100 * scale.to_key(bound), 3)) / 100:.10g}"
        for side, bound, inwards in bounds
        if abs(bound) < UNLIMITED
    ]
    return f"Set {key} to {' and '.join(words)}."


def _is_surely_there(node: Any) -> bool:
    return bool(known(lambda: genapi.is_available(node)))


def _is_surely_taken(node: Any, wanted: Value | None) -> bool:
    if not known(lambda: genapi.is_writable(node)):
        return False
    if isinstance(node, genapi.IEnumeration):
        return is_sure_choice(node, str(wanted))
    return not isinstance(node, Number) or NumberRange.of(node).is_known


def _agrees(node: Any, taken: Value, wanted: Value | None, scale: Scale | None) -> bool:
    if not isinstance(wanted, float):
        return taken == wanted
    # A locked node has rounded nothing.
    slack = max(NumberRange.of(node).step, scale.slack if scale else ROUNDING) if may_be_writable(node) else 0
    return math.isclose(float(taken), wanted, rel_tol=READ_BACK_TOLERANCE, abs_tol=slack)
