"""Accounts and signatures on a station whose daemon does not run, by the rules that the daemon follows."""

import operator
import os
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from pillgate.config.model import Config
from pillgate.core.control import ask
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.roles import name_of, user_name
from pillgate.daemon.accounts.people import People
from pillgate.daemon.accounts.register import Register
from pillgate.daemon.accounts.signing import Signing
from pillgate.daemon.control.server import Caller, Report, is_served
from pillgate.records import audit
from pillgate.records.batches import last_batch
from pillgate.records.database import DATABASE, explaining, open_for_writing, reading
from pillgate.records.entries import Alive, Change
from pillgate.records.store import FolderTaken, claim
from pillgate.records.writer import write


class StoppedTrail:
    def __init__(self, database: sqlite3.Connection | None) -> None:
        """With no database, the station has no records yet."""
        self._database = database
        self.register = Register.read(database) if database else Register()

    def wall_time(self) -> float:
        return time.time()

    def check_writable(self) -> None:
        """A write that fails says so at once."""

    def add(self, who: str, action: str, old: Any = None, new: Any = None, why: str = "") -> None:
        assert self._database
        change = Change(self.wall_time(), who, action, old, new, why)
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            audit.append(self._database, change)
        self.register.apply(change)


def administer(config: Config, command: str, **arguments: Any) -> Report:
    """A command about accounts or signatures: through the daemon if one runs, and directly if not."""
    if is_served(config.control_socket):
        return ask(config.control_socket, command, **arguments)
    records = config.records.path
    with _reading(records) if command == "list_accounts" else stopped_records(records) as database:
        trail = StoppedTrail(database)
        people = People(trail, records, operator.call)
        signing = Signing(trail, people, lambda: config, operator.call)
        caller = Caller(name_of(os.geteuid(), os.getpid()))
        answer: Report = getattr(signing if hasattr(signing, command) else people, command)(
            caller, **arguments
        )
    return answer


@contextmanager
def _reading(records: Path) -> Iterator[sqlite3.Connection | None]:
    if not (records / DATABASE).exists():
        yield None
        return
    with reading(records) as database:
        yield database


@contextmanager
def stopped_records(records: Path) -> Iterator[sqlite3.Connection]:
    _check_owner(records)
    with ExitStack() as stack:
        try:
            claim(records, stack)
        except FolderTaken:
            raise CheckFailed(f"{records} is in use, as by a daemon that is starting. Try again.") from None
        stack.enter_context(explaining(records))
        database = stack.enter_context(closing(open_for_writing(records)))
        if not last_batch(database):  # records with no stretch of tablets would not verify
            write(database, secrets.token_hex(8), 0, [Alive(time.time(), {}, None, is_stopping=True)])
        yield database


def _check_owner(records: Path) -> None:
    """The daemon could not use the files that another user makes there."""
    nearest = next(path for path in (records, *records.absolute().parents) if path.exists())
    owner, user = nearest.stat().st_uid, os.geteuid()
    if owner != user and (nearest == records or user == 0):
        raise BadInput(
            f"No daemon runs, and {nearest} belongs to {user_name(owner)}. "
            f"Start the daemon, or put `sudo -u {user_name(owner)}` before this command."
        )
