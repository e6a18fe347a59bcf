"""A frame as a grid of cells, each with its difference from the empty belt."""

from functools import cache, reduce
from typing import Any

import cv2
import numpy as np

from pillgate.acquisition.scene import Scene
from pillgate.imaging.background import Background
from pillgate.imaging.compiled import Bytes2, Indices1, Signed2, Singles1, helper, kernel
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import SITES, Floats, Mask, PixelFormat, Raw, thumbnail, to_bytes

# int8, rows x columns x 4, in corrected levels: one pixel of each colour, and the mean of the whole cell.
Differences = Floats
MEAN = 3
DARKEST = -128
GAIN_STEPS = 24  # to a unit, in a signed byte
SHADOW_TINT = 14  # levels, as `Background` weighs them: noise stays under this
BLACK_SHARE = 0.65  # no shadow takes more of the light; on a dark belt, `SHADOW_TINT` alone would admit black
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


class BeltModel:
    """The calibrated belt, and the film and the light as they have been followed since.

    This only decides what is an object. A tablet's pixels are corrected by the calibration alone.
    """

    def __init__(self, scene: Scene) -> None:
        flat = scene.flat
        self._format, self._colour = flat.pixel_format, flat.belt_colour
        sites = thumbnail(np.arange(4).reshape(2, 2), self._format, 2)[0, 0]
        self._sites = [SITES[site] for site in (sites if self._format.is_bayer else (0, 1, 3))]
        self._site_places = np.array(self._sites).ravel()
        repeats = CELL_PX // 2 if len(flat.levels) == 2 else 1
        levels, gains = (np.concatenate([table] * repeats) for table in (flat.levels, flat.gains))
        self._levels = to_bytes(self._of_cells(levels))
        gains = np.rint(self._of_cells(gains) * GAIN_STEPS).clip(1, 127).astype(np.int8)
        gains[:, : scene.watched.start // CELL_PX] = gains[:, scene.watched.stop // CELL_PX :] = 0
        for row, column, _ in flat.dead.tolist():  # some of them blink
            cell = gains[row // CELL_PX, column // CELL_PX]
            cell[MEAN] = 0
            cell[:MEAN] *= [site != (row % CELL_PX, column % CELL_PX) for site in self._sites]
        self._gains = gains
        self._is_live = gains.all(axis=0)
        self._change = np.zeros(gains.shape[1:], np.float32)  # in each column
        self._is_first, self._min_contrast = True, scene.min_contrast

    def colour_at(self, left: int, right: int) -> Floats:
        """The belt's colour between two columns of pixels, as it is now."""
        change = np.array(cv2.mean(self._change[None, left // CELL_PX : right // CELL_PX])[:MEAN])
        return to_bytes(self._colour + (change if self._format.is_colour else change.mean()))

    @property
    def remainder(self) -> Floats:
        """What `differences` leaves in each column of cells, as it takes off whole levels."""
        remainder: Floats = self._change - np.rint(self._change)
        return remainder

    def follow(self, change: Floats) -> None:
        """Adds so many levels to each column of cells."""
        self._change += change * self._is_live

    def differences(self, raw: Raw) -> Differences:
        """`raw` is whole cells, and for an area sensor a whole frame."""
        rows, columns = len(raw) // CELL_PX, len(self._change)
        if raw.shape[:2] != (CELL_PX * rows, CELL_PX * columns):
            raise ValueError("These pixels are not whole cells of the calibrated view.")
        red, green, blue, grey = self._planes(raw)
        cells = _sampled(red, green, blue, grey, self._site_places)
        levels, gains = (table.reshape(len(table), -1) for table in (self._levels, self._gains))
        differences = _differences(cells, levels, gains, self._change.ravel()).reshape(rows, columns, 4)
        if self._is_first:
            self._is_first = False
            self._catch_up(differences[:, self._is_live.all(axis=1)])
            return self.differences(raw)
        return differences

    def _catch_up(self, differences: Differences) -> None:
        """With all that has changed since calibration, as the first frame shows it."""
        belt = differences[np.abs(differences.astype(np.int16)).max(axis=2) < self._min_contrast]
        if len(belt):
            self.follow(np.quantile(belt, (0.3, 0.4, 0.5, 0.6, 0.7), axis=0).mean(axis=0))

    def is_shadow(self, differences: Differences) -> Mask:
        """On a pale belt, black is darker than a difference can say. So the darkest counts as black."""
        colours = differences[..., :MEAN]
        return is_shadow((self._colour + colours.astype(np.float32)) * (colours > DARKEST), self._colour)

    def _planes(self, raw: Raw) -> list[Raw]:
        """Those that each of a cell's four values is taken from."""
        if self._format is PixelFormat.RGB8:
            return [*cv2.split(raw), cv2.cvtColor(raw, cv2.COLOR_RGB2GRAY)]
        return [np.ascontiguousarray(raw)] * 4

    def _of_cells(self, table: Floats) -> Floats:
        """A table of the flat field, at the places that `_sampled` reads."""
        *colours, grey = self._planes(table)
        sites = zip(colours, self._sites, strict=True)
        means = cv2.resize(grey, None, fx=1 / CELL_PX, fy=1 / CELL_PX, interpolation=cv2.INTER_AREA)
        return np.dstack([*(one[row::CELL_PX, column::CELL_PX] for one, (row, column) in sites), means])


@kernel
def _sampled(red: Bytes2, green: Bytes2, blue: Bytes2, grey: Bytes2, sites: Indices1) -> Mask:
    """Rows of each cell's four bytes. `sites` has the row and the column of each colour within a cell."""
    # A cell's row is one 32-bit word, with its first pixel in the lowest byte.
    reds, greens, blues = red.view(np.uint32), green.view(np.uint32), blue.view(np.uint32)
    greys = grey.view(np.uint32)
    cells = np.empty((len(greys) // 4, greys.shape[1]), np.uint32)
    red_row, red_column, green_row, green_column, blue_row, blue_column = sites
    for row in range(len(cells)):
        top = 4 * row
        for at in range(cells.shape[1]):
            upper = _two_means(greys[top, at], greys[top + 1, at])
            both = np.uint32(upper + _two_means(greys[top + 2, at], greys[top + 3, at]))
            mean = np.uint32((both & 0xFFFF) + (both >> 16) + 2) >> 2
            cells[row, at] = (
                _byte(reds[top + red_row, at], red_column)
                | _byte(greens[top + green_row, at], green_column) << 8
                | _byte(blues[top + blue_row, at], blue_column) << 16
                | mean << 24
            )
    return cells.view(np.uint8)


@helper
def _byte(word: Any, place: int) -> Any:
    return np.uint32(word >> np.uint32(8 * place & 24)) & 0xFF


@helper
def _two_means(above: Any, below: Any) -> Any:
    """Of the two 2 x 2 squares in two words, each in one half of the result."""
    halves = 0x00FF00FF
    sums = np.uint32((above & halves) + (above >> 8 & halves) + (below & halves) + (below >> 8 & halves))
    return np.uint32(sums + 0x00020002) >> 2 & halves


@kernel
def _differences(cells: Bytes2, levels: Bytes2, gains: Signed2, change: Singles1) -> Differences:
    """A line sensor's one row of `levels` and `gains` serves for all."""
    differences, whole_change = np.empty(cells.shape, np.int8), np.empty(len(change), np.int8)
    for at in range(len(change)):
        whole_change[at] = _signed_byte(np.int32(np.rint(change[at])))
    for row in range(len(cells)):
        own = row % len(levels)
        for at in range(len(change)):
            raw = np.int32(np.int32(cells[row, at]) - np.int32(levels[own, at]))
            even = np.float32(1 / GAIN_STEPS) * np.float32(raw) * np.float32(gains[own, at])
            differences[row, at] = _signed_byte(np.int32(np.rint(even)) - whole_change[at])
    return differences


@helper
def _signed_byte(level: Any) -> Any:
    return min(max(np.int32(level), np.int32(-128)), np.int32(127))


def is_shadow(pixels: Floats, belt: Floats) -> Mask:
    """`pixels` are rows x columns x RGB."""
    background = Background(belt.astype(np.float32))
    lift, foreign = background.split(pixels)
    return (lift < 0) & (lift > -BLACK_SHARE * background.level) & (foreign < SHADOW_TINT)


def highest(table: Floats) -> Floats:
    """Of each place's channels. NumPy is many times slower along that axis."""
    return reduce(np.maximum, cv2.split(table))


@cache
def _square(cells: int) -> Mask:
    return np.ones((2 * cells + 1,) * 2, np.uint8)


def grown(mask: Mask, cells: int) -> Mask:
    return cv2.dilate(mask, _square(cells))


def grown_round(mask: Mask, cells: int) -> Mask:
    """By an octagon, which is far quicker than a disc. A square reaches 1.4 times as far at its corners."""
    return cv2.dilate(grown(mask, cells // 2), _CROSS, iterations=cells - cells // 2)
