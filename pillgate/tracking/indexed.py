"""Decides the verdicts for each part of an indexed machine: one frame, and one tablet in each pocket.

A frame is a part's own only if it was exposed at that part's trigger, and the camera has counted as
many frames as the PLC has counted parts. That count begins only if the first trigger after the camera was
flushed brings a frame: a camera that runs one frame behind looks prompt ever after.
"""

from collections import Counter
from dataclasses import dataclass, field

from pillgate.core.alarms import Alarm
from pillgate.core.position import Span
from pillgate.core.time import LONG_AGO, HostTime, Moment
from pillgate.core.verdicts import Reason
from pillgate.daemon.ipc.messages import CycleSeen
from pillgate.daemon.ledger import Ledger, Part, PartState
from pillgate.plc.protocol import Code, GateCommand
from pillgate.tracking.scheduler import Tracker, lanes_of
from pillgate.tracking.sorting import Opening, SortingRound
from pillgate.tracking.timing import CycleTiming

ARMING_S = 0.01  # a camera takes triggers this long before it is known to
OVERDUE_S = 1.0  # a machine that waits for Ready sends no frame that could clear the alarm


@dataclass
class _Cycle:
    number: int
    exposed: Moment  # when its frame must have been
    not_before: HostTime  # an earlier frame could be the last part's
    deadline: HostTime
    is_seen: bool = False
    codes: dict[int, Code] = field(default_factory=dict)  # of its rejects, by pocket
    decoys: list[Opening] = field(default_factory=list)  # the sorting test passes these empty pockets


