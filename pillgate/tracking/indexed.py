"""Decides the verdicts for each cycle of an indexed machine: one frame, and one part in each pocket.

A frame is a cycle's own only if it was exposed at that cycle's trigger, and the camera has counted as
many frames as the PLC has counted cycles. That count begins only if the first trigger after the camera was
flushed brings a frame: a camera that runs one frame behind looks prompt ever after.
"""

from collections import Counter
from dataclasses import dataclass, field

from pillgate.core.alarms import Alarm
from pillgate.core.band import Band
from pillgate.core.position import Span
from pillgate.core.time import LONG_AGO, HostTime, Moment
from pillgate.core.verdicts import Reason
from pillgate.plc.protocol import Code, GateCommand
from pillgate.tracking.part import Detection, EmptyPockets, Part, PartState, UnseenCycles
from pillgate.tracking.scheduler import Tracker
from pillgate.tracking.sorting import Opening, Side, SortingRound
from pillgate.tracking.timing import CycleTiming
from pillgate.tracking.windows import SentWindow

ARMING_S = 0.01  # a camera takes triggers this long before it is known to
OVERDUE_S = 1.0  # a machine that waits for Ready sends no frame that could clear the alarm


@dataclass(frozen=True)
class CycleSeen:
    """One frame of an indexed machine."""

    frame: int
    exposed: Moment
    detections: list[Detection]


@dataclass
class _Cycle:
    number: int
    exposed: Moment  # when its frame must have been
    not_before: HostTime  # an earlier frame could be the last cycle's
    deadline: HostTime
    is_seen: bool = False
    codes: dict[int, Code] = field(default_factory=dict)  # by pocket
    decoys: list[Opening] = field(default_factory=list)  # the sorting test passes these empty pockets
    sorting: SortingRound | None = None  # the round that wants them


