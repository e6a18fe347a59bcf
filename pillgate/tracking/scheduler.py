"""Has parts scored by their deadlines, on any machine. It has no clock and no I/O: time is an argument."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from pillgate.acquisition.blobs import Box
from pillgate.core.alarms import Alarm
from pillgate.core.band import Band, Triage, cascade_score, triage
from pillgate.core.time import LONG_AGO, HostTime, Moment
from pillgate.core.verdicts import Reason, judge_score
from pillgate.daemon.ledger import Ledger, Part, PartState
from pillgate.plc.protocol import Code, GateCommand
from pillgate.tracking.sorting import SortingRound

OVERLOAD_S = 0.5  # stage 1 counts as overloaded for this long after it has missed a deadline

Seen = TypeVar("Seen")


class Scheduler(ABC):
    band: Band | None = None  # of scores that need stage 2

    def __init__(self, ledger: Ledger, exchange_s: float) -> None:
        self._ledger, self._exchange_s = ledger, exchange_s
        self._undecided: list[Part] = []
        self._missed = LONG_AGO  # the last deadline that found a tablet unscored

    def next_batch(
        self, time: HostTime, seconds_per_crop: float, most: int, *, verifying: bool = False
    ) -> list[Part]:
        """The most urgent tablets that can still make it, as many as leave each of them time.

        Under overload the most urgent would all only just make it, and any delay would waste the work.
        So the newest go first then, and only those with time to spare join them.
        """
        waiting, working = (
            (PartState.DOUBTFUL, PartState.VERIFYING) if verifying else (PartState.QUEUED, PartState.SCORING)
        )
        is_overloaded = not verifying and time - self._missed < OVERLOAD_S
        batch: list[Part] = []
        queued = [tablet for tablet in self._undecided if tablet.stage is waiting]
        for tablet in sorted(queued, key=lambda tablet: tablet.deadline, reverse=is_overloaded):
            caution = 2 if is_overloaded and batch else 1
            done = time + caution * (len(batch) + 1) * seconds_per_crop + self._exchange_s / 2
            if len(batch) < most and all(done <= member.deadline for member in (tablet, *batch)):
                tablet.stage = working
                batch.append(tablet)
        return batch

    def scored(self, tablet: Part, score: float | None) -> None:
        """By whichever stage had it. None is a score that was lost."""
        if tablet.stage not in (PartState.SCORING, PartState.VERIFYING):
            return
        if score is None or judge_score(score) is Reason.BAD_SCORE:
            self._reject(tablet, Reason.INFERENCE_LOST if score is None else Reason.BAD_SCORE)
        elif tablet.stage1_score is not None:
            tablet.verifier_score = score
            self._judge(tablet, cascade_score(self.band, tablet.stage1_score, score))
        elif triage(self.band, score) is Triage.DOUBTFUL:
            tablet.stage1_score, tablet.stage, tablet.obstacle = score, PartState.DOUBTFUL, Reason.UNVERIFIED
            self._ledger.doubtful += 1
        else:
            tablet.stage1_score = score
            self._judge(tablet, score)

    def _judge(self, tablet: Part, score: float) -> None:
        tablet.score, tablet.obstacle, reason = score, Reason.LATE, judge_score(score)
        if reason is Reason.GOOD:
            tablet.stage = PartState.SCORED
        else:
            self._reject(tablet, reason)

    def reject_all(self, reason: Reason) -> None:
        for tablet in list(self._undecided):
            self._reject(tablet, reason)

    def _reject(self, tablet: Part, reason: Reason, *, out_of_time: bool = False) -> None:
        self._undecided.remove(tablet)
        if out_of_time and tablet.stage in (PartState.QUEUED, PartState.SCORING):
            self._missed = max(self._missed, tablet.deadline)
        self._announce(
            tablet, Code.DEFECT if reason.is_defect else Code.LATE if out_of_time else Code.UNPROVEN
        )
        self._ledger.rejected(tablet, reason)

    @abstractmethod
    def _announce(self, tablet: Part, code: Code) -> None:
        """Has the PLC told of a reject."""


class Tracker(Scheduler, Generic[Seen]):
    """A scheduler that also proves where its tablets are."""

    needs_flush = False  # the camera may hold old frames, and must be emptied
    speed_mm_s = 0.0
    sorting: SortingRound | None = None

    def gain_sight(self, time: HostTime) -> None:
        """The camera was opened then, empty of frames."""

    @abstractmethod
    def see(self, seen: Seen) -> None: ...

    @abstractmethod
    def lose_sight(self) -> None: ...

    @abstractmethod
    def follow_counter(self, read: Moment, position: float, *, restarted: bool) -> bool:
        """Takes a reading. False if the counter ran backwards or too fast."""

    @abstractmethod
    def distrust_passes(self) -> None:
        """The PLC may have dropped the passes that it took."""

    @abstractmethod
    def next_message(self, time: HostTime, *, healthy: bool) -> tuple[list[GateCommand], list[Part]]:
        """The verdicts to send now, and the tablets that the passes among them are for."""

    @abstractmethod
    def alarms(self, time: HostTime) -> set[Alarm]: ...

    @abstractmethod
    def close(self) -> None:
        """Records what has gone by unseen so far."""


AnyTracker = Tracker[Any]


def lanes_of(box: Box, px_per_lane: float) -> range:
    return range(int(box.left / px_per_lane), int((box.right - 1) / px_per_lane) + 1)
