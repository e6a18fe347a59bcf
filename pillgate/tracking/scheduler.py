"""Has parts inspected by their deadlines, and follows each to its verdict, on any machine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from pillgate.core.alarms import Alarm
from pillgate.core.band import Band, Scores
from pillgate.core.time import LONG_AGO, HostTime, Moment
from pillgate.core.verdicts import Reason
from pillgate.plc.protocol import MOST_LANES, Answer, Code, GateCommand
from pillgate.tracking.part import Detection, Moved, Outcome, Part, PartState, Result, StageNumber, View
from pillgate.tracking.sorting import Side, SortingRound
from pillgate.tracking.windows import SentWindow

OVERLOAD_S = 0.5  # a stage counts as overloaded for this long after it has missed a deadline
Seen = TypeVar("Seen")


class ViewJob(NamedTuple):
    part: Part
    view: View


class Scheduler(ABC):
    def __init__(self, bands: Sequence[Band | None], exchange_s: float) -> None:
        """Each camera's band holds the scores that need stage 2. `exchange_s` is a round trip to the PLC."""
        self._bands, self._exchange_s = bands, exchange_s
        self._undecided: list[Part] = []
        self._outcomes: list[Outcome] = []
        # The last deadline that found a part waiting for each stage.
        self._missed = {1: LONG_AGO, 2: LONG_AGO}

    def take_outcomes(self) -> list[Outcome]:
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def waiting_for(self, stage: StageNumber) -> list[ViewJob]:
        return [
            ViewJob(part, view)
            for part in self._undecided
            if not part.is_proven
            for view in part.views
            if not view.is_with_worker and view.next_stage == stage
        ]

    def next_jobs(self, stage: StageNumber, time: HostTime, seconds_each: float, most: int) -> list[ViewJob]:
        """The most urgent that can still make it, as many as leave each of them time.

        Under overload the most urgent would all only just make it, and any delay would waste the work.
        So the newer go first then, and only those with time to spare join them. No work is then spent on a
        part that still lacks a view, or the first camera would take it all.
        """
        is_overloaded = time - self._missed[stage] < OVERLOAD_S
        jobs: list[ViewJob] = []
        waiting = [job for job in self.waiting_for(stage) if job.part.has_every_view or not is_overloaded]
        waiting.sort(key=lambda job: job.part.deadline, reverse=is_overloaded)
        for job in _by_lane(waiting, time) if is_overloaded and waiting else waiting:
            caution = 2 if is_overloaded and jobs else 1
            done = time + caution * (len(jobs) + 1) * seconds_each + self._exchange_s / 2
            if len(jobs) >= most:
                break
            if all(done <= one.part.deadline for one in (job, *jobs)):
                job.view.is_with_worker = True
                jobs.append(job)
        return jobs

    def take_result(self, job: ViewJob, result: Result) -> None:
        part, view = job
        view.is_with_worker = False
        if not part.is_undecided:
            return
        part.is_whole = result.score is not None
        view.measurement = result.measurement or view.measurement
        band = self._bands[view.camera]
        if result.score is None:
            view.fault = result.fault
            self._reject(part, result.fault)
        elif part.objection:
            self._reject(part, part.objection)
        elif view.scores is None:
            view.face_up, view.is_marred_by_cut = result.face_up, result.is_marred_by_cut
            self._judge(job, Scores(band, result.score))
        else:
            self._judge(job, Scores(band, view.scores.stage1, result.score))

    def _judge(self, job: ViewJob, scores: Scores) -> None:
        part, view = job
        if scores.reason is not Reason.BAD_SCORE:
            view.scores = scores
        if view.measurement and view.measurement.fault:
            self._reject(part, view.measurement.fault)
        elif scores.needs_stage2:
            part.obstacle = Reason.UNVERIFIED
        elif scores.reason is Reason.DEFECT and view.is_marred_by_cut:
            view.fault = Reason.TOUCHING
            self._reject(part, view.fault)
        elif scores.reason is not Reason.GOOD:
            self._reject(part, scores.reason)
        elif len({one.face_up for one in part.views} - {None}) > 1:
            self._reject(part, Reason.WRONG_FACES)
        elif all(one.next_stage != 2 for one in part.views):
            part.obstacle = Reason.LATE
            if part.score is not None:  # so every camera's view has come this far
                part.is_proven = True
                self._move(part, PartState.GOOD)

    def withdraw(self, part: Part) -> None:
        """An engine that scored it has failed since, so no pass may rest on that score."""
        if part.is_undecided:
            self._reject(part, Reason.INFERENCE_LOST)

    def reject_all(self, reason: Reason) -> None:
        for part in list(self._undecided):
            self._reject(part, reason)

    def confirm(self, windows: list[SentWindow], *, taken: bool | None) -> None:
        """The PLC's answer to them. None is no answer."""
        states = {True: PartState.PASSED, False: PartState.REJECTED, None: PartState.UNCONFIRMED}
        for window in windows:
            if window.part and window.command.code is Code.PASS:
                if taken is False:
                    _set_reason(window.part, Reason.PLC_REFUSED)
                self._move(window.part, states[taken])

    def _new_part(self, detection: Detection, exposed: Moment, camera: int = 0) -> Part:
        part = Part(detection.place, [], exposed.latest, len(self._bands), placed_by=camera)
        part.add_view(camera, detection)
        return part

    def _admit(self, part: Part) -> Part:
        """From here on it is counted, and will get a verdict."""
        self._undecided.append(part)
        self._outcomes.append(Moved(part, part.state))
        return part

    def _send(self, part: Part, time: HostTime) -> None:
        part.sent = time
        self._undecided.remove(part)
        self._move(part, PartState.SENT)

    def _reject(self, part: Part, reason: Reason, *, out_of_time: bool = False) -> None:
        for view in part.views if out_of_time else ():
            if stage := view.next_stage:
                self._missed[stage] = max(self._missed[stage], part.deadline)
        _set_reason(part, reason)
        self._undecided.remove(part)
        self._move(part, PartState.REJECTED)
        if reason.is_defect:
            self._announce(part, Code.DEFECT)
        else:
            self._announce(part, Code.LATE if out_of_time else Code.UNPROVEN)

    def _move(self, part: Part, state: PartState) -> None:
        part.move_to(state)
        self._outcomes.append(Moved(part, state))

    @abstractmethod
    def _announce(self, part: Part, code: Code) -> None:
        """Has the PLC told of a reject."""


