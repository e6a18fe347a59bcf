"""The timed path for a station's settings: cameras, tracker, workers and PLC. New settings get a new one."""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from pillgate.acquisition.camera import CameraUnavailable
from pillgate.config.model import Config
from pillgate.core.alarms import Alarm, Role
from pillgate.core.errors import PillgateError
from pillgate.core.time import LONG_AGO
from pillgate.core.verdicts import Reason
from pillgate.daemon.budget import cycle_timing, gate_timing
from pillgate.daemon.health import Health
from pillgate.daemon.ipc.camera_watch import CameraWatch, naming_cameras
from pillgate.daemon.ipc.messages import CounterRead
from pillgate.daemon.ipc.pool import CameraJob, InspectionJob, start_pools
from pillgate.daemon.ipc.supervisor import Host
from pillgate.daemon.lateness import LateTrace
from pillgate.daemon.ledger import VERDICTS, Ledger
from pillgate.daemon.station import Station
from pillgate.inference.choice import Choice
from pillgate.plc.client import Heard, PlcClient
from pillgate.plc.links.base import Link
from pillgate.plc.links.diagnosis import as_sentence
from pillgate.plc.protocol import LATCH_FLAGS, PlcCounters, ProtocolSession, State
from pillgate.plc.reference.controller import HEARTBEAT_TIMEOUT_S
from pillgate.records.batches import count_key
from pillgate.records.entries import Setup
from pillgate.tracking.belt import BeltTracker
from pillgate.tracking.holds import Production
from pillgate.tracking.indexed import IndexedTracker
from pillgate.tracking.part import Moved, Outcome, UnseenBelt, UnseenCycles
from pillgate.tracking.scheduler import AnyTracker
from pillgate.tracking.sorting import SortingRound
from pillgate.tracking.windows import SentWindow

LONGEST_WAIT_S = 0.02  # the link's replies, which set the loop's pace, come sooner
INFERENCE_SILENCE_S = 1.0
PLC_SILENCE_S = 0.25
SETTLING_S = 2 * HEARTBEAT_TIMEOUT_S  # until the PLC has dropped its passes, and said so
PLC_LATCHES = {Alarm[str(flag.name)]: flag for flag in LATCH_FLAGS}


@dataclass(frozen=True)
class Shared:
    """What outlives a pipeline."""

    host: Host
    ledger: Ledger
    health: Health
    production: Production
    counters: PlcCounters
    ring: int
    frame_histories: list[int]  # by camera


class News(NamedTuple):
    """Which parts may have something to say."""

    plc: bool
    camera: bool


