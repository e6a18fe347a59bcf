"""Finds the values that a camera takes, for `calibrate`, by writing them and reading them back."""

import math
from collections.abc import Callable
from typing import Any

from pillgate.acquisition.camera import CameraUnavailable, Rounding
from pillgate.acquisition.drivers.gentl import dialects
from pillgate.acquisition.drivers.gentl.harvesters_patches import CAMERA_ERRORS, explain
from pillgate.acquisition.drivers.gentl.levels import Balance, Gain, balance_unit, select_whole_gain, unit_us
from pillgate.acquisition.drivers.gentl.nodes import NumberRange, fitted, may_be_writable
from pillgate.acquisition.drivers.gentl.plan import CameraPlan
from pillgate.acquisition.drivers.gentl.signals import converter_dividers
from pillgate.config.camera import CameraSettings

TRIES = 16
DIGITS = 3
SAME = 1e-4  # as a share: a camera's floats have 32 bits


class NearestValues:
    """What the camera cannot change, or `camera.features` sets afterwards, stays as it is."""

    def __init__(self, plan: CameraPlan, settings: CameraSettings) -> None:
        self._plan, self._nodes, self._settings = plan, plan.nodes, settings

    def nearest(self, key: str, value: float, rounding: Rounding = Rounding.NEAREST) -> float:
        try:
            taken = self._nearest(key, value, rounding)
        except CAMERA_ERRORS as error:
            raise self._trouble(error) from None
        now: float = getattr(self._settings, key)
        return now if taken is None else taken

    def _nearest(self, key: str, value: float, rounding: Rounding) -> float | None:
        nodes = self._nodes
        if key == "gain_db":
            select_whole_gain(self._plan)
            if not (gain := Gain.of(nodes)):
                return None
            return self._settle(gain.node, value, rounding, gain.from_db, gain.to_db)
        if key == "encoder_divider":
            if (node := nodes.find(dialects.ENCODER_DIVIDER)) is None:
                return math.prod(converter_dividers(nodes, round(value)))
            divider = self._settle(node, value, rounding)
            return None if divider is None else round(divider)
        if key == "line_rate_hz":
            return self._settle(nodes.find(dialects.LINE_RATE.names), value, rounding)
        node = nodes.find(dialects.EXPOSURE)
        unit = unit_us(node)
        return self._settle(node, value, rounding, lambda us: us / unit, lambda one: one * unit)

    def nearest_balance(self, wanted: tuple[float, float, float]) -> tuple[float, float, float]:
        try:
            balance = Balance.of(self._nodes)
            taken = [self._factor(balance, colour, factor) for colour, factor, _ in balance.factors(wanted)]
        except CAMERA_ERRORS as error:
            raise self._trouble(error) from None
        red, green, blue = taken
        if red is None or blue is None:
            return self._settings.controls.balance
        return red, green or 1, blue

    def _factor(self, balance: Balance, colour: str, factor: float) -> float | None:
        if colour not in balance.colours:
            return None
        self._nodes.write(self._nodes.find(balance.selector), colour)
        node = self._nodes.find(balance.names)
        unit = balance_unit(node)
        return self._settle(node, factor, Rounding.NEAREST, lambda one: one * unit, lambda one: one / unit)

    def _settle(
        self,
        node: Any | None,
        value: float,
        rounding: Rounding,
        from_key: Callable[[float], float] = float,
        to_key: Callable[[float], float] = float,
    ) -> float | None:
        """A step that the camera does not declare is found by asking for more and more, or less and less."""
        if node is None or not may_be_writable(node) or node.node.name in dict(self._settings.features):
            return None
        limits, wanted = NumberRange.of(node), from_key(value)
        asked, nudge = wanted, limits.step / 2 or abs(wanted) / 100 or 0.01
        for _ in range(TRIES):
            taken = self._try(node, limits.clamp(asked))
            is_at_end = limits.clamp(asked) != asked
            if is_at_end or rounding * (taken - wanted) >= -SAME * abs(wanted):
                break
            asked, nudge = wanted + rounding * nudge, 2 * nudge
        # A camera that cuts digits off would take the short form as the step below.
        short = round(to_key(taken), DIGITS)
        is_same = math.isclose(self._try(node, limits.clamp(from_key(short))), taken, rel_tol=10 * SAME)
        return short if is_same else to_key(taken)

    def _try(self, node: Any, value: float) -> float:
        wanted = fitted(node, float(value))
        self._nodes.write(node, wanted)
        taken = self._nodes.read(node)
        return float(wanted if taken is None else taken)

    def _trouble(self, error: Exception) -> CameraUnavailable:
        return CameraUnavailable(
            f"The camera {self._nodes.camera} does not take a trial value: {explain(error)}. "
            "Check its cable, and that camera.features switches no automatic mode on."
        )
