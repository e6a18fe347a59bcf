"""Lends the cameras and the PLC's link to `calibrate`, and takes them back whatever becomes of it."""

import secrets
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from pillgate.calibration.store import read_calibration
from pillgate.core.alarms import DRIFTS, Alarm
from pillgate.core.errors import BadInput, CheckFailed, PillgateError
from pillgate.core.time import HostTime
from pillgate.daemon.control.changeovers import Changeovers
from pillgate.daemon.control.context import CommandContext
from pillgate.daemon.control.server import Caller, Report, explain, require_reason
from pillgate.daemon.logs import log
from pillgate.records.writer import DAEMON

LEASE_S = 4.0


@dataclass
class _Lease:
    caller: Caller
    reason: str
    renewed: HostTime
    drifting: Mapping[str, set[Alarm]]  # by camera, as it began
    token: str = field(default_factory=secrets.token_hex)
    disproved: Mapping[str, Sequence[Alarm]] = field(default_factory=dict)
    is_over: bool = False


class DeviceLeases:
    def __init__(self, context: CommandContext, changeovers: Changeovers) -> None:
        self._context, self._daemon, self._changeovers = context, context.daemon, changeovers
        self._lease: _Lease | None = None
        self._end: Future[Report] = Future()

    async def borrow_camera(self, caller: Caller, reason: str) -> Report:
        context, daemon = self._context, self._daemon
        require_reason(reason)
        async with context.changing():
            context.check_between_batches()
            if context.now() < context.production.captures_until:
                raise BadInput("Tablets are being captured. Wait for that to end.")
            async with context.holding():
                drifting = {one.viewpoint.name: set(one.drift.faults) for one in daemon.pipeline.cameras}
                self._lease = lease = _Lease(caller, reason, context.now(), drifting)
                self._end = daemon.tasks.submit(self._see_out(lease))
                context.production.is_lent = True
                daemon.update_hold()
                daemon.pipeline.close()  # with no heartbeat, the PLC is not ready
                lease.renewed = context.now()
                daemon.health.rest()
                context.audit(caller.name, "camera_lent", why=reason)
        lease.renewed = context.now()
        return {"token": lease.token}

    async def keep_camera(self, caller: Caller, token: str) -> Report:
        self._current(token).renewed = self._context.now()
        return {}

    async def return_camera(
        self, caller: Caller, token: str, disproved: Mapping[str, Sequence[Alarm]] | None = None
    ) -> Report:
        """`disproved` has, by camera, the drifts that were measured and found within their limits."""
        lease, end = self._current(token), self._end
        lease.is_over, lease.disproved = True, disproved or {}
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
                ended = sorted(one for one in DRIFTS if self._is_disproved(one, lease))
                context.audit(who, "camera_taken_back", new={"disproved": ended} if ended else None, why=why)
                daemon.health.interlocks.disprove(ended)
                refusal = await self._adopt_calibration(lease)
            finally:
                context.production.calibration_refusal, context.production.is_lent = refusal, False
            if daemon.pipeline.is_closed:
                daemon.reopen(context.station)
            daemon.publish_status()
        return {"calibration": context.station.calibration_id, "trouble": refusal or context.station.misfit}

    def _is_disproved(self, drift: Alarm, lease: _Lease) -> bool:
        """Only by measuring every camera that may have it."""
        cameras = [name for name, drifts in lease.drifting.items() if drift in drifts] or list(lease.drifting)
        is_measured = all(drift in lease.disproved.get(camera, ()) for camera in cameras)
        return is_measured and drift in self._daemon.health.alarms

    async def _adopt_calibration(self, lease: _Lease) -> str | None:
        """Why not. The old one describes light that may be gone, so nothing then passes under it."""
        cameras = self._context.station.cameras

        def has_changed() -> bool:
            return any(read_calibration(one.config.calibration).id != one.calibration.id for one in cameras)

        try:
            if await self._context.in_thread(has_changed):
                await self._changeovers.load_again(
                    lease.caller, "calibration_changed", lease.reason, any_recipe=True
                )
        except (PillgateError, OSError) as error:
            log.error("calibration_refused", cause=explain(error))
            return explain(error)
        return None
