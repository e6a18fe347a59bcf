"""Follows a tablet's rim to a fraction of a pixel, on rays across its silhouette.

Going inward, a shadow only gets darker, keeps the belt's hue, and is seldom sharp. So the rim is the sharp
step that a shadow explains least, near where the silhouette expects it.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.imaging.background import Background
from pillgate.imaging.compiled import Bytes3, Doubles1, Doubles2, Indices1, kernel
from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.imaging.silhouette.evidence import (
    AROUND_ROWS,
    BESIDE_PX,
    PLAIN_STEP,
    best_move,
    best_rows,
    edges_at,
    far_prior,
    outermost_evidence,
    peaks_of,
)
from pillgate.imaging.silhouette.model import SAME_COLOUR_LEVELS, Palette, Pose, Shape, along_rays, smoothed

REACH_CELLS, LEAST_REACH_PX = 2.5, 9
PROBES = 48
FAINTEST_STEP = 2  # levels; from there to `PLAIN_STEP`, the belt's texture decides what is seen
NOISE_MARGIN = 2.5
STIFFNESS = 0.5  # keeps a motion that no ray shows at zero

_STEP = np.array([1, 2, 0, -2, -1], np.float32) / 3
_ALONG = np.array([1, 2, 1], np.float32) / 4


@dataclass(frozen=True)
class Rim:
    """Each array but `samples` has an entry for each ray."""

    points: Floats
    evidence: Floats  # levels; less where the rim strays from the silhouette
    seen: Mask  # whether an edge stands out of the belt's texture there
    samples: Picture  # rows outward x rays
    rows: Floats  # where the rim lies in them

    def colours(self, outward_px: int) -> Picture:
        """One row of pixels, this far outside the rim."""
        return _picked(self.samples, self.rows + outward_px)


class Tracer:
    def __init__(self, shape: Shape, palette: Palette, *, is_rough: bool) -> None:
        """A rough silhouette is a first guess, which may be far too large."""
        self._shape, self._palette, self._is_rough = shape, palette, is_rough
        self._reach = max(LEAST_REACH_PX, round(REACH_CELLS * shape.cell_px)) + BESIDE_PX
        self._offsets = np.arange(-self._reach, self._reach + 1, dtype=np.float32)
        self._innermost = max(AROUND_ROWS, self._reach - int(shape.sides[1] / 4))  # rays must not cross
        self._rays = np.arange(len(shape.points))
        (x, y), (across, down) = shape.points.T / shape.radius, shape.normals.T
        # How far each ray's rim moves as the tablet shifts, turns, or is longer or wider.
        motions = across, down, x * down - y * across, x * across, y * down
        self._motions = np.column_stack(motions).astype(float)
        self._probes = np.linspace(0, len(x), PROBES, endpoint=False).astype(int)
        # With no turns to try, there is time for more shifts.
        shifts = shape.cell_px * (np.linspace(-1.2, 1.2, 7) if shape.period else np.linspace(-2.4, 2.4, 13))
        turns = shifts[1::2] if shape.period else [0]
        self._moves = np.stack(np.meshgrid(shifts, shifts, turns, [0], [0]), axis=-1).reshape(-1, 5)
        rows = np.rint(self._moves @ self._motions[self._probes].T).astype(int) + self._reach
        self._moved = rows.clip(0, 2 * self._reach) * len(x) + self._probes

    def trace(self, picture: Picture, background: Background, pose: Pose) -> tuple[Rim, Pose]:
        """Also the pose, made more exact."""
        rotation = pose.rotation
        points = self._shape.points @ rotation + np.array(pose[:2], np.float32)
        normals = self._shape.normals @ rotation
        x, y = along_rays(points, normals, self._offsets)
        samples = cv2.remap(picture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        lift, foreign = background.split(samples)
        lightening, estranging = (cv2.sepFilter2D(plane, -1, _ALONG, _STEP) for plane in (lift, foreign))
        (lift_peaks, lift_edges), (foreign_peaks, foreign_edges) = peaks_of(lightening), peaks_of(estranging)
        evidence = outermost_evidence(foreign, lift_edges, foreign_edges)
        rows, motion = self._path(cv2.sqrt(evidence), foreign_edges, samples)

        heights, outside, exact_rows = edges_at(rows, lift_peaks, foreign_peaks, lightening, estranging)
        seen = _median(heights) > min(max(FAINTEST_STEP, NOISE_MARGIN * _middle(outside)), PLAIN_STEP)
        expected = self._motions @ motion
        offsets = smoothed(expected + _median(seen * (exact_rows - self._reach - expected)), 3)
        strain = (offsets - self._motions[:, :3] @ motion[:3]) / self._shape.cell_px
        fitting = evidence[rows, self._rays] / (1 + 4 * strain * strain)
        rim = Rim(points + offsets[:, None] * normals, fitting, seen, samples, rows)
        x, y = (motion[:2] @ rotation).tolist()
        return rim, Pose(pose.x + x, pose.y + y, pose.angle + motion[2] / self._shape.radius)

    def _path(self, evidence: Floats, foreign_edges: Floats, samples: Picture) -> tuple[Floats, Floats]:
        """The rim's row on each ray, and the motion of the silhouette that comes nearest to it."""
        cell, reach, is_wary = self._shape.cell_px, self._reach, self._palette.is_known
        motion = self._moves[best_move(evidence, self._moved)]
        expected = self._motions @ motion
        [within] = _picked(samples, (expected + reach - BESIDE_PX).astype(int))
        is_chipped = self._palette.distance(within) > 2 * SAME_COLOUR_LEVELS
        far = far_prior(expected, foreign_edges, is_chipped | self._is_rough, cell)
        rows = best_rows(evidence, expected, cell, far, is_wary)
        heights = evidence[rows, self._rays]
        usual = _middle(heights) + 1e-3
        motion = motion + self._fitted(rows - reach - expected, np.minimum(heights / usual, 1) ** 2)
        expected = self._motions @ motion
        # A bright grain beside a dim rim must count for little more than a rim does.
        rows = best_rows(np.minimum(evidence, usual + evidence / 8), expected, cell / 2, far, is_wary)
        rows = np.rint(expected + _median(rows - reach - expected)).astype(int) + reach
        return np.minimum(np.maximum(rows, self._innermost), 2 * reach - AROUND_ROWS), motion

    def _fitted(self, errors: Floats, weights: Floats) -> Floats:
        """Least squares, twice, with less weight on rays that fit badly: a chip must not move the rest."""
        change: Floats = np.zeros(5)
        for slack_px in self._shape.cell_px, self._shape.cell_px / 4:
            change = cv2.solve(*_normal_equations(self._motions, errors, weights, change, slack_px))[1][:, 0]
        return change


