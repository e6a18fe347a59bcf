"""Runs of the real daemon against the rig."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pillgate.core.alarms import Alarm
from pillgate.core.clock import HostTime, now
from pillgate.core.control import ask
from pillgate.core.errors import CheckFailed, PillgateError
from pillgate.core.position import Span
from pillgate.imaging.pixels import Floats
from pillgate.rig.bench import Rig, running_rig
from pillgate.rig.commands import DaemonProcess, alarms_of
from pillgate.rig.cutouts import Cutout, Truth
from pillgate.rig.disk import SmallDisk
from pillgate.rig.faults import FAULT_S, OVERLOAD_SHARE, Fault, Script
from pillgate.rig.feeder import Placement, bunch, double_up, lay_out, mixture
from pillgate.rig.layout import SPEED_MM_S, TABLET_MM
from pillgate.rig.observations import Delivered
from pillgate.rig.plc import Wiring
from pillgate.rig.referee import Fate, Referee
from pillgate.rig.technician import take_sorting_test
from pillgate.rig.views import LINE_SCAN, CameraView
from pillgate.rig.workshop import LEAD_IN_MM, WorkFolder

SHOW_S = 0.5
Watcher = Callable[[dict[str, Any]], None]
Blow = tuple[HostTime, Callable[[], None]]


@dataclass(frozen=True)
class Trial:
    rate_per_s: float
    seconds: float
    defect_share: float
    faults: frozenset[Fault]
    seed: int
    wiring: Wiring
    view: CameraView = LINE_SCAN
    verifier: bool = True

    @property
    def length_mm(self) -> float:
        return self.seconds * SPEED_MM_S

    @property
    def count(self) -> int:
        return max(1, round(self.rate_per_s * self.seconds))

    def placements(self, cutouts: Sequence[Cutout]) -> list[Placement]:
        rng = np.random.default_rng(self.seed)
        order = mixture(cutouts, self.count, self.defect_share, rng)
        placements = lay_out(cutouts, order, self.length_mm, self.view, rng)
        if Fault.TOUCHING in self.faults:
            crowd = double_up if self.view.is_indexed else bunch
            return crowd(placements, Span(0, FAULT_S * SPEED_MM_S).shifted(self.length_mm / 3))
        return placements


@dataclass(frozen=True)
class SimulatedLine:
    rig: Rig
    daemon: DaemonProcess
    disk: SmallDisk | None
    records: Path  # as this process sees them
    truths: list[Truth]
    feeds: dict[Trial, list[Placement]]

    def play(self, trial: Trial, watch: Watcher = lambda _: None) -> tuple[dict[str, Any], list[Fate]]:
        """One batch. Gives the rig's report on it, and what became of each object."""
        rig, daemon, placements = self.rig, self.daemon, self.feeds[trial]
        self.resume()
        batch = f"rig-{datetime.now(UTC):%Y%m%d-%H%M%S}"
        ask(rig.control_socket, "start_batch", name=batch)
        daemon.wait_until_running()
        page = daemon.page()

        start_mm = rig.feed_from(LEAD_IN_MM + 0.02 * len(placements))  # a long script takes a while to send
        feed = Span(0, trial.length_mm).shifted(start_mm)
        faults_begin = rig.motion.time_at(start_mm + trial.length_mm / 3)
        script = Script([one.shifted(start_mm) for one in placements], trial.faults, faults_begin)
        rig.play(script)
        referee = Referee(script, self.truths, rig.motion, trial.view)
        fed_from = rig.motion.time_at(trial.view.shown_at_mm(Span(start_mm + 1, start_mm + 1)))
        disk = self.disk if Fault.DISK_FULL in trial.faults else None
        blows = _blows(script, fed_from, daemon, disk, self.records)
        fed_by = _follow(rig, daemon, blows, feed, referee, lambda so_far: watch(so_far | {"page": page}))
        facts = {
            "rate_per_s": round(len(placements) / (fed_by - fed_from), 2),
            "batch": batch,
            "daemon": daemon.status(),
        }
        return referee.report() | facts, referee.fates

    def resume(self) -> None:
        """As the operator would, between runs."""
        _acknowledge_deletion(self.rig, self.daemon.wait_until_sound())
        self.daemon.wait_until_running()

    def end_batch(self) -> None:
        ask(self.rig.control_socket, "end_batch")


