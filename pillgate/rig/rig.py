"""The running rig: its cameras and a PLC, each a process behind an ordinary port, and their configuration."""

import multiprocessing
import os
import queue
import select
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.queues import Queue
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from pillgate.acquisition.drivers.shared_memory import SharedCameraSource
from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.core.position import Span
from pillgate.core.processes import die_with_parent, settle_memory
from pillgate.core.scanning import Scan
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.imaging.pixels import Floats
from pillgate.rig import layout
from pillgate.rig.cutouts import Cutout
from pillgate.rig.description import MM_PER_PX
from pillgate.rig.faults import Fault, Script, Staging
from pillgate.rig.feeder import Placement
from pillgate.rig.layout import LINE_SCAN, CameraView, Motion
from pillgate.rig.links import Loopback, Pty, network_keys
from pillgate.rig.links.simple import indexed_plc
from pillgate.rig.plc import BeltPlc, Wiring
from pillgate.rig.referee import Delivered, Observation, PoweredUp, Readiness, Referee, Staged
from pillgate.rig.remote_io import OwnPlcCabinet, RemoteIo
from pillgate.rig.sensor import NOMINAL, Sensor
from pillgate.rig.studio import FrameFreezer, Studio

REPORT_S = 0.1
PULSE_S = 0.05
SLOTS_MB = 40
MOST_SLOTS = 64
DELAY_JITTER_S = 0.001  # of a frame's way from the camera
STAMP_JITTER_S = 0.00002
# Each camera differs from the one before by so much, so that nothing of one can stand for another's.
CLOCK_STEP, WRAP_STEP_S, FRAMES_STEP, SEED_STEP = 0.013, 2, 1009, 7919
USUAL_SHADOW_MM, LONGEST_SHADOW_MM = 1, 3  # that a station allows for
CAMERA_BUFFER_S = 0.1  # a block that cannot be drawn within this is lost, as the belt will not wait


class _Reporter:
    """Sends observations in bundles, each with the time up to which they are complete."""

    def __init__(self, name: str, reports: "Queue[tuple[str, HostTime, list[Observation]]]") -> None:
        self._name, self._reports = name, reports
        self._sent = 0.0

    def offer(self, observations: list[Observation], complete_to: HostTime) -> None:
        if complete_to - self._sent > REPORT_S:
            self._reports.put((self._name, complete_to, list(observations)))
            observations.clear()
            self._sent = complete_to


