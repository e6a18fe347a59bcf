"""Tells apart the three things that spot a picture of the card: dead pixels, dust and dirt."""

from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.calibration.card import CELL_PX, against_surround, cells_of
from pillgate.imaging.pixels import SITES, Floats, Mask

HOT_LEVELS = 24
DEAD_SHARE = 0.25
DIRT_SHARE = 0.015
FAINTEST_DUST = 0.02
DUST_SURROUND_MM = 16


@dataclass(frozen=True)
class Spot:
    from_left_mm: float
    depth: float  # the share of the light that it takes


def cleaned(first: Floats, second: Floats) -> tuple[Floats, Mask]:
    """One clean card from two takes, and where the takes differ. Dirt moves with the card, and is dark."""
    first = first * np.float32(np.median(cells_of(second) / cells_of(first).clip(min=1)))
    # Enough blur to quiet the noise, and too little to hide a speck.
    change = cv2.blur(np.abs(cv2.blur(first - second, (4, 4))), (2, 2)) / cv2.blur(second, (4, 4)).clip(min=1)
    differs = np.atleast_3d(change).max(axis=2) > DIRT_SHARE
    dirt = cv2.dilate(differs.astype(np.uint8), np.ones((9, 9), np.uint8))
    card = (first + second) / 2
    card[dirt > 0] = np.maximum(first, second)[dirt > 0]
    return card, dirt


def dead_pixels(dark: Floats, card: Floats) -> Mask:
    """Those that shine in the dark, or answer the light unlike their neighbours of the same colour."""
    dead = np.zeros(dark.shape, bool)
    for row, column in SITES:
        site = slice(row, None, 2), slice(column, None, 2)
        black, response = np.ascontiguousarray(dark[site]), card[site] - dark[site]
        usual = cv2.medianBlur(response, 5)
        is_hot = black - np.median(black[::4]) > HOT_LEVELS
        dead[site] = is_hot | (np.abs(response - usual) > DEAD_SHARE * usual)
    return np.asarray(np.atleast_3d(dead).any(axis=2))


def dust_spots(light: Floats, mm_per_px: float) -> list[Spot]:
    """The dips that are left in a clean card, deepest first."""
    loss = -against_surround(cells_of(light), DUST_SURROUND_MM / mm_per_px)
    count, labels, _, centres = cv2.connectedComponentsWithStats((loss > FAINTEST_DUST).astype(np.uint8))
    depths = np.zeros(count)
    np.maximum.at(depths, np.asarray(labels, int), loss)
    spots = [Spot(centres[one, 0] * CELL_PX * mm_per_px, float(depths[one])) for one in range(1, count)]
    return sorted(spots, key=lambda spot: -spot.depth)
