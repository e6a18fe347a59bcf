"""Packs tablets into one run of bytes, as the kernel reads them, so that a mini-batch is one copy."""

import math
import struct
from collections.abc import Sequence

import cv2
import numpy as np

from pillgate.imaging.crop import CropSource, RawCrop
from pillgate.imaging.pixels import Floats, Picture, PixelFormat
from pillgate.imaging.resampling import blur_taps
from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.base import Levels

# These five are as in kernels.cu.
_JOB = struct.Struct("<15f13i")
WINDOW_PX = 56
_ABSENT = -1
TILES_PX = 16, 8, 4, 2, 1

_INT_BYTES = 4
_ALIGNMENT = 16
_SAME_PLACE = 1, 0, 0, 0, 1, 0
_RED_SITES = {
    PixelFormat.BAYER_RG8: (0, 0),
    PixelFormat.BAYER_GR8: (0, 1),
    PixelFormat.BAYER_GB8: (1, 0),
    PixelFormat.BAYER_BG8: (1, 1),
}
_NO_SITE = _ABSENT, _ABSENT


class _Full(Exception):
    pass


class StagingBuffer:
    def __init__(self, memory: Floats, crop_shape: tuple[int, ...], levels: Levels) -> None:
        self._memory, self._crop_shape = memory, tuple(crop_shape)
        self._levels = *levels.mean, *levels.deviation
        self._used, self.tile_px = 0, TILES_PX[0]
        self.sums_at = 0

    @property
    def packed(self) -> Floats:
        return self._memory[: self._used]

    def pack(self, tablets: Sequence[CropSource] | Floats, serial: int) -> int:
        """Returns how many of them there was room for.

        At `sums_at`, each gets the mini-batch's serial number, then a zero for the kernel's sum of each row.
        """
        self._used, self.tile_px = len(tablets) * _JOB.size, TILES_PX[0]
        sums = np.zeros((len(tablets), 1 + self._crop_shape[0]), np.int32)
        sums[:, 0] = serial
        self.sums_at, _ = self._put(sums, np.int32)
        for count, tablet in enumerate(tablets):
            try:
                job = self._raw_job(tablet) if isinstance(tablet, RawCrop) else self._crop_job(tablet)
            except _Full:
                if count:
                    return count
                raise EngineFault(
                    "A tablet's picture is far larger than its recipe allows. Teach it again."
                ) from None
            first_sum = self.sums_at + count * sums[0].nbytes + _INT_BYTES
            _JOB.pack_into(self._memory.data, count * _JOB.size, *job, first_sum)
        return len(tablets)

    def _crop_job(self, crop: Picture) -> tuple[float, ...]:
        """It takes the same way as raw pixels, so that validation on reference crops covers that way too."""
        _expect(crop.shape == self._crop_shape)
        raw, _ = self._put(crop, np.uint8)
        layout = *crop.shape, *_NO_SITE, 1, 0
        return *_SAME_PLACE, 0, 0, 0, *self._levels, *layout, raw, *[_ABSENT] * 4

    def _raw_job(self, tablet: RawCrop) -> tuple[float, ...]:
        cut, shape = tablet.cut, tablet.raw.shape
        given = [table for table in (tablet.dark, tablet.gains) if table is not None]
        table_rows = len(given[0]) if given else len(tablet.raw)
        _expect(shape == tablet.pixel_format.shape(*shape[:2]) and cut.weight.shape == self._crop_shape[:2])
        _expect(all(table.shape == (table_rows, *shape[1:]) for table in given))

        parts = (tablet.raw, np.uint8), (tablet.dark, np.uint8), (tablet.gains, np.float32)
        placed = [self._put(values, kind) for values, kind in parts]
        # A dead pixel that has its donor's level, dark and gain comes out as the donor does.
        for row, column, donor in tablet.dead.tolist():
            for _, copy in placed:
                if copy is not None:
                    copy[row::table_rows, column] = copy[row::table_rows, donor]

        taps = blur_taps(round(cut.blur_px, 6)) if cut.blur_px else None
        reach = 0 if taps is None else len(taps) // 2
        placed += self._put(taps, np.int32), self._put(cut.weight, np.uint8)
        to_patch = cv2.invertAffineTransform(cut.from_picture).ravel().tolist()
        self.tile_px = min(self.tile_px, _tile_px(to_patch, reach))
        red_site = _RED_SITES.get(tablet.pixel_format, _NO_SITE)
        layout = *shape[:2], math.prod(shape[2:]), *red_site, table_rows, reach
        return *to_patch, *cut.backdrop, *self._levels, *layout, *(offset for offset, _ in placed)

    def _put(self, values: Floats | None, kind: type[np.generic]) -> tuple[int, Floats | None]:
        if values is None:
            return _ABSENT, None
        start = self._used + -self._used % _ALIGNMENT
        end = start + values.size * np.dtype(kind).itemsize
        if end > len(self._memory):
            raise _Full
        copy = self._memory[start:end].view(kind).reshape(values.shape)
        np.copyto(copy, values)
        self._used = end
        return start, copy


def _expect(is_so: bool) -> None:
    """The kernel checks no bounds."""
    if not is_so:
        raise EngineFault("A tablet's pixels are not of the shape that its recipe expects. Restart pillgate.")


def _tile_px(to_patch: list[float], reach: int) -> int:
    """The largest tile of the crop whose source fits a block's window, however it is turned."""
    step = max(abs(to_patch[0]) + abs(to_patch[1]), abs(to_patch[3]) + abs(to_patch[4]))
    margins = 4 + 2 * reach + 4 + 2  # the cubic's, the blur's, the demosaic's, and for rounding
    for side in TILES_PX:
        if (side - 1) * step + margins <= WINDOW_PX:
            return side
    raise EngineFault(
        "The crop shrinks the picture too far for the GPU. Bin the camera's pixels, or use openvino."
    )
