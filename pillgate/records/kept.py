"""A copy of each recipe and calibration that ran, so that an archive holds them whatever replaced them since.

Each file is named by its SHA-256. An id is the start of such a hash, so it finds its file and proves it.
Recipes that were tuned from one another share their networks.
"""

import codecs
import hashlib
import json
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import pydantic_core

from pillgate.core.errors import BadInput
from pillgate.core.files import write_whole
from pillgate.records.pictures import ROWS_RESERVE_MB

KEPT = "kept"
MANIFEST = "manifest.json"


def recipe_in(archive: Path, recipe_id: str) -> Path:
    return archive / "recipes" / recipe_id


def calibration_in(archive: Path, calibration_id: str) -> Path:
    return archive / "calibrations" / f"{calibration_id}.json"


def keep(records: Path, content: bytes) -> None:
    digest = hashlib.sha256(content).hexdigest()
    if _first_with(digest, [records / KEPT / digest]) is not None:
        return
    records.resolve().mkdir(parents=True, exist_ok=True)
    disk = shutil.disk_usage(records)
    if disk.free - len(content) < min(ROWS_RESERVE_MB * 1e6, disk.total / 4):
        raise BadInput(f"The room that is left in {records} is needed for rows. Free some, and restart.")
    write_whole(records / KEPT / digest, content)


def keep_recipe(records: Path, folder: Path, recipe_id: str) -> None:
    """Call it as soon as the recipe is loaded, while the folder still holds it."""
    try:
        for _, content in recipe_files(recipe_id, records, [folder]):
            keep(records, content)
    except FileNotFoundError:
        raise BadInput(f"{folder} no longer holds recipe {recipe_id}. Put it back, and restart.") from None


def recipe_files(recipe_id: str, records: Path | None, folders: list[Path]) -> Iterator[tuple[str, bytes]]:
    """Each by name, from the kept copies or these folders. It raises FileNotFoundError if one is nowhere."""
    manifest = document(recipe_id, records, [folder / MANIFEST for folder in folders])
    for name, digest in json.loads(manifest)["sha256"].items():
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise FileNotFoundError(name)
        content = _first_with(digest, [*_kept(records, digest), *(folder / name for folder in folders)])
        if content is None:
            raise FileNotFoundError(name)
        yield name, content
    yield MANIFEST, manifest


def document(document_id: str, records: Path | None, paths: list[Path]) -> bytes:
    """The manifest or calibration with that id, from the kept copies or these paths."""
    for path in [*_kept(records, document_id), *paths] if _is_hash(document_id) else []:
        with suppress(OSError, ValueError):
            content = path.read_bytes()
            if not hashlib.sha256(content).hexdigest().startswith(document_id):  # an editor may have saved it
                content = pydantic_core.to_json(json.loads(content.removeprefix(codecs.BOM_UTF8)), indent=1)
            if hashlib.sha256(content).hexdigest().startswith(document_id):
                return content
    raise FileNotFoundError(document_id)


def held_faults(archive: Path, held: dict[str, list[str]]) -> list[str]:
    """Checks the `recipes` and `calibrations` that an archive was made with against their ids."""
    faults = []
    for one in held["recipes"]:
        try:
            for _ in recipe_files(one, None, [recipe_in(archive, one)]):
                pass
        except FileNotFoundError:
            faults.append(f"The archive's copy of recipe {one} was lost or changed.")
    for one in held["calibrations"]:
        try:
            document(one, None, [calibration_in(archive, one)])
        except FileNotFoundError:
            faults.append(f"The archive's copy of calibration {one} was lost or changed.")
    return faults


def _is_hash(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{12,64}", text))


def _kept(records: Path | None, digest: str) -> Iterable[Path]:
    return (records / KEPT).glob(f"{digest}*") if records and _is_hash(digest) else ()


def _first_with(digest: str, paths: Iterable[Path]) -> bytes | None:
    for path in paths:
        with suppress(OSError):
            if hashlib.sha256(content := path.read_bytes()).hexdigest() == digest:
                return content
    return None
