"""Where tablets lie on the virtual line, and the boxes in which a camera would find them."""

import numpy as np

from pillgate.acquisition.blobs import Box, Lanes
from pillgate.core.position import Span
from pillgate.core.scanning import Scan
from pillgate.rig.cutouts import Truth
from pillgate.rig.description import MM_PER_PX, STANDARD_LINE
from pillgate.rig.feeder import Placement
from pillgate.rig.layout import VIEW_MM, WIDTH_PX, CameraView
from pillgate.tracking.part import Place

LANES = STANDARD_LINE.lanes
LANE_MM = VIEW_MM / LANES
TRUTHS = list(Truth)
POCKETS = CameraView(Scan.TRIGGERED, pitch_mm=200)


def lying(start_mm, truth=Truth.GOOD, lane=0, length_mm=18.0, off_centre_mm=0.0, lanes=LANES):
    centre = (lane + 0.5) * VIEW_MM / lanes + off_centre_mm, start_mm + length_mm / 2
    return Placement(TRUTHS.index(truth), lane, 0.0, centre, Span(start_mm, start_mm + length_mm))


def held(cycle, lane=0, truth=Truth.GOOD, **place):
    return lying(cycle * POCKETS.pitch_mm + 6, truth, lane, **place)


def traffic(seconds, seed=0, gaps_mm=(26, 200), bad_share=0.3):
    rng = np.random.default_rng(seed)
    placements = []
    for lane in range(LANES):
        start = 300 + rng.uniform(0, 50)
        while start < 1000 * seconds:
            truth = TRUTHS[rng.integers(1, 3)] if rng.random() < bad_share else Truth.GOOD
            placements.append(lying(start, truth, lane))
            start += 18 + rng.uniform(*gaps_mm)
    return placements


def stream(line, seconds, seed=0, bad_share=0.02):
    """With the line's own gaps. A tablet at an angle takes less of the belt than its length."""
    rng = np.random.default_rng(seed)
    placements = []
    for lane in range(line.lanes):
        start = 0.5 * line.speed_mm_s + rng.uniform(0, line.tablet_mm)
        while start < line.speed_mm_s * seconds:
            truth = TRUTHS[rng.integers(1, 3)] if rng.random() < bad_share else Truth.GOOD
            length_mm = line.tablet_mm * rng.uniform(0.65, 1)
            placements.append(lying(start, truth, lane, length_mm, lanes=line.lanes))
            start += length_mm + rng.uniform(*line.gap_mm)
    return placements


def box_of(placement):
    across, span = placement.centre_mm[0], placement.span
    edges = span.start, span.end + MM_PER_PX, across - 4, across + 4
    return Box(*(int(mm / MM_PER_PX) for mm in edges))


def place_of(box, lanes=LANES):
    return Place(Span(box.top * MM_PER_PX, box.bottom * MM_PER_PX), Lanes(lanes, 0, WIDTH_PX).under(box))
