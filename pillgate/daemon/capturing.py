"""Gets tablets' pictures from the daemon if it runs, and from the camera if not."""

import base64
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from pillgate.acquisition.camera import frames_of
from pillgate.acquisition.settings import CameraKind
from pillgate.core.clock import now
from pillgate.core.control import ask
from pillgate.daemon.calibrated import load_calibrated
from pillgate.daemon.config import Config
from pillgate.daemon.control import is_served
from pillgate.daemon.devices import following_belt, open_camera, open_processor
from pillgate.imaging.files import encode_picture
from pillgate.imaging.origin import Origin

POLL_S = 0.05


@contextmanager
def capturing(config: Config, seconds: float) -> Iterator[tuple[Origin, Iterator[list[bytes]]]]:
    if config.camera.kind is not CameraKind.FILES and is_served(config.control_socket):
        first = ask(config.control_socket, "capture")
        yield Origin(**first["origin"]), _from_daemon(config, first["last"], seconds)
        return
    config, calibration = load_calibrated(config)
    with (
        closing(open_camera(config)) as camera,
        following_belt(config, asks_plc=config.camera.overlaps) as odometer,
    ):
        calibration.check_camera(camera.identity)
        looks = filter(
            None, map(open_processor(config, calibration, odometer).see, frames_of(camera, seconds))
        )
        pictures = (
            [encode_picture(blob.patch, ".png") for blob in advance.blobs if blob.patch is not None]
            for advance, _ in looks
        )
        yield Origin(mm_per_px=config.camera.mm_per_px, calibration=calibration.id), pictures


def _from_daemon(config: Config, after: int, seconds: float) -> Iterator[list[bytes]]:
    end = now() + seconds
    while now() < end:
        answer = ask(config.control_socket, "capture", after=after)
        after = answer["last"]
        yield list(map(base64.b64decode, answer["pictures"]))
        time.sleep(POLL_S)
