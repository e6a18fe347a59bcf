"""The host's monotonic clock, and a camera's clock fitted to it."""

import math
import time
from collections import deque
from typing import NewType

import numpy as np

from pillgate.core.time import HostTime

Ticks = NewType("Ticks", int)  # a camera's own clock, in a unit that is not trusted


WARM_UP_S = 1.0
MEMORY_S = 6.0
REFIT_S = 0.25
TOLERANCE_S = 0.003
FEWEST_SAMPLES = 9
PAUSE_FRAMES = 4


def now() -> HostTime:
    return HostTime(time.monotonic())


class ClockFit:
    """A frame can be held up on its way but never arrive early, so the line runs under all arrivals."""

    def __init__(self) -> None:
        self._samples: deque[tuple[Ticks, HostTime]] = deque()
        self._line: tuple[Ticks, HostTime, float] | None = None  # a point on it, and seconds per tick

    def place(self, ticks: Ticks, arrived: HostTime, *, queued: bool) -> HostTime | None:
        """When this frame would have arrived had nothing held it up, or None while that is not known.

        A frame that was found waiting in a queue says nothing about the clock.
        """
        if self._is_broken_by(ticks, arrived):
            self._samples.clear()
            self._line = None
        expected = self.at(ticks)
        if not queued and (expected is None or arrived <= expected + TOLERANCE_S):
            self._learn(ticks, arrived)
        return self.at(ticks)

    def _is_broken_by(self, ticks: Ticks, arrived: HostTime) -> bool:
        if not self._samples:
            return False
        last_ticks, last_arrived = self._samples[-1]
        expected = self.at(ticks)
        lateness = math.inf if expected is None else arrived - expected
        # After a pause, or frames all held up, the fit survives only if it still holds.
        spacing = (last_arrived - self._samples[0][1]) / len(self._samples)
        outdated = (
            arrived - last_arrived > max(MEMORY_S / 2, PAUSE_FRAMES * spacing) and lateness > TOLERANCE_S
        )
        return ticks <= last_ticks or lateness < -TOLERANCE_S or outdated

    def at(self, ticks: Ticks) -> HostTime | None:
        if self._line is None:
            return None
        known_ticks, known_time, period = self._line
        return HostTime(known_time + (ticks - known_ticks) * period)

    def _learn(self, ticks: Ticks, arrived: HostTime) -> None:
        self._samples.append((ticks, arrived))
        while arrived - self._samples[0][1] > MEMORY_S and len(self._samples) > FEWEST_SAMPLES:
            self._samples.popleft()
        warm = arrived - self._samples[0][1] >= WARM_UP_S and len(self._samples) >= FEWEST_SAMPLES
        if not warm or (self._line and arrived - self._line[1] < REFIT_S):
            return
        counts, times = np.array([(count - ticks, at) for count, at in self._samples], float).T
        third = len(counts) // 3
        period = (times[-1] - times[0]) / (counts[-1] - counts[0])
        for _ in range(3):
            delays = times - counts * period
            early, late = delays[:third].argmin(), len(delays) - third + delays[-third:].argmin()
            period = (times[late] - times[early]) / (counts[late] - counts[early])
        self._line = ticks, HostTime(float((times - counts * period).min())), float(period)
