"""The records' SQLite file: its schema, its migrations, how it is opened, and the checks of its cells."""

import json
import math
import re
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictStr, TypeAdapter, create_model

from pillgate.core.alarms import Alarm
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.files import DATABASE as DATABASE
from pillgate.core.files import sync_folder

LOG, INDEX = "-wal", "-shm"  # what SQLite adds to that name, for its write-ahead log and the log's index
RESERVE = "reserve"  # a file beside it that keeps room on the disk
BUSY_S = 5.0
RESTORE = "Keep it for QA, and restore a backup or name a new records.path"

# While the recorder runs, this key of the state is set in the database's file, and unset by its log.
# So only the file without its log shows it.
NEEDS_LOG = "needs_log"
_LOG_LOST = "lost"  # its value once the file is known to lack its log, whatever log is begun later

# The schema's version is the number of these that it has been through. A released one never changes.
# Each only adds tables, so migrating touches no row, and older records can be read where they lie.
MIGRATIONS = [
    """
    CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE audit (
        id INTEGER PRIMARY KEY, time REAL NOT NULL, who TEXT NOT NULL, action TEXT NOT NULL,
        old TEXT NOT NULL, new TEXT NOT NULL, why TEXT NOT NULL, hash TEXT NOT NULL
    );
    CREATE TABLE batches (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, is_named INTEGER NOT NULL,
        started REAL NOT NULL, started_by TEXT NOT NULL, ended REAL, ended_by TEXT,
        first_tablet INTEGER NOT NULL, tablets INTEGER NOT NULL, counts TEXT NOT NULL,
        plc_counts TEXT NOT NULL, tablets_hash TEXT NOT NULL, events_hash TEXT NOT NULL
    );
    CREATE TABLE setups (
        id INTEGER PRIMARY KEY, recipe TEXT NOT NULL, calibration TEXT NOT NULL, engine TEXT NOT NULL,
        mm_per_px REAL NOT NULL, UNIQUE (recipe, calibration, engine, mm_per_px)
    );
    CREATE TABLE tablets (
        id INTEGER PRIMARY KEY, time REAL NOT NULL, lane INTEGER NOT NULL, position_mm REAL, part INTEGER,
        score REAL, stage1_score REAL, verifier_score REAL, verdict TEXT NOT NULL, reason TEXT NOT NULL,
        latency_ms REAL, challenge INTEGER, setup INTEGER NOT NULL REFERENCES setups, link INTEGER NOT NULL
    );
    CREATE TABLE events (
        id INTEGER PRIMARY KEY, batch INTEGER NOT NULL REFERENCES batches, time REAL NOT NULL,
        kind TEXT NOT NULL, detail TEXT NOT NULL
    );
    CREATE INDEX events_by_batch ON events (batch);
    """,
    """
    CREATE TABLE views (
        tablet INTEGER NOT NULL REFERENCES tablets, camera INTEGER NOT NULL, reason TEXT,
        stage1_score REAL, stage2_score REAL, length_mm REAL, width_mm REAL, colour_delta_e REAL,
        rank INTEGER, PRIMARY KEY (tablet, camera)
    ) WITHOUT ROWID;
    CREATE TABLE defects (
        tablet INTEGER NOT NULL REFERENCES tablets, camera INTEGER NOT NULL, rank INTEGER NOT NULL,
        kind TEXT, size_mm REAL, size_px REAL, x_px REAL, y_px REAL, PRIMARY KEY (tablet, camera, rank)
    ) WITHOUT ROWID;
    """,
]
DETAIL_TABLES = "views", "defects"  # their rows belong to a tablet, and are under its hash
TABLET_TABLES = {"tablets": "id", **dict.fromkeys(DETAIL_TABLES, "tablet")}  # each with its column of the id

# SQLite lets anybody put anything into any cell, so what is read back is checked against these types.
LAST_TIME = 253_402_214_400  # the last day that a date can name
_LARGEST = 2**62  # leaves SQLite's integers room for a sum
Whole = Annotated[int, Field(strict=True, gt=-_LARGEST, lt=_LARGEST)]
Count = Annotated[int, Field(strict=True, ge=0, lt=_LARGEST)]
Number = Annotated[float, Field(strict=True, gt=-_LARGEST, lt=_LARGEST)]
Time = Annotated[float, Field(strict=True, ge=0, lt=LAST_TIME)]
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def having(**types: Any) -> Any:
    """The type of a JSON object with these keys. It may have others too."""
    fields: dict[str, Any] = {key: (kind, ...) for key, kind in types.items()}
    return create_model("Cell", **fields)


