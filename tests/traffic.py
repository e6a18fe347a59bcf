"""Where tablets lie on the virtual line, and the boxes in which a camera would find them."""

import numpy as np

from pillgate.acquisition.blobs import Box, Lanes
from pillgate.core.position import Span
from pillgate.core.scanning import Scan
from pillgate.rig.cutouts import Truth
from pillgate.rig.feeder import Placement
from pillgate.rig.layout import (
    LANE_MM,
    LANES,
    MM_PER_PX,
    WIDTH_PX,
    CameraView,
)
from pillgate.tracking.part import Place

TRUTHS = list(Truth)
POCKETS = CameraView(Scan.TRIGGERED, pitch_mm=200)


def lying(start_mm, truth=Truth.GOOD, lane=0, length_mm=18.0, off_centre_mm=0.0):
    centre = (lane + 0.5) * LANE_MM + off_centre_mm, start_mm + length_mm / 2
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


def box_of(placement):
    across, span = placement.centre_mm[0], placement.span
    edges = span.start, span.end + MM_PER_PX, across - 4, across + 4
    return Box(*(int(mm / MM_PER_PX) for mm in edges))


def place_of(box):
    return Place(Span(box.top * MM_PER_PX, box.bottom * MM_PER_PX), Lanes(LANES, 0, WIDTH_PX).under(box))
