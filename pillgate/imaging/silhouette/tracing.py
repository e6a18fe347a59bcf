"""Follows a tablet's rim to a fraction of a pixel, on rays across its silhouette.

Going inward, a shadow only gets darker, keeps the belt's hue, and is seldom sharp. So the rim is the sharp
step that a shadow explains least, near where the silhouette expects it.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.imaging.background import Background
from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.imaging.silhouette.model import SAME_COLOUR_LEVELS, Palette, Pose, Shape, smoothed, wrapped

SHADOW_WEIGHT = 0.35  # of a step that could be the edge of a shadow
INNER_WEIGHT = 0.25  # of a step that has the tablet's colour on its outer side too
REACH_CELLS, LEAST_REACH_PX = 2.5, 9
BESIDE_PX = 3  # an edge is complete this far from its middle
FAR_WEIGHT = 0.4  # of the root of a step far from the silhouette
BEVEL_PX, FAINTEST_BEVEL = 5, 5  # its least width, and the levels of its outer edge
RINGING = 0.12  # of a step: what sharpening and JPEG leave beside it
SURE_STEP = 36  # levels; in placing the silhouette, a stronger one counts for no more
PROBES = 48
FAINTEST_STEP, PLAIN_STEP = 2, 16  # levels; between them, the belt's texture decides what is seen
NOISE_MARGIN = 2.5

_SOFT = np.ones((9, 1), np.uint8)  # a step that is spread over more rows than these is a slope
_STEP = np.array([1, 2, 0, -2, -1], np.float32) / 3
_ALONG = np.array([1, 2, 1], np.float32) / 4
_STIFFNESS = np.eye(5) / 2  # keeps a motion that no ray shows at zero
_AROUND = np.arange(-2, 3)[:, None]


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
        rows = (self.rows + outward_px).clip(0, len(self.samples) - 1)
        colours: Picture = self.samples[rows, np.arange(len(rows))]
        return colours[None]


def rim_evidence(lightening: Floats, estranging: Floats) -> Floats:
    """From the inward steps of a `Shading`'s two planes."""
    return cv2.max(cv2.max(lightening, estranging), -SHADOW_WEIGHT * lightening)


