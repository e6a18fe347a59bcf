"""The records' folder: a daemon's hold on it, the room kept there, and what no output may replace."""

import fcntl
import os
from contextlib import ExitStack
from pathlib import Path

from pillgate.core.errors import BadInput
from pillgate.records.database import DATABASE

RESERVE = "reserve"
RESERVE_BYTES = 16 << 20
SQLITE_MAGIC = b"SQLite format 3\0"


class FolderTaken(BadInput):
    """Another daemon has its lock."""


def claim(folder: Path, stack: ExitStack) -> int:
    """Gives a lock for the recorder to inherit, so that the next daemon waits for its last rows."""
    stack.callback(os.close, lock_folder(folder))
    stack.callback(os.close, reserve := lock_reserve(folder))
    return reserve


def lock_folder(folder: Path) -> int:
    folder.resolve().mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise FolderTaken(
            f"Another daemon keeps its records in {folder}. Give each station its own records.path."
        ) from None
    return descriptor


def lock_reserve(folder: Path) -> int:
    descriptor = os.open(folder / RESERVE, os.O_RDWR | os.O_CREAT, 0o640)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def is_at(path: Path, descriptor: int) -> bool:
    """The path still leads to this open file."""
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except (FileNotFoundError, NotADirectoryError):
        return False


def reserve_room(folder: Path, reserve: int) -> None:
    if os.fstat(reserve).st_size >= RESERVE_BYTES:
        return
    try:
        os.posix_fallocate(reserve, 0, RESERVE_BYTES)
    except OSError as error:
        raise BadInput(f"{folder / RESERVE} cannot be made: {error.strerror}. Free some room.") from None


def free_room(reserve: int, size: int) -> bool:
    """False if the reserve is spent. It goes bit by bit, as whatever filled the disk takes what is free."""
    left = os.fstat(reserve).st_size
    os.ftruncate(reserve, max(0, left - size))
    return left > 0


def check_outside_records(output: Path) -> None:
    """Refuses a path that is, or leads to, a part of any station's records or of an archive."""
    for path in (output.absolute(), Path(os.path.realpath(output))):
        is_database = path.name.startswith(DATABASE) or _is_database(path)
        if is_database or any(
            part.name in (RESERVE, "pictures") and (part.parent / DATABASE).exists()
            for part in (path, *path.parents)
        ):
            raise BadInput(f"{output} would be written over records. Name another place.")


def _is_database(path: Path) -> bool:
    """Under whatever name, as a backup or a hard link has."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(len(SQLITE_MAGIC)) == SQLITE_MAGIC
