"""Counts what reached each bin, from what the rig's own parts saw. It never asks the daemon.

Doubt counts against the daemon both ways. A bad object that may be in the good bin is in it, and a good
tablet that may not be is lost.
"""

import math
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import takewhile
from typing import Any

import numpy as np

from pillgate.core.position import Span
from pillgate.core.time import HostTime
from pillgate.plc.protocol import Code
from pillgate.rig.cutouts import Truth
from pillgate.rig.faults import CAMERA_FAULTS, OVERLOAD_SHARE, Fault, Script
from pillgate.rig.feeder import Placement
from pillgate.rig.layout import LINE_SCAN, CameraView, Motion

EDGE_MM = 1.0  # of a tablet's ends: a camera may add this much, and a gate that grazes no more does no harm
MEMORY_MM = 200.0


@dataclass(frozen=True)
class Delivered:
    """Belt that a camera handed over."""

    belt: Span
    time: HostTime
    camera: int = 0


@dataclass(frozen=True)
class VerdictHeard:
    lane: int
    code: Code
    window: Span  # on an indexed machine, the pocket
    time: HostTime
    timely: bool  # before its window began, and unless it is a reject, taken


@dataclass(frozen=True)
class GateOpened:
    """Belt that met this lane's gate while it was open or moving, or its jet at less than full blast."""

    lane: int
    belt: Span
    goes_on: bool = False  # the gate has not begun to shut since its last opening


@dataclass(frozen=True)
class JetsBlew:
    at_gate_mm: float
    seconds: float
    share: float  # of the lanes


@dataclass(frozen=True)
class Readiness:
    """The PLC's Ready output has changed."""

    is_ready: bool


@dataclass(frozen=True)
class PoweredUp:
    """The PLC has started, and counts afresh. The records' positions and part numbers are by its counter."""

    time: HostTime
    zero_mm: float  # the travel at which the counter is 0


@dataclass(frozen=True)
class Staged:
    """Every later frame of this camera shows the last staging."""

    camera: int


Observation = Delivered | VerdictHeard | GateOpened | JetsBlew | Readiness | PoweredUp | Staged


class Loss(StrEnum):
    """Why a good tablet is not surely in the good bin."""

    JUDGED_DEFECTIVE = "judged_defective"
    NEIGHBOUR = "neighbour"
    LATE = "late"
    OTHER = "other"


@dataclass(frozen=True)
class Fate:
    placement: Placement
    truth: Truth
    passed: bool  # surely, for a good tablet that is proven; for any other object, possibly
    may_have_passed: bool
    unproven: bool
    late: bool
    latency_s: float | None
    judged: VerdictHeard | None  # what the PLC had in time, unless that was given for lack of proof
    loss: Loss | None
    is_near_reject: bool  # within the gate's reach of an object that was not proven


@dataclass
class _Object:
    placement: Placement
    own: list[VerdictHeard] = field(default_factory=list)
    rejects: list[VerdictHeard] = field(default_factory=list)  # a clump's speaks for all that it touches

    @property
    def span(self) -> Span:
        return self.placement.span


@dataclass
class _Track:
    """One lane."""

    objects: deque[_Object] = field(default_factory=deque)
    openings: deque[Span] = field(default_factory=deque)
    last_reject_mm: float = -math.inf  # its tail


