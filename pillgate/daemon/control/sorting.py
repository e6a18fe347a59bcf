"""Leads a technician through the sorting test, and keeps its proof in the records."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from pillgate.core.clock import now
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.daemon.control.context import CommandContext
from pillgate.daemon.control.server import Caller
from pillgate.tracking.sorting import Goal, RoundState, Side, SortingRound

LEASE_S = 4.0
CURES = {
    Goal.PASS: "Check the valves' wiring, belt.lane_order and gate.distance_mm.",
    Goal.EJECT: "Check gate.distance_mm, gate.close_ms, plc.scan_ms, the camera's delay and the valves.",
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
        self._context, self._daemon = context, context.daemon
        self._test: _Test | None = None

    def start_sorting_test(self, caller: Caller, reason: str) -> dict[str, Any]:
        """It voids the last proof, so that a test which goes badly cannot simply be given up."""
        daemon = self._daemon
        self._context.check_technician(caller, reason)

        def start() -> None:
            daemon.proved, daemon.sorts_until = None, HostTime(now() + LEASE_S)
            daemon.audit(caller.name, "sorting_test_started", why=reason, sorting=None)

        with self._context.changing():
            self._context.check_between_batches()
            with self._context.holding():
                self._test = test = _Test(reason)
                daemon.call(start)
        config = daemon.line.station.config
        return {"token": test.token, "lanes": config.belt.lanes, "is_indexed": config.is_indexed}

    def start_sorting_round(self, caller: Caller, token: str) -> dict[str, Any]:
        """The next, or the same again."""
        daemon = self._daemon
        test, config = self._renewed(token), daemon.line.station.config
        # A gate's sensor proves the distance itself, and would latch an alarm for a gate opened on nothing.
        sides = {Side.ABREAST} if config.is_indexed else set() if test.has_sensors else set(Side)

        def start() -> None:
            daemon.line.sorting = SortingRound(test.goal, config.belt.lanes, sides, daemon.counters.totals)
            daemon.ledger.note("info", "sorting_round", goal=test.goal.value)

        with self._context.changing(), self._context.holding():
            daemon.call(start)
        return {"goal": test.goal}

    def watch_sorting_test(self, caller: Caller, token: str) -> dict[str, Any]:
        test, daemon = self._renewed(token), self._daemon

        def look() -> dict[str, Any]:
            if (sorting := daemon.line.sorting) is None:
                return {}
            if sorting.progress is RoundState.FEEDING:
                test.speed_mm_s = daemon.status["belt_speed_mm_s"]
            return {"progress": sorting.progress, "lanes": sorting.shares_done(), "trouble": sorting.trouble}

        return daemon.call(look) | {key: daemon.status[key] for key in ("alarms", "tablets")}

    def count_sorting_round(self, caller: Caller, token: str, in_good_bin: int) -> dict[str, Any]:
        test, daemon = self._renewed(token), self._daemon

        def judge() -> dict[str, Any]:
            sorting, station = daemon.line.sorting, daemon.line.station
            if sorting is None or sorting.progress is not RoundState.COUNTABLE:
                raise BadInput("This round cannot be counted. Run `pillgate sorting-test` again.")
            daemon.line.sorting = None
            test.has_sensors |= sorting.sensed > 0 and not station.config.is_indexed
            counts = {"expected": sorting.expected, "in_good_bin": in_good_bin}
            test.rounds.append({"goal": sorting.goal.value, **counts, "belt_speed_mm_s": test.speed_mm_s})
            is_right = in_good_bin == sorting.expected
            is_proved = is_right and sorting.goal is Goal.EJECT
            result = {"rounds": test.rounds, "gate_sensors": test.has_sensors, "settings": station.placement}
            if is_proved or not is_right:
                daemon.proved, daemon.sorts_until = station.placement if is_proved else None, LONG_AGO
                action = "sorting_test_passed" if is_proved else "sorting_test_failed"
                daemon.audit(caller.name, action, new=result, why=test.reason, sorting=daemon.proved)
            return result | {"proved": is_proved, "cure": None if is_right else CURES[sorting.goal]}

        with self._context.changing():
            return daemon.call(judge)

    def _renewed(self, token: str) -> _Test:
        def renew() -> _Test:
            if self._test is None or self._test.token != token or now() > self._daemon.sorts_until:
                raise CheckFailed("The sorting test has lapsed. Run `pillgate sorting-test` again.")
            self._daemon.sorts_until = HostTime(now() + LEASE_S)
            return self._test

        return self._daemon.call(renew)
