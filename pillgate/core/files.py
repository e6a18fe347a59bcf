"""Files that are written whole or not at all, and the JSON documents that users keep."""

import codecs
import csv
import hashlib
import os
from collections.abc import Set
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from pillgate.core.errors import BadInput

DATABASE = "records.sqlite"
DRAFTS = "drafts"  # in the records' folder, which is the only one that the service may write

MAX_DOCUMENT_MB = 200  # the index of a recording is the largest, at about 80 bytes a frame
MAX_TABLE_MB = 50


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


def read_table(path: Path, columns: Set[str], cure: str) -> list[dict[str, str]]:
    """The rows below the line that names those columns. A spreadsheet may part them by semicolons or tabs."""
    if path.stat().st_size > MAX_TABLE_MB * 1_000_000:
        raise BadInput(f"{path} is over the limit of {MAX_TABLE_MB} MB. Make the list shorter.")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        for separator in ",;\t":
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            rows = ([cell.strip() for cell in row] for row in reader)
            for row in rows:
                if columns <= set(named := [cell.lower() for cell in row]):
                    return [dict(zip(named, cells, strict=False)) for cells in rows if any(cells)]
    except (UnicodeDecodeError, csv.Error):
        raise BadInput(f"{path} is not a CSV file in UTF-8. Save it as CSV UTF-8.") from None
    raise BadInput(f"{path} has no line that names its columns. {cure}")


class Document(BaseModel):
    """A subclass narrows `format` to the versions that it reads."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format: int

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    @property
    def id(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()[:12]


D = TypeVar("D", bound=Document)


def read_document(kind: type[D], path: Path, cure: str) -> D:
    try:
        if path.stat().st_size > MAX_DOCUMENT_MB * 1_000_000:
            raise BadInput(f"{path} is over {MAX_DOCUMENT_MB} MB, too large for a JSON file of ours. {cure}")
        return kind.model_validate_json(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except (FileNotFoundError, NotADirectoryError):
        raise BadInput(f"{path} is missing. {cure}") from None
    except ValidationError as error:
        if any(
            problem["loc"] == ("format",) and isinstance(problem["input"], int) for problem in error.errors()
        ):
            raise BadInput(
                f"{path} has a format that this pillgate does not know. Upgrade pillgate."
            ) from None
        raise BadInput(f"{path} is damaged. {cure}") from None
