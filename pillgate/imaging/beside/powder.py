"""Tells powder from a fragment. Grains are pale and short, and those that touch are no thicker than one."""

from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, Picture
from pillgate.imaging.segmentation import Contour

PALE_HEADROOM = 300  # above white, so that a white belt has room too
EDGE_OF_PEAK, EDGE_OF_DIM = 0.45, 0.65  # shares of the contrast of its brightest part, and its dimmest
LONGEST_CLUMP, WIDEST_HALO = 2, 1.2  # widths of the smallest fragment
_GREY = np.full((1, 3), 1 / 3)


@dataclass(frozen=True)
class Speck:
    """Something that stands out of the belt beside a tablet, as coarse samples show it."""

    centre: tuple[float, float]
    span_px: float
    area: float
    at_rim: bool
    hugs_rim: bool  # it reaches no further than the bumps of a rim and their shadows do
    colours: Picture  # of its samples
    belt: Floats  # the colour round it

    @property
    def is_pale(self) -> bool:
        """Whether it is the belt with white on it."""
        cover = (self.colours.mean(axis=0) - self.belt) / (PALE_HEADROOM - self.belt)
        return bool(cover.min() > cover.max() / 2)


def is_powder(speck: Speck, picture: Picture, tablet: Contour, fragment_px: float) -> bool:
    """Measures a pale speck in the picture itself. `fragment_px` is the width of the smallest fragment."""
    own = round(speck.span_px / 2) + 1
    side = 2 * (own + round(fragment_px)) + 1
    window = cv2.getRectSubPix(picture, (side, side), speck.centre, patchType=cv2.CV_32F)
    lift: Floats = cv2.transform(window, _GREY) - np.float32(speck.belt.mean())
    left, top = (round(side // 2 - place) for place in speck.centre)
    lift[: max(0, top)] = lift[top + picture.shape[0] :] = 0  # past the picture
    lift[:, : max(0, left)] = lift[:, left + picture.shape[1] :] = 0
    if abs(cv2.pointPolygonTest(tablet.points, speck.centre, True)) < side:
        rim = [np.rint((tablet.points - speck.centre + side // 2) * 16).astype(np.int32)]
        cv2.polylines(cv2.fillPoly(lift, rim, (0,), shift=4), rim, True, (0,), shift=4)
    # Doubled, its edge is placed to half a pixel.
    lift = cv2.resize(lift, None, fx=2, fy=2, interpolation=cv2.INTER_LINEAR)
    middle = (np.s_[side - 2 * own : side + 2 * own],) * 2
    # A bright grain must not outshine a dull fragment that it lies on.
    dim = np.sort(speck.colours.sum(axis=1))[len(speck.colours) // 8] / 3 - speck.belt.mean()
    halo = (lift > EDGE_OF_DIM * dim).view(np.uint8)
    if cv2.distanceTransform(halo, cv2.DIST_L2, 5)[middle].max() >= WIDEST_HALO * fragment_px:
        return False
    pale = (lift > EDGE_OF_PEAK * lift[middle].max()).view(np.uint8)
    _, thickness, _, (x, y) = cv2.minMaxLoc(cv2.distanceTransform(pale, cv2.DIST_L2, 5)[middle])
    if not thickness:
        return False
    _, labels = cv2.connectedComponents(pale, connectivity=4)
    _, length = cv2.minEnclosingCircle(cv2.findNonZero((labels == labels[middle][y, x]).view(np.uint8)))
    if speck.at_rim:  # the rim's blur hides a pixel of it, or two if it looks flattened
        thickness += min(2, max(1, 1 + (length - thickness) / 2))
    return bool(thickness < fragment_px and length < LONGEST_CLUMP * fragment_px)
