"""How `capture` and `calibrate` get at the camera: through the daemon if one runs, and directly if not."""

import base64
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from pillgate.acquisition.camera import frames_of
from pillgate.calibration.session import Site
from pillgate.config.camera import PlaybackSettings
from pillgate.config.model import Config, IndexedMachine
from pillgate.core.alarms import Alarm
from pillgate.core.clock import now
from pillgate.core.control import ask
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.files import write_whole
from pillgate.daemon.control.server import is_served
from pillgate.daemon.devices import following_belt, following_counter, open_camera, open_processor
from pillgate.daemon.station import configured, load_calibrated
from pillgate.imaging.files import encode_picture
from pillgate.imaging.origin import ORIGIN_FILE, Origin, read_origin

POLL_S = 0.05
RENEW_S = 0.5


def save_captured(frames: Iterable[list[bytes]], origin: Origin, folder: Path) -> Iterator[Path]:
    """Each frame gives its objects as PNG files. The origin is written once the first frame has come."""
    if folder.is_dir() and any(folder.iterdir()) and read_origin(folder) != origin:
        raise BadInput(
            f"{folder} holds files that were not captured under this calibration. Name a new folder."
        )
    for number, pictures in enumerate(frames):
        if number == 0:
            write_whole(folder / ORIGIN_FILE, origin.to_bytes())
        for picture in pictures:
            path = folder / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.png"
            write_whole(path, picture, durably=False)
            yield path


@contextmanager
def capturing(config: Config, seconds: float) -> Iterator[tuple[Origin, Iterator[list[bytes]]]]:
    if not isinstance(config.camera, PlaybackSettings) and is_served(config.control_socket):
        first = ask(config.control_socket, "capture")
        yield Origin(**first["origin"]), _from_daemon(config, first["last"], seconds)
        return
    config, calibration = load_calibrated(config)
    with (
        closing(open_camera(config)) as camera,
        following_belt(config, asks_plc=config.camera.overlaps) as odometer,
    ):
        calibration.check_camera(camera.identity)
        processor = open_processor(config, calibration, odometer)
        found = processor.patches(frames_of(camera, seconds))
        pictures = ([encode_picture(patch, ".png") for patch in patches] for patches in found)
        yield Origin(mm_per_px=config.camera.mm_per_px, calibration=calibration.id), pictures


def _from_daemon(config: Config, after: int, seconds: float) -> Iterator[list[bytes]]:
    end = now() + seconds
    while now() < end:
        answer = ask(config.control_socket, "capture", after=after)
        after = answer["last"]
        yield list(map(base64.b64decode, answer["pictures"]))
        time.sleep(POLL_S)


def site_of(config: Config) -> Site:
    return Site(
        camera=config.camera,
        configured=configured(config),
        limits=config.limits,
        lanes=config.belt.lanes,
        max_speed_mm_s=config.belt.max_speed_mm_s,
        cycle_ms=config.belt.cycle_ms if isinstance(config, IndexedMachine) else 0,
        min_contrast=config.belt.min_contrast,
        dust_mm=config.belt.dust_mm,
        open_camera=lambda settings: open_camera(config.model_copy(update={"camera": settings})),
        follow_counter=partial(following_counter, config),
    )


class DeviceLease:
    """The right to use the camera and the link. It has a token if a running daemon lent them."""

    def __init__(self, socket: Path | None, token: str | None) -> None:
        self._socket = socket
        self.token = token
        self.outcome: dict[str, Any] | None = None  # once the daemon has its camera back
        self.disproved: list[Alarm] = []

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
