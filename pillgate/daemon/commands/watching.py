"""Status, alarms and capture."""

import base64
import time
from typing import Any

from pillgate.core.alarms import LATCHED, RULES, Alarm
from pillgate.core.clock import HostTime, now
from pillgate.core.errors import CheckFailed
from pillgate.daemon.callers import Caller, check_reason
from pillgate.daemon.commands.desk import CommandContext
from pillgate.daemon.shelf import SLOTS, ImageRing
from pillgate.imaging.files import encode_picture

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
