"""One camera of a running line: its acquisition process, and the watch on its light, focus and belt."""

from collections.abc import Collection, Mapping
from typing import Any

from pillgate.acquisition.scene import TabletSize
from pillgate.calibration.drift import DriftWatch, light_limits
from pillgate.calibration.soiling import SoilWatch
from pillgate.core.alarms import Alarm
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.daemon.devices import scene_of
from pillgate.daemon.ipc.camera_client import CameraClient
from pillgate.daemon.ipc.supervisor import Host
from pillgate.daemon.station import Viewpoint
from pillgate.daemon.workers.acquisition import AcquirerJob
from pillgate.inference.recipe import SampleKind
from pillgate.tracking.part import Result
from pillgate.tracking.scheduler import AnyTracker

SILENCE_S = 0.25
LIGHT_STALE_S = 5.0


class CameraWatch:
    def __init__(
        self,
        viewpoint: Viewpoint,
        tracker: AnyTracker,
        host: Host,
        standing: Collection[Alarm],
        ring: int,
        history: int,
    ) -> None:
        """Each camera must itself disprove a drift that is `standing`, whichever camera raised it."""
        config, model = viewpoint.config, viewpoint.model
        self.viewpoint, self._tracker = viewpoint, tracker
        scene = scene_of(config, viewpoint.calibration)
        light = light_limits(config.limits, scene.flat, scene.min_contrast)
        good = model.reference.of(SampleKind.GOOD)
        crops, scores = model.reference.crops[good], model.reference.stage1_scores[good]
        self.drift = DriftWatch(config.limits, light, crops, scores, standing)
        self._soil = SoilWatch(config.limits, scene.min_contrast, standing)
        self._edge_widths: list[float] = []
        self._light_read = host.now()

        tablet, stale_s = TabletSize.of(model.settings.geometry), tracker.stale_s(viewpoint.number)
        job = AcquirerJob(config, viewpoint.calibration, tablet, viewpoint.lanes, stale_s, light[1], history)
        self.process = host.process("pillgate.daemon.workers.acquisition", job, ring, history)
        self.client = CameraClient(self.process, tracker, viewpoint.number)

    def hear(self, time: HostTime) -> None:
        """Its detections go to the tracker."""
        for read in self.client.step(time):
            self.drift.note(self._soil.note(read.reading, read.belt), self._edge_widths)
            self._edge_widths, self._light_read = [], time
        if self._tracker.waits_for_ready and time - self._light_read > LIGHT_STALE_S:
            self.drift.forget_light()
            self._soil.forget_belt()

    def note_result(self, result: Result) -> None:
        if result.edge_width_px is not None:
            self._edge_widths.append(result.edge_width_px)
        if result.shade_gain is not None:
            self._soil.note_tablets([result.shade_gain])

    @property
    def has_answered(self) -> bool:
        return self.client.answered > LONG_AGO

    def is_lost(self, time: HostTime) -> bool:
        return time - self.client.answered > SILENCE_S

    def alarms(self, time: HostTime) -> set[Alarm]:
        found = self._tracker.alarms(time, self.viewpoint.number) | self.client.alarms
        found |= self.drift.faults | self._soil.faults
        if found & {Alarm.CAMERA_FROZEN, Alarm.LIGHT_DRIFT, Alarm.COLOUR_DRIFT}:
            found.discard(Alarm.FRAMES_OVERDUE)  # these say why no frame is usable
        return found | {Alarm.CAMERA_LOST} if self.is_lost(time) else found

    @property
    def warnings(self) -> set[Alarm]:
        return self.drift.warnings | self._soil.warnings | self.client.warnings

    def status(self, time: HostTime, *, is_closed: bool) -> dict[str, Any]:
        drift, camera = self.drift.status(), self.viewpoint.config.camera
        return {
            "name": self.viewpoint.name,
            "sees": camera.sees.value,
            "scan": camera.scan.value,
            "calibration": self.viewpoint.calibration.id,
            "is_lost": self.is_lost(time) and not is_closed,
            "light_drift": drift["light"]["drift"] if self.has_answered and not is_closed else None,
            "drift": drift,
            "belt": self._soil.status(),
            "lost_frames": dict(self.client.lost_frames),
        }


def naming_cameras(found: Mapping[CameraWatch, set[Alarm]]) -> dict[Alarm, str]:
    """Each alarm, with the names of the cameras that show it."""
    details = {}
    for alarm in set().union(*found.values()):
        names = ", ".join(watch.viewpoint.name for watch, alarms in found.items() if alarm in alarms)
        details[alarm] = f"Camera: {names}." if names else ""
    return details
