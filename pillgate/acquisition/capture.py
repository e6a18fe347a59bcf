"""Saves each whole object that goes by, as the very picture that the line would judge."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from pillgate.core.errors import BadInput
from pillgate.core.files import write_whole
from pillgate.imaging.origin import ORIGIN_FILE, Origin, read_origin


def save_captured(looks: Iterable[list[bytes]], origin: Origin, folder: Path) -> Iterator[Path]:
    """Each look gives its objects as PNG files. The origin is written once the first look has come."""
    if folder.is_dir() and any(folder.iterdir()) and read_origin(folder) != origin:
        raise BadInput(
            f"{folder} holds files that were not captured under this calibration. Name a new folder."
        )
    for number, pictures in enumerate(looks):
        if number == 0:
            write_whole(folder / ORIGIN_FILE, origin.to_bytes())
        for picture in pictures:
            path = folder / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.png"
            write_whole(path, picture, durably=False)
            yield path
