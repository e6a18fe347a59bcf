"""Feeds the daemon's own inference processes in real time, to find the highest rate that they hold."""

import os
import select
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import cycle
from typing import cast

from pillgate.config.model import InferenceConfig
from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.core.time import HostTime
from pillgate.core.verdicts import Reason
from pillgate.daemon.bench.steps import Loop
from pillgate.daemon.ipc.messages import Detection
from pillgate.daemon.ipc.pool import start_stages
from pillgate.daemon.ipc.supervisor import Worker
from pillgate.daemon.ledger import Ledger, Part, PartState
from pillgate.daemon.pipeline import LONGEST_WAIT_S
from pillgate.inference.recipe import Recipe, SampleKind
from pillgate.plc.protocol import Code
from pillgate.tracking.scheduler import Scheduler

MOST_LATE = 0.001
STEP_DOWN = 0.9
LOWEST_RATE_PER_S = 1.0
DEFECT_SHARE = 0.1
REST_S = 0.3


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

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(Ledger(), exchange_s=0)
        good, bad = (
            recipe.reference.stage1_scores[recipe.reference.of(of)]
            for of in (SampleKind.GOOD, SampleKind.PLAIN)
        )
        self._scores = cycle([*good.tolist(), *bad[: round(DEFECT_SHARE * len(good))].tolist()])
        self.fed = self.late = 0

    @property
    def is_over(self) -> bool:
        return not self._undecided

    def enter(self, detection: Detection, exposed: HostTime, deadline_s: float) -> None:
        tablet = self._ledger.open(detection, range(1), exposed)
        tablet.deadline = HostTime(exposed + deadline_s)
        self._undecided.append(tablet)
        self.fed += 1

    def scored(self, tablet: Part, score: float | None) -> None:
        super().scored(tablet, score and (next(self._scores) if tablet.stage is PartState.SCORING else score))

    def settle(self, time: HostTime) -> None:
        for tablet in list(self._undecided):
            if tablet.deadline <= time:
                self._reject(tablet, Reason.LATE, out_of_time=True)
            elif tablet.stage is PartState.SCORED:
                tablet.stage = PartState.SENT
                self._undecided.remove(tablet)

    def _announce(self, tablet: Part, code: Code) -> None:
        self.late += code is not Code.DEFECT


class Course:
    """The processes of a line, but for its link, records and page."""

    def __init__(self, recipe: Recipe, loop: Loop, settings: InferenceConfig, stack: ExitStack) -> None:
        ring = os.memfd_create("pillgate-images")
        stack.callback(os.close, ring)
        self._race = _Race(recipe)
        self._race.band = recipe.settings.band if settings.verifier else None
        self._stages = start_stages(recipe, settings, self._race, ring, stack)
        self._feeder = stack.enter_context(closing(Worker("pillgate.daemon.bench.feeder", loop, ring)))
        self._feeder.keep_running(now())
        has_spoken = False
        while not (has_spoken and all(stage.engine for stage in self._stages)):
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
            for exposed, detections in self._step():
                for detection in detections:
                    if exposed > began and not isinstance(detection.crop, Reason):
                        race.enter(detection, exposed, deadline_s)
        self._feeder.send(0.0)
        rested = now() + REST_S
        while not race.is_over or now() < rested:
            self._step()
        return RateTrial(rate_per_s, race.fed, race.late, held=race.late < MOST_LATE * tablets)

    def _step(self) -> list[tuple[HostTime, list[Detection]]]:
        for stage in self._stages:
            stage.step(now())
        self._race.settle(now())
        sources = (child.fileno() for child in (self._feeder, *(stage.child for stage in self._stages)))
        select.select([source for source in sources if source is not None], [], [], LONGEST_WAIT_S)
        blocks = list(self._feeder.receive(now()))
        if self._feeder.pid is None:
            raise CheckFailed(
                "The process that feeds the trial has ended. Check that the PC has memory free."
            )
        return cast(list[tuple[HostTime, list[Detection]]], blocks)
