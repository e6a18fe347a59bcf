"""How `capture` and `calibrate` get at the cameras: through the daemon if one runs, and directly if not."""

import base64
import math
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pillgate.acquisition.camera import Frame
from pillgate.acquisition.frame_processor import FrameProcessor
from pillgate.calibration.guide import Refused
from pillgate.calibration.session import FirstCamera, Front, Site
from pillgate.calibration.steps.place import fronts_seen
from pillgate.calibration.store import Calibration
from pillgate.config.camera import PlaybackSettings
from pillgate.config.model import Config, IndexedMachine
from pillgate.core.alarms import Alarm
from pillgate.core.clock import now
from pillgate.core.control import ask
from pillgate.core.errors import BadInput, CheckFailed, PillgateError, naming_camera
from pillgate.core.files import write_whole
from pillgate.daemon.control.server import is_served
from pillgate.daemon.devices import following_counter, lanes_of, open_camera
from pillgate.daemon.ipc.supervisor import START_S
from pillgate.daemon.station import configured, load_calibrated
from pillgate.daemon.workers.watcher import WatchJob, watching
from pillgate.imaging.files import encode_picture
from pillgate.imaging.origin import ORIGIN_FILE, Origin, read_origin
from pillgate.plc.commissioning import CounterLog

POLL_S = 0.05
RENEW_S = 0.5


@dataclass(frozen=True)
class CaptureFolder:
    """Where one camera's tablets go."""

    path: Path
    origin: Origin
    count: int

    def check(self) -> None:
        if self.path.is_dir() and any(self.path.iterdir()) and read_origin(self.path) != self.origin:
            raise BadInput(
                f"{self.path} holds files that were not captured under this calibration. Name a new folder."
            )

    def save(self, frames: Iterable[list[bytes]]) -> Iterator[list[Path]]:
        """Each frame gives its objects as PNG files. The origin is written once the first frame has come."""
        saved = 0
        for number, pictures in enumerate(frames):
            if number == 0:
                write_whole(self.path / ORIGIN_FILE, self.origin.to_bytes())
            paths = [self._write(picture) for picture in pictures[: self.count - saved]]
            yield paths
            saved += len(paths)
            if saved == self.count:
                return

    def save_patches(self, processor: FrameProcessor, frames: Iterable[Frame]) -> Iterator[list[Path]]:
        found = processor.patches(frames)
        return self.save([encode_picture(patch, ".png") for patch in patches] for patches in found)

    def _write(self, picture: bytes) -> Path:
        path = self.path / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.png"
        write_whole(path, picture, durably=False)
        return path


def origins_of(cameras: Sequence[tuple[Config, Calibration]]) -> list[Origin]:
    """What goes beside each camera's pictures. Only those of several say which camera took them."""
    origins = []
    for config, calibration in cameras:
        camera = config.camera
        origin = Origin(mm_per_px=camera.mm_per_px, calibration=calibration.id)
        which = {"camera": config.camera_name, "camera_number": config.camera_number, "sees": camera.sees}
        origins.append(origin.model_copy(update=which) if len(cameras) > 1 else origin)
    return origins


def capture_folders(folder: Path, origins: Sequence[Origin], count: int) -> list[CaptureFolder]:
    """Each of several cameras has a subfolder. All are checked before any is written to."""
    if len(origins) > 1 and read_origin(folder):
        raise BadInput(f"{folder} holds the tablets of a single camera. Name a new folder.")
    folders = [CaptureFolder(folder / (origin.camera or ""), origin, count) for origin in origins]
    for one in folders:
        one.check()
    return folders


def capture_tablets(config: Config, folder: Path, count: int, seconds: float) -> Iterator[dict[str, int]]:
    """Again and again, how many each camera has saved, by its name. A lone camera has none here."""
    if not isinstance(config.camera, PlaybackSettings) and is_served(config.control_socket):
        return _through_daemon(config.control_socket, folder, count, seconds)
    return _from_cameras(config, folder, count, seconds)


def _through_daemon(socket: Path, folder: Path, count: int, seconds: float) -> Iterator[dict[str, int]]:
    starts = ask(socket, "capture")["cameras"]
    end = now() + seconds

    def pictures(after: int) -> Iterator[list[bytes]]:
        while now() < end:
            answer = ask(socket, "capture", after=after)
            after = answer["last"]
            yield list(map(base64.b64decode, answer["pictures"]))

    folders = capture_folders(folder, [Origin(**start["origin"]) for start in starts], count)
    saving = [one.save(pictures(start["last"])) for one, start in zip(folders, starts, strict=True)]
    saved = {one.origin.camera or "": 0 for one in folders}
    for news in zip_longest(*saving):
        for name, paths in zip(saved, news, strict=True):
            saved[name] += len(paths or ())
        yield dict(saved)
        time.sleep(POLL_S)


