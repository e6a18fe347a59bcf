"""Cuts a tablet's crop out of its picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from pillgate.imaging.compiled import Bytes2, kernel
from pillgate.imaging.flatfield import RawPatch
from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.imaging.resampling import CUBIC_TAPS, blurred, warped_over

RIM_PX = 3  # belt kept around a contour of whole pixels, so that the true edge is always in the crop
SHARP_DOWN_TO = 0.8  # a scale; a crop that shrinks its picture more would alias
EDGE_BLUR_PX = 2.0
NOISE_BLUR_PX = 1.2  # noise too is sharp at any focus
RIM_WEIGHT = 0.005  # so that a blank face is measured by its rim, and not by its noise
_RIM = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * RIM_PX + 1,) * 2)


class Window(NamedTuple):
    """A disc of the picture beside the tablet, which the crop must show."""

    centre: tuple[float, float]
    radius_px: float


@dataclass(frozen=True)
class CropTransform:
    from_picture: Floats  # the affine map from the picture to the crop
    weight: Mask  # of the crop's size: 255 on the tablet, and 0 where the backdrop is painted
    backdrop: tuple[int, int, int]

    @classmethod
    def round(
        cls, points: Floats, from_picture: Floats, shape: tuple[int, ...], backdrop: tuple[int, int, int]
    ) -> "CropTransform":
        """Shadows, dust and neighbours are no part of the tablet, so only this contour is kept."""
        keep = _filled(points, from_picture, shape)
        return cls(from_picture, cv2.GaussianBlur(cv2.dilate(keep, _RIM), (5, 5), 0), backdrop)

    @classmethod
    def close_round(
        cls,
        points: Floats,
        from_picture: Floats,
        shape: tuple[int, ...],
        backdrop: tuple[int, int, int],
        windows: Sequence[Window] = (),
    ) -> "CropTransform":
        """For a contour that lies on the true edge. No shadow or grain beside it can then move a score."""
        # Drawn at twice the size, a straight side has no stairs that would look like chips.
        doubled = 2 * from_picture + [(0, 0, 0.5), (0, 0, 0.5)]
        keep = _grown_and_halved(_filled(points, doubled, (2 * shape[0], 2 * shape[1])))
        scale = math.hypot(*from_picture[0, :2].tolist())
        for centre, radius_px in windows:
            x, y = np.rint(from_picture @ (*centre, 1)).astype(int).tolist()
            cv2.circle(keep, (x, y), round(scale * radius_px), (255,), cv2.FILLED, cv2.LINE_AA)
        return cls(from_picture, cv2.GaussianBlur(keep, (3, 3), 0), backdrop)

    @property
    def blur_px(self) -> float:
        """The deviation of the Gaussian that the picture is blurred with first; 0 for none."""
        scale = math.hypot(*self.from_picture[0, :2].tolist())
        return 0.35 / scale if scale < SHARP_DOWN_TO else 0

    def of(self, picture: Picture) -> Picture:
        to_picture = cv2.invertAffineTransform(self.from_picture)
        picture, corner = self._window(picture, to_picture)
        to_picture[:, 2] -= corner
        if self.blur_px:
            picture = blurred(picture, self.blur_px)
        return warped_over(picture, to_picture, self.weight, self.backdrop)

    def _window(self, picture: Picture, to_picture: Floats) -> tuple[Picture, tuple[int, int]]:
        """The part of a picture that the blur and the cubic read, and its first column and row."""
        rows, columns = self.weight.shape
        corners = np.array([[(0, 0), (columns, 0), (columns, rows), (0, rows)]], np.float32)
        x, y, width, height = cv2.boundingRect(cv2.transform(corners, to_picture))
        margin = CUBIC_TAPS + math.ceil(3 * self.blur_px)
        left, top = max(0, min(x, picture.shape[1]) - margin), max(0, min(y, len(picture)) - margin)
        return picture[top : max(0, y + height) + margin, left : max(0, x + width) + margin], (left, top)


def _filled(points: Floats, from_picture: Floats, shape: tuple[int, ...]) -> Mask:
    """OpenCV's smooth edge reaches most of a pixel past the contour."""
    rim = np.rint(cv2.transform(points[None], from_picture) * 16).astype(np.int32)
    return cv2.fillPoly(np.zeros(shape[:2], np.uint8), [rim], (255,), cv2.LINE_AA, shift=4)


@kernel
def _grown_and_halved(mask: Bytes2) -> Mask:
    """Each pixel takes the highest of itself and its four neighbours. Then each 2 x 2 is averaged."""
    rows, columns = mask.shape
    half, grown = np.empty((rows // 2, columns // 2), np.uint8), np.empty((2, columns), np.uint8)
    padded = np.zeros(columns + 2, np.uint8)
    for row in range(rows):
        for at in range(columns):
            padded[at + 1] = mask[row, at]
        for at in range(columns):
            above, below = mask[max(row - 1, 0), at], mask[min(row + 1, rows - 1), at]
            grown[row % 2, at] = max(padded[at], padded[at + 1], padded[at + 2], above, below)
        for at in range(columns // 2 if row % 2 else 0):
            left, right = grown[0, 2 * at] + grown[1, 2 * at], grown[0, 2 * at + 1] + grown[1, 2 * at + 1]
            half[row // 2, at] = np.int16(left + right + 2) >> 2
    return half


@dataclass(frozen=True)
class RawCrop(RawPatch):
    """All that a GPU needs to make a crop."""

    cut: CropTransform

    def crop(self) -> Picture:
        return self.cut.of(self.developed())


CropSource = Picture | RawCrop  # a finished crop, or what to make one from


def edge_width(crop: Picture) -> float:
    """The blur of a crop's edges, in pixels: the wider they are, the less a known blur flattens them."""
    return _width(np.ascontiguousarray(crop[..., 1], np.float32), None)


def face_width(crop: Picture) -> float:
    """The same for what is on its face. The painted rim is sharp at any focus, and can outweigh all else."""
    green = cv2.GaussianBlur(np.ascontiguousarray(crop[..., 1], np.float32), (0, 0), NOISE_BLUR_PX)
    rows, columns = green.shape
    weights = np.full_like(green, math.sqrt(RIM_WEIGHT))
    weights[rows // 4 : rows - rows // 4, columns // 5 : columns - columns // 5] = 1
    return _width(green, weights)


def _width(green: Floats, weights: Floats | None) -> float:
    def energy(levels: Floats) -> float:
        slopes = (cv2.Sobel(levels, -1, *order) for order in ((1, 0), (0, 1)))
        return 1 + sum(cv2.norm(one if weights is None else one * weights, cv2.NORM_L2SQR) for one in slopes)

    sharp, soft = energy(green), energy(cv2.GaussianBlur(green, (0, 0), EDGE_BLUR_PX))
    return float(EDGE_BLUR_PX / np.sqrt(max((sharp / soft) ** 2 - 1, 0.01)))


def enlarged(heat_map: Floats, crop: Picture) -> Floats:
    return cv2.resize(heat_map, (crop.shape[1], crop.shape[0]), interpolation=cv2.INTER_LINEAR)
