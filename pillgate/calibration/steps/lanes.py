"""The lanes step: where the lanes lie, from the tablets that run down them."""

from contextlib import nullcontext

import numpy as np

from pillgate.acquisition.blobs import Box, Lanes
from pillgate.calibration.guide import Arrangement, Check, Findings, Plot, Refused
from pillgate.calibration.session import CalibrationSession, feed
from pillgate.plc.commissioning import CounterLog

PER_LANE, MOST_PER_LANE = 3, 30
UNEQUAL = 0.2  # of a lane
SURE = 3  # standard errors


def measure_lanes(session: CalibrationSession, findings: Findings) -> None:
    count, mm_per_px, width = session.site.lanes, session.settings.mm_per_px, session.identity.width
    if count == 1:
        findings.checks.append(Check("Lanes", 1, "one, the whole view"))
        return
    groups = _watch(session, count)
    left, right = session.value("belt.lanes_from_px"), session.value("belt.lanes_to_px")
    lanes = fit_lanes(groups, Lanes(count, int(left or 0), int(right or width)))
    if (lanes.left, lanes.right) != (left or 0, right or width):
        session.set("belt.lanes_from_px", lanes.left)
        session.set("belt.lanes_to_px", lanes.right)

    edges = np.linspace(lanes.left, lanes.right, count + 1).tolist()
    crossing = sum(
        box.left < edges[lane] or box.right > edges[lane + 1]
        for lane, group in enumerate(groups)
        for box in group
    )
    advice = "Tablets reach over their lanes' edges, and would be rejected. Set the guides, or feed more."
    findings.checks += [
        Check("First edge", lanes.left * mm_per_px, f"{lanes.left * mm_per_px:.1f} mm from the left"),
        Check("Lane width", lanes.px_per_lane * mm_per_px, f"{lanes.px_per_lane * mm_per_px:.2f} mm"),
        Check("Over an edge", crossing, f"{crossing} tablets", "none", not crossing, advice * bool(crossing)),
    ]
    boxes = [box for group in groups for box in group]
    numbers = np.repeat(np.arange(count), list(map(len, groups)))
    curves = {
        side: (numbers, np.array([getattr(box, side) for box in boxes]) * mm_per_px)
        for side in ("left", "right")
    }
    plot = Plot(
        "Tablets' sides, and the lanes' edges",
        "lane",
        "mm from the left",
        curves,
        tuple(edge * mm_per_px for edge in edges),
        True,
    )
    findings.plots.append(plot)


def _watch(session: CalibrationSession, count: int) -> list[list[Box]]:
    boxes: list[Box] = []
    with session.site.follow_counter() if session.settings.overlaps else nullcontext(CounterLog()) as counter:
        for advance, _ in feed(session, Arrangement.LANES, counter.odometer):
            boxes += [blob.box for blob in advance.blobs if blob.patch is not None]
            groups = in_lanes(boxes)
            filled = sum(len(group) >= PER_LANE for group in groups)
            session.guide.tell(f"{len(boxes)} tablets seen; {filled} of {count} lanes have enough")
            if filled == count == len(groups):
                return groups
            if filled > count:
                raise Refused(f"Tablets came in {len(groups)} lanes. Correct belt.lanes, which is {count}.")
            if len(boxes) > MOST_PER_LANE * count:
                break
    raise Refused(
        f"Tablets came in {len(in_lanes(boxes))} lanes, and {PER_LANE} are needed in each of {count}. "
        "Feed every lane, keep tablets within their lanes, and check belt.lanes."
    )


def in_lanes(boxes: list[Box]) -> list[list[Box]]:
    """Lanes are parted by columns that no tablet has touched."""
    groups: list[list[Box]] = []
    for box in sorted(boxes, key=lambda box: box.left):
        if not groups or box.left >= max(other.right for other in groups[-1]):
            groups.append([])
        groups[-1].append(box)
    return groups


def fit_lanes(groups: list[list[Box]], present: Lanes) -> Lanes:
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
