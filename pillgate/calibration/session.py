"""A calibration in progress: the camera, the settings measured so far, and ways to get frames."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice

import cv2
import numpy as np

from pillgate.acquisition.blobs import Lanes
from pillgate.acquisition.camera import (
    Camera,
    EndOfRecording,
    Frame,
    Identity,
    Rounding,
    Stepped,
    ValueFinder,
)
from pillgate.calibration.guide import Arrangement, Guide, Refused
from pillgate.calibration.store import Key, Measured, StoredFlatField, Value
from pillgate.config.camera import CameraKind, CameraSettings
from pillgate.config.limits import Limits
from pillgate.core.errors import PillgateError
from pillgate.core.scanning import Scan
from pillgate.core.time import Moment
from pillgate.imaging.flatfield import row_pair
from pillgate.imaging.pixels import Floats, Raw
from pillgate.plc.commissioning import CounterLog

FRAMES = 16
LINE_ROWS = 4096
READ_S = 0.1
SILENCE_S = 75  # over an indexed machine's longest cycle
MOST_QUEUED = 1024
ON_RUNNING_BELT = {
    Arrangement.BELT,
    Arrangement.TARGET,
    Arrangement.LANES,
    Arrangement.GATE,
    Arrangement.PLACE,
}
ROW_KEYS = "camera.line_rate_hz", "camera.encoder_divider"


class _AnyValue:
    """For a camera that takes whatever it is given, down to a tenth."""

    def nearest(self, key: str, value: float, rounding: Rounding = Rounding.NEAREST) -> float:
        return math.floor(10 * value) / 10 if rounding is Rounding.DOWN else round(value, 1)

    def nearest_balance(self, wanted: tuple[float, float, float]) -> tuple[float, float, float]:
        return wanted


@dataclass(frozen=True)
class Front:
    """A tablet's leading edge, as it crossed a camera's line."""

    crossed: Moment
    lane: int


@dataclass(frozen=True)
class FirstCamera:
    """It watches the belt under its own calibration, while a later camera's place is measured."""

    view_mm: float
    to_gate_mm: float
    fronts: Callable[[], list[Front]]  # so far


@dataclass(frozen=True)
class Site:
    """What calibrating needs to know of a station and one of its cameras, before any calibration."""

    camera: CameraSettings
    configured: Mapping[str, Value | None]
    limits: Limits
    lanes: int
    lanes_are_reversed: bool
    max_speed_mm_s: float  # 0 on an indexed machine that states none
    cycle_ms: float  # 0 on a belt
    min_contrast: float | None
    dust_mm: float
    open_camera: Callable[[CameraSettings], Camera]
    follow_counter: Callable[[], AbstractContextManager[CounterLog]]
    watch_first: (
        Callable[[CounterLog], AbstractContextManager[FirstCamera]] | None
    )  # unless this is the first

    @property
    def distance_key(self) -> Key:
        """The one distance along the belt that this camera's calibration may hold."""
        return "camera.at_mm" if self.watch_first else "gate.distance_mm"

    @property
    def has_belt(self) -> bool:
        return self.camera.scan is not Scan.TRIGGERED


