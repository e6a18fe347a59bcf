"""Pixel formats by their GenICam names, and the way from each to an 8-bit picture."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from pillgate.imaging.compiled import Bytes2, helper, kernel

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
SITES = ((0, 0), (0, 1), (1, 0), (1, 1))
MOSAIC_TILE_PX, MOSAIC_LEVELS = 8, 4


def demosaic(raw: Raw, pixel_format: PixelFormat) -> Picture:
    """`raw` must start at an even row and column of the sensor."""
    if not pixel_format.is_bayer:
        return raw if pixel_format is PixelFormat.RGB8 else cv2.cvtColor(raw, cv2.COLOR_GRAY2RGB)
    red_row, red_column = SITES[_CELLS[pixel_format].index("R")]
    padded = cv2.copyMakeBorder(raw, 2, 2, 2, 2, cv2.BORDER_REFLECT_101)
    return _interpolate_colours(padded, red_row, red_column)


@kernel
def _interpolate_colours(padded: Bytes2, red_row: int, red_column: int) -> Picture:
    """Malvar, He and Cutler (2004): a missing colour is its neighbours' mean, corrected by the curvature of
    the colour that is there. It keeps scratches and print sharp, and a GPU can repeat it exactly.
    """
    rows, columns = padded.shape[0] - 4, padded.shape[1] - 4
    picture = np.empty((rows, 3 * columns), np.uint8)
    for row in range(rows):
        is_red_row = row % 2 == red_row
        green_column = 1 - red_column if is_red_row else red_column
        for x in range(columns):
            own = np.int16(padded[row + 2, x + 2])
            beside = np.int16(padded[row + 2, x + 1] + padded[row + 2, x + 3])
            far_beside = np.int16(padded[row + 2, x] + padded[row + 2, x + 4])
            above = np.int16(padded[row + 1, x + 2] + padded[row + 3, x + 2])
            far_above = np.int16(padded[row, x + 2] + padded[row + 4, x + 2])
            corners = np.int16(padded[row + 1, x + 1] + padded[row + 1, x + 3])
            corners = np.int16(corners + padded[row + 3, x + 1] + padded[row + 3, x + 3])
            if np.int16(x & 1) == np.int16(green_column):
                of_this_row = np.int16(10 * own + 8 * beside - 2 * (corners + far_beside) + far_above)
                green = np.int16(16 * own)
                of_next_row = np.int16(10 * own + 8 * above - 2 * (corners + far_above) + far_beside)
            else:
                of_this_row = np.int16(16 * own)
                green = np.int16(8 * own + 4 * (beside + above) - 2 * (far_beside + far_above))
                of_next_row = np.int16(12 * own + 4 * corners - 3 * (far_beside + far_above))
            picture[row, 3 * x] = _from_sixteenths(of_this_row if is_red_row else of_next_row)
            picture[row, 3 * x + 1] = _from_sixteenths(green)
            picture[row, 3 * x + 2] = _from_sixteenths(of_next_row if is_red_row else of_this_row)
    return picture.reshape(rows, columns, 3)


@helper
def _from_sixteenths(level: Any) -> Any:
    """A half goes to the even side."""
    rounded = np.int16(np.int16(level + 7 + (level >> 4 & 1)) >> 4)
    return min(max(rounded, np.int16(0)), np.int16(255))


def thumbnail(raw: Raw, pixel_format: PixelFormat, step: int, down: int | None = None) -> Picture:
    """Every so many pixels, with each colour taken from its nearest site.

    `step` must be even. So must `down`, the step between rows where that differs.
    """
    down = down or step
    if pixel_format is PixelFormat.RGB8:
        return raw[::down, ::step].copy()
    sites = (SITES[max(0, _CELLS[pixel_format].find(colour))] for colour in "RGB")
    return np.dstack([raw[row::down, column::step] for row, column in sites])


def write_round(ring: Raw, first: int, rows: Raw) -> None:
    """Rows that do not fit before the ring's end go on at its start."""
    first %= len(ring)
    fitting = min(len(rows), len(ring) - first)
    ring[first : first + fitting], ring[: len(rows) - fitting] = rows[:fitting], rows[fitting:]


def mosaic(picture: Picture, pixel_format: PixelFormat) -> Raw:
    """What a sensor of this format records of a picture."""
    if pixel_format is PixelFormat.RGB8:
        return picture
    raw = np.empty(picture.shape[:2], picture.dtype)
    for (row, column), colour in zip(SITES, _CELLS[pixel_format], strict=True):
        raw[row::2, column::2] = picture[row::2, column::2, "RGB".index(colour)]
    return raw


