"""The acquisition process: from the camera's frames to detections, and raw patches in the image ring.

It opens the camera once, as harvesters leaks otherwise. When the camera is lost it ends, and is replaced.
"""

import random
from collections import Counter
from dataclasses import dataclass, replace

from pillgate.acquisition.blobs import Advance, Blob, Box, Lanes
from pillgate.acquisition.camera import Camera, Frame
from pillgate.acquisition.finding.marker import Marker
from pillgate.acquisition.frame_processor import FrameProcessor
from pillgate.acquisition.preview import Preview
from pillgate.acquisition.repeats import FrameHistory, Novelty
from pillgate.acquisition.scene import TabletSize
from pillgate.calibration.drift import LightGuard
from pillgate.calibration.store import Calibration
from pillgate.config.model import Config
from pillgate.core.clock import now
from pillgate.core.position import Odometer, Span
from pillgate.core.processes import settle_memory
from pillgate.core.time import LONG_AGO, HostTime, Moment
from pillgate.core.verdicts import Reason
from pillgate.daemon.devices import open_camera, scene_of
from pillgate.daemon.ipc.messages import (
    CameraAnswers,
    CameraFrozen,
    CameraOpened,
    CameraRecovered,
    Flush,
    FramesLost,
    LightRead,
)
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.daemon.ipc.supervisor import Parent, serve
from pillgate.imaging.compiled import compile_all
from pillgate.tracking.indexed import CycleSeen
from pillgate.tracking.part import Detection, Place
from pillgate.tracking.stretch import BeltSeen

PREVIEW_S = 0.5
DRIFT_S = 0.25
DELAY_CHECK_S = 0.5
FLUSH_JITTER_S = 0.1


@dataclass(frozen=True)
class AcquirerJob:
    config: Config
    calibration: Calibration
    tablet: TabletSize
    lanes: Lanes
    stale_s: float  # a frame this old is past helping
    light_fault: float
    history: int  # memory of the main process's, so that a frozen camera is known to each of these in turn


