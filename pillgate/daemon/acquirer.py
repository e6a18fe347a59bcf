"""The acquisition process: from the camera's blocks to sightings, and crops on the shelf."""

import time
from contextlib import closing
from dataclasses import dataclass

from pillgate.acquisition.camera import Camera, CameraUnavailable
from pillgate.acquisition.isolating import isolate
from pillgate.acquisition.strip import Blob, Strip
from pillgate.calibration.flat import Calibration
from pillgate.core.clock import ClockFit, HostTime, Moment, now
from pillgate.core.processes import settle_memory
from pillgate.core.verdicts import Reason
from pillgate.daemon.children import Parent, serve
from pillgate.daemon.config import Config
from pillgate.daemon.devices import open_camera, open_strip
from pillgate.daemon.events import BeltSeen, CameraAnswers, Failed, Sighting
from pillgate.daemon.shelf import CropShelf
from pillgate.imaging.product import Crop, Product

RETRY_S = 0.25
FIT_ERROR_S = 0.0003


@dataclass(frozen=True)
class AcquirerJob:
    config: Config
    calibration: Calibration
    product: Product


class Acquirer:
    def __init__(self, job: AcquirerJob, shelf: int, parent: Parent) -> None:
        self._config, self._calibration, self._product = job.config, job.calibration, job.product
        self._shelf = CropShelf(shelf, job.product.geometry.crop_shape)
        self._parent = parent
        self._time_to_gate_s = job.config.gate.distance_mm / job.config.belt.max_speed_mm_s

    def run(self) -> None:
        settle_memory()
        while True:
            try:
                with closing(open_camera(self._config)) as camera:
                    self._calibration.check_camera(camera.identity)
                    self._follow(camera, open_strip(self._config, self._calibration))
            except CameraUnavailable as error:
                self._parent.send(Failed(error))
                time.sleep(RETRY_S)

    def _follow(self, camera: Camera, strip: Strip) -> None:
        clock = ClockFit()
        delay_s = self._config.camera.max_delay_ms / 1000
        while True:
            frame = camera.read(timeout_s=0.05)
            due = clock.place(frame.ticks, frame.arrived, queued=frame.queued) if frame else None
            # Skipping a frame leaves a gap in the numbers, which the strip takes as unseen belt.
            if frame is None or due is None or now() - due > self._time_to_gate_s:
                self._parent.send(CameraAnswers())
            elif advance := strip.push(frame.pixels, frame.number):
                exposed = Moment(HostTime(due - delay_s), HostTime(due + FIT_ERROR_S))
                sightings = [Sighting(blob.box, self._shelve(blob)) for blob in advance.blobs]
                self._parent.send(
                    BeltSeen(
                        advance.stretch,
                        advance.rows,
                        exposed,
                        advance.settled_rows,
                        sightings,
                        advance.unfinished,
                    )
                )
            else:
                self._parent.send(CameraAnswers())

    def _shelve(self, blob: Blob) -> int | Reason:
        shadow_px = self._config.belt.shadow_mm / self._config.camera.mm_per_px
        crop = isolate(blob, self._product, shadow_px, self._config.dust_px)
        return self._shelf.put(crop.pixels) if isinstance(crop, Crop) else crop


if __name__ == "__main__":
    serve(lambda job, shelf, parent: Acquirer(job, shelf, parent).run())