class Pipeline:
    def __init__(self, station: Station, link: Link, shared: Shared) -> None:
        config, recipe, alarms = station.config, station.recipe, shared.health.alarms
        self.station, self._shared, self._now = station, shared, shared.host.now
        self.hold: Reason | None = None
        self.is_closed = self._is_passing = False
        self._last_free = LONG_AGO
        self._opened = self._now()
        self._ids = recipe.id, station.calibration_id
        self.lateness = LateTrace()
        self.tracker = _tracker_for(station)

        latched = State(sum(flag for alarm, flag in PLC_LATCHES.items() if alarm in alarms))
        self.plc = PlcClient[SentWindow](
            link, ProtocolSession(config.plc.mm_per_count, shared.counters), latched
        )
        self.cameras = [
            CameraWatch(
                one, self.tracker, shared.host, alarms, shared.ring, shared.frame_histories[one.number]
            )
            for one in station.cameras
        ]
        inspection = InspectionJob(recipe, tuple(_camera_job(one.config) for one in station.cameras))
        self._pools = start_pools(shared.host, inspection, config.inference, self.tracker, shared.ring)
        shared.health.start_over(self._now())

    def forget_drift(self, alarm: Alarm) -> None:
        for camera in self.cameras:
            camera.drift.faults.discard(alarm)

    def hear_plc(self) -> None:
        """Where the belt is, and which passes the PLC has taken."""
        for heard in self.plc.listen(self._now()):
            self._take_answer(heard)
        self.tracker.confirm(self.plc.give_up(self._now()), taken=None)

    def _take_answer(self, heard: Heard[SentWindow]) -> None:
        answer, health = heard.answer, self._shared.health
        # A link may be slow to give its first answer, and no span records the belt before that.
        # After a restart within a batch, even a moment of it may hold tablets.
        is_first, silence_s = math.isinf(heard.silence_s), min(heard.silence_s, self._now() - self._opened)
        is_news = not is_first or silence_s > PLC_SILENCE_S or self._shared.production.batch is not None
        if answer.restarted and is_news:
            self._shared.ledger.note("warning", "uncounted_belt", seconds=round(silence_s, 3))
        self.tracker.learn_plc(answer)
        self.tracker.confirm(heard.passes, taken=State.TAKEN in answer.state)
        if heard.has_cleared_latches:
            health.interlocks.end(PLC_LATCHES, Role.OPERATOR)
            health.defect_run.length = health.defect_run.longest = 0
        if heard.is_pressed:
            self._acknowledge_for_plc()
        # Off its speed, a belt with no encoder is nowhere that the PLC's clock can tell.
        is_void = answer.restarted or State.AT_SPEED not in answer.state
        self.tracker.follow_counter(heard.read, answer.position_mm, restarted=is_void)
        if sorting := self.tracker.sorting:
            sorting.follow(self._shared.counters.totals, answer.position_mm, restarted=is_void)
        for camera in self.cameras:
            if camera.viewpoint.config.camera.overlaps:
                camera.process.send(CounterRead(heard.read, answer.position_mm))

    def _acknowledge_for_plc(self) -> None:
        """The PLC clears nothing by itself, so that a press gets its entry in the audit trail."""
        if latched := sorted(alarm.value for alarm, flag in PLC_LATCHES.items() if flag in self.plc.state):
            self._shared.ledger.audit("the PLC's acknowledge input", "alarms_acknowledged", latched)
            self.plc.acknowledge(self._now())

    def hear_cameras(self) -> None:
        """Their detections go to the tracker."""
        for camera in self.cameras:
            camera.hear(self._now())
            if camera.client.lag_s is not None:
                self.lateness.note_frame(camera.client.lag_s)

    def inspect(self) -> None:
        """The workers' results go to the tracker, and its jobs to them."""
        for pool in self._pools:
            for result in pool.step(self._now()):
                self.cameras[result.camera].note_result(result)

    def book(self) -> None:
        """Puts what the tracker has decided on record."""
        if not (outcomes := self.tracker.take_outcomes()):
            return
        config, shared, setup = self.station.config, self._shared, self.setup
        for outcome in outcomes:
            shared.ledger.book(outcome, setup, shared.production.challenge, config.records.pass_sample)
            if shared.production.challenge is None:
                self._watch(outcome)
        if shared.health.defect_run.longest >= config.belt.max_defects_in_a_row:
            self.plc.latch_defect_run()

    def _watch(self, outcome: Outcome) -> None:
        """For drift, a run of defects, and a line that passes nothing."""
        health, means_to_pass = self._shared.health, self._is_passing and not self.hold
        if isinstance(outcome, UnseenBelt | UnseenCycles) and means_to_pass:
            health.yield_watch.note_unseen(self._now())
        if isinstance(outcome, Moved) and outcome.state in VERDICTS:
            part = outcome.part
            health.defect_run.note(part, is_passing=self._is_passing)
            self.lateness.note_verdict(part)
            for view in part.views:
                if view.scores and view.score is not None and view.score <= 1:
                    self.cameras[view.camera].drift.note_score(view.scores.stage1)
            if means_to_pass:
                health.yield_watch.note_tablet(count_key(VERDICTS[outcome.state], part.reason, None))

    def alarms(self) -> dict[Alarm, str]:
        """Those whose cause is there now."""
        time, state, stage1 = self._now(), self.plc.state, self._pools[0]
        answered = stage1.answered if self.engine and not stage1.is_distrusted(time) else LONG_AGO
        found = naming_cameras({camera: camera.alarms(time) for camera in self.cameras})
        found |= dict.fromkeys(_alarms_in(state), "")
        if time - answered > INFERENCE_SILENCE_S:
            found[Alarm.INFERENCE_DOWN] = ""
        if time - self.plc.heard > PLC_SILENCE_S:
            cause = self.plc.link.last_error or "check its cable, its program and the plc settings"
            found[Alarm.PLC_LOST] = as_sentence(cause)
        if self.station.misfit:
            found[Alarm.RECIPE_MISFIT] = self.station.misfit
        return found

    def send_verdicts(self, alarms: Mapping[Alarm, str]) -> None:
        """With a heartbeat and passes, unless an alarm or a hold stands."""
        time, sorting = self._now(), self.tracker.sorting
        if sorting and (latched := sorted(PLC_LATCHES.keys() & alarms.keys())):
            sorting.spoil(f"The alarm {latched[0]} was raised.")
        is_free = self.hold is None or (self.hold is Reason.SORTING_TEST and sorting is not None)
        if is_free:
            self._last_free = time
        self._speak(healthy=is_free and not alarms)

    def _speak(self, *, healthy: bool) -> None:
        if not self.plc.link.is_free:
            return
        time, self._is_passing = self._now(), healthy
        if self.tracker.needs_recall:
            self.tracker.needs_recall = False
            self.plc.session.start_afresh()
            self._shared.ledger.note("warning", self.tracker.recall_cause)
        if self.plc.may_have_dropped_passes(time):
            self.tracker.distrust_passes()
        stop = None if healthy and self.plc.session.can_pass(time) else self.hold or Reason.NOT_READY
        commands, windows = self.tracker.next_message(time, stop)
        self.book()  # before a pass leaves, so that it has its row whatever becomes of the daemon
        self.plc.send(commands, windows, time, healthy=healthy)

    def set_hold(self, hold: Reason | None) -> None:
        if self.hold and hold is not self.hold:  # what came during a hold never passes
            self.reject_undecided()
        self.hold = hold

    def set_sorting(self, sorting: SortingRound | None) -> None:
        self.reject_undecided()
        self.tracker.sorting = sorting

    def reject_undecided(self, otherwise: Reason = Reason.NOT_READY) -> None:
        self.tracker.reject_all(self.hold or otherwise)
        self.book()

    def wait(self) -> News:
        """For any part. Frames of empty belt are not worth waking for, and are heard with the PLC's reply."""
        link, time = self.plc.link, self._now()
        port, cameras = link.port.fileno(), [camera.process.fileno() for camera in self.cameras]
        workers = [one.worker.process.fileno() for pool in self._pools for one in pool.workers]
        wait_s = min(LONGEST_WAIT_S, link.due - time)
        self.lateness.note_wait(time, wait_s)
        sources = [port, *(cameras if self.tracker.awaits_detection else ()), *workers]
        if not (ready := self._shared.host.wait(sources, wait_s)):
            return News(plc=True, camera=True)
        return News(plc=port in ready or link.due <= self._now(), camera=any(one in ready for one in cameras))

    def close(self) -> None:
        """Settles every part. The heartbeat ends here, and the PLC goes back to ejecting."""
        if self.is_closed:
            return
        self.is_closed = True
        with ExitStack() as stack:
            stack.callback(self.plc.link.port.close)
            for camera in self.cameras:
                stack.callback(camera.process.close)
            for pool in self._pools:
                stack.callback(pool.close)
            self.reject_undecided(Reason.STOPPED)
            while self.plc.is_waiting:
                self._shared.host.wait(
                    [self.plc.link.port.fileno()], min(LONGEST_WAIT_S, self.plc.link.due - self._now())
                )
                self.hear_plc()
                self._speak(healthy=False)  # a Modbus PLC answers in the next exchange
            self.tracker.close()
            self.book()

    @property
    def is_settled(self) -> bool:
        """It has been held for so long that no pass is left on either end."""
        return self._now() - self._last_free > SETTLING_S and not self.plc.is_waiting

    @property
    def engine_failure(self) -> PillgateError | None:
        return next((pool.failure for pool in self._pools if pool.failure), None)

    def has_started(self) -> bool:
        """Its engines are proved, and each camera has taken the settings or is not there to ask."""
        if self.engine_failure:
            raise self.engine_failure
        for camera in self.cameras:
            if (error := camera.client.error) and not isinstance(error, CameraUnavailable):
                with camera.viewpoint.named_in_errors():
                    raise error
        return bool(self.engine) and all(one.client.error or one.has_answered for one in self.cameras)

    @property
    def choices(self) -> list[Choice]:
        """Each stage's engine. Empty until all have proved themselves."""
        choices = [pool.choice for pool in self._pools if pool.choice and pool.has_started]
        return choices if len(choices) == len(self._pools) else []

    @property
    def engine(self) -> str | None:
        return " + ".join(choice.engine for choice in self.choices) or None

    @property
    def setup(self) -> Setup:
        return Setup(*self._ids, self.engine or "none", self.station.config.camera.mm_per_px)

    @property
    def warnings(self) -> dict[Alarm, str]:
        warnings = naming_cameras({camera: camera.warnings for camera in self.cameras})
        for pool, warning in zip(self._pools, (Alarm.WORKER_DOWN, Alarm.VERIFIER_DOWN), strict=False):
            if self.engine and not pool.is_complete:
                warnings[warning] = ""
        return warnings

    def status(self) -> dict[str, Any]:
        link, setup = self.plc.link, self.setup
        cameras = [camera.status(self._now(), is_closed=self.is_closed) for camera in self.cameras]
        processes = {"acquisition": [camera.process for camera in self.cameras]}
        for name, pool in zip(("inference", "verifier"), self._pools, strict=False):
            processes[name] = [one.worker.process for one in pool.workers]
        pids = {
            name if number == 1 else f"{name}{number}": process.pid
            for name, each in processes.items()
            for number, process in enumerate(each, start=1)
        }
        return {
            "recipe": setup.recipe,
            "recipe_name": self.station.recipe_path.name,
            "calibration": setup.calibration,
            "cameras": cameras,
            **{key: cameras[0][key] for key in ("scan", "light_drift", "drift", "belt")},
            "engine": self.engine,
            "ms_per_crop": [round(1000 * pool.seconds_each, 2) for pool in self._pools],
            "belt_speed_mm_s": round(self.tracker.speed_mm_s),
            "lost_frames": dict(sum((camera.client.lost_frames for camera in self.cameras), Counter())),
            "plc": {"errors": link.errors, "last_error": link.last_error},
            "pids": pids,
        }


@cache
def _alarms_in(state: State) -> frozenset[Alarm]:
    latched = frozenset(alarm for alarm, flag in PLC_LATCHES.items() if flag in state)
    return latched if State.AT_SPEED in state else latched | {Alarm.BELT_OFF_SPEED}


def _camera_job(config: Config) -> CameraJob:
    shadow_px = config.belt.shadow_mm / config.camera.mm_per_px
    return CameraJob(config.camera_name, config.camera.sees, shadow_px, config.dust_px)


def _tracker_for(station: Station) -> AnyTracker:
    config, cameras = station.config, station.cameras
    bands = [camera.band for camera in cameras]
    if config.is_indexed:
        return IndexedTracker(cycle_timing(config), bands, config.belt.lanes)
    timings = [gate_timing(camera.config, camera.calibration.camera.height) for camera in cameras]
    width_mm = min(one.model.settings.geometry.width.low * one.config.camera.mm_per_px for one in cameras)
    return BeltTracker(timings, bands, width_mm)
