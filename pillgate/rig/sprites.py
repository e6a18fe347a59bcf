"""Tablets as the sensor would record them under even light. Each pose is drawn once, and kept."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, PixelFormat, mosaic, plain, to_bytes
from pillgate.rig.cutouts import Cutout

MARGIN_PX = 8


@dataclass(frozen=True)
class Sprite:
    top: int  # from the tablet's centre; both are even
    left: int
    differences: list[Floats]  # from the empty belt, in raw levels: one for each format


class Sprites:
    def __init__(
        self, cutouts: Sequence[Cutout], belt: Floats, formats: Sequence[PixelFormat], *, mirrored: bool
    ) -> None:
        """A `mirrored` tablet is turned upside down within the rows that it covers."""
        self._cutouts, self._belt, self._formats, self._mirrored = cutouts, to_bytes(belt), formats, mirrored
        self._drawn: dict[tuple[int, float], Sprite] = {}

    def posed(self, cutout: int, angle_deg: float) -> Sprite:
        if (cutout, angle_deg) not in self._drawn:
            self._drawn[cutout, angle_deg] = self._draw(self._cutouts[cutout], angle_deg)
        return self._drawn[cutout, angle_deg]

    def _draw(self, cutout: Cutout, angle_deg: float) -> Sprite:
        middle = (np.array(cutout.alpha.shape[::-1]) - 1) / 2
        matrix = cv2.getRotationMatrix2D(tuple(middle), angle_deg, 1)
        rim = cutout.rim() @ matrix[:, :2].T
        least, most = rim.min(axis=0), rim.max(axis=0)
        matrix[:, 2] -= middle
        if self._mirrored:
            matrix[1] = (0, 0, least[1] + most[1]) - matrix[1]
        (left, top), (right, bottom) = (
            (corner.astype(int) & ~1).tolist() for corner in (least - MARGIN_PX, most + MARGIN_PX)
        )
        matrix[:, 2] -= left, top
        size = right - left, bottom - top
        turned = cv2.warpAffine(cutout.pixels, matrix, size, flags=cv2.INTER_CUBIC)
        cover = cv2.warpAffine(cutout.alpha, matrix, size) / np.float32(255)
        differences = []
        for pixel_format in self._formats:
            belt = mosaic(plain(self._belt, *size[::-1]), pixel_format)
            difference = mosaic(turned, pixel_format).astype(np.float32) - belt
            differences.append(np.rint((difference.T * cover.T).T).astype(np.int16))
        return Sprite(top, left, differences)
