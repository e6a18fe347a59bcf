"""The gate step: how far the gate is from the first camera, measured with tablets and the gate's sensor."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from pillgate.calibration.guide import Arrangement, Check, Findings, Refused
from pillgate.calibration.session import CalibrationSession, Front
from pillgate.calibration.steps.lanes import feed
from pillgate.calibration.steps.passage import (
    FURTHEST_MM,
    MOST_TABLETS,
    SCATTER_MM,
    TABLETS,
    Arrivals,
    CounterTrace,
    Distance,
    Unmatched,
    await_distance,
    fronts_in,
    keep_distance,
)
from pillgate.config.gate import NEAREST_GATE_MM
from pillgate.plc.commissioning import CounterLog, CounterReading

NO_SENSOR = (
    "The PLC sensed {arrived} of the {seen} tablets. Check the gate's sensors and their inputs; "
    "with none, measure gate.distance_mm with a tape, and leave this step out."
)


def measure_gate(session: CalibrationSession, findings: Findings) -> None:
    if not session.site.has_belt:
        findings.checks.append(Check("Gate distance", None, "none: it is indexed"))
        return
    with session.site.follow_counter() as counter:
        distance = _watch_gate(session, counter).moved(-session.view_mm)
    if not NEAREST_GATE_MM <= (found_mm := round(distance.mm, 1)) <= FURTHEST_MM:
        raise Refused(
            f"The gate is {found_mm:g} mm past the view. Put it {NEAREST_GATE_MM} to {FURTHEST_MM} mm past."
        )
    keep_distance(session, findings, distance, "Gate distance", "Distance to the gate")


def _watch_gate(session: CalibrationSession, counter: CounterLog) -> Distance:
    fronts: list[Front] = []

    def counts() -> Iterator[tuple[int, int]]:
        for new in fronts_in(feed(session, Arrangement.GATE, counter.odometer), session.lanes):
            fronts.extend(new)
            session.guide.tell(
                f"{len(fronts)} tablets seen, of {TABLETS} needed; {counter.sensed} at the gate"
            )
            yield len(fronts), counter.sensed

    return await_distance(
        counts(), counter, lambda: distance_of(fronts[:MOST_TABLETS], list(counter.readings)), NO_SENSOR
    )


def distance_of(fronts: list[Front], readings: list[CounterReading]) -> Distance:
    """The PLC counts over all lanes."""
    trace = CounterTrace(readings)
    sensed = [
        (before.position_mm, after.position_mm)
        for before, after in pairwise(readings)
        for _ in range(after.sensed - before.sensed)
    ]
    reach_mm = float(np.median(np.diff(sensed))) / 2 + SCATTER_MM
    arrivals = Arrivals(np.mean(sensed, axis=1), reach_mm, (-math.inf, trace.last_mm))
    each_mm = arrivals.distances(trace.mm_at(fronts), NEAREST_GATE_MM)
    if each_mm is None:
        raise Unmatched(
            "What the gate sensed does not match what the camera saw. Check that tablets do not slide."
        )
    return Distance(each_mm, trace.doubt_mm(fronts, [one.read for one in readings]))
