"""Feeds the daemon's own inference processes in real time, to find the highest rate that they hold."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle
from typing import cast

from pillgate.config.model import InferenceConfig
from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.core.position import Span
from pillgate.core.time import HostTime
from pillgate.core.verdicts import Reason
from pillgate.daemon.bench.steps import Loop, inspection_job, usual_scores
from pillgate.daemon.ipc.pool import start_pools
from pillgate.daemon.ipc.ring import camera_of
from pillgate.daemon.ipc.supervisor import Host
from pillgate.inference.recipe import Recipe
from pillgate.plc.protocol import Code
from pillgate.tracking.part import Part, PartState, Place, Result, View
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

    That sends stage 2 as many as a line would, where one tablet in ten is defective. Each view races
    alone, so a tablet with two late views counts twice.
    """

    def __init__(self, models: Sequence[Recipe], uses_verifier: bool) -> None:
        super().__init__([one.settings.band if uses_verifier else None for one in models], exchange_s=0)
        self._scores = [cycle(usual_scores(model)) for model in models]
        self.fed = self.late = 0

    @property
    def is_over(self) -> bool:
        return not self._undecided

    def enter(self, image_id: int, exposed: HostTime, deadline_s: float) -> None:
        place, camera = Place(Span(0, 0), range(1)), camera_of(image_id)
        self._admit(
            Part(place, [View(image_id, camera=camera)], exposed, deadline=HostTime(exposed + deadline_s))
        )
        self.fed += camera == 0

    def take_result(self, job: ViewJob, result: Result) -> None:
        is_replaced = result.score is not None and job.view.next_stage == 1
        super().take_result(job, Result(next(self._scores[job.view.camera])) if is_replaced else result)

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

    def __init__(
        self, recipe: Recipe, loops: Sequence[Loop], settings: InferenceConfig, stack: ExitStack
    ) -> None:
        """Each of the recipe's cameras has a loop."""
        self._host, ring = Host(), os.memfd_create("pillgate-images")
        stack.callback(os.close, ring)
        self._race = _Race(recipe.per_camera, settings.verifier)
        self._pools = start_pools(self._host, inspection_job(recipe), settings, self._race, ring)
        for pool in self._pools:
            stack.callback(pool.close)
        self._feeders = []
        for job in enumerate(loops):
            self._feeders.append(feeder := self._host.process("pillgate.daemon.bench.feeder", job, ring))
            stack.callback(feeder.close)
            feeder.start()
        ready = 0  # each feeder says one thing, and then waits
        while ready < len(loops) or not all(pool.has_started for pool in self._pools):
            ready += len(self._step())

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
        self._feed(rate_per_s)
        while race.fed < tablets and race.late < MOST_LATE * tablets:
            for exposed, image_ids in self._step():
                for image_id in image_ids if exposed > began else ():
                    race.enter(image_id, exposed, deadline_s)
        self._feed(0)
        rested = now() + REST_S
        while not race.is_over or now() < rested:
            self._step()
        return RateTrial(rate_per_s, race.fed, race.late, held=race.late < MOST_LATE * tablets)

    def _feed(self, rate_per_s: float) -> None:
        for feeder in self._feeders:
            feeder.send(rate_per_s)

    def _step(self) -> list[tuple[HostTime, list[int]]]:
        for pool in self._pools:
            pool.step(now())
            if pool.failure:
                raise pool.failure
        self._race.settle(now())
        processes = *self._feeders, *(one.worker.process for pool in self._pools for one in pool.workers)
        self._host.wait([process.fileno() for process in processes], LONGEST_WAIT_S)
        blocks = [block for feeder in self._feeders for block in feeder.receive()]
        if any(feeder.pid is None for feeder in self._feeders):
            raise CheckFailed("A process that feeds the trial has ended. Check that the PC has memory free.")
        return cast(list[tuple[HostTime, list[int]]], blocks)
