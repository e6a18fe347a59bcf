"""The operator's commands: status, alarms, capture, batches and challenges."""

import base64
import time
from typing import Any

from pillgate.core.alarms import LATCHED, RULES, Alarm
from pillgate.core.clock import now
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.time import HostTime
from pillgate.core.verdicts import Reason
from pillgate.daemon.control.context import CommandContext
from pillgate.daemon.control.server import Caller, check_reason, is_reason
from pillgate.daemon.ipc.ring import SLOTS, ImageRing
from pillgate.daemon.logs import log
from pillgate.imaging.files import encode_picture
from pillgate.records import audit
from pillgate.records.batches import check_new_name, check_tablets, find_batch, last_batch
from pillgate.records.database import reading
from pillgate.records.entries import BatchChange, Entry, Event
from pillgate.records.report import challenge_result, is_all_caught
from pillgate.tracking.holds import may_end

ACKNOWLEDGE_S = 0.3
CAPTURE_LEASE_S = 3.0
PICTURES_AN_ANSWER = 32


class Watching:
    def __init__(self, context: CommandContext) -> None:
        self._context, self._daemon = context, context.daemon
        self._ring = ImageRing(context.daemon.ring)

    def status(self, caller: Caller) -> dict[str, Any]:
        return self._daemon.status

    def acknowledge(self, caller: Caller, reason: str = "") -> dict[str, Any]:
        check_reason(reason)
        daemon = self._daemon

        def acknowledge() -> None:
            if latched := sorted(alarm.value for alarm in daemon.health.alarms if RULES[alarm] is LATCHED):
                daemon.audit(caller.name, "alarms_acknowledged", latched, why=reason)
                daemon.health.interlocks.end([Alarm.RECORDS_LOST], self._context.role_of(caller))
                # The others end when the PLC has cleared its own copies.
                daemon.line.plc_client.acknowledge_until = HostTime(now() + ACKNOWLEDGE_S)

        with self._context.changing():
            self._context.check_not_lent()
            daemon.call(acknowledge)
            time.sleep(2 * ACKNOWLEDGE_S)
        return daemon.status

    def capture(self, caller: Caller, after: int | None = None) -> dict[str, Any]:
        """The patches shelved since that image id. Nothing passes until the caller has stopped asking."""
        daemon = self._daemon
        if after is not None and now() > daemon.captures_until:
            raise CheckFailed(
                "The capture was interrupted, and the line has passed since. Check the good bin."
            )
        if after is None:
            with self._context.changing():
                self._context.check_between_batches()
                with self._context.holding():
                    daemon.call(lambda: daemon.audit(caller.name, "capture_started"))
                    daemon.captures_until, after = HostTime(now() + CAPTURE_LEASE_S), self._ring.last_image_id
        daemon.captures_until, last = HostTime(now() + CAPTURE_LEASE_S), self._ring.last_image_id
        image_ids = range(max(after, last - SLOTS, 0) + 1, last + 1)[:PICTURES_AN_ANSWER]
        patches = [patch for patch in map(self._ring.patch, image_ids) if patch is not None]
        return {
            "origin": {
                "mm_per_px": daemon.ledger.setup.mm_per_px,
                "calibration": daemon.ledger.setup.calibration,
            },
            "last": image_ids[-1] if image_ids else last,
            "pictures": [base64.b64encode(encode_picture(patch, ".png")).decode() for patch in patches],
        }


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


class Challenges:
    def __init__(self, context: CommandContext) -> None:
        self._context, self._daemon = context, context.daemon

    def start_challenge(self, caller: Caller) -> dict[str, Any]:
        """It outlasts a restart: only the caller knows when the last defective tablet has gone.

        One that failed only for want of verdicts may be run again, with the gates still shut.
        """
        daemon = self._daemon

        def start() -> None:
            daemon.line.reject_undecided()
            daemon.ledger.challenge = daemon.challenges = number = daemon.challenges + 1
            daemon.audit(caller.name, audit.CHALLENGE_STARTED, new=number, challenges=(number, number))

        with self._context.changing():
            running = daemon.ledger.challenge and self._result(daemon.ledger.challenge)
            if not running or running["missed"] or not running["failed_attempts"]:
                self._context.check_no_challenge()
            with self._context.holding():
                daemon.call(start)
        return {"challenge": daemon.challenges}

    def end_challenge(self, caller: Caller, fed: int | None = None, reason: str = "") -> dict[str, Any]:
        """It ends if all were caught, or for a technician with a reason. Any other attempt is recorded."""
        check_reason(reason)
        daemon = self._daemon

        def end(summary: dict[str, Any]) -> None:
            daemon.line.reject_undecided()
            daemon.ledger.challenge = None
            daemon.audit(
                caller.name, audit.CHALLENGE_ENDED, number, summary, reason, challenges=(number, None)
            )

        with self._context.changing():
            if not (number := daemon.ledger.challenge):
                raise BadInput("No challenge is running. Start one with `pillgate challenge start`.")
            result = self._result(number)
            # Once stated, tablets that have not been seen cannot be taken back.
            result["fed"] = max(fed or 0, result["fed"] or 0) or None
            summary = {key: result[key] for key in ("fed", "caught", "missed", "unjudged")}
            is_overridden = is_reason(reason) and may_end(Reason.CHALLENGE, self._context.role_of(caller))
            if has_ended := is_all_caught(summary) or is_overridden:
                daemon.call(lambda: end(summary))
            else:
                daemon.call(
                    lambda: daemon.audit(caller.name, audit.CHALLENGE_FAILED, number, summary, reason)
                )
            return self._result(number) | {"has_ended": has_ended}

    def _result(self, number: int) -> dict[str, Any]:
        if self._daemon.ledger.challenge:
            self._daemon.call(self._daemon.line.reject_undecided)
        self._context.wait_for_records()
        with reading(self._context.records) as database:
            if batch := last_batch(database):
                check_tablets(database, batch)
            return challenge_result(database, batch, number)
