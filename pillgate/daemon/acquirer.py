"""The acquisition process: from the camera's frames to sightings, and crops on the shelf.

It opens the camera once, as harvesters leaks otherwise. When the camera is lost it ends, and is replaced.
"""

from dataclasses import dataclass

from pillgate.acquisition.blobs import Advance, Blob
from pillgate.acquisition.camera import Frame
from pillgate.acquisition.isolating import isolate
from pillgate.calibration.flat import Calibration
from pillgate.core.clock import HostTime, Moment, now
from pillgate.core.odometer import Odometer
from pillgate.core.processes import settle_memory
from pillgate.core.verdicts import Reason
from pillgate.daemon.children import Parent, serve
from pillgate.daemon.config import Config
from pillgate.daemon.devices import open_camera, open_lookout
from pillgate.daemon.events import BeltSeen, CameraAnswers, PartSeen, Sighting
from pillgate.daemon.shelf import CropShelf
from pillgate.imaging.product import Crop, Product


@dataclass(frozen=True)
class AcquirerJob:
    config: Config
    calibration: Calibration
    product: Product
    stale_s: float  # a frame this old is past helping


class Acquirer:
    def __init__(self, job: AcquirerJob, shelf: int, parent: Parent) -> None:
        self._job, self._parent = job, parent
        self._shelf = CropShelf(shelf, job.product.geometry.crop_shape)

    def run(self) -> None:
        job, odometer = self._job, Odometer()
        lookout = open_lookout(job.config, job.calibration, odometer)
        settle_memory()
        camera = open_camera(job.config)
        job.calibration.check_camera(camera.identity)
        while True:
            frame = camera.read(timeout_s=0.05)
            for counter in self._parent.waiting():
                odometer.add(counter.read.middle, counter.position_mm)
            seen = frame and lookout.see(frame, stale_before=HostTime(now() - job.stale_s))
            self._parent.send(self._event(frame, *seen) if frame and seen else CameraAnswers())

    def _event(self, frame: Frame, advance: Advance, exposed: Moment) -> BeltSeen | PartSeen:
        sightings = [Sighting(blob.box, self._shelve(blob)) for blob in advance.blobs]
        if self._job.config.is_indexed:
            return PartSeen(frame.number, exposed, sightings)
        return BeltSeen(
            advance.stretch, advance.rows, exposed, advance.settled_rows, sightings, advance.unfinished
        )

    def _shelve(self, blob: Blob) -> int | Reason:
        config = self._job.config
        crop = isolate(
            blob, self._job.product, config.belt.shadow_mm / config.camera.mm_per_px, config.dust_px
        )
        return self._shelf.put(crop.pixels) if isinstance(crop, Crop) else crop


if __name__ == "__main__":
    serve(lambda job, shelf, parent: Acquirer(job, shelf, parent).run())
