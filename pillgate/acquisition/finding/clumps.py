"""Splits a clump of tablets at its necks: on the grid to place each one, and by pixels to judge it."""

from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.acquisition.finding.cells import grown, highest, is_shadow
from pillgate.imaging.flatfield import RawPatch
from pillgate.imaging.pixels import Floats, Mask, Picture, plain

CORE_SHARE = 0.25  # of a tablet's width: its core lies this deep in it, and a neck has none
LEAST_CORE_AREA = 0.02  # of that width squared; a wide neck may have a smaller core of its own
BLUR_PX = 3  # a tablet's edge spreads this far
MOST_OVERLAP_PX = 5.0  # the blur of two edges that only touch makes up most of this
PROBE_PX = 4
SPOT_FILL = 0.45  # of the square round it; the tip of a shadow fills less
_RIM = np.ones((BLUR_PX + 2,) * 2, np.uint8)


def distances_to_cores(own: Mask, shadow: Mask, width: float, shadow_length: float) -> list[Floats]:
    """For each tablet in `own`, how far every place is from its core. Lengths are in steps of the masks."""
    return _distances(_bodies(own, shadow, shadow_length), width)


def _bodies(own: Mask, shadow: Mask, shadow_length: float) -> Mask:
    """Without shadows, which would fill the necks. A wider part of that colour is no shadow."""
    wide = cv2.morphologyEx(shadow, cv2.MORPH_OPEN, np.ones((2 * round(shadow_length) + 1,) * 2, np.uint8))
    bodies: Mask = cv2.max(cv2.subtract(own, shadow), wide)
    borders, _ = cv2.findContours(bodies, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(bodies, borders, -1, (1,), cv2.FILLED)


def _distances(bodies: Mask, width: float) -> list[Floats]:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(
        (_depths(bodies) > CORE_SHARE * width).view(np.uint8)
    )
    cores = 1 + np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= LEAST_CORE_AREA * width**2)
    return [_depths((labels != core).view(np.uint8)) for core in cores] if len(cores) > 1 else []


def _depths(mask: Mask) -> Floats:
    return cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_5)


@dataclass(frozen=True)
class Contact:
    """Where a tablet was split from a neighbour, with enough of both to show their cores."""

    pixels: RawPatch | Picture
    corner: tuple[int, int]  # its first row and column, among the tablet's pixels
    middle: tuple[int, int]  # of the tablet, among these
    width_px: float
    shadow_px: float
    min_contrast: float
    dust_px: float

    def neighbours(self, picture: Picture, belt_colour: Floats) -> Mask | None:
        """Their pixels and their shadows'. None if no neck shows, if the tablets overlap, or if a shadow
        holds a fragment.

        Whatever is wedged in the neck is neither's, so it stays in view of both.
        """
        smooth = cv2.GaussianBlur(picture, (3, 3), 0)
        contrast = highest(cv2.absdiff(smooth, plain(belt_colour, *smooth.shape[:2])))
        own = (contrast >= self.min_contrast).view(np.uint8)
        shadow = is_shadow(smooth, belt_colour).view(np.uint8)
        bodies = _bodies(own, own & shadow, self.shadow_px)
        others = _distances(bodies, self.width_px)
        if not others:
            return None
        row, column = np.clip(self.middle, 0, np.subtract(own.shape, 1))
        mine = others.pop(int(np.argmin([one[row, column] for one in others])))
        depth = CORE_SHARE * self.width_px
        if any(_overlap_px(mine - depth, other - depth, bodies) > MOST_OVERLAP_PX for other in others):
            return None
        theirs, rim = np.minimum.reduce(others), depth + BLUR_PX
        is_their_body = (theirs <= rim) & (theirs < mine)
        is_their_shadow = (theirs <= rim + 1.5 * self.shadow_px) & (mine > depth) & (shadow > 0)
        if self._holds_fragment(contrast * (shadow > bodies), is_their_shadow):
            return None
        found: Mask = is_their_body | is_their_shadow
        return found

    def _holds_fragment(self, depths: Mask, painted: Mask) -> bool:
        """A fragment may have a shadow's colour. But a shadow runs along a rim, and has no darker spot."""
        shaded = depths[depths >= self.min_contrast]
        if not len(shaded):
            return False
        for least in self.min_contrast, np.median(shaded) + self.min_contrast / 2:
            # Opened, or the blurred rim of a tablet would join it.
            dark = cv2.morphologyEx((depths >= least).view(np.uint8), cv2.MORPH_OPEN, _RIM)
            count, labels, stats, _ = cv2.connectedComponentsWithStats(dark)
            corners, sides, areas = stats[:, :2], stats[:, 2:4], stats[:, 4]
            is_whole = ((corners > 0) & (corners + sides < depths.shape[::-1])).all(axis=1)
            is_spot = (areas >= np.pi / 4 * self.dust_px**2) & (areas >= SPOT_FILL * sides.max(axis=1) ** 2)
            # A shadow of just about this depth is ragged, so a spot must be clearly deeper.
            is_spot &= np.bincount(labels.ravel(), depths.ravel()) > areas * (least + self.min_contrast / 2)
            if (is_whole & is_spot & (np.bincount(labels[painted], minlength=count) > 0))[1:].any():
                return True
        return False


def _overlap_px(mine: Floats, other: Floats, bodies: Mask) -> float:
    """A neck's width squared grows in step with the overlap, so fattening both tablets tells what it is.

    `mine` and `other` are distances from the two rims.
    """
    is_mine = (mine <= other).view(np.uint8)
    between = (grown(is_mine, 1) > is_mine) & (np.minimum(mine, other) <= PROBE_PX)
    neck, fattened = (int(np.count_nonzero(cells)) ** 2 for cells in (bodies[between], between))
    return 2 * PROBE_PX * neck / max(1, fattened - neck)
