"""How a command may change the running line: one at a time, by the right person, and on the record."""

import math
import sqlite3
import threading
import types
from collections.abc import AsyncIterator, Callable, Generator
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import TypeVar

from pillgate.core.errors import BadInput, CheckFailed
from pillgate.daemon.daemon import Daemon
from pillgate.daemon.station import Station
from pillgate.records.database import reading

PATIENCE_S = 10.0
NO_RECORDS = "The records cannot be written. See `pillgate status`."
NOT_YET_RECORDED = "It was done, but the records cannot be written yet. See `pillgate status`."
T = TypeVar("T")


@types.coroutine
def _next_step() -> Generator[None, None, None]:
    yield


class CommandContext:
    """Commands are coroutines in the main loop. At each `await` the line runs on."""

    def __init__(self, daemon: Daemon) -> None:
        self.daemon, self.production, self.now = daemon, daemon.production, daemon.host.now
        self.audit, self.records = daemon.ledger.audit, self.station.config.records.path
        self._is_busy = False

    @property
    def station(self) -> Station:
        """The accepted one, and never one that is only on trial."""
        return self.daemon.station

    def check_between_batches(self) -> None:
        if batch := self.production.batch:
            raise BadInput(f"Batch {batch} is open. End it first, with `pillgate batch end`.")
        self.check_no_test()

    def check_not_lent(self) -> None:
        if self.production.is_lent:
            raise BadInput("The camera is being calibrated. Wait for that to end.")

    def check_no_test(self) -> None:
        self.check_not_lent()
        if self.now() < self.production.sorts_until:
            raise BadInput("A sorting test is running. Wait for it to end.")
        if self.production.challenge:
            raise BadInput("A challenge is running. End it first, with `pillgate challenge end`.")

    async def until(self, condition: Callable[[], object], otherwise: str | None = None) -> None:
        """With a message for the case that it does not come, it waits only so long."""
        give_up = self.now() + (PATIENCE_S if otherwise else math.inf)
        while not condition():
            if self.now() > give_up:
                raise CheckFailed(otherwise)
            await _next_step()

    async def in_thread(self, work: Callable[[], T]) -> T:
        """For what would hold the loop up, such as a disk. It must change nothing in the daemon."""
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

        # An executor's threads are joined at exit, so a hung disk would delay a stop.
        threading.Thread(target=run, name="command", daemon=True).start()
        await self.until(outcome.done)
        return outcome.result()

    async def read_records(self, read: Callable[[sqlite3.Connection], T], otherwise: str = NO_RECORDS) -> T:
        def work() -> T:
            with reading(self.records) as database:
                return read(database)

        await self.until_recorded(otherwise)
        return await self.in_thread(work)

    async def until_recorded(self, otherwise: str = NO_RECORDS) -> None:
        recorder = self.daemon.recorder
        posted = recorder.posted
        await self.until(lambda: recorder.written >= posted, otherwise)

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        await self.until(lambda: not self._is_busy)
        self._is_busy = True
        try:
            yield
        finally:
            self._is_busy = False

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        """Nothing is changed that cannot be recorded, and no caller is answered before it has been."""
        async with self.alone():
            await self.until_recorded()
            yield
            await self.until_recorded(NOT_YET_RECORDED)
            self.daemon.publish_status()

    @asynccontextmanager
    async def holding(self) -> AsyncIterator[None]:
        """No pass outlives the start of this, so both ends' counts are final for what came before."""
        self.production.is_changing = True
        try:
            self.daemon.update_hold()
            await self.until(
                lambda: self.daemon.pipeline.is_settled, "The line did not come to rest. Try again."
            )
            self.daemon.pipeline.reject_undecided()
            yield
            await self.until_recorded(NOT_YET_RECORDED)
        finally:
            self.production.is_changing = False
