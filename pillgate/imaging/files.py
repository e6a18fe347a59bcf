"""Pictures on disk."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import Image, ImageFile, ImageOps
from PIL.ExifTags import Base as Tag

from pillgate.core.errors import MEMORY_CURE, BadInput, is_out_of_memory
from pillgate.core.files import write_whole
from pillgate.imaging.pixels import Floats, Picture

FORMATS = ("PNG", "JPEG", "BMP", "TIFF")
SUFFIXES = (".bmp", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff")
MAX_FILE_MB = 1000
MAX_MEGAPIXELS = 120
MAX_SIDE_PX = 32_000  # OpenCV turns no larger picture
_UNREAD_SUFFIXES = (".avif", ".gif", ".heic", ".heif", ".jp2", ".jxl", ".pgm", ".ppm", ".webp")
# The bins of Windows and of file servers, and the servers' thumbnails.
_SYSTEM_FOLDERS = ("$recycle.bin", "system volume information", "lost+found", "#recycle", "@eadir")
_BAND_ROWS = 256
_SAVE = "Save it as PNG, JPEG, BMP or TIFF."

Image.MAX_IMAGE_PIXELS = None  # our own limit names the file
# Both libraries would print their own complaints beside ours.
warnings.filterwarnings("ignore", module="PIL")
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def list_pictures(folder: Path) -> list[Path]:
    """Every picture in a folder and below it, hidden ones aside. None is left out in silence."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Name a folder of pictures.")
    files = sorted(_files_in(folder, frozenset()))
    paths = [path for path in files if path.suffix.lower() in SUFFIXES]
    converted = {path.with_suffix("") for path in paths}
    for path in files:
        if path.suffix.lower() in _UNREAD_SUFFIXES and path.with_suffix("") not in converted:
            raise BadInput(f"{path} is in a format that pillgate does not read. {_SAVE}")
    if not paths:
        raise BadInput(f"{folder} holds no pictures. Put PNG, JPEG, BMP or TIFF files in it.")
    return paths


def _files_in(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Unlike a glob, it follows links, and fails at a folder that it may not read."""
    if (real := folder.resolve()) in above:
        return
    for entry in list(os.scandir(folder)):
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_FOLDERS:
            continue
        if entry.is_dir():
            yield from _files_in(folder / entry.name, above | {real})
        else:
            yield folder / entry.name


def check_picture(path: Path) -> int:
    """All that its header can tell, so that long work need not fail at the last file. Counts its pixels."""
    with _open_file(path) as file, _opened(file, path) as image:
        return image.width * image.height


def read_picture(path: Path) -> Picture:
    """Upright, in 8 bits, with any alpha channel left out."""
    return _in_8_bits(read_levels(path), path)


def decode_picture(content: bytes, name: str) -> Picture:
    return _in_8_bits(_levels(io.BytesIO(content), name), name)


def read_levels(path: Path) -> Floats:
    """Rows x columns x RGB, in 8 or 16 bits as they are stored."""
    with _open_file(path) as file:
        return _levels(file, path)


def _open_file(path: Path) -> IO[bytes]:
    if path.stat().st_size > MAX_FILE_MB * 1_000_000:
        raise BadInput(f"{path} is over the limit of {MAX_FILE_MB:,} MB. Save a smaller picture.")
    return path.open("rb")


@contextmanager
def _opened(file: IO[bytes], name: Path | str) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(file, formats=FORMATS) as image:
            _check_header(image, name)
            yield image
    # Pillow raises all but the last.
    except (MemoryError, OSError, SyntaxError, ValueError, TypeError, EOFError, cv2.error) as error:
        if is_out_of_memory(error):
            raise BadInput(f"There is not enough memory to read {name}. {MEMORY_CURE}") from None
        raise BadInput(
            f"{name} is broken, or is not a PNG, JPEG, BMP or TIFF picture of 8 or 16 bits. "
            "Replace it or remove it."
        ) from None


def _check_header(image: ImageFile.ImageFile, name: Path | str) -> None:
    width, height = image.size
    if width * height > MAX_MEGAPIXELS * 1_000_000 or max(width, height) > MAX_SIDE_PX:
        raise BadInput(
            f"{name} is {width} x {height}, over the limit of {MAX_MEGAPIXELS} megapixels "
            f"or {MAX_SIDE_PX:,} pixels a side. Cut it into smaller pictures."
        )
    if image.mode in ("I", "F"):
        raise BadInput(
            f"{name} has signed or 32-bit levels, so its white is unknown. Save it with 8 or 16 bits."
        )
    # A JPEG's further pictures are previews, and so is a smaller page of a TIFF.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        image.seek(1)
        if image.width * image.height >= width * height:
            raise BadInput(f"{name} holds several pictures. Save each in a file of its own.")
        image.seek(0)


def _levels(file: IO[bytes], name: Path | str) -> Floats:
    with _opened(file, name) as image:
        image.verify()  # decoding skips a PNG's checksums
    with _opened(file, name) as image:
        tags = image.getexif() if image.format == "TIFF" else Image.Exif()
        if ";16" in str(image.tile[0].args) and image.format == "PNG":
            return _deep_levels(file, cv2.IMREAD_ANYDEPTH)
        if np.max(tags.get(Tag.BitsPerSample, 8)) > 8:
            # OpenCV misreads separate planes, and zero for white, unless it brings them to 8 bits itself.
            is_plain = tags.get(Tag.PlanarConfiguration) != 2 and tags.get(Tag.PhotometricInterpretation) != 0
            return _deep_levels(file, cv2.IMREAD_ANYDEPTH if is_plain else 0)
        _decode(image)
        ImageOps.exif_transpose(image, in_place=True)
        return _rgb_levels(image)


def _decode(image: Image.Image) -> None:
    try:
        image.load()
    except OSError:
        # A JPEG that ran out of memory is reported as broken. Asking for as much again tells the two apart.
        np.empty((image.height, image.width, 3), np.uint16)
        raise


def _rgb_levels(image: Image.Image) -> Picture:
    """Band by band: converting the whole at once would hold three more copies of it."""
    levels = np.empty((image.height, image.width, 3), np.uint8)
    for top in range(0, image.height, _BAND_ROWS):
        bottom = min(top + _BAND_ROWS, image.height)
        levels[top:bottom] = np.asarray(image.crop((0, top, image.width, bottom)).convert("RGB"))
    return levels


def _deep_levels(file: IO[bytes], depth: int) -> Floats:
    """Pillow would drop the low byte of colour."""
    file.seek(0)
    levels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_COLOR_RGB | depth)
    if levels is None:
        raise ValueError
    return levels


def _in_8_bits(levels: Floats, name: Path | str) -> Picture:
    """Cameras' software saves 12 bits unscaled. As 16, they would be too dark to show any tablet."""
    if levels.dtype == np.uint8:
        return levels
    brightest = int(levels.max())
    # Below a quarter of 16 bits it may be 14 unscaled, unless its steps show that it was widened.
    may_be_14 = 2**12 <= brightest < 2**14 and (levels % 4).any() and (levels % 257).any()
    if 0 < brightest < 2**10 or may_be_14:
        raise BadInput(
            f"{name} has 16 bits, but no level over {brightest}, so its white is unknown. "
            "Save it with 8 bits, or scaled to the full 16."
        )
    picture: Picture = (levels >> (4 if brightest < 2**12 else 8)).astype(np.uint8)
    return picture


def encode_picture(picture: Picture, suffix: str) -> bytes:
    return cv2.imencode(suffix, cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes()


def write_picture(path: Path, picture: Picture) -> None:
    write_whole(path, encode_picture(picture, path.suffix), durably=False)
