"""Flat-field correction of raw pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from pillgate.imaging.compiled import Bytes2, Singles2, kernel
from pillgate.imaging.pixels import (
    SITES,
    Floats,
    Picture,
    PixelFormat,
    Raw,
    demosaic,
    mosaic,
    plain,
    to_bytes,
)

CELL_PX = 4  # objects are found on a grid this coarse
SMOOTHING_PX = 16  # streaks of the belt itself must not be printed on to tablets
NOISE_FLOOR = 1.0
TILE_PX = 64, 8  # across and along: a thin window's light falls off within a few rows


@dataclass(frozen=True)
class RawPatch:
    """Raw pixels, with their part of the flat field. A table of two rows repeats."""

    raw: Raw
    pixel_format: PixelFormat
    dark: Raw | None
    gains: Floats | None
    dead: Floats  # row, column, and the column that it copies

    def corrected(self) -> Raw:
        """A pixel becomes round(max(raw - dark, 0) * gain), at most 255. A dead one then copies its donor."""
        if self.gains is None and self.dark is None:
            return self.raw
        gains = np.ones((2, *self.raw.shape[1:]), np.float32) if self.gains is None else self.gains
        dark = np.zeros((2, *self.raw.shape[1:]), np.uint8) if self.dark is None else self.dark
        if not self.raw.shape[1:] == dark.shape[1:] == gains.shape[1:]:
            raise ValueError("The flat field does not cover these pixels.")
        width = math.prod(self.raw.shape[1:])
        tables = (table.reshape(-1, width) for table in (self.raw, dark, gains))
        even = _evened(*tables).reshape(self.raw.shape)
        for row, column, donor in self.dead.tolist():
            even[row :: len(gains), column] = even[row :: len(gains), donor]
        return even

    def developed(self) -> Picture:
        return demosaic(self.corrected(), self.pixel_format)


@kernel
def _evened(raw: Bytes2, dark: Bytes2, gains: Singles2) -> Raw:
    even = np.empty(raw.shape, np.uint8)
    for row in range(len(raw)):
        darks, factors = dark[row % len(dark)], gains[row % len(gains)]
        for column in range(raw.shape[1]):
            level = (np.float32(raw[row, column]) - np.float32(darks[column])) * factors[column]
            even[row, column] = np.int32(min(max(np.rint(level), np.float32(0)), np.float32(255)))
    return even


class FlatField:
    """The light and the dark level at each place.

    Each table is a whole frame of the format, or for a line sensor two rows that repeat.
    """

    def __init__(
        self,
        levels: Floats,
        pixel_format: PixelFormat,
        gains: Floats | None = None,
        dark: Raw | None = None,
        dead: Sequence[tuple[int, int]] = (),
    ) -> None:
        """`levels` is the empty belt, raw. With no `gains`, the belt is taken to be evenly coloured."""
        self.pixel_format = pixel_format
        self.width: int = levels.shape[1]
        self.levels = np.ascontiguousarray(levels, np.float32)
        self.gains = np.ascontiguousarray(_gains_of(self.levels) if gains is None else gains, np.float32)
        self.dark = np.zeros(levels.shape, np.uint8) if dark is None else np.ascontiguousarray(dark)
        self._has_dark = bool(self.dark.any())
        self.dead = _with_donors(dead, self.width)  # row, column, and the column that it copies

    @cached_property
    def belt_colour(self) -> Floats:
        typical = np.median(self._even_belt().reshape(2, self.width // 2, 2, *self.levels.shape[2:]), axis=1)
        cell = to_bytes(typical)
        if not self.pixel_format.is_bayer:
            return np.resize(cell[0, 0], 3)
        channels = mosaic(plain(range(3), 2, 2), self.pixel_format)
        return to_bytes(np.array([cell[channels == channel].mean() for channel in range(3)]))

    def _even_belt(self) -> Floats:
        return row_pair((self.levels - self.dark).clip(min=0) * self.gains)

    @property
    def evenness(self) -> float:
        """The dimmest place's light over the brightest's."""
        least, most = np.quantile(self.gains[::2, ::2], (0.001, 0.999), axis=(0, 1))
        return float(np.min(least / most))

    def upside_down(self) -> "FlatField":
        dead = [(len(self.levels) - 1 - row, column) for row, column, _ in self.dead.tolist()]
        return FlatField(
            self.levels[::-1], self.pixel_format.upside_down, self.gains[::-1], self.dark[::-1], dead
        )

    def evened(self) -> "FlatField":
        """For rows that have been corrected already, wherever in a frame they were."""
        levels = self._even_belt()
        levels[self.dead[:, 0] % 2, self.dead[:, 1]] = levels[self.dead[:, 0] % 2, self.dead[:, 2]]
        return FlatField(levels, self.pixel_format, np.ones_like(levels))

    def patch(self, raw: Raw, left: int = 0, top: int = 0) -> RawPatch:
        """`raw` starts at the even column `left` and the even row `top` of its frame."""
        top = 0 if len(self.gains) == 2 else top
        place = slice(top, top + len(raw)), slice(left, left + raw.shape[1])
        dead = self.dead
        if len(dead):
            dead = dead - (top, left, left)
            dead = dead[((dead >= 0) & (dead < (len(raw), raw.shape[1], raw.shape[1]))).all(axis=1)]
        dark = self.dark[place] if self._has_dark else None
        return RawPatch(raw, self.pixel_format, dark, self.gains[place], dead)

    def correct(self, raw: Raw, left: int = 0, top: int = 0) -> Raw:
        return self.patch(raw, left, top).corrected()


def row_pair(frame: Floats) -> Floats:
    """The mean of the even rows, and that of the odd ones."""
    pair: Floats = frame.reshape(-1, 2, *frame.shape[1:]).mean(axis=0, dtype=np.float32)
    return pair


def _gains_of(belt: Floats) -> Floats:
    columns = row_pair(belt)
    gains = np.empty_like(columns)
    for row, column in SITES:
        site = columns[row : row + 1, column::2]
        light = cv2.GaussianBlur(site, (0, 0), SMOOTHING_PX / 2)
        gains[row, column::2] = (np.median(site, axis=(0, 1)) + NOISE_FLOOR) / (light + NOISE_FLOOR)
    if len(belt) == 2:
        return gains
    rows, width = belt.shape[:2]
    # Pairs of rows first, so that no tile has more of one colour than its neighbour.
    grey = belt.reshape(rows // 2, 2, width, -1).mean(axis=(1, 3)) + NOISE_FLOOR
    size = max(1, width // TILE_PX[0]), max(1, rows // TILE_PX[1])
    tiles: Floats = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    along: Floats = cv2.resize(tiles.mean(axis=0) / tiles, (width, rows), interpolation=cv2.INTER_LINEAR)
    both: Floats = gains.reshape(2, width, -1) * along.reshape(rows // 2, 2, width, 1)
    return both.reshape(belt.shape)


def _with_donors(dead: Sequence[tuple[int, int]], width: int) -> Floats:
    """A donor is the nearest live pixel of the same colour in the same row."""
    known = set(dead)

    def donor(row: int, column: int) -> int:
        others = (column + side * reach for reach in range(2, width, 2) for side in (-1, 1))
        return next((other for other in others if 0 <= other < width and (row, other) not in known), column)

    return np.array([(row, column, donor(row, column)) for row, column in dead], int).reshape(-1, 3)
