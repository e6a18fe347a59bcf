"""Decides the verdict of each part on a moving belt.

A part is a reject until `_proven_group` finds nothing missing from its proof.
"""

from collections import deque

from pillgate.core.alarms import Alarm
from pillgate.core.band import Band
from pillgate.core.position import EncoderHistory, Span
from pillgate.core.time import LONG_AGO, HostTime, Moment
from pillgate.core.verdicts import Reason
from pillgate.plc.protocol import MOST_LANES, Code, GateCommand
from pillgate.tracking.part import Detection, Part, PartState, UnseenBelt
from pillgate.tracking.scheduler import Tracker
from pillgate.tracking.sorting import Opening, Side, SortingRound, beside
from pillgate.tracking.stretch import BeltSeen, Coverage, RowSteps, ScaleWatch, Stretch
from pillgate.tracking.timing import GateTiming

MOST_UNDECIDED = 256  # beyond this, new parts are rejected as late
MOST_UNSENT_REJECTS = 64  # beyond this the oldest is not announced; the gate ejects it all the same
MOTION_DOUBT_S = 1.0
LEAST_MATCHED_MM = 30.0  # overlapping frames measure the belt only on objects, but precisely
ROW_SMOOTHING = 0.1  # a block's place by the counter is rough
DECOY_LENGTHS = 1, 0.5, 0.25  # of its tablet's; one ahead is shortened if time is short


