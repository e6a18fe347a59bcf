"""Changes of recipe, settings and calibration on a running line."""

from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from pillgate.core.alarms import Alarm
from pillgate.core.errors import BadInput, CheckFailed, PillgateError
from pillgate.core.files import DRAFTS
from pillgate.core.roles import Subject, user_name
from pillgate.daemon.accounts.subjects import (
    find_recipe,
    glance_at_recipe,
    known_recipes,
    recipes_folder,
)
from pillgate.daemon.control.context import CommandContext
from pillgate.daemon.control.server import Caller, Report, require_reason
from pillgate.daemon.logs import log
from pillgate.daemon.station import Station, check_recipe_fits, differences, load_station
from pillgate.daemon.traceability import keep_copies
from pillgate.inference.provenance import describe
from pillgate.inference.recipe import load_recipe
from pillgate.records.writer import DAEMON
from pillgate.tracking.holds import may_end

NEED_A_RESTART = "control_socket", "log_level", "records.path", "records.picture_quota_mb", "page."


class Changeovers:
    def __init__(self, context: CommandContext, config_file: Path) -> None:
        self._context, self._daemon = context, context.daemon
        self._config_file = config_file.absolute()

    def audit_start(self) -> None:
        """Before the loop runs. Whatever differs from the last run was edited by hand meanwhile."""
        self._context.audit(DAEMON, "daemon_started")
        if self._daemon.facts:
            file = self._config_file.stat()
            saved = datetime.fromtimestamp(file.st_mtime, UTC).isoformat(timespec="seconds")
            why = f"Found at start-up. {self._config_file} is {user_name(file.st_uid)}'s, saved at {saved}."
            self._audit_station("unknown", "edited_by_hand", why)
        else:
            self._audit_station(DAEMON, "first_settings", "")

    def list_recipes(self, caller: Caller) -> Report:
        station, register = self._context.station, self._daemon.register
        known = known_recipes(station.config)
        signed = [one for one in register.signatures if one.subject == Subject.RECIPE]

        def described(path: Path) -> Report:
            recipe = glance_at_recipe(path)
            approval = register.approval(recipe.name, recipe.hash)
            return {
                "name": recipe.name,
                "path": str(path),
                "id": recipe.hash[:12] or None,
                "hash": recipe.hash or None,
                "is_draft": path.parent == station.config.records.path / DRAFTS,
                **describe(recipe.provenance),
                "approval": asdict(approval) if approval else None,
                "signatures": [asdict(one) for one in signed if one.hash == recipe.hash],
                "trouble": recipe.fault,
            }

        return {
            "folder": str(recipes_folder(station.config)),
            "recipes": list(known),
            "in_use": station.recipe_path.name,
            "requires_approval": station.config.require_approval,
            "details": list(map(described, known.values())),
        }

    async def use_recipe(self, caller: Caller, name: str, reason: str) -> Report:
        context = self._context
        require_reason(reason)
        async with context.changing():
            context.check_between_batches()
            path = await context.in_thread(partial(find_recipe, context.station.config, name))
            recipe = await context.in_thread(lambda: load_recipe(path))
            station = replace(context.station, recipe_path=path, recipe=recipe)
            check_recipe_fits(station)
            return await self._change_station(station, caller, "recipe_changed", reason)

    async def reload(self, caller: Caller, reason: str) -> Report:
        require_reason(reason)
        async with self._context.changing():
            try:
                self._context.check_not_lent()
                return await self.load_again(caller, "settings_changed", reason)
            except (PillgateError, OSError) as error:
                log.error("reload_refused", cause=str(error))
                kind = type(error) if isinstance(error, CheckFailed) else BadInput
                raise kind(f"{error} The daemon keeps its old configuration.") from None

    async def load_again(
        self, caller: Caller, action: str, reason: str, *, any_recipe: bool = False
    ) -> Report:
        context = self._context
        station = await context.in_thread(lambda: load_station(self._config_file, any_recipe=any_recipe))
        facts = await context.in_thread(lambda: station.facts)  # it hashes the calibration
        for key in differences(self._daemon.facts, facts)[1]:
            if not context.production.is_lent:  # a lease began between batches, and lets none start
                context.check_between_batches()
            if key.startswith(NEED_A_RESTART):
                raise BadInput(f"{key} cannot be changed while the daemon runs. Restart it.")
        changes = await self._change_station(station, caller, action, reason)
        context.production.calibration_refusal = None
        return changes

    async def _change_station(self, station: Station, caller: Caller, action: str, reason: str) -> Report:
        old, new = differences(self._daemon.facts, station.facts)
        if new:
            station.check_budgets()
            self._check_approved(station)
            await self._context.in_thread(lambda: keep_copies(station))
            async with self._context.holding():
                await self._try_station(station)
                self._audit_station(caller.name, action, reason)
                # That drift was measured against the old recipe.
                if "recipe.id" in new and may_end(Alarm.SCORE_DRIFT, caller.role):
                    self._daemon.pipeline.forget_drift(Alarm.SCORE_DRIFT)
        return {"old": old, "new": new, "caution": station.caution}

    def _check_approved(self, station: Station) -> None:
        """A station that waits for its recipe's approval may still be calibrated and set up."""
        register, old = self._daemon.register, self._context.station
        is_same = (old.recipe_path, old.recipe.id) == (station.recipe_path, station.recipe.id)
        if not register.may_run(station) and (register.may_run(old) or not is_same):
            register.check_sound()
            raise BadInput(
                f"The recipe {station.recipe_path.name} ({station.recipe.id}) is not approved, and this "
                "station requires that. Ask QA to approve it first."
            )

    async def _try_station(self, station: Station) -> None:
        """If it fails to start, the old one comes back."""
        daemon, old = self._daemon, self._context.station
        daemon.is_on_trial = True
        try:
            daemon.reopen(station, waits_for_plc=station.config.plc == old.config.plc)
            await self._context.until(daemon.pipeline.has_started)
            daemon.station = station
        except Exception:
            daemon.reopen(old)
            raise
        finally:
            daemon.is_on_trial = False

    def _audit_station(self, who: str, action: str, why: str) -> None:
        facts = self._context.station.facts
        old, new = differences(self._daemon.facts, facts)
        if new:
            self._context.audit(who, action, old if self._daemon.facts else None, new, why, station=facts)
        self._daemon.facts = facts