# What the state's keys may hold. Any other key may hold any JSON.
_STATE: dict[str, Any] = {
    "archive_holds": having(recipes=list[StrictStr], calibrations=list[StrictStr]),
    "archive_of": StrictStr,
    "archive_pictures": dict[str, StrictStr],
    "audit": tuple[Count, StrictStr],
    "batch_facts": dict | None,
    "challenges": tuple[Count, Count | None],
    "engines": dict,
    "forgetting": list[tuple[Count, Count]],
    "plc": tuple[Whole, Whole, Whole, Whole] | None,
    "run": having(id=StrictStr, written=Count, alive=Time, has_stopped=StrictBool),
    "sorting": dict | None,
    **{f"latch.{alarm}": StrictStr | None for alarm in Alarm},
    "station": having(**{"recipe": StrictStr, "recipe.path": StrictStr}),
}


class Altered(CheckFailed):
    """A cell holds what pillgate never writes."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        self.fault = f"{what} was altered."

    def __str__(self) -> str:
        cure = "Keep them for QA, and restore a backup or name a new records.path."
        return f"The records cannot be read. {self.fault} {cure}"


def check_cell(value: Any, kind: Any, what: str) -> None:
    """`what` names the cell, to begin a sentence."""
    try:
        _adapter(kind).validate_python(value)
    except ValueError:
        raise Altered(what) from None


def _finite(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


# For what a command prints as JSON again: a number that JSON has no form for stays text.
_as_printable = json.JSONDecoder(parse_float=_finite, parse_constant=str).decode


def parse_cell(cell: Any, kind: Any, what: str, decode: Callable[[str], Any] = _as_printable) -> Any:
    """The JSON in a cell, checked but not converted."""
    check_cell(cell, StrictStr, what)
    try:
        value = decode(cell)
    except (ValueError, RecursionError):
        raise Altered(what) from None
    check_cell(value, kind, what)
    return value


def beside(path: Path, suffix: str) -> Path:
    """SQLite keeps its other files beside the one that a link leads to."""
    return _with_suffix(path.resolve() if path.is_symlink() else path, suffix)


@lru_cache
def _with_suffix(path: Path, suffix: str) -> Path:
    """The recorder asks a dozen times for each commit, and making a path costs more than looking at it."""
    return path.with_name(path.name + suffix)


def has_log(path: Path) -> bool:
    return stamp_of(beside(path, LOG))[0] > 0


def stamp_of(path: Path) -> tuple[int, int]:
    """The file's size and when it was last written; zeros if it is not there."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return 0, 0
    return status.st_size, status.st_mtime_ns


@contextmanager
def creating(path: Path) -> Iterator[sqlite3.Connection]:
    """A new database in one file, filled in one transaction. Give it its proper name afterwards."""
    for leftover in (path, beside(path, "-journal")):
        leftover.unlink(missing_ok=True)
    with closing(sqlite3.connect(path, isolation_level=None)) as database, database:
        _migrate(database, 0)
        database.execute("BEGIN")
        yield database


def open_for_writing(folder: Path) -> sqlite3.Connection:
    """Begins a database if the folder has none."""
    path = folder / DATABASE
    if not path.exists():
        if has_log(path):
            raise BadInput(f"{path} is gone, but its log is still there. {RESTORE}.")
        folder.mkdir(parents=True, exist_ok=True)
        path = path.resolve()
        draft = path.with_name(f".{path.name}.draft")
        with creating(draft):
            pass
        draft.rename(path)
        sync_folder(path.parent)
    return open_existing(folder)


def open_existing(folder: Path) -> sqlite3.Connection:
    path = _checked_path(folder)
    had_log = has_log(path)
    with ExitStack() as stack:
        database = sqlite3.connect(f"{path.as_uri()}?mode=rw", BUSY_S, isolation_level=None, uri=True)
        stack.callback(database.close)
        version = _version(database, folder / DATABASE)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")  # anything less may lose commits in a power cut
        if recall(database, NEEDS_LOG) is True:
            if had_log:  # the recorder ended in the middle of a checkpoint
                forget(database, NEEDS_LOG)
            elif version < len(MIGRATIONS):  # after a kill, the migration's log would pass for the lost one
                remember(database, NEEDS_LOG, _LOG_LOST)
        _migrate(database, version)
        stack.pop_all()
    return database


def _migrate(database: sqlite3.Connection, version: int) -> None:
    for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
        database.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number}; COMMIT")


@contextmanager
def explaining(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        cure = RESTORE if is_damage(error) else "Check its rights and the disk's free space"
        raise BadInput(f"{folder / DATABASE} cannot be used: {error}. {cure}.") from None


def is_damage(error: sqlite3.Error) -> bool:
    """The fault is in what the file holds, and so trying again will not help."""
    name: str = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
    return name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "SQLITE_IOERR_SHORT_READ"))


