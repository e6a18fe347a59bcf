"""The sorting test, which proves with real tablets that each gate opens in its own lane, place and time.

In the first round good tablets pass one at a time, and all must reach the good bin. In the second all are
ejected, while the gates open on the empty belt round each as near as any pass could. None may reach the bin.
"""

from collections import Counter
from enum import StrEnum
from typing import NamedTuple

from pillgate.core.position import Span
from pillgate.plc.protocol import Counts, GateCommand
from pillgate.tracking.timing import CLEARANCE_MM, GateTiming

REPEATS = 2
OVERRUN = 2.0  # mm or parts beyond the last window, by when the PLC has counted it


class Goal(StrEnum):
    PASS = "pass"
    EJECT = "eject"


class Side(StrEnum):
    AHEAD = "ahead"
    ABREAST = "abreast"
    BEHIND = "behind"


class Opening(NamedTuple):
    """Which gate opens where, for a tablet in `lane`."""

    lane: int
    gate: int | None  # None if all stay shut
    side: Side = Side.ABREAST


class RoundState(StrEnum):
    FEEDING = "feeding"
    CLEARING = "clearing"  # the last tablets are on their way to the gates
    COUNTABLE = "countable"
    SPOILED = "spoiled"  # no count could be judged, so the round must be taken again


def openings_for(goal: Goal, lanes: int, sides: set[Side]) -> list[Opening]:
    """`sides` are where this machine can open a gate on nothing."""
    if goal is Goal.PASS:
        return [Opening(lane, lane) for lane in range(lanes)]
    return [Opening(lane, None) for lane in range(lanes)] + [
        Opening(lane, gate, side)
        for lane in range(lanes)
        for side in Side
        for gate in range(lanes)
        if side in sides and (gate != lane) == (side is Side.ABREAST)
    ]


def beside(timing: GateTiming, tablet: Span, side: Side, share: float, error_mm: float) -> Span:
    """Where a neighbour of this share of the tablet's length lies, if its pass would just miss the tablet."""
    neighbour = Span(0, share * tablet.length)
    admitted = timing.admitted(neighbour, error_mm)
    places = {
        Side.AHEAD: tablet.start - admitted.end - CLEARANCE_MM,
        Side.ABREAST: tablet.start,
        Side.BEHIND: tablet.end - admitted.start + CLEARANCE_MM,
    }
    return neighbour.shifted(places[side])


class SortingRound:
    """The tracker says what was sent, and the PLC's counts confirm that."""

    def __init__(self, goal: Goal, lanes: int, sides: set[Side], counts: Counts) -> None:
        self.goal, self._lanes = goal, lanes
        self._wanted = openings_for(goal, lanes, sides)
        self._done = Counter[Opening]()
        self._before = self._counts = counts
        self._last_end = float("-inf")
        self.windows = 0
        self.trouble = ""  # why it is spoiled

    @property
    def is_fed(self) -> bool:
        return not any(map(self.needs, self._wanted))

    @property
    def passes_tablets(self) -> bool:
        return self.goal is Goal.PASS and not self.is_fed

    @property
    def expected(self) -> int:
        """Tablets in the good bin."""
        return self.windows if self.goal is Goal.PASS else 0

    @property
    def sensed(self) -> int:
        return self._counts.sensed - self._before.sensed

    @property
    def progress(self) -> RoundState:
        if self.trouble:
            return RoundState.SPOILED
        if not self.is_fed:
            return RoundState.FEEDING
        return RoundState.COUNTABLE if self._unused == 0 else RoundState.CLEARING

    @property
    def _unused(self) -> int:
        return self.windows - (self._counts.opened - self._before.opened)

    def needs(self, opening: Opening) -> bool:
        return self._done[opening] < REPEATS

    def decoys_for(self, lane: int) -> list[Opening]:
        """Takes note of an ejected tablet, and gives the openings round it that are still needed."""
        if self.goal is Goal.PASS:
            return []
        self._done[Opening(lane, None)] += 1
        return [one for one in self._wanted if one.lane == lane and one.gate is not None and self.needs(one)]

    def sent(self, opening: Opening, command: GateCommand) -> None:
        self._done[opening] += 1
        self.windows += 1
        self._last_end = max(self._last_end, command.window.end)

    def follow(self, counts: Counts, position: float, *, restarted: bool) -> None:
        self._counts = counts
        is_overdue = self._unused and position > self._last_end + OVERRUN
        if is_overdue or (restarted and self._unused) or counts.dropped > self._before.dropped:
            self.spoil("The PLC did not open every gate that it was told to.")

    def spoil(self, trouble: str) -> None:
        self.trouble = self.trouble or trouble

    def shares_done(self) -> list[float]:
        """For each lane."""
        by_lane = ([one for one in self._wanted if one.lane == lane] for lane in range(self._lanes))
        return [sum(min(self._done[one], REPEATS) for one in own) / (REPEATS * len(own)) for own in by_lane]
