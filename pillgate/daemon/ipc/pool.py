"""The main loop's side of an inference process: it feeds it, hears it, and replaces it."""

import math
from contextlib import ExitStack, closing

from pillgate.config.model import InferenceConfig
from pillgate.core.errors import CheckFailed
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.core.verdicts import Reason, judge_score
from pillgate.daemon.ipc.messages import Failed, Scored
from pillgate.daemon.ipc.supervisor import START_S, Worker
from pillgate.daemon.ledger import Part, PartState
from pillgate.daemon.logs import log
from pillgate.inference.choice import Choice, Preparing
from pillgate.inference.recipe import Recipe
from pillgate.tracking.scheduler import Scheduler

PREPARING_S = 1800.0  # TensorRT can take many minutes over preset `paper`
INFERENCE_HANG_S = 1.0
IDLE_S = 0.3  # stage 1 is never left silent for longer, or `inference_down` would follow
# A probe vouches for its engine for this long. A slow engine gets longer, so that probes stay a small share.
PROBE_S = 0.6
VERIFIER_PROBE_S = 2.0
LONGEST_PROBE_S = 10.0
PROBE_SHARE = 0.03
_MAY_YET_PASS = PartState.DOUBTFUL, PartState.VERIFYING, PartState.SCORED


class Inference:
    """`answered` is the last time at which the engine answered while a probe vouched for it."""

    def __init__(
        self, child: Worker, scheduler: Scheduler, max_batch: int, *, verifying: bool = False
    ) -> None:
        self.child, self._scheduler, self._max_batch = child, scheduler, max_batch
        self._verifying, self._stage = verifying, 1 + verifying
        self.engine: str | None = None
        self.choice: Choice | None = None  # the latest, which stays while its process is being replaced
        self.answered = self._probed = self._prepares_until = LONG_AGO
        self.seconds_per_crop = 0.0
        self.is_ready = False
        self._batch: list[Part] = []
        self._unsent: list[Part] = []  # scored by this engine, and perhaps not yet decided
        self._asked: HostTime | None = None

    def step(self, time: HostTime) -> None:
        for event in self.child.receive(time):
            self._hear(event, time)
        hung = self._asked is not None and time - self._asked > INFERENCE_HANG_S + 2 * self._expected_s()
        if hung or (not self.is_ready and time > max(self.child.started + START_S, self._prepares_until)):
            self.child.kill(time)
        if self.child.pid is None:
            self._replace(time)
        elif self.is_ready and self._asked is None:
            self._ask(time)

    @property
    def _probe_interval_s(self) -> float:
        least_s = VERIFIER_PROBE_S if self._verifying else PROBE_S
        return min(max(least_s, self.seconds_per_crop / PROBE_SHARE), LONGEST_PROBE_S)

    def _ask(self, time: HostTime) -> None:
        """An empty batch is a probe. It takes a gap between tablets if it can, and goes first if it must."""
        left_s = self._probed + self._probe_interval_s - time
        if left_s > 0:
            most = self._max_batch
            if most * self.seconds_per_crop > left_s:
                most = math.ceil(left_s / self.seconds_per_crop)
            self._batch = self._scheduler.next_batch(
                time, self.seconds_per_crop, most, verifying=self._verifying
            )
        is_silent = not self._verifying and time - self.answered > IDLE_S
        if self._batch or is_silent or left_s < self._probe_interval_s / 2:
            self.child.send([tablet.image_id for tablet in self._batch])
            self._asked = time

    def _hear(self, event: object, time: HostTime) -> None:
        match event:
            case Preparing(work):
                self._prepares_until = HostTime(time + PREPARING_S)
                log.info("engine_preparing", stage=self._stage, work=work)
            case Choice():
                self.engine, self.is_ready, self._prepares_until = event.engine, True, LONG_AGO
                self.choice = event
                log.info("engine_ready", stage=self._stage, **vars(event))
            case Scored(scores) if any(map(_is_bad, scores)):
                # Whatever spoilt one score may have bent the others.
                self._finish_batch([score if _is_bad(score) else None for score in scores])
                self._give_up("It gave a score that is no positive number, and is being replaced.", time)
            case Scored(scores, seconds):
                if not self._batch:
                    self._probed = time
                self._finish_batch(scores)
                self.answered = HostTime(min(time, self._probed + self._probe_interval_s))
                # One stall must not make every later tablet look hopeless, so the estimate rises slowly.
                seconds = min(seconds, 2 * (self.seconds_per_crop or seconds))
                self.seconds_per_crop += 0.25 * (seconds - self.seconds_per_crop)
            case Failed(error) if self.engine is None:
                raise error
            case Failed(error):
                self._give_up(str(error), time)

    def _give_up(self, cause: str, time: HostTime) -> None:
        log.error("inference_failed", stage=self._stage, cause=cause)
        self.is_ready = False
        self.child.kill(time)  # a card that has failed may hang its clean-up

    def _replace(self, time: HostTime) -> None:
        if self.engine is None and self.child.started != LONG_AGO:
            raise CheckFailed("The inference process ended before it was ready. Run `pillgate check`.")
        if self.is_ready:
            log.error(
                "inference_failed", stage=self._stage, cause="It has ended or hung, and is being replaced."
            )
        self._finish_batch([None] * len(self._batch))
        self._withdraw_scores()
        self.is_ready = False
        self.answered = self._probed = self._prepares_until = LONG_AGO
        self.child.keep_running(time)

    def _withdraw_scores(self) -> None:
        """The engine may have failed before it was found out, so no further pass may rest on it."""
        for tablet in self._unsent:
            if tablet.stage in _MAY_YET_PASS:
                tablet.stage = (
                    PartState.SCORING
                )  # the scheduler takes a score only for a tablet that awaits one
                self._scheduler.scored(tablet, None)
        self._unsent = []

    def _finish_batch(self, scores: list[float | None]) -> None:
        for tablet, score in zip(self._batch, scores, strict=True):
            self._scheduler.scored(tablet, score)
        self._unsent = [tablet for tablet in self._unsent + self._batch if tablet.stage in _MAY_YET_PASS]
        self._batch, self._asked = [], None

    def _expected_s(self) -> float:
        return max(1, len(self._batch)) * self.seconds_per_crop


def start_stages(
    recipe: Recipe, settings: InferenceConfig, scheduler: Scheduler, ring: int, stack: ExitStack
) -> list[Inference]:
    """Stage 1, and stage 2 if the scheduler has a doubt band."""

    def started(verifying: bool) -> Inference:
        job = recipe, settings.threads, verifying, settings.engine
        child = stack.enter_context(closing(Worker("pillgate.daemon.workers.inspection", job, ring)))
        return Inference(child, scheduler, 1 if verifying else settings.max_batch, verifying=verifying)

    return list(map(started, [False, True][: 1 + bool(scheduler.band)]))


def _is_bad(score: float | None) -> bool:
    return score is not None and judge_score(score) is Reason.BAD_SCORE
