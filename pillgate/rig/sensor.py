"""What a line-scan sensor records of the belt: uneven light, a Bayer mosaic and noise."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.acquisition.camera import Controls, Identity
from pillgate.imaging.pixels import Floats, PixelFormat, Raw, mosaic, plain, to_bytes
from pillgate.rig.cutouts import Cutout
from pillgate.rig.feeder import Placement
from pillgate.rig.layout import MM_PER_PX, WIDTH_PX

IDENTITY = Identity("RIG-0001", WIDTH_PX, PixelFormat.BAYER_RG8)
NOMINAL = Controls(exposure_us=40, gain_db=0)
NOISE = 1.5
BELT_ROWS = 2048
LOOK_AHEAD_MM = 60


@dataclass(frozen=True)
class _Sprite:
    top: int
    left: int
    difference: Floats  # from the empty belt, in raw levels


class Sensor:
    def __init__(
        self,
        cutouts: Sequence[Cutout],
        belt: Floats,
        seed: int,
        pixel_format: PixelFormat = IDENTITY.pixel_format,
    ) -> None:
        self._cutouts, self._belt, self._format = cutouts, belt, pixel_format
        self._rng = np.random.default_rng(seed)
        self._coming: deque[Placement] = deque()
        self._sprites: list[_Sprite] = []
        self.expose(NOMINAL)

    def expose(self, controls: Controls) -> None:
        self.controls = controls
        across = np.linspace(-1, 1, WIDTH_PX, dtype=np.float32)
        gain = controls.exposure_us / NOMINAL.exposure_us * 10 ** (controls.gain_db / 20)
        self._light = gain * (1 - 0.2 * across**2 + 0.04 * across)
        belt = mosaic(plain(to_bytes(self._belt), 2, WIDTH_PX), self._format) * self._light
        noise = NOISE * self._rng.standard_normal((BELT_ROWS, WIDTH_PX), np.float32)
        self._empty_belt = to_bytes(np.tile(belt, (BELT_ROWS // 2, 1)) + noise)

    def load(self, placements: Iterable[Placement]) -> None:
        self._coming.extend(placements)

    def block(self, top: int, rows: int) -> Raw:
        """Blocks must be asked for in order, at even rows."""
        bottom = top + rows
        # One sprite ahead of need for each block spreads the cost of drawing them.
        if self._coming and self._coming[0].span.start < bottom * MM_PER_PX + LOOK_AHEAD_MM:
            self._sprites.append(self._draw(self._coming.popleft()))
        while self._coming and self._coming[0].span.start < bottom * MM_PER_PX + 1:
            self._sprites.append(self._draw(self._coming.popleft()))
        self._sprites = [sprite for sprite in self._sprites if sprite.top + len(sprite.difference) > top]

        offset = 2 * self._rng.integers((BELT_ROWS - rows) // 2 + 1)
        block: Raw = self._empty_belt[offset : offset + rows].copy()
        for sprite in self._sprites:
            first, last = max(top, sprite.top), min(bottom, sprite.top + len(sprite.difference))
            if first < last:
                part = sprite.difference[first - sprite.top : last - sprite.top]
                under = block[first - top : last - top, sprite.left : sprite.left + part.shape[1]]
                under[:] = cv2.add(under, part, dtype=cv2.CV_8U)
        return block

    def _draw(self, placement: Placement) -> _Sprite:
        cutout = self._cutouts[placement.cutout]
        height, width = cutout.alpha.shape
        x, y = (mm / MM_PER_PX for mm in placement.centre_mm)
        reach = int(np.hypot(height, width) / 2)
        left, right = max(0, int(x) - reach) & ~1, min(WIDTH_PX, int(x) + reach)
        top, bottom = int(placement.span.start / MM_PER_PX - 6) & ~1, int(placement.span.end / MM_PER_PX + 6)
        middle = (width - 1) / 2, (height - 1) / 2
        matrix = cv2.getRotationMatrix2D(middle, placement.angle_deg, 1)
        matrix[:, 2] += x - left - middle[0], y - top - middle[1]
        size = right - left, bottom - top
        turned = mosaic(cv2.warpAffine(cutout.pixels, matrix, size, flags=cv2.INTER_CUBIC), self._format)
        weight = cv2.warpAffine(cutout.alpha, matrix, size) * (self._light[left:right] / 255)
        belt = mosaic(plain(to_bytes(self._belt), size[1], size[0]), self._format)
        return _Sprite(top, left, np.rint((turned.astype(np.float32) - belt) * weight).astype(np.int16))