class IndexedTracker(Tracker[CycleSeen]):
    def __init__(self, timing: CycleTiming, ledger: Ledger, pockets: int, px_per_pocket: float) -> None:
        super().__init__(ledger, timing.exchange_s)
        self._timing, self._pockets, self._px_per_pocket = timing, pockets, px_per_pocket
        self._reading: tuple[Moment, int] | None = None
        self._last_trigger = self._overdue = self._unseen_until = LONG_AGO
        self._part: _Cycle | None = None
        self._frame: CycleSeen | None = None  # it may come before the reply that shows its trigger
        self._frames_ahead: int | None = None
        self._opened: HostTime | None = None

    def see(self, seen: CycleSeen) -> None:
        self._discard_frame()
        self._frame = seen
        self._pair()

    def lose_sight(self) -> None:
        self._discard_frame()
        self._frames_ahead, self._opened, self.needs_flush = None, None, False

    def gain_sight(self, time: HostTime) -> None:
        self._discard_frame()
        self._opened = time
        self.needs_flush = self._unseen_until > time - ARMING_S

    def follow_counter(self, read: Moment, position: float, *, restarted: bool) -> bool:
        number = round(position)
        last, self._reading = self._reading, (read, number)
        if restarted or last is None or number < last[1]:
            self._end_part(Reason.POSITION_UNSURE)
            self._last_trigger, self._frames_ahead = read.latest, None
            self._miss(read.latest)
        elif number > last[1]:
            self._end_part(Reason.LATE)
            if number == last[1] + 1:
                self._begin_part(number, Moment(last[0].earliest, read.latest))
            else:
                self._ledger.unseen_parts(last[1] + 1, number)
                self._miss(read.latest)
            self._last_trigger = read.latest
        self._pair()
        return True

    def distrust_passes(self) -> None:
        """No pass vouches for another here."""

    def alarms(self, time: HostTime) -> set[Alarm]:
        return {Alarm.FRAMES_OVERDUE} if time - self._overdue < OVERDUE_S else set()

    def close(self) -> None:
        self._discard_frame()
        self._end_part(Reason.STOPPED)

    def next_message(self, time: HostTime, *, healthy: bool) -> tuple[list[GateCommand], list[Part]]:
        part = self._part
        passes = [tablet for tablet in self._undecided if tablet.stage is PartState.SCORED and healthy]
        if part is None or (time < part.deadline and not (part.is_seen and passes == self._undecided)):
            return [], []
        for tablet in passes:
            tablet.stage = PartState.SENT
            self._undecided.remove(tablet)
            part.codes[tablet.lanes[0]] = Code.PASS
        self._end_part(Reason.LATE if healthy else Reason.NOT_READY)
        if not part.is_seen:
            self._overdue = time
        otherwise, here = Code.UNPROVEN if part.is_seen else Code.LATE, Span(part.number, part.number)
        orders = [
            GateCommand(pocket, part.codes.get(pocket, otherwise), here) for pocket in range(self._pockets)
        ]
        if self.sorting and healthy:
            for opening in [Opening(one.lanes[0], one.lanes[0]) for one in passes] + part.decoys:
                assert opening.gate is not None
                orders[opening.gate] = GateCommand(opening.gate, Code.PASS, here)
                self.sorting.sent(opening, orders[opening.gate])
        return orders, passes

    def _begin_part(self, number: int, triggered: Moment) -> None:
        skew_s = self._timing.skew_s
        deadline = HostTime(triggered.earliest + self._timing.answer_s)
        self._part = _Cycle(
            number, triggered.moved(-skew_s, skew_s), HostTime(self._last_trigger + skew_s), deadline
        )

    def _end_part(self, reason: Reason) -> None:
        for tablet in list(self._undecided):
            self._reject(tablet, tablet.obstacle if reason is Reason.LATE else reason, out_of_time=True)
        if self._part and not self._part.is_seen:
            self._ledger.unseen_parts(self._part.number, self._part.number)
            self._miss(self._part.exposed.latest)
        self._part = None

    def _miss(self, until: HostTime) -> None:
        """There may have been a trigger, as late as this, whose frame has not come."""
        self._unseen_until = until
        if self._frames_ahead is None and self._opened is not None and until > self._opened - ARMING_S:
            self.needs_flush = True

    def _pair(self) -> None:
        frame, part = self._frame, self._part
        if frame is None:
            return
        if (
            part
            and self._opened is not None
            and not part.is_seen
            and part.exposed.overlaps(frame.exposed)
            and frame.exposed.earliest > part.not_before
        ):
            ahead = frame.frame - part.number
            self.needs_flush |= self._frames_ahead not in (None, ahead)
            if not self.needs_flush:
                self._frame, self._frames_ahead, self._overdue, part.is_seen = None, ahead, LONG_AGO, True
                self._admit(frame, part)
        elif self._reading and self._reading[0].earliest > frame.exposed.latest + self._timing.skew_s:
            self._discard_frame()

    def _discard_frame(self) -> None:
        for tablet in self._tablets_in(self._frame) if self._frame else []:
            self._ledger.rejected(tablet, Reason.POSITION_UNSURE)
        self._frame = None

    def _tablets_in(self, frame: CycleSeen) -> list[Part]:
        return [
            self._ledger.open(one, lanes_of(one.box, self._px_per_pocket), frame.exposed.latest)
            for one in frame.detections
        ]

    def _admit(self, frame: CycleSeen, part: _Cycle) -> None:
        tablets = self._tablets_in(frame)
        objects = Counter(pocket for tablet in tablets for pocket in tablet.lanes)
        self._ledger.empty_pockets += self._pockets - len(objects)
        self._undecided += tablets
        for tablet, detection in zip(tablets, frame.detections, strict=True):
            tablet.deadline, tablet.part = part.deadline, part.number
            if isinstance(detection.crop, Reason):
                self._reject(tablet, detection.crop)
            elif len(tablet.lanes) > 1:
                self._reject(tablet, Reason.ACROSS_LANES)
            elif objects[tablet.lanes[0]] > 1:
                self._reject(tablet, Reason.NEIGHBOUR)
            elif self.sorting:
                self._admit_to_test(self.sorting, tablet, part, is_alone=len(tablets) == 1)

    def _admit_to_test(self, sorting: SortingRound, tablet: Part, part: _Cycle, *, is_alone: bool) -> None:
        if not is_alone:  # a wrong gate could pass another in its place
            self._reject(tablet, Reason.NEIGHBOUR)
        elif not sorting.passes_tablets:
            self._reject(tablet, Reason.SORTING_TEST)
            part.decoys = sorting.decoys_for(tablet.lanes[0])

    def _announce(self, tablet: Part, code: Code) -> None:
        assert self._part
        self._part.codes |= dict.fromkeys(tablet.lanes, code)
