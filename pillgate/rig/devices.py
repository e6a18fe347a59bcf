"""The rig's camera and PLC, each a process that keeps the wall clock behind an ordinary port."""

import os
import select
import shutil
import signal
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from multiprocessing.queues import Queue
from pathlib import Path

import cv2
import numpy as np

from pillgate.acquisition.drivers.shared_memory import SharedCameraSource
from pillgate.core.clock import now
from pillgate.core.position import Span
from pillgate.core.processes import die_with_parent, settle_memory
from pillgate.core.time import HostTime
from pillgate.imaging.pixels import Floats
from pillgate.plc.links.base import LinkKind
from pillgate.rig.cutouts import Cutout
from pillgate.rig.faults import Fault, Script
from pillgate.rig.feeder import Placement
from pillgate.rig.layout import MM_PER_PX, TICKS_PER_S, WIDTH_PX, WRAPS_AFTER_S, CameraView, Motion
from pillgate.rig.links import Loopback, Pty
from pillgate.rig.optics import Staging
from pillgate.rig.plc import BeltPlc, IndexedPlc, Wiring
from pillgate.rig.referee import Delivered, Observation, Staged
from pillgate.rig.sensor import Sensor
from pillgate.rig.studio import Replay, Studio

REPORT_S = 0.1
PULSE_S = 0.05
SLOTS_MB = 40
MOST_SLOTS = 64
DELAY_JITTER_S = 0.001  # of a frame's way from the camera
STAMP_JITTER_S = 0.00002
CAMERA_BUFFER_S = 0.1  # a block that cannot be drawn within this is lost, as the belt will not wait
LOST_FRAMES = 0.1
LOST_PARTS = 0.5  # an indexed machine takes few frames


class Reporter:
    """Sends observations in bundles, each with the time up to which they are complete."""

    def __init__(self, name: str, reports: "Queue[tuple[str, HostTime, list[Observation]]]") -> None:
        self._name, self._reports, self._sent = name, reports, 0.0

    def offer(self, observations: list[Observation], complete_to: HostTime) -> None:
        if complete_to - self._sent > REPORT_S:
            self._reports.put((self._name, complete_to, list(observations)))
            observations.clear()
            self._sent = complete_to


def run_camera(
    path: Path,
    cutouts: Sequence[Cutout],
    belt: Floats,
    planned: Sequence[Placement],
    view: CameraView,
    motion: Motion,
    seed: int,
    orders: Connection,
    reporter: Reporter,
) -> None:
    die_with_parent()
    cv2.setNumThreads(1)
    sensor, script, rng = Sensor(cutouts, belt, seed, view=view), Script(), np.random.default_rng(seed)
    sensor.rehearse(planned)
    studio = Studio(sensor, view)
    source = SharedCameraSource(
        path, sensor.identity, min(MOST_SLOTS, SLOTS_MB * 10**6 // (view.rows * WIDTH_PX))
    )
    replay = Replay(view, cutouts)
    observations: list[Observation] = []
    settle_memory()
    number, ticks_wrap_at = 0, motion.started + WRAPS_AFTER_S
    while True:
        if orders.poll():
            if isinstance(order := orders.recv(), Staging):
                studio.stage(order, now())
                observations.append(Staged())
            else:
                script, motion = order, order.disturb(motion)
                sensor.load(script.placements)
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
            lost_share = LOST_PARTS if view.is_indexed else LOST_FRAMES
            if not script.strikes(Fault.FRAME_LOSS, exposed) or rng.random() > lost_share:
                since_wrap_s = exposed + rng.normal(0, STAMP_JITTER_S) - ticks_wrap_at
                shown = Span(top * MM_PER_PX, (top + view.rows) * MM_PER_PX)
                sent = replay.in_place_of(block, shown, script, exposed)
                source.publish(sent, number, int(since_wrap_s * TICKS_PER_S) % 2**64)
                if sent is block:
                    observations.append(Delivered(shown, now()))
        reporter.offer(observations, exposed)


def _clear_up_after_parent(ports: Path) -> None:
    """A rig that is killed must not leave its camera's memory taken."""

    def leave(*_: object) -> None:
        shutil.rmtree(ports, ignore_errors=True)
        os._exit(0)

    signal.signal(signal.SIGTERM, leave)
    die_with_parent(signal.SIGTERM)


def run_plc(
    path: Path,
    wiring: Wiring,
    view: CameraView,
    motion: Motion,
    seed: int,
    orders: Connection,
    reporter: Reporter,
) -> None:
    _clear_up_after_parent(path.parent)
    plc = IndexedPlc(motion, wiring, seed, view) if view.is_indexed else BeltPlc(motion, wiring, seed)
    plug = Loopback if wiring.link is LinkKind.MODBUS_TCP else Pty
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
