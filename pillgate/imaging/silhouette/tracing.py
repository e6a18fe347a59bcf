"""Follows a tablet's rim to a fraction of a pixel, on rays across its silhouette.

Going inward, a shadow only gets darker, keeps the belt's hue, and is seldom sharp. So the rim is the sharp
step that a shadow explains least, near where the silhouette expects it.
"""

import cmath
from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.imaging.background import Background
from pillgate.imaging.compiled import Bytes3, Indices1, Singles2, kernel
from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.imaging.silhouette.evidence import (
    AROUND_ROWS,
    BESIDE_PX,
    PLAIN_STEP,
    edges_at,
    outermost_evidence,
    peaks_of,
)
from pillgate.imaging.silhouette.model import SAME_COLOUR_LEVELS, Palette, Pose, Shape, along_rays
from pillgate.imaging.silhouette.path import best_move, best_path, far_prior, rim_on_path

REACH_CELLS, LEAST_REACH_PX = 2.5, 9
PROBES = 48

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
        return _picked(self.samples, self.rows, outward_px)


class Tracer:
    def __init__(self, shape: Shape, palette: Palette, *, is_rough: bool) -> None:
        """A rough silhouette is a first guess, which may be far too large."""
        self._shape, self._palette, self._is_rough = shape, palette, is_rough
        self._reach = max(LEAST_REACH_PX, round(REACH_CELLS * shape.cell_px)) + BESIDE_PX
        self._offsets = np.arange(-self._reach, self._reach + 1, dtype=np.float32)
        self._innermost = max(AROUND_ROWS, self._reach - int(shape.sides[1] / 4))  # rays must not cross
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
        points, normals = _posed(self._shape.points, self._shape.normals, *pose)
        x, y = along_rays(points, normals, self._offsets)
        samples = cv2.remap(picture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        lift, foreign = background.split(samples)
        lightening, estranging = (cv2.sepFilter2D(plane, -1, _ALONG, _STEP) for plane in (lift, foreign))
        (lift_peaks, lift_edges), (foreign_peaks, foreign_edges) = peaks_of(lightening), peaks_of(estranging)
        evidence = outermost_evidence(foreign, lift_edges, foreign_edges)
        rows, motion = self._path(cv2.sqrt(evidence), foreign_edges, samples)
        edges = edges_at(rows, lift_peaks, foreign_peaks, lightening, estranging)
        offsets, fitting, seen = rim_on_path(
            rows, edges, evidence, self._motions, motion, self._shape.cell_px, PLAIN_STEP
        )
        along, across, turn = motion[:3].tolist()
        shift = complex(along, across) * cmath.rect(1, pose.angle)
        exact = Pose(pose.x + shift.real, pose.y + shift.imag, pose.angle + turn / self._shape.radius)
        return Rim(points + offsets * normals, fitting, seen, samples, rows), exact

    def _path(self, roots: Floats, foreign_edges: Floats, samples: Picture) -> tuple[Floats, Floats]:
        """The rim's row on each ray, and the motion of the silhouette that comes nearest to it."""
        cell = self._shape.cell_px
        coarse = self._moves[best_move(roots, self._moved)]
        expected = self._motions @ coarse
        [within] = _picked(samples, (expected + self._reach - BESIDE_PX).astype(int), 0)
        is_chipped = self._palette.distance(within) > 2 * SAME_COLOUR_LEVELS
        far = far_prior(expected, foreign_edges, is_chipped | self._is_rough, cell, PLAIN_STEP)
        rows, motion = best_path(roots, far, self._motions, coarse, cell, self._palette.is_known)
        return np.minimum(np.maximum(rows, self._innermost), 2 * self._reach - AROUND_ROWS), motion


@kernel
def _posed(points: Singles2, normals: Singles2, x: float, y: float, angle: float) -> tuple[Floats, Floats]:
    placed, turned = np.empty(points.shape, np.float32), np.empty(points.shape, np.float32)
    cos, sin = np.float32(np.cos(angle)), np.float32(np.sin(angle))
    for at in range(len(points)):
        placed[at, 0] = points[at, 0] * cos - points[at, 1] * sin + np.float32(x)
        placed[at, 1] = points[at, 0] * sin + points[at, 1] * cos + np.float32(y)
        turned[at, 0] = normals[at, 0] * cos - normals[at, 1] * sin
        turned[at, 1] = normals[at, 0] * sin + normals[at, 1] * cos
    return placed, turned


@kernel
def _picked(samples: Bytes3, rows: Indices1, outward: int) -> Picture:
    """One row of pixels: on each ray, that of the nearest row to this one."""
    colours = np.empty((1, len(rows), 3), np.uint8)
    for ray in range(len(rows)):
        for colour in range(3):
            colours[0, ray, colour] = samples[min(max(rows[ray] + outward, 0), len(samples) - 1), ray, colour]
    return colours
