"""Belt position, in millimetres of travel by the PLC's counter: its sure bounds, and its likeliest value."""

from bisect import bisect_left, bisect_right
from collections import deque
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from pillgate.core.time import LONG_AGO, HostTime, Moment

READINGS_KEPT, MOST_READINGS_KEPT = 4096, 65_536
READINGS_CONSULTED = 6  # on each side of a moment
SPEED_BASELINE = 30  # readings

MEMORY_S = 0.25
AHEAD_S = 0.05
FEWEST_READINGS = 6
READINGS_FITTED = 512
SPEED_DOUBT = 0.01  # ripple that a parabola does not follow
LAG_S = 0.02  # of the fit, while the speed changes


@dataclass(frozen=True)
class Span:
    """A stretch of belt, or the bounds of one position, in millimetres."""

    start: float
    end: float

    @property
    def length(self) -> float:
        return self.end - self.start

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2

    def shifted(self, distance: float) -> "Span":
        return Span(self.start + distance, self.end + distance)

    def widened(self, margin: float) -> "Span":
        return Span(self.start - margin, self.end + margin)

    def joined(self, other: "Span") -> "Span":
        return Span(min(self.start, other.start), max(self.end, other.end))

    def overlaps(self, other: "Span") -> bool:
        return self.start <= other.end and other.start <= self.end


class EncoderHistory:
    """Where the belt was at any moment, from readings of the counter.

    The bounds assume only that the belt runs forwards, no faster than its stated top speed. So an
    earlier reading says how far it can have got, and a later one how far it must have got.
    """

    def __init__(self, max_speed_mm_s: float, resolution_mm: float, memory_mm: float = 0) -> None:
        """More readings are kept while the belt is too slow for them to span `memory_mm`."""
        self._memory_mm = memory_mm
        self._max_speed = max_speed_mm_s
        self._resolution = resolution_mm
        self._readings: list[tuple[Moment, float]] = []
        self.revision = 0  # it changes with the readings

    def forget(self) -> None:
        self._readings.clear()
        self.revision += 1

    def add(self, read: Moment, position_mm: float) -> bool:
        """False if the belt ran backwards or too fast, in which case earlier readings are dropped."""
        recent = self._readings[-SPEED_BASELINE:]
        possible = all(
            0 <= position_mm - before <= self._max_speed * (read.latest - then.earliest) + self._resolution
            for then, before in recent[:1] + recent[-1:]
        )
        if not possible:
            self.forget()
        self._readings.append((read, position_mm))
        spare = len(self._readings) - READINGS_KEPT
        old = bisect_right(self._readings, position_mm - self._memory_mm, key=itemgetter(1))
        del self._readings[: max(0, min(spare, old), len(self._readings) - MOST_READINGS_KEPT)]
        self.revision += 1
        return possible

    def at(self, moment: Moment) -> Span | None:
        index = bisect_left(self._readings, moment.earliest, key=lambda reading: reading[0].latest)
        near = self._readings[max(0, index - READINGS_CONSULTED) : index + READINGS_CONSULTED]
        # Before the first reading, the counter may have been another's or the belt off its speed.
        if not near or moment.earliest < self._readings[0][0].earliest:
            return None
        speed, earliest, latest = self._max_speed, moment.earliest, moment.latest
        low = max(
            [mm - speed * (read.latest - earliest) if read.latest > earliest else mm for read, mm in near]
        )
        high = min(
            [mm + speed * (latest - read.earliest) if latest > read.earliest else mm for read, mm in near]
        )
        return Span(low, high + self._resolution) if low <= high + self._resolution else None

    def soonest_at(self, position_mm: float) -> HostTime:
        """The belt cannot reach this position before the time returned."""
        times = (
            read.earliest + (position_mm - mm - self._resolution) / self._max_speed
            for read, mm in self._readings[-READINGS_CONSULTED:]
        )
        return HostTime(max(times, default=LONG_AGO))

    def has_reading_after(self, moment: Moment) -> bool:
        return bool(self._readings) and self._readings[-1][0].earliest >= moment.latest

    @property
    def speed_mm_s(self) -> float:
        recent = self._readings[-SPEED_BASELINE:]
        if len(recent) < 2:
            return 0.0
        (then, before), (read, position) = recent[0], recent[-1]
        return (position - before) / (read.latest - then.earliest)


@dataclass(frozen=True)
class Fix:
    position_mm: float
    speed_mm_s: float
    doubt_mm_s: float


class Odometer:
    """One thread may add readings while another asks. A jump of the counter shows as a great doubt."""

    def __init__(self) -> None:
        self._readings: deque[tuple[HostTime, float]] = deque(maxlen=READINGS_FITTED)

    def add(self, time: HostTime, position_mm: float) -> None:
        self._readings.append((time, position_mm))

    def at(self, time: HostTime, ahead_s: float = AHEAD_S) -> Fix | None:
        """From a parabola through the readings around this time. None if there are too few."""
        near: list[tuple[float, float]] = []
        for read, position_mm in reversed(self._readings.copy()):
            if read < time - MEMORY_S and len(near) >= FEWEST_READINGS:
                break
            if read <= time + ahead_s:
                near.append((read - time, position_mm))
        if len(near) < FEWEST_READINGS or near[0][0] < -MEMORY_S:
            return None
        ages, positions = np.array(near).T
        powers = np.vander(ages, 3, increasing=True)
        solver = np.linalg.pinv(powers)
        travels = positions - positions[0]
        offset, speed, curve = fitted = solver @ travels
        scatter = np.linalg.norm(travels - powers @ fitted) / np.sqrt(len(ages) - 3)
        doubt = 3 * scatter * np.linalg.norm(solver[1]) + SPEED_DOUBT * abs(speed) + LAG_S * abs(2 * curve)
        return Fix(float(positions[0] + offset), float(speed), float(doubt))