class CalibrationSession:
    """Time is told by the frames, so that a test needs no clock."""

    def __init__(self, site: Site, guide: Guide, measured: Mapping[Key, Measured]) -> None:
        self.site, self.guide = site, guide
        self.limits = site.limits
        self.measured = dict(measured)
        self.field: StoredFlatField | None = None
        self.last_noise: float | None = None
        self.needs_card = False  # recipes were taught on pictures evened by the white card
        self._camera: Camera | None = None
        self._opened_with: CameraSettings | None = None
        self._at_start = self.settings
        self.belt_stands = False

    def value(self, key: Key) -> Value | None:
        return self.measured[key].value if key in self.measured else self.site.configured[key]

    def set(self, key: Key, value: Value) -> None:
        if key in ROW_KEYS:
            with self.trying_values() as camera:
                value = camera.nearest(key.removeprefix("camera."), float(value))
                value = round(value) if key == "camera.encoder_divider" else value
        if value != self.value(key):
            self.measured[key] = Measured(value=value, configured=self.site.configured[key])

    @contextmanager
    def trying_values(self) -> Iterator[ValueFinder]:
        """Tells which values the camera takes, so that a calibration keeps what it really had."""
        camera = self._open()
        if not isinstance(camera, Stepped):
            yield _AnyValue()
            return
        try:
            yield camera.try_values()
        finally:
            self._close()

    @property
    def settings(self) -> CameraSettings:
        changes = {key.removeprefix("camera."): one.value for key, one in self.measured.items()}
        known = self.site.camera.model_dump(exclude_unset=True, exclude_none=True)
        return self.site.camera.model_validate(
            known | {key: changes[key] for key in changes if "." not in key}
        )

    @property
    def identity(self) -> Identity:
        return self._open().identity

    @property
    def view_mm(self) -> float:
        return self.settings.view_mm(self.identity.height)

    @property
    def lanes(self) -> Lanes:
        left, right = self.value("belt.lanes_from_px"), self.value("belt.lanes_to_px")
        site, width = self.site, self.identity.width
        return Lanes(site.lanes, int(left or 0), int(right or width), site.lanes_are_reversed)

    @property
    def dust_px(self) -> float:
        return self.site.dust_mm / self.settings.mm_per_px

    def min_contrast(self, measured: float) -> float:
        """The one that the line will use."""
        return self.site.min_contrast or measured

    def across_mm(self, places: int) -> Floats:
        """Even steps over the view's width, to plot against."""
        return np.linspace(0, self.identity.width * self.settings.mm_per_px, places)

    def _open(self) -> Camera:
        settings = self._free_running() if self.belt_stands else self.settings
        if self._camera is None or settings != self._opened_with:
            self._close()
            self._camera, self._opened_with = self.site.open_camera(settings), settings
        return self._camera

    def _free_running(self) -> CameraSettings:
        """A standing belt triggers nothing. The rate stays the line's, to spare a strobed lamp."""
        settings, site = self.settings, self.site
        if settings.kind is not CameraKind.GENTL or not settings.trigger_source:
            return settings
        rate: dict[str, object] = {}
        if settings.is_line_sensor:
            rate = {"line_rate_hz": site.max_speed_mm_s / settings.mm_per_px}
        elif not site.has_belt:
            rate = {"frame_rate_hz": max(1, 1000 / site.cycle_ms)}
        return settings.model_copy(update={"trigger_source": None, "encoder_a": None, **rate})

    def _close(self) -> None:
        camera, self._camera = self._camera, None
        if camera:
            camera.close()

    def close(self, *, restore: bool) -> None:
        """A camera keeps the settings that it was last given."""
        wanted = self._at_start if restore else self.settings
        with suppress(PillgateError):  # one that has gone is set afresh by whoever opens it next
            self._close()
            if self._opened_with not in (None, wanted):
                self.site.open_camera(wanted).close()

    def ask(self, setup: Arrangement) -> None:
        self.belt_stands = setup not in ON_RUNNING_BELT
        self._open()
        self.guide.ask(setup)

    def frames(self) -> Iterator[Frame]:
        """From now on: those that were waiting are dropped."""
        camera = self._open()
        silent_s = 0.0
        try:
            for _ in range(0 if self.site.camera.kind is CameraKind.FILES else MOST_QUEUED):
                if not (frame := camera.read(0)) or not frame.queued:
                    break
            while silent_s < SILENCE_S:
                frame = camera.read(READ_S)
                silent_s += READ_S
                if frame and len(frame.pixels) == camera.identity.height:
                    silent_s = 0
                    yield frame
        except EndOfRecording:
            raise Refused("The recording is too short. Record the belt for longer.") from None
        raise Refused("The camera answers but sends no whole frame. Check its trigger, or start the belt.")

    def timed_frames(self) -> Iterator[tuple[float, Raw]]:
        """Each with the seconds since the first."""
        began = None
        for frame in self.frames():
            began = frame.arrival.latest if began is None else began
            yield frame.arrival.latest - began, frame.pixels

    def wait_for(self, trouble: Callable[[Raw], str | None]) -> None:
        """Until the frames have shown no trouble for a while."""
        troubled_s = 0.0
        for seconds, pixels in self.timed_frames():
            if cause := trouble(pixels):
                if seconds >= self.guide.patience_s:
                    raise Refused(cause)
                self.guide.tell(cause)
                troubled_s = seconds
            elif seconds - troubled_s >= self.guide.settle_s:
                return

    def grab(self, share: float = 1) -> list[Raw]:
        """Enough frames to average the noise away, or a share of that."""
        wanted = max(FRAMES, LINE_ROWS / self.identity.height) * share
        return [frame.pixels.copy() for frame in islice(self.frames(), max(1, round(wanted)))]

    def mean(self, frames: list[Raw]) -> Floats:
        """In the shape of a flat field's tables."""
        total = np.zeros(frames[0].shape, np.float32)
        for frame in frames:
            cv2.accumulate(frame, total)
        total /= len(frames)
        return row_pair(total) if self.site.camera.is_line_sensor else total