def _run_camera(
    path: Path,
    cutouts: Sequence[Cutout],
    belt: Floats,
    planned: Sequence[Placement],
    view: CameraView,
    motion: Motion,
    seed: int,
    orders: Connection,
    reporter: _Reporter,
) -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends the rig in order
    cv2.setNumThreads(1)
    seed += SEED_STEP * view.number
    rng = np.random.default_rng(seed)
    sensor = Sensor(cutouts, belt, seed, view=view, surface=view.line.belt)
    sensor.prerender(one.as_seen(view) for one in planned)
    studio = Studio(sensor, view)
    slots = min(MOST_SLOTS, SLOTS_MB * 10**6 // (view.rows * layout.WIDTH_PX))
    source = SharedCameraSource(path, sensor.identity, slots)
    freezer = FrameFreezer(view, cutouts)
    observations: list[Observation] = []
    settle_memory()
    script = Script()
    number = 0
    ticks_wrap_at = motion.started + layout.WRAPS_AFTER_S + WRAP_STEP_S * view.number
    ticks_per_s = layout.TICKS_PER_S * (1 + CLOCK_STEP * view.number)
    while True:
        if orders.poll():
            if isinstance(order := orders.recv(), Staging):
                studio.stage(order, now())
                observations.append(Staged(view.number))
            else:
                script = order
                motion = script.disturb(motion)
                studio.play(script)
        if source.wanted and source.wanted != sensor.controls:
            studio.expose(source.wanted)
        number = max(number + 1, view.number_at(motion, now() - CAMERA_BUFFER_S))
        top, exposed = view.shot(motion, number, rng.uniform(-1, 1))
        block = studio.frame(top, exposed, script.lamp(exposed))
        while exposed - now() > PULSE_S:  # with nothing to trigger it, the camera still answers
            if not script.strikes(Fault.CAMERA_UNPLUG, now()):
                source.pulse(sensor.controls)
            reporter.offer(observations, now())
            time.sleep(PULSE_S / 2)
        delay_s = 0 if view.is_line_sensor else rng.uniform(0, DELAY_JITTER_S)
        time.sleep(max(0, exposed + delay_s - now()))
        if not script.strikes(Fault.CAMERA_UNPLUG, exposed):
            source.pulse(sensor.controls)
            if not script.strikes(Fault.FRAME_LOSS, exposed) or rng.random() > view.machine.lost_share:
                since_wrap_s = exposed + rng.normal(0, STAMP_JITTER_S) - ticks_wrap_at
                shown = Span(top * MM_PER_PX, (top + view.rows) * MM_PER_PX)
                sent = freezer.in_place_of(block, shown, script, exposed)
                ticks = int(since_wrap_s * ticks_per_s) % 2**64
                source.publish(sent, number + FRAMES_STEP * view.number, ticks)
                if sent is block:
                    observations.append(Delivered(shown, now(), view.number))
        reporter.offer(observations, exposed)


def _clear_up_after_parent(ports: Path) -> None:
    """A rig that is killed must not leave its camera's memory taken."""

    def leave(*_: object) -> None:
        shutil.rmtree(ports, ignore_errors=True)
        os._exit(0)

    signal.signal(signal.SIGTERM, leave)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    die_with_parent(signal.SIGTERM)


def _run_plc(
    path: Path,
    wiring: Wiring,
    view: CameraView,
    motion: Motion,
    seed: int,
    orders: Connection,
    reporter: _Reporter,
) -> None:
    _clear_up_after_parent(path.parent)
    line = view.line
    plc = indexed_plc(motion, wiring, seed, view) if view.is_indexed else BeltPlc(motion, wiring, seed, line)
    plug = Loopback if wiring.link.is_network else Pty
    cable: Loopback | Pty | None = None
    settle_memory()
    while True:
        if not plc.script.strikes(Fault.PLC_UNPLUG, now()):
            cable = cable or plug(path)
        elif cable:
            cable.pull()
            cable = None
        sources = [orders.fileno(), *(cable.filenos() if cable else [])]
        ready, _, _ = select.select(sources, [], [], max(0, plc.next_event - now()))
        if orders.fileno() in ready:
            plc.play(orders.recv())
        elif cable and ready:
            plc.hear(cable.read(), now())
        scanned_to = now()
        if (data := plc.advance(scanned_to)) and cable:
            cable.write(data)
        reporter.offer(plc.observations, scanned_to)


def _run_remote_io(
    path: Path, wiring: Wiring, view: CameraView, motion: Motion, orders: Connection, reporter: _Reporter
) -> None:
    _clear_up_after_parent(path.parent)
    assert wiring.own_plc
    remote_io = RemoteIo(view.line, motion)
    cabinet = OwnPlcCabinet(path, wiring.link, wiring.own_plc, remote_io, view.line.plc.baud)
    settle_memory()
    while True:
        if cabinet.serve(orders.fileno()):
            remote_io.play(orders.recv())
        reporter.offer(remote_io.observations, remote_io.time)


class Rig:
    def __init__(
        self,
        cutouts: Sequence[Cutout],
        belt: Floats,
        wiring: Wiring,
        seed: int,
        view: CameraView,
        planned: Sequence[Placement],
        stack: ExitStack,
    ) -> None:
        self._wiring, self.view = wiring, wiring.blurring(view)
        self._truths = [cutout.truth for cutout in cutouts]
        # The ports live in memory: the camera writes up to 300 MB/s, and a socket's path must be short.
        prefix = f"pillgate-rig-{os.getpid()}-"  # so that one which is left behind shows whose it was
        ports = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=prefix, dir="/dev/shm")))
        self.cameras = [ports / f"camera{_ordinal(camera)}" for camera in view.cameras]
        self.camera, self.port, self.control_socket = self.cameras[0], ports / "plc", ports / "control"
        self.motion = Motion(now(), speed_mm_s=view.line.speed_mm_s)
        context = multiprocessing.get_context("spawn")
        self._reports: multiprocessing.Queue[tuple[str, HostTime, list[Observation]]] = context.Queue()
        self._orders, self._processes = [], []
        self.plc_is_ready = False
        self.power_ups: list[PoweredUp] = []
        plc = self.port, wiring, view, self.motion
        # The PLC goes first, as starting a camera waits until that has taken its cutouts.
        devices: dict[str, tuple[Callable[..., None], tuple[object, ...]]] = {
            "plc": (_run_remote_io, plc) if wiring.own_plc else (_run_plc, (*plc, seed))
        }
        for path, camera in zip(self.cameras, view.cameras, strict=True):
            devices[path.name] = _run_camera, (path, cutouts, belt, planned, camera, self.motion, seed)
        self._complete_to = dict.fromkeys(devices, LONG_AGO)
        for name, (device, arguments) in devices.items():
            theirs, ours = context.Pipe(duplex=False)
            process = context.Process(
                target=device, args=(*arguments, theirs, _Reporter(name, self._reports)), name=name
            )
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            self._orders.append(ours)
            self._processes.append(process)
        while self.complete_to == LONG_AGO:
            self.observe(wait_s=0.1)

    @property
    def complete_to(self) -> HostTime:
        """All that happened before this time has been given by `observe`."""
        return min(self._complete_to.values())

    def play(self, script: Script) -> None:
        self.motion = script.disturb(self.motion)
        scripts = [script, *map(script.for_camera, self.view.cameras)]
        for orders, own_script in zip(self._orders, scripts, strict=True):
            orders.send(own_script)

    def referee(self, script: Script) -> Referee:
        """For a script that is being played."""
        return Referee(script, self._truths, self.motion, self.view, hears_verdicts=not self._wiring.own_plc)

    def stage(self, staging: Staging) -> None:
        """Returns once every camera shows it. What was observed until then is dropped."""
        waiting = set(range(len(self.cameras)))
        for orders in self._orders[1:]:
            orders.send(staging)
        while waiting:
            waiting -= {one.camera for one in self.observe(wait_s=0.05) if isinstance(one, Staged)}

    def feed_from(self, lead_mm: float) -> float:
        """Where a feed can begin that leaves this much belt empty before it."""
        return self.view.machine.feed_start_mm(self.motion.travel_at(now()) + self.view.in_view_mm + lead_mm)

    def observe(self, wait_s: float) -> list[Observation]:
        for process in self._processes:
            if not process.is_alive():
                cure = "Check that /dev/shm has 48 MB free for each camera."
                raise CheckFailed(f"The rig's {process.name} has stopped. {cure}")
        observations = []
        with suppress(queue.Empty):
            while True:
                name, self._complete_to[name], more = self._reports.get(timeout=wait_s)
                observations += more
                wait_s = 0
        for observation in observations:
            if isinstance(observation, Readiness):
                self.plc_is_ready = observation.is_ready
            elif isinstance(observation, PoweredUp):
                self.power_ups.append(observation)
        return observations

    def write_config(self, path: Path, *, verifier: bool = True) -> None:
        path.write_text(yaml.safe_dump(self.station(verifier=verifier), sort_keys=False), encoding="utf-8")

    def station(self, *, verifier: bool = True) -> dict[str, Any]:
        return {
            "recipe": "recipe",
            "calibration": calibration_file(self.view.cameras[0]),
            "control_socket": str(self.control_socket),
            **camera_sections(self.view, self.cameras),
            **self._machine_settings(),
            "inference": {"verifier": verifier},
            "records": {"picture_quota_mb": 200},
            "page": {"port": 0},
        }

    def _machine_settings(self) -> dict[str, dict[str, object]]:
        link, line = self._wiring.link, self.view.line
        end: dict[str, object] = {"port": str(self.port), "baud": line.plc.baud}
        if link.is_network:
            end = network_keys(link, int(self.port.read_text()))
        plc = {"link": link.value, **end, "scan_ms": line.plc.scan_ms}
        if "batch" in line.plc.model_fields_set:
            plc["batch"] = line.plc.batch
        if self.view.is_indexed:
            cycle_ms = round(1000 * self.view.cycle_s, 1)
            plc["handshake"] = self._wiring.handshake.value
            return {"belt": {"lanes": line.lanes, "cycle_ms": cycle_ms}, "plc": plc}
        return {**belt_and_gate(self.view), "plc": {**plc, "mm_per_count": layout.MM_PER_COUNT}}


