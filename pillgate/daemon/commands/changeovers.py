"""Changes of recipe and settings, and their entries in the audit trail."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pillgate.core.alarms import Alarm
from pillgate.core.errors import BadInput, CheckFailed, PillgateError
from pillgate.daemon.callers import Caller, user_name
from pillgate.daemon.commands.desk import CommandContext
from pillgate.daemon.interlocks import may_end
from pillgate.daemon.logs import log
from pillgate.daemon.station import Station, check_recipe_fits, differences, load_station
from pillgate.inference.recipe import MANIFEST, load_recipe
from pillgate.records.writer import DAEMON

NEED_A_RESTART = "control_socket", "log_level", "records.path", "records.picture_quota_mb", "page."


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
