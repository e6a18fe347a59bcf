"""The main loop's side of the acquisition process: it hears it, and replaces it."""

from collections import Counter

from pillgate.core.alarms import Alarm
from pillgate.core.errors import PillgateError
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.daemon.ipc.messages import (
    BeltSeen,
    CameraFrozen,
    CameraOpened,
    CameraRecovered,
    CycleSeen,
    Failed,
    Flush,
    FramesLost,
    LightRead,
)
from pillgate.daemon.ipc.supervisor import START_S, Worker
from pillgate.daemon.logs import log
from pillgate.tracking.indexed import IndexedTracker
from pillgate.tracking.scheduler import AnyTracker

CAMERA_HANG_S = 5.0
FROZEN_HOLD_S = 0.5  # after the last repeat, so that a camera which stutters raises one alarm
FROZEN_RETRY_S = 2.0


class CameraClient:
    def __init__(self, child: Worker, tracker: AnyTracker) -> None:
        self.child, self._tracker = child, tracker
        self.camera_answered = self._heard = LONG_AGO
        self._trouble = ""
        self.error: PillgateError | None = None
        self.readings: list[LightRead] = []  # until the line takes them
        self.alarms: set[Alarm] = set()
        self.warnings: set[Alarm] = set()
        self.lost_frames: Counter[str] = Counter()  # by cause
        self._is_indexed = isinstance(tracker, IndexedTracker)
        self._is_frozen, self._repeated = False, LONG_AGO

    def step(self, time: HostTime) -> None:
        for event in self.child.receive(time):
            self._heard = time
            if isinstance(event, Failed):
                self.error = event.error
                self._lose_camera(str(event.error))
                self.child.kill(time)  # a pulled camera may hang its clean-up
                break
            self.camera_answered, self._trouble = time, ""
            self._hear(event, time)
        self._assess_freeze(time)

        if self._tracker.needs_flush:
            log.warning("camera_flushed", cause="Frames and triggers may be out of step.")
            self._tracker.lose_sight()
            self.child.send(Flush())
        has_spoken = self._heard > self.child.started
        if time - max(self._heard, self.child.started) > (CAMERA_HANG_S if has_spoken else START_S):
            self.child.kill(time)
        if self.child.pid is None:
            if self.child.started != LONG_AGO:
                self._lose_camera(
                    self._trouble or "The acquisition process has ended, and is being replaced."
                )
            self.child.keep_running(time)

    def _hear(self, event: object, time: HostTime) -> None:
        if isinstance(event, BeltSeen | CycleSeen):
            self._tracker.see(event)
        elif isinstance(event, CameraOpened):
            self._tracker.gain_sight(event.time)
        elif isinstance(event, LightRead):
            self.readings.append(event)
        elif isinstance(event, FramesLost):
            self.lost_frames.update(event.causes)
        elif isinstance(event, CameraRecovered):
            self._is_frozen = False
        elif isinstance(event, CameraFrozen):
            self._is_frozen, self._repeated = True, time
            if self._is_indexed:  # frames are counted against parts afresh, after the flush that must follow
                self._tracker.lose_sight()

    def _assess_freeze(self, time: HostTime) -> None:
        """A machine that waits for Ready triggers no picture that could end the alarm.

        So once its repeats stop coming, the alarm becomes a warning, and the machine may offer a part.
        No frame reaches the tracker until the camera has recovered, so that part is ejected.
        """
        quiet_s = time - self._repeated
        standing = {Alarm.CAMERA_FROZEN} if self._is_frozen or quiet_s < FROZEN_HOLD_S else set()
        needs_part = self._is_indexed and quiet_s > FROZEN_RETRY_S
        self.alarms, self.warnings = (set(), standing) if needs_part else (standing, set())

    def _lose_camera(self, trouble: str) -> None:
        self._tracker.lose_sight()
        self.camera_answered = LONG_AGO
        if trouble != self._trouble:
            self._trouble = trouble
            log.error("camera_failed", cause=trouble)
