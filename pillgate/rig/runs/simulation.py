"""Runs of the real daemon against the rig."""

import math
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pillgate.core.alarms import Alarm
from pillgate.core.clock import now
from pillgate.core.control import ask
from pillgate.core.errors import CheckFailed, PillgateError
from pillgate.core.position import Span
from pillgate.core.time import HostTime
from pillgate.imaging.pixels import Floats
from pillgate.rig.cutouts import Cutout
from pillgate.rig.faces import FaceDealer
from pillgate.rig.faults import FAULT_S, OVERLOAD_SHARE, Fault, Script
from pillgate.rig.feeder import Placement, Stream, crowd, lay_out, mixture, slide
from pillgate.rig.layout import LINE_SCAN, CameraView
from pillgate.rig.plc import Wiring
from pillgate.rig.referee import Delivered, Fate, Referee
from pillgate.rig.rig import Rig, running_rig
from pillgate.rig.runs.processes import DaemonProcess, SmallDisk, alarms_of, only_awaits_a_person
from pillgate.rig.runs.work_folder import LEAD_IN_S, WorkFolder, take_sorting_test

SHOW_S = 0.5
Watcher = Callable[[dict[str, Any]], None]
Strike = tuple[HostTime, Callable[[], None]]


@dataclass(frozen=True)
class Trial:
    rate_per_s: float  # unless the line's gaps set it
    seconds: float
    defect_share: float
    faults: frozenset[Fault]
    seed: int
    wiring: Wiring
    view: CameraView = LINE_SCAN
    verifier: bool = True
    calm_share: float = 1 / 3  # of the feed, before the faults begin

    @property
    def length_mm(self) -> float:
        return self.seconds * self.view.line.speed_mm_s

    @property
    def struck_camera(self) -> int:
        """Seeds that follow one another strike each camera in turn."""
        return self.seed % len(self.view.cameras)

    def count(self, cutouts: Sequence[Cutout]) -> int:
        line, rng = self.view.line, np.random.default_rng(self.seed)
        rate_per_s = (
            Stream(cutouts, line, self.rate_per_s, rng).rate_per_s if line.gap_mm else self.rate_per_s
        )
        return max(1, round(rate_per_s * self.seconds))

    def placements(self, cutouts: Sequence[Cutout]) -> list[Placement]:
        line, rng = self.view.line, np.random.default_rng(self.seed)
        order = mixture(cutouts, self.count(cutouts), self.defect_share, rng)
        if line.gap_mm:
            placements = Stream(cutouts, line, self.rate_per_s, rng).fill(iter(order), Span(0, math.inf))
        else:
            placements = lay_out(cutouts, order, self.length_mm, self.view, rng)
        where = Span(0, FAULT_S * line.speed_mm_s).shifted(self.calm_share * self.length_mm)
        if Fault.TOUCHING in self.faults:
            placements = crowd(cutouts, placements, where, self.view)
        if Fault.TABLET_SLIDE in self.faults:
            self.view.check_fault(Fault.TABLET_SLIDE)
            placements = slide(placements, where, self.view, rng)
        return FaceDealer(cutouts, line, self.seed).deal(placements)


@dataclass(frozen=True)
class SimulatedLine:
    rig: Rig
    daemon: DaemonProcess
    disk: SmallDisk | None
    records: Path  # as this process sees them
    feeds: dict[Trial, list[Placement]]

    def play(self, trial: Trial, watch: Watcher = lambda _: None) -> tuple[dict[str, Any], list[Fate]]:
        """One batch. Gives the rig's report on it, and what became of each object."""
        rig, daemon, placements = self.rig, self.daemon, self.feeds[trial]
        self.resume()
        batch = f"rig-{datetime.now(UTC):%Y%m%d-%H%M%S}"
        ask(rig.control_socket, "start_batch", name=batch)
        daemon.wait_until_running()
        page = daemon.page()

        lead_in_s = LEAD_IN_S + 2e-5 * len(placements)  # a long script takes a while to send
        start_mm = rig.feed_from(lead_in_s * rig.motion.speed_mm_s)
        last_mm = max(one.span.end for one in placements)
        feed = Span(0, last_mm if trial.view.line.gap_mm else trial.length_mm).shifted(start_mm)
        faults_begin = rig.motion.time_at(start_mm + trial.calm_share * trial.length_mm)
        soiled = Span(rig.feed_from(0), feed.end)
        laid = [one.shifted(start_mm) for one in placements]
        script = Script(laid, trial.faults, faults_begin, soiled=soiled, struck_camera=trial.struck_camera)
        rig.play(script)
        referee = rig.referee(script)
        front = Span(start_mm + 1, start_mm + 1)
        fed_from = rig.motion.time_at(trial.view.cameras[0].machine.shown_at_mm(front))
        disk = self.disk if Fault.DISK_FULL in trial.faults else None
        strikes = fault_strikes(script, fed_from, daemon, disk, self.records)
        fed_by = _follow(rig, daemon, strikes, feed, referee, lambda so_far: watch(so_far | {"page": page}))
        rate_per_s = round(len(placements) / (fed_by - fed_from), 2)
        facts = {"rate_per_s": rate_per_s, "batch": batch, "daemon": daemon.status()}
        return referee.report() | facts, referee.fates

    def resume(self) -> None:
        """As the operator would, between runs."""
        if Alarm.RECORDS_LOST in alarms_of(self.daemon.wait_until_sound()):
            ask(self.rig.control_socket, "acknowledge", reason="the rig deleted them")
        self.daemon.wait_until_running()

    def end_batch(self) -> None:
        ask(self.rig.control_socket, "end_batch")