class Referee:
    def __init__(
        self,
        script: Script,
        truths: Sequence[Truth],
        motion: Motion,
        view: CameraView = LINE_SCAN,
        *,
        hears_verdicts: bool = True,
    ) -> None:
        """Where it does not hear the verdicts, it takes an open gate for one."""
        self._truths, self._view, self._line = truths, view, view.line
        self._hears_verdicts = hears_verdicts
        self._coming: deque[_Object] = deque()
        self._tracks = [_Track() for _ in range(view.line.lanes)]
        self._delivered = [deque[Span]() for _ in view.cameras]
        self._feed: Span | None = None
        self.count_anew()
        self.expect(script, motion)

    @property
    def on_belt(self) -> int:
        return len(self._coming)

    def count_anew(self) -> None:
        self.fates: list[Fate] = []  # the counts stand if old ones are deleted
        self._counts = Counter[str]()
        self._fed_s = self._blown_s = 0.0

    def expect(self, script: Script, motion: Motion) -> None:
        """Its objects follow those of earlier scripts."""
        self._script, self._motion = script, motion
        for placement in script.placements:
            self._coming.append(_Object(placement))
            self._tracks[placement.lane].objects.append(self._coming[-1])
            self._feed = placement.span.joined(self._feed or placement.span)

    def note(self, observations: Iterable[Observation]) -> None:
        for observation in observations:
            match observation:
                case Delivered(belt, _, camera):
                    _extend(self._delivered[camera], belt, may_join=True)
                case GateOpened(lane, belt, goes_on):
                    _extend(self._tracks[lane].openings, belt, may_join=goes_on)
                case VerdictHeard(lane, code) if lane < len(self._tracks) and code is not Code.EMPTY:
                    self._assign(observation)
                case JetsBlew(at_gate_mm, seconds, share):
                    if self._feed and self._feed.start <= at_gate_mm <= self._feed.end:
                        self._fed_s += seconds
                        self._blown_s += share * seconds

    def _assign(self, verdict: VerdictHeard) -> None:
        """A window belongs to the one object that it fits best, if it fits that well enough."""
        near = list(self._objects_near(verdict))
        best = min(near, key=lambda one: self._misfit_mm(verdict.window, one.span), default=None)
        if best and self._fits(verdict, best.span):
            best.own.append(verdict)
        if not verdict.code.is_window:
            for one in near:
                if verdict.window.overlaps(one.span):
                    one.rejects.append(verdict)

    def _objects_near(self, verdict: VerdictHeard) -> Iterator[_Object]:
        objects, window = self._tracks[verdict.lane].objects, verdict.window
        beyond = bisect_right(objects, window.end + self._tolerance_mm, key=lambda one: one.span.start)
        backwards = (objects[index] for index in reversed(range(beyond)))
        return takewhile(lambda one: one.span.end >= window.start - self._tolerance_mm, backwards)

    @property
    def _tolerance_mm(self) -> float:
        """The position error that the station is allowed, and what its camera may add to a tablet."""
        return self._view.position_error_mm + EDGE_MM + self._line.belt.shadow.mm

    def _misfit_mm(self, window: Span, span: Span) -> float:
        return abs(window.middle - span.middle) if self._view.is_indexed else abs(window.end - span.end)

    def _fits(self, verdict: VerdictHeard, span: Span) -> bool:
        window, line = verdict.window, self._line
        if self._view.is_indexed:
            return window.overlaps(span)
        early_mm = span.start - line.valve_s * line.top_speed_mm_s - window.start
        spare_mm = line.most_step_mm + self._view.position_error_mm / 2  # by which a window may lead
        # A jet's pass may begin far ahead, over empty belt.
        is_stretched = line.has_jets and verdict.code is Code.PASS
        most_early_mm = math.inf if is_stretched else self._tolerance_mm + spare_mm
        is_in_place = self._misfit_mm(window, span) <= self._tolerance_mm
        return is_in_place and -self._tolerance_mm <= early_mm <= most_early_mm

    def settle(self, known_to_mm: float) -> None:
        """Judges the objects that had left the gate by this travel. All observations up to it must be in."""
        gone_mm = known_to_mm - self._view.gate_mm
        while self._coming and self._coming[0].span.end < gone_mm:
            self._forget(self._coming[0].span.start - MEMORY_MM)
            self.fates.append(self._fate(self._coming.popleft()))
            self._count(self.fates[-1])
        self._forget(min(gone_mm, self._coming[0].span.start if self._coming else gone_mm) - MEMORY_MM)

    def _forget(self, before_mm: float) -> None:
        for spans in (*self._delivered, *(track.openings for track in self._tracks)):
            while spans and spans[0].end < before_mm:
                spans.popleft()

    def _fate(self, one: _Object) -> Fate:
        span, truth = one.span, self._truths[one.placement.cutout]
        track = self._tracks[one.placement.lane]
        track.objects.popleft()
        openings = list(takewhile(lambda opening: opening.start <= span.end, track.openings))
        may_be_in = any(opening.overlaps(span) for opening in openings)
        was_let_by = any(_holds(opening, span, but_for_mm=EDGE_MM) for opening in openings)
        was_shown = all(self._was_shown(one.placement, camera) for camera in self._view.cameras)

        own = self._in_time(one.own, span)
        codes = [verdict.code for verdict in own]
        if not self._hears_verdicts and may_be_in:
            codes = [Code.PASS if was_let_by else Code.NEIGHBOUR]
        was_condemned = truth is Truth.CANARY or Code.DEFECT in codes
        unproven = may_be_in and (was_condemned or not was_shown or not _prove(codes))
        is_surely_in = was_let_by and Code.PASS in codes and not unproven
        heard = one.own or one.rejects
        late = self._hears_verdicts and all(one.code is Code.LATE for one in self._in_time(heard, span))
        shown = self._motion.time_at(self._view.shown_at_mm(span))
        is_near_reject = self._is_near_reject(span, track)
        if not _prove(codes):
            track.last_reject_mm = span.end
        return Fate(
            one.placement,
            truth,
            passed=is_surely_in or unproven or (may_be_in and truth is not Truth.GOOD),
            may_have_passed=may_be_in,
            unproven=unproven,
            late=late,
            latency_s=heard[0].time - shown if heard else None,
            judged=next((verdict for verdict in own if verdict.code in _JUDGEMENTS), None),
            loss=None if is_surely_in or truth is not Truth.GOOD else _loss(codes, late),
            is_near_reject=is_near_reject,
        )

    def _was_shown(self, placement: Placement, camera: CameraView) -> bool:
        span = placement.as_seen(camera).span
        return any(_holds(belt, span) for belt in self._delivered[camera.number])

    def _in_time(self, verdicts: list[VerdictHeard], span: Span) -> list[VerdictHeard]:
        deadline = self._motion.time_at(span.start + self._view.gate_mm) - self._line.valve_s
        return [verdict for verdict in verdicts if verdict.timely and verdict.time <= deadline]

    def _is_near_reject(self, span: Span, track: _Track) -> bool:
        ahead_mm, behind_mm = self._view.reach_mm
        followers = takewhile(lambda one: one.span.start <= span.end + behind_mm, track.objects)
        return span.start - ahead_mm <= track.last_reject_mm or not all(
            _prove([verdict.code for verdict in one.own if verdict.timely]) for one in followers
        )

    def _count(self, fate: Fate) -> None:
        facts = {
            "fed": True,
            "passed": fate.passed,
            "ejected": not fate.passed,
            "fed_good": fate.truth is Truth.GOOD,
            "fed_defective": fate.truth is Truth.DEFECTIVE,
            "escapes": fate.truth is Truth.DEFECTIVE and fate.passed,
            "false_rejects": fate.loss is not None,
            "unproven_passes": fate.unproven,
            "late": fate.late,
            "neighbours_beyond_reach": fate.loss is Loss.NEIGHBOUR and not fate.is_near_reject,
            **{f"lost_{loss}": fate.loss is loss for loss in Loss},
        }
        self._counts.update(name for name, holds in facts.items() if holds)

    def report(self) -> dict[str, Any]:
        latencies = [1000 * fate.latency_s for fate in self.fates if fate.latency_s is not None]
        percentiles = np.percentile(latencies, (50, 99, 100)).round(1).tolist() if latencies else [None] * 3
        counts = self._counts
        good_lost = {loss.value: counts[f"lost_{loss}"] for loss in Loss}
        return {
            **{name: counts[name] for name in _COUNTS},
            "good_lost": good_lost if self._hears_verdicts else None,
            "neighbours_beyond_reach": counts["neighbours_beyond_reach"] if self._hears_verdicts else None,
            "jet_duty": round(self._blown_s / self._fed_s, 4) if self._fed_s else None,
            "latency_ms": dict(zip(("p50", "p99", "max"), percentiles, strict=True)),
            "recovered_s": {fault: self._recovered_s() for fault in sorted(self._script.faults)},
            **({"overload": self._under_overload()} if Fault.OVERLOAD in self._script.faults else {}),
            **self._struck_camera(),
        }

    def _struck_camera(self) -> dict[str, str]:
        name = self._view.cameras[self._script.struck_camera].camera_name
        return {"struck_camera": name} if name and self._script.faults & CAMERA_FAULTS else {}

    def _recovered_s(self) -> float | None:
        ended = self._script.faults_end
        calm_mm = self._motion.travel_at(ended)
        at_gate = (fate.placement.span.start + self._view.gate_mm for fate in self.fates if fate.passed)
        return next((round(self._motion.time_at(mm) - ended, 2) for mm in at_gate if mm >= calm_mm), None)

    def _under_overload(self) -> dict[str, int]:
        """While it lasted: how many the slowed engine could score, and how many were judged in time."""
        begins, ends = map(self._motion.travel_at, (self._script.faults_begin, self._script.faults_end))
        fed = sum(begins <= self._view.shown_at_mm(fate.placement.span) < ends for fate in self.fates)
        heard = (fate.judged.time for fate in self.fates if fate.judged)
        judged = sum(self._script.strikes(Fault.OVERLOAD, time) for time in heard)
        return {"could_score": round(OVERLOAD_SHARE * fed), "judged_in_time": judged}


_JUDGEMENTS = Code.PASS, Code.NEIGHBOUR, Code.DEFECT
_COUNTS = (
    "fed", "passed", "ejected", "fed_good", "fed_defective",
    "escapes", "false_rejects", "unproven_passes", "late",
)  # fmt: skip


def _prove(codes: list[Code]) -> bool:
    """Whether an object's own verdicts call it good. Of two passes, one was another's."""
    passes = codes.count(Code.PASS)
    return passes == 1 or (passes == 0 and Code.NEIGHBOUR in codes)


def _loss(codes: list[Code], late: bool) -> Loss:
    if Code.DEFECT in codes:
        return Loss.JUDGED_DEFECTIVE
    if Code.NEIGHBOUR in codes and Code.PASS not in codes:
        return Loss.NEIGHBOUR
    return Loss.LATE if late else Loss.OTHER


def _holds(outer: Span, inner: Span, but_for_mm: float = 0) -> bool:
    return outer.start <= inner.start + but_for_mm and inner.end - but_for_mm <= outer.end


def _extend(spans: deque[Span], more: Span, *, may_join: bool) -> None:
    if may_join and spans and spans[-1].overlaps(more):
        spans[-1] = spans[-1].joined(more)
    else:
        spans.append(more)
