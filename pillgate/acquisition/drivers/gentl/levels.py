"""Exposure, gain and white balance: the station's values in the camera's own units, and back."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from operator import mul
from typing import Any

from genicam import genapi

from pillgate.acquisition.drivers.gentl import dialects
from pillgate.acquisition.drivers.gentl.nodes import Nodes, Number, NumberRange
from pillgate.acquisition.drivers.gentl.plan import CameraPlan, Scale
from pillgate.config.camera import CameraSettings

COLOURS = "Red", "Green", "Blue"
# Many floats lie over a register of whole microseconds or decibels, and declare no step.
WHOLE_US = 1.0
HALF_DB = 0.5
FINE = 0.002  # of a factor, where 0.05 would be no rounding


class GainUnit(Enum):
    DECIBELS = auto()
    FACTOR = auto()
    RAW = auto()


@dataclass(frozen=True)
class Gain:
    node: Any
    unit: GainUnit
    limits: NumberRange

    @classmethod
    def of(cls, nodes: Nodes) -> "Gain | None":
        # While a camera's Gain is unavailable, the GainRaw beneath it is no substitute.
        node = nodes.find(next(filter(nodes.has, dialects.GAIN.split()), ""))
        if not isinstance(node, Number):
            return None
        limits = NumberRange.of(node)
        # Allied Vision gives the unit only in the feature's help.
        help_text = f"{node.node.tooltip} {node.node.description}"
        says_db = re.search(r"\bdB\b", help_text)
        if node.unit.lower() == "db":
            unit = GainUnit.DECIBELS
        elif node.node.name.endswith("Raw"):
            unit = GainUnit.DECIBELS if says_db and not node.unit else GainUnit.RAW
        elif limits.low == 1 or (math.isinf(limits.low) and "factor" in help_text and not says_db):
            unit = GainUnit.FACTOR
        else:
            unit = GainUnit.RAW if isinstance(node, genapi.IInteger) and not says_db else GainUnit.DECIBELS
        return cls(node, unit, limits)

    def from_db(self, gain_db: float) -> float:
        low, high, _ = self.limits
        if self.unit is GainUnit.RAW:
            return low + (high - low) * gain_db / dialects.RAW_GAIN_SPAN_DB
        if self.unit is GainUnit.FACTOR:
            return float(10 ** (gain_db / 20))
        return float(gain_db or max(0, low))  # no gain is the least that it has

    def to_db(self, value: float) -> float:
        low, high, _ = self.limits
        if self.unit is GainUnit.RAW:
            return dialects.RAW_GAIN_SPAN_DB * (value - low) / ((high - low) or 1)
        return 20 * math.log10(value) if self.unit is GainUnit.FACTOR else max(0, value)


@dataclass(frozen=True)
class Balance:
    """Where a camera keeps a factor for each colour."""

    selector: str
    names: str
    colours: tuple[str, ...]

    @classmethod
    def of(cls, nodes: Nodes) -> "Balance":
        selector, names = "BalanceRatioSelector", dialects.BALANCE
        if not nodes.has(names) and isinstance(nodes.find(dialects.OLD_BALANCE), genapi.IFloat):
            names = dialects.OLD_BALANCE
        if not nodes.has(selector) and (gain := Gain.of(nodes)) and gain.unit is GainUnit.FACTOR:
            selector, names = "GainSelector", gain.node.node.name
        return cls(selector, names, tuple(colour for colour in COLOURS if colour in nodes.choices(selector)))

    def factors(self, balance: tuple[float, float, float]) -> Iterator[tuple[str, float, float]]:
        """Each colour, its factor, and what that was divided by: with no green, the others are relative."""
        by = balance[1] if self.colours and "Green" not in self.colours else 1
        for colour, factor in zip(COLOURS, balance, strict=True):
            yield colour, factor / by, by


def balance_unit(node: Any) -> int:
    return dialects.WHOLE_BALANCE if isinstance(node, genapi.IInteger) else 1


def unit_us(node: Any) -> float:
    """The microseconds in one unit of an exposure."""
    return dialects.UNIT_US.get(getattr(node, "unit", "").lower(), 1)


def exposure_us(nodes: Nodes) -> float:
    return float(nodes.get(dialects.EXPOSURE) or 0) * unit_us(nodes.find(dialects.EXPOSURE))


def set_levels(plan: CameraPlan, settings: CameraSettings) -> None:
    _set_exposure(plan, settings)
    select_whole_gain(plan)
    _set_balance(plan, settings)
    _set_gain(plan, settings)


def _set_exposure(plan: CameraPlan, settings: CameraSettings) -> None:
    key = "camera.exposure_us"
    if "Timed" in plan.nodes.choices("ExposureMode"):
        plan.offer("ExposureMode", "Timed", key)
    if "exposure_us" not in settings.model_fields_set and not plan.nodes.has(dialects.EXPOSURE):
        plan.note("The camera has no exposure that pillgate can set.")
        return
    unit = unit_us(plan.need(dialects.EXPOSURE, key))
    scale = Scale(max(WHOLE_US / unit, plan.nodes.get(dialects.EXPOSURE_STEP) or 0), partial(mul, unit))
    plan.put(dialects.EXPOSURE, settings.exposure_us / unit, key, scale)


def select_whole_gain(plan: CameraPlan) -> None:
    choices = plan.nodes.choices("GainSelector")
    whole = next((choice for choice in dialects.WHOLE_GAINS if choice in choices), None)
    if whole and not (plan.holds("GainSelector") and plan.nodes.get("GainSelector") == whole):
        plan.offer("GainSelector", whole, "camera.gain_db")


def _set_gain(plan: CameraPlan, settings: CameraSettings) -> None:
    key, gain_db = "camera.gain_db", settings.gain_db
    select_whole_gain(plan)
    if not (gain := Gain.of(plan.nodes)):
        if gain_db:
            raise plan.refusal(
                f"has no {' or '.join(dialects.GAIN.split())} to set for {key}. Set that to 0."
            )
        return
    name, span_db = gain.node.node.name, dialects.RAW_GAIN_SPAN_DB
    if gain.unit is GainUnit.RAW:
        plan.note(
            f"{name} has no unit, so {key} is nominal: 0 is its least and {span_db:g} its most. "
            f"For an exact value, set {name} in camera.features."
        )
        if gain_db > span_db:
            raise plan.refusal(f"has its most {name} at a nominal {span_db:g} dB. Lower {key} to that.")
        if not gain.limits.is_known:
            plan.defer(
                gain.node, f"{100 * gain_db / span_db:.3g}% of its range" if gain_db else "minimum", key
            )
            return
    slack = HALF_DB if gain.unit is GainUnit.DECIBELS else FINE
    plan.put(name, gain.from_db(gain_db), key, Scale(slack, gain.to_db))


def _set_balance(plan: CameraPlan, settings: CameraSettings) -> None:
    balance = Balance.of(plan.nodes)
    for colour, factor, by in balance.factors(settings.controls.balance):
        key = f"camera.balance_{colour.lower()}"
        if by != 1:
            plan.note("The camera has no factor for green, so red and blue are set relative to it.")
        is_there = colour in balance.colours
        if is_there:
            plan.offer(balance.selector, colour, key)
        if is_there and (node := plan.nodes.find(balance.names)) is not None:
            unit = balance_unit(node)
            scale = Scale(FINE, partial(mul, by / unit))
            apply = plan.offer if factor == 1 else plan.put
            apply(balance.names, float(factor * unit), key, scale)
        elif factor != 1:
            raise plan.refusal(
                f"has no white balance to set for {key}, at least in this pixel format. "
                "Remove the camera.balance_* keys."
            )
