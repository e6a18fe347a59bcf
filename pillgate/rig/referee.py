"""Counts what reached each bin, from what the rig's own parts saw. It never asks the daemon."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pillgate.core.position import Span
from pillgate.core.time import HostTime
from pillgate.plc.protocol import Code
from pillgate.rig.cutouts import Truth
from pillgate.rig.faults import OVERLOAD_SHARE, Fault, Script
from pillgate.rig.feeder import Placement
from pillgate.rig.layout import LANES, LINE_SCAN, SPEED_MM_S, VALVE_S, CameraView, Motion

# A window is an object's own if both its ends are this near to their places, and it fits no other better.
MATCH_MM = 10.0
LEAD_MM = VALVE_S * SPEED_MM_S
MEMORY_MM = 200.0


@dataclass(frozen=True)
class Delivered:
    """Belt that the camera handed over."""

    belt: Span
    time: HostTime


@dataclass(frozen=True)
class VerdictHeard:
    lane: int
    code: Code
    window: Span
    time: HostTime
    timely: bool  # before its window began, and if a pass, taken


@dataclass(frozen=True)
class GateOpened:
    """Belt that met this lane's gate while it was open or moving."""

    lane: int
    belt: Span


@dataclass(frozen=True)
class Staged:
    """Every later frame shows the last staging."""


Observation = Delivered | VerdictHeard | GateOpened | Staged


@dataclass(frozen=True)
class Fate:
    placement: Placement
    truth: Truth
    passed: bool
    unproven: bool
    late: bool
    latency_s: float | None
    judged: VerdictHeard | None  # what the PLC had in time, unless that was given for lack of proof


class Referee:
    def __init__(
        self, script: Script, truths: Sequence[Truth], motion: Motion, view: CameraView = LINE_SCAN
    ) -> None:
        self.fates: list[Fate] = []
        self._machine = view.machine
        self._script, self._truths, self._motion = script, truths, motion
        self._coming = deque(script.placements)
        self._lanes = script.spans_by_lane()
        self._delivered: list[Span] = []
        self._verdicts: list[list[VerdictHeard]] = [[] for _ in range(LANES)]
        self._openings: list[list[Span]] = [[] for _ in range(LANES)]

    def note(self, observations: Iterable[Observation]) -> None:
        for observation in observations:
            match observation:
                case Delivered(belt):
                    _extend(self._delivered, belt)
                case GateOpened(lane, belt):
                    _extend(self._openings[lane], belt)
                case VerdictHeard(lane) if lane < LANES:
                    self._verdicts[lane].append(observation)

    def settle(self, known_to_mm: float) -> None:
        """Judges the objects that had left the gate by this travel. All observations up to it must be in."""
        while self._coming and self._coming[0].span.end + self._machine.gate_mm < known_to_mm:
            self.fates.append(self._fate(self._coming.popleft()))

    def _fate(self, placement: Placement) -> Fate:
        span = placement.span
        truth = self._truths[placement.cutout]
        verdicts, openings = self._verdicts[placement.lane], self._openings[placement.lane]
        verdicts[:] = [verdict for verdict in verdicts if verdict.window.end > span.start - MEMORY_MM]
        openings[:] = [opening for opening in openings if opening.end > span.start - MEMORY_MM]

        lane = self._lanes[placement.lane]
        lane.popleft()
        own = [
            verdict
            for verdict in verdicts
            if (misfit := _misfit_mm(verdict.window, span)) <= MATCH_MM
            and not (lane and _misfit_mm(verdict.window, lane[0]) < misfit)
        ]
        deadline = self._motion.time_at(span.start + self._machine.gate_mm) - VALVE_S
        passes = [verdict for verdict in own if verdict.code is Code.PASS and _in_time(verdict, deadline)]
        for used in passes:
            verdicts.remove(used)
        # A reject for a clump or a piece of an object speaks for every object that it touches.
        rejects = [
            verdict for verdict in verdicts if verdict.code is not Code.PASS and verdict.window.overlaps(span)
        ]
        heard = own or rejects

        passed = any(opening.overlaps(span) for opening in openings)
        was_shown = any(belt.start <= span.start and span.end <= belt.end for belt in self._delivered)
        in_time = [verdict for verdict in heard if _in_time(verdict, deadline)]
        shown = self._motion.time_at(self._machine.shown_at_mm(span))
        return Fate(
            placement,
            truth,
            passed,
            unproven=passed and (truth is Truth.CANARY or not was_shown or len(passes) != 1),
            late=all(verdict.code is Code.LATE for verdict in in_time),
            latency_s=heard[0].time - shown if heard else None,
            judged=next((one for one in in_time if own and one.code in (Code.PASS, Code.DEFECT)), None),
        )

    def report(self) -> dict[str, Any]:
        fates = self.fates
        latencies = [1000 * fate.latency_s for fate in fates if fate.latency_s is not None]
        percentiles = np.percentile(latencies, (50, 99, 100)).round(1).tolist() if latencies else [None] * 3
        return {
            "fed": len(fates),
            "passed": sum(fate.passed for fate in fates),
            "ejected": sum(not fate.passed for fate in fates),
            "fed_good": sum(fate.truth is Truth.GOOD for fate in fates),
            "fed_defective": sum(fate.truth is Truth.DEFECTIVE for fate in fates),
            "escapes": sum(fate.truth is Truth.DEFECTIVE and fate.passed for fate in fates),
            "false_rejects": sum(fate.truth is Truth.GOOD and not fate.passed for fate in fates),
            "unproven_passes": sum(fate.unproven for fate in fates),
            "late": sum(fate.late for fate in fates),
            "latency_ms": dict(zip(("p50", "p99", "max"), percentiles, strict=True)),
            "recovered_s": {fault: self._recovered_s() for fault in sorted(self._script.faults)},
            **({"overload": self._under_overload()} if Fault.OVERLOAD in self._script.faults else {}),
        }

    def _recovered_s(self) -> float | None:
        ended = self._script.faults_end
        calm_mm = self._motion.travel_at(ended)
        at_gate = (fate.placement.span.start + self._machine.gate_mm for fate in self.fates if fate.passed)
        return next((round(self._motion.time_at(mm) - ended, 2) for mm in at_gate if mm >= calm_mm), None)

    def _under_overload(self) -> dict[str, int]:
        """While it lasted: how many the slowed engine could score, and how many were judged in time."""
        begins, ends = map(self._motion.travel_at, (self._script.faults_begin, self._script.faults_end))
        fed = sum(begins <= self._machine.shown_at_mm(fate.placement.span) < ends for fate in self.fates)
        heard = (fate.judged.time for fate in self.fates if fate.judged)
        judged = sum(self._script.strikes(Fault.OVERLOAD, time) for time in heard)
        return {"could_score": round(OVERLOAD_SHARE * fed), "judged_in_time": judged}


def _in_time(verdict: VerdictHeard, deadline: float) -> bool:
    return verdict.timely and verdict.time <= deadline


def _misfit_mm(window: Span, span: Span) -> float:
    return max(abs(window.start + LEAD_MM - span.start), abs(window.end - span.end))


def _extend(spans: list[Span], more: Span) -> None:
    if spans and spans[-1].overlaps(more):
        spans[-1] = spans[-1].joined(more)
    else:
        spans.append(more)
