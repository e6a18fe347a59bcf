"""What teaching knows of a product's outline, and the geometry of closed curves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict

from pillgate.imaging.background import DEEPEST_SHADOW
from pillgate.imaging.compiled import Singles1, Singles2, kernel
from pillgate.imaging.pixels import Floats, Picture
from pillgate.imaging.segmentation import FAINTEST_CONTRAST

STORED_POINTS = 128
CELLS_ACROSS = 26  # the root of a tablet's area, in cells of the coarse view
LARGEST_CELL_PX = 9  # a picture that needs larger cells is shrunk first
RAY_SPACING_PX = 3
FEWEST_RAYS = 48
SAME_COLOUR_LEVELS = 12


class Threshold(BaseModel):
    """Which cells show where to look for a tablet. They need not be all of it, nor only it."""

    model_config = ConfigDict(frozen=True)

    shadow: float  # cells that could be a shadow this deep are left out
    level: float


class Silhouette(BaseModel):
    model_config = ConfigDict(frozen=True)

    points: tuple[tuple[float, float], ...]  # pixels from its centre, with the long axis along x
    threshold: Threshold
    colours: tuple[tuple[int, int, int], ...] = ()  # those found just inside the rim
    deepest_shadow: float = DEEPEST_SHADOW
    shadow_alike: float = 0  # how much shadow has the tablet's own colours, as a share of its area
    fragment_contrast: int = FAINTEST_CONTRAST  # levels; what is fainter beside the tablet counts as belt


class Palette:
    def __init__(self, colours: Sequence[tuple[int, int, int]]) -> None:
        self._colours = np.array(colours, np.float32).reshape(-1, 3)
        self.is_known = bool(colours)

    def distance(self, pixels: Picture) -> Floats:
        """Each pixel's, in levels, from the nearest of its colours. Zero if it has none yet."""
        if not self.is_known:
            return np.zeros(pixels.shape[:-1], np.float32)
        return _distances(pixels.reshape(-1), self._colours).reshape(pixels.shape[:-1])


@kernel
def _distances(pixels: Singles1, colours: Singles2) -> Floats:
    least = np.empty(len(pixels) // 3, np.float32)
    least[:] = np.inf
    for colour in range(len(colours)):
        red, green, blue = colours[colour, 0], colours[colour, 1], colours[colour, 2]
        for at in range(len(least)):
            square = (pixels[3 * at] - red) ** 2 + (pixels[3 * at + 1] - green) ** 2
            least[at] = min(least[at], square + (pixels[3 * at + 2] - blue) ** 2)
    for at in range(len(least)):
        least[at] = np.sqrt(least[at] / np.float32(3))
    return least


class Pose(NamedTuple):
    x: float
    y: float
    angle: float  # radians, clockwise from +x

    @property
    def rotation(self) -> Floats:
        """For row vectors."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return np.array([(cos, sin), (-sin, cos)], np.float32)


@dataclass(frozen=True)
class Shape:
    """A silhouette at the scale at which it is traced, with a ray through each point."""

    points: Floats
    normals: Floats  # outward
    shrink: int  # pixels of the picture to one of these
    cell_px: int

    @classmethod
    def of(cls, silhouette: Silhouette) -> Self:
        points = np.array(silhouette.points, np.float32)
        cell = cv2.contourArea(points) ** 0.5 / CELLS_ACROSS
        shrink = int(np.ceil(cell / LARGEST_CELL_PX))
        points /= shrink
        points = resampled(points, max(FEWEST_RAYS, round(cv2.arcLength(points, True) / RAY_SPACING_PX)))
        return cls(points, outward_normals(smoothed(points, 5)), shrink, max(1, round(cell / shrink)))

    @cached_property
    def area(self) -> float:
        return cv2.contourArea(self.points)

    @cached_property
    def sides(self) -> Floats:
        """Its length and width."""
        sides: Floats = np.ptp(self.points, axis=0)
        return sides

    @cached_property
    def radius(self) -> float:
        return float(np.hypot(*self.points.T).max())

    @cached_property
    def period(self) -> float:
        """The turn after which it looks the same to the coarse search: none, a half or a whole."""
        if np.ptp(np.hypot(*self.points.T)) < self.cell_px / 2:
            return 0
        apart = max(
            abs(cv2.pointPolygonTest(self.points, (-x, -y), True)) for x, y in self.points[::4].tolist()
        )
        return np.pi if apart < self.cell_px else 2 * np.pi


def resampled(points: Floats, count: int) -> Floats:
    """Evenly spaced along a closed curve."""
    closed = np.vstack([points, points[:1]])
    way = np.append(0, np.hypot(*np.diff(closed, axis=0).T).cumsum())
    places = np.linspace(0, way[-1], count, endpoint=False)
    return np.column_stack([np.interp(places, way, values) for values in closed.T]).astype(np.float32)


def wrapped(values: Floats, overlap: int) -> Floats:
    """The values round a closed curve, carried on past both ends."""
    return np.concatenate([values[-overlap:], values, values[:overlap]])


def smoothed(values: Floats, count: int) -> Floats:
    """A running mean round a closed curve."""
    return _running_mean(values.reshape(len(values), -1), count).reshape(values.shape)


@kernel
def _running_mean(values: Singles2, count: int) -> Floats:
    means = np.empty(values.shape, np.float32)
    length = len(values)
    for column in range(values.shape[1] if length else 0):
        total, first = 0.0, -(count // 2) % length
        last = first
        for at in range(1 - count, length):
            total += values[last, column]
            last = last + 1 if last + 1 < length else 0
            if at >= 0:
                means[at, column] = total / count
                total -= values[first, column]
                first = first + 1 if first + 1 < length else 0
    return means


@kernel
def along_rays(origins: Singles2, directions: Singles2, distances: Singles1) -> Floats:
    """The x and the y of samples on rays. Each has a row for each distance, and a column for each ray."""
    places = np.empty((2, len(distances), len(origins)), np.float32)
    starts, steps = np.empty(len(origins), np.float32), np.empty(len(origins), np.float32)
    for axis in range(2):
        for ray in range(len(origins)):
            starts[ray], steps[ray] = origins[ray, axis], directions[ray, axis]
        for row in range(len(distances)):
            distance = distances[row]
            for ray in range(len(origins)):
                places[axis, row, ray] = starts[ray] + distance * steps[ray]
    return places


def outward_normals(points: Floats) -> Floats:
    longer = wrapped(points, 1)
    tangents = longer[2:] - longer[:-2]
    outward = np.sign(cv2.contourArea(points, oriented=True)) * np.array([1, -1])
    return np.asarray(outward * tangents[:, ::-1] / (np.hypot(*tangents.T)[:, None] + 1e-6), np.float32)
