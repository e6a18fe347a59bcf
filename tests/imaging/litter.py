"""Draws shadows, fragments and powder beside a drawn tablet."""

import cv2
import numpy as np

from pillgate.imaging.pixels import to_bytes
from pillgate.imaging.segmentation import find_contours

MM_PER_PX = 0.06
BLUE, WHITE, BLACK = (40, 90, 170), (240, 240, 240), (8, 8, 8)
CRUMB, LUMP, SLIVER = (0.5, 0.5), (1, 1), (3, 0.6)  # mm along the rim, and across it


def with_room(picture):
    return np.pad(picture, ((40, 40), (40, 40), (0, 0)), "symmetric")


def with_shadow(picture, depth=0.3, softness_px=2, shift=(10, 8)):
    body = np.zeros(picture.shape[:2], np.float32)
    cv2.fillPoly(body, [find_contours(picture)[0].points.astype(np.int32)], 1)
    cast = cv2.GaussianBlur(np.roll(body, shift, (0, 1)), (0, 0), softness_px)
    return to_bytes(picture * (1 - depth * cast * (1 - body))[..., None])


def with_fragment(picture, size_mm, colour, gap_mm, side, contour=None):
    """`side` is the share of the way round the rim."""
    contour = contour or find_contours(picture)[0]
    rim = np.roll(contour.points, -int(side * len(contour.points)), axis=0)
    along = (rim[12] - rim[-12]) / np.linalg.norm(rim[12] - rim[-12])
    outward = np.array([along[1], -along[0]])
    outward *= np.sign(outward @ (rim[0] - contour.centre))
    length, width = np.divide(size_mm, MM_PER_PX)
    centre = rim[0] + outward * (0.5 + gap_mm / MM_PER_PX + width / 2)
    offsets = np.dstack(np.meshgrid(np.arange(picture.shape[1]), np.arange(picture.shape[0]))) - centre
    from_spine = np.hypot(np.maximum(np.abs(offsets @ along) - (length - width) / 2, 0), offsets @ outward)
    return _painted(picture, np.clip(width / 2 + 0.5 - from_spine, 0, 1), colour)


def with_powder(picture, per_cm2, seed):
    """White grains of 0.1 to 0.3 mm."""
    rng, fine = np.random.default_rng(seed), 4
    rows, columns = picture.shape[:2]
    grains = np.zeros((fine * rows, fine * columns), np.float32)
    for _ in range(round(per_cm2 * rows * columns * (MM_PER_PX / 10) ** 2)):
        radius = int(fine * rng.uniform(0.05, 0.15) / MM_PER_PX)
        cv2.circle(grains, rng.integers(grains.shape[::-1]).tolist(), radius, 1, -1)
    return _painted(picture, cv2.resize(grains, (columns, rows), interpolation=cv2.INTER_AREA), WHITE)


def with_weave(picture, levels, pitch_px=16):
    belt = cv2.fillPoly(np.ones(picture.shape[:2]), [find_contours(picture)[0].points.astype(np.int32)], 0)
    down, across = (np.sin(2 * np.pi * np.arange(side) / pitch_px) for side in picture.shape[:2])
    return to_bytes(picture + (levels * np.outer(down, across) * belt)[..., None])


def _painted(picture, cover, colour):
    cover = cv2.GaussianBlur(cover, (0, 0), 0.7)[..., None]
    return to_bytes(picture + cover * (np.array(colour) - picture))
