"""A defect, as `inspect`, the records and the pictures give it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, Mask

BLUR_PX = 1.5  # what a sharp lens makes of a point. It is taken out of a size, and none is smaller


class Kind(StrEnum):
    CHIP = "chip"
    CRACK = "crack"
    SCRATCH = "scratch"
    SPOT = "spot"
    FIBRE = "fibre"
    PRINT = "print"
    COLOUR = "colour"
    OTHER = "other"


@dataclass(frozen=True)
class Defect:
    """Pixels are those of the picture, and not of the crop."""

    kind: str  # a `Kind`, or a name that the user taught
    size_mm: float | None
    size_px: float  # its greatest extent
    x_px: float
    y_px: float
    outlines: tuple[Floats, ...] = field(repr=False, compare=False)  # one for each piece; n x 2, as (x, y)

    @classmethod
    def within(
        cls, outlines: Sequence[Floats], kind: str, mm_per_px: float | None, pixel_px: float = 1
    ) -> "Defect":
        """The outlines run through the middles of a mask's outermost pixels, which are `pixel_px` wide."""
        points = np.concatenate(outlines).astype(np.float32)
        size_px = extent(points) + 0.7 * pixel_px  # a whole pixel more would make a disc too large
        size_px = max(size_px**2 - BLUR_PX**2, BLUR_PX**2) ** 0.5
        x, y = cv2.minAreaRect(points)[0]
        size_mm = round(size_px * mm_per_px, 2) if mm_per_px else None
        return cls(str(kind), size_mm, round(size_px, 1), round(x, 1), round(y, 1), tuple(outlines))

    def as_json(self) -> dict[str, str | float | None]:
        return {key: getattr(self, key) for key in ("kind", "size_mm", "size_px", "x_px", "y_px")}

    def mask(self, shape: tuple[int, ...], from_picture: Floats | None = None) -> Mask:
        """Of the picture, or of the crop that `from_picture` leads to."""
        mask = np.zeros(shape[:2], np.uint8)
        for outline in self.outlines:
            points = outline if from_picture is None else moved(outline, from_picture)
            cv2.fillPoly(mask, [np.rint(points).astype(np.int32)], (1,))
        return mask


def extent(points: Floats) -> float:
    """The greatest distance between two of them."""
    x, y = cv2.convexHull(points.astype(np.float32)).reshape(-1, 2).T
    return float(np.hypot(x[:, None] - x, y[:, None] - y).max())


def moved(points: Floats, matrix: Floats) -> Floats:
    result: Floats = points @ matrix[:, :2].T + matrix[:, 2]
    return result


def outlines_of(mask: Mask) -> list[Floats]:
    borders, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [border.reshape(-1, 2).astype(np.float32) for border in borders]


def grown(mask: Mask, px: int) -> Mask:
    return cv2.dilate(mask.astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * px + 1,) * 2))