class Tracer:
    def __init__(self, shape: Shape, palette: Palette, *, is_rough: bool) -> None:
        """A rough silhouette is a first guess, which may be far too large."""
        self._shape, self._palette, self._is_rough = shape, palette, is_rough
        self._reach = max(LEAST_REACH_PX, round(REACH_CELLS * shape.cell_px)) + BESIDE_PX
        self._offsets = np.arange(-self._reach, self._reach + 1, dtype=np.float32)[:, None]
        self._innermost = max(2, self._reach - int(shape.sides[1] / 4))  # rays must not cross
        self._rays = np.arange(len(shape.points))
        (x, y), (across, down) = shape.points.T / shape.radius, shape.normals.T
        # How far each ray's rim moves as the tablet shifts, turns, or is longer or wider.
        self._motions = np.column_stack([across, down, x * down - y * across, x * across, y * down])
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
        x, y = (points[:, axis] + self._offsets * normals[:, axis] for axis in (0, 1))
        samples = cv2.remap(picture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        lift, foreign = background.split(samples)
        lightening, estranging = (cv2.sepFilter2D(plane, -1, _ALONG, _STEP) for plane in (lift, foreign))
        (lift_peaks, lift_edges), (foreign_peaks, foreign_edges) = _peaks(lightening), _peaks(estranging)
        evidence = _outermost_evidence(foreign, lift_edges, foreign_edges)
        rows, motion = self._path(cv2.sqrt(evidence), foreign_edges, samples)

        peaks = cv2.max(lift_peaks, foreign_peaks * (estranging > 0))
        around = peaks[rows + _AROUND, self._rays]
        outside = peaks[np.minimum(rows + 2 * BESIDE_PX, len(peaks) - 1), self._rays]
        noise = np.sort(outside)[len(outside) // 2]
        # A step that no shadow makes need not be sharp.
        unshadowed = np.maximum(lightening[rows, self._rays], estranging[rows, self._rays])
        heights = _median(np.maximum(around[1:-1].max(axis=0), unshadowed))
        seen = heights > min(max(FAINTEST_STEP, NOISE_MARGIN * noise), PLAIN_STEP)

        weights = around * around + 1e-6
        offsets = rows - self._reach + (weights * _AROUND).sum(axis=0) / weights.sum(axis=0)
        offsets = smoothed(self._without_grains(np.where(seen, offsets, self._motions @ motion), motion), 3)
        strain = (offsets - self._motions[:, :3] @ motion[:3]) / self._shape.cell_px
        fitting = evidence[rows, self._rays] / (1 + 4 * strain * strain)
        rim = Rim(points + offsets[:, None] * normals, fitting, seen, samples, rows)
        x, y = pose[:2] + motion[:2] @ rotation
        return rim, Pose(float(x), float(y), pose.angle + motion[2] / self._shape.radius)

    def _path(self, evidence: Floats, foreign_edges: Floats, samples: Picture) -> tuple[Floats, Floats]:
        """The rim's row on each ray, and the motion of the silhouette that comes nearest to it."""
        cell = self._shape.cell_px
        spread = cv2.blur(cv2.dilate(np.minimum(evidence, SURE_STEP**0.5), _SOFT[:3]), (5, 3))
        motion = self._moves[spread.take(self._moved).sum(axis=1).argmax()]
        expected = self._motions @ motion
        far_prior = self._far_prior(expected, foreign_edges, samples)
        offsets = self._best_offsets(evidence, expected, cell, far_prior)
        heights = evidence[offsets + self._reach, self._rays]
        usual = np.sort(heights)[len(heights) // 2] + 1e-3
        motion = motion + self._fitted(offsets - expected, np.minimum(heights / usual, 1) ** 2)
        # A bright grain beside a dim rim must count for little more than a rim does.
        evidence = np.minimum(evidence, usual + evidence / 8)
        offsets = self._best_offsets(evidence, self._motions @ motion, cell / 2, far_prior)
        rows = np.rint(self._without_grains(offsets, motion)).astype(int) + self._reach
        return rows.clip(self._innermost, 2 * self._reach - 2), motion

    def _far_prior(self, expected: Floats, foreign_edges: Floats, samples: Picture) -> Floats:
        """Where a step far from the silhouette may be the rim: the bottom of a chip, or a lump's end."""
        apart = self._offsets - expected.astype(np.float32)
        rows = (expected + self._reach - BESIDE_PX).astype(int).clip(0, len(samples) - 1)
        is_chipped = self._palette.distance(samples[rows, self._rays]) > 2 * SAME_COLOUR_LEVELS
        is_near, ends = apart > -self._shape.cell_px / 2, foreign_edges > PLAIN_STEP
        # Past a gap, a slight step begins another object. With no gap, print makes such steps too.
        begins = np.logical_or.accumulate(ends & is_near) & (foreign_edges < -PLAIN_STEP / 2)
        begins |= is_near & (foreign_edges < -3 * PLAIN_STEP)
        may_be_rim = np.where(
            apart < 0, is_chipped | self._is_rough, ends & ~np.logical_or.accumulate(begins)
        )
        return np.float32(FAR_WEIGHT) * may_be_rim

    def _best_offsets(self, evidence: Floats, expected: Floats, slack_px: float, far_prior: Floats) -> Floats:
        apart = (self._offsets - expected.astype(np.float32)) / np.float32(slack_px)
        prior = 1 / (1 + apart * apart)
        # A mistake inward hides a part of the tablet.
        if self._palette.is_known:
            np.multiply(prior, prior, out=prior, where=apart < 0)
        prior = np.maximum(prior, far_prior)
        # Where there is no edge at all, the constant keeps the rim on the silhouette.
        offsets: Floats = ((evidence + 0.5) * prior).argmax(axis=0) - self._reach
        return offsets

    def _fitted(self, errors: Floats, weights: Floats) -> Floats:
        """Least squares, twice, with less weight on rays that fit badly: a chip must not move the rest."""
        change = np.zeros(5)
        for slack_px in self._shape.cell_px, self._shape.cell_px / 4:
            weighted = self._motions.T * weights / (1 + ((errors - self._motions @ change) / slack_px) ** 2)
            change = np.linalg.solve(weighted @ self._motions + _STIFFNESS, weighted @ errors)
        return change

    def _without_grains(self, offsets: Floats, motion: Floats) -> Floats:
        expected = self._motions @ motion
        return np.asarray(expected + _median(offsets - expected), np.float32)


def _outermost_evidence(foreign: Floats, lift_edges: Floats, foreign_edges: Floats) -> Floats:
    """Less for a step with more of the tablet beyond it, as at a bevel, a glint or print."""
    padded = cv2.copyMakeBorder(foreign, BESIDE_PX, BESIDE_PX, 0, 0, cv2.BORDER_REPLICATE)
    within, beyond = padded[1 : 1 + len(foreign)], padded[2 * BESIDE_PX :]
    # A step down into what is darker than any shadow counts in full.
    evidence = cv2.max(rim_evidence(lift_edges, foreign_edges), -lift_edges * (within > beyond + PLAIN_STEP))
    evidence = cv2.max(evidence - beyond / 2, INNER_WEIGHT * evidence)

    # A bevel may have a shadow's colour, but then it ends in a long step that no shadow makes.
    long_steps = cv2.erode(cv2.dilate(cv2.max(lift_edges, foreign_edges), _SOFT[:3]), _SOFT.T)
    further_out = np.maximum.accumulate(long_steps[: BEVEL_PX - 1 : -1])[::-1]
    inner = evidence[: len(further_out)]
    is_bevel = further_out > np.maximum(FAINTEST_BEVEL, RINGING * inner)
    np.minimum(inner, further_out / 3, out=inner, where=is_bevel)
    return evidence


def _peaks(steps: Floats) -> tuple[Floats, Floats]:
    """How far each step stands out of the slope round it; and with its sign, less the more of it is slope."""
    sizes = np.abs(steps) + 1e-3
    peaks = cv2.morphologyEx(sizes, cv2.MORPH_TOPHAT, _SOFT)
    return peaks, steps * (peaks / sizes) ** 2


def _median(values: Floats) -> Floats:
    """Of five rays. A grain of powder against the rim crosses two."""
    return cv2.medianBlur(wrapped(values.astype(np.float32), 2)[:, None], 5)[2:-2, 0]
