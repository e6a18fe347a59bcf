"""The formats in which cameras send pixels, and the way from each to 8 bits."""

from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.imaging.pixels import PixelFormat, Raw


@dataclass(frozen=True)
class Packing:
    """Pixels come in groups of whole bytes, with the lowest bit first."""

    group_bytes: int
    top_bytes_at: tuple[int, ...]  # the bit at which each pixel's highest eight begin


_PACKINGS = {
    "8": Packing(1, (0,)),
    "10": Packing(2, (2,)),
    "12": Packing(2, (4,)),
    "10p": Packing(5, (2, 12, 22, 32)),
    "12p": Packing(3, (4, 16)),
    # GigE Vision's older packing keeps the low bits of both pixels in the middle byte.
    "10Packed": Packing(3, (0, 16)),
    "12Packed": Packing(3, (0, 16)),
}


@dataclass(frozen=True)
class WireFormat:
    pixel_format: PixelFormat
    packing: Packing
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
