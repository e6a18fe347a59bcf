"""The technician's end of calibrating: the station's devices, borrowed from the daemon if one runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pillgate.acquisition.settings import CameraKind
from pillgate.calibration.session import Site
from pillgate.core.alarms import Alarm
from pillgate.core.control import ask
from pillgate.core.errors import CheckFailed
from pillgate.daemon.calibrated import configured
from pillgate.daemon.config import Config
from pillgate.daemon.control import is_served
from pillgate.daemon.devices import following_counter, open_camera

RENEW_S = 0.5


def site_of(config: Config) -> Site:
    return Site(
        camera=config.camera,
        configured=configured(config),
        limits=config.limits,
        lanes=config.belt.lanes,
        max_speed_mm_s=config.belt.max_speed_mm_s,
        cycle_ms=config.belt.cycle_ms * config.is_indexed,
        min_contrast=config.belt.min_contrast,
        dust_mm=config.belt.dust_mm,
        open_camera=lambda settings: open_camera(config.model_copy(update={"camera": settings})),
        follow_counter=partial(following_counter, config),
    )


class DeviceLease:
    def __init__(self, socket: Path | None, token: str | None) -> None:
        self._socket, self.token = socket, token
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
    """The loan lapses unless it is renewed, so a terminal that dies cannot keep the line down."""
    socket = config.control_socket
    if config.camera.kind is CameraKind.FILES or not is_served(socket):
        yield DeviceLease(None if config.camera.kind is CameraKind.FILES else socket, None)
        return
    loan, done = DeviceLease(socket, ask(socket, "borrow_camera", reason=reason)["token"]), threading.Event()

    def renew() -> None:
        with suppress(CheckFailed):  # `confirm` will say so
            while not done.wait(RENEW_S):
                ask(socket, "keep_camera", token=loan.token)

    threading.Thread(target=renew, name="loan", daemon=True).start()
    try:
        yield loan
    finally:
        done.set()
        with suppress(CheckFailed):  # it has lapsed, or the daemon has gone
            loan.outcome = ask(socket, "return_camera", token=loan.token, disproved=loan.disproved)
