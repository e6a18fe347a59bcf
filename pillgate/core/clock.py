"""The host's monotonic clock, and a camera's clock fitted to it."""

import math
import time
from collections import deque
from typing import TYPE_CHECKING, NamedTuple, NewType

from pillgate.core.time import LONG_AGO, HostTime

if TYPE_CHECKING:  # every command asks the time, and need not load numpy for that
    import numpy as np

Ticks = NewType("Ticks", int)  # a camera's own clock, in a unit that is not trusted


WARM_UP_S = 1.0
MEMORY_S = 6.0
REFIT_S = 0.25
TOLERANCE_S = 0.003
AGREEMENT_S = 0.001  # a frame this near to the line is a witness for it
SECTIONS, WITNESSES_EACH = 4, 2  # of the frames that a line is fitted to
FEWEST_SAMPLES = 16  # are kept, however old
REACH = 1 / 3  # of those frames' time: how far the line is followed past the last frame that kept to it
LONGEST_DELAY_S = 1.0  # beyond it, a latched clock is not the one that stamps the frames


def now() -> HostTime:
    return HostTime(time.monotonic())


class _Line(NamedTuple):
    ticks: Ticks
    time: float
    period: float  # seconds a tick
    reach_s: float

    def at(self, ticks: Ticks) -> HostTime:
        return HostTime(self.time + (ticks - self.ticks) * self.period)


class ClockFit:
    """A frame can be held up on its way but never arrive early, so the line runs under all arrivals.

    Frames that were held up can tilt that line, and all later ones would then look held up too. So it counts
    only if prompt frames lie along all its length, and only for as long as new ones keep to it.
    """

    def __init__(self) -> None:
        self._samples: deque[tuple[Ticks, HostTime, bool]] = deque()  # with whether each was queued
        self._line: _Line | None = None
        self._confirmed = self._fitted = LONG_AGO
        self._bound: tuple[Ticks, HostTime] | None = None

    def bound(self, ticks: Ticks, due_by: HostTime) -> None:
        """From a reading of the camera's clock. Only that shows frames which are all held up alike."""
        self._bound = ticks, due_by

    def place(self, ticks: Ticks, arrived: HostTime, *, queued: bool) -> HostTime | None:
        """When this frame would have arrived had nothing held it up, or None while that is not known.

        A frame that was found waiting in a queue can disprove a line, but is no witness for one.
        A line that turns out wrong is always followed by None, so that what rested on it can be recalled.
        """
        lateness = arrived - self._line.at(ticks) if self._line else math.inf
        if lateness < -TOLERANCE_S or (self._samples and ticks <= self._samples[-1][0]):
            self._samples.clear()
            self._line = None
        elif lateness <= TOLERANCE_S and not queued:
            self._confirmed = arrived
        self._samples.append((ticks, arrived, queued))
        while arrived - self._samples[0][1] > MEMORY_S and len(self._samples) > FEWEST_SAMPLES:
            self._samples.popleft()
        if arrived - self._fitted >= REFIT_S and arrived - self._samples[0][1] >= WARM_UP_S:
            self._fitted = arrived
            self._refit(ticks)
        return self.at(ticks)

    def at(self, ticks: Ticks) -> HostTime | None:
        line, bound = self._line, self._bound
        if not line or line.at(ticks) > self._confirmed + line.reach_s:
            return None
        if bound and AGREEMENT_S < line.at(bound[0]) - bound[1] < LONGEST_DELAY_S:
            return None
        return line.at(ticks)

    def _refit(self, latest: Ticks) -> None:
        """To all the frames kept. With no line to go by, the later ones may do, as after a busy start."""
        import numpy as np

        in_use = self.at(latest)
        counts, times, queued = np.array([(one[0] - latest, *one[1:]) for one in self._samples], float).T
        has_line = self._line is not None and times[-1] - self._confirmed <= MEMORY_S / 2
        first = 0
        while len(times) - first >= SECTIONS * WITNESSES_EACH and times[-1] - times[first] >= WARM_UP_S:
            period = _period_under(counts[first:], times[first:])
            origins = times - counts * period
            origin = float(origins[first:].min())
            agrees = ((origins <= origin + AGREEMENT_S) & (queued == 0))[first:]
            is_witnessed = all(part.sum() >= WITNESSES_EACH for part in np.array_split(agrees, SECTIONS))
            if is_witnessed and origins.min() >= origin - TOLERANCE_S:
                line = _Line(latest, origin, period, REACH * float(times[-1] - times[first]))
                self._line = line if in_use is None or abs(origin - in_use) <= TOLERANCE_S else None
                self._confirmed = max(self._confirmed, HostTime(float(times[first:][agrees][-1])))
                return
            if has_line:
                return
            first += (len(times) - first) // SECTIONS


def _period_under(counts: "np.ndarray", times: "np.ndarray") -> float:
    """The slope from the promptest frame of the first third to that of the last."""
    third = len(counts) // 3
    period = (times[-1] - times[0]) / (counts[-1] - counts[0])
    for _ in range(3):
        delays = times - counts * period
        early, late = delays[:third].argmin(), len(delays) - third + delays[-third:].argmin()
        period = (times[late] - times[early]) / (counts[late] - counts[early])
    return float(period)
