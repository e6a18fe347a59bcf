"""A frame as a grid of cells, each with its difference from the empty belt."""

from functools import reduce

import cv2
import numpy as np

from pillgate.acquisition.scene import Scene
from pillgate.imaging.background import Background
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import SITES, Floats, Mask, PixelFormat, Raw, thumbnail, to_bytes

# int8, rows x columns x 4, in corrected levels: one pixel of each colour, and the mean of the whole cell.
Differences = Floats
MEAN = 3
GAIN_STEPS = 24  # to a unit, in a signed byte
SHADOW_TINT = 14  # levels, as `Background` weighs them: noise stays under this
BLACK_SHARE = 0.65  # no shadow takes more of the light; on a dark belt, `SHADOW_TINT` alone would admit black


class BeltModel:
    """The calibrated belt, and the film and the light as they have been followed since.

    This only decides what is an object. A tablet's pixels are corrected by the calibration alone.
    """

    def __init__(self, scene: Scene) -> None:
        flat = scene.flat
        self._format, self._colour = flat.pixel_format, flat.belt_colour
        sites = thumbnail(np.arange(4).reshape(2, 2), self._format, 2)[0, 0]
        self._sites = [SITES[site] for site in (sites if self._format.is_bayer else (0, 1, 3))]
        repeats = CELL_PX // 2 if len(flat.levels) == 2 else 1
        levels, gains = (np.concatenate([table] * repeats) for table in (flat.levels, flat.gains))
        self._levels = to_bytes(self._sampled(levels))
        gains = np.rint(self._sampled(gains) * GAIN_STEPS).clip(1, 127).astype(np.int8)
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
        change = self._change[left // CELL_PX : right // CELL_PX, :MEAN].mean(axis=0)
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
        cells = self._sampled(raw)
        if len(self._levels) < len(cells):  # a line sensor's one row serves for all
            self._levels, self._gains = (one[:1].repeat(len(cells), 0) for one in (self._levels, self._gains))
        levels, gains = self._levels[: len(cells)], self._gains[: len(cells)]
        change = np.rint(self._change[None]).astype(np.int8).repeat(len(cells), axis=0)
        raw_differences = cv2.subtract(cells, levels, dtype=cv2.CV_8S)
        differences = cv2.subtract(cv2.multiply(raw_differences, gains, scale=1 / GAIN_STEPS), change)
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
        return is_shadow(self._colour + differences[..., :MEAN].astype(np.float32), self._colour)

    def _sampled(self, raw: Raw) -> Floats:
        if self._format is PixelFormat.RGB8:
            planes = [raw[row::CELL_PX, column::CELL_PX, at] for at, (row, column) in enumerate(self._sites)]
            raw = cv2.cvtColor(raw, cv2.COLOR_RGB2GRAY)
        else:
            planes = [raw[row::CELL_PX, column::CELL_PX] for row, column in self._sites]
        return cv2.merge([*map(np.ascontiguousarray, planes), quartered(raw)])


def is_shadow(pixels: Floats, belt: Floats) -> Mask:
    """`pixels` are rows x columns x RGB."""
    background = Background(belt.astype(np.float32))
    lift, foreign = background.split(pixels)
    return (lift < 0) & (lift > -BLACK_SHARE * background.level) & (foreign < SHADOW_TINT)


def quartered(table: Floats) -> Floats:
    """The mean of each 4 x 4. OpenCV halves several times faster than it quarters."""
    for _ in range(2):
        table = cv2.resize(table, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return table


def highest(table: Floats) -> Floats:
    """Of each place's channels. NumPy is many times slower along that axis."""
    return reduce(np.maximum, cv2.split(table))


def grown(mask: Mask, cells: int) -> Mask:
    return cv2.dilate(mask, np.ones((2 * cells + 1,) * 2, np.uint8))


def grown_round(mask: Mask, cells: int) -> Mask:
    """By an octagon, which is far quicker than a disc. A square reaches 1.4 times as far at its corners."""
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    return cv2.dilate(grown(mask, cells // 2), cross, iterations=cells - cells // 2)
