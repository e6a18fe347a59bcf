"""Changes of recipe, settings and calibration, and the lease of the devices to `calibrate`."""

import secrets
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pillgate.calibration.store import read_calibration
from pillgate.core.alarms import DRIFTS, Alarm
from pillgate.core.clock import now
from pillgate.core.errors import BadInput, CheckFailed, PillgateError
from pillgate.core.time import HostTime
from pillgate.daemon.control.context import CommandContext
from pillgate.daemon.control.server import Caller, explain, user_name
from pillgate.daemon.logs import log
from pillgate.daemon.station import Station, check_recipe_fits, differences, load_station
from pillgate.inference.recipe import MANIFEST, load_recipe
from pillgate.records.writer import DAEMON
from pillgate.tracking.holds import may_end

NEED_A_RESTART = "control_socket", "log_level", "records.path", "records.picture_quota_mb", "page."

LEASE_S = 4.0


class Changeovers:
    def __init__(self, context: CommandContext, config_file: Path) -> None:
        self._context, self._daemon = context, context.daemon
        self._config_file = config_file.absolute()

    def audit_start(self) -> None:
        """Before the loop runs. Whatever differs from the last run was edited by hand meanwhile."""
        daemon = self._daemon
        daemon.audit(DAEMON, "daemon_started")
        if daemon.facts:
            file = self._config_file.stat()
            saved = datetime.fromtimestamp(file.st_mtime, UTC).isoformat(timespec="seconds")
            why = f"Found at start-up. {self._config_file} is {user_name(file.st_uid)}'s, saved at {saved}."
            self._audit_station("unknown", "edited_by_hand", why)
        else:
            self._audit_station(DAEMON, "first_settings", "")

    def list_recipes(self, caller: Caller) -> dict[str, Any]:
        station = self._daemon.line.station
        folder = station.config.recipes or (station.config.recipe or station.recipe_path).parent
        names = sorted(path.parent.name for path in folder.glob(f"[!.]*/{MANIFEST}"))
        return {"folder": str(folder), "recipes": names, "in_use": station.recipe_path.name}

    def use_recipe(self, caller: Caller, name: str, reason: str) -> dict[str, Any]:
        self._context.check_technician(caller, reason)
        with self._context.changing():
            self._context.check_between_batches()
            known = self.list_recipes(caller)
            if name not in known["recipes"]:
                raise BadInput(
                    f"{known['folder']} has no recipe {name}. Choose from: {', '.join(known['recipes'])}."
                )
            path = Path(known["folder"]) / name
            station = replace(self._daemon.line.station, recipe_path=path, recipe=load_recipe(path))
            check_recipe_fits(station)
            return self._change_station(station, caller, "recipe_changed", reason)

    def reload(self, caller: Caller, reason: str) -> dict[str, Any]:
        self._context.check_technician(caller, reason)
        with self._context.changing():
            try:
                self._context.check_not_lent()
                return self.load_again(caller, "settings_changed", reason)
            except (PillgateError, OSError) as error:
                log.error("reload_refused", cause=str(error))
                kind = type(error) if isinstance(error, CheckFailed) else BadInput
                raise kind(f"{error} The daemon keeps its old configuration.") from None

    def load_again(
        self, caller: Caller, action: str, reason: str, *, any_recipe: bool = False
    ) -> dict[str, Any]:
        daemon = self._daemon
        station = load_station(self._config_file, any_recipe=any_recipe)
        for key in differences(daemon.facts, station.facts)[1]:
            if not daemon.is_lent:  # a loan began between batches, and lets none start
                self._context.check_between_batches()
            if key.startswith(NEED_A_RESTART):
                raise BadInput(f"{key} cannot be changed while the daemon runs. Restart it.")
        changes = self._change_station(station, caller, action, reason)
        daemon.calibration_refusal = None
        return changes

    def _change_station(self, station: Station, caller: Caller, action: str, reason: str) -> dict[str, Any]:
        daemon = self._daemon
        old, new = differences(daemon.facts, station.facts)
        if new:
            station.budget().check()
            with self._context.holding():
                daemon.call(lambda: daemon.try_station(station)).result()
                daemon.call(lambda: self._audit_station(caller.name, action, reason))
                if "recipe.id" in new:
                    daemon.call(lambda: self._end_score_drift(caller))
        return {"old": old, "new": new, "caution": station.caution}

    def _end_score_drift(self, caller: Caller) -> None:
        """It was measured against the old recipe."""
        if may_end(Alarm.SCORE_DRIFT, self._context.role_of(caller)):
            self._daemon.line.forget_drift(Alarm.SCORE_DRIFT)

    def _audit_station(self, who: str, action: str, why: str) -> None:
        daemon = self._daemon
        facts = daemon.line.station.facts
        (old, new), daemon.facts = differences(daemon.facts, facts), facts
        if new:
            daemon.audit(who, action, old if action != "first_settings" else None, new, why, station=facts)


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
