"""The windows that have been sent to the PLC: which it surely holds, and how much room it has left."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from pillgate.core.position import Span
from pillgate.plc.protocol import WINDOWS_PER_LANE, GateCommand
from pillgate.tracking.part import Part


@dataclass(eq=False)
class SentWindow:
    """A command that the PLC must take, and then hold until the belt has gone by."""

    command: GateCommand
    part: Part | None = None  # None over empty belt
    opens_for: Span | None = None  # its belt, from the start of the stretch; None if it moves no gate
    is_held: bool = False  # the PLC has taken it, and cannot have dropped it since


class SentWindows:
    def __init__(self, linger_mm: float) -> None:
        """The PLC keeps a window for up to `linger_mm` after its end."""
        self._linger_mm = linger_mm
        self._by_lane: defaultdict[int, list[SentWindow]] = defaultdict(list)

    def in_lane(self, lane: int) -> list[SentWindow]:
        return self._by_lane[lane]

    def room(self, lane: int) -> int:
        """One that has had no answer may be there too."""
        return WINDOWS_PER_LANE - len(self._by_lane[lane])

    def has_held_one_for(self, part: Part) -> bool:
        return any(window.part is part and window.is_held for window in self._by_lane[part.lane])

    def has_one_for(self, part: Part) -> bool:
        return any(window.part is part for window in self._by_lane[part.lane])

    def add(self, windows: Iterable[SentWindow]) -> None:
        for window in windows:
            self._by_lane[window.command.lane].append(window)

    def answered(self, windows: list[SentWindow], *, taken: bool) -> None:
        for window in windows:
            lane = self._by_lane[window.command.lane]
            window.is_held = taken
            if not taken and window in lane:
                lane.remove(window)

    def belt_at(self, position_mm: float) -> None:
        for lane in self._by_lane.values():
            if lane:
                lane[:] = [one for one in lane if one.command.window.end + self._linger_mm >= position_mm]

    def distrust(self) -> None:
        for window in self._all():
            window.is_held = False

    def forget_places(self) -> None:
        """A new stretch counts from its own first row."""
        for window in self._all():
            window.opens_for = None

    def clear(self) -> None:
        self._by_lane.clear()

    def _all(self) -> list[SentWindow]:
        return [window for lane in self._by_lane.values() for window in lane]
