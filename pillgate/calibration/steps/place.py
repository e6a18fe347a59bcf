"""The place step: how far a later camera is from the first, measured with tablets that go by both."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from pillgate.acquisition.blobs import Lanes
from pillgate.acquisition.camera import Frame
from pillgate.acquisition.frame_processor import FrameProcessor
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
from pillgate.core.time import LONG_AGO
from pillgate.imaging.pixels import Floats
from pillgate.plc.commissioning import CounterLog, CounterReading

EARLIEST_MM = -100  # the least `camera.at_mm`: opposite a longer view, a short one ends first
UNSEEN = (
    "This camera saw {arrived} of the first camera's {seen} tablets. "
    "Check that it sees every lane, and that `pillgate camera grab` loses no frames."
)
OTHER_WAY = (
    "This camera's lanes run the other way than configured. If its picture is a mirror image, correct its "
    "`mirrored`. If it is only turned round, set its own `lane_order`."
)
NO_WAY = "These tablets do not show which way the lanes run. Feed the outer lanes too, one tablet at a time."
OTHER_LANES = (
    "Tablets reach this camera in other lanes than they had at the first. "
    "Check the guides between them, and run `pillgate calibrate lanes`."
)
SLIDING = (
    "What this camera saw does not match what the first saw. "
    "Check that tablets do not slide or roll between them, and that neither loses frames."
)


def measure_place(session: CalibrationSession, findings: Findings) -> None:
    site = session.site
    if not site.has_belt:
        findings.checks.append(Check("Place", None, "none: it is indexed"))
        return
    assert site.watch_first
    with site.follow_counter() as counter, site.watch_first(counter) as first:
        distance = _watch_both(session, counter, first.fronts).moved(session.view_mm - first.view_mm)
    found_mm = round(distance.mm, 1)
    if found_mm < EARLIEST_MM:
        raise Refused(
            f"The belt meets this camera {-found_mm:g} mm before the first. "
            "List `cameras` in the order in which it meets them."
        )
    if found_mm > first.to_gate_mm - NEAREST_GATE_MM:
        raise Refused(
            f"This camera is {found_mm:g} mm past the first, and the gate only {first.to_gate_mm:g} mm. "
            "Run `pillgate calibrate gate`, or move the camera."
        )
    keep_distance(session, findings, distance, "Place", "Distance from the first camera")


def fronts_seen(lanes: Lanes, processor: FrameProcessor, frames: Iterable[Frame]) -> Iterator[list[Front]]:
    """The first camera's part."""
    return fronts_in(filter(None, map(processor.see, frames)), lanes)


def _watch_both(
    session: CalibrationSession, counter: CounterLog, first_fronts: Callable[[], list[Front]]
) -> Distance:
    seen: list[Front] = []
    arrived: list[Front] = []

    def counts() -> Iterator[tuple[int, int]]:
        began = None
        for new in fronts_in(feed(session, Arrangement.PLACE, counter.odometer), session.lanes):
            # The first camera was watching while the person was still being asked.
            began = began or (counter.readings[-1].read.middle if counter.readings else LONG_AGO)
            seen[:] = [front for front in first_fronts() if front.crossed.middle >= began]
            arrived.extend(new)
            session.guide.tell(
                f"{len(seen)} tablets at the first camera, of {TABLETS} needed; {len(arrived)} here"
            )
            yield len(seen), len(arrived)

    def measure() -> Distance:
        return place_of(seen[:MOST_TABLETS], arrived, list(counter.readings), session.site.lanes)

    return await_distance(counts(), counter, measure, UNSEEN)


def place_of(seen: list[Front], arrived: list[Front], readings: list[CounterReading], lanes: int) -> Distance:
    """From the first camera's line to this one's. It is sought both ways, in case they are listed wrongly."""
    trace = CounterTrace(readings)
    seen_mm, arrived_mm = trace.mm_at(seen), trace.mm_at(arrived)
    seen_lanes, arrived_lanes = (np.array([front.lane for front in fronts]) for fronts in (seen, arrived))
    doubt_mm = trace.doubt_mm(seen, [front.crossed for front in arrived])
    reach_mm = SCATTER_MM + doubt_mm
    watched_mm = arrived_mm.min() - reach_mm, arrived_mm.max() + reach_mm

    def distances(before: Floats | int, here: Floats | int) -> Floats | None:
        return Arrivals(arrived_mm, reach_mm, watched_mm, here).distances(seen_mm, -FURTHEST_MM, before)

    each_mm = distances(seen_lanes, arrived_lanes)
    if lanes > 1 and distances(seen_lanes, lanes - 1 - arrived_lanes) is not None:
        raise Refused(OTHER_WAY) if each_mm is None else Unmatched(NO_WAY)
    if each_mm is None:
        raise Unmatched(SLIDING if distances(0, 0) is None else OTHER_LANES)
    return Distance(each_mm, doubt_mm)
