"""Decides the verdict of each part on a moving belt.

A part is a reject until its `Draft` finds nothing missing from its proof. The first camera counts the parts.
A later one adds only those on belt where the first saw nothing.
"""

from collections import deque
from collections.abc import Sequence

from pillgate.core.alarms import Alarm
from pillgate.core.band import Band
from pillgate.core.position import EncoderHistory, Span
from pillgate.core.time import LONG_AGO, HostTime, Moment
from pillgate.core.verdicts import Reason
from pillgate.plc.protocol import Answer, Code, GateCommand
from pillgate.tracking.draft import Draft, PlcTraits
from pillgate.tracking.jets import Jets
from pillgate.tracking.pairing import OUTLINE_MM, Group, Pairing
from pillgate.tracking.part import Admitted, Detection, Part, PartState, UnseenBelt
from pillgate.tracking.scheduler import Tracker
from pillgate.tracking.sorting import Opening, Side, SortingRound, beside
from pillgate.tracking.stretch import BeltSeen
from pillgate.tracking.survey import BeltSurvey, Sight
from pillgate.tracking.timing import GateTiming
from pillgate.tracking.windows import SentWindow, SentWindows

MOST_INSPECTING = 256  # beyond this, new parts are rejected as late
MOST_UNSENT_REJECTS = 64  # beyond this the oldest is not announced; the gate ejects it all the same
MOTION_DOUBT_S = 1.0
DECOY_STEPS = 10
DECOY_LENGTHS = 1, 0.5, 0.25  # of its tablet's; one ahead is shortened if time is short


def _is_late(command: GateCommand) -> bool:
    return command.code is Code.LATE


