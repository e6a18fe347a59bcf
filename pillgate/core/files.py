"""Writes files whole or not at all, and shows their names."""

import os
from pathlib import Path

from pillgate.core.errors import BadInput

DATABASE = "records.sqlite"


def write_whole(path: Path, content: bytes, *, durably: bool = True) -> None:
    """`durably` waits until the disk has it."""
    if path.is_dir():
        raise BadInput(f"{path} is a folder. Name a file.")
    if path.name.startswith(DATABASE):
        raise BadInput(f"{path} would be written over records. Name another place.")
    draft = path.with_name(f".{path.name}.draft")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            if durably:
                os.fsync(file.fileno())
        draft.replace(path)
        if durably:
            sync_folder(path.parent)
    except OSError as error:
        raise BadInput(
            f"Cannot write {path}: {error.strerror}. Free some space, or name another place."
        ) from None
    finally:
        draft.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Until then, a power cut can lose the names in it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def can_create(path: Path) -> bool:
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    return folder.is_dir() and os.access(folder, os.W_OK)


def legible(name: object) -> str:
    """A name from an old archive or share may not be UTF-8, and then no terminal or font takes it."""
    return str(name).encode(errors="replace").decode()