def camera_sections(view: CameraView, paths: Sequence[Path]) -> dict[str, Any]:
    """The configuration's `camera`, and its `cameras` if they have names."""
    shared = {
        "kind": "shared-memory",
        "mm_per_px": MM_PER_PX,
        "exposure_us": NOMINAL.exposure_us,
        "gain_db": NOMINAL.gain_db,
    }
    own = {one.camera_name: _own_settings(one, path) for one, path in zip(view.cameras, paths, strict=True)}
    return {"camera": shared | own[""]} if "" in own else {"camera": shared, "cameras": own}


def _own_settings(camera: CameraView, path: Path) -> dict[str, object]:
    settings: dict[str, object] = {
        "path": str(path),
        "scan": camera.scan.value,
        "thin_window": camera.thin_window,
        "belt_runs": camera.belt_runs.value,
        "frame_rate_hz": camera.frame_rate_hz,
        "max_delay_ms": 2 if camera.scan is Scan.LINE else 3,
    }
    if camera.camera_name:
        settings |= {"sees": camera.sees.value, "mirrored": camera.is_mirrored}
    if camera.number:
        settings["calibration"] = calibration_file(camera)
    if camera.number and not camera.is_indexed:
        settings["at_mm"] = camera.at_mm
    return settings


def _ordinal(camera: CameraView) -> str:
    return str(camera.number + 1) if camera.number else ""


