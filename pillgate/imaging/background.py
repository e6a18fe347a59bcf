"""The colours that the belt can have: its own, and the same in a shadow."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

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
        lift, *hue = cv2.split(cv2.transform(np.asarray(pixels, np.float32), _axes(*self.colour.tolist())))
        beyond = lift - np.maximum(np.minimum(lift, 0), -self.deepest * self.level)
        return Shading(lift, cv2.magnitude(beyond, cv2.magnitude(*hue)))


@lru_cache(maxsize=256)
def _axes(*colour: float) -> Floats:
    """The affine map from RGB to brightness and two axes of hue, all zero on a belt of this colour."""
    red, green, blue = (level + BLACK_LEVELS for level in colour)
    axes = np.array([(red, green, blue), (green, -red, 0), (red * blue, green * blue, -(red**2) - green**2)])
    axes *= np.array([[1], [HUE_WEIGHT], [HUE_WEIGHT]]) / np.sqrt(3 * (axes**2).sum(axis=1, keepdims=True))
    return np.column_stack([axes, -axes @ colour])


def evenly_lit(view: Picture) -> Picture:
    """Without the slope that the light has from one side of a small view to the other."""
    top, bottom, left, right = (
        np.sort(side, axis=0)[len(side) // 2].astype(np.float32)
        for side in (view[0], view[-1], view[:, 0], view[:, -1])
    )
    down, across = bottom - top, right - left
    # An object or a shadow along one side would make the two pairs of sides disagree.
    disagreement = np.abs(top + bottom - left - right).max()
    if np.abs([down, across]).max() <= max(LEAST_SLOPE, 1.5 * disagreement):
        return view
    y, x = (np.linspace(-0.5, 0.5, count, dtype=np.float32)[:, None] for count in view.shape[:2])
    return to_bytes(view - (y * down)[:, None] - x * across)
