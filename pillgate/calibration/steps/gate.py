"""The gate step: how far the gate is from the camera, measured with tablets and the gate's sensor."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pillgate.calibration.guide import Arrangement, Check, Findings, Plot, Refused, at_most
from pillgate.calibration.session import CalibrationSession
from pillgate.calibration.steps.lanes import feed
from pillgate.core.time import Moment
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import Floats
from pillgate.plc.commissioning import CounterLog, CounterReading

TABLETS, MOST_TABLETS = 20, 60
MATCHED = 0.85  # a beam may miss a tablet, or take two for one
NEAREST_MM, FURTHEST_MM = 10, 2000
SCATTER_MM = 1.0  # a beam meets a round tablet off its foremost point
NO_SENSOR = (
    "The PLC sensed {} of the {} tablets. Check the gate's sensors and their inputs; "
    "with none, measure gate.distance_mm with a tape, and leave this step out."
)


@dataclass(frozen=True)
class Distance:
    each_mm: Floats  # by each tablet
    timing_doubt_mm: float

    @property
    def mm(self) -> float:
        return float(self.each_mm.mean())

    @property
    def doubt_mm(self) -> float:
        """The whole of what the delays leave open, and two standard errors."""
        return self.timing_doubt_mm + 2 * float(self.each_mm.std(ddof=1) / np.sqrt(len(self.each_mm)))


def measure_gate(session: CalibrationSession, findings: Findings) -> None:
    if not session.site.has_belt:
        findings.checks.append(Check("Gate distance", None, "none: it is indexed"))
        return
    with session.site.follow_counter() as counter:
        distance = _watch_gate(session, counter)
    view_mm = session.settings.view_mm(session.identity.height)
    found_mm, before = round(distance.mm - view_mm, 1), session.value("gate.distance_mm")
    if not NEAREST_MM <= found_mm <= FURTHEST_MM:
        raise Refused(
            f"The gate is {found_mm:g} mm past the view. Put it {NEAREST_MM} to {FURTHEST_MM} mm past."
        )
    session.set("gate.distance_mm", found_mm)
    advice = "The distance is unsure. Run the belt more slowly, and check that tablets do not slide."
    findings.checks += [
        Check("Gate distance", found_mm, f"{found_mm:.1f} mm; was {before}"),
        at_most("Its doubt", distance.doubt_mm, session.limits.gate_doubt_mm, advice, "{:.1f} mm"),
    ]
    curves = {"tablet": (np.arange(len(distance.each_mm)) + 1, distance.each_mm - view_mm)}
    findings.plots.append(Plot("Distance to the gate", "tablet", "mm", curves, (found_mm,), as_dots=True))


def _fronts(session: CalibrationSession, counter: CounterLog) -> Iterator[list[Moment]]:
    """After each look, when every tablet's front so far crossed the camera's line."""
    fronts: list[Moment] = []
    rows: list[int] = []
    times: list[float] = []
    stretch = None
    for advance, exposed in feed(session, Arrangement.GATE, counter.odometer):
        if advance.stretch != stretch:
            stretch = advance.stretch
            rows, times = [], []
        if not rows or advance.rows > rows[-1]:
            rows.append(advance.rows)
            times.append(exposed.middle)
        # A box has a cell to spare.
        for row in (blob.box.top + CELL_PX for blob in advance.blobs if blob.footage):
            if rows[0] <= row <= rows[-1]:
                earlier = float(np.interp(row, rows, times)) - exposed.middle
                fronts.append(exposed.moved(earlier, earlier))
        yield fronts


def _watch_gate(session: CalibrationSession, counter: CounterLog) -> Distance:
    fronts: list[Moment] = []
    last_mm = 0.0
    tried_at = 0  # how many the gate had sensed at the last try
    refusal = None
    for fronts in _fronts(session, counter):
        session.guide.tell(f"{len(fronts)} tablets seen, of {TABLETS} needed; {counter.sensed} at the gate")
        if len(fronts) < TABLETS:
            last_mm = counter.position_mm
        elif counter.position_mm - last_mm > FURTHEST_MM:
            break
        elif counter.sensed >= max(TABLETS, tried_at + 1):
            tried_at = counter.sensed
            try:
                return distance_of(fronts[:MOST_TABLETS], list(counter.readings))
            except Refused as error:  # the last of them may still be on their way
                refusal = error
    if len(fronts) < TABLETS:
        raise Refused(f"{len(fronts)} tablets went by, and {TABLETS} are needed. Feed more.")
    raise refusal or Refused(NO_SENSOR.format(counter.sensed, len(fronts)))


def distance_of(fronts: list[Moment], readings: list[CounterReading]) -> Distance:
    """The PLC counts over all lanes. The one distance that gives nearly every tablet an arrival is right."""
    times, positions = np.array([(one.read.middle, one.position_mm) for one in readings]).T
    front_times = np.array([front.middle for front in fronts])
    seen_mm = np.interp(front_times, times, positions)
    arrivals = [
        (before.position_mm, after.position_mm)
        for before, after in pairwise(readings)
        for _ in range(after.sensed - before.sensed)
    ]
    sensed_mm = np.sort(np.mean(arrivals, axis=1))
    reach = float(np.median(np.diff(arrivals))) / 2 + SCATTER_MM

    guesses = np.arange(NEAREST_MM, FURTHEST_MM + 100, reach / 3)
    due_mm = guesses[:, None] + seen_mm
    matches = (np.abs(_misses(due_mm, sensed_mm)) <= reach).sum(axis=1)
    fits = guesses[(matches >= TABLETS) & (matches >= MATCHED * (due_mm <= positions[-1]).sum(axis=1))]
    if not len(fits):
        raise Refused(
            "What the gate sensed does not match what the camera saw. Check that tablets do not slide."
        )
    if np.ptp(fits) > 4 * reach:
        raise Refused(
            "The tablets could be taken for one another. Run slower, and feed at wider, uneven gaps."
        )
    best = float(fits.mean())
    for _ in range(3):
        misses = _misses(best + seen_mm, sensed_mm)
        each = best + misses[np.abs(misses) <= reach]
        best = float(each.mean())

    speed_mm_s = 10 * np.median(np.interp(front_times + 0.1, times, positions) - seen_mm)
    unsure_s = np.median([one.length for one in fronts]) + np.median([one.read.length for one in readings])
    return Distance(each, float(speed_mm_s * unsure_s / 2))


def _misses(due_mm: Floats, sensed_mm: Floats) -> Floats:
    """From where each tablet is due, to the nearest arrival."""
    nearest = np.searchsorted((sensed_mm[1:] + sensed_mm[:-1]) / 2, due_mm)
    misses: Floats = sensed_mm[nearest] - due_mm
    return misses