class BeltTracker(Tracker[BeltSeen]):
    def __init__(
        self, timings: Sequence[GateTiming], bands: Sequence[Band | None], tablet_mm: float = 0
    ) -> None:
        """Each camera has a timing and a band. `tablet_mm` is the least width of a tablet."""
        self._timing = timing = timings[0]
        super().__init__(bands, timing.exchange_s)
        self._encoder = EncoderHistory(timing.max_speed_mm_s, timing.mm_per_count, timing.distance_mm)
        self.sights = [Sight(one, self._encoder, timing.distance_mm - one.distance_mm) for one in timings]
        distances = [one.distance_mm for one in timings]
        self._nearest = distances.index(min(distances))  # to the gate
        self._pairing = Pairing(len(timings), max(distances) - min(distances), tablet_mm)
        self.plc, self._jets = PlcTraits(), Jets(timing)
        self._sent = SentWindows(timing.linger_mm)
        self._misbehaved = LONG_AGO  # when the counter last ran backwards or too fast
        self._rejects: deque[GateCommand] = deque(maxlen=MOST_UNSENT_REJECTS)
        self._decoys: list[tuple[SortingRound, Part, Opening]] = []  # not yet sent

    @property
    def _survey(self) -> BeltSurvey:
        nearest = self.sights[self._nearest]
        return BeltSurvey(nearest, [sight for sight in self.sights if sight is not nearest])

    @property
    def awaits_detection(self) -> bool:
        return bool(self._undecided) or any(sight.stretch.unfinished for sight in self.sights)

    def stale_s(self, camera: int) -> float:
        return self.sights[camera].timing.distance_mm / self._timing.max_speed_mm_s

    def see(self, seen: BeltSeen, camera: int = 0) -> None:
        sight = self.sights[camera]
        if seen.stretch != sight.stretch.number:
            self.lose_sight(camera)
            sight.stretch.number = seen.stretch
        unseen = sight.extend(seen)
        if camera == 0:
            self._outcomes += map(UnseenBelt, unseen)
        if self._jets.shows_sliding(seen, self._survey, sight, self._sent):
            self._note_sliding()
        for detection in sorted(seen.detections, key=lambda one: one.place.span.start):
            self._track(detection, seen.exposed, camera)

    def _note_sliding(self) -> None:
        if self._jets.must_recall():
            self.needs_recall, self.recall_cause = True, "object_slid"

    def _track(self, detection: Detection, exposed: Moment, camera: int) -> None:
        sight = self.sights[camera]
        located = sight.locate(detection)
        group, ambiguous = self._pairing.find(camera, located) if located else (None, [])
        if group:
            self._add_view(group.part, camera, detection)
        else:
            group = Group(self._new_part(detection, exposed, camera))
            ambiguous = [*ambiguous, group] if ambiguous else []
        part = group.part
        sight.stretch.parts[part] = detection.place
        if located:
            self._pairing.add(group, camera, located)
        if camera == 0 and part.is_undecided:  # or else it was counted as an extra view
            self._take_on(part)
        elif part.fault:
            self._rule_out(part, part.fault)
        for one in ambiguous:
            one.is_ambiguous = True
            self._rule_out(one.part, Reason.AMBIGUOUS_VIEW)
            self._note_stray(one)
        if len(group.found) > 1:
            self._check_for_slip(group)

    def _add_view(self, part: Part, camera: int, detection: Detection) -> None:
        part.add_view(camera, detection)
        if camera == self._nearest:
            part.place, part.placed_by = detection.place, camera
            part.deadline = self._deadline(part)

    def _take_on(self, part: Part) -> None:
        """Until now it may have had only views that came before the first camera's."""
        self._admit(part)
        part.deadline = self._deadline(part)
        if self.sorting and not self.sorting.passes_tablets:
            part.objection = part.objection or Reason.SORTING_TEST
        if part.fault:
            self._reject(part, part.fault)
        elif part.deadline == LONG_AGO:
            self._reject(part, Reason.POSITION_UNSURE)
        elif len(self._undecided) > MOST_INSPECTING and self._count_inspecting() > MOST_INSPECTING:
            self._reject(part, Reason.LATE, out_of_time=True)

    def _rule_out(self, part: Part, reason: Reason) -> None:
        """One that is not yet counted is rejected once it is. For one whose pass has left, it is too late."""
        part.is_proven = False
        if part in self._undecided:
            self._reject(part, reason)
        elif part.is_undecided:
            part.views[0].fault = part.views[0].fault or reason

    def _check_for_slip(self, group: Group) -> None:
        for camera, located in group.found.items():
            place = self.sights[camera].stretch.parts.get(group.part)
            if place is None or place.span.start < self._pairing.doubt_mm(located):
                self._rule_out(group.part, Reason.UNSEEN_BELT)  # the trace of a slip may have gone by unseen
        if self._pairing.follows_a_stray(group):
            self._rule_out(group.part, Reason.AMBIGUOUS_VIEW)

    def _find_strays(self) -> None:
        """Settles each part that some camera has gone by without a view of."""
        for group in list(self._pairing.incomplete):
            absent = next(camera for camera in range(len(self.sights)) if camera not in group.found)
            if not (reason := self._why_absent(group, self.sights[absent])):
                continue
            self._pairing.incomplete.remove(group)
            if reason is not Reason.UNSEEN_BELT:
                self._note_stray(group)
            if absent == 0 and reason is Reason.MISSING_VIEW:
                self._reject(self._admit(group.part), Reason.EXTRA_VIEW)
            else:
                self._rule_out(group.part, reason)

    def _why_absent(self, group: Group, sight: Sight) -> Reason | None:
        """None while its view may still come."""
        located = group.first
        if not (belt := sight.belt_of(located.at_gate)):
            return None
        near = belt.widened(located.error_mm + sight.timing.max_error_mm + OUTLINE_MM)
        if near.end >= sight.stretch.settled.end or sight.stretch.has_unfinished_in(near, located.lanes):
            return None
        if near.start <= sight.stretch.settled.start:
            return Reason.UNSEEN_BELT
        # It may be a sliver of a tablet beside it, or one that the camera saw while the counter was silent.
        beside_it = sight.stretch.parts_in(near, located.lanes)
        may_be_own = any(group.part.is_cut_off or not self._pairing.has(part) for part in beside_it)
        is_taken = may_be_own or sight.stretch.parts_in(belt, located.lanes)
        return Reason.AMBIGUOUS_VIEW if is_taken else Reason.MISSING_VIEW

    def _note_stray(self, group: Group) -> None:
        """A tablet that lost frames have cut short has not moved."""
        if self._pairing.is_tablet(group.first) and not group.part.is_cut_off:
            self._note_sliding()

    def _count_inspecting(self) -> int:
        """One that only waits for a later camera is no load."""
        return sum(any(view.next_stage for view in part.views) for part in self._undecided)

    def lose_sight(self, camera: int = 0) -> None:
        """Its stretch has ended: no part near that end can be proven."""
        self.reject_all(Reason.UNSEEN_BELT)
        self.sights[camera].end_stretch()
        if camera == self._nearest:
            self._sent.forget_places()

    def distrust_frame_times(self, camera: int = 0) -> None:
        """Every window was placed or proved by them."""
        self.lose_sight(camera)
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
            self._pairing.clear()
            for sight in self.sights:
                sight.forget_steps()
            self.close()
        for sight in self.sights:
            sight.coverage.belt_at(position)
        self._pairing.forget_before(position - self._timing.distance_mm)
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
        for sight in self.sights:
            for part in sight.stretch.parts:
                part.is_proven &= part.is_undecided

    def alarms(self, time: HostTime, camera: int = 0) -> set[Alarm]:
        sight, timing = self.sights[camera], self.sights[self._nearest].timing
        causes = {
            Alarm.FRAMES_OVERDUE: sight.coverage.behind_mm > sight.timing.distance_mm,
            Alarm.BELT_MOTION: time - self._misbehaved < MOTION_DOUBT_S,
            Alarm.BELT_SCALE: abs(sight.scale.error or 0) * timing.distance_mm > timing.max_error_mm / 2,
        }
        return {alarm for alarm, stands in causes.items() if stands}

    def close(self) -> None:
        unseen, *_ = (sight.coverage.lose_counter() for sight in self.sights)
        self._outcomes += map(UnseenBelt, unseen)

    def next_message(self, time: HostTime, stop: Reason | None) -> tuple[list[GateCommand], list[SentWindow]]:
        self._find_strays()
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
        sight, span = self.sights[part.placed_by], part.place.span
        if not (placed := sight.place_roughly(span)):
            return None
        if placed.error_mm <= self._timing.max_error_mm:  # a silent PLC leaves it wide open
            part.position_mm = sight.position_of(span, placed)
        return sight.timing.window(span.shifted(placed.origin_mm), placed.error_mm)

    def decoy_sides(self, *, has_sensors: bool) -> set[Side]:
        # A gate's sensor proves the distance itself, and would latch an alarm for a gate opened on nothing.
        return set() if has_sensors else set(Side)

    def _decoy_commands(self, time: HostTime, most: int) -> list[GateCommand]:
        """The sorting test's windows on empty belt."""
        commands: list[GateCommand] = []
        for decoy in list(self._decoys):
            sorting, part, opening = decoy
            is_in_sight = part in self.sights[0].stretch.parts
            place = self.sights[self._nearest].stretch.parts.get(part)
            if sorting is not self.sorting or not sorting.needs(opening) or not is_in_sight:
                self._decoys.remove(decoy)
            elif place and len(commands) < most and (command := self._decoy(part, place.span, opening, time)):
                self._decoys.remove(decoy)
                sorting.sent(opening, command)
                commands.append(command)
        return commands

    def _decoy(self, part: Part, tablet: Span, opening: Opening, time: HostTime) -> GateCommand | None:
        """The pass of an imagined neighbour, as near to the tablet as a real one could be."""
        survey, timing, side, gate = self._survey, self._timing, opening.side, opening.gate
        assert gate is not None
        for share in DECOY_LENGTHS if side is Side.AHEAD else [1]:
            nearest, furthest = (beside(timing, tablet, side, share, mm) for mm in (0, timing.max_error_mm))
            if not (placed := survey.place(nearest.joined(furthest))):
                return None
            for step in range(DECOY_STEPS):  # another camera may have the tablet itself a little nearer
                span = beside(
                    timing, tablet.widened(step * timing.max_error_mm / 4), side, share, placed.error_mm
                )
                if (admitted := survey.admitted(span, placed, range(gate, gate + 1))) != [part]:
                    break
            window = survey.window(span, placed)
            if admitted == [] and time < survey.last_moment_for(window):
                return GateCommand(gate, Code.PASS, window)
        return None
