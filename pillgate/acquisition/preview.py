"""A small picture of the belt for the operator, and how its brightness compares with the calibration."""

import math

import numpy as np

from pillgate.acquisition.settings import CameraSettings
from pillgate.core.scanning import Direction, Scan
from pillgate.imaging.flatfield import NOISE_FLOOR, FlatField
from pillgate.imaging.pixels import Floats, Picture, Raw, thumbnail

WIDEST_PX, TALLEST_PX = 640, 512
STRIP_PX = 384


class Preview:
    def __init__(self, settings: CameraSettings, flat: FlatField, shading_tiles: Floats, height: int) -> None:
        self._flat, self._is_strip = flat, settings.scan is Scan.LINE
        self._runs_down = settings.belt_runs is Direction.DOWN
        self._is_turned = self._runs_down and settings.thin_window
        self._usual_shade = float(np.median(shading_tiles))
        self._step = 2 * math.ceil(
            max(flat.width / WIDEST_PX, 0 if self._is_strip else height / TALLEST_PX) / 2
        )
        self._strip = np.zeros((STRIP_PX, -(-flat.width // self._step), 3), np.uint8)
        self._rows = 0

    def follow(self, frame: Raw, strip_rows: int) -> None:
        """Cheap enough for every frame."""
        fresh, self._rows = strip_rows // self._step - self._rows, strip_rows // self._step
        if self._is_strip and fresh > 0:
            small = thumbnail(frame, self._flat.pixel_format, self._step)
            newest = (small[::-1] if self._is_turned else small)[-min(fresh, STRIP_PX) :]
            self._strip[np.arange(self._rows - len(newest), self._rows) % STRIP_PX] = newest

    def picture(self, frame: Raw) -> Picture:
        if not self._is_strip:
            return thumbnail(frame, self._flat.pixel_format, self._step)
        strip = np.roll(self._strip, -self._rows, axis=0)
        return strip[::-1] if self._runs_down else strip

    def light(self, frame: Raw) -> float:
        """The belt's level over the calibration's. It is a median, so tablets do not count."""
        levels = self._usual_shade * (self._flat.levels[0, ::16] + NOISE_FLOOR)
        return float(np.median((frame[:: 2 * max(1, len(frame) // 128), ::16] + NOISE_FLOOR) / levels))
