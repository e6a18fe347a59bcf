"""Pictures on disk."""

from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from pillgate.core.errors import BadInput
from pillgate.core.files import write_whole
from pillgate.imaging.pixels import Picture

SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff")
MAX_FILE_MB = 200

# OpenCV would print its own complaint beside ours.
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def list_pictures(folder: Path) -> list[Path]:
    """Every picture in a folder and below it, hidden ones aside."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Name a folder of pictures.")
    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    if not paths:
        raise BadInput(f"{folder} holds no pictures. Put PNG, JPEG, BMP or TIFF files in it.")
    return paths


def read_picture(path: Path) -> Picture:
    if path.stat().st_size > MAX_FILE_MB * 1_000_000:
        raise BadInput(f"{path} is over the limit of {MAX_FILE_MB} MB. Save a smaller picture.")
    with suppress(cv2.error):
        if (picture := cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB)) is not None:
            return picture
    raise BadInput(f"{path} is broken or is not a picture. Replace it or remove it.")


def encode_picture(picture: Picture, suffix: str) -> bytes:
    return cv2.imencode(suffix, cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes()


def write_picture(path: Path, picture: Picture) -> None:
    write_whole(path, encode_picture(picture, path.suffix), durably=False)
