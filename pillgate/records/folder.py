"""A daemon's hold on the records' folder, and the room that it keeps there for its last rows."""

import fcntl
import os
from contextlib import ExitStack
from pathlib import Path

from pillgate.core.errors import BadInput

RESERVE = "reserve"
RESERVE_BYTES = 16 << 20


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
