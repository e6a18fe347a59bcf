"""Saves each whole object that goes by, as the very picture that the line would judge."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from pillgate.acquisition.camera import Camera, frames_of
from pillgate.acquisition.lookout import Lookout
from pillgate.core.errors import BadInput
from pillgate.core.files import write_whole
from pillgate.imaging.files import write_picture
from pillgate.imaging.origin import ORIGIN_FILE, Origin, read_origin


def capture(camera: Camera, lookout: Lookout, origin: Origin, folder: Path, seconds: float) -> Iterator[Path]:
    if folder.is_dir() and any(folder.iterdir()) and read_origin(folder) != origin:
        raise BadInput(
            f"{folder} holds files that were not captured under this calibration. Name a new folder."
        )
    is_watching = False
    for frame in frames_of(camera, seconds):
        seen = lookout.see(frame)
        if seen and not is_watching:
            is_watching = True
            write_whole(folder / ORIGIN_FILE, origin.to_bytes())
        for blob in seen[0].blobs if seen else []:
            if blob.patch is not None:
                path = folder / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.png"
                write_picture(path, blob.patch)
                yield path
