"""The steps that measure with tablets on the running belt: where the lanes lie, and how far the gate is."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pillgate.acquisition.blobs import Advance, Box, Lanes
from pillgate.acquisition.frame_processor import FrameProcessor, Scene
from pillgate.calibration.guide import FROM_LEFT, Arrangement, Check, Findings, Plot, Refused, at_most
from pillgate.calibration.session import CalibrationSession
from pillgate.core.position import Odometer
from pillgate.core.time import Moment
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import Floats
from pillgate.plc.commissioning import CounterLog, CounterReading

FEEDING_S = 180
WARM_UP_S = 10

PER_LANE, MOST_PER_LANE = 3, 30
UNEQUAL = 0.2  # of a lane
SURE = 3  # standard errors

TABLETS, MOST_TABLETS = 20, 60
MATCHED = 0.85  # a beam may miss a tablet, or take two for one
NEAREST_MM, FURTHEST_MM = 10, 2000
SCATTER_MM = 1.0  # a beam meets a round tablet off its foremost point
NO_SENSOR = (
    "The PLC sensed {} of the {} tablets. Check the gate's sensors and their inputs; "
    "with none, measure gate.distance_mm with a tape, and leave this step out."
)


def _feed(
    session: CalibrationSession, setup: Arrangement, odometer: Odometer
) -> Iterator[tuple[Advance, Moment]]:
    """Each look at the belt and when it was taken, until the time is up."""
    if session.field is None:
        raise Refused("Tablets cannot be found without a flat field. Run the flat step first.")
    session.ask(setup)
    camera, min_contrast = session.identity, session.min_contrast(session.field.min_contrast)
    scene = Scene(camera, session.field.unpacked(camera), min_contrast, session.dust_px)
    processor = FrameProcessor(session.settings, scene, session.site.max_speed_mm_s, odometer)
    began = None
    is_watching = False
    for frame in session.frames():
        began = frame.arrival.latest if began is None else began
        if look := processor.see(frame):
            if not is_watching:  # the camera's clock takes a second to fit
                session.guide.watching()
            is_watching = True
            yield look
        if frame.arrival.latest - began > (FEEDING_S if is_watching else WARM_UP_S):
            return


def measure_lanes(session: CalibrationSession, findings: Findings) -> None:
    count, mm_per_px, width = session.site.lanes, session.settings.mm_per_px, session.identity.width
    if count == 1:
        findings.checks.append(Check("Lanes", 1, "one, the whole view"))
        return
    groups = _watch_lanes(session, count)
    left, right = session.value("belt.lanes_from_px"), session.value("belt.lanes_to_px")
    lanes = _fit_lanes(groups, Lanes(count, int(left or 0), int(right or width)))
    if (lanes.left, lanes.right) != (left or 0, right or width):
        session.set("belt.lanes_from_px", lanes.left)
        session.set("belt.lanes_to_px", lanes.right)

    edges = np.linspace(lanes.left, lanes.right, count + 1).tolist()
    crossing = sum(
        box.left < edges[lane] or box.right > edges[lane + 1]
        for lane, group in enumerate(groups)
        for box in group
    )
    cure = "Tablets reach over their lanes' edges, and would be rejected. Set the guides, or feed more."
    advice = cure if crossing else ""
    findings.checks += [
        Check("First edge", lanes.left * mm_per_px, f"{lanes.left * mm_per_px:.1f} mm from the left"),
        Check("Lane width", lanes.px_per_lane * mm_per_px, f"{lanes.px_per_lane * mm_per_px:.2f} mm"),
        Check("Over an edge", crossing, f"{crossing} tablets", "none", not crossing, advice),
    ]
    boxes = [box for group in groups for box in group]
    numbers = np.repeat(np.arange(count), list(map(len, groups)))
    lefts, rights = np.array([(box.left, box.right) for box in boxes]).T * mm_per_px
    curves = {"left": (numbers, lefts), "right": (numbers, rights)}
    edges_mm = tuple(edge * mm_per_px for edge in edges)
    title = "Tablets' sides, and the lanes' edges"
    findings.plots.append(Plot(title, "lane", FROM_LEFT, curves, edges_mm, as_dots=True))


def _watch_lanes(session: CalibrationSession, count: int) -> list[list[Box]]:
    boxes: list[Box] = []
    with session.site.follow_counter() if session.settings.overlaps else nullcontext(CounterLog()) as counter:
        for advance, _ in _feed(session, Arrangement.LANES, counter.odometer):
            boxes += [blob.box for blob in advance.blobs if blob.footage]
            groups = _in_lanes(boxes)
            filled = sum(len(group) >= PER_LANE for group in groups)
            session.guide.tell(f"{len(boxes)} tablets seen; {filled} of {count} lanes have enough")
            if filled == count == len(groups):
                return groups
            if filled > count:
                raise Refused(f"Tablets came in {len(groups)} lanes. Correct belt.lanes, which is {count}.")
            if len(boxes) > MOST_PER_LANE * count:
                break
    raise Refused(
        f"Tablets came in {len(_in_lanes(boxes))} lanes, and {PER_LANE} are needed in each of {count}. "
        "Feed every lane, keep tablets within their lanes, and check belt.lanes."
    )


def _in_lanes(boxes: list[Box]) -> list[list[Box]]:
    """Lanes are parted by columns that no tablet has touched."""
    groups: list[list[Box]] = []
    for box in sorted(boxes, key=lambda box: box.left):
        if not groups or box.left >= max(other.right for other in groups[-1]):
            groups.append([])
        groups[-1].append(box)
    return groups


def _fit_lanes(groups: list[list[Box]], present: Lanes) -> Lanes:
    """Equal lanes through the tablets' middles. They sway, so the present edges stay unless surely wrong."""
    numbers = np.repeat(np.arange(len(groups)), list(map(len, groups))) + 0.5
    middles = np.array([(box.left + box.right) / 2 for group in groups for box in group])
    (pitch, left), covariance = np.polyfit(numbers, middles, 1, cov=True)
    if np.abs(middles - left - pitch * numbers).mean() > UNEQUAL * pitch:
        raise Refused("The lanes are not equally wide. Set the guides so that they are.")
    ends = np.array([(0, 1), (len(groups), 1)])
    fitted, errors = ends @ (pitch, left), np.sqrt(np.diag(ends @ covariance @ ends.T))
    if (np.abs(fitted - (present.left, present.right)) <= SURE * errors).all():
        return present
    return Lanes(len(groups), round(fitted[0]), round(fitted[1]))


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
    for advance, exposed in _feed(session, Arrangement.GATE, counter.odometer):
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
