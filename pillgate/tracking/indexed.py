"""Decides the verdicts for each cycle of an indexed machine: a frame from each camera, and a part a pocket.

A frame is a cycle's own only if it was exposed at that cycle's trigger, and the camera has counted as
many frames as the PLC has counted cycles. That count begins only if the first trigger after the camera was
flushed brings a frame: a camera that runs one frame behind looks prompt ever after.
"""

from collections import Counter
from collections.abc import Sequence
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
    frames: dict[int, CycleSeen] = field(default_factory=dict)  # by camera
    is_seen: bool = False  # by every camera
    codes: dict[int, Code] = field(default_factory=dict)  # by pocket
    decoys: list[Opening] = field(default_factory=list)  # the sorting test passes these empty pockets
    sorting: SortingRound | None = None  # the round that wants them


@dataclass
class _CameraCount:
    """How one camera's frames stand to the cycles."""

    frame: CycleSeen | None = None  # it may come before the reply that shows its trigger
    frames_ahead: int | None = None
    opened: HostTime | None = None
    needs_flush: bool = False
    overdue: HostTime = LONG_AGO
    unseen_until: HostTime = LONG_AGO

    def miss(self, until: HostTime) -> None:
        """There may have been a trigger, as late as this, whose frame has not come."""
        self.unseen_until = until
        if self.frames_ahead is None and self.opened is not None and until > self.opened - ARMING_S:
            self.needs_flush = True


class IndexedTracker(Tracker[CycleSeen]):
    waits_for_ready = True

    def __init__(self, timing: CycleTiming, bands: Sequence[Band | None], pockets: int) -> None:
        super().__init__(bands, timing.exchange_s)
        self._timing, self._pockets = timing, pockets
        self._reading: tuple[Moment, int] | None = None
        self._last_trigger = LONG_AGO
        self._cycle: _Cycle | None = None
        self._counts = [_CameraCount() for _ in bands]

    def stale_s(self, camera: int) -> float:
        return self._timing.cycle_s

    def see(self, seen: CycleSeen, camera: int = 0) -> None:
        self._discard_frame(camera)
        self._counts[camera].frame = seen
        self._pair(camera)

    def needs_flush(self, camera: int = 0) -> bool:
        return self._counts[camera].needs_flush

    def lose_sight(self, camera: int = 0) -> None:
        self._discard_frame(camera)
        count = self._counts[camera]
        count.frames_ahead = count.opened = None
        count.needs_flush = False

    def gain_sight(self, time: HostTime, camera: int = 0) -> None:
        self._discard_frame(camera)
        count = self._counts[camera]
        count.opened, count.needs_flush = time, count.unseen_until > time - ARMING_S

    def follow_counter(self, read: Moment, position: float, *, restarted: bool) -> None:
        number, last = round(position), self._reading
        self._reading = read, number
        if restarted or last is None or number < last[1]:
            self._end_cycle(Reason.POSITION_UNSURE)
            self._last_trigger = read.latest
            for count in self._counts:
                count.frames_ahead = None
                count.miss(read.latest)
        elif number > last[1]:
            self._end_cycle()
            if number == last[1] + 1:
                self._begin_cycle(number, Moment(last[0].earliest, read.latest))
            else:
                self._outcomes.append(UnseenCycles(last[1] + 1, number))
                for count in self._counts:
                    count.miss(read.latest)
            self._last_trigger = read.latest
        for camera in range(len(self._counts)):
            self._pair(camera)

    def alarms(self, time: HostTime, camera: int = 0) -> set[Alarm]:
        return {Alarm.FRAMES_OVERDUE} if time - self._counts[camera].overdue < OVERDUE_S else set()

    def close(self) -> None:
        for camera in range(len(self._counts)):
            self._discard_frame(camera)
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
        for camera, count in enumerate(self._counts):
            if camera not in cycle.frames:
                count.overdue = time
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
        if cycle := self._cycle:
            if 0 not in cycle.frames:  # the first camera counts the parts
                self._outcomes.append(UnseenCycles(cycle.number, cycle.number))
            elif not cycle.is_seen:
                self._track(cycle)
            for camera, count in enumerate(self._counts):
                if camera not in cycle.frames:
                    count.miss(cycle.exposed.latest)
        self._cycle = None

    def _pair(self, camera: int) -> None:
        count, cycle = self._counts[camera], self._cycle
        if (frame := count.frame) is None:
            return
        if cycle and count.opened is not None and camera not in cycle.frames and _fits(frame, cycle):
            ahead = frame.frame - cycle.number
            count.needs_flush |= count.frames_ahead not in (None, ahead)
            if not count.needs_flush:
                count.frame, count.frames_ahead, count.overdue = None, ahead, LONG_AGO
                cycle.frames[camera] = frame
                cycle.is_seen = len(cycle.frames) == len(self._counts)
                if cycle.is_seen:
                    self._track(cycle)
        elif self._reading and self._reading[0].earliest > frame.exposed.latest + self._timing.skew_s:
            self._discard_frame(camera)

    def _discard_frame(self, camera: int) -> None:
        frame, self._counts[camera].frame = self._counts[camera].frame, None
        if frame and camera == 0:
            for detection in frame.detections:
                self._reject(self._admit(self._new_part(detection, frame.exposed)), Reason.POSITION_UNSURE)

    def _track(self, cycle: _Cycle) -> None:
        parts = self._parts_of(cycle)
        objects = Counter(pocket for part in parts for pocket in part.place.lanes)
        for frame in cycle.frames.values():  # a part has only its first view's pockets
            objects |= Counter(pocket for one in frame.detections for pocket in one.place.lanes)
        self._outcomes.append(EmptyPockets(self._pockets - len(objects)))
        for part in map(self._admit, parts):
            part.deadline, part.cycle = cycle.deadline, cycle.number
            # In the sorting test it must be alone, or a wrong gate could pass another in its place.
            if (len(parts) if self.sorting else objects[part.lane]) > 1:
                part.objection = part.objection or Reason.NEIGHBOUR
            if self.sorting and not self.sorting.passes_tablets:
                part.objection = part.objection or Reason.SORTING_TEST
            if fault := part.fault or _lack_of(part, cycle):
                self._reject(part, fault)

    def _parts_of(self, cycle: _Cycle) -> list[Part]:
        """Views join by their pockets. Where one holds two objects, neither passes, so the order is moot."""
        parts: list[Part] = []
        for camera, frame in sorted(cycle.frames.items()):
            earlier = list(parts)
            for detection in frame.detections:
                pockets = set(detection.place.lanes)
                if part := next((one for one in earlier if pockets & set(one.place.lanes)), None):
                    earlier.remove(part)
                    part.add_view(camera, detection)
                else:
                    parts.append(self._new_part(detection, frame.exposed, camera))
        return parts

    def _announce(self, part: Part, code: Code) -> None:
        if self._cycle and part.cycle is not None:  # a frame that no trigger explains is no cycle's
            self._cycle.codes |= dict.fromkeys(part.place.lanes, code)
            if self.sorting and part.is_test_reject:
                self._cycle.sorting = self.sorting
                self._cycle.decoys = self.sorting.decoys_for(part.lane)


def _fits(frame: CycleSeen, cycle: _Cycle) -> bool:
    return cycle.exposed.overlaps(frame.exposed) and frame.exposed.earliest > cycle.not_before


def _lack_of(part: Part, cycle: _Cycle) -> Reason | None:
    if part.has_every_view:
        return None
    if not cycle.is_seen:
        return Reason.UNSEEN_BELT
    return Reason.MISSING_VIEW if part.views[0].camera == 0 else Reason.EXTRA_VIEW