def is_colour(picture: Picture) -> bool:
    views = picture[::16, ::16], picture  # a few pixels nearly always tell
    return any(not np.array_equal(view[..., 0], view[..., other]) for view in views for other in (1, 2))


def is_mosaic(picture: Picture) -> bool:
    """Whether it is a Bayer sensor's raw frame, saved as grey."""
    rows, columns = (side // MOSAIC_TILE_PX for side in picture.shape[:2])
    if not rows or not columns or is_colour(picture):
        return False
    whole_tiles = picture[: rows * MOSAIC_TILE_PX, : columns * MOSAIC_TILE_PX, 0]
    first, beside, below, last = (
        cv2.resize(whole_tiles[row::2, column::2], (columns, rows), interpolation=cv2.INTER_AREA).astype(int)
        for row, column in SITES
    )
    # A sensor's uneven columns make stripes, and an edge is thin. Only a mosaic fills an area.
    across, down = np.abs(first - beside + below - last), np.abs(first + beside - below - last)
    chequered = np.maximum(np.abs(first - beside - below + last), np.minimum(across, down))
    is_chequered = (chequered > 4 * MOSAIC_LEVELS).view(np.uint8)
    return bool(cv2.erode(is_chequered, np.ones((4, 4), np.uint8), borderValue=(0,)).any())


def to_bytes(levels: Floats) -> Picture:
    rounded: Picture = np.rint(levels).clip(0, 255).astype(np.uint8)
    return rounded


def plain(colour: ArrayLike, height: int, width: int) -> Picture:
    # Copying whole rows is ten times faster than broadcasting three bytes.
    return np.full((1, width, 3), colour, np.uint8).repeat(height, axis=0)


@dataclass(frozen=True)
class _Packing:
    """Pixels come in groups of whole bytes, with the lowest bit first."""

    group_bytes: int
    top_bytes_at: tuple[int, ...]  # the bit at which each pixel's highest eight begin


_PACKINGS = {
    "8": _Packing(1, (0,)),
    "10": _Packing(2, (2,)),
    "12": _Packing(2, (4,)),
    "10p": _Packing(5, (2, 12, 22, 32)),
    "12p": _Packing(3, (4, 16)),
    # GigE Vision's older packing keeps the low bits of both pixels in the middle byte.
    "10Packed": _Packing(3, (0, 16)),
    "12Packed": _Packing(3, (0, 16)),
}


@dataclass(frozen=True)
class WireFormat:
    pixel_format: PixelFormat
    packing: _Packing
    is_bgr: bool = False

    def row_bytes(self, width: int) -> int:
        samples = 3 * width if self.pixel_format is PixelFormat.RGB8 else width
        return samples // len(self.packing.top_bytes_at) * self.packing.group_bytes

    def unpack(self, data: Raw, padding: int, into: Raw) -> None:
        """Fills `into` from a camera's bytes, in which `padding` bytes follow each row."""
        rows, row_bytes = len(into), self.row_bytes(into.shape[1])
        sent = np.ndarray((rows, row_bytes), np.uint8, data, strides=(row_bytes + padding, 1))
        if self.is_bgr:
            cv2.cvtColor(sent.reshape(into.shape), cv2.COLOR_BGR2RGB, into)
            return
        group_bytes, starts = self.packing.group_bytes, self.packing.top_bytes_at
        groups, pixels = sent.reshape(rows, -1, group_bytes), into.reshape(rows, -1, len(starts))
        for place, start in enumerate(starts):
            byte, bit = divmod(start, 8)
            if bit:
                words = groups[..., byte : byte + 2].view("<u2")[..., 0]
                np.right_shift(words, bit, out=pixels[..., place], casting="unsafe")
            else:
                pixels[..., place] = groups[..., byte]


WIRE_FORMATS = {
    **{
        pixel_format.removesuffix("8") + suffix: WireFormat(pixel_format, packing)
        for suffix, packing in _PACKINGS.items()
        for pixel_format in PixelFormat
        if pixel_format is not PixelFormat.RGB8
    },
    **{
        order + suffix: WireFormat(PixelFormat.RGB8, _PACKINGS["8"], is_bgr=order == "BGR")
        for order in ("RGB", "BGR")
        for suffix in ("8", "8Packed")
    },
}
