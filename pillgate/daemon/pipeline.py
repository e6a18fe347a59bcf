"""The timed path for one station's settings: camera, detector and PLC. A change of them makes a new Line."""

import select
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from time import sleep
from typing import Any

from pillgate.acquisition.camera import CameraUnavailable
from pillgate.calibration.drift import DriftWatch, light_limits
from pillgate.core.alarms import Alarm, Role
from pillgate.core.clock import now
from pillgate.core.position import EncoderHistory
from pillgate.core.time import LONG_AGO
from pillgate.core.verdicts import Reason
from pillgate.daemon.budget import cycle_timing, gate_timing
from pillgate.daemon.devices import open_link, scene_of
from pillgate.daemon.ipc.camera_client import CameraClient
from pillgate.daemon.ipc.pool import start_stages
from pillgate.daemon.ipc.supervisor import Worker
from pillgate.daemon.ledger import Ledger
from pillgate.daemon.station import Station
from pillgate.daemon.status import PLC_LATCHES, Health, Vitals
from pillgate.daemon.workers.acquisition import AcquirerJob
from pillgate.inference.choice import Choice
from pillgate.inference.recipe import SampleKind
from pillgate.plc.client import PlcClient
from pillgate.plc.protocol import PlcCounters, ProtocolSession, State
from pillgate.plc.reference.controller import HEARTBEAT_TIMEOUT_S
from pillgate.records.entries import Setup
from pillgate.tracking.belt import BeltTracker
from pillgate.tracking.indexed import IndexedTracker
from pillgate.tracking.scheduler import AnyTracker
from pillgate.tracking.sorting import SortingRound

LONGEST_WAIT_S = 0.004
LIGHT_STALE_S = 5.0
SETTLING_S = 2 * HEARTBEAT_TIMEOUT_S  # until the PLC has dropped its passes, and said so


