"""Cuts a tablet's crop out of its picture, and lays an anomaly map over one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from pillgate.imaging.flatfield import RawPatch
from pillgate.imaging.pixels import Floats, Mask, Picture, plain, to_bytes

RIM_PX = 3  # belt kept around a contour of whole pixels, so that the true edge is always in the crop
SHARP_DOWN_TO = 0.8  # a scale; a crop that shrinks its picture more would alias
_RIM = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * RIM_PX + 1,) * 2)
_HALF_PIXEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_backdrop = lru_cache(maxsize=4)(plain)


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
        keep = cv2.dilate(_filled(points, doubled, (2 * shape[0], 2 * shape[1])), _HALF_PIXEL)
        keep = cv2.resize(keep, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        scale = float(np.hypot(*from_picture[0, :2]))
        for centre, radius_px in windows:
            x, y = np.rint(from_picture @ (*centre, 1)).astype(int).tolist()
            cv2.circle(keep, (x, y), round(scale * radius_px), (255,), cv2.FILLED, cv2.LINE_AA)
        return cls(from_picture, cv2.GaussianBlur(keep, (3, 3), 0), backdrop)

    @property
    def blur_px(self) -> float:
        """The deviation of the Gaussian that the picture is blurred with first; 0 for none."""
        scale = float(np.hypot(*self.from_picture[0, :2]))
        return 0.35 / scale if scale < SHARP_DOWN_TO else 0

    def of(self, picture: Picture) -> Picture:
        if self.blur_px:
            picture = cv2.GaussianBlur(picture, (0, 0), self.blur_px)
        rows, columns = self.weight.shape
        pixels = cv2.warpAffine(
            picture,
            self.from_picture,
            (columns, rows),
            flags=cv2.INTER_CUBIC,
            borderMode=cv2.BORDER_REPLICATE,
        )
        weight = self.weight * np.float32(1 / 255)
        return cv2.blendLinear(pixels, _backdrop(self.backdrop, rows, columns), weight, 1 - weight)


def _filled(points: Floats, from_picture: Floats, shape: tuple[int, ...]) -> Mask:
    """OpenCV's smooth edge reaches most of a pixel past the contour."""
    rim = np.rint(cv2.transform(points[None], from_picture) * 16).astype(np.int32)
    return cv2.fillPoly(np.zeros(shape[:2], np.uint8), [rim], (255,), cv2.LINE_AA, shift=4)


@dataclass(frozen=True)
class RawCrop(RawPatch):
    """All that a GPU needs to make a crop."""

    cut: CropTransform

    def crop(self) -> Picture:
        return self.cut.of(self.developed())


CropSource = Picture | RawCrop  # a finished crop, or what to make one from


def enlarged(heat_map: Floats, crop: Picture) -> Floats:
    return cv2.resize(heat_map, (crop.shape[1], crop.shape[0]), interpolation=cv2.INTER_LINEAR)


def overlay(crop: Picture, heat_map: Floats) -> Picture:
    """Colours keep their meaning between tablets: yellow nears the threshold, and red is past it."""
    heat = enlarged(heat_map.astype(np.float32), crop)
    green = to_bytes(230 - 210 * _ramp(heat, 0.9, 1.2))
    colour = cv2.merge([np.full_like(green, 255), green, np.zeros_like(green)])
    weight = _ramp(heat, 0.85, 1.0) / 2
    return cv2.blendLinear(colour, crop, weight, 1 - weight)


def _ramp(heat: Floats, start: float, end: float) -> Floats:
    return ((heat - start) / (end - start)).clip(0, 1)
