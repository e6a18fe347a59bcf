"""Saves each whole object that goes by, as the very picture that the line would judge."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from pillgate.acquisition.camera import Camera
from pillgate.acquisition.strip import Strip
from pillgate.core.clock import now
from pillgate.core.errors import BadInput
from pillgate.core.files import write_whole
from pillgate.imaging.files import write_picture
from pillgate.imaging.origin import ORIGIN_FILE, Origin, read_origin


def capture(camera: Camera, strip: Strip, origin: Origin, folder: Path, seconds: float) -> Iterator[Path]:
    if folder.is_dir() and any(folder.iterdir()) and read_origin(folder) != origin:
        raise BadInput(
            f"{folder} holds files that were not captured under this calibration. Name a new folder."
        )
    write_whole(folder / ORIGIN_FILE, origin.to_bytes())
    end = now() + seconds
    while now() < end:
        frame = camera.read(timeout_s=0.1)
        advance = frame and strip.push(frame.pixels, frame.number)
        for blob in advance.blobs if advance else []:
            if blob.patch is not None:
                path = folder / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.png"
                write_picture(path, blob.patch)
                yield path
