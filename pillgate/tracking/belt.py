"""Decides the verdict of each tablet on a moving belt.

A tablet is a reject until `_proven_group` finds nothing missing from its proof.
"""

from collections import deque
from functools import partial

from pillgate.core.alarms import Alarm
from pillgate.core.position import EncoderHistory, Span
from pillgate.core.time import LONG_AGO, HostTime, Moment
from pillgate.core.verdicts import Reason
from pillgate.daemon.ipc.messages import BeltSeen, Detection
from pillgate.daemon.ledger import Ledger, Part, PartState
from pillgate.plc.protocol import Code, GateCommand
from pillgate.tracking.scheduler import Tracker
from pillgate.tracking.sorting import Opening, Side, SortingRound
from pillgate.tracking.stretch import Coverage, ScaleWatch, Stretch
from pillgate.tracking.timing import GateTiming

MOST_UNDECIDED = 256  # beyond this, new tablets are rejected as late
MOST_UNSENT_REJECTS = 64  # beyond this the oldest is not announced; the gate ejects it all the same
DECOY_LENGTHS = 1, 0.5, 0.25  # of its tablet's; one ahead is shortened if time is short
CLEARANCE_MM = 0.01


class BeltTracker(Tracker[BeltSeen]):
    def __init__(
        self, timing: GateTiming, track: EncoderHistory, ledger: Ledger, mm_per_px: float, px_per_lane: float
    ) -> None:
        super().__init__(ledger, timing.exchange_s)
        self._timing, self._track = timing, track
        self._scale = mm_per_px, px_per_lane
        self._stretch = Stretch(track, *self._scale)
        self._rejects: deque[GateCommand] = deque(maxlen=MOST_UNSENT_REJECTS)
        self._decoys: list[tuple[SortingRound, Part, Opening]] = []  # not yet sent
        self.coverage = Coverage(ledger)
        self.scale_watch = ScaleWatch(track, timing.distance_mm, timing.max_error_mm)

    def see(self, seen: BeltSeen) -> None:
        if seen.stretch != self._stretch.number:
            self.lose_sight()
            self._stretch.number = seen.stretch
        stretch = self._stretch
        stretch.extend(seen, memory_mm=2 * self._timing.distance_mm)
        if origin := stretch.origin(Span(stretch.length_mm, stretch.length_mm)):
            self.coverage.saw(origin, stretch.judged_mm, stretch.length_mm)
        if not self._timing.frames_overlap:
            self.scale_watch.saw(stretch.length_mm, seen.exposed)
        elif seen.scale_error is not None:
            self.scale_watch.drift_mm = seen.scale_error * self._timing.distance_mm
        for detection in seen.detections:
            self._admit(detection, seen.exposed)

    def lose_sight(self) -> None:
        """The strip has ended: no tablet near its end can be proven."""
        self.reject_all(Reason.UNSEEN_BELT)
        self._decoys.clear()
        self.coverage.lose_sight()
        self.scale_watch.start_over()
        self._stretch = Stretch(self._track, *self._scale)

    def follow_counter(self, read: Moment, position: float, *, restarted: bool) -> bool:
        if restarted:
            self._track.forget()
        possible = self._track.add(read, position)
        if restarted or not possible:  # nothing placed by the old counter holds
            self.reject_all(Reason.POSITION_UNSURE)
            self.distrust_passes()
            self._rejects.clear()
            self._decoys.clear()
            self.coverage.lose_counter()
            self.scale_watch.start_over()
        self.coverage.belt_at(position)
        self.speed_mm_s = self._track.speed_mm_s
        return possible

    def distrust_passes(self) -> None:
        """They can no longer vouch for a neighbour."""
        for tablet in self._stretch.tablets:
            if tablet.stage is PartState.PASSED:
                tablet.stage = PartState.CLOSED

    def alarms(self, time: HostTime) -> set[Alarm]:
        causes = {
            Alarm.FRAMES_OVERDUE: self.coverage.behind_mm > self._timing.distance_mm,
            Alarm.BELT_SCALE: abs(self.scale_watch.drift_mm or 0) > self._timing.max_error_mm / 2,
        }
        return {alarm for alarm, stands in causes.items() if stands}

    def close(self) -> None:
        self.coverage.lose_counter()

    def next_message(self, time: HostTime, *, healthy: bool) -> tuple[list[GateCommand], list[Part]]:
        self._expire(time, healthy=healthy)
        passes: dict[Part, Span] = {}
        for tablet in self._undecided:
            if tablet.stage is PartState.SCORED and tablet not in passes:
                group = self._proven_group(tablet) if healthy else Reason.NOT_READY
                if isinstance(group, Reason):
                    tablet.obstacle = group
                elif len(passes | group) <= self._timing.batch:
                    passes |= group
                else:
                    tablet.obstacle = Reason.LATE
        for tablet in passes:
            tablet.stage = PartState.SENT
            self._undecided.remove(tablet)
        orders = [GateCommand(tablet.lanes[0], Code.PASS, window) for tablet, window in passes.items()]
        if self.sorting:
            for order in orders:
                self.sorting.sent(Opening(order.lane, order.lane), order)
            orders += self._decoy_orders(time, self._timing.batch - len(orders) if healthy else 0)
        while self._rejects and len(orders) < self._timing.batch:
            orders.append(self._rejects.popleft())
        return orders, list(passes)

    def _expire(self, time: HostTime, *, healthy: bool) -> None:
        for tablet in [tablet for tablet in self._undecided if tablet.deadline <= time]:
            # A deadline is reckoned at top speed, so a slower belt pushes it back.
            tablet.deadline = self._deadline(tablet)
            if tablet.deadline <= time:
                self._reject(tablet, tablet.obstacle if healthy else Reason.NOT_READY, out_of_time=True)

    def _proven_group(self, tablet: Part) -> dict[Part, Span] | Reason:
        """Windows for this tablet and for all that its gate could let through with it, or what is missing."""
        windows: dict[Part, Span] = {}
        group = [tablet]
        for member in group:
            proof = self._proof(member) if member.stage is PartState.SCORED else Reason.NEIGHBOUR
            if isinstance(proof, Reason):
                return proof if member is tablet else Reason.NEIGHBOUR
            windows[member], companions = proof
            group += [
                other for other in companions if other.stage is not PartState.PASSED and other not in group
            ]
        return windows if len(windows) <= self._timing.batch else Reason.NEIGHBOUR

    def _proof(self, tablet: Part) -> tuple[Span, list[Part]] | Reason:
        """A good tablet's window, and every tablet on the belt that the window admits."""
        stretch, timing = self._stretch, self._timing
        span, lane = stretch.span(tablet.box), tablet.lanes[0]
        if not (placed := self._place(span)):
            return Reason.POSITION_UNSURE
        origin, error_mm = placed
        admitted = timing.admitted(span, error_mm)
        if admitted.start <= stretch.settled.start:
            return Reason.UNSEEN_BELT
        if admitted.end >= stretch.settled.end:
            return Reason.LATE
        if stretch.has_unfinished_in(admitted, lane):
            return Reason.NEIGHBOUR
        if self.sorting and stretch.objects_in(admitted) > 1:  # a wrong gate could pass that one instead
            return Reason.NEIGHBOUR
        tablet.position_mm = span.middle + origin.middle
        return timing.window(span.shifted(origin.middle), error_mm), stretch.tablets_in(admitted, lane)

    def _decoy_orders(self, time: HostTime, most: int) -> list[GateCommand]:
        """The sorting test's windows on empty belt."""
        orders: list[GateCommand] = []
        for decoy in list(self._decoys):
            sorting, tablet, opening = decoy
            if (
                sorting is not self.sorting
                or not sorting.needs(opening)
                or tablet not in self._stretch.tablets
            ):
                self._decoys.remove(decoy)
            elif len(orders) < most and (order := self._decoy(self._stretch.span(tablet.box), opening, time)):
                self._decoys.remove(decoy)
                sorting.sent(opening, order)
                orders.append(order)
        return orders

    def _decoy(self, tablet: Span, opening: Opening, time: HostTime) -> GateCommand | None:
        """The pass of an imagined neighbour, as near to the tablet as a real one could be."""
        stretch, timing = self._stretch, self._timing
        assert opening.gate is not None
        for share in DECOY_LENGTHS if opening.side is Side.AHEAD else [1]:
            beside = partial(_beside, timing, tablet, opening.side, share * tablet.length)
            if not (placed := self._place(beside(0).joined(beside(timing.max_error_mm)))):
                return None
            origin, error_mm = placed
            admitted = timing.admitted(beside(error_mm), error_mm)
            window = timing.window(beside(error_mm).shifted(origin.middle), error_mm)
            is_seen = stretch.settled.start < admitted.start and admitted.end < stretch.settled.end
            opens = self._track.soonest_at(window.start) or LONG_AGO
            if is_seen and not stretch.objects_in(admitted, opening.gate) and time < opens - timing.notice_s:
                return GateCommand(opening.gate, Code.PASS, window)
        return None

    def _place(self, span: Span) -> tuple[Span, float] | None:
        """The stretch's origin as it holds for this tablet, and its position's error, if that is allowed.

        Only too wide an error earns a closer look. Ends that disagree mean lost belt, and that is final.
        """
        timing, drift_mm = self._timing, self.scale_watch.drift_mm
        for closely in (False, True):
            origin = self._stretch.origin(timing.admitted(span, timing.max_error_mm), closely=closely)
            if origin is None or drift_mm is None:
                return None
            error_mm = origin.length / 2 + abs(drift_mm) + timing.speed_error_mm
            if error_mm <= timing.max_error_mm:
                return origin, error_mm
        return None

    def _admit(self, detection: Detection, exposed: Moment) -> None:
        tablet = self._ledger.open(detection, self._stretch.lanes(detection.box), exposed.latest)
        tablet.deadline = self._deadline(tablet)
        self._stretch.tablets.append(tablet)
        self._undecided.append(tablet)
        if isinstance(detection.crop, Reason):
            self._reject(tablet, detection.crop)
        elif len(tablet.lanes) > 1:
            self._reject(tablet, Reason.ACROSS_LANES)
        elif tablet.deadline == LONG_AGO:
            self._reject(tablet, Reason.POSITION_UNSURE)
        elif len(self._undecided) > MOST_UNDECIDED:
            self._reject(tablet, Reason.LATE, out_of_time=True)
        elif (sorting := self.sorting) and not sorting.passes_tablets:
            self._reject(tablet, Reason.SORTING_TEST)
            self._decoys += [(sorting, tablet, one) for one in sorting.decoys_for(tablet.lanes[0])]

    def _announce(self, tablet: Part, code: Code) -> None:
        if window := self._rough_window(tablet):
            self._rejects.extend(GateCommand(lane, code, window) for lane in tablet.lanes)

    def _deadline(self, tablet: Part) -> HostTime:
        window = self._rough_window(tablet)
        opens = self._track.soonest_at(window.start) if window else None
        return LONG_AGO if opens is None else HostTime(opens - self._timing.notice_s)

    def _rough_window(self, tablet: Part) -> Span | None:
        """Placed by the tablet's leading edge alone, which was seen long enough ago to be known well."""
        span = self._stretch.span(tablet.box)
        origin = self._stretch.origin(Span(span.start, span.start))
        if origin is None or span.end < self._stretch.settled.start:
            return None
        tablet.position_mm = span.middle + origin.middle
        return self._timing.window(span.shifted(origin.middle), origin.length / 2)


def _beside(timing: GateTiming, tablet: Span, side: Side, length_mm: float, error_mm: float) -> Span:
    """Where a neighbour of this length lies, if the belt that its pass admits just misses the tablet."""
    neighbour = Span(0, length_mm)
    admitted = timing.admitted(neighbour, error_mm)
    places = {
        Side.AHEAD: tablet.start - admitted.end - CLEARANCE_MM,
        Side.ABREAST: tablet.start,
        Side.BEHIND: tablet.end - admitted.start + CLEARANCE_MM,
    }
    return neighbour.shifted(places[side])
