"""Feeds the daemon's own inference processes in real time, to find the highest rate that they hold."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle
from typing import cast

from pillgate.config.model import InferenceConfig
from pillgate.core.band import Band
from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.core.position import Span
from pillgate.core.scanning import Sees
from pillgate.core.time import HostTime, Moment
from pillgate.core.verdicts import Reason
from pillgate.daemon.bench.steps import DUST_PX, SHADOW_PX, Loop, usual_scores
from pillgate.daemon.ipc.pool import CameraJob, InspectionJob, start_pools
from pillgate.daemon.ipc.supervisor import Host
from pillgate.inference.recipe import Recipe
from pillgate.plc.protocol import Code
from pillgate.tracking.part import Detection, Part, PartState, Place, Result
from pillgate.tracking.scheduler import OVERLOAD_S, Scheduler, ViewJob

MOST_LATE = 0.001
STEP_DOWN = 0.9
LONGEST_WAIT_S = 0.004
LOWEST_RATE_PER_S = 1.0
REST_S = 2 * OVERLOAD_S  # or a failed trial would leave the next one running newest first


@dataclass(frozen=True)
class RateTrial:
    rate_per_s: float
    tablets: int  # a trial ends as soon as too many are late
    late: int
    held: bool


class _Race(Scheduler):
    """Stage 1's scores are replaced by the recipe's recorded ones, since the loop's tablets are copies.

    That sends stage 2 as many as a line would, where one tablet in ten is defective.
    """

    def __init__(self, recipe: Recipe, band: Band | None) -> None:
        super().__init__([band], exchange_s=0)
        self._scores = cycle(usual_scores(recipe))
        self.fed = self.late = 0

    @property
    def is_over(self) -> bool:
        return not self._undecided

    def enter(self, image_id: int, exposed: HostTime, deadline_s: float) -> None:
        part = self._admit(
            self._new_part(Detection(Place(Span(0, 0), range(1)), image_id), Moment(exposed, exposed))
        )
        part.deadline = HostTime(exposed + deadline_s)
        self.fed += 1

    def take_result(self, job: ViewJob, result: Result) -> None:
        is_replaced = result.score is not None and job.view.next_stage == 1
        super().take_result(job, Result(next(self._scores)) if is_replaced else result)

    def settle(self, time: HostTime) -> None:
        for part in list(self._undecided):
            if part.deadline <= time:
                self._reject(part, Reason.LATE, out_of_time=True)
            elif part.state is PartState.GOOD:
                self._send(part, time)
        self.take_outcomes()

    def _announce(self, part: Part, code: Code) -> None:
        self.late += part.reason in (Reason.LATE, Reason.INFERENCE_LOST, Reason.BAD_SCORE)


class Course:
    """The processes of a line, but for its link, records and page."""

    def __init__(self, recipe: Recipe, loop: Loop, settings: InferenceConfig, stack: ExitStack) -> None:
        self._host, ring = Host(), os.memfd_create("pillgate-images")
        stack.callback(os.close, ring)
        self._race = _Race(recipe, recipe.settings.band if settings.verifier else None)
        self._pools = start_pools(
            self._host,
            InspectionJob(recipe, (CameraJob("", Sees.TOP, SHADOW_PX, DUST_PX),)),
            settings,
            self._race,
            ring,
        )
        self._feeder = self._host.process("pillgate.daemon.bench.feeder", loop, ring)
        stack.callback(self._feeder.close)
        for pool in self._pools:
            stack.callback(pool.close)
        self._feeder.start()
        has_spoken = False
        while not (has_spoken and all(pool.has_started for pool in self._pools)):
            has_spoken |= bool(self._step())

    def trials(self, from_per_s: float, tablets: int, deadline_s: float) -> Iterator[RateTrial]:
        """Ever slower, until one holds."""
        rate_per_s = from_per_s
        while rate_per_s >= LOWEST_RATE_PER_S:
            yield (trial := self._try(round(rate_per_s, 1), tablets, deadline_s))
            if trial.held:
                return
            rate_per_s *= STEP_DOWN

    def _try(self, rate_per_s: float, tablets: int, deadline_s: float) -> RateTrial:
        race, began = self._race, now()
        race.fed = race.late = 0
        self._feeder.send(rate_per_s)
        while race.fed < tablets and race.late < MOST_LATE * tablets:
            for exposed, image_ids in self._step():
                for image_id in image_ids if exposed > began else ():
                    race.enter(image_id, exposed, deadline_s)
        self._feeder.send(0.0)
        rested = now() + REST_S
        while not race.is_over or now() < rested:
            self._step()
        return RateTrial(rate_per_s, race.fed, race.late, held=race.late < MOST_LATE * tablets)

    def _step(self) -> list[tuple[HostTime, list[int]]]:
        for pool in self._pools:
            pool.step(now())
            if pool.failure:
                raise pool.failure
        self._race.settle(now())
        processes = self._feeder, *(one.worker.process for pool in self._pools for one in pool.workers)
        self._host.wait([process.fileno() for process in processes], LONGEST_WAIT_S)
        blocks = list(self._feeder.receive())
        if self._feeder.pid is None:
            raise CheckFailed(
                "The process that feeds the trial has ended. Check that the PC has memory free."
            )
        return cast(list[tuple[HostTime, list[int]]], blocks)
