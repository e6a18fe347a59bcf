"""The technician's commands that mark stored tablets. They change no verdict until a recipe is tuned."""

import os
import sqlite3
from collections.abc import Callable
from typing import Any

from pillgate.config.model import Config
from pillgate.core.control import DEFAULT_SOCKET, ask
from pillgate.core.marks import Label
from pillgate.core.roles import name_of
from pillgate.daemon.accounts.offline import StoppedTrail, stopped_records
from pillgate.daemon.control.context import CommandContext
from pillgate.daemon.control.server import Caller, Report, check_reason, is_served
from pillgate.records.database import DATABASE
from pillgate.records.marks import MarkChange, marking, withdrawal


class Marking:
    def __init__(self, context: CommandContext) -> None:
        self._context = context

    async def mark_tablet(
        self,
        caller: Caller,
        tablet: int,
        label: Label,
        kind: str | None = None,
        reason: str = "",
        camera: str | None = None,
    ) -> Report:
        records = self._context.records
        return await self._audit(
            caller, reason, lambda database: marking(database, records, tablet, label, kind, camera)
        )

    async def unmark_tablet(self, caller: Caller, tablet: int, reason: str = "") -> Report:
        return await self._audit(caller, reason, lambda database: withdrawal(database, tablet))

    async def _audit(
        self, caller: Caller, reason: str, prepare: Callable[[sqlite3.Connection], MarkChange]
    ) -> Report:
        check_reason(reason)
        async with self._context.changing():
            change = await self._context.read_records(prepare)
            self._context.audit(caller.name, *change, reason)
        return _answer(change, caller.name, reason)


def mark_on_station(config: Config | None, command: str, tablet: int, reason: str, **mark: Any) -> Report:
    """Either command: through the daemon if one runs, and else directly, for the records' owner alone."""
    socket = config.control_socket if config else DEFAULT_SOCKET
    if not config or is_served(socket) or not (config.records.path / DATABASE).exists():
        return ask(socket, command, tablet=tablet, reason=reason, **mark)
    check_reason(reason)
    who, records = name_of(os.geteuid(), os.getpid()), config.records.path
    with stopped_records(records) as database:
        is_mark = command == Marking.mark_tablet.__name__
        change = marking(database, records, tablet, **mark) if is_mark else withdrawal(database, tablet)
        StoppedTrail(database).add(who, *change, reason)
    return _answer(change, who, reason)


def _answer(change: MarkChange, who: str, reason: str) -> Report:
    return (change.new or change.old or {}) | {"who": who, "why": reason}
