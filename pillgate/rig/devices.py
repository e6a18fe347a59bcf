"""The rig's camera and PLC, each a process that keeps the wall clock behind an ordinary port."""

import select
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from multiprocessing.queues import Queue
from pathlib import Path

import cv2
import numpy as np

from pillgate.acquisition.shared_camera import SharedCameraSource
from pillgate.core.clock import HostTime, now
from pillgate.core.position import Span
from pillgate.core.processes import die_with_parent, settle_memory
from pillgate.imaging.pixels import Floats
from pillgate.plc.link import LinkKind
from pillgate.rig.cables import Loopback, Pty
from pillgate.rig.cutouts import Cutout
from pillgate.rig.faults import Fault, Script
from pillgate.rig.layout import BLOCK_MM, BLOCK_ROWS, Motion
from pillgate.rig.observations import Delivered, Observation
from pillgate.rig.plc import SimulatedPlc, Wiring
from pillgate.rig.sensor import IDENTITY, Sensor

REPORT_S = 0.1
PULSE_S = 0.05
TICKS_PER_S = 69_400_000  # no round unit: the daemon must find it
CAMERA_BUFFER_S = 0.1  # a block that cannot be drawn within this is lost, as the belt will not wait
LOST_FRAMES = 0.1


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
    motion: Motion,
    seed: int,
    orders: Connection,
    reporter: Reporter,
) -> None:
    die_with_parent()
    cv2.setNumThreads(1)
    sensor, script, rng = Sensor(cutouts, belt, seed), Script(), np.random.default_rng(seed)
    source = SharedCameraSource(path, IDENTITY, BLOCK_ROWS)
    observations: list[Observation] = []
    settle_memory()
    number = 0
    while True:
        if orders.poll():
            script = orders.recv()
            sensor.load(script.placements)
            motion = script.disturb(motion)
        if source.wanted and source.wanted != sensor.controls:
            sensor.expose(source.wanted)
        number = max(number + 1, int(motion.travel_at(now() - CAMERA_BUFFER_S) / BLOCK_MM))
        block = sensor.block(number * BLOCK_ROWS, BLOCK_ROWS)
        seen = Span(number * BLOCK_MM, (number + 1) * BLOCK_MM)
        exposed = motion.time_at(seen.end)
        while exposed - now() > PULSE_S:  # a standing belt triggers no rows, but the camera still answers
            if not script.strikes(Fault.CAMERA_UNPLUG, now()):
                source.pulse(sensor.controls)
            time.sleep(PULSE_S / 2)
        time.sleep(max(0, exposed - now()))
        if not script.strikes(Fault.CAMERA_UNPLUG, exposed):
            source.pulse(sensor.controls)
            if not script.strikes(Fault.FRAME_LOSS, exposed) or rng.random() > LOST_FRAMES:
                source.publish(block, number, int((exposed - motion.started) * TICKS_PER_S))
                observations.append(Delivered(seen, now()))
        reporter.offer(observations, exposed)


def run_plc(
    path: Path, wiring: Wiring, motion: Motion, seed: int, orders: Connection, reporter: Reporter
) -> None:
    die_with_parent()
    plc = SimulatedPlc(motion, wiring, seed)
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
