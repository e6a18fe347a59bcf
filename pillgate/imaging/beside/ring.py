"""The belt round a tablet, unrolled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from pillgate.imaging.compiled import Singles2, kernel
from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.imaging.silhouette.model import along_rays, smoothed

STEADY_POINTS = 13  # a ray's direction is averaged over these, so that a rough rim does not scatter the rays


@dataclass(frozen=True)
class Ring:
    """Samples on rays out from a contour: a row for each distance, and a column for each ray."""

    origins: Floats  # of the rays, on the rim
    directions: Floats
    distances: Floats
    step_px: float

    @classmethod
    def around(cls, contour: Floats, first_px: float, last_px: float, step_px: float, overlap: int) -> Self:
        """It goes on for `overlap` columns past each end, so that nothing is cut in two by the join."""
        contour = contour.astype(np.float32)
        points = contour[:: max(1, round(step_px * len(contour) / cv2.arcLength(contour, True)))]
        steady = smoothed(smoothed(points, STEADY_POINTS), STEADY_POINTS)
        outward = math.copysign(1, cv2.contourArea(contour, oriented=True))
        origins, directions = _rays(smoothed(points, 3), steady, outward, last_px / 2, step_px, overlap)
        distances = np.arange(first_px, last_px + step_px, step_px, dtype=np.float32)
        return cls(origins, directions, distances, step_px)

    @cached_property
    def places(self) -> Floats:
        """The x of every sample, and the y."""
        return along_rays(self.origins, self.directions, self.distances)

    def of(self, picture: Picture) -> Picture:
        """Each sample is the mean of about a step's square. Past the picture, its border is repeated."""
        shrink = round(self.step_px)
        left, top, right, bottom = self._bounds(picture.shape)
        window = cv2.resize(
            picture[top:bottom, left:right], None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA
        )
        corner = np.array([left + (shrink - 1) / 2, top + (shrink - 1) / 2], np.float32)
        x, y = along_rays((self.origins - corner) / shrink, self.directions, self.distances / shrink)
        window = cv2.cvtColor(window, cv2.COLOR_RGB2RGBA)  # four channels are sampled twice as fast as three
        samples = cv2.remap(window, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return cv2.cvtColor(samples, cv2.COLOR_RGBA2RGB)

    def on_belt(self, shape: tuple[int, ...], objects: Sequence[tuple[Floats, float]]) -> Mask:
        """Which samples are in the picture and clear of the objects, each a contour and a margin round it."""
        x, y = self.places
        if not objects:
            return np.asarray((x >= 0) & (y >= 0) & (x < shape[1] - 1) & (y < shape[0] - 1)).view(np.uint8)
        left, top, right, bottom = self._bounds(shape)
        belt = np.ones((bottom - top, right - left), np.uint8)
        for contour, margin_px in objects:
            corners = [np.rint(contour - (left, top)).astype(np.int32)]
            cv2.fillPoly(belt, corners, (0,))
            cv2.polylines(belt, corners, True, (0,), 1 + round(2 * margin_px))
        return cv2.remap(belt, x - left, y - top, cv2.INTER_NEAREST, borderValue=(0,))

    def areas_px(self, rows: Floats, columns: Floats) -> Floats:
        """How much of the picture each of these samples stands for."""
        apart = self.places[:, rows, columns] - self.places[:, rows, columns - 1]
        areas: Floats = self.step_px * np.hypot(*apart)
        return areas

    def _bounds(self, shape: tuple[int, ...]) -> tuple[int, int, int, int]:
        ends = along_rays(self.origins, self.directions, self.distances[:: max(1, len(self.distances) - 1)])
        (left, right), (top, bottom) = (cv2.minMaxLoc(places)[:2] for places in ends)
        spare = 2 * self.step_px
        return (
            max(0, int(left - spare)),
            max(0, int(top - spare)),
            min(shape[1], int(right + spare)),
            min(shape[0], int(bottom + spare)),
        )


@kernel
def _rays(
    rim: Singles2, steady: Singles2, outward: float, middle_px: float, step_px: float, overlap: int
) -> tuple[Floats, Floats]:
    """Their origins and directions. They fan out round a bend, so they are spaced evenly `middle_px` out."""
    count = len(rim)
    normals, way = np.empty((count, 2)), np.zeros(count + 1)
    for at in range(count):  # negative indices go round the curve
        after = at + 1 - count
        across, down = steady[after, 0] - steady[at - 1, 0], steady[after, 1] - steady[at - 1, 1]
        length = math.sqrt(across * across + down * down) + 1e-6
        normals[at, 0], normals[at, 1] = outward * down / length, -outward * across / length
    for at in range(count):
        across = rim[at, 0] - rim[at - 1, 0] + middle_px * (normals[at, 0] - normals[at - 1, 0])
        down = rim[at, 1] - rim[at - 1, 1] + middle_px * (normals[at, 1] - normals[at - 1, 1])
        way[at + 1] = way[at] + math.sqrt(across * across + down * down)

    rays = math.ceil(way[count] / step_px) + 2 * overlap
    origins, directions = np.empty((rays, 2), np.float32), np.empty((rays, 2), np.float32)
    at = 0  # the ray lies between this point and the one before it
    for ray in range(rays):
        place = (ray - overlap) * step_px
        place -= way[count] * np.floor(place / way[count])
        if place < way[at]:
            at = 0
        while at < count - 1 and way[at + 1] <= place:
            at += 1
        share = (place - way[at]) / max(way[at + 1] - way[at], 1e-9)
        for axis in range(2):
            origins[ray, axis] = (1 - share) * rim[at - 1, axis] + share * rim[at, axis]
            directions[ray, axis] = (1 - share) * normals[at - 1, axis] + share * normals[at, axis]
    return origins, directions
