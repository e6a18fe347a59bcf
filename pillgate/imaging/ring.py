"""The belt round a tablet, unrolled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.imaging.silhouette.model import smoothed

STEADY_POINTS = 13  # a ray's direction is averaged over these, so that a rough rim does not scatter the rays


@dataclass(frozen=True)
class Ring:
    """Samples on rays out from a contour: a row for each distance, and a column for each ray."""

    x: Floats
    y: Floats
    step_px: float

    @classmethod
    def around(cls, contour: Floats, first_px: float, last_px: float, step_px: float, overlap: int) -> Self:
        """It goes on for `overlap` columns past each end, so that nothing is cut in two by the join."""
        contour = contour.astype(np.float32)
        points = contour[:: max(1, round(step_px * len(contour) / cv2.arcLength(contour, True)))]
        rim = smoothed(points, 3)
        steady = smoothed(smoothed(points, STEADY_POINTS), STEADY_POINTS)
        tangent = np.roll(steady, -1, axis=0) - np.roll(steady, 1, axis=0)
        outward = np.sign(cv2.contourArea(contour, oriented=True)) * np.array([1, -1])
        normal = outward * tangent[:, ::-1] / (np.hypot(*tangent.T)[:, None] + 1e-6)

        # Rays fan out round a bend, so they are spaced evenly half way out.
        middle = rim + normal * last_px / 2
        way = np.hypot(*(middle - np.roll(middle, 1, axis=0)).T).cumsum()
        places = np.arange(-overlap, way[-1] / step_px + overlap) * step_px % way[-1]
        way = np.append(0, way)
        x, y, across, down = (
            np.interp(places, way, np.append(values[-1], values)).astype(np.float32)
            for values in (*rim.T, *normal.T)
        )
        distances = np.arange(first_px, last_px + step_px, step_px, dtype=np.float32)[:, None]
        return cls(x + distances * across, y + distances * down, step_px)

    def of(self, picture: Picture) -> Picture:
        """Each sample is the mean of about a step's square. Past the picture, its border is repeated."""
        shrink = round(self.step_px)
        left, top, right, bottom = self._bounds(picture.shape)
        window = cv2.resize(
            picture[top:bottom, left:right], None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA
        )
        x = (self.x - (left + (shrink - 1) / 2)) / shrink
        y = (self.y - (top + (shrink - 1) / 2)) / shrink
        return cv2.remap(window, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def on_belt(self, shape: tuple[int, ...], objects: Sequence[tuple[Floats, float]]) -> Mask:
        """Which samples are in the picture and clear of the objects, each a contour and a margin round it."""
        if not objects:
            return ((self.x >= 0) & (self.y >= 0) & (self.x < shape[1] - 1) & (self.y < shape[0] - 1)).view(
                np.uint8
            )
        left, top, right, bottom = self._bounds(shape)
        belt = np.ones((bottom - top, right - left), np.uint8)
        for contour, margin_px in objects:
            corners = [np.rint(contour - (left, top)).astype(np.int32)]
            cv2.fillPoly(belt, corners, (0,))
            cv2.polylines(belt, corners, True, (0,), 1 + round(2 * margin_px))
        return cv2.remap(belt, self.x - left, self.y - top, cv2.INTER_NEAREST, borderValue=(0,))

    def areas_px(self, rows: Floats, columns: Floats) -> Floats:
        """How much of the picture each of these samples stands for."""
        here, before = (rows, columns), (rows, columns - 1)
        areas: Floats = self.step_px * np.hypot(self.x[here] - self.x[before], self.y[here] - self.y[before])
        return areas

    def _bounds(self, shape: tuple[int, ...]) -> tuple[int, int, int, int]:
        spare = 2 * self.step_px
        return (
            max(0, int(self.x.min() - spare)),
            max(0, int(self.y.min() - spare)),
            min(shape[1], int(self.x.max() + spare)),
            min(shape[0], int(self.y.max() + spare)),
        )
