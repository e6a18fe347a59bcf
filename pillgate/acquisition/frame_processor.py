"""From a camera's frames to the objects that go by, in whichever way the station scans."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pillgate.acquisition.blobs import Advance, Blob, Travel
from pillgate.acquisition.camera import Camera, Frame, FrameClock, Stamp
from pillgate.acquisition.finding.marker import STRONG, BeltState
from pillgate.acquisition.scan.area import Area
from pillgate.acquisition.scan.line import TALLEST_BLOCK, Strip
from pillgate.acquisition.scan.stitched import LOWEST_WINDOW, TALLEST_WINDOW, ThinWindows
from pillgate.acquisition.scan.triggered import Snapshot
from pillgate.acquisition.scene import Scene
from pillgate.config.camera import CameraKind, CameraSettings
from pillgate.core.clock import now
from pillgate.core.errors import BadInput
from pillgate.core.position import Odometer
from pillgate.core.scanning import Direction, Scan
from pillgate.core.time import LONG_AGO, HostTime, Moment
from pillgate.imaging.compiled import compile_all
from pillgate.imaging.pixels import Picture, Raw

HINDSIGHT_S = 0.2  # a fit with readings on both sides neither lags nor leans
MOST_DOUBT = 0.06
Scanner = Strip | ThinWindows | Area | Snapshot


def open_scanner(settings: CameraSettings, scene: Scene) -> Scanner:
    """Scanners see a belt that runs up, so they are given the frames of any other upside down."""
    height = scene.camera.height
    lowest, tallest = (LOWEST_WINDOW, TALLEST_WINDOW) if settings.thin_window else (0, TALLEST_BLOCK)
    if settings.scan is Scan.LINE and not lowest <= height <= tallest:
        rows = f"{lowest} to {tallest}" if lowest else f"at most {tallest}"
        raise BadInput(
            f"The camera is {scene.camera}, but this way of scanning takes {rows} rows. Set its height."
        )
    if settings.is_line_sensor:
        return Strip(scene)
    if _is_turned(settings):
        scene = replace(scene, flat=scene.flat.upside_down())
    if settings.thin_window:
        return ThinWindows(scene)
    return Area(scene) if settings.scan is Scan.AREA else Snapshot(scene)


def _is_turned(settings: CameraSettings) -> bool:
    return settings.belt_runs is Direction.DOWN and settings.scan is not Scan.TRIGGERED


def _may_mark_first_row(settings: CameraSettings) -> bool:
    return settings.is_line_sensor and settings.kind is CameraKind.GENTL


def _patches_of(blobs: list[Blob]) -> list[Picture]:
    """What is only faint is no tablet to teach from."""
    return [blob.patch for blob in blobs if blob.patch is not None and (blob.marks & STRONG).any()]


class FrameProcessor:
    def __init__(
        self, settings: CameraSettings, scene: Scene, max_speed_mm_s: float, odometer: Odometer
    ) -> None:
        compile_all()  # or the first frames, and the first tablet, would wait for it
        self._settings, self._max_speed, self._odometer = settings, max_speed_mm_s, odometer
        self._scanner = open_scanner(settings, scene)
        self._clock = FrameClock(
            waits_for_fit=settings.scan is not Scan.TRIGGERED,
            may_mark_first_row=_may_mark_first_row(settings),
        )
        self._last: Stamp | None = None
        self._is_adrift = False  # the belt's travel up to the last frame is not known
        self._measured: deque[tuple[HostTime, float, float]] = deque()  # when, for how long and how far
        self.losses: Counter[str] = Counter()  # the frames that gave nothing, by cause

    @property
    def belt_state(self) -> BeltState:
        return self._scanner.marker.state

    def drop(self, frame: Frame, cause: str) -> None:
        """Leaves a frame's belt unseen. Its ticks are still followed, so that no wrap is missed."""
        self._clock.stamp(frame)
        self.losses[cause] += 1

    def check_delay(self, camera: Camera) -> None:
        """By the camera's own clock. A line sensor's stamp may lead its block by any time."""
        settings = self._settings
        if settings.overlaps and (latched := camera.read_clock()) is not None:
            self._clock.bound(
                latched, HostTime(now() + settings.max_delay_ms / 1e3 + settings.exposure_us / 1e6)
            )

    def see(
        self, frame: Frame, stale_before: HostTime = LONG_AGO, *, is_lit: bool = True
    ) -> tuple[Advance, Moment] | None:
        """What the frame adds, and when it was exposed. None leaves its belt unseen."""
        stamp = self._clock.stamp(frame)
        if stamp is None or stamp.due.latest < stale_before or not is_lit:
            self.losses["unplaced" if stamp is None else "stale" if is_lit else "unlit"] += 1
            return None
        exposed = self._exposed(frame, stamp)
        if frame.position_mm is not None:
            self._odometer.add(exposed.middle, frame.position_mm)
        advance = self._scan(frame, stamp, exposed)
        if advance is None:
            self.losses["unjoined" if self._is_adrift else "cluttered"] += 1
            return None
        return replace(advance, blobs=self._upright(advance.blobs)), exposed

    def patches(self, frames: Iterable[Frame]) -> Iterator[list[Picture]]:
        """The pictures of the whole objects that each frame adds, and at the end those of the last ones."""
        for advance, _ in filter(None, map(self.see, frames)):
            yield _patches_of(advance.blobs)
        if isinstance(self._scanner, Strip | ThinWindows) and (last := self._scanner.finish()):
            yield _patches_of(self._upright(last))

    def _upright(self, blobs: list[Blob]) -> list[Blob]:
        """Or every imprint would be its mirror image."""
        is_turned, is_mirrored = _is_turned(self._settings), self._settings.mirrored
        return [blob.upright(is_turned=is_turned, is_mirrored=is_mirrored) for blob in blobs]

    def _exposed(self, frame: Frame, stamp: Stamp) -> Moment:
        settings, due = self._settings, stamp.due
        if _may_mark_first_row(settings):  # the ticks then say nothing of how long the other rows took
            due = Moment(min(due.earliest, frame.arrival.latest), max(due.latest, frame.arrival.latest))
        return due.moved(-settings.max_delay_ms / 1000, -settings.min_delay_ms / 1000)

    def _scan(self, frame: Frame, stamp: Stamp, exposed: Moment) -> Advance | None:
        scanner = self._scanner
        if isinstance(scanner, Strip):
            return scanner.push(frame.pixels, frame.number)
        if isinstance(scanner, Snapshot):
            return scanner.push(frame.pixels)
        pixels: Raw = frame.pixels[::-1] if _is_turned(self._settings) else frame.pixels
        last, self._last = self._last, stamp
        if last is None:
            return scanner.push(pixels, None)
        seconds, doubt_s = self._clock.between(last, stamp)
        middle = HostTime(exposed.middle - seconds / 2)
        travel = self._travel(middle, seconds, doubt_s)
        was_adrift, self._is_adrift = self._is_adrift, travel is None
        if self._is_adrift:  # were each frame a stretch of its own, their overlap would be counted many times
            return None
        advance = scanner.push(pixels, None if was_adrift else travel)
        if advance is None:
            return None
        if advance.measured_rows is not None and advance.measured_rows > 0:
            self._measured.append((middle, seconds, advance.measured_rows * self._settings.mm_per_px))
        return replace(advance, steps=tuple(self._counted_steps(middle)))

    def _counted_steps(self, time: HostTime) -> Iterator[tuple[float, float]]:
        """Only travel measured on objects can check the counter, which itself joins empty belt."""
        while self._measured and self._measured[0][0] < time - HINDSIGHT_S:
            middle, seconds, measured_mm = self._measured.popleft()
            fix = self._odometer.at(middle, ahead_s=HINDSIGHT_S)
            if fix and fix.doubt_mm_s < MOST_DOUBT * fix.speed_mm_s:
                yield measured_mm, fix.speed_mm_s * seconds

    def _travel(self, time: HostTime, seconds: float, doubt_s: float) -> Travel | None:
        fix = self._odometer.at(time)
        if fix is None or seconds <= 0:
            return None
        speed = min(max(fix.speed_mm_s, 0), self._max_speed)
        likely, doubt = speed * seconds, fix.doubt_mm_s * seconds + speed * doubt_s
        return Travel(
            *(mm / self._settings.mm_per_px for mm in (likely, doubt, self._max_speed * (seconds + doubt_s)))
        )
