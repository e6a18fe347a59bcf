"""Starting, ending and archiving batches."""

import time
from typing import Any

from pillgate.core.alarms import Alarm
from pillgate.core.errors import BadInput
from pillgate.daemon.callers import Caller
from pillgate.daemon.commands.desk import Desk
from pillgate.daemon.logs import log
from pillgate.records import audit
from pillgate.records.batches import check_new_name, find_batch
from pillgate.records.database import reading
from pillgate.records.entries import BatchChange, Entry, Event


class Batches:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._service = desk, desk.service

    def start_batch(self, caller: Caller, name: str) -> dict[str, Any]:
        with self._desk.changing():
            self._desk.check_between_batches()
            with reading(self._desk.records) as database:
                check_new_name(database, name)
            self._change_batch(caller, name)
        return {"batch": name}

    def end_batch(self, caller: Caller) -> dict[str, Any]:
        with self._desk.changing():
            if not (name := self._service.batch):
                raise BadInput("No batch is open. Start one with `pillgate batch start`.")
            self._desk.check_no_challenge()
            self._change_batch(caller, None)
        with reading(self._desk.records) as database:
            return {
                "batch": name,
                "counts": find_batch(database, name).counts,
                "seal": audit.seals(database)[name].hash,
            }

    def _change_batch(self, caller: Caller, name: str | None) -> None:
        service = self._service

        def change() -> None:
            service.line.reject_undecided()
            service.clerk.post_counts()
            entries: list[Entry] = [BatchChange(time.time(), caller.name, name, service.line.station.facts)]
            if Alarm.PLC_LOST in service.health.alarms:  # its last counts will fall into the next batch
                unheard = Event(time.time(), "plc_unheard")
                entries = [unheard, *entries, unheard]
            for entry in entries:
                service.clerk.post(entry)
            log.info("batch_started" if name else "batch_ended", batch=name or service.batch, who=caller.name)
            service.batch, service.batch_facts = name, service.line.station.facts
            service.record_engines()
            service.ledger.batch_counts.clear()

        with self._desk.holding():
            service.call(change)

    def forget_batch(
        self, caller: Caller, name: str, archive: str, reason: str, is_copied: bool
    ) -> dict[str, Any]:
        """The caller makes and verifies the archive with their own rights, and asks once before that."""
        self._desk.check_technician(caller, reason)
        with self._desk.changing(), reading(self._desk.records) as database:
            if find_batch(database, name).ended is None or name in audit.archived(database):
                raise BadInput(f"Batch {name} is still open, or already archived. See `pillgate batch list`.")
            if is_copied:
                self._service.call(
                    lambda: self._service.audit(caller.name, audit.ARCHIVED, name, archive, reason)
                )
        return {"records": str(self._desk.records)}
