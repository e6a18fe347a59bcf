"""A daemon's hold on the records: its locks, the room kept on the disk, and the recorder's open database.

An entry counts as written only once it is in a file that is still in the folder. To write lost files back,
each recorder needs the open files of the one before. They wait as a message in a pair of sockets, which
the main process keeps open and never reads.
"""

import array
import fcntl
import os
import pickle
import secrets
import socket
import sqlite3
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from pillgate.core.errors import BadInput
from pillgate.records.database import (
    DATABASE,
    INDEX,
    LOG,
    NEEDS_LOG,
    RESERVE,
    beside,
    check_state,
    forget,
    open_existing,
    reading,
    recall,
    remember,
    stamp_of,
)
from pillgate.records.entries import Entry, Judged
from pillgate.records.restore import (
    KeepAlive,
    Summary,
    is_whole,
    record_loss,
    restore,
    summarise,
    unused_name,
)
from pillgate.records.writer import write

Sockets = tuple[int, int]
MOST_FILES = 253  # in one message, on Linux
_TOKEN_BYTES = 16

RESERVE_BYTES = 16 << 20
COMMITS_PER_CHECKPOINT = 100  # about SQLite's own 1000 pages
CACHE_KIB = 16_000  # several times the log, so that the pages of a truncated log are still in memory
SETTLE_S = 0.3  # lets whoever is deleting or copying the folder finish
LOG_MAGIC = b"\x37\x7f\x06"
Stamps = tuple[tuple[int, int], tuple[int, int]]  # of the database and its log


class FolderTaken(BadInput):
    """Another daemon has its lock."""


def claim(folder: Path, stack: ExitStack) -> int:
    """Gives a lock for the recorder to inherit, so that the next daemon waits for its last rows."""
    stack.callback(os.close, _lock_folder(folder))
    stack.callback(os.close, reserve := _lock_reserve(folder))
    return reserve


def _lock_folder(folder: Path) -> int:
    folder.resolve().mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        cure = "Give each station its own records.path."
        raise FolderTaken(f"Another daemon keeps its records in {folder}. {cure}") from None
    return descriptor


def _lock_reserve(folder: Path) -> int:
    descriptor = os.open(folder / RESERVE, os.O_RDWR | os.O_CREAT, 0o640)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def _is_at(path: Path, descriptor: int) -> bool:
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


@dataclass
class Note:
    """What each recorder leaves for the next, with its open files."""

    summary: Summary
    stamps: Stamps
    suffixes: tuple[str, ...] = ("",)  # of the database's files, which come before the locks
    losses: int = 0  # of the files, in this run
    loss: str = ""  # what happened in the last


def _leave(sockets: Sockets, note: Note, files: Sequence[int]) -> None:
    """Replaces what was left before. A kill at any moment leaves the one or the other."""
    token = secrets.token_bytes(_TOKEN_BYTES)
    with (
        socket.socket(fileno=os.dup(sockets[0])) as sender,
        socket.socket(fileno=os.dup(sockets[1])) as receiver,
        os.fdopen(os.memfd_create("pillgate-handover"), "wb") as page,
    ):
        pickle.dump(note, page)
        page.flush()
        socket.send_fds(sender, [token], [page.fileno(), *files])
        while receiver.recv(_TOKEN_BYTES, socket.MSG_PEEK) != token:
            receiver.recv(_TOKEN_BYTES)


def _take_over(sockets: Sockets) -> tuple[Note, list[int]]:
    """The note and the files, which also stay where they are."""
    files = array.array("i")
    with socket.socket(fileno=os.dup(sockets[1])) as receiver:
        room = socket.CMSG_SPACE(MOST_FILES * files.itemsize)
        _, [(_, _, data)], _, _ = receiver.recvmsg(_TOKEN_BYTES, room, socket.MSG_PEEK)
    files.frombytes(data)
    with os.fdopen(files[0], "rb") as page:
        page.seek(0)
        return pickle.load(page), list(files[1:])


