"""Decides the verdict of each part on a moving belt.

A part is a reject until its `Draft` finds nothing missing from its proof.
"""

from collections import deque

from pillgate.core.alarms import Alarm
from pillgate.core.band import Band
from pillgate.core.position import EncoderHistory, Span
from pillgate.core.time import LONG_AGO, HostTime, Moment
from pillgate.core.verdicts import Reason
from pillgate.plc.protocol import Answer, Code, GateCommand
from pillgate.tracking.draft import Draft, PlcTraits
from pillgate.tracking.jets import Jets
from pillgate.tracking.part import Admitted, Detection, Part, PartState, UnseenBelt
from pillgate.tracking.scheduler import Tracker
from pillgate.tracking.sorting import Opening, Side, SortingRound, beside
from pillgate.tracking.stretch import BeltSeen, Coverage, RowSteps, ScaleWatch, Stretch
from pillgate.tracking.survey import BeltSurvey
from pillgate.tracking.timing import GateTiming
from pillgate.tracking.windows import SentWindow, SentWindows

MOST_INSPECTING = 256  # beyond this, new parts are rejected as late
MOST_UNSENT_REJECTS = 64  # beyond this the oldest is not announced; the gate ejects it all the same
MOTION_DOUBT_S = 1.0
LEAST_MATCHED_MM = 30.0  # overlapping frames measure the belt only on objects, but precisely
ROW_SMOOTHING = 0.1  # a block's place by the counter is rough
DECOY_LENGTHS = 1, 0.5, 0.25  # of its tablet's; one ahead is shortened if time is short


