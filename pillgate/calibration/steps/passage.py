"""How far tablets ride from a camera to the next thing that notices them: a gate's sensor, or a camera."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pillgate.acquisition.blobs import Advance, Lanes
from pillgate.calibration.guide import Check, Findings, Plot, Refused, at_most
from pillgate.calibration.session import CalibrationSession, Front
from pillgate.core.time import Moment
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import Floats
from pillgate.plc.commissioning import CounterLog, CounterReading

TABLETS, MOST_TABLETS = 20, 60
RIVAL_TABLETS = 10  # a longer distance has had time for fewer, and must not be overlooked for that
MATCHED = 0.85  # a beam may miss a tablet, or take two for one
FURTHEST_MM = 2000
SCATTER_MM = 1.0  # a beam meets a round tablet off its foremost point
LANE_STEP_MM = 1e9  # so that no tablet is matched with an arrival in another lane
ALIKE = "The tablets could be taken for one another. Run slower, and feed at wider, uneven gaps."


class Unmatched(Refused):
    """More tablets may still settle it."""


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

    def moved(self, mm: float) -> "Distance":
        return Distance(self.each_mm + mm, self.timing_doubt_mm)


def fronts_in(looks: Iterable[tuple[Advance, Moment]], lanes: Lanes) -> Iterator[list[Front]]:
    """Those that each look adds."""
    rows: list[int] = []
    times: list[float] = []
    stretch = None
    for advance, exposed in looks:
        if advance.stretch != stretch:
            stretch = advance.stretch
            rows, times = [], []
        if not rows or advance.rows > rows[-1]:
            rows.append(advance.rows)
            times.append(exposed.middle)
        fronts = []
        for box in (blob.box for blob in advance.blobs if blob.footage):
            row = box.top + CELL_PX  # a box has a cell to spare
            if rows[0] <= row <= rows[-1]:
                earlier = float(np.interp(row, rows, times)) - exposed.middle
                fronts.append(Front(exposed.moved(earlier, earlier), lanes.of_middle(box)))
        yield fronts


class CounterTrace:
    """Where the belt was at each time."""

    def __init__(self, readings: Sequence[CounterReading]) -> None:
        self._times, self._positions = np.array([(one.read.middle, one.position_mm) for one in readings]).T
        self.last_mm = float(self._positions[-1])

    def mm_at(self, fronts: Sequence[Front], later_s: float = 0) -> Floats:
        times = np.array([front.crossed.middle for front in fronts]) + later_s
        positions: Floats = np.interp(times, self._times, self._positions)
        return positions

    def doubt_mm(self, fronts: Sequence[Front], moments: Sequence[Moment]) -> float:
        """Of a distance from these fronts to something that was timed by such moments."""
        speed_mm_s = 10 * np.median(self.mm_at(fronts, 0.1) - self.mm_at(fronts))
        unsure_s = np.median([one.crossed.length for one in fronts]) + np.median(
            [one.length for one in moments]
        )
        return float(speed_mm_s * unsure_s / 2)


class Arrivals:
    """Where the belt was as each tablet arrived, and between which positions that would have been noticed."""

    def __init__(
        self, at_mm: Floats, reach_mm: float, watched_mm: tuple[float, float], lanes: Floats | int = 0
    ) -> None:
        self._sorted = np.sort(at_mm + LANE_STEP_MM * lanes)
        self._reach, self._watched = reach_mm, watched_mm

    def distances(self, seen_mm: Floats, nearest_mm: float, lanes: Floats | int = 0) -> Floats | None:
        """Each tablet's, if there is a distance that gives nearly every one an arrival. Two are refused."""
        reach, in_lanes = self._reach, seen_mm + LANE_STEP_MM * lanes
        guesses = np.arange(nearest_mm, FURTHEST_MM + 100, reach / 3)
        due_mm = guesses[:, None] + seen_mm
        due = ((self._watched[0] <= due_mm) & (due_mm <= self._watched[1])).sum(axis=1)
        matches = (np.abs(self._misses(guesses[:, None] + in_lanes)) <= reach).sum(axis=1)
        fits = matches >= np.maximum(MATCHED * due, RIVAL_TABLETS)
        if not (matches[fits] >= TABLETS).any():
            return None
        if np.ptp(guesses[fits]) > 4 * reach:
            raise Unmatched(ALIKE)
        best = float(guesses[fits].mean())
        for _ in range(3):
            misses = self._misses(best + in_lanes)
            each: Floats = best + misses[np.abs(misses) <= reach]
            best = float(each.mean())
        return each

    def _misses(self, due_mm: Floats) -> Floats:
        """From where each tablet is due, to the nearest arrival."""
        nearest = np.searchsorted((self._sorted[1:] + self._sorted[:-1]) / 2, due_mm)
        misses: Floats = self._sorted[nearest] - due_mm
        return misses


def await_distance(
    counts: Iterable[tuple[int, int]], counter: CounterLog, measure: Callable[[], Distance], too_few: str
) -> Distance:
    """`counts` are the tablets seen and arrived so far. `too_few` is the refusal that has room for both."""
    seen = arrived = tried_at = 0
    last_mm = 0.0
    refusal = None
    for seen, arrived in counts:
        if seen < TABLETS:
            last_mm = counter.position_mm
        elif counter.position_mm - last_mm > FURTHEST_MM:
            break
        elif arrived >= max(TABLETS, tried_at + 1):
            tried_at = arrived
            try:
                return measure()
            except Unmatched as error:  # the last of them may still be on their way
                refusal = error
    if seen < TABLETS:
        raise Refused(f"{seen} tablets went by, and {TABLETS} are needed. Feed more.")
    raise refusal or Refused(too_few.format(seen=seen, arrived=arrived))


def keep_distance(
    session: CalibrationSession, findings: Findings, distance: Distance, name: str, title: str
) -> None:
    key = session.site.distance_key
    found_mm, before = round(distance.mm, 1), session.value(key)
    session.set(key, found_mm)
    advice = "The distance is unsure. Run the belt more slowly, and check that tablets do not slide."
    findings.checks += [
        Check(name, found_mm, f"{found_mm:.1f} mm; was {before}"),
        at_most("Its doubt", distance.doubt_mm, session.limits.gate_doubt_mm, advice, "{:.1f} mm"),
    ]
    curves = {"tablet": (np.arange(len(distance.each_mm)) + 1, distance.each_mm)}
    findings.plots.append(Plot(title, "tablet", "mm", curves, (found_mm,), as_dots=True))