def begin_run(folder: Path, run: str, reserve: int) -> Sockets:
    """For the main process, once it has claimed the folder: tells the first recorder what it must find."""
    with reading(folder) as database:
        check_state(database)
        note = Note(summarise(database, run), _stamps(folder / DATABASE))
    with ExitStack() as stack:
        files = [os.open(path, os.O_RDONLY) for path in (folder / DATABASE, folder)]
        for file in files:
            stack.callback(os.close, file)
        sender, receiver = socket.socketpair(type=socket.SOCK_SEQPACKET)
        sockets = sender.detach(), receiver.detach()
        _leave(sockets, note, [*files, reserve])
    return sockets


def _stamps(path: Path) -> Stamps:
    return stamp_of(path), stamp_of(beside(path, LOG))


class Store:
    def __init__(self, folder: Path, sockets: Sockets, progress: KeepAlive) -> None:
        """`progress` is called as soon as the files are known to be lost, and all through long work."""
        self.folder, self._sockets, self._progress = folder, sockets, progress
        self._path = folder / DATABASE
        self.note, files = _take_over(sockets)
        # Closing one of these would drop SQLite's locks on that file, so each stays open while it is in use.
        self._files = dict(zip(self.note.suffixes, files, strict=False))
        self._locks = files[len(self._files) :]  # folders and reserves; the last is the present reserve
        self._connection: sqlite3.Connection | None = None
        self._commits_to_checkpoint = 0

    @property
    def reserve(self) -> int:
        return self._locks[-1]

    def checked(self) -> sqlite3.Connection:
        """The connection, once its files are known to be in the folder and whole."""
        if cause := self._displacement() or self._damage():
            self._progress()
            time.sleep(SETTLE_S)
            self._restore(self._displacement() or cause)
        self._lock()
        return self._connection or self._open()

    def write(self, first: int, entries: Sequence[Entry]) -> dict[int, Judged]:
        """As `writer.write`."""
        tablets: dict[int, Judged] = {}
        while True:
            database = self.checked()
            try:
                self._checkpoint_if_due(database)
                tablets |= write(database, self.note.summary.run, first, entries)
            except sqlite3.OperationalError:
                if self._looks_untouched():  # a write that fails on a full disk changes the log too
                    self.note.stamps = _stamps(self._path)
                raise
            if self._looks_untouched():
                self.note.summary = summarise(database, self.note.summary.run)
                self.note.stamps = _stamps(self._path)
                self._leave_note()
                return tablets

    def move_aside(self) -> None:
        """For when the folder was lost, and another daemon has already begun a new one in its place."""
        cause = f"{self.folder} was lost to another daemon"
        self.folder = unused_name(self.folder, "rescued-")
        self._path = self.folder / DATABASE
        self._restore(cause)

    def unlock_folder(self) -> None:
        """The next daemon may then start, and wait for the reserve."""
        for lock in self._locks:
            if _is_at(self.folder, lock):
                fcntl.flock(lock, fcntl.LOCK_UN)

    def close(self) -> None:
        """Moves every row into the one file, unless a reader or a full disk keeps some in the log."""
        if self._connection:
            with suppress(sqlite3.OperationalError):
                forget(self._connection, NEEDS_LOG)
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self._connection.close()
        for file in (*self._files.values(), *self._locks):
            os.close(file)

    def _displacement(self) -> str | None:
        """What became of a file that is no longer at its path."""
        # With no connection open, SQLite itself may have removed the log. `_damage` tells if rows went too.
        for suffix in self._files if self._connection else [""]:
            path, file = beside(self._path, suffix), self._files[suffix]
            if _is_at(path, file):
                continue
            if not self.folder.exists():
                path = self.folder
            if path.exists():
                return f"{path} was replaced"
            return f"{path} was moved away" if os.fstat(file).st_nlink else f"{path} was deleted"
        return None

    def _damage(self) -> str | None:
        """Others may write to the files through SQLite, so a change is only a reason to look."""
        stamps = _stamps(self._path)
        if stamps == self.note.stamps:
            return None
        reads_every_page = stamps[0] != self.note.stamps[0] or self._has_shrunk()  # else the log only grew
        if not is_whole(self._path, self.note.summary, self._progress, reads_every_page=reads_every_page):
            return f"{self._path} or its log was cut short or overwritten"
        self.note.stamps, self._commits_to_checkpoint = stamps, 0
        return None

    def _has_shrunk(self) -> bool:
        return any(now[0] < then[0] for now, then in zip(_stamps(self._path), self.note.stamps, strict=True))

    def _looks_untouched(self) -> bool:
        """By others, during a write of our own."""
        # A log that is emptied and then written at its old end has its old size, but no header.
        has_header = LOG_MAGIC.startswith(os.pread(self._files[LOG], len(LOG_MAGIC), 0))
        return has_header and not self._displacement() and not self._has_shrunk()

    def _restore(self, cause: str) -> None:
        self._lock()
        note = self.note
        note.loss = restore(self.folder, cause, self._connection, self._files, note.summary, self._progress)
        note.losses += 1
        if self._connection:  # not sooner: SQLite would move the log into a file that is still at its path
            self._connection.close()
            self._connection = None
        self._hold("")
        for suffix in self._files.keys() - {""}:
            os.close(self._files.pop(suffix))
        with reading(self.folder) as database:
            note.summary, note.stamps = summarise(database, note.summary.run), _stamps(self._path)
        self._leave_note()

    def _lock(self) -> None:
        """Takes the folder and its reserve again, if they are not those that were locked."""
        before = list(self._locks)
        if not any(_is_at(self.folder, lock) for lock in self._locks):
            self._locks.insert(0, _lock_folder(self.folder))
        reserve = next((lock for lock in self._locks if _is_at(self.folder / RESERVE, lock)), None)
        if reserve is None:
            reserve = _lock_reserve(self.folder)
        self._locks = [*(lock for lock in self._locks if lock != reserve), reserve]
        if self._locks != before:
            # One that was only moved keeps its lock, as it may be moved back.
            for deleted in [lock for lock in self._locks[:-1] if not os.fstat(lock).st_nlink]:
                self._locks.remove(deleted)
                os.close(deleted)
            self._leave_note()

    def _open(self) -> sqlite3.Connection:
        note = self.note
        with ExitStack() as stack:
            database = open_existing(self.folder)
            stack.callback(database.close)
            database.execute("PRAGMA wal_autocheckpoint = 0")  # see `_checkpoint_if_due`
            database.execute(f"PRAGMA cache_size = -{CACHE_KIB}")
            if self._path.stat().st_size < CACHE_KIB * 1024:
                # It reads every page into the cache, from where even a truncated file can be written back.
                database.execute("PRAGMA quick_check").fetchall()
            if recall(database, NEEDS_LOG):
                sentence = (
                    f"{self._path} was found without its log, as after a plain copy of a running "
                    "station's file. The rows that were in the log could not be saved."
                )
                record_loss(database, sentence, note.summary, is_saved=False)
                note.losses += 1
                note.loss = sentence
            self._hold(LOG)
            self._hold(INDEX)
            stack.pop_all()
        self._connection, self._commits_to_checkpoint = database, 0
        note.stamps = _stamps(self._path)
        self._leave_note()
        return database

    def _hold(self, suffix: str) -> None:
        path, old = beside(self._path, suffix), self._files.get(suffix)
        if old is None or not _is_at(path, old):
            self._files[suffix] = os.open(path, os.O_RDONLY)
            if old is not None:
                os.close(old)

    def _checkpoint_if_due(self, database: sqlite3.Connection) -> None:
        """Moves the log into the database's file, and leaves that marked as needing the log that follows."""
        self._commits_to_checkpoint -= 1
        if self._commits_to_checkpoint > 0:
            return
        remember(database, NEEDS_LOG, True)
        with suppress(sqlite3.OperationalError):  # on a full disk, the log may still have room for rows
            database.execute("PRAGMA wal_checkpoint(PASSIVE)")
        forget(database, NEEDS_LOG)
        self._commits_to_checkpoint = COMMITS_PER_CHECKPOINT

    def _leave_note(self) -> None:
        self.note.suffixes = tuple(self._files)
        _leave(self._sockets, self.note, [*self._files.values(), *self._locks])
