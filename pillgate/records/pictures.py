"""Tablets' pictures, as files named by their rows' ids. The oldest go when the quota or the disk is full."""

import hashlib
import shutil
import stat
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pillgate.core.errors import BadInput
from pillgate.core.files import write_whole

PER_FOLDER = 10_000
LAST_NUMBER = 2**62
EVERY_NUMBER = range(LAST_NUMBER + 1)
ROWS_RESERVE_MB = 1000  # of the disk, or a quarter of a small one, is left for rows
PICTURE, HEAT_MAP = ".png", ".heat.jpg"  # the second has the defects outlined; once it had a heat map


def picture_path(records: Path, tablet: int, kind: str = PICTURE, camera: int = 0) -> Path:
    view = f".camera{camera}" if camera else ""
    return records / "pictures" / str(tablet // PER_FOLDER) / f"{tablet}{view}{kind}"


def pictures_of(records: Path, first: int, last: int, kind: str = "") -> Iterator[tuple[int, Path]]:
    for group in _listing(records / "pictures", range(first // PER_FOLDER, last // PER_FOLDER + 1)):
        for path in _listing(group, range(first, last + 1)):
            if path.name.endswith(kind) and _size_of(path) is not None:
                yield _number_in(path), path


def digest_of(picture: bytes) -> str:
    return hashlib.sha256(picture).hexdigest()


def picture_faults(archive: Path, digests: dict[str, str]) -> list[str]:
    """Compares an archive's pictures with the list that was made of them, by path within the archive."""
    found = {str(path.relative_to(archive)): path for _, path in pictures_of(archive, 0, LAST_NUMBER)}
    listed = found.keys() & digests.keys()
    fates = {
        "lost": digests.keys() - found.keys(),
        "changed": {name for name in listed if digest_of(found[name].read_bytes()) != digests[name]},
        "added": found.keys() - digests.keys(),
    }
    return [
        f"The archive has {len(names)} {fate} {'picture' if len(names) == 1 else 'pictures'}, "
        f"beginning with {min(names)}."
        for fate, names in fates.items()
        if names
    ]


def _listing(folder: Path, numbers: range) -> list[Path]:
    """What the folder holds under these numbers, in their order."""
    try:
        paths = [path for path in folder.iterdir() if _number_in(path) in numbers]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(paths, key=lambda path: (_number_in(path), path.name))


def _number_in(path: Path) -> int:
    digits = path.name.partition(".")[0]
    return int(digits) if digits.isdecimal() else -1


def _size_of(path: Path) -> int | None:
    """None for what is no picture: a folder, a pipe, a link that leads nowhere."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


class ImageStore:
    def __init__(self, records: Path, quota_mb: float) -> None:
        self._records, self._quota = records, quota_mb * 1e6
        self._kept: deque[tuple[Path, int]] = deque()
        self._size = 0
        self.given_up = 0  # pictures that were deleted for want of disk, though the quota had room
        self.rescan()

    def rescan(self) -> int:
        """Returns how many of the pictures that were kept are gone."""
        found: list[Path] = []
        with suppress(OSError):  # saving into such a folder fails too, and that is counted
            for group in _listing(self._records / "pictures", EVERY_NUMBER):
                with suppress(OSError):
                    found += _listing(group, EVERY_NUMBER)
        gone = {path for path, _ in self._kept}.difference(found)
        self._kept = deque((path, size) for path in found if (size := _size_of(path)) is not None)
        self._size = sum(size for _, size in self._kept)
        return sum(path.suffix == PICTURE for path in gone)

    def keep(self, tablet: int, kind: str, content: bytes, camera: int = 0) -> None:
        if not self.make_room(len(content)):
            raise BadInput("There is no room for pictures. Free some, or raise records.picture_quota_mb.")
        write_whole(path := picture_path(self._records, tablet, kind, camera), content, durably=False)
        self._kept.append((path, len(content)))
        self._size += len(content)

    def make_room(self, size: int = 0) -> bool:
        disk = shutil.disk_usage(self._records)
        short = min(ROWS_RESERVE_MB * 1e6, disk.total / 4) - disk.free
        excess = max(self._size - self._quota, short) + size
        while excess > 0 and self._kept:
            path, freed = self._kept.popleft()
            if self._size + size <= self._quota and path.suffix == PICTURE:
                self.given_up += 1
            self._size, excess = self._size - freed, excess - freed
            with suppress(OSError):  # it may have gone with its batch, and its folder may hold others
                path.unlink(missing_ok=True)
                path.parent.rmdir()
        return excess <= 0

    def set_aside(self, last: int) -> None:
        """After a backup is restored, new tablets take the ids of pictures whose rows are gone."""
        folder = self._records / f"pictures-without-rows-{int(time.time())}"
        while self._kept and _number_in(self._kept[-1][0]) > last:
            path, size = self._kept.pop()
            self._size -= size
            with suppress(OSError):
                folder.mkdir(exist_ok=True)
                path.rename(folder / path.name)

    def forget(self, first: int, last: int) -> None:
        for _, path in pictures_of(self._records, first, last):
            with suppress(OSError):
                path.unlink()
        self._kept = deque((path, size) for path, size in self._kept if not first <= _number_in(path) <= last)
        self._size = sum(size for _, size in self._kept)
