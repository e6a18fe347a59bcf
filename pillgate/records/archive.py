"""Archives a closed batch with its audit trail, recipe and calibration, and keeps outputs off the records."""

import os
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path

from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.files import sync_folder, write_whole
from pillgate.records import audit
from pillgate.records.batches import Batch, find_batch
from pillgate.records.database import (
    DATABASE,
    RESERVE,
    TABLET_TABLES,
    creating,
    explaining,
    insert,
    reading,
    recall,
    remember,
)
from pillgate.records.kept import KEPT, calibration_in, document, recipe_files, recipe_in
from pillgate.records.pictures import digest_of, pictures_of
from pillgate.records.report.station import settings_in, station_of

UNFINISHED = "unfinished.sqlite"
SQLITE_MAGIC = b"SQLite format 3\0"


def copy_batch(records: Path, name: str, archive: Path) -> int:
    """Returns how many tablets the archive holds, once it has verified.

    The database gets its name last of all, so what a kill leaves is not taken for records.
    """
    with reading(records) as database:
        batch = find_batch(database, name)
        if where := audit.archived(database).get(name):
            raise BadInput(f"Batch {name} is already archived, in {where}.")
    if batch.ended is None:
        raise BadInput(f"Batch {name} is still open. End it first, or start another.")
    if os.path.lexists(archive):
        raise BadInput(f"{archive} exists. Name a new folder.")
    check_outside_records(archive)

    draft = archive.with_name(f"{archive.name}.unfinished")
    if (draft / UNFINISHED).exists():  # of an attempt that was killed
        shutil.rmtree(draft)
    draft.mkdir(parents=True)
    try:
        with explaining(archive), creating(draft / UNFINISHED) as copy:
            digests = _copy_pictures(records, batch, draft)
            with reading(records) as database:
                _copy_rows(database, batch, copy)
            remember(copy, "archive_holds", _copy_what_judged(records, copy, batch, draft))
            remember(copy, "archive_of", name)
            remember(copy, "archive_pictures", digests)
        with reading(draft, UNFINISHED) as database:
            if faults := audit.verify(database).faults:
                raise CheckFailed(f"{faults[0]} Nothing was archived; run `pillgate audit verify`.")
        draft = draft.rename(archive)
        (archive / UNFINISHED).rename(archive / DATABASE)
        for folder in (*archive.glob("*/"), archive, archive.parent):  # the station's copy goes next
            sync_folder(folder)
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    return batch.tablets


def _copy_pictures(records: Path, batch: Batch, archive: Path) -> dict[str, str]:
    digests = {}
    for _, path in pictures_of(records, *batch.ids):
        try:
            picture = path.read_bytes()
        except FileNotFoundError:  # the quota took it meanwhile
            continue
        name = path.relative_to(records)
        write_whole(archive / name, picture)
        digests[str(name)] = digest_of(picture)
    return digests


def _copy_what_judged(
    records: Path, copy: sqlite3.Connection, batch: Batch, archive: Path
) -> dict[str, list[str]]:
    """Returns the ids of those found. An older pillgate kept no copies, so its folders are tried too."""
    recipes, calibrations = _named_ids(copy, batch)
    settings = settings_in(copy, audit.ids_within(copy, batch)[1])
    folders, files = (
        [Path(path) for path in dict.fromkeys(str(one[key]) for one in settings if key in one)]
        for key in ("recipe.path", "calibration")
    )
    files += [old for file in files for old in file.with_name(f"{file.stem}-history").glob("version-*.json")]
    held: dict[str, list[str]] = {"recipes": [], "calibrations": []}
    for one in recipes:
        with suppress(FileNotFoundError):
            for name, content in list(recipe_files(one, records, folders)):  # whole, or not at all
                write_whole(recipe_in(archive, one) / name, content)
            held["recipes"].append(one)
    for one in calibrations:
        with suppress(FileNotFoundError):
            write_whole(calibration_in(archive, one), document(one, records, files))
            held["calibrations"].append(one)
    return held


def _named_ids(database: sqlite3.Connection, batch: Batch) -> tuple[list[str], list[str]]:
    """Of the recipes and the calibrations that the batch's report names."""
    station = station_of(database, batch)
    used = "SELECT recipe, calibration FROM setups WHERE id IN (SELECT setup FROM tablets)"
    pairs = [(station.recipe.id, station.calibration_id), *database.execute(used)]
    recipes, calibrations = (sorted({str(one) for one in ids if one}) for ids in zip(*pairs, strict=True))
    return recipes, sorted({one for joined in calibrations for one in joined.split("+")})


def lacking_in(database: sqlite3.Connection) -> list[str]:
    """A sentence for each recipe or calibration that an archive names but does not hold."""
    if not (name := recall(database, "archive_of")):
        return []
    held = recall(database, "archive_holds") or {}
    named = zip(("recipe", "calibration"), _named_ids(database, find_batch(database, name)), strict=True)
    return [
        f"The archive lacks {what} {one}, of which no copy was kept. Put a backup of it beside the archive."
        for what, ids in named
        for one in ids
        if one not in held.get(f"{what}s", [])
    ]


def _copy_rows(database: sqlite3.Connection, batch: Batch, copy: sqlite3.Connection) -> None:
    for table in ("audit", "batches", "setups"):
        insert(copy, table, database.execute(f"SELECT * FROM {table}"))
    insert(copy, "state", database.execute("SELECT * FROM state WHERE key = 'audit'"))
    insert(copy, "events", database.execute("SELECT * FROM events WHERE batch = ?", (batch.id,)))
    for table, key in TABLET_TABLES.items():
        insert(copy, table, database.execute(f"SELECT * FROM {table} WHERE {key} BETWEEN ? AND ?", batch.ids))


def check_outside_records(output: Path) -> None:
    """Refuses a path that is, or leads to, a part of any station's records or of an archive."""
    for path in (output.absolute(), Path(os.path.realpath(output))):
        is_database = path.name.startswith(DATABASE) or _is_database(path)
        if is_database or any(_is_part_of_records(part) for part in (path, *path.parents)):
            raise BadInput(f"{output} would be written over records. Name another place.")


def _is_part_of_records(path: Path) -> bool:
    own = RESERVE, KEPT, "pictures", "marks", "passwords", "qualifications", "recipes", "calibrations"
    return path.name in own and (path.parent / DATABASE).exists()


def _is_database(path: Path) -> bool:
    """Under whatever name, as a backup or a hard link has."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(len(SQLITE_MAGIC)) == SQLITE_MAGIC