@contextmanager
def simulated_line(
    trials: Sequence[Trial], cutouts: Sequence[Cutout], belt: Floats, work_folder: WorkFolder
) -> Iterator[SimulatedLine]:
    """One rig and one daemon for all these trials, which differ only in their feeds and faults."""
    first = trials[0]
    feeds = {trial: trial.placements(cutouts) for trial in trials}
    planned = [placement for placements in feeds.values() for placement in placements]
    with ExitStack() as stack:
        rig = stack.enter_context(running_rig(cutouts, belt, first.wiring, first.seed, first.view, planned))
        rig.write_config(work_folder.config, verifier=first.verifier)
        needs_disk = any(Fault.DISK_FULL in trial.faults for trial in trials)
        disk = stack.enter_context(closing(SmallDisk(work_folder.records))) if needs_disk else None
        within = disk.entrance if disk else []
        daemon = DaemonProcess(work_folder.config, rig.control_socket, work_folder.log, within)
        stack.callback(daemon.close)
        records = disk.folder if disk else work_folder.records
        line = SimulatedLine(rig, daemon, disk, records, feeds)
        commission(rig, daemon, cutouts)
        yield line
        with suppress(PillgateError):  # the batch is over, or a fault has left no daemon to ask
            line.end_batch()


def commission(rig: Rig, daemon: DaemonProcess, cutouts: Sequence[Cutout], *, anew: bool = False) -> None:
    """Proves the gates, unless the records show that done and it is not to be done `anew`."""
    status = daemon.wait_until_started()
    if status["batch"]:  # an earlier run was cut short
        ask(rig.control_socket, "end_batch")
    if any(one["latched"] for one in status["alarms"]):
        ask(rig.control_socket, "acknowledge", reason="left by an earlier run of the rig")
    status = daemon.wait_until_sound()
    if anew or Alarm.SORTING_UNPROVEN in alarms_of(status):
        if cure := take_sorting_test(rig, cutouts)["cure"]:
            raise CheckFailed(f"The rig's gates failed their sorting test. {cure}")
        daemon.restart()  # so that its counts are of the run alone


def wait_for_plc(rig: Rig, daemon: DaemonProcess) -> None:
    """For as long as a person may take to start their own."""
    while not (status := daemon.status()) or not only_awaits_a_person(status):
        daemon.check_alive()
        time.sleep(0.2)
        rig.observe(wait_s=0)


def fault_strikes(
    script: Script, fed_from: HostTime, daemon: DaemonProcess, disk: SmallDisk | None, records: Path
) -> list[Strike]:
    """What the rig does to the daemon itself, in order."""
    strikes: list[Strike] = []

    def during_fault(begin: Callable[[], None], end: Callable[[], None]) -> None:
        strikes.extend([(script.faults_begin, begin), (script.faults_end, end)])

    if Fault.RECORDS_DELETED in script.faults:  # only a person can end that
        strikes.append((script.faults_begin, partial(shutil.rmtree, records, ignore_errors=True)))
    if disk:
        during_fault(disk.fill, disk.empty)
    if Fault.INFERENCE_HANG in script.faults:
        during_fault(daemon.freeze_inference, daemon.thaw_inference)
    if Fault.DAEMON_KILL in script.faults:
        during_fault(daemon.kill, daemon.start)
    if Fault.OVERLOAD in script.faults:
        for throttle in daemon.throttle_inference(OVERLOAD_SHARE):
            strikes.append((fed_from, throttle.watch))
            during_fault(throttle.tighten, throttle.release)
    return sorted(strikes, key=lambda action: action[0])


def _follow(
    rig: Rig, daemon: DaemonProcess, strikes: list[Strike], feed: Span, referee: Referee, watch: Watcher
) -> HostTime:
    """Until the last object has left the gate. Returns when the first camera had delivered the feed's end."""
    fed_by = None
    shown = now()
    end_mm = feed.end + rig.view.length_mm + rig.view.gate_mm + rig.view.line.tablet_mm
    while (known_to_mm := rig.motion.travel_at(rig.complete_to)) < end_mm or strikes:
        daemon.check_alive()
        referee.settle(known_to_mm)
        observations = rig.observe(wait_s=0.05)
        referee.note(observations)
        frames = (one for one in observations if isinstance(one, Delivered) and one.camera == 0)
        fed_by = fed_by or next((one.time for one in frames if one.belt.end >= feed.end), None)
        while strikes and strikes[0][0] <= now():
            _, strike = strikes.pop(0)
            strike()
        if now() - shown > SHOW_S:
            shown = now()
            watch(referee.report())
    referee.settle(known_to_mm)
    return fed_by or rig.complete_to