def _by_lane(newest_first: list[ViewJob], time: HostTime) -> list[ViewJob]:
    """Those with half their time left go lane by lane, and the rest follow.

    A pass needs its neighbours' proof too. So whole lanes must be shed, and not a few tablets of each.
    """
    half_way = (time + newest_first[0].part.deadline) / 2
    return sorted(newest_first, key=lambda job: job.part.lane if job.part.deadline > half_way else MOST_LANES)


def _set_reason(part: Part, reason: Reason) -> None:
    """Only a reject for lying too near another leaves its proof whole."""
    part.is_proven &= reason is Reason.NEIGHBOUR
    # The records must say which rejects may be in the good bin.
    part.reason = Reason.NEIGHBOUR if part.is_admitted else reason


class Tracker(Scheduler, Generic[Seen]):
    """A scheduler that also proves where its parts are. There is one kind for each kind of machine."""

    waits_for_ready = False  # the machine may stand, and so give no frame, while an alarm does
    needs_recall = False  # the PLC must drop all its windows at once
    recall_cause = "object_slid"  # for the records
    speed_mm_s = 0.0
    sorting: SortingRound | None = None

    @property
    def awaits_detection(self) -> bool:
        """The next frame may well show a part, and should not wait for the PLC's next reply."""
        return True

    def needs_flush(self, camera: int = 0) -> bool:
        """It may hold old frames, and must be emptied."""
        return False

    def gain_sight(self, time: HostTime, camera: int = 0) -> None:
        """The camera was opened then, empty of frames."""

    def learn_plc(self, answer: Answer) -> None:
        """Each answer shows what its program can do."""

    def distrust_passes(self) -> None:
        """The PLC may have dropped the passes that it took."""

    def distrust_frame_times(self, camera: int = 0) -> None:
        """The frames so far may not have been exposed when they seemed to be."""

    @abstractmethod
    def stale_s(self, camera: int) -> float:
        """The age at which a frame is of no more use."""

    @abstractmethod
    def decoy_sides(self, *, has_sensors: bool) -> set[Side]:
        """Where, round a tablet, the sorting test can open a gate on nothing."""

    @abstractmethod
    def see(self, seen: Seen, camera: int = 0) -> None: ...

    @abstractmethod
    def lose_sight(self, camera: int = 0) -> None:
        """Only for when the next frame will not continue the last: what was seen so far is forgotten."""

    @abstractmethod
    def follow_counter(self, read: Moment, position: float, *, restarted: bool) -> None: ...

    @abstractmethod
    def next_message(self, time: HostTime, stop: Reason | None) -> tuple[list[GateCommand], list[SentWindow]]:
        """The verdicts to send now, and those that need an answer. With a `stop`, none passes."""

    @abstractmethod
    def alarms(self, time: HostTime, camera: int = 0) -> set[Alarm]:
        """Those that this camera's frames show."""

    @abstractmethod
    def close(self) -> None:
        """Gives up what has gone by unseen so far."""


AnyTracker = Tracker[Any]