def belt_and_gate(view: CameraView) -> dict[str, dict[str, object]]:
    """These two sections of the configuration, for a station on a belt."""
    line = view.line
    belt: dict[str, object] = {"lanes": line.lanes, "max_speed_mm_s": line.top_speed_mm_s}
    if line.gap_mm:
        belt["min_gap_mm"] = line.gap_mm[0]
    if line.belt.shadow.mm > USUAL_SHADOW_MM:
        belt["shadow_mm"] = min(line.belt.shadow.mm, LONGEST_SHADOW_MM)
    gate: dict[str, object] = {"distance_mm": line.gate.distance_mm}
    if line.has_jets:
        gate |= {
            "kind": "jet",
            "valve_ms": line.gate.valve_ms,
            "air_switch": True,
            "ready_stops_feeder": True,
        }
    else:
        gate |= {"open_ms": line.gate.valve_ms, "close_ms": line.gate.valve_ms}
    return {"belt": belt, "gate": gate | {"max_position_error_mm": view.position_error_mm}}


def calibration_file(view: CameraView) -> str:
    """A line sensor's pictures are the same whichever way the belt runs; the light along a frame is not."""
    scanning = "" if view.is_line_sensor else f"-{view.name}-{view.belt_runs}"
    return f"calibration{_ordinal(view)}{scanning}.json"


@contextmanager
def running_rig(
    cutouts: Sequence[Cutout],
    belt: Floats,
    wiring: Wiring,
    seed: int,
    view: CameraView = LINE_SCAN,
    planned: Sequence[Placement] = (),
) -> Iterator[Rig]:
    """The tablets of `planned` are drawn before it starts; any others as they come."""
    with ExitStack() as stack:
        yield Rig(cutouts, belt, wiring, seed, view, planned, stack)
