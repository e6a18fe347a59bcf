"""Lends the camera and the PLC's link to `calibrate`, and takes them back whatever becomes of it."""

import secrets
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from pillgate.calibration.stored import read_calibration
from pillgate.core.alarms import DRIFTS, Alarm
from pillgate.core.clock import HostTime, now
from pillgate.core.errors import BadInput, CheckFailed, PillgateError
from pillgate.daemon.callers import Caller
from pillgate.daemon.commands.changeovers import Changeovers
from pillgate.daemon.commands.desk import CommandContext
from pillgate.daemon.control import explain
from pillgate.daemon.logs import log
from pillgate.records.writer import DAEMON

LEASE_S = 4.0


@dataclass
class _Lease:
    caller: Caller
    reason: str
    disproved: list[Alarm] = field(default_factory=list)
    token: str = field(default_factory=secrets.token_hex)
    renewed: HostTime = field(default_factory=now)
    ended: threading.Event = field(default_factory=threading.Event)
    outcome: Future[dict[str, Any]] = field(default_factory=Future)


class DeviceLeases:
    def __init__(self, context: CommandContext, changeovers: Changeovers) -> None:
        self._context, self._daemon, self._changeovers = context, context.daemon, changeovers
        self._loan: _Lease | None = None

    def borrow_camera(self, caller: Caller, reason: str) -> dict[str, Any]:
        daemon = self._daemon
        self._context.check_technician(caller, reason)
        with self._context.changing():
            self._context.check_between_batches()
            if now() < daemon.captures_until:
                raise BadInput("Tablets are being captured. Wait for that to end.")
            with self._context.holding():
                daemon.call(daemon.lend)
                daemon.call(lambda: daemon.audit(caller.name, "camera_lent", why=reason))
                self._loan = loan = _Lease(caller, reason)
                threading.Thread(target=self._await_end, args=(loan,), name="loan", daemon=True).start()
        loan.renewed = now()
        return {"token": loan.token}

    def keep_camera(self, caller: Caller, token: str) -> dict[str, Any]:
        self._current(token).renewed = now()
        return {}

    def return_camera(self, caller: Caller, token: str, disproved: Sequence[Alarm] = ()) -> dict[str, Any]:
        """`disproved` are the drifts that were measured meanwhile, and found within their limits."""
        loan = self._current(token)
        loan.disproved += disproved
        loan.ended.set()
        return loan.outcome.result()

    def _current(self, token: str) -> _Lease:
        if self._loan is None or self._loan.token != token or self._loan.ended.is_set():
            raise CheckFailed("The daemon has taken its camera back. Calibrate again.")
        return self._loan

    def _await_end(self, loan: _Lease) -> None:
        while not (was_returned := loan.ended.wait(0.1)) and now() - loan.renewed < LEASE_S:
            pass
        loan.ended.set()
        daemon = self._daemon
        who, why = (loan.caller.name, loan.reason) if was_returned else (DAEMON, "`calibrate` fell silent.")
        refusal: str | None = "The daemon failed while it read it."
        with self._context.one_at_a_time:  # and even if the records are down
            try:
                daemon.call(lambda: self._take_back(loan, who, why))
                refusal = self._adopt_calibration(loan)
            finally:
                daemon.call(lambda: daemon.end_loan(refusal))
                station = daemon.line.station
                loan.outcome.set_result(
                    {"calibration": station.calibration.id, "trouble": refusal or station.misfit}
                )

    def _take_back(self, loan: _Lease, who: str, why: str) -> None:
        health = self._daemon.health
        ended = sorted(alarm.value for alarm in loan.disproved if alarm in DRIFTS and alarm in health.alarms)
        self._daemon.audit(who, "camera_taken_back", new={"disproved": ended} if ended else None, why=why)
        health.interlocks.disprove(map(Alarm, ended))

    def _adopt_calibration(self, loan: _Lease) -> str | None:
        """Why not. The old one describes light that may be gone, so nothing then passes under it."""
        station = self._daemon.line.station
        try:
            if read_calibration(station.config.calibration).id != station.calibration.id:
                self._changeovers.load_again(loan.caller, "calibration_changed", loan.reason, any_recipe=True)
        except (PillgateError, OSError) as error:
            refusal = explain(error)
            log.error("calibration_refused", cause=refusal)
            return refusal
        return None
