"""A small picture of the belt for the operator."""

import math

import numpy as np

from pillgate.acquisition.camera import Identity
from pillgate.config.camera import CameraSettings
from pillgate.core.scanning import Direction, Scan
from pillgate.imaging.pixels import Picture, Raw, thumbnail, write_round

WIDEST_PX, TALLEST_PX = 640, 512
STRIP_PX = 384


class Preview:
    def __init__(self, settings: CameraSettings, camera: Identity) -> None:
        self._format = camera.pixel_format
        self._is_strip = settings.scan is Scan.LINE
        self._runs_down = settings.belt_runs is Direction.DOWN
        self._is_turned = self._runs_down and settings.thin_window
        self._is_mirrored = settings.mirrored
        shrink = max(camera.width / WIDEST_PX, 0 if self._is_strip else camera.height / TALLEST_PX)
        self._step = 2 * math.ceil(shrink / 2)
        # A pair of raw rows for each row of the picture. Few are ever shown, so only those get colours.
        self._strip = np.zeros((STRIP_PX if self._is_strip else 0, 2, *camera.shape[1:]), np.uint8)
        self._rows = 0

    def follow(self, frame: Raw, strip_rows: int) -> None:
        """Cheap enough for every frame."""
        fresh = strip_rows // self._step - self._rows
        self._rows += fresh
        if self._is_strip and fresh > 0:
            pairs = frame.reshape(-1, *self._strip.shape[1:])[:: self._step // 2]
            newest = (pairs[::-1] if self._is_turned else pairs)[-min(fresh, STRIP_PX) :]
            write_round(self._strip, self._rows - len(newest), newest)

    def picture(self, frame: Raw) -> Picture:
        picture = self._as_seen(frame)
        return picture[:, ::-1] if self._is_mirrored else picture

    def _as_seen(self, frame: Raw) -> Picture:
        if not self._is_strip:
            return thumbnail(frame, self._format, self._step)
        raw = self._strip.reshape(-1, *self._strip.shape[2:])
        strip = np.roll(thumbnail(raw, self._format, self._step, down=2), -self._rows, axis=0)
        return strip[::-1] if self._runs_down else strip
