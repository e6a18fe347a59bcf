"""Status, alarms and capture."""

import base64
import time
from typing import Any

from pillgate.core.alarms import LATCHED, RULES, Alarm
from pillgate.core.clock import HostTime, now
from pillgate.core.errors import CheckFailed
from pillgate.daemon.callers import Caller, check_reason
from pillgate.daemon.commands.desk import Desk
from pillgate.daemon.shelf import SLOTS, Shelf
from pillgate.imaging.files import encode_picture

ACKNOWLEDGE_S = 0.3
CAPTURE_LEASE_S = 3.0
PICTURES_AN_ANSWER = 32


class Watching:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._service = desk, desk.service
        self._shelf = Shelf(desk.service.shelf)

    def status(self, caller: Caller) -> dict[str, Any]:
        return self._service.status

    def acknowledge(self, caller: Caller, reason: str = "") -> dict[str, Any]:
        check_reason(reason)
        service = self._service

        def acknowledge() -> None:
            if latched := sorted(alarm.value for alarm in service.health.alarms if RULES[alarm] is LATCHED):
                service.audit(caller.name, "alarms_acknowledged", latched, why=reason)
                service.health.interlocks.end([Alarm.RECORDS_LOST], self._desk.role_of(caller))
                # The others end when the PLC has cleared its own copies.
                service.line.courier.acknowledge_until = HostTime(now() + ACKNOWLEDGE_S)

        with self._desk.changing():
            self._desk.check_not_lent()
            service.call(acknowledge)
            time.sleep(2 * ACKNOWLEDGE_S)
        return service.status

    def capture(self, caller: Caller, after: int | None = None) -> dict[str, Any]:
        """The patches shelved since that ticket. Nothing passes until the caller has stopped asking."""
        service = self._service
        if after is not None and now() > service.captures_until:
            raise CheckFailed(
                "The capture was interrupted, and the line has passed since. Check the good bin."
            )
        if after is None:
            with self._desk.changing():
                self._desk.check_between_batches()
                with self._desk.holding():
                    service.call(lambda: service.audit(caller.name, "capture_started"))
                    service.captures_until, after = HostTime(now() + CAPTURE_LEASE_S), self._shelf.last_ticket
        service.captures_until, last = HostTime(now() + CAPTURE_LEASE_S), self._shelf.last_ticket
        tickets = range(max(after, last - SLOTS, 0) + 1, last + 1)[:PICTURES_AN_ANSWER]
        patches = [patch for patch in map(self._shelf.patch, tickets) if patch is not None]
        return {
            "origin": {
                "mm_per_px": service.ledger.setup.mm_per_px,
                "calibration": service.ledger.setup.calibration,
            },
            "last": tickets[-1] if tickets else last,
            "pictures": [base64.b64encode(encode_picture(patch, ".png")).decode() for patch in patches],
        }