@contextmanager
def simulated_line(
    trials: Sequence[Trial], cutouts: Sequence[Cutout], belt: Floats, work_folder: WorkFolder
) -> Iterator[SimulatedLine]:
    """One rig and one daemon for all these trials, which differ only in their feeds and faults."""
    first, feeds = trials[0], {trial: trial.placements(cutouts) for trial in trials}
    planned = [placement for placements in feeds.values() for placement in placements]
    with ExitStack() as stack:
        rig = stack.enter_context(running_rig(cutouts, belt, first.wiring, first.seed, first.view, planned))
        rig.write_config(work_folder.config, verifier=first.verifier)
        needs_disk = any(Fault.DISK_FULL in trial.faults for trial in trials)
        disk = stack.enter_context(closing(SmallDisk(work_folder.records))) if needs_disk else None
        daemon = DaemonProcess(
            work_folder.config, rig.control_socket, work_folder.log, disk.entrance if disk else ()
        )
        stack.callback(daemon.close)
        records = disk.folder if disk else work_folder.records
        line = SimulatedLine(rig, daemon, disk, records, [cutout.truth for cutout in cutouts], feeds)
        commission(rig, daemon, cutouts)
        yield line
        with suppress(PillgateError):  # the batch is over, or a fault has left no daemon to ask
            line.end_batch()


def commission(rig: Rig, daemon: DaemonProcess, cutouts: Sequence[Cutout]) -> None:
    """Proves the gates, unless the records show that done."""
    status = daemon.wait_until_sound()
    if status["batch"]:  # an earlier run was cut short
        ask(rig.control_socket, "end_batch")
    _acknowledge_deletion(rig, status)
    if Alarm.SORTING_UNPROVEN in alarms_of(status):
        if cure := take_sorting_test(rig, cutouts)["cure"]:
            raise CheckFailed(f"The rig's gates failed their sorting test. {cure}")
        daemon.restart()  # so that its counts are of the run alone


def _acknowledge_deletion(rig: Rig, status: dict[str, Any]) -> None:
    if Alarm.RECORDS_LOST in alarms_of(status):
        ask(rig.control_socket, "acknowledge", reason="the rig deleted them")


def _blows(
    script: Script, fed_from: HostTime, daemon: DaemonProcess, disk: SmallDisk | None, records: Path
) -> list[Blow]:
    """What the rig does to the daemon itself, in order."""
    pairs = {
        Fault.INFERENCE_HANG: (daemon.freeze_inference, daemon.thaw_inference),
        Fault.DAEMON_KILL: (daemon.kill, daemon.start),
    }
    struck = [pair for fault, pair in pairs.items() if fault in script.faults]
    preparations: list[Blow] = []
    if disk:
        struck.insert(0, (disk.fill, disk.empty))
    if Fault.RECORDS_DELETED in script.faults:  # only a person can end that
        struck.insert(0, (partial(shutil.rmtree, records, ignore_errors=True), lambda: None))
    if Fault.OVERLOAD in script.faults:
        throttle = daemon.throttle_inference(OVERLOAD_SHARE)
        preparations.append((fed_from, throttle.watch))
        struck.append((throttle.tighten, throttle.release))
    return [
        *preparations,
        *((script.faults_begin, begin) for begin, _ in struck),
        *((script.faults_end, end) for _, end in struck),
    ]


def _follow(
    rig: Rig, daemon: DaemonProcess, blows: list[Blow], feed: Span, referee: Referee, watch: Watcher
) -> HostTime:
    """Until the last object has left the gate. Returns when the camera had delivered the end of the feed."""
    fed_by, shown = None, now()
    end_mm = feed.end + rig.view.length_mm + rig.view.gate_mm + TABLET_MM
    while (known_to_mm := rig.motion.travel_at(rig.complete_to)) < end_mm or blows:
        daemon.check_alive()
        referee.settle(known_to_mm)
        observations = rig.observe(wait_s=0.05)
        referee.note(observations)
        ends = (one.time for one in observations if isinstance(one, Delivered) and one.belt.end >= feed.end)
        fed_by = fed_by or next(ends, None)
        while blows and blows[0][0] <= now():
            blows.pop(0)[1]()
        if now() - shown > SHOW_S:
            shown = now()
            watch(referee.report())
    referee.settle(known_to_mm)
    return fed_by or rig.complete_to
