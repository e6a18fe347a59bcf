"""The 8-bit raw formats that pillgate works in, by their GenICam names, and the way from them to RGB."""

from enum import StrEnum
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

# OpenCV's stubs lose the element type, so these names say what the types cannot.
Picture = NDArray[Any]  # uint8 RGB, rows x columns x 3; a mono picture has three equal channels
Raw = NDArray[Any]  # uint8, rows x columns as the sensor gave it, and x 3 if it is RGB8
Mask = NDArray[Any]  # uint8, rows x columns, zero or not
Floats = NDArray[Any]


class PixelFormat(StrEnum):
    MONO8 = "Mono8"
    BAYER_RG8 = "BayerRG8"
    BAYER_GR8 = "BayerGR8"
    BAYER_GB8 = "BayerGB8"
    BAYER_BG8 = "BayerBG8"
    RGB8 = "RGB8"

    @property
    def is_colour(self) -> bool:
        return self is not PixelFormat.MONO8

    @property
    def is_bayer(self) -> bool:
        return self.startswith("Bayer")

    @property
    def upside_down(self) -> "PixelFormat":
        """The format of an even number of these rows, read from the last to the first."""
        if not self.is_bayer:
            return self
        return next(other for other, cell in _CELLS.items() if cell == _CELLS[self][2:] + _CELLS[self][:2])

    def shape(self, rows: int, columns: int) -> tuple[int, ...]:
        return (rows, columns, 3) if self is PixelFormat.RGB8 else (rows, columns)


# The colour of each site of a 2 x 2 cell, in reading order. Mono counts as green.
_CELLS = {
    PixelFormat.MONO8: "GGGG",
    PixelFormat.BAYER_RG8: "RGGB",
    PixelFormat.BAYER_GR8: "GRBG",
    PixelFormat.BAYER_GB8: "GBRG",
    PixelFormat.BAYER_BG8: "BGGR",
}
# Only OpenCV's four-letter names agree with GenICam: its two-letter ones swap red and blue.
# VNG is slower than the bilinear default, but keeps fine scratches and print sharp.
_TO_RGB = {
    PixelFormat.MONO8: cv2.COLOR_GRAY2RGB,
    PixelFormat.BAYER_RG8: cv2.COLOR_BayerRGGB2RGB_VNG,
    PixelFormat.BAYER_GR8: cv2.COLOR_BayerGRBG2RGB_VNG,
    PixelFormat.BAYER_GB8: cv2.COLOR_BayerGBRG2RGB_VNG,
    PixelFormat.BAYER_BG8: cv2.COLOR_BayerBGGR2RGB_VNG,
}
SITES = ((0, 0), (0, 1), (1, 0), (1, 1))


def demosaic(raw: Raw, pixel_format: PixelFormat) -> Picture:
    """`raw` must start at an even row and column of the sensor."""
    return raw if pixel_format is PixelFormat.RGB8 else cv2.cvtColor(raw, _TO_RGB[pixel_format])


def thumbnail(raw: Raw, pixel_format: PixelFormat, step: int) -> Picture:
    """Every so many pixels, with each colour taken from its nearest site. `step` must be even."""
    if pixel_format is PixelFormat.RGB8:
        return raw[::step, ::step].copy()
    sites = (SITES[max(0, _CELLS[pixel_format].find(colour))] for colour in "RGB")
    return np.dstack([raw[row::step, column::step] for row, column in sites])


def mosaic(picture: Picture, pixel_format: PixelFormat) -> Raw:
    """What a sensor of this format records of a picture."""
    if pixel_format is PixelFormat.RGB8:
        return picture
    raw = np.empty(picture.shape[:2], picture.dtype)
    for (row, column), colour in zip(SITES, _CELLS[pixel_format], strict=True):
        raw[row::2, column::2] = picture[row::2, column::2, "RGB".index(colour)]
    return raw


def is_colour(picture: Picture) -> bool:
    return bool((picture[..., :1] != picture[..., 1:]).any())


def to_bytes(levels: Floats) -> Picture:
    rounded: Picture = np.clip(np.rint(levels), 0, 255).astype(np.uint8)
    return rounded


def plain(colour: ArrayLike, height: int, width: int) -> Picture:
    # Copying whole rows is ten times faster than broadcasting three bytes.
    return np.full((1, width, 3), colour, np.uint8).repeat(height, axis=0)