def _from_cameras(config: Config, folder: Path, count: int, seconds: float) -> Iterator[dict[str, int]]:
    cameras = [load_calibrated(one) for one in config.per_camera]
    folders = capture_folders(folder, origins_of(cameras), count)
    with ExitStack() as stack:
        needs_counter = any(one.camera.overlaps for one, _ in cameras)
        counter = stack.enter_context(following_counter(config, asks_plc=needs_counter))
        watchers = [
            stack.enter_context(watching(WatchJob(*camera, seconds, one.save_patches), counter))
            for camera, one in zip(cameras, folders, strict=True)
        ]
        is_over = False
        while not is_over:
            time.sleep(POLL_S)
            is_over = all(watcher.is_over for watcher in watchers)
            saved = {}
            for one, watcher in zip(folders, watchers, strict=True):
                with naming_camera(name := one.origin.camera or ""):
                    saved[name] = len(watcher.found())
            yield saved


def site_of(config: Config, first: Config | None = None) -> Site:
    """A later camera's place is measured from the `first`."""
    return Site(
        camera=config.camera,
        configured=configured(config),
        limits=config.limits,
        lanes=config.belt.lanes,
        lanes_are_reversed=config.lanes_are_reversed,
        max_speed_mm_s=config.belt.max_speed_mm_s,
        cycle_ms=config.belt.cycle_ms if isinstance(config, IndexedMachine) else 0,
        min_contrast=config.belt.min_contrast,
        dust_mm=config.belt.dust_mm,
        open_camera=lambda settings: open_camera(config.model_copy(update={"camera": settings})),
        follow_counter=partial(following_counter, config),
        watch_first=partial(_watching_first, first) if first and config.camera_number else None,
    )


@contextmanager
def _watching_first(config: Config, counter: CounterLog) -> Iterator[FirstCamera]:
    @contextmanager
    def refusing() -> Iterator[None]:
        try:
            yield
        except PillgateError as error:
            raise Refused(f"This step needs the first camera, {config.camera_name}, too. {error}") from None

    def fronts() -> list[Front]:
        with refusing():
            return watcher.found()

    with refusing():
        config, calibration = load_calibrated(config)
    find = partial(fronts_seen, lanes_of(config, calibration))
    with watching(WatchJob(config, calibration, math.inf, find), counter) as watcher:
        watcher.has_begun.wait(START_S)
        fronts()
        yield FirstCamera(config.camera.view_mm(calibration.camera.height), config.to_gate_mm, fronts)


class DeviceLease:
    """The right to use the cameras and the link. It has a token if a running daemon lent them."""

    def __init__(self, socket: Path | None, token: str | None) -> None:
        self._socket = socket
        self.token = token
        self.outcome: dict[str, Any] | None = None  # once the daemon has its camera back
        self.disproved: dict[str, list[Alarm]] = {}  # by camera

    def confirm(self) -> None:
        """A daemon that has started meanwhile may be in a batch, and would not hear of a change."""
        try:
            if self._socket and is_served(self._socket):
                ask(self._socket, "keep_camera", token=self.token or "")
        except CheckFailed:
            raise CheckFailed(
                "The daemon has taken the camera meanwhile. Nothing was changed; try again."
            ) from None


@contextmanager
def borrowed(config: Config, reason: str) -> Iterator[DeviceLease]:
    """The lease lapses unless it is renewed, so a terminal that dies cannot keep the line down."""
    socket = config.control_socket
    if isinstance(config.camera, PlaybackSettings):
        yield DeviceLease(socket=None, token=None)
        return
    if not is_served(socket):
        yield DeviceLease(socket, token=None)
        return
    lease = DeviceLease(socket, ask(socket, "borrow_camera", reason=reason)["token"])
    done = threading.Event()

    def renew() -> None:
        with suppress(CheckFailed):  # `confirm` will say so
            while not done.wait(RENEW_S):
                ask(socket, "keep_camera", token=lease.token)

    threading.Thread(target=renew, name="lease", daemon=True).start()
    try:
        yield lease
    finally:
        done.set()
        with suppress(CheckFailed):  # it has lapsed, or the daemon has gone
            lease.outcome = ask(socket, "return_camera", token=lease.token, disproved=lease.disproved)
