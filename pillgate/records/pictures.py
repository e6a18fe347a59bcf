"""Tablets' pictures, as files named by their rows' ids. The oldest go when the quota or the disk is full."""

import shutil
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pillgate.core.errors import BadInput
from pillgate.core.files import write_whole

PER_FOLDER = 10_000
ROWS_RESERVE_MB = 1000  # of the disk, or a quarter of a small one, is left for rows
PICTURE, HEAT_MAP = ".png", ".heat.jpg"


def picture_path(records: Path, tablet: int, kind: str = PICTURE) -> Path:
    return records / "pictures" / str(tablet // PER_FOLDER) / f"{tablet}{kind}"


def pictures_of(records: Path, first: int, last: int, kind: str = "") -> Iterator[tuple[int, Path]]:
    for group in range(first // PER_FOLDER, last // PER_FOLDER + 1):
        paths = picture_path(records, group * PER_FOLDER).parent.glob(f"[0-9]*{kind}")
        yield from sorted((_tablet_in(path), path) for path in paths if first <= _tablet_in(path) <= last)


def _tablet_in(path: Path) -> int:
    digits = path.name.partition(".")[0]
    return int(digits) if digits.isdecimal() else 0


class Album:
    def __init__(self, records: Path, quota_mb: float) -> None:
        self._records, self._quota = records, quota_mb * 1e6
        paths = sorted(filter(_tablet_in, records.glob("pictures/*/*")), key=_tablet_in)
        self._kept = deque((path, path.stat().st_size) for path in paths)
        self._size = sum(size for _, size in self._kept)

    def keep(self, tablet: int, kind: str, content: bytes) -> bool:
        """False if there is no room for it."""
        if not self.make_room(len(content)):
            return False
        try:
            write_whole(path := picture_path(self._records, tablet, kind), content, durably=False)
        except (BadInput, OSError):
            return False
        self._kept.append((path, len(content)))
        self._size += len(content)
        return True

    def make_room(self, size: int = 0) -> bool:
        disk = shutil.disk_usage(self._records)
        short = min(ROWS_RESERVE_MB * 1e6, disk.total / 4) - disk.free
        excess = max(self._size - self._quota, short) + size
        while excess > 0 and self._kept:
            path, freed = self._kept.popleft()
            self._size, excess = self._size - freed, excess - freed
            with suppress(OSError):  # it may have gone with its batch, and its folder may hold others
                path.unlink(missing_ok=True)
                path.parent.rmdir()
        return excess <= 0

    def set_aside(self, last: int) -> None:
        """After a backup is restored, new tablets take the ids of pictures whose rows are gone."""
        folder = self._records / f"pictures-without-rows-{int(time.time())}"
        while self._kept and _tablet_in(self._kept[-1][0]) > last:
            path, size = self._kept.pop()
            folder.mkdir(exist_ok=True)
            path.rename(folder / path.name)
            self._size -= size

    def forget(self, first: int, last: int) -> None:
        for _, path in pictures_of(self._records, first, last):
            path.unlink()
        self._kept = deque((path, size) for path, size in self._kept if not first <= _tablet_in(path) <= last)
        self._size = sum(size for _, size in self._kept)