@kernel
def _normal_equations(
    motions: Doubles2, errors: Doubles1, weights: Doubles1, change: Doubles1, slack_px: float
) -> tuple[Floats, Floats]:
    matrix, vector = np.zeros((5, 5)), np.zeros((5, 1))
    for ray in range(len(motions)):
        misfit = errors[ray]
        for one in range(5):
            misfit -= motions[ray, one] * change[one]
        weight = weights[ray] / (1 + (misfit / slack_px) ** 2)
        for one in range(5):
            vector[one, 0] += weight * motions[ray, one] * errors[ray]
            for other in range(5):
                matrix[one, other] += weight * motions[ray, one] * motions[ray, other]
    for one in range(5):
        matrix[one, one] += STIFFNESS
    return matrix, vector


@kernel
def _picked(samples: Bytes3, rows: Indices1) -> Picture:
    """One row of pixels: on each ray, that of the nearest row to this one."""
    colours = np.empty((1, len(rows), 3), np.uint8)
    for ray in range(len(rows)):
        for colour in range(3):
            colours[0, ray, colour] = samples[min(max(rows[ray], 0), len(samples) - 1), ray, colour]
    return colours


def _middle(values: Floats) -> float:
    ranked = values.copy()
    ranked.sort()
    return float(ranked[len(ranked) // 2])


@kernel
def _median(values: Doubles1) -> Floats:
    """Of five rays. A grain of powder against the rim crosses two."""
    medians = np.empty(len(values))
    for ray in range(len(values)):  # negative indices go round the curve
        a, b, c, d = values[ray - 4], values[ray - 3], values[ray - 2], values[ray - 1]
        # The lowest and the highest of four cannot be the median of five.
        one, other = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
        medians[ray - 2] = max(min(one, other), min(max(one, other), values[ray]))
    return medians
