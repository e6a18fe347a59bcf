"""Small patches of tablets that were marked as good, and the search for their like on another tablet.

A patch holds a feature and the surface round it, so it matches wherever both are the same: a pale speck on
a capsule's black half says nothing about its red half, or about a speck beside the print. A feature too
faint to be told from a plain surface matches only at its own place.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pillgate.imaging.pixels import Floats, Picture

PATCH_PX = 32  # of the crop
CORE_PX = 8  # a radius; the feature lies within it
SEARCH_PX = 6  # a coarse map places its peak only this well
NEAR_PX = 16  # to a patch's own place
BLUR_PX = 0.8
CANDIDATES = 3  # the nearest at half size are compared in full
SHADE_SHARE, SHADE_LEVELS = 0.08, 6  # a whole patch may be this much lighter or darker than its like
EDGE_SHARE = 0.2  # of an edge's contrast, which changes with the tablet's angle to the sensor

_NEIGHBOURS = np.ones((3, 3), np.uint8)
_MARGIN_PX = 3  # for the blur
_RADII = np.hypot(*(np.indices((PATCH_PX, PATCH_PX)) - (PATCH_PX - 1) / 2))
_CORE, _SURROUND = _RADII <= CORE_PX, (_RADII > CORE_PX) & (_RADII < PATCH_PX / 2 - 1)
_WEIGHTS = np.exp(-((_RADII / CORE_PX) ** 2) / 2).astype(np.float32)[..., None].repeat(3, axis=2)


class Difference(NamedTuple):
    """The most levels by which a pixel of either patch lies outside what the other shows near it.

    Each is a maximum, and not a mean, so that a small defect beside a known feature counts in full.
    """

    core: float
    surround: float


IDENTICAL = Difference(0, 0)


@dataclass(frozen=True)
class Patch:
    pixels: Picture  # as `window_at` gives them
    place: tuple[int, int]  # its middle in the crop, as x and y
    is_bound: bool = False  # to that place
    tolerance: Difference = IDENTICAL
    leniency: float = 1  # what a map is divided by, where a tablet looks like this


def window_at(crop: Picture, x: int, y: int, reach_px: int = 0) -> Picture:
    """A patch round this point with `reach_px` more on each side, blurred against the sensor's noise."""
    side = PATCH_PX + 2 * (reach_px + _MARGIN_PX)
    window = cv2.getRectSubPix(crop, (side, side), (x - 0.5, y - 0.5))
    return cv2.GaussianBlur(window, (0, 0), BLUR_PX)[_MARGIN_PX:-_MARGIN_PX, _MARGIN_PX:-_MARGIN_PX]


class PatchMemory:
    def __init__(self, patches: Sequence[Patch]) -> None:
        self._patches = patches
        self._levels = [patch.pixels.astype(np.float32) for patch in patches]
        self._rows = _as_rows(np.stack([_halved(levels).transpose(2, 0, 1) for levels in self._levels]))
        self._norms = (self._rows**2).sum(axis=1)
        self._places = np.array([patch.place for patch in patches])
        self._reaches_px = np.array([NEAR_PX if patch.is_bound else np.inf for patch in patches])

    def leniency_at(self, crop: Picture, x: int, y: int) -> float:
        """1 if nothing that is remembered looks like the crop round this point."""
        alike = (
            patch.leniency
            for patch, (core, surround) in self.nearest(crop, x, y)
            if core <= patch.tolerance.core and surround <= patch.tolerance.surround
        )
        return max(alike, default=1.0)

    def nearest(self, crop: Picture, x: int, y: int) -> Iterator[tuple[Patch, Difference]]:
        """The few patches that are most like the crop near this point, each where it fits best."""
        window = window_at(crop, x, y, SEARCH_PX).astype(np.float32)
        views = sliding_window_view(_halved(window), (PATCH_PX // 2,) * 2, axis=(0, 1))
        places = _as_rows(views.reshape(-1, *views.shape[2:]))
        products = cv2.gemm(places, self._rows, 2, np.empty(0), 0, flags=cv2.GEMM_2_T)
        distances = (places**2).sum(axis=1)[:, None] - products + self._norms
        may_match = np.hypot(*(self._places - (x, y)).T) <= self._reaches_px
        ranking = np.argsort(distances.min(axis=0), kind="stable")
        for index in ranking[may_match[ranking]][:CANDIDATES]:
            row, column = divmod(int(distances[:, index].argmin()), views.shape[1])
            levels = self._levels[index]
            yield self._patches[index], _difference(levels, _best_fit(levels, window, 2 * row, 2 * column))


def _best_fit(patch: Floats, window: Floats, top: int, left: int) -> Floats:
    """The part of the window at the best whole pixel, near a place that was found at half size."""
    last = len(window) - PATCH_PX
    near = (
        window[row : row + PATCH_PX, column : column + PATCH_PX]
        for row in range(max(0, top - 1), min(last, top + 1) + 1)
        for column in range(max(0, left - 1), min(last, left + 1) + 1)
    )
    return min(near, key=lambda part: cv2.norm((part - patch) * _WEIGHTS, cv2.NORM_L2SQR))


def _difference(one: Floats, other: Floats) -> Difference:
    shade, other_shade = np.array(cv2.mean(one)[:3]), np.array(cv2.mean(other)[:3])
    allowed = SHADE_LEVELS + SHADE_SHARE * np.minimum(shade, other_shade)
    other = other + np.clip(shade - other_shade, -allowed, allowed).astype(np.float32)
    outside = np.maximum(_outside(one, other), _outside(other, one))
    return Difference(float(outside[_CORE].max()), float(outside[_SURROUND].max()))


def _outside(one: Floats, other: Floats) -> Floats:
    low, high = cv2.erode(other, _NEIGHBOURS), cv2.dilate(other, _NEIGHBOURS)
    outside: Floats = np.maximum(one - high, low - one) - EDGE_SHARE * (high - low)
    return outside


def _halved(levels: Floats) -> Floats:
    return cv2.resize(levels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


_HALF_WEIGHTS = _halved(_WEIGHTS).transpose(2, 0, 1)


def _as_rows(halved: Floats) -> Floats:
    """From N x RGB x H x W to a row for each, in which the core counts most."""
    rows: Floats = (halved * _HALF_WEIGHTS).reshape(len(halved), -1)
    return rows
