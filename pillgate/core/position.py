"""Belt position: millimetres of travel by the PLC's counter, always with its error bound."""

from bisect import bisect_left
from dataclasses import dataclass

from pillgate.core.clock import HostTime, Moment

READINGS_KEPT = 4096
READINGS_CONSULTED = 6  # on each side of a moment
SPEED_BASELINE = 30  # readings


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

    def joined(self, other: "Span") -> "Span":
        return Span(min(self.start, other.start), max(self.end, other.end))

    def overlaps(self, other: "Span") -> bool:
        return self.start <= other.end and other.start <= self.end


class EncoderHistory:
    """Where the belt was at any moment, from readings of the counter.

    The bounds assume only that the belt runs forwards, no faster than its stated top speed. So an
    earlier reading says how far it can have got, and a later one how far it must have got.
    """

    def __init__(self, max_speed_mm_s: float, resolution_mm: float) -> None:
        self._max_speed = max_speed_mm_s
        self._resolution = resolution_mm
        self._readings: list[tuple[Moment, float]] = []

    def forget(self) -> None:
        self._readings.clear()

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
        del self._readings[:-READINGS_KEPT]
        return possible

    def at(self, moment: Moment) -> Span | None:
        index = bisect_left(self._readings, moment.earliest, key=lambda reading: reading[0].latest)
        near = self._readings[max(0, index - READINGS_CONSULTED) : index + READINGS_CONSULTED]
        # Before the first reading, the counter may have been another's or the belt off its speed.
        if not near or moment.earliest < self._readings[0][0].earliest:
            return None
        low = max(mm - self._max_speed * max(0, read.latest - moment.earliest) for read, mm in near)
        high = min(mm + self._max_speed * max(0, moment.latest - read.earliest) for read, mm in near)
        return Span(low, high + self._resolution) if low <= high + self._resolution else None

    def soonest_at(self, position_mm: float) -> HostTime | None:
        """The belt cannot reach this position before the time returned."""
        recent = self._readings[-READINGS_CONSULTED:]
        times = [
            read.earliest + (position_mm - mm - self._resolution) / self._max_speed for read, mm in recent
        ]
        return HostTime(max(times)) if times else None

    def has_reading_after(self, moment: Moment) -> bool:
        return bool(self._readings) and self._readings[-1][0].earliest >= moment.latest

    @property
    def speed_mm_s(self) -> float:
        recent = self._readings[-SPEED_BASELINE:]
        if len(recent) < 2:
            return 0.0
        (then, before), (read, position) = recent[0], recent[-1]
        return (position - before) / (read.latest - then.earliest)