class RecordsSnapshot(sqlite3.Connection):
    """The records of one moment."""

    folder: Path
    lacks_log: bool  # the file was copied, or left, without the log that holds its latest rows


@contextmanager
def reading(folder: Path, name: str = DATABASE) -> Iterator[RecordsSnapshot]:
    """The daemon's writing neither changes it nor waits for it. Nothing in the folder is written or made."""
    path = _checked_path(folder, name)
    with explaining(folder), ExitStack() as stack:
        if beside(path, LOG).exists() and beside(path, INDEX).exists():
            database = _connect(path, "mode=ro&readonly_shm=1", stack)
        elif has_log(path):  # SQLite would make the log's index beside it
            copy = Path(stack.enter_context(TemporaryDirectory(prefix="pillgate-"))) / DATABASE
            for suffix in ("", LOG):
                shutil.copyfile(beside(path, suffix), beside(copy, suffix))
            database = _connect(copy, "mode=ro", stack)
        else:
            stack.enter_context(_unchanging(path))
            database = _connect(path, "mode=ro&immutable=1", stack)
        database.execute("BEGIN")  # first, as a daemon may migrate the file at any moment
        for script in MIGRATIONS[_version(database, folder / name) :]:
            for statement in script.split(";"):  # the tables that older records lack are read as empty
                database.execute(statement.replace("CREATE TABLE", "CREATE TEMP TABLE"))
        database.folder = folder
        mark = recall(database, NEEDS_LOG)
        database.lacks_log = mark == _LOG_LOST or (bool(mark) and not has_log(path))
        yield database


def _connect(path: Path, options: str, stack: ExitStack) -> RecordsSnapshot:
    database = sqlite3.connect(f"{path.as_uri()}?{options}", BUSY_S, factory=RecordsSnapshot, uri=True)
    return stack.enter_context(closing(database))


@contextmanager
def _unchanging(path: Path) -> Iterator[None]:
    """A file with no log is read with no lock, so a daemon that starts meanwhile may write into it."""
    before = stamp_of(path)
    try:
        yield
    finally:
        if stamp_of(path) != before:
            raise CheckFailed(f"{path} changed while it was read. Try again.")


def _checked_path(folder: Path, name: str = DATABASE) -> Path:
    path = (folder / name).absolute()
    if not path.is_file():
        raise BadInput(f"{folder} holds no records. Name the folder in records.path, or an archive.")
    if not path.stat().st_size:  # SQLite would take it for a new database, and delete its log
        raise BadInput(f"{path} is an empty file, and holds no records. {RESTORE}.")
    return path


def _version(database: sqlite3.Connection, path: Path) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise BadInput(f"{path} has a format that this pillgate does not know. Upgrade pillgate.")
    if version < 1 or not _has_tables_of(database, version):
        raise BadInput(f"{path} does not have the tables of pillgate's records. {RESTORE}.")
    return version


def _has_tables_of(database: sqlite3.Connection, version: int) -> bool:
    """Those of that version, and none of a later one."""
    columns = "SELECT name, pk FROM pragma_table_info(?)"
    with closing(sqlite3.connect(":memory:")) as model:
        model.executescript(";".join(MIGRATIONS[:version]))
        return all(
            database.execute(columns, (table,)).fetchall() == model.execute(columns, (table,)).fetchall()
            for table in re.findall(r"CREATE TABLE (\w+)", "".join(MIGRATIONS))
        )


def recall(database: sqlite3.Connection, key: str) -> Any:
    """None if there is no such key."""
    found = database.execute("SELECT value FROM state WHERE key = ?", (key,)).fetchone()
    if not found:
        return None
    return parse_cell(found[0], _STATE.get(key, Any), f"The state's key {key!r}", json.loads)


def check_state(database: sqlite3.Connection) -> None:
    for (key,) in database.execute("SELECT key FROM state").fetchall():
        check_cell(key, StrictStr, "A key of the state")
        recall(database, key)


def insert(database: sqlite3.Connection, table: str, rows: Iterable[Sequence[Any]]) -> None:
    rows = iter(rows)
    if (first := next(rows, None)) is not None:
        statement = f"INSERT INTO {table} VALUES (?{', ?' * (len(first) - 1)})"
        database.executemany(statement, chain([first], rows))


def remember(database: sqlite3.Connection, key: str, value: Any) -> None:
    database.execute("INSERT OR REPLACE INTO state VALUES (?, ?)", (key, json.dumps(value)))


def forget(database: sqlite3.Connection, key: str) -> None:
    database.execute("DELETE FROM state WHERE key = ?", (key,))