def _is_late(command: GateCommand) -> bool:
    return command.code is Code.LATE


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
        self.plc, self._jets = PlcTraits(), Jets(timing)
        self._sent = SentWindows(timing.linger_mm)
        self._misbehaved = LONG_AGO  # when the counter last ran backwards or too fast
        self._rejects: deque[GateCommand] = deque(maxlen=MOST_UNSENT_REJECTS)
        self._decoys: list[tuple[SortingRound, Part, Opening]] = []  # not yet sent

    @property
    def _survey(self) -> BeltSurvey:
        return BeltSurvey(self._timing, self._stretch, self._encoder, self.scale)

    @property
    def awaits_detection(self) -> bool:
        return bool(self._stretch.unfinished or self._undecided)

    def see(self, seen: BeltSeen) -> None:
        if seen.stretch != self._stretch.number:
            self.lose_sight()
            self._stretch.number = seen.stretch
        if self._jets.must_recall(seen, self._sent):
            self.needs_recall, self.recall_cause = True, "object_slid"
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
        elif len(self._undecided) > MOST_INSPECTING and self._count_inspecting() > MOST_INSPECTING:
            self._reject(part, Reason.LATE, out_of_time=True)

    def _count_inspecting(self) -> int:
        return sum(part.state is PartState.INSPECTING for part in self._undecided)

    def lose_sight(self) -> None:
        """The stretch has ended: no part near its end can be proven."""
        self.reject_all(Reason.UNSEEN_BELT)
        self._coverage.is_blind = True
        self._stretch = Stretch(self._encoder)
        self._sent.forget_places()
        self._row_steps = RowSteps(self._encoder, self._timing.max_error_mm)

    def distrust_frame_times(self) -> None:
        """Every window was placed by them."""
        self.lose_sight()
        self.needs_recall, self.recall_cause = True, "frames_mistimed"

    def follow_counter(self, read: Moment, position: float, *, restarted: bool) -> None:
        if restarted:
            self._encoder.forget()
            self._sent.clear()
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
        self._sent.belt_at(position)
        self._jets.belt_at(position, is_new_count=restarted or not is_possible)
        self.speed_mm_s = self._encoder.speed_mm_s

    def learn_plc(self, answer: Answer) -> None:
        self.plc.learn(answer, linger_mm=self._timing.linger_mm)

    def confirm(self, windows: list[SentWindow], *, taken: bool | None) -> None:
        super().confirm(windows, taken=taken)
        if taken is not None:
            self._sent.answered(windows, taken=taken)

    def distrust_passes(self) -> None:
        """The line may have stopped for a faulty engine, and only undecided parts are withdrawn for that."""
        self._sent.distrust()
        for part in self._stretch.parts:
            part.is_proven &= part.is_undecided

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

    def next_message(self, time: HostTime, stop: Reason | None) -> tuple[list[GateCommand], list[SentWindow]]:
        self._expire(time, stop)
        windows = [] if stop else self._send_windows(self._draft(time))
        commands = [window.command for window in windows]
        if self.sorting and not stop:
            for command in commands:
                self.sorting.sent(Opening(command.lane, command.lane), command)
            commands += self._decoy_commands(time, self._timing.batch - len(commands))
        # A late one has missed its gate already, and must not keep the others from theirs.
        for command in sorted(self._rejects, key=_is_late)[: max(0, self._timing.batch - len(commands))]:
            self._rejects.remove(command)
            commands.append(command)
        return commands, windows

    def _expire(self, time: HostTime, stop: Reason | None) -> None:
        for part in list(self._undecided):
            if stop and part.state is PartState.GOOD:
                part.obstacle = stop
            if part.deadline <= time:
                part.deadline = self._deadline(part)  # reckoned at top speed, so a slower belt pushes it back
            if part.deadline <= time:
                self._reject(part, stop or part.obstacle, out_of_time=True)

    def _draft(self, time: HostTime) -> Draft:
        draft = Draft(self._survey, self._sent, self.plc, time)
        good = [part for part in self._undecided if part.state is PartState.GOOD]
        if good and self.plc.first_tablet_mm is None and (window := self._rough_window(good[0])):
            self.plc.first_tablet_mm = window.end
        for part in good:
            if not draft.pass_of(part):
                # In the sorting test it must be alone, or a wrong gate could pass another in its place.
                part.obstacle = draft.add_pass(part, is_alone=bool(self.sorting)) or part.obstacle
            if part.obstacle is Reason.NEIGHBOUR and not self.sorting:
                draft.add_neighbour(part)
        if not self.sorting:
            self._jets.rest(draft)
        return draft

    def _send_windows(self, draft: Draft) -> list[SentWindow]:
        for window in draft.windows:
            if window.part and window.command.code is Code.PASS:
                self._send(window.part, draft.time)
        for part in draft.admitted:
            if part.is_undecided and not part.is_admitted:
                self._outcomes.append(Admitted(part))
            # What shares a request with its own pass is refused with it.
            part.is_admitted |= draft.pass_of(part) is None
        self._sent.add(draft.windows)
        return draft.windows

    def _announce(self, part: Part, code: Code) -> None:
        if not self._sent.has_one_for(part) and (window := self._rough_window(part)):
            self._rejects.extend(GateCommand(lane, code, window) for lane in part.place.lanes)
        if self.sorting and part.is_test_reject:
            self._decoys += [(self.sorting, part, one) for one in self.sorting.decoys_for(part.lane)]

    def _deadline(self, part: Part) -> HostTime:
        window = self._rough_window(part)
        return self._survey.last_moment_for(window) if window else LONG_AGO

    def _rough_window(self, part: Part) -> Span | None:
        survey, span = self._survey, part.place.span
        if not (placed := survey.place_roughly(span)):
            return None
        part.position_mm = span.middle + placed.origin_mm
        return survey.window(span, placed)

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
        survey, timing, side, gate = self._survey, self._timing, opening.side, opening.gate
        assert gate is not None
        for share in DECOY_LENGTHS if side is Side.AHEAD else [1]:
            nearest, furthest = (beside(timing, tablet, side, share, mm) for mm in (0, timing.max_error_mm))
            if not (placed := survey.place(nearest.joined(furthest))):
                return None
            span = beside(timing, tablet, side, share, placed.error_mm)
            window = survey.window(span, placed)
            is_empty = survey.admitted(span, placed, range(gate, gate + 1)) == []
            if is_empty and time < survey.last_moment_for(window):
                return GateCommand(gate, Code.PASS, window)
        return None
