"""The main loop's side of the acquisition process: it tells the tracker what the camera has seen."""

from collections import Counter

from pillgate.core.alarms import Alarm
from pillgate.core.errors import PillgateError
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.daemon.ipc.messages import (
    CameraFrozen,
    CameraOpened,
    CameraRecovered,
    Ended,
    Failed,
    Flush,
    FramesLost,
    LightRead,
)
from pillgate.daemon.ipc.supervisor import Process, Worker
from pillgate.daemon.logs import log
from pillgate.tracking.indexed import CycleSeen
from pillgate.tracking.scheduler import AnyTracker
from pillgate.tracking.stretch import BeltSeen

HANG_S = 5.0
FROZEN_HOLD_S = 0.5  # after the last repeat, so that a camera which stutters raises one alarm
FROZEN_RETRY_S = 2.0


class CameraClient:
    def __init__(self, process: Process, tracker: AnyTracker, camera: int = 0) -> None:
        self.worker, self._tracker, self._camera = Worker("camera", process, HANG_S), tracker, camera
        self.answered = LONG_AGO
        self.error: PillgateError | None = None
        self.alarms: set[Alarm] = set()
        self.warnings: set[Alarm] = set()
        self.lost_frames: Counter[str] = Counter()  # by cause
        self.lag_s: float | None = None  # the age of the oldest frame that the last step heard of
        self._is_frozen, self._repeated = False, LONG_AGO
        self._has_placed_frames = False  # since the camera's clock was last unknown

    def step(self, time: HostTime) -> list[LightRead]:
        """Gives any new readings of the light."""
        lights, self.lag_s = [], None
        for message in self.worker.step(time):
            if isinstance(message, Failed):
                self.error = message.error
                self.worker.complain(message.error)
                self.worker.process.kill()  # a pulled camera may hang its clean-up
            elif isinstance(message, Ended):
                self.worker.complain(
                    self.worker.trouble or "The acquisition process has ended, and is being replaced."
                )
                self._tracker.lose_sight(self._camera)
                self.answered, self._has_placed_frames = LONG_AGO, False
            else:
                self.answered, self.worker.trouble = time, ""
                lights += self._hear(message, time)
        self._assess_freeze(time)
        if self._tracker.needs_flush(self._camera):
            log.warning("camera_flushed", cause="Frames and triggers may be out of step.")
            self._tracker.lose_sight(self._camera)
            self.worker.process.send(Flush())
        return lights

    def _hear(self, message: object, time: HostTime) -> list[LightRead]:
        match message:
            case BeltSeen() | CycleSeen():
                self._tracker.see(message, self._camera)
                self._has_placed_frames = True
                self.lag_s = max(self.lag_s or 0, time - message.exposed.latest)
            case CameraOpened(opened):
                self._tracker.gain_sight(opened, self._camera)
            case LightRead():
                return [message]
            case FramesLost(causes):
                self.lost_frames.update(causes)
                if "unplaced" in causes and self._has_placed_frames:  # the fit of its clock has failed
                    self._tracker.distrust_frame_times(self._camera)
                    self._has_placed_frames = False
            case CameraRecovered():
                self._is_frozen = False
            case CameraFrozen():
                self._is_frozen, self._repeated = True, time
                # A belt's scanner may bridge the gap, so its tracker must keep the parts before it.
                if self._tracker.waits_for_ready:
                    self._tracker.lose_sight(self._camera)
        return []

    def _assess_freeze(self, time: HostTime) -> None:
        """A machine that waits for Ready triggers no picture that could end the alarm.

        So once its repeats stop coming, the alarm becomes a warning, and the machine may offer a part.
        No frame reaches the tracker until the camera has recovered, so that part is ejected.
        """
        quiet_s = time - self._repeated
        standing = {Alarm.CAMERA_FROZEN} if self._is_frozen or quiet_s < FROZEN_HOLD_S else set()
        if self._tracker.waits_for_ready and quiet_s > FROZEN_RETRY_S:
            self.alarms, self.warnings = set(), standing
        else:
            self.alarms, self.warnings = standing, set()
