"""What operators and technicians can ask of the running daemon. Each command runs in its caller's thread."""

import base64
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pillgate.core.alarms import Alarm
from pillgate.core.clock import HostTime, now
from pillgate.core.errors import BadInput, CheckFailed, PillgateError
from pillgate.daemon.callers import Caller, check_reason, user_name
from pillgate.daemon.control import Command
from pillgate.daemon.health import LATCHES
from pillgate.daemon.logs import log
from pillgate.daemon.service import Service
from pillgate.daemon.shelf import SLOTS, Shelf
from pillgate.daemon.station import Station, check_recipe_fits, load_station
from pillgate.imaging.files import encode_picture
from pillgate.inference.recipe import MANIFEST, load_recipe
from pillgate.records import audit
from pillgate.records.batches import check_new_name, find_batch, last_batch
from pillgate.records.database import reading
from pillgate.records.entries import BatchChange, Entry, Event
from pillgate.records.report import challenge_results, summed_challenge
from pillgate.records.writer import DAEMON

ACKNOWLEDGE_S = 0.3
CAPTURE_LEASE_S = 3.0
PATIENCE_S = 10.0
NOT_YET_RECORDED = "It was done, but the records cannot be written yet. See `pillgate status`."
NEED_A_RESTART = "control_socket", "log_level", "records.path", "records.picture_quota_mb", "page."