class Pipeline:
    def __init__(
        self,
        station: Station,
        ledger: Ledger,
        health: Health,
        counters: PlcCounters,
        ring: int,
        *,
        waits_for_plc: bool,
    ) -> None:
        config = station.config
        self.station, self._ledger, self._health = station, ledger, health
        self._tracker, stale_s = _tracker_for(station, ledger)
        self._link = open_link(config, waits=waits_for_plc)
        session = ProtocolSession(config.plc.mm_per_count, counters)
        latched = State(sum(flag for alarm, flag in PLC_LATCHES.items() if alarm in health.alarms))
        self.plc_client = PlcClient(
            self._link, session, self._tracker, ledger, config.belt.max_defects_in_a_row, latched
        )
        self._last_free, self._ids = LONG_AGO, (station.recipe.id, station.calibration.id)

        self._stack = stack = ExitStack()
        stack.callback(self._link.port.close)
        scene = scene_of(config, station.calibration)
        light = light_limits(config.limits, scene.flat, scene.min_contrast)
        reference = station.recipe.reference
        good = reference.of(SampleKind.GOOD)
        self._drift = DriftWatch(
            config.limits, light, reference.crops[good], reference.stage1_scores[good], health.alarms
        )
        self._light_read = now()
        self._misfit = {Alarm.RECIPE_MISFIT: station.misfit} if station.misfit else {}
        self.is_closed, ledger.note_good_score = False, self._drift.note_score
        job = AcquirerJob(
            config, station.calibration, station.recipe.product, station.lanes, stale_s, light[1]
        )
        acquirer = Worker("pillgate.daemon.workers.acquisition", job, ring)
        self._acquisition = CameraClient(stack.enter_context(closing(acquirer)), self._tracker)
        self._tracker.band = station.band
        self._stages = start_stages(station.recipe, config.inference, self._tracker, ring, stack)
        health.start_over(now())
        ledger.pass_sample = config.records.pass_sample
        self._name_setup()

    @property
    def _engine(self) -> str | None:
        """None until every stage has proved itself."""
        names = [stage.engine for stage in self._stages]
        return " + ".join(filter(None, names)) if all(names) else None

    @property
    def choices(self) -> list[Choice | None]:
        return [stage.choice for stage in self._stages]

    @property
    def warnings(self) -> set[Alarm]:
        has_lost_verifier = self._engine and any(not stage.is_ready for stage in self._stages[1:])
        return (
            self._drift.warnings
            | self._acquisition.warnings
            | ({Alarm.VERIFIER_DOWN} if has_lost_verifier else set())
        )

    @property
    def sorting(self) -> SortingRound | None:
        return self._tracker.sorting

    @sorting.setter
    def sorting(self, sorting: SortingRound | None) -> None:
        self.reject_undecided()
        self._tracker.sorting = sorting

    def listen(self) -> None:
        """To the PLC, the camera and the engines."""
        for reading in self.plc_client.listen(now()):
            if self.station.config.camera.overlaps:
                self._acquisition.child.send(reading)
        self._acquisition.step(now())
        while self._acquisition.readings:
            read = self._acquisition.readings.pop(0)
            self._drift.note(read.light, read.edge_widths)
            self._light_read = now()
        if now() - self._light_read > LIGHT_STALE_S and self.station.config.is_indexed:
            self._drift.forget_light()
        for stage in self._stages:
            stage.step(now())
        self._name_setup()

    def speak(self, alarms: Mapping[Alarm, str]) -> None:
        """Sends the PLC its verdicts, and a heartbeat unless one of these or of its own alarms stands."""
        if self.plc_client.is_acknowledged:
            self.plc_client.is_acknowledged = False
            self._health.interlocks.end(PLC_LATCHES, Role.OPERATOR)
        self._health.assess(self._vitals(alarms), now())
        if self.sorting and (latched := sorted(PLC_LATCHES.keys() & self._health.alarms.keys())):
            self.sorting.spoil(f"The alarm {latched[0]} was raised.")
        held = self._ledger.held
        is_free = not held or (held is Reason.SORTING_TEST and self.sorting is not None)
        if is_free:
            self._last_free = now()
        self.plc_client.speak(now(), healthy=is_free and not self._health.alarms)

    def forget_drift(self, alarm: Alarm) -> None:
        self._drift.faults.discard(alarm)

    def wait(self, others: Iterable[int | None]) -> None:
        children = self._acquisition.child, *(stage.child for stage in self._stages)
        sources = self._link.port.fileno(), *(child.fileno() for child in children), *others
        wait_s = min(LONGEST_WAIT_S, max(0, self._link.due - now()))
        select.select([source for source in sources if source is not None], [], [], wait_s)

    def is_settled(self) -> bool:
        """It has been held for so long that no pass is left on either end."""
        return now() - self._last_free > SETTLING_S and not self.plc_client.is_waiting

    def has_started(self) -> bool:
        """Its engine has proved itself, and its camera has taken the settings or is not there to ask."""
        error = self._acquisition.error
        if error and not isinstance(error, CameraUnavailable):
            raise error
        return bool(self._engine and (error or self._acquisition.camera_answered > LONG_AGO))

    def reject_undecided(self) -> None:
        self._tracker.reject_all(Reason.NOT_READY)

    def close(self) -> None:
        """Settles every tablet. The heartbeat ends here, and the PLC goes back to ejecting."""
        if self.is_closed:
            return
        self.is_closed = True
        with self._stack:
            self._tracker.reject_all(Reason.NOT_READY if self._ledger.held else Reason.STOPPED)
            while self.plc_client.is_waiting:
                sleep(LONGEST_WAIT_S)
                self.plc_client.listen(now())
                self.plc_client.speak(now(), healthy=False)  # a Modbus PLC acknowledges in the next exchange
            self._tracker.close()

    def _name_setup(self) -> None:
        self._ledger.setup = Setup(*self._ids, self._engine or "none", self.station.config.camera.mm_per_px)

    def _vitals(self, alarms: Mapping[Alarm, str]) -> Vitals:
        own = self._tracker.alarms(now())
        if self._acquisition.alarms or self._drift.faults & {Alarm.LIGHT_DRIFT, Alarm.COLOUR_DRIFT}:
            own.discard(Alarm.FRAMES_OVERDUE)  # these say why no frame is usable
        return Vitals(
            self._acquisition.camera_answered,
            self._stages[0].answered if self._engine else LONG_AGO,
            self.plc_client.heard,
            self.plc_client.belt_misbehaved,
            {
                **dict.fromkeys(own | self._acquisition.alarms | self._drift.faults, ""),
                **self._misfit,
                **alarms,
            },
            self.plc_client.state,
        )

    def status(self) -> dict[str, Any]:
        drift = self._drift.status()
        has_sight = self._acquisition.camera_answered > LONG_AGO and not self.is_closed
        return {
            "recipe": self._ledger.setup.recipe,
            "recipe_name": self.station.recipe_path.name,
            "calibration": self._ledger.setup.calibration,
            "scan": self.station.config.camera.scan.value,
            "engine": self._engine,
            "ms_per_crop": [round(1000 * stage.seconds_per_crop, 2) for stage in self._stages],
            "belt_speed_mm_s": round(self._tracker.speed_mm_s),
            "light_drift": drift["light"]["drift"] if has_sight else None,
            "drift": drift,
            "lost_frames": dict(self._acquisition.lost_frames),
            "plc": {"errors": self._link.errors, "last_error": self._link.last_error},
            "pids": {
                "acquisition": self._acquisition.child.pid,
                **dict(
                    zip(("inference", "verifier"), (stage.child.pid for stage in self._stages), strict=False)
                ),
            },
        }


def _tracker_for(station: Station, ledger: Ledger) -> tuple[AnyTracker, float]:
    """With the age at which a frame is of no more use to it."""
    config = station.config
    if config.is_indexed:
        indexed = IndexedTracker(cycle_timing(config), ledger, config.belt.lanes, station.px_per_lane)
        return indexed, config.belt.cycle_ms / 1000
    timing = gate_timing(config, station.calibration.camera.height)
    track = EncoderHistory(config.belt.max_speed_mm_s, config.plc.mm_per_count)
    tracker = BeltTracker(timing, track, ledger, config.camera.mm_per_px, station.px_per_lane)
    return tracker, timing.distance_mm / config.belt.max_speed_mm_s
