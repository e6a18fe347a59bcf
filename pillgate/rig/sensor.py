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
from pillgate.rig.sprites import Sprites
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
        self._belt, self._view = belt, view
        # Frames are drawn in the order in which the belt comes, and turned over at the end if need be.
        self._is_turned = view.belt_runs is Direction.DOWN and not view.is_line_sensor
        self._format = pixel_format.upside_down if self._is_turned else pixel_format
        self._formats = [self._format, self._format.upside_down][: 1 if view.is_line_sensor else 2]
        self._poses = Sprites(cutouts, belt, self._formats, mirrored=view.belt_runs is Direction.DOWN)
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
        row_pair = np.stack([self._light] * 2)
        self._site_light = [mosaic(row_pair, pixel_format) for pixel_format in self._formats]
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

    def rehearse(self, placements: Iterable[Placement]) -> None:
        """Draws these now, so that the run need not."""
        for placement in placements:
            self._poses.posed(placement.cutout, placement.angle_deg)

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
        pose = self._poses.posed(placement.cutout, placement.angle_deg)
        x, y = (2 * round(mm / MM_PER_PX / 2) for mm in placement.centre_mm)
        start, (rows, columns) = x + pose.left, pose.differences[0].shape[:2]
        left, right = max(0, start), min(WIDTH_PX, start + columns)
        differences = []
        for difference, light in zip(pose.differences, self._site_light, strict=True):
            seen = difference[:, left - start : right - start]
            lit = seen.reshape(rows // 2, 2, *seen.shape[1:]) * light[:, left:right]
            differences.append(lit.reshape(seen.shape))
        return _Sprite(y + pose.top, left, differences)
