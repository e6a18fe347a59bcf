"""Starting, ending and archiving batches."""

import time
from typing import Any

from pillgate.core.alarms import Alarm
from pillgate.core.errors import BadInput
from pillgate.daemon.callers import Caller
from pillgate.daemon.commands.desk import CommandContext
from pillgate.daemon.logs import log
from pillgate.records import audit
from pillgate.records.batches import check_new_name, find_batch
from pillgate.records.database import reading
from pillgate.records.entries import BatchChange, Entry, Event


class Batches:
    def __init__(self, context: CommandContext) -> None:
        self._context, self._daemon = context, context.daemon

    def start_batch(self, caller: Caller, name: str) -> dict[str, Any]:
        with self._context.changing():
            self._context.check_between_batches()
            with reading(self._context.records) as database:
                check_new_name(database, name)
            self._change_batch(caller, name)
        return {"batch": name}

    def end_batch(self, caller: Caller) -> dict[str, Any]:
        with self._context.changing():
            if not (name := self._daemon.batch):
                raise BadInput("No batch is open. Start one with `pillgate batch start`.")
            self._context.check_no_challenge()
            self._change_batch(caller, None)
        with reading(self._context.records) as database:
            return {
                "batch": name,
                "counts": find_batch(database, name).counts,
                "seal": audit.seals(database)[name].hash,
            }

    def _change_batch(self, caller: Caller, name: str | None) -> None:
        daemon = self._daemon

        def change() -> None:
            daemon.line.reject_undecided()
            daemon.recorder_client.post_counts()
            entries: list[Entry] = [BatchChange(time.time(), caller.name, name, daemon.line.station.facts)]
            if Alarm.PLC_LOST in daemon.health.alarms:  # its last counts will fall into the next batch
                unheard = Event(time.time(), "plc_unheard")
                entries = [unheard, *entries, unheard]
            for entry in entries:
                daemon.recorder_client.post(entry)
            log.info("batch_started" if name else "batch_ended", batch=name or daemon.batch, who=caller.name)
            daemon.batch, daemon.batch_facts = name, daemon.line.station.facts
            daemon.record_engines()
            daemon.ledger.batch_counts.clear()

        with self._context.holding():
            daemon.call(change)

    def forget_batch(
        self, caller: Caller, name: str, archive: str, reason: str, is_copied: bool
    ) -> dict[str, Any]:
        """The caller makes and verifies the archive with their own rights, and asks once before that."""
        self._context.check_technician(caller, reason)
        with self._context.changing(), reading(self._context.records) as database:
            if find_batch(database, name).ended is None or name in audit.archived(database):
                raise BadInput(f"Batch {name} is still open, or already archived. See `pillgate batch list`.")
            if is_copied:
                self._daemon.call(
                    lambda: self._daemon.audit(caller.name, audit.ARCHIVED, name, archive, reason)
                )
        return {"records": str(self._context.records)}