class Acquirer:
    def __init__(self, job: AcquirerJob, ring: int, parent: Parent) -> None:
        self._job, self._parent, self._camera = job, parent, job.config.camera_number
        self._ring = ImageRing(ring)
        self._scene = replace(
            scene_of(job.config, job.calibration),
            tablet=job.tablet,
            gate_px=job.config.to_gate_mm / job.config.camera.mm_per_px,
        )
        self._preview = Preview(job.config.camera, job.calibration.camera)
        self._light = LightGuard(self._scene, job.light_fault)
        self._shown = self._light_told = self._delay_checked = LONG_AGO
        self._odometer = Odometer()
        self._processor = FrameProcessor(
            job.config.camera, self._scene, job.config.belt.max_speed_mm_s, self._odometer
        )
        self._history = FrameHistory(Marker(self._scene).shows_object, job.history)
        self._is_first = True  # the next frame, since the camera was opened or flushed
        self._losses_told: Counter[str] = Counter()

    def run(self) -> None:
        compile_all()
        self._ring.prepare(self._camera)
        settle_memory()
        camera = open_camera(self._job.config)
        self.begin(camera)
        while True:
            self.step(camera)

    def begin(self, camera: Camera) -> None:
        opened = now()
        self._job.calibration.check_camera(camera.identity)
        if self._history.is_frozen:
            self._parent.send(CameraFrozen())
        self._parent.send(CameraOpened(opened))

    def step(self, camera: Camera) -> None:
        self._remember_dropped(camera)  # at once after a flush, before they are overwritten
        frame = camera.read(timeout_s=0.05)
        self._remember_dropped(camera)
        is_asked_to_flush = False
        for message in self._parent.waiting():
            if isinstance(message, Flush):
                is_asked_to_flush = True
            else:
                self._odometer.add(message.read.middle, message.position_mm)
        if is_asked_to_flush:
            self._flush(camera, frame)
        elif frame:
            self._check(camera, frame)
        else:
            self._parent.send(CameraAnswers())
        self._tell_losses(camera)
        if frame and now() - self._delay_checked > DELAY_CHECK_S:
            self._delay_checked = now()
            self._processor.check_delay(camera)

    def _remember_dropped(self, camera: Camera) -> None:
        """A picture that was never looked at can be repeated too."""
        for pixels in camera.dropped():
            self._history.note(pixels)

    def _check(self, camera: Camera, frame: Frame) -> None:
        """Only a frame that is no repeat is looked at."""
        history = self._history
        novelty = history.note(frame.pixels)
        # A jet lets by whatever is on belt that looked empty, so such belt too must be shown to be new.
        if novelty is Novelty.REPEATED or (novelty is Novelty.BLANK and self._job.config.has_jets):
            history.is_frozen, self._is_first = True, False
            self._processor.drop(frame, "repeated")
            self._parent.send(CameraFrozen())
        elif novelty is Novelty.BLANK and history.is_frozen:
            self._processor.drop(frame, "repeated")
        elif self._is_first:
            self._is_first = False
            self._reject_first(frame)
            if history.is_frozen:
                history.is_frozen = False
                self._parent.send(CameraRecovered())
        elif history.is_frozen:
            # The pictures that the repeats displaced may follow now, each under a later one's number.
            self._flush(camera, frame)
        else:
            self._look(frame)

    def _reject_first(self, frame: Frame) -> None:
        """It could repeat a picture that never reached us, so only the next frame shows that they change."""
        if not self._job.config.is_indexed:
            self._processor.drop(frame, "first")
            self._parent.send(CameraAnswers())
        elif seen := self._see(frame):  # the count of parts begins with this frame, so it must be told
            advance, exposed = seen
            detections = [
                Detection(self._place(blob.box), None, Reason.UNSEEN_BELT) for blob in advance.blobs
            ]
            self._processor.losses["first"] += 1
            self._parent.send(CycleSeen(frame.number, exposed, detections))

    def _look(self, frame: Frame) -> None:
        seen = self._see(frame)
        self._parent.send(self._news(frame, *seen) if seen else CameraAnswers())
        self._show(frame, seen[0] if seen else None)

    def _see(self, frame: Frame) -> tuple[Advance, Moment] | None:
        stale_before = HostTime(now() - self._job.stale_s)
        return self._processor.see(frame, stale_before, is_lit=self._light.admits(frame.pixels))

    def _flush(self, camera: Camera, frame: Frame | None) -> None:
        """`frame` has been read, and is dropped with those that wait."""
        if frame:
            self._drop_flushed(frame)
        # It proves nothing if it ends just after a trigger, so each try falls elsewhere in the cycle.
        until = now() + random.uniform(0, FLUSH_JITTER_S)
        while (left_s := until - now()) > 0:
            if frame := camera.read(left_s):
                self._drop_flushed(frame)
        camera.flush()
        self._is_first = True
        self._parent.send(CameraOpened(now()))

    def _drop_flushed(self, frame: Frame) -> None:
        self._history.note(frame.pixels)
        self._processor.drop(frame, "flushed")

    def _tell_losses(self, camera: Camera) -> None:
        losses = camera.losses + self._processor.losses
        if new := losses - self._losses_told:
            self._losses_told = losses
            self._parent.send(FramesLost(dict(new)))

    def _show(self, frame: Frame, advance: Advance | None) -> None:
        if advance:
            self._preview.follow(frame.pixels, advance.rows)
        if now() - self._shown > PREVIEW_S:
            self._shown = now()
            self._ring.put_preview(self._preview.picture(frame.pixels), self._camera)
        if now() - self._light_told > DRIFT_S:
            self._parent.send(LightRead(self._light.mean(), self._processor.belt_state))
            self._light_told = now()

    def _news(self, frame: Frame, advance: Advance, exposed: Moment) -> BeltSeen | CycleSeen:
        detections, mm_per_px = list(map(self._detection, advance.blobs)), self._job.config.camera.mm_per_px
        if self._job.config.is_indexed:
            return CycleSeen(frame.number, exposed, detections)
        length_mm, settled_mm = advance.rows * mm_per_px, advance.settled_rows * mm_per_px
        unfinished = list(map(self._place, advance.unfinished))
        return BeltSeen(
            advance.stretch,
            length_mm,
            exposed,
            settled_mm,
            detections,
            unfinished,
            advance.steps,
            advance.has_strays,
        )

    def _detection(self, blob: Blob) -> Detection:
        box, across_mm = blob.box, blob.box.sides[1] * self._job.config.camera.mm_per_px
        if not blob.footage:
            return Detection(self._place(box), None, blob.fault, across_mm=across_mm)
        image_id = self._ring.put(blob, self._camera)
        return Detection(self._place(box), image_id, None, self._job.lanes.holds(box), across_mm)

    def _place(self, box: Box) -> Place:
        mm_per_px = self._job.config.camera.mm_per_px
        return Place(Span(box.top * mm_per_px, box.bottom * mm_per_px), self._job.lanes.under(box))


if __name__ == "__main__":
    serve(lambda job, ring, parent: Acquirer(job, ring, parent).run())
