"""What deciding verdicts takes on any machine. A dispatcher has no clock and no I/O: time is an argument."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from pillgate.acquisition.blobs import Box
from pillgate.core.alarms import Alarm
from pillgate.core.clock import HostTime, Moment
from pillgate.core.verdicts import Reason, judge_score
from pillgate.daemon.ledger import Ledger, Stage, Tablet
from pillgate.inference.band import Band, Triage, cascade_score, triage
from pillgate.plc.messages import Code
from pillgate.plc.session import Order

Seen = TypeVar("Seen")


class Dispatcher(ABC, Generic[Seen]):
    """This half has tablets scored by their deadlines. A subclass proves where they are."""

    needs_flush = False  # the camera may hold old frames, and must be opened anew
    speed_mm_s = 0.0
    band: Band | None = None  # of scores that need stage 2

    def __init__(self, ledger: Ledger, exchange_s: float) -> None:
        self._ledger, self._exchange_s = ledger, exchange_s
        self._undecided: list[Tablet] = []

    def next_batch(
        self, time: HostTime, seconds_per_crop: float, most: int, *, verifying: bool = False
    ) -> list[Tablet]:
        """The most urgent tablets that can still make it, as many as leave the first of them time."""
        waiting, working = (Stage.DOUBTFUL, Stage.VERIFYING) if verifying else (Stage.QUEUED, Stage.SCORING)
        batch: list[Tablet] = []
        queued = [tablet for tablet in self._undecided if tablet.stage is waiting]
        for tablet in sorted(queued, key=lambda tablet: tablet.deadline):
            done = time + (len(batch) + 1) * seconds_per_crop + self._exchange_s / 2
            if len(batch) < most and done <= (batch[0] if batch else tablet).deadline:
                tablet.stage = working
                batch.append(tablet)
        return batch

    def scored(self, tablet: Tablet, score: float | None) -> None:
        """By whichever stage had it. None is a score that was lost."""
        if tablet.stage not in (Stage.SCORING, Stage.VERIFYING):
            return
        if score is None or judge_score(score) is Reason.BAD_SCORE:
            self._reject(tablet, Reason.INFERENCE_LOST if score is None else Reason.BAD_SCORE)
        elif tablet.stage1_score is not None:
            tablet.verifier_score = score
            self._judge(tablet, cascade_score(self.band, tablet.stage1_score, score))
        elif triage(self.band, score) is Triage.DOUBTFUL:
            tablet.stage1_score, tablet.stage, tablet.obstacle = score, Stage.DOUBTFUL, Reason.UNVERIFIED
            self._ledger.doubtful += 1
        else:
            tablet.stage1_score = score
            self._judge(tablet, score)

    def _judge(self, tablet: Tablet, score: float) -> None:
        tablet.score, tablet.obstacle, reason = score, Reason.LATE, judge_score(score)
        if reason is Reason.GOOD:
            tablet.stage = Stage.SCORED
        else:
            self._reject(tablet, reason)

    def reject_all(self, reason: Reason) -> None:
        for tablet in list(self._undecided):
            self._reject(tablet, reason)

    def _reject(self, tablet: Tablet, reason: Reason, *, out_of_time: bool = False) -> None:
        self._undecided.remove(tablet)
        self._announce(
            tablet, Code.DEFECT if reason.is_defect else Code.LATE if out_of_time else Code.UNPROVEN
        )
        self._ledger.rejected(tablet, reason)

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
    def next_message(self, time: HostTime, *, healthy: bool) -> tuple[list[Order], list[Tablet]]:
        """The verdicts to send now, and the tablets that the passes among them are for."""

    @abstractmethod
    def alarms(self, time: HostTime) -> set[Alarm]: ...

    @abstractmethod
    def close(self) -> None:
        """Records what has gone by unseen so far."""

    @abstractmethod
    def _announce(self, tablet: Tablet, code: Code) -> None:
        """Has the PLC told of a reject."""


AnyDispatcher = Dispatcher[Any]


def lanes_of(box: Box, px_per_lane: float) -> range:
    return range(int(box.left / px_per_lane), int((box.right - 1) / px_per_lane) + 1)
