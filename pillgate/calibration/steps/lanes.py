"""The lanes step: where the lanes lie, measured with tablets on the running belt."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from pillgate.acquisition.blobs import Advance, Box, Lanes
from pillgate.acquisition.frame_processor import FrameProcessor
from pillgate.calibration.guide import FROM_LEFT, Arrangement, Check, Findings, Plot, Refused
from pillgate.calibration.session import CalibrationSession
from pillgate.calibration.steps.belt import scene_for
from pillgate.core.position import Odometer
from pillgate.core.time import Moment
from pillgate.plc.commissioning import CounterLog

FEEDING_S = 180
WARM_UP_S = 10

PER_LANE, MOST_PER_LANE = 3, 30
UNEQUAL = 0.2  # of a lane
SURE = 3  # standard errors


def feed(
    session: CalibrationSession, setup: Arrangement, odometer: Odometer
) -> Iterator[tuple[Advance, Moment]]:
    """Each look at the belt and when it was taken, until the time is up."""
    if session.field is None:
        raise Refused("Tablets cannot be found without a flat field. Run the flat step first.")
    session.ask(setup)
    scene = scene_for(session, session.field.unpacked(session.identity), session.field.min_contrast)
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
    count, mm_per_px = session.site.lanes, session.settings.mm_per_px
    if count == 1:
        findings.checks.append(Check("Lanes", 1, "one, the whole view"))
        return
    groups = _watch_lanes(session, count)
    lanes = _fit_lanes(groups, session.lanes)
    if lanes != session.lanes:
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
        for advance, _ in feed(session, Arrangement.LANES, counter.odometer):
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
    return replace(present, left=round(fitted[0]), right=round(fitted[1]))
