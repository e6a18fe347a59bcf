"""The acquisition process: from the camera's frames to sightings, and crops on the shelf.

It opens the camera once, as harvesters leaks otherwise. When the camera is lost it ends, and is replaced.
"""

from dataclasses import dataclass

from pillgate.acquisition.blobs import Advance, Blob
from pillgate.acquisition.camera import Frame
from pillgate.acquisition.isolating import isolate
from pillgate.acquisition.preview import Preview
from pillgate.calibration.flat import Calibration
from pillgate.core.clock import LONG_AGO, HostTime, Moment, now
from pillgate.core.odometer import Odometer
from pillgate.core.processes import settle_memory
from pillgate.core.verdicts import Reason
from pillgate.daemon.children import Parent, serve
from pillgate.daemon.config import Config
from pillgate.daemon.devices import open_camera, open_lookout
from pillgate.daemon.events import BeltSeen, CameraAnswers, CameraOpened, LightRead, PartSeen, Sighting
from pillgate.daemon.shelf import Shelf
from pillgate.imaging.product import Product

PREVIEW_S = 0.5


@dataclass(frozen=True)
class AcquirerJob:
    config: Config
    calibration: Calibration
    product: Product
    stale_s: float  # a frame this old is past helping


class Acquirer:
    def __init__(self, job: AcquirerJob, shelf: int, parent: Parent) -> None:
        self._job, self._parent = job, parent
        self._shelf = Shelf(shelf)
        light = job.calibration.flat_field(), job.calibration.shading_tiles()
        self._preview, self._shown = (
            Preview(job.config.camera, *light, job.calibration.camera.height),
            LONG_AGO,
        )

    def run(self) -> None:
        job, odometer = self._job, Odometer()
        lookout = open_lookout(job.config, job.calibration, odometer)
        settle_memory()
        camera = open_camera(job.config)
        opened = now()
        job.calibration.check_camera(camera.identity)
        self._parent.send(CameraOpened(opened))
        while True:
            frame = camera.read(timeout_s=0.05)
            for counter in self._parent.waiting():
                odometer.add(counter.read.middle, counter.position_mm)
            seen = frame and lookout.see(frame, stale_before=HostTime(now() - job.stale_s))
            self._parent.send(
                self._event(frame, *seen, lookout.gauge.error) if frame and seen else CameraAnswers()
            )
            if frame:
                self._show(frame, seen[0] if seen else None)

    def _show(self, frame: Frame, advance: Advance | None) -> None:
        if advance:
            self._preview.follow(frame.pixels, advance.rows)
        if now() - self._shown > PREVIEW_S:
            self._shown = now()
            self._shelf.put_preview(self._preview.picture(frame.pixels))
            self._parent.send(LightRead(self._preview.light(frame.pixels)))

    def _event(
        self, frame: Frame, advance: Advance, exposed: Moment, scale_error: float | None
    ) -> BeltSeen | PartSeen:
        sightings = list(map(self._sighting, advance.blobs))
        if self._job.config.is_indexed:
            return PartSeen(frame.number, exposed, sightings)
        return BeltSeen(
            advance.stretch,
            advance.rows,
            exposed,
            advance.settled_rows,
            sightings,
            advance.unfinished,
            scale_error,
        )

    def _sighting(self, blob: Blob) -> Sighting:
        config = self._job.config
        crop = isolate(
            blob, self._job.product, config.belt.shadow_mm / config.camera.mm_per_px, config.dust_px
        )
        if isinstance(crop, Reason):
            return Sighting(blob.box, crop, 0 if blob.patch is None else self._shelf.put(blob.patch, None))
        assert blob.patch is not None
        return Sighting(blob.box, self._shelf.put(blob.patch, crop.pixels))


if __name__ == "__main__":
    serve(lambda job, shelf, parent: Acquirer(job, shelf, parent).run())
