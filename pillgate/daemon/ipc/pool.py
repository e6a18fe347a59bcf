"""The pool of workers that inspect raw patches. It hands out the jobs, and has each engine probed."""

import math
from dataclasses import dataclass, replace

from pillgate.config.model import InferenceConfig
from pillgate.core.errors import CheckFailed, PillgateError
from pillgate.core.scanning import Sees
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.core.verdicts import Reason, judge_score
from pillgate.daemon.cores import allowed_cores, fast_cores
from pillgate.daemon.ipc.messages import Ended, Failed, Inspected
from pillgate.daemon.ipc.supervisor import Host, Process, Worker
from pillgate.daemon.logs import log
from pillgate.inference.choice import Choice, EngineName, Preparing
from pillgate.inference.recipe import Recipe
from pillgate.tracking.part import Part, Result, StageNumber
from pillgate.tracking.scheduler import Scheduler, ViewJob

MODULE = "pillgate.daemon.workers.inspection"
MOST_WORKERS = 8  # unless more are configured: each holds an engine, and one camera can feed no more
WORKERS_A_VERIFIER = 3
LEAST_WORK_S = 0.004  # less is not shared out, as waking a second worker costs more than it gains
PREPARING_S = 1800.0  # TensorRT can take many minutes over preset `paper`
HANG_S = 1.0
IDLE_S = 0.3  # stage 1 is never left silent for longer, or `inference_down` would follow
# A probe vouches for its engine for this long. A slow engine gets longer, so that probes stay a small share.
PROBE_S = {1: 0.6, 2: 2.0}
LONGEST_PROBE_S = 10.0
PROBE_SHARE = 0.03
DISTRUST_S = 1.0  # after an engine is found faulty; the PLC drops the passes that it holds meanwhile


@dataclass(frozen=True)
class CameraJob:
    name: str
    sees: Sees
    shadow_px: float
    dust_px: float


@dataclass(frozen=True)
class InspectionJob:
    recipe: Recipe
    cameras: tuple[CameraJob, ...]  # by their numbers
    stage: StageNumber = 1
    threads: int = 1
    engine: EngineName = "auto"
    max_batch: int = 1

    @property
    def models(self) -> list[Recipe]:
        return [self.recipe.for_camera(camera.name) for camera in self.cameras]


class PoolWorker:
    """`answered` is the last time at which its engine answered while a probe vouched for it."""

    def __init__(self, worker: Worker, stage: StageNumber, scheduler: Scheduler) -> None:
        self.worker, self._stage, self._scheduler = worker, stage, scheduler
        self.choice: Choice | None = None  # the latest, which stays while its process is being replaced
        self.failure: PillgateError | None = None  # why it never started
        self.is_ready = self.is_asked = False
        self.answered = self._probed = self.found_faulty = LONG_AGO
        self.seconds_each = 0.0
        self._jobs: list[ViewJob] = []
        self._scored: list[Part] = []  # by this engine, and perhaps not yet decided

    def listen(self, time: HostTime) -> list[Result]:
        results = []
        for message in self.worker.step(time):
            match message:
                case Preparing(work):
                    self.worker.expect(time, PREPARING_S)
                    log.info("engine_preparing", stage=self._stage, work=work)
                case Choice():
                    self.choice, self.is_ready, self.worker.trouble = message, True, ""
                    log.info("engine_ready", stage=self._stage, **vars(message))
                case Inspected():
                    results += self._take(message, time)
                case Failed(error):
                    self.found_faulty = time if self.is_ready else self.found_faulty
                    self._give_up(error)
                case Ended():
                    self._lose()
        return results

    def ask(self, time: HostTime, most: int) -> None:
        """The probe is a job too. It takes a gap between tablets if it can, and goes first if it must."""
        left_s = self._probed + self._probe_interval_s - time
        if left_s > 0 and most:
            if most * self.seconds_each > left_s:
                most = math.ceil(left_s / self.seconds_each)
            self._jobs = self._scheduler.next_jobs(self._stage, time, self.seconds_each, most)
        is_silent = self._stage == 1 and time - self.answered > IDLE_S
        if self._jobs or is_silent or left_s < self._probe_interval_s / 2:
            self.worker.process.send([job.view.image_id for job in self._jobs])
            self.worker.expect(time, HANG_S + 2 * (len(self._jobs) or self._models) * self.seconds_each)
            self.is_asked = True

    def retire(self, cause: object) -> None:
        self.is_ready = self.worker.is_wanted = False
        self.worker.complain(cause, stage=self._stage)
        self.worker.process.kill()

    @property
    def _models(self) -> int:
        """A probe scores a crop with each."""
        return max(1, len(self.choice.thresholds)) if self.choice else 1

    @property
    def _probe_interval_s(self) -> float:
        probe_s = self._models * self.seconds_each
        return min(max(PROBE_S[self._stage], probe_s / PROBE_SHARE), LONGEST_PROBE_S)

    def _take(self, inspected: Inspected, time: HostTime) -> list[Result]:
        if any(map(_is_bad, inspected.results)):
            # Whatever spoilt one score may have bent the others.
            self._finish([one if _is_bad(one) else Result() for one in inspected.results])
            self.found_faulty = time
            self._give_up(CheckFailed("It gave a score that is no positive number, and is being replaced."))
            return []
        estimate = self.seconds_each or inspected.seconds_each
        if not self._jobs:
            self._probed = time
            estimate = min(estimate, 2 * inspected.seconds_each)  # while it is too high, only probes run
        self._finish(inspected.results)
        self.answered = HostTime(min(time, self._probed + self._probe_interval_s))
        # One stall must not make every later tablet look hopeless, so the estimate rises slowly.
        self.seconds_each = estimate + 0.25 * (min(inspected.seconds_each, 2 * estimate) - estimate)
        return inspected.results

    def _finish(self, results: list[Result]) -> None:
        for job, result in zip(self._jobs, results, strict=True):
            self._scheduler.take_result(job, result)
        self._scored = [part for part in self._scored + [job.part for job in self._jobs] if part.is_undecided]
        self._jobs, self.is_asked = [], False

    def _give_up(self, error: PillgateError) -> None:
        if self.choice is None:
            self.failure, self.worker.is_wanted = error, False
        else:
            self.worker.complain(error, stage=self._stage)
        self.is_ready = False
        self.worker.process.kill()  # a card that has failed may hang its clean-up

    def _lose(self) -> None:
        if self.is_ready:
            self._give_up(CheckFailed("It has ended or hung, and is being replaced."))
        elif self.choice is None and not self.failure:
            self._give_up(
                CheckFailed("The inference process ended before it was ready. Run `pillgate check`.")
            )
        self._finish([Result()] * len(self._jobs))
        for part in self._scored:  # the engine may have failed before it was found out
            self._scheduler.withdraw(part)
        self.answered = self._probed = LONG_AGO