class IndexedTracker(Tracker[CycleSeen]):
    waits_for_ready = True

    def __init__(self, timing: CycleTiming, band: Band | None, pockets: int) -> None:
        super().__init__(band, timing.exchange_s)
        self._timing, self._pockets = timing, pockets
        self._reading: tuple[Moment, int] | None = None
        self._last_trigger = self._overdue = self._unseen_until = LONG_AGO
        self._cycle: _Cycle | None = None
        self._frame: CycleSeen | None = None  # it may come before the reply that shows its trigger
        self._frames_ahead: int | None = None
        self._opened: HostTime | None = None

    def see(self, seen: CycleSeen) -> None:
        self._discard_frame()
        self._frame = seen
        self._pair()

    def lose_sight(self) -> None:
        self._discard_frame()
        self._frames_ahead = self._opened = None
        self.needs_flush = False

    def gain_sight(self, time: HostTime) -> None:
        self._discard_frame()
        self._opened = time
        self.needs_flush = self._unseen_until > time - ARMING_S

    def follow_counter(self, read: Moment, position: float, *, restarted: bool) -> None:
        number, last = round(position), self._reading
        self._reading = read, number
        if restarted or last is None or number < last[1]:
            self._end_cycle(Reason.POSITION_UNSURE)
            self._last_trigger, self._frames_ahead = read.latest, None
            self._miss(read.latest)
        elif number > last[1]:
            self._end_cycle()
            if number == last[1] + 1:
                self._begin_cycle(number, Moment(last[0].earliest, read.latest))
            else:
                self._outcomes.append(UnseenCycles(last[1] + 1, number))
                self._miss(read.latest)
            self._last_trigger = read.latest
        self._pair()

    def alarms(self, time: HostTime) -> set[Alarm]:
        return {Alarm.FRAMES_OVERDUE} if time - self._overdue < OVERDUE_S else set()

    def close(self) -> None:
        self._discard_frame()
        self._end_cycle(Reason.STOPPED)

    def next_message(self, time: HostTime, stop: Reason | None) -> tuple[list[GateCommand], list[SentWindow]]:
        """A cycle is answered in one request: once all its parts are decided, or at its deadline."""
        cycle = self._cycle
        passes = [] if stop else [part for part in self._undecided if part.state is PartState.GOOD]
        if cycle is None or (time < cycle.deadline and not (cycle.is_seen and passes == self._undecided)):
            return [], []
        for part in passes:
            self._send(part, time)
        self._end_cycle(stop)
        if not cycle.is_seen:
            self._overdue = time
        here = Span(cycle.number, cycle.number)
        otherwise = Code.UNPROVEN if cycle.is_seen else Code.LATE
        commands = [
            GateCommand(pocket, cycle.codes.get(pocket, otherwise), here) for pocket in range(self._pockets)
        ]
        decoys = cycle.decoys if cycle.sorting is self.sorting and not stop else []
        for opening in [Opening(part.lane, part.lane) for part in passes] + decoys:
            assert opening.gate is not None
            commands[opening.gate] = GateCommand(opening.gate, Code.PASS, here)
            if self.sorting:
                self.sorting.sent(opening, commands[opening.gate])
        return commands, [SentWindow(commands[part.lane], part) for part in passes]

    def decoy_sides(self, *, has_sensors: bool) -> set[Side]:
        return {Side.ABREAST}

    def _begin_cycle(self, number: int, triggered: Moment) -> None:
        skew_s = self._timing.skew_s
        self._cycle = _Cycle(
            number,
            exposed=triggered.moved(-skew_s, skew_s),
            not_before=HostTime(self._last_trigger + skew_s),
            deadline=HostTime(triggered.earliest + self._timing.answer_s),
        )

    def _end_cycle(self, reason: Reason | None = None) -> None:
        for part in list(self._undecided):
            self._reject(part, reason or part.obstacle, out_of_time=True)
        if self._cycle and not self._cycle.is_seen:
            self._outcomes.append(UnseenCycles(self._cycle.number, self._cycle.number))
            self._miss(self._cycle.exposed.latest)
        self._cycle = None

    def _miss(self, until: HostTime) -> None:
        """There may have been a trigger, as late as this, whose frame has not come."""
        self._unseen_until = until
        if self._frames_ahead is None and self._opened is not None and until > self._opened - ARMING_S:
            self.needs_flush = True

    def _pair(self) -> None:
        frame, cycle = self._frame, self._cycle
        if frame is None:
            return
        if cycle and self._opened is not None and _fits(frame, cycle):
            ahead = frame.frame - cycle.number
            self.needs_flush |= self._frames_ahead not in (None, ahead)
            if not self.needs_flush:
                self._frame, self._frames_ahead, self._overdue = None, ahead, LONG_AGO
                self._track(frame, cycle)
        elif self._reading and self._reading[0].earliest > frame.exposed.latest + self._timing.skew_s:
            self._discard_frame()

    def _discard_frame(self) -> None:
        if frame := self._frame:
            self._frame = None
            for detection in frame.detections:
                self._reject(self._admit(detection, frame.exposed), Reason.POSITION_UNSURE)

    def _track(self, frame: CycleSeen, cycle: _Cycle) -> None:
        cycle.is_seen = True
        objects = Counter(pocket for detection in frame.detections for pocket in detection.place.lanes)
        self._outcomes.append(EmptyPockets(self._pockets - len(objects)))
        for detection in frame.detections:
            part = self._admit(detection, frame.exposed)
            part.deadline, part.cycle = cycle.deadline, cycle.number
            # In the sorting test it must be alone, or a wrong gate could pass another in its place.
            if (len(frame.detections) if self.sorting else objects[part.lane]) > 1:
                part.objection = part.objection or Reason.NEIGHBOUR
            if self.sorting and not self.sorting.passes_tablets:
                part.objection = part.objection or Reason.SORTING_TEST
            if detection.fault:
                self._reject(part, detection.fault)

    def _announce(self, part: Part, code: Code) -> None:
        if self._cycle and part.cycle is not None:  # a frame that no trigger explains is no cycle's
            self._cycle.codes |= dict.fromkeys(part.place.lanes, code)
            if self.sorting and part.is_test_reject:
                self._cycle.sorting = self.sorting
                self._cycle.decoys = self.sorting.decoys_for(part.lane)


def _fits(frame: CycleSeen, cycle: _Cycle) -> bool:
    is_in_time = cycle.exposed.overlaps(frame.exposed) and frame.exposed.earliest > cycle.not_before
    return is_in_time and not cycle.is_seen