class BeltTracker(Tracker[BeltSeen]):
    def __init__(self, timing: GateTiming, band: Band | None) -> None:
        super().__init__(band, timing.exchange_s)
        self._timing = timing
        self._encoder = EncoderHistory(timing.max_speed_mm_s, timing.mm_per_count)
        self._stretch, self._coverage = Stretch(self._encoder), Coverage()
        self._row_steps = RowSteps(self._encoder, timing.max_error_mm)
        if timing.frames_overlap:
            self.scale = ScaleWatch(LEAST_MATCHED_MM, smoothing=1)
        else:
            self.scale = ScaleWatch(timing.distance_mm, ROW_SMOOTHING)
        self._misbehaved = LONG_AGO  # when the counter last ran backwards or too fast
        self._rejects: deque[GateCommand] = deque(maxlen=MOST_UNSENT_REJECTS)
        self._decoys: list[tuple[SortingRound, Part, Opening]] = []  # not yet sent

    def see(self, seen: BeltSeen) -> None:
        if seen.stretch != self._stretch.number:
            self.lose_sight()
            self._stretch.number = seen.stretch
        stretch = self._stretch
        stretch.extend(seen, memory_mm=2 * self._timing.distance_mm)
        if origin := stretch.origin(Span(seen.length_mm, seen.length_mm)):
            self._outcomes += map(UnseenBelt, self._coverage.saw(origin, stretch.judged_mm, seen.length_mm))
        for step in seen.steps if self._timing.frames_overlap else self._row_steps.follow(seen):
            self.scale.compare(*step)
        for detection in seen.detections:
            self._track(detection, seen.exposed)

    def _track(self, detection: Detection, exposed: Moment) -> None:
        part = self._admit(detection, exposed)
        part.deadline = self._deadline(part)
        self._stretch.parts.append(part)
        if self.sorting and not self.sorting.passes_tablets:
            part.objection = part.objection or Reason.SORTING_TEST
        if detection.fault:
            self._reject(part, detection.fault)
        elif part.deadline == LONG_AGO:
            self._reject(part, Reason.POSITION_UNSURE)
        elif len(self._undecided) > MOST_UNDECIDED:
            self._reject(part, Reason.LATE, out_of_time=True)

    def lose_sight(self) -> None:
        """The stretch has ended: no part near its end can be proven."""
        self.reject_all(Reason.UNSEEN_BELT)
        self._coverage.is_blind = True
        self._stretch = Stretch(self._encoder)
        self._row_steps = RowSteps(self._encoder, self._timing.max_error_mm)

    def follow_counter(self, read: Moment, position: float, *, restarted: bool) -> None:
        if restarted:
            self._encoder.forget()
        is_possible = self._encoder.add(read, position)
        if not is_possible:
            self._misbehaved = read.latest
        if restarted or not is_possible:  # nothing placed by the old counter holds
            self.reject_all(Reason.POSITION_UNSURE)
            self.distrust_passes()
            self._rejects.clear()
            self._decoys.clear()
            self._row_steps = RowSteps(self._encoder, self._timing.max_error_mm)
            self.close()
        self._coverage.belt_at(position)
        self.speed_mm_s = self._encoder.speed_mm_s

    def distrust_passes(self) -> None:
        for part in self._stretch.parts:
            if part.state is PartState.PASSED:
                self._move(part, PartState.LAPSED)

    def alarms(self, time: HostTime) -> set[Alarm]:
        timing = self._timing
        causes = {
            Alarm.FRAMES_OVERDUE: self._coverage.behind_mm > timing.distance_mm,
            Alarm.BELT_MOTION: time - self._misbehaved < MOTION_DOUBT_S,
            Alarm.BELT_SCALE: abs(self.scale.error or 0) * timing.distance_mm > timing.max_error_mm / 2,
        }
        return {alarm for alarm, stands in causes.items() if stands}

    def close(self) -> None:
        self._outcomes += map(UnseenBelt, self._coverage.lose_counter())

    def next_message(self, time: HostTime, stop: Reason | None) -> tuple[list[GateCommand], list[Part]]:
        self._expire(time, stop)
        passes = {} if stop else self._proven_windows()
        for part in passes:
            self._send(part, time)
        commands = [GateCommand(part.lane, Code.PASS, window) for part, window in passes.items()]
        if self.sorting and not stop:
            for command in commands:
                self.sorting.sent(Opening(command.lane, command.lane), command)
            commands += self._decoy_commands(time, self._timing.batch - len(commands))
        while self._rejects and len(commands) < self._timing.batch:
            commands.append(self._rejects.popleft())
        return commands, list(passes)

    def _expire(self, time: HostTime, stop: Reason | None) -> None:
        for part in list(self._undecided):
            if stop and part.state is PartState.GOOD:
                part.obstacle = stop
            if part.deadline <= time:
                part.deadline = self._deadline(part)  # reckoned at top speed, so a slower belt pushes it back
            if part.deadline <= time:
                self._reject(part, stop or part.obstacle, out_of_time=True)

    def _proven_windows(self) -> dict[Part, Span]:
        """As many whole groups as fit one request."""
        windows: dict[Part, Span] = {}
        for part in self._undecided:
            if part.state is PartState.GOOD and part not in windows:
                group = self._proven_group(part)
                if isinstance(group, Reason):
                    part.obstacle = group
                elif len(windows | group) <= self._timing.batch:
                    windows |= group
                else:
                    part.obstacle = Reason.LATE
        return windows

    def _proven_group(self, part: Part) -> dict[Part, Span] | Reason:
        """Windows for this part and for all that its gate could let through with it, or what is missing."""
        windows: dict[Part, Span] = {}
        group = [part]
        for member in group:
            proof = self._proof(member) if member.state is PartState.GOOD else Reason.NEIGHBOUR
            if isinstance(proof, Reason):
                return proof if member is part else Reason.NEIGHBOUR
            windows[member], admitted = proof
            group += [
                other for other in admitted if other.state is not PartState.PASSED and other not in group
            ]
        return windows if len(windows) <= self._timing.batch else Reason.NEIGHBOUR

    def _proof(self, part: Part) -> tuple[Span, list[Part]] | Reason:
        """A good part's window, and every part on the belt that the window admits."""
        span = part.place.span
        if not (placed := self._place(span)):
            return Reason.POSITION_UNSURE
        origin, error_mm = placed
        # In the sorting test it must be alone, or a wrong gate could pass another in its place.
        admitted = self._admitted(span, error_mm, range(MOST_LANES) if self.sorting else part.place.lanes)
        if isinstance(admitted, Reason):
            return admitted
        if self.sorting and admitted != [part]:
            return Reason.NEIGHBOUR
        part.position_mm = span.middle + origin.middle
        return self._timing.window(span.shifted(origin.middle), error_mm), admitted

    def _admitted(self, span: Span, error_mm: float, lanes: range) -> list[Part] | Reason:
        """All that a pass for this span could let through, if that is known."""
        stretch, belt = self._stretch, self._timing.admitted(span, error_mm)
        if belt.start <= stretch.settled.start:
            return Reason.UNSEEN_BELT
        if belt.end >= stretch.settled.end:
            return Reason.LATE
        return Reason.NEIGHBOUR if stretch.has_unfinished_in(belt, lanes) else stretch.parts_in(belt, lanes)

    def _place(self, span: Span) -> tuple[Span, float] | None:
        """The stretch's origin as it holds for this span, and its position's error, if that is allowed.

        Only too wide an error earns a closer look. Ends that disagree mean lost belt, and that is final.
        """
        timing = self._timing
        for closely in (False, True):
            origin = self._stretch.origin(timing.admitted(span, timing.max_error_mm), closely=closely)
            if origin is None or self.scale.error is None:
                return None
            error_mm = origin.length / 2 + abs(self.scale.error) * timing.distance_mm + timing.speed_error_mm
            if error_mm <= timing.max_error_mm:
                return origin, error_mm
        return None

    def _announce(self, part: Part, code: Code) -> None:
        if window := self._rough_window(part):
            self._rejects.extend(GateCommand(lane, code, window) for lane in part.place.lanes)
        if self.sorting and part.is_test_reject:
            self._decoys += [(self.sorting, part, one) for one in self.sorting.decoys_for(part.lane)]

    def _deadline(self, part: Part) -> HostTime:
        window = self._rough_window(part)
        return self._last_moment_for(window) if window else LONG_AGO

    def _last_moment_for(self, window: Span) -> HostTime:
        return HostTime(self._encoder.soonest_at(window.start) - self._timing.notice_s)

    def _rough_window(self, part: Part) -> Span | None:
        """Placed by the part's leading edge alone, which was seen long enough ago to be known well."""
        span = part.place.span
        origin = self._stretch.origin(Span(span.start, span.start))
        if origin is None or span.end < self._stretch.settled.start:
            return None
        part.position_mm = span.middle + origin.middle
        return self._timing.window(span.shifted(origin.middle), origin.length / 2)

    def decoy_sides(self, *, has_sensors: bool) -> set[Side]:
        # A gate's sensor proves the distance itself, and would latch an alarm for a gate opened on nothing.
        return set() if has_sensors else set(Side)

    def _decoy_commands(self, time: HostTime, most: int) -> list[GateCommand]:
        """The sorting test's windows on empty belt."""
        commands: list[GateCommand] = []
        for decoy in list(self._decoys):
            sorting, part, opening = decoy
            if sorting is not self.sorting or not sorting.needs(opening) or part not in self._stretch.parts:
                self._decoys.remove(decoy)
            elif len(commands) < most and (command := self._decoy(part.place.span, opening, time)):
                self._decoys.remove(decoy)
                sorting.sent(opening, command)
                commands.append(command)
        return commands

    def _decoy(self, tablet: Span, opening: Opening, time: HostTime) -> GateCommand | None:
        """The pass of an imagined neighbour, as near to the tablet as a real one could be."""
        timing, side, gate = self._timing, opening.side, opening.gate
        assert gate is not None
        for share in DECOY_LENGTHS if side is Side.AHEAD else [1]:
            nearest, furthest = (beside(timing, tablet, side, share, mm) for mm in (0, timing.max_error_mm))
            if not (placed := self._place(nearest.joined(furthest))):
                return None
            origin, error_mm = placed
            span = beside(timing, tablet, side, share, error_mm)
            window = timing.window(span.shifted(origin.middle), error_mm)
            is_empty = self._admitted(span, error_mm, range(gate, gate + 1)) == []
            if is_empty and time < self._last_moment_for(window):
                return GateCommand(gate, Code.PASS, window)
        return None
