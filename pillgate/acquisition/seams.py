"""Finds how far the belt moved between two overlapping windows, and where that is in doubt."""

from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.acquisition.blobs import Travel
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.pixels import Floats, Raw

BAND_PX = 8  # columns are averaged in bands, which costs no sharpness along the belt
NOISE = 3.0  # levels from the belt that count for nothing
ROLLBACK_PX = 3
# In squared levels for each row of the overlap.
FAINT_MISMATCH = 10.0
PLAIN_MISMATCH = 400.0
SHARP_PX = 3  # a match this narrow needs no help from the counter
MOST_SPREAD_PX = 10  # about a speck of dust, so that no sliver left out can hide an object
NEIGHBOURHOOD_BANDS = 15
MOST_MISMATCH = 0.05  # of a neighbourhood's contrast


@dataclass(frozen=True)
class Seam:
    shift: float
    is_measured: bool  # by the pictures alone
    is_vague: bool  # the shift could be another
    disagrees: Floats  # for each band of columns: something there did not move by the shift


class Tracer:
    """Reduces a window to its brightness against the belt, the same in every row of a Bayer mosaic."""

    def __init__(self, flat: FlatField) -> None:
        self.bands = max(1, flat.width // BAND_PX)
        self._belt = self._banded(flat.levels).mean(axis=0)

    def trace(self, window: Raw) -> Floats:
        rows = self._banded(window).astype(np.float32)
        contrast = (rows[:-2] + 2 * rows[1:-1] + rows[2:]) / 4 - self._belt
        trace: Floats = contrast - contrast.clip(-NOISE, NOISE)
        return trace

    def _banded(self, raw: Raw) -> Floats:
        return cv2.resize(raw.reshape(len(raw), -1), (self.bands, len(raw)), interpolation=cv2.INTER_AREA)


def find_seam(before: Floats, after: Floats, travel: Travel) -> Seam:
    """The pictures rule shifts out, and the counter chooses among those that are left."""
    shifts = np.arange(-ROLLBACK_PX, int(travel.most) + 2)
    mismatch = _mismatches(before, after, shifts)
    best = int(mismatch.argmin())
    possible = shifts[mismatch <= 1.5 * mismatch[best] + FAINT_MISMATCH]
    is_sharp = bool(np.ptp(possible) <= SHARP_PX) and 0 < best < len(shifts) - 1
    if is_sharp:
        shift, spread = float(shifts[best]) + _between(mismatch, best), 0
    else:
        expected = possible[np.abs(possible - travel.likely) <= travel.doubt + 0.5]
        nearest = float(possible[np.abs(possible - travel.likely).argmin()])
        shift = travel.likely if abs(nearest - travel.likely) <= 0.5 else nearest
        spread = np.ptp(expected if len(expected) else possible)
    return Seam(shift, is_sharp, spread > MOST_SPREAD_PX, _disagrees(before, after, round(shift)))


def _mismatches(before: Floats, after: Floats, shifts: Floats) -> Floats:
    """The mean squared distance between the rows that each shift lays on each other."""
    rows = np.arange(len(before))
    distances = (before**2).sum(axis=1)[:, None] + (after**2).sum(axis=1) - 2 * before @ after.T
    diagonals = np.bincount((rows[:, None] - rows + len(rows)).ravel(), distances.ravel(), 2 * len(rows))
    means: Floats = diagonals[shifts + len(rows)].clip(min=0) / (len(rows) - np.abs(shifts))
    return means


def _between(mismatch: Floats, best: int) -> float:
    left, low, right = mismatch[best - 1 : best + 2]
    return float(0.5 * (left - right) / max(left - 2 * low + right, 1e-9))


def _disagrees(before: Floats, after: Floats, shift: int) -> Floats:
    first, second = (before, after) if shift >= 0 else (after, before)
    first, second = first[abs(shift) :], second[: len(second) - abs(shift)]
    mismatch, contrast = (
        np.convolve(squares.mean(axis=0), np.ones(min(NEIGHBOURHOOD_BANDS, squares.shape[1])), "same")
        for squares in ((first - second) ** 2, (first**2 + second**2) / 2)
    )
    disagrees: Floats = mismatch > MOST_MISMATCH * contrast + PLAIN_MISMATCH
    return disagrees
