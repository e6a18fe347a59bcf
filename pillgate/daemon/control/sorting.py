"""Leads a technician through the sorting test, and keeps its proof in the records."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.daemon.control.context import CommandContext
from pillgate.daemon.control.server import Caller, Report, require_reason
from pillgate.records.qualification.evidence import SORTING_FAILED, SORTING_PASSED
from pillgate.tracking.sorting import Goal, RoundState, SortingRound

LEASE_S = 4.0
CURES = {
    Goal.PASS: "Check the valves' wiring, belt.lane_order and gate.distance_mm.",
    Goal.EJECT: "Check gate.distance_mm, the valve's time, plc.scan_ms, the camera's delay and the valves.",
}


@dataclass
class _Test:
    reason: str
    token: str = field(default_factory=secrets.token_hex)
    rounds: list[dict[str, Any]] = field(default_factory=list)  # those that have been counted
    has_sensors: bool = False
    speed_mm_s: float = 0.0

    @property
    def goal(self) -> Goal:
        return Goal.EJECT if self.rounds else Goal.PASS


class SortingTests:
    """The gates are live only while the technician's terminal keeps asking."""

    def __init__(self, context: CommandContext) -> None:
        self._context, self._daemon, self._production = context, context.daemon, context.production
        self._test: _Test | None = None

    async def start_sorting_test(self, caller: Caller, reason: str) -> Report:
        """It voids the last proof, so that a test which goes badly cannot simply be given up."""
        context = self._context
        require_reason(reason)
        async with context.changing():
            context.check_between_batches()
            async with context.holding():
                self._test = test = _Test(reason)
                self._production.proved = None
                self._production.sorts_until = HostTime(context.now() + LEASE_S)
                context.audit(caller.name, "sorting_test_started", why=reason, sorting=None)
        config = context.station.config
        return {"token": test.token, "lanes": config.belt.lanes, "is_indexed": config.is_indexed}

    async def start_sorting_round(self, caller: Caller, token: str) -> Report:
        """The next, or the same again."""
        context, daemon, test = self._context, self._daemon, self._renewed(token)
        async with context.changing(), context.holding():
            sides = daemon.pipeline.tracker.decoy_sides(has_sensors=test.has_sensors)
            lanes = context.station.config.belt.lanes
            daemon.pipeline.set_sorting(SortingRound(test.goal, lanes, sides, daemon.counters.totals))
            daemon.ledger.note("info", "sorting_round", goal=test.goal.value)
        return {"goal": test.goal}

    async def watch_sorting_test(self, caller: Caller, token: str) -> Report:
        test, tracker = self._renewed(token), self._daemon.pipeline.tracker
        report = {key: self._daemon.status[key] for key in ("alarms", "tablets")}
        if not (sorting := tracker.sorting):
            return report
        if sorting.progress is RoundState.FEEDING:
            test.speed_mm_s = round(tracker.speed_mm_s)
        return report | {
            "progress": sorting.progress,
            "lanes": sorting.shares_done(),
            "trouble": sorting.trouble,
        }

    async def count_sorting_round(self, caller: Caller, token: str, in_good_bin: int) -> Report:
        context, test = self._context, self._renewed(token)
        async with context.changing():
            sorting, placement = self._daemon.pipeline.tracker.sorting, context.station.placement
            if sorting is None or sorting.progress is not RoundState.COUNTABLE:
                raise BadInput("This round cannot be counted. Run `pillgate sorting-test` again.")
            self._daemon.pipeline.set_sorting(None)
            test.has_sensors |= sorting.sensed > 0 and not context.station.config.is_indexed
            counts = {"expected": sorting.expected, "in_good_bin": in_good_bin}
            test.rounds.append({"goal": sorting.goal.value, **counts, "belt_speed_mm_s": test.speed_mm_s})
            is_right = in_good_bin == sorting.expected
            is_proved = is_right and sorting.goal is Goal.EJECT
            result = {"rounds": test.rounds, "gate_sensors": test.has_sensors, "settings": placement}
            if is_proved or not is_right:
                self._production.proved = placement if is_proved else None
                self._production.sorts_until = LONG_AGO
                action = SORTING_PASSED if is_proved else SORTING_FAILED
                context.audit(
                    caller.name, action, new=result, why=test.reason, sorting=self._production.proved
                )
        return result | {"proved": is_proved, "cure": None if is_right else CURES[sorting.goal]}

    def _renewed(self, token: str) -> _Test:
        if (
            self._test is None
            or self._test.token != token
            or self._context.now() > self._production.sorts_until
        ):
            raise CheckFailed("The sorting test has lapsed. Run `pillgate sorting-test` again.")
        self._production.sorts_until = HostTime(self._context.now() + LEASE_S)
        return self._test
