"""Draws an outline round each defect, and leaves the defect itself in view."""

from collections.abc import Sequence

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.inference.defects.defect import Defect, grown
from pillgate.inference.defects.marks import at_full_size, hottest

CLEARANCE_PX = 4
INK, HALO = (255, 225, 0), (0, 0, 0)  # one of the two shows on any tablet and any belt
PX_A_LINE = 500  # a larger picture gets thicker lines


def outlined(picture: Picture, defects: Sequence[Defect], from_picture: Floats | None = None) -> Picture:
    """A copy. To draw on a crop or a resized picture, give the affine map that leads to it."""
    mask = np.zeros(picture.shape[:2], np.uint8)
    for defect in defects:
        mask |= defect.mask(picture.shape, from_picture)
    return with_outline(picture, mask)


def with_hot_area(crop: Picture, anomaly_map: Floats) -> Picture:
    """A rough outline, for when there is no time to find the defect's own pixels."""
    return with_outline(crop, hottest(at_full_size(anomaly_map, crop.shape)))


def with_outline(picture: Picture, mask: Mask) -> Picture:
    thickness = 1 + max(picture.shape) // PX_A_LINE
    borders, _ = cv2.findContours(
        grown(mask, CLEARANCE_PX * thickness), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    drawn = picture.copy()
    cv2.polylines(drawn, borders, True, HALO, 2 * thickness, cv2.LINE_AA)
    cv2.polylines(drawn, borders, True, INK, thickness, cv2.LINE_AA)
    return drawn
