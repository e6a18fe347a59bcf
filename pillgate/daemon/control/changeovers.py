"""Changes of recipe, settings and calibration, and the lease of the devices to `calibrate`."""

import secrets
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from pillgate.calibration.store import read_calibration
from pillgate.core.alarms import DRIFTS, Alarm
from pillgate.core.errors import BadInput, CheckFailed, PillgateError
from pillgate.core.time import HostTime
from pillgate.daemon.control.context import CommandContext
from pillgate.daemon.control.server import Caller, Report, explain, user_name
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
        self._context.audit(DAEMON, "daemon_started")
        if self._daemon.facts:
            file = self._config_file.stat()
            saved = datetime.fromtimestamp(file.st_mtime, UTC).isoformat(timespec="seconds")
            why = f"Found at start-up. {self._config_file} is {user_name(file.st_uid)}'s, saved at {saved}."
            self._audit_station("unknown", "edited_by_hand", why)
        else:
            self._audit_station(DAEMON, "first_settings", "")

    async def list_recipes(self, caller: Caller) -> Report:
        station = self._context.station
        folder = station.config.recipes or (station.config.recipe or station.recipe_path).parent
        manifests = await self._context.in_thread(lambda: list(folder.glob(f"[!.]*/{MANIFEST}")))
        names = sorted(path.parent.name for path in manifests)
        return {"folder": str(folder), "recipes": names, "in_use": station.recipe_path.name}

    async def use_recipe(self, caller: Caller, name: str, reason: str) -> Report:
        context = self._context
        context.check_technician(caller, reason)
        async with context.changing():
            context.check_between_batches()
            known = await self.list_recipes(caller)
            if name not in known["recipes"]:
                choices = ", ".join(known["recipes"])
                raise BadInput(f"{known['folder']} has no recipe {name}. Choose from: {choices}.")
            path = Path(known["folder"]) / name
            recipe = await context.in_thread(lambda: load_recipe(path))
            station = replace(context.station, recipe_path=path, recipe=recipe)
            check_recipe_fits(station)
            return await self._change_station(station, caller, "recipe_changed", reason)

    async def reload(self, caller: Caller, reason: str) -> Report:
        self._context.check_technician(caller, reason)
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
            station.budget().check()
            async with self._context.holding():
                await self._try_station(station)
                self._audit_station(caller.name, action, reason)
                # That drift was measured against the old recipe.
                if "recipe.id" in new and may_end(Alarm.SCORE_DRIFT, self._context.role_of(caller)):
                    self._daemon.pipeline.drift.faults.discard(Alarm.SCORE_DRIFT)
        return {"old": old, "new": new, "caution": station.caution}

    async def _try_station(self, station: Station) -> None:
        """If it fails to start, the old one comes back."""
        daemon, old = self._daemon, self._context.station
        daemon.is_on_trial = True
        try:
            daemon.reopen(station, waits_for_plc=station.config.plc == old.config.plc)
            await self._context.until(daemon.pipeline.has_started)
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


@dataclass
class _Lease:
    caller: Caller
    reason: str
    renewed: HostTime
    token: str = field(default_factory=secrets.token_hex)
    disproved: Sequence[Alarm] = ()
    is_over: bool = False


class DeviceLeases:
    """Lends the camera and the PLC's link to `calibrate`, and takes them back whatever becomes of it."""

    def __init__(self, context: CommandContext, changeovers: Changeovers) -> None:
        self._context, self._daemon, self._changeovers = context, context.daemon, changeovers
        self._lease: _Lease | None = None
        self._end: Future[Report] = Future()

    async def borrow_camera(self, caller: Caller, reason: str) -> Report:
        context, daemon = self._context, self._daemon
        context.check_technician(caller, reason)
        async with context.changing():
            context.check_between_batches()
            if context.now() < context.production.captures_until:
                raise BadInput("Tablets are being captured. Wait for that to end.")
            async with context.holding():
                self._lease = lease = _Lease(caller, reason, context.now())
                self._end = daemon.tasks.submit(self._see_out(lease))
                context.production.is_lent = True
                daemon.update_hold()
                daemon.pipeline.close()  # with no heartbeat, the PLC is not ready
                daemon.health.rest()
                context.audit(caller.name, "camera_lent", why=reason)
        lease.renewed = context.now()
        return {"token": lease.token}

    async def keep_camera(self, caller: Caller, token: str) -> Report:
        self._current(token).renewed = self._context.now()
        return {}

    async def return_camera(self, caller: Caller, token: str, disproved: Sequence[Alarm] = ()) -> Report:
        """`disproved` are the drifts that were measured meanwhile, and found within their limits."""
        lease, end = self._current(token), self._end
        lease.is_over, lease.disproved = True, disproved
        await self._context.until(end.done)
        return end.result()

    def _current(self, token: str) -> _Lease:
        if self._lease is None or self._lease.token != token or self._lease.is_over:
            raise CheckFailed("The daemon has taken its camera back. Calibrate again.")
        return self._lease

    async def _see_out(self, lease: _Lease) -> Report:
        context, daemon = self._context, self._daemon
        await context.until(lambda: lease.is_over or context.now() - lease.renewed > LEASE_S)
        who, why = (
            (lease.caller.name, lease.reason) if lease.is_over else (DAEMON, "`calibrate` fell silent.")
        )
        lease.is_over = True
        refusal: str | None = "The daemon failed while it read it."
        async with context.alone():  # and even if the records are down
            try:
                ended = sorted(
                    one for one in lease.disproved if one in DRIFTS and one in daemon.health.alarms
                )
                context.audit(who, "camera_taken_back", new={"disproved": ended} if ended else None, why=why)
                daemon.health.interlocks.disprove(ended)
                refusal = await self._adopt_calibration(lease)
            finally:
                context.production.calibration_refusal, context.production.is_lent = refusal, False
            if daemon.pipeline.is_closed:
                daemon.reopen(context.station)
            daemon.publish_status()
        return {"calibration": context.station.calibration.id, "trouble": refusal or context.station.misfit}

    async def _adopt_calibration(self, lease: _Lease) -> str | None:
        """Why not. The old one describes light that may be gone, so nothing then passes under it."""
        station = self._context.station
        try:
            active = await self._context.in_thread(lambda: read_calibration(station.config.calibration).id)
            if active != station.calibration.id:
                await self._changeovers.load_again(
                    lease.caller, "calibration_changed", lease.reason, any_recipe=True
                )
        except (PillgateError, OSError) as error:
            log.error("calibration_refused", cause=explain(error))
            return explain(error)
        return None
