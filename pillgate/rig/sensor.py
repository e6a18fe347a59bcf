"""What a sensor records of the belt: uneven light, a Bayer mosaic and noise."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.acquisition.camera import Controls, Identity
from pillgate.core.scanning import Direction
from pillgate.imaging.pixels import Floats, PixelFormat, Raw, mosaic, plain, to_bytes
from pillgate.rig.cutouts import Cutout
from pillgate.rig.feeder import Placement
from pillgate.rig.layout import MM_PER_PX, WIDTH_PX
from pillgate.rig.views import LINE_SCAN, View

SERIAL = "RIG-0001"
NOMINAL = Controls(exposure_us=40, gain_db=0)
NOISE = 1.5
BELT_ROWS = 2048
EMPTY_FRAMES = 4  # of an area sensor, each with its own noise
LOOK_AHEAD_MM = 60
ROLLBACK_ROWS = 64


@dataclass(frozen=True)
class _Sprite:
    top: int
    left: int
    differences: list[
        Floats
    ]  # from the empty belt, in raw levels: beginning on an even row, and on an odd one


class Sensor:
    def __init__(
        self,
        cutouts: Sequence[Cutout],
        belt: Floats,
        seed: int,
        pixel_format: PixelFormat = PixelFormat.BAYER_RG8,
        view: View = LINE_SCAN,
    ) -> None:
        self.identity = Identity(SERIAL, WIDTH_PX, view.rows, pixel_format)
        self._cutouts, self._belt, self._view = cutouts, belt, view
        # Frames are drawn in the order in which the belt comes, and turned over at the end if need be.
        self._is_turned = view.belt_runs is Direction.DOWN and not view.is_line_sensor
        self._format = pixel_format.upside_down if self._is_turned else pixel_format
        self._rng = np.random.default_rng(seed)
        self._coming: deque[Placement] = deque()
        self._sprites: list[_Sprite] = []
        self.expose(NOMINAL)

    def expose(self, controls: Controls) -> None:
        self.controls = controls
        gain = controls.exposure_us / NOMINAL.exposure_us * 10 ** (controls.gain_db / 20)
        across = np.linspace(-1, 1, WIDTH_PX, dtype=np.float32)
        self._light = np.outer(gain * (1 - 0.2 * across**2 + 0.04 * across), controls.balance).astype(
            np.float32
        )
        along = np.linspace(-1, 1, self._view.rows, dtype=np.float32)
        shading = (1 - 0.15 * along**2 + 0.03 * along)[:, None]
        self._shading = shading[..., None] if self._format is PixelFormat.RGB8 else shading
        belt = mosaic(plain(to_bytes(self._belt), 2, WIDTH_PX) * self._light, self._format)
        if self._view.is_line_sensor:
            lit = [np.concatenate([belt] * (BELT_ROWS // 2))]
        else:
            lit = [np.concatenate([belt] * (self._view.rows // 2)) * self._shading] * EMPTY_FRAMES
        self._empty = [
            to_bytes(one + NOISE * self._rng.standard_normal(one.shape, np.float32)) for one in lit
        ]

    def load(self, placements: Iterable[Placement]) -> None:
        self._coming.extend(placements)

    def block(self, top: int, rows: int) -> Raw:
        """Frames must be asked for in order; a line sensor's at even rows."""
        self._move_to(top, top + rows)
        empty = self._empty[self._rng.integers(len(self._empty))]
        offset = 2 * self._rng.integers((len(empty) - rows) // 2 + 1)
        block: Raw = empty[offset : offset + rows].copy()
        for sprite in self._sprites:
            difference, begins = sprite.differences[(sprite.top - top) % 2], sprite.top - top
            first, last = max(0, begins), min(rows, begins + len(difference))
            if first < last:
                part = difference[first - begins : last - begins]
                if not self._view.is_line_sensor:
                    part = part * self._shading[first:last]
                under = block[first:last, sprite.left : sprite.left + part.shape[1]]
                under[:] = cv2.add(under, part, dtype=cv2.CV_8U)
        return block[::-1] if self._is_turned else block

    def _move_to(self, top: int, bottom: int) -> None:
        # One sprite ahead of need for each frame spreads the cost of drawing them.
        if self._coming and self._coming[0].span.start < bottom * MM_PER_PX + LOOK_AHEAD_MM:
            self._sprites.append(self._draw(self._coming.popleft()))
        while self._coming and self._coming[0].span.start < bottom * MM_PER_PX + 1:
            self._sprites.append(self._draw(self._coming.popleft()))
        self._sprites = [
            one for one in self._sprites if one.top + len(one.differences[0]) > top - ROLLBACK_ROWS
        ]

    def _draw(self, placement: Placement) -> _Sprite:
        cutout, span = self._cutouts[placement.cutout], placement.span
        height, width = cutout.alpha.shape
        x, y = (mm / MM_PER_PX for mm in placement.centre_mm)
        reach = int(np.hypot(height, width) / 2)
        left, right = max(0, int(x) - reach) & ~1, min(WIDTH_PX, int(x) + reach)
        top, bottom = int(span.start / MM_PER_PX - 6) & ~1, int(span.end / MM_PER_PX + 6)
        middle = (width - 1) / 2, (height - 1) / 2
        matrix = cv2.getRotationMatrix2D(middle, placement.angle_deg, 1)
        matrix[:, 2] += x - left - middle[0], y - top - middle[1]
        if self._view.belt_runs is Direction.DOWN:  # in the order in which it comes, it is its mirror image
            matrix[1] = (0, 0, 2 * (span.middle / MM_PER_PX - top)) - matrix[1]
        size = right - left, bottom - top
        turned = cv2.warpAffine(cutout.pixels, matrix, size, flags=cv2.INTER_CUBIC)
        cover = cv2.warpAffine(cutout.alpha, matrix, size) / np.float32(255)
        cover = cover[..., None] if self._format is PixelFormat.RGB8 else cover
        differences = []
        for pixel_format in [self._format, self._format.upside_down][: 1 if self._view.is_line_sensor else 2]:
            belt = mosaic(plain(to_bytes(self._belt), *size[::-1]), pixel_format)
            light = mosaic(np.broadcast_to(self._light[left:right], turned.shape), pixel_format)
            differences.append((mosaic(turned, pixel_format).astype(np.float32) - belt) * cover * light)
        return _Sprite(top, left, differences)
