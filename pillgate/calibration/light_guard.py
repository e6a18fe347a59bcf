"""Judges the light of every frame, so that no tablet is judged by a picture taken past the fault limit."""

from statistics import fmean

from pillgate.acquisition.blobs import Advance, Box
from pillgate.acquisition.lookout import Scene
from pillgate.acquisition.settings import CameraSettings
from pillgate.calibration.drift import Light, LightMeter
from pillgate.core.scanning import Scan
from pillgate.imaging.pixels import Raw


class LightGuard:
    """The alarm follows a mean, which is a quarter of a second late. This is never late."""

    def __init__(self, settings: CameraSettings, scene: Scene, fault: float) -> None:
        self._meter, self._fault = LightMeter(scene.flat, scene.camera.height, scene.min_contrast), fault
        self._is_strip = settings.scan is Scan.LINE
        self._readings: list[Light] = []
        self._is_bad = False
        self._stretch, self._bad_until_row = 0, -1

    def see(self, frame: Raw, advance: Advance | None) -> None:
        self._readings.append(light := self._meter.read(frame))
        self._is_bad = not light.is_within(self._fault)
        if advance and advance.stretch != self._stretch:
            self._stretch, self._bad_until_row = advance.stretch, -1
        if advance and self._is_bad:
            self._bad_until_row = advance.rows

    def was_well_lit(self, box: Box) -> bool:
        """An object of the last frame. On a strip, its rows came in earlier frames too."""
        return not self._is_bad and not (self._is_strip and box.top < self._bad_until_row)

    def mean(self) -> Light:
        """Since it was last asked, which must be at least a frame ago."""
        readings, self._readings = self._readings, []
        return Light(fmean(one.brightness for one in readings), fmean(one.colour for one in readings))
