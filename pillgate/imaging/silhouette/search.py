"""Finds roughly where a silhouette lies, by trying every pose against the edges of a coarse view."""

import math

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pillgate.imaging.background import Shading
from pillgate.imaging.pixels import Floats
from pillgate.imaging.segmentation import Contour
from pillgate.imaging.silhouette.evidence import rim_evidence
from pillgate.imaging.silhouette.model import Pose, Shape
from pillgate.imaging.silhouette.path import SURE_STEP

PROBES = 32  # points of the silhouette
DIRECTIONS = 12
LEAST_REACH_CELLS = 2
TIP_STEP_CELLS = 1.5  # how far the tip moves from one angle to the next
SLENDER_RATIO = 1.4
SAME_AREA_SHARE = 0.4  # a slender blob within this of a tablet's area shows the tablet's axis,
AXIS_DOUBT = np.radians(16)  # to within this

_turns = np.linspace(0, 2 * np.pi, DIRECTIONS, endpoint=False)
_INWARD = -np.column_stack([np.cos(_turns), np.sin(_turns)]).astype(np.float32)


class PoseSearch:
    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        count = max(1, round(shape.period * shape.radius / (TIP_STEP_CELLS * shape.cell_px)))
        self._angles = np.linspace(0, shape.period, count, endpoint=False)
        probes = np.linspace(0, len(shape.points), PROBES, endpoint=False).astype(int)
        turns = np.exp(1j * self._angles)[:, None]
        points, normals = (turns * (values[probes] @ (1, 1j)) for values in (shape.points, shape.normals))
        self._radius = int(np.ceil(shape.radius / shape.cell_px))
        self._columns, self._rows = (
            np.rint(values / shape.cell_px).astype(int) + self._radius
            for values in (points.real, points.imag)
        )
        self._directions = np.rint(np.angle(normals) * DIRECTIONS / (2 * np.pi)).astype(int) % DIRECTIONS

    def near(self, blob: Contour, view: Shading) -> Pose:
        """`blob` may be a part of the tablet, or hold its shadow too."""
        shape, cell = self._shape, self._shape.cell_px
        axis = math.radians(blob.axis_deg)
        length, width = shape.sides.tolist()
        slender = length > SLENDER_RATIO * width
        is_same_size = max(abs(length - blob.length), abs(width - blob.width)) < 1.5 * cell
        misfit = min(1, abs(blob.area / shape.area - 1))
        if is_same_size and misfit < 0.1 and (shape.period == 0 or (slender and shape.period == np.pi)):
            return Pose(*blob.centre, axis)
        doubt = AXIS_DOUBT if slender and misfit < SAME_AREA_SHARE else np.pi
        tried = np.flatnonzero(np.abs((self._angles - axis + np.pi / 2) % np.pi - np.pi / 2) <= doubt)

        reach = LEAST_REACH_CELLS + round(misfit * self._radius)
        column, row = (int(place / cell) for place in blob.centre)
        side = 2 * (reach + self._radius) + 1
        evidence = _evidence(view, column, row, side)
        # With the rows laid end to end, one probe at all its places is one run of bytes.
        runs = sliding_window_view(evidence.ravel(), 2 * reach * (side + 1) + 1)
        starts = (self._directions[tried] * side + self._rows[tried]) * side + self._columns[tried]
        sums = np.zeros((len(tried), (2 * reach + 1) * side), np.uint16)
        runs[starts].sum(axis=1, dtype=np.uint16, out=sums[:, : runs.shape[1]])
        scores = sums.reshape(len(tried), -1, side)[..., : 2 * reach + 1]
        best, down, across = np.unravel_index(scores.argmax(), scores.shape)
        x, y = (cell * (place - reach + 0.5) - 0.5 for place in (column + across, row + down))
        return Pose(float(x), float(y), float(self._angles[tried[best]]))


def _evidence(view: Shading, column: int, row: int, side: int) -> Floats:
    """Directions x cells of a square round this one: the evidence of a rim that faces that way."""

    def inward_steps(plane: Floats) -> Floats:
        window = cv2.getRectSubPix(plane, (side, side), (column, row))
        slopes = [cv2.Sobel(window, -1, *order, scale=1 / 4).ravel() for order in ((1, 0), (0, 1))]
        steps: Floats = _INWARD @ np.stack(slopes)
        return steps

    # By its root, a faint half of the rim counts nearly as much as a strong one.
    evidence = np.minimum(rim_evidence(*map(inward_steps, view)), 2 * SURE_STEP)
    return cv2.convertScaleAbs(cv2.sqrt(evidence), alpha=24)