class Desk:
    def __init__(self, service: Service, config_file: Path) -> None:
        self._service, self._config_file = service, config_file.absolute()
        self._records = service.line.station.config.records.path
        self._shelf, self._one_at_a_time = Shelf(service.shelf), threading.Lock()

    def commands(self) -> dict[str, Command]:
        methods = (
            *(self.status, self.acknowledge, self.start_batch, self.end_batch, self.forget_batch),
            *(
                self.list_recipes,
                self.use_recipe,
                self.reload,
                self.start_challenge,
                self.end_challenge,
                self.capture,
            ),
        )
        return {method.__name__: method for method in methods}

    def audit_start(self) -> None:
        """Before the loop runs. Whatever differs from the last run was edited by hand meanwhile."""
        service = self._service
        service.audit(DAEMON, "daemon_started")
        if service.facts:
            file = self._config_file.stat()
            saved = datetime.fromtimestamp(file.st_mtime, UTC).isoformat(timespec="seconds")
            why = f"Found at start-up. {self._config_file} is {user_name(file.st_uid)}'s, saved at {saved}."
            self._audit_station("unknown", "edited_by_hand", why)
        else:
            self._audit_station(DAEMON, "first_settings", "")

    def status(self, caller: Caller) -> dict[str, Any]:
        return self._service.status

    def acknowledge(self, caller: Caller, reason: str = "") -> dict[str, Any]:
        check_reason(reason)
        service = self._service

        def acknowledge() -> None:
            if latched := sorted(alarm.value for alarm in service.health.alarms & LATCHES.keys()):
                service.audit(caller.name, "alarms_acknowledged", latched, why=reason)
                service.line.courier.acknowledge_until = HostTime(now() + ACKNOWLEDGE_S)

        with self._changing():
            service.call(acknowledge)
            time.sleep(2 * ACKNOWLEDGE_S)
        return service.status

    def start_batch(self, caller: Caller, name: str) -> dict[str, Any]:
        with self._changing():
            self._check_between_batches()
            with reading(self._records) as database:
                check_new_name(database, name)
            self._change_batch(caller, name)
        return {"batch": name}

    def end_batch(self, caller: Caller) -> dict[str, Any]:
        with self._changing():
            if not (name := self._service.batch):
                raise BadInput("No batch is open. Start one with `pillgate batch start`.")
            self._check_no_challenge()
            self._change_batch(caller, None)
        with reading(self._records) as database:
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
            # The PLC's last counts for this batch will then fall into the next.
            unheard: list[Entry] = [Event(time.time(), "plc_unheard")] * (
                Alarm.PLC_LOST in service.health.alarms
            )
            for entry in [
                *unheard,
                BatchChange(time.time(), caller.name, name, service.line.station.judges),
                *unheard,
            ]:
                service.clerk.post(entry)
            log.info("batch_started" if name else "batch_ended", batch=name or service.batch, who=caller.name)
            service.batch, service.batch_alarms = name, set()
            service.ledger.batch_counts.clear()

        with self._holding():
            service.call(change)

    def forget_batch(
        self, caller: Caller, name: str, archive: str, reason: str, is_copied: bool
    ) -> dict[str, Any]:
        """The caller makes and verifies the archive with their own rights, and asks once before that."""
        self._check_technician(caller, reason)
        with self._changing(), reading(self._records) as database:
            if find_batch(database, name).ended is None or name in audit.archived(database):
                raise BadInput(f"Batch {name} is still open, or already archived. See `pillgate batch list`.")
            if is_copied:
                self._service.call(
                    lambda: self._service.audit(caller.name, audit.ARCHIVED, name, archive, reason)
                )
        return {"records": str(self._records)}

    def list_recipes(self, caller: Caller) -> dict[str, Any]:
        station = self._service.line.station
        folder = station.config.recipes or (station.config.recipe or station.recipe_path).parent
        names = sorted(path.parent.name for path in folder.glob(f"[!.]*/{MANIFEST}"))
        return {"folder": str(folder), "recipes": names, "in_use": station.recipe_path.name}

    def use_recipe(self, caller: Caller, name: str, reason: str) -> dict[str, Any]:
        self._check_technician(caller, reason)
        with self._changing():
            self._check_between_batches()
            known = self.list_recipes(caller)
            if name not in known["recipes"]:
                raise BadInput(
                    f"{known['folder']} has no recipe {name}. Choose from: {', '.join(known['recipes'])}."
                )
            path = Path(known["folder"]) / name
            station = replace(self._service.line.station, recipe_path=path, recipe=load_recipe(path))
            check_recipe_fits(station)
            return self._change_station(station, caller, "recipe_changed", reason)

    def reload(self, caller: Caller, reason: str) -> dict[str, Any]:
        self._check_technician(caller, reason)
        with self._changing():
            try:
                station = load_station(self._config_file)
                for key in _differences(self._service.facts, station.facts())[1]:
                    self._check_between_batches()
                    if key.startswith(NEED_A_RESTART):
                        raise BadInput(f"{key} cannot be changed while the daemon runs. Restart it.")
                return self._change_station(station, caller, "settings_changed", reason)
            except (PillgateError, OSError) as error:
                log.error("reload_refused", cause=str(error))
                kind = type(error) if isinstance(error, CheckFailed) else BadInput
                raise kind(f"{error} The daemon keeps its old configuration.") from None

    def _change_station(self, station: Station, caller: Caller, action: str, reason: str) -> dict[str, Any]:
        service = self._service
        old, new = _differences(service.facts, station.facts())
        if new:
            station.budget().check()
            with self._holding():
                service.call(lambda: service.try_station(station)).result()
                service.call(lambda: self._audit_station(caller.name, action, reason))
        return {"old": old, "new": new, "caution": station.caution}

    def _audit_station(self, who: str, action: str, why: str) -> None:
        service = self._service
        facts = service.line.station.facts()
        (old, new), service.facts = _differences(service.facts, facts), facts
        if new:
            service.audit(who, action, old if action != "first_settings" else None, new, why, station=facts)

    def start_challenge(self, caller: Caller) -> dict[str, Any]:
        """It outlasts a restart: only the caller knows when the last defective tablet has gone."""
        service = self._service

        def start() -> None:
            service.line.reject_undecided()
            service.ledger.challenge = service.challenges = number = service.challenges + 1
            service.audit(caller.name, "challenge_started", new=number, challenges=(number, number))

        with self._changing():
            self._check_no_challenge()
            with self._holding():
                service.call(start)
        return {"challenge": service.challenges}

    def end_challenge(self, caller: Caller, fed: int | None = None, reason: str = "") -> dict[str, Any]:
        """One that missed a tablet, or has not seen them all, ends only for a reason."""
        check_reason(reason)
        service = self._service

        def end(summary: dict[str, Any]) -> None:
            service.line.reject_undecided()
            service.ledger.challenge = None
            service.audit(caller.name, "challenge_ended", number, summary, reason, challenges=(number, None))

        with self._changing():
            if not (number := service.ledger.challenge):
                raise BadInput("No challenge is running. Start one with `pillgate challenge start`.")
            service.call(service.line.reject_undecided)
            self._wait_for_records()
            with reading(self._records) as database:
                batch = last_batch(database)
                results = (
                    {one["challenge"]: one for one in challenge_results(database, batch)} if batch else {}
                )
            result: dict[str, Any] = results.get(number, summed_challenge(number, [])) | {"fed": fed}
            has_ended = bool(reason.strip()) or not (result["missed"] or len(result["tablets"]) < (fed or 1))
            if has_ended:
                summary = {key: result[key] for key in ("fed", "caught", "missed", "unjudged")}
                service.call(lambda: end(summary))
        return result | {"has_ended": has_ended}

    def capture(self, caller: Caller, after: int | None = None) -> dict[str, Any]:
        """The patches shelved since that ticket. Nothing passes until the caller has stopped asking."""
        service = self._service
        if after is not None and now() > service.captures_until:
            raise CheckFailed(
                "The capture was interrupted, and the line has passed since. Check the good bin."
            )
        if after is None:
            self._check_between_batches()
            with self._changing(), self._holding():
                service.call(lambda: service.audit(caller.name, "capture_started"))
                service.captures_until, after = HostTime(now() + CAPTURE_LEASE_S), self._shelf.last_ticket
        service.captures_until, last = HostTime(now() + CAPTURE_LEASE_S), self._shelf.last_ticket
        tickets = range(max(after, last - SLOTS, 0) + 1, last + 1)[:32]
        patches = [patch for patch in map(self._shelf.patch, tickets) if patch is not None]
        return {
            "origin": {
                "mm_per_px": service.ledger.setup.mm_per_px,
                "calibration": service.ledger.setup.calibration,
            },
            "last": tickets[-1] if tickets else last,
            "pictures": [base64.b64encode(encode_picture(patch, ".png")).decode() for patch in patches],
        }

    def _check_technician(self, caller: Caller, reason: str) -> None:
        caller.check_technician(self._service.line.station.config.technicians, reason)

    def _check_between_batches(self) -> None:
        if self._service.batch:
            raise BadInput(f"Batch {self._service.batch} is open. End it first, with `pillgate batch end`.")
        self._check_no_challenge()

    def _check_no_challenge(self) -> None:
        if self._service.ledger.challenge:
            raise BadInput("A challenge is running. End it first, with `pillgate challenge end`.")

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Nothing is changed that cannot be recorded, and no caller is answered before it has been."""
        with self._one_at_a_time:
            self._wait_for_records()
            yield
            self._wait_for_records(NOT_YET_RECORDED)
            self._service.call(self._service.update_hold)
            self._service.call(self._service.publish_status)

    @contextmanager
    def _holding(self) -> Iterator[None]:
        """No pass outlives the start of this, so both ends' counts are final for what came before."""
        service = self._service
        service.is_changing = True
        try:
            service.call(service.update_hold)
            self._wait(
                lambda: service.call(service.line.is_settled), "The line did not come to rest. Try again."
            )
            yield
            self._wait_for_records(NOT_YET_RECORDED)
        finally:
            service.is_changing = False

    def _wait_for_records(
        self, otherwise: str = "The records cannot be written. See `pillgate status`."
    ) -> None:
        clerk = self._service.clerk
        posted = clerk.posted
        self._wait(lambda: clerk.written >= posted, otherwise)

    @staticmethod
    def _wait(condition: Callable[[], bool], otherwise: str) -> None:
        give_up = now() + PATIENCE_S
        while not condition():
            if now() > give_up:
                raise CheckFailed(otherwise)
            time.sleep(0.02)


def _differences(old: dict[str, Any], new: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    keys = [key for key in old | new if old.get(key) != new.get(key)]
    return {key: old.get(key) for key in keys}, {key: new.get(key) for key in keys}