class StagePool:
    """The workers of one stage. They all use one engine, so that a verdict never depends on who gave it."""

    def __init__(
        self, workers: list[PoolWorker], stage: StageNumber, scheduler: Scheduler, most: int
    ) -> None:
        """`most` is the longest list of jobs that one of them gets."""
        self.workers, self._stage, self._scheduler, self._most = workers, stage, scheduler, most
        self.choice: Choice | None = None

    @property
    def has_started(self) -> bool:
        return self.choice is not None and all(one.choice or one.failure for one in self.workers)

    @property
    def failure(self) -> PillgateError | None:
        """If none of them could start."""
        return self.workers[0].failure if all(one.failure for one in self.workers) else None

    @property
    def is_complete(self) -> bool:
        return all(one.is_ready for one in self.workers)

    @property
    def answered(self) -> HostTime:
        return max(one.answered for one in self.workers)

    def is_distrusted(self, time: HostTime) -> bool:
        """Passes that the PLC still holds may rest on the faulty engine, whichever worker had it."""
        return any(time - one.found_faulty < DISTRUST_S for one in self.workers)

    @property
    def seconds_each(self) -> float:
        return max(one.seconds_each for one in self.workers)

    def step(self, time: HostTime) -> list[Result]:
        results = []
        for one in self.workers:
            results += one.listen(time)
            self._keep_to_one_engine(one)
        ready = [one for one in self.workers if one.is_ready]
        if free := [one for one in ready if not one.is_asked]:
            waiting = len(self._scheduler.waiting_for(self._stage))
            for one in free:
                few = int(LEAST_WORK_S / one.seconds_each) if one.seconds_each else 0
                one.ask(time, min(max(math.ceil(waiting / len(ready)), few), waiting, self._most))
        return results

    def _keep_to_one_engine(self, one: PoolWorker) -> None:
        if one.failure and self.choice:
            one.retire(one.failure)
        if not one.is_ready or not one.choice or _is_same(one.choice, self.choice):
            return
        if any(other.is_ready and _is_same(other.choice, self.choice) for other in self.workers):
            one.retire(f"A worker took {one.choice.engine}, unlike the others. Lower inference.workers.")
        else:
            self.choice = one.choice
            for other in self.workers:  # any that were retired may well have had this engine
                other.worker.is_wanted = other.failure is None

    def close(self) -> None:
        for one in self.workers:
            one.worker.process.close()


def pool_size(settings: InferenceConfig) -> int:
    """Workers give way to the camera and the main loop, so every fast core can have one."""
    return settings.workers or min(max(1, len(fast_cores()) // settings.threads), MOST_WORKERS)


def verifier_count(settings: InferenceConfig) -> int:
    return max(1, pool_size(settings) // WORKERS_A_VERIFIER)


def pool_cores(settings: InferenceConfig) -> frozenset[int]:
    """Slow cores are used only if more workers are configured than the fast ones can hold."""
    return allowed_cores() if pool_size(settings) * settings.threads > len(fast_cores()) else fast_cores()


def start_pools(
    host: Host, job: InspectionJob, settings: InferenceConfig, scheduler: Scheduler, ring: int
) -> list[StagePool]:
    """Stage 1's, and stage 2's if that is used. Being apart, a flood of doubtful tablets delays no others."""

    def pool(first: Process, stage: StageNumber, size: int, most: int) -> StagePool:
        processes = [first, *(first.twin() for _ in range(size - 1))]
        workers = [PoolWorker(Worker("inference", process), stage, scheduler) for process in processes]
        return StagePool(workers, stage, scheduler, most)

    job = replace(
        job, stage=1, threads=settings.threads, engine=settings.engine, max_batch=settings.max_batch
    )
    first = host.process(MODULE, job, ring)
    first.cores = pool_cores(settings)
    pools = [pool(first, 1, pool_size(settings), settings.max_batch)]
    if settings.verifier and any(model.settings.band for model in job.models):
        pools.append(pool(first.twin(stage=2, max_batch=1), 2, verifier_count(settings), 1))
    return pools


def _is_bad(result: Result) -> bool:
    return result.score is not None and judge_score(result.score) is Reason.BAD_SCORE


def _is_same(one: Choice | None, other: Choice | None) -> bool:
    if not (one and other):
        return False
    return (one.engine, one.threshold, one.thresholds) == (other.engine, other.threshold, other.thresholds)
