"""Checks the counter's scale where frames overlap.

On empty belt, such frames are joined by the counter itself, so their rows can prove nothing about it.
Only steps that were measured on objects count.
"""

from collections import deque

from pillgate.core.position import Odometer
from pillgate.core.time import HostTime

HINDSIGHT_S = 0.2  # a fit with readings on both sides neither lags nor leans
MOST_DOUBT = 0.06
LEAST_MM = 30.0
MEMORY_MM = 100.0


class Gauge:
    def __init__(self, odometer: Odometer) -> None:
        self._odometer = odometer
        self._waiting: deque[tuple[HostTime, float, float]] = deque()
        self._measured_mm = self._counted_mm = 0.0

    @property
    def error(self) -> float | None:
        """By what share the counter overstates the belt's travel. None until enough has been measured."""
        return self._counted_mm / self._measured_mm - 1 if self._measured_mm >= LEAST_MM else None

    def note(self, time: HostTime, seconds: float, measured_mm: float | None) -> None:
        """A step that lasted `seconds`, around `time`."""
        if measured_mm is not None and measured_mm > 0:
            self._waiting.append((time, seconds, measured_mm))
        while self._waiting and self._waiting[0][0] < time - HINDSIGHT_S:
            self._compare(*self._waiting.popleft())

    def _compare(self, time: HostTime, seconds: float, measured_mm: float) -> None:
        fix = self._odometer.at(time, ahead_s=HINDSIGHT_S)
        if fix and fix.doubt_mm_s < MOST_DOUBT * fix.speed_mm_s:
            kept = max(0, 1 - measured_mm / MEMORY_MM)
            self._measured_mm = kept * self._measured_mm + measured_mm
            self._counted_mm = kept * self._counted_mm + fix.speed_mm_s * seconds
