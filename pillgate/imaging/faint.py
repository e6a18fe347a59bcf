"""Completes an object that is partly of the belt's shade, such as a two-colour capsule on a pale belt.

Contrast cannot tell that part from a shadow. Its edge can: it is sharp, and it closes round.
"""

import cv2
import numpy as np

from pillgate.imaging.pixels import Mask, Picture

FAINTEST_SLOPE = 0.5  # levels a pixel; a step of about four levels
NOISE_MARGIN = 2.5
LEAST_EDGE_SEEN = 0.8  # of the rim that completing adds
LEAST_GAIN = 1.02
SHORTEST_EDGE_PX = 30  # in area; less is noise or dust
WIDEST_GAP_PX = 15
SMALLEST_PART_PX = 200
_NEAR = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))


def with_faint_parts(view: Picture, solid: Mask) -> Mask:
    """`solid` marks what stands out from the belt."""
    edges: Mask = _sharp_edges(view, solid) | solid
    near_edge, near_solid = cv2.dilate(edges, _NEAR), cv2.dilate(solid, _NEAR, iterations=2)
    bridged = cv2.dilate(edges, np.ones((WIDEST_GAP_PX, WIDEST_GAP_PX), np.uint8))
    count, groups = cv2.connectedComponents(bridged)
    whole = solid.copy()
    solid_areas = np.bincount(np.asarray(groups, int)[solid > 0], minlength=count)
    for group in np.flatnonzero(solid_areas > SMALLEST_PART_PX):
        hull = np.zeros_like(solid)
        cv2.fillConvexPoly(hull, cv2.convexHull(cv2.findNonZero(edges & (groups == group))), (1,))
        hull = cv2.erode(hull, _NEAR)  # an edge shows on both sides of the rim
        new_rim = (hull > cv2.erode(hull, np.ones((3, 3), np.uint8))) & (near_solid == 0)
        gains = np.count_nonzero(hull) > LEAST_GAIN * np.count_nonzero(hull & solid)
        if gains and new_rim.any() and near_edge[new_rim].mean() >= LEAST_EDGE_SEEN:
            whole |= hull
    return whole


def _sharp_edges(view: Picture, solid: Mask) -> Mask:
    def slope(sigma: float) -> Picture:
        smooth = cv2.GaussianBlur(view.astype(np.float32), (0, 0), sigma)
        across, down = (cv2.Sobel(smooth, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
        return cv2.sqrt(cv2.transform(across * across + down * down, np.full((1, 3), 1 / 3)))

    fine = slope(1.15)
    noise = float(np.median(fine[::4, ::4][solid[::4, ::4] == 0])) if not solid[::4, ::4].all() else 0
    # A shadow is as steep from afar as from close by.
    sharp = np.asarray(fine - slope(4.0) > max(FAINTEST_SLOPE, NOISE_MARGIN * noise), np.uint8)
    _, pieces, stats, _ = cv2.connectedComponentsWithStats(sharp)
    long_enough = stats[:, cv2.CC_STAT_AREA] >= SHORTEST_EDGE_PX
    return np.asarray(sharp & long_enough[np.asarray(pieces, int)])
