"""The colours that the belt can have: its own, and the same in a shadow."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from pillgate.imaging.compiled import Bytes3, Doubles2, Singles1, helper, kernel
from pillgate.imaging.pixels import Floats, Picture, to_bytes

DEEPEST_SHADOW = 0.55  # the share of the light that a shadow may take, unless teaching saw deeper ones
HUE_WEIGHT = 2.0  # a shadow changes brightness but not hue, so hue is the better evidence
LEAST_SLOPE = 3  # levels
BLACK_LEVELS = 16  # this keeps the hue of a nearly black belt, which is mostly noise, close to grey


class Shading(NamedTuple):
    """Both are in levels."""

    lift: Floats  # how much lighter than the belt; negative in a shadow
    foreign: Floats  # how far from every colour that belt or shadow can have


@dataclass(frozen=True)
class Background:
    colour: Floats
    deepest: float = DEEPEST_SHADOW

    @property
    def level(self) -> float:
        """The lift of the belt over black."""
        return -float(_axes(*self.colour.tolist())[0, 3])

    def split(self, pixels: Picture) -> Shading:
        planes = _split(pixels.reshape(-1), _axes(*self.colour.tolist()), self.deepest)
        planes = planes.reshape(2, *pixels.shape[:-1])
        return Shading(planes[0], planes[1])


@kernel
def _split(pixels: Singles1, axes: Doubles2, deepest: float) -> Floats:
    planes = np.empty((2, len(pixels) // 3), np.float32)
    darkest = np.float32(deepest * axes[0, 3])
    brightness, first_hue, second_hue = _row(axes, 0), _row(axes, 1), _row(axes, 2)
    for at in range(planes.shape[1]):
        colour = pixels[3 * at], pixels[3 * at + 1], pixels[3 * at + 2]
        lift, one, other = _along(brightness, colour), _along(first_hue, colour), _along(second_hue, colour)
        beyond = lift - max(min(lift, np.float32(0)), darkest)
        planes[0, at], planes[1, at] = lift, np.sqrt(beyond * beyond + one * one + other * other)
    return planes


@helper
def _row(axes: Floats, at: int) -> Any:
    return np.float32(axes[at, 0]), np.float32(axes[at, 1]), np.float32(axes[at, 2]), np.float32(axes[at, 3])


@helper
def _along(axis: Any, colour: Any) -> Any:
    return axis[0] * colour[0] + axis[1] * colour[1] + axis[2] * colour[2] + axis[3]


@lru_cache(maxsize=256)
def _axes(*colour: float) -> Floats:
    """The affine map from RGB to brightness and two axes of hue, all zero on a belt of this colour."""
    red, green, blue = (level + BLACK_LEVELS for level in colour)
    axes = np.array([(red, green, blue), (green, -red, 0), (red * blue, green * blue, -(red**2) - green**2)])
    axes *= np.array([[1], [HUE_WEIGHT], [HUE_WEIGHT]]) / np.sqrt(3 * (axes**2).sum(axis=1, keepdims=True))
    return np.column_stack([axes, -axes @ colour])


def evenly_lit(view: Picture) -> Picture:
    """Without the slope that the light has from one side of a small view to the other."""
    sides = border_medians(view)[:4].tolist()
    colours = list(zip(*sides, strict=True))
    slope = max(max(abs(bottom - top), abs(right - left)) for top, bottom, left, right in colours)
    # An object or a shadow along one side would make the two pairs of sides disagree.
    disagreement = max(abs(top + bottom - left - right) for top, bottom, left, right in colours)
    if slope <= max(LEAST_SLOPE, 1.5 * disagreement):
        return view
    down, across = np.subtract(sides[1::2], sides[::2], dtype=np.float32)
    y, x = (np.linspace(-0.5, 0.5, count, dtype=np.float32)[:, None] for count in view.shape[:2])
    return to_bytes(view - (y * down)[:, None] - x * across)


@kernel
def border_medians(view: Bytes3) -> Floats:
    """The median colour of its top, bottom, left and right, and then that of all four together."""
    rows, columns, colours = view.shape
    if colours != 3 or not view.size:
        raise ValueError("This is no RGB picture.")
    medians, counts = np.zeros((5, 3), np.float32), np.zeros((5, 3, 256), np.int32)
    for side in range(5):
        length = (columns, columns, rows, rows, 2 * (rows + columns))[side]
        for at in range(length if side < 4 else 0):
            row, column = (side * (rows - 1), at) if side < 2 else (at, (side - 2) * (columns - 1))
            for colour in range(3):
                counts[side, colour, view[row, column, colour]] += 1
                counts[4, colour, view[row, column, colour]] += 1
        for colour in range(3):
            level, reached = 0, counts[side, colour, 0]
            while level < 255 and reached <= length // 2:
                level += 1
                reached += counts[side, colour, level]
            medians[side, colour] = level
    return medians
