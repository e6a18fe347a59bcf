"""The rig's PLC, and the belt or indexed machine that it drives. Time is an argument."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from pillgate.core.position import Span
from pillgate.core.time import HostTime
from pillgate.plc.links.base import Handshake, LinkKind
from pillgate.plc.protocol import (
    COUNTER_BITS,
    LATCH_FLAGS,
    RUN_BITS,
    Code,
    Reply,
    Request,
    State,
    ahead,
    wrapped,
)
from pillgate.plc.reference.controller import Controller, IndexedController
from pillgate.plc.reference.gate import GateController, GateSettings, Inputs
from pillgate.rig import layout
from pillgate.rig.description import STANDARD_LINE, LineDescription
from pillgate.rig.faults import Fault, Script
from pillgate.rig.gates import CHUTE_MM, Gates
from pillgate.rig.layout import MM_PER_COUNT, CameraView, Motion
from pillgate.rig.links import SlaveLink, slave_for, wire_timing
from pillgate.rig.referee import GateOpened, Observation, PoweredUp, Readiness, VerdictHeard

NOISY_BYTES = 0.005
Program = TypeVar("Program", bound=Controller)
ROLLBACK_MM = 5.0
FRAME_DELAY_S = 0.002
RTU_BLUR_S = 0.002  # the gaps between its frames


@dataclass(frozen=True)
class OwnPlc:
    """Where a user's own program takes the place of the rig's."""

    serial_port: Path  # its end of a serial link
    tcp_port: int  # on which it listens for any other
    io_port: int  # of the belt's sensors and valves


@dataclass(frozen=True)
class Wiring:
    link: LinkKind = LinkKind.SERIAL
    gate_sensors: bool = False
    valves_reversed: bool = False  # output 0 drives the valve of the last lane; the sensors stay right
    turnaround_s: float = 0.0  # a server's, beyond the gap that ends a frame
    program: Callable[[GateSettings, int, int, State], GateController] = GateController
    own_plc: OwnPlc | None = None
    handshake: Handshake = Handshake.FULL

    def lane_of(self, output: int, lanes: int) -> int:
        return lanes - 1 - output if self.valves_reversed else output

    def blurring(self, view: CameraView) -> CameraView:
        """The view as it is with this link."""
        return replace(view, link_blur_s=RTU_BLUR_S if self.link is LinkKind.MODBUS_RTU else 0)

    def settings(self, line: LineDescription) -> GateSettings:
        """As a fitter would work them out."""
        distances_mm = {"most_step": line.most_step_mm, "rollback": ROLLBACK_MM}
        if self.gate_sensors:
            step_mm = line.speed_mm_s * line.scan_s
            error_mm = line.speed_mm_s * (line.scan_s + FRAME_DELAY_S) / 2
            distances_mm |= {
                "slip": math.ceil(step_mm + error_mm + 1 + line.belt.shadow.mm),
                "closing": line.speed_mm_s * (line.scan_s + line.valve_s),
                "confirm": CHUTE_MM + 2 * line.most_step_mm + line.tablet_mm / 2,
            }
        counts = {name: round(mm / MM_PER_COUNT) for name, mm in distances_mm.items()}
        return GateSettings(line.lanes, **counts, jet=line.has_jets)


def belt_inputs(time: float, counter: int, motion: Motion, gates: Gates, script: Script) -> Inputs:
    gate_beams, chute_beams = gates.beams(time)
    return Inputs(
        counter,
        gate_beams=gate_beams,
        chute_beams=chute_beams,
        bin_full=script.bin_is_full,
        low_air=time >= script.low_air_from,
        air_ok=time < script.low_air_from,
        drive_stopped=motion.stop[0] <= time <= motion.stop[1],
    )


def counter_at(time: float, motion: Motion, zero_mm: float) -> int:
    return wrapped(int((motion.encoder_at(time) - zero_mm) // MM_PER_COUNT), COUNTER_BITS)


class SimulatedPlc(ABC, Generic[Program]):
    def __init__(self, motion: Motion, wiring: Wiring, seed: int, line: LineDescription) -> None:
        self.observations: list[Observation] = []
        self._motion, self._wiring, self._line = motion, wiring, line
        self._timing = wire_timing(wiring.link, line.plc.baud, line.scan_s)
        self._rng = np.random.default_rng(seed)
        self._next_scan = motion.started
        self._running: tuple[Program, SlaveLink] | None = None
        self._inbound: deque[tuple[float, bytes]] = deque()  # each with the time that it clears the wire
        self._outbound: deque[tuple[float, bytes]] = deque()
        self._retained = State.NONE
        self._was_ready = False
        self.script = Script()

    def play(self, script: Script) -> None:
        self.script, self._motion = script, script.disturb(self._motion)

    @property
    def next_event(self) -> float:
        return min([self._next_scan, *(wire[0][0] for wire in (self._inbound, self._outbound) if wire)])

    def hear(self, data: bytes, time: HostTime) -> None:
        turnaround_s = 0 if self._wiring.link is LinkKind.SERIAL else self._wiring.turnaround_s
        self._put_on_wire(self._inbound, data, time + self._timing.gap_s + turnaround_s)

    def advance(self, time: HostTime) -> bytes:
        """Does all that is due, each thing at its own time. Returns what has come out of the wire."""
        sent = b""
        while (due := self.next_event) <= time:
            if due == self._next_scan:
                self._scan(self._next_scan)
                self._next_scan = HostTime(self._next_scan + self._line.scan_s)
            elif self._inbound and due == self._inbound[0][0]:
                data = self._inbound.popleft()[1]
                self._put_on_wire(self._outbound, self._answer(data), due)
            else:
                sent += self._outbound.popleft()[1]
        return sent

    def _answer(self, data: bytes) -> bytes:
        """What the server says at once, between scans."""
        return self._running[1].arrive(data) if self._running else b""

    def _put_on_wire(self, wire: deque[tuple[float, bytes]], data: bytes, time: float) -> None:
        if self.script.strikes(Fault.LINE_NOISE, time):
            flips = (1 << self._rng.integers(8, size=len(data))) * (self._rng.random(len(data)) < NOISY_BYTES)
            data = bytes(byte ^ int(flip) for byte, flip in zip(data, flips, strict=True))
        if data:
            wire.append((max(time, wire[-1][0] if wire else time) + self._timing.wire_s(len(data)), data))

    def _scan(self, time: HostTime) -> None:
        if self.script.strikes(Fault.PLC_RESTART, time):
            if self._running:
                self._retained = self._running[0].reply().state & LATCH_FLAGS
            self._running = None
            self._stand_dead(time)
            self._show_ready(False)
            return
        if self._running is None:
            run = int(self._rng.integers(1, 1 << RUN_BITS))
            self._running = self._power_up(run, time), slave_for(self._wiring.link)
        controller, slave = self._running
        self._drive(controller, time)
        for request in slave.requests():
            if controller.hear(request):
                reply = controller.reply()
                self._note(request, reply, time)
                self._put_on_wire(self._outbound, slave.publish(reply, asked=True), time)
        slave.publish(controller.reply(), asked=False)
        self._show_ready(controller.is_ready)

    def _show_ready(self, is_ready: bool) -> None:
        if is_ready != self._was_ready:
            self._was_ready = is_ready
            self.observations.append(Readiness(is_ready))

    def _stand_dead(self, time: HostTime) -> None:
        """Observes what the machine lets through in one scan without its PLC."""

    @abstractmethod
    def _power_up(self, run: int, time: HostTime) -> Program: ...

    @abstractmethod
    def _drive(self, controller: Program, time: HostTime) -> None:
        """Runs one scan on the machine's inputs, and observes what its outputs let through."""

    @abstractmethod
    def _note(self, request: Request, reply: Reply, time: HostTime) -> None: ...


class BeltPlc(SimulatedPlc[GateController]):
    def __init__(
        self, motion: Motion, wiring: Wiring, seed: int, line: LineDescription = STANDARD_LINE
    ) -> None:
        super().__init__(motion, wiring, seed, line)
        self._zero_mm = layout.WRAPS_AFTER_S * line.speed_mm_s
        self._has_run = False
        self._gates = Gates(line, motion)

    def play(self, script: Script) -> None:
        super().play(script)
        self._gates.play(script, self._motion)

    def _power_up(self, run: int, time: HostTime) -> GateController:
        if self._has_run:
            self._zero_mm = self._motion.encoder_at(time)
        self._has_run = True
        self.observations.append(PoweredUp(time, self._zero_mm))
        counter = counter_at(time, self._motion, self._zero_mm)
        return self._wiring.program(self._wiring.settings(self._line), run, counter, self._retained)

    def _drive(self, controller: GateController, time: HostTime) -> None:
        counter, lanes = counter_at(time, self._motion, self._zero_mm), self._line.lanes
        outputs = controller.scan(belt_inputs(time, counter, self._motion, self._gates, self.script), time)
        energised = [outputs[self._wiring.lane_of(lane, lanes)] for lane in range(lanes)]
        self.observations += self._gates.hold(energised, time, time + self._line.scan_s)

    def _stand_dead(self, time: HostTime) -> None:
        self.observations += self._gates.hold(None, time, time + self._line.scan_s)

    def _note(self, request: Request, reply: Reply, time: HostTime) -> None:
        at_gate = self._motion.travel_at(time) - self._line.gate.distance_mm
        for verdict in request.verdicts:
            start = at_gate + ahead(verdict.start, reply.counter) * MM_PER_COUNT
            timely = start >= at_gate and (State.TAKEN in reply.state or not verdict.code.is_window)
            window = Span(start, start + verdict.length * MM_PER_COUNT)
            lane = self._wiring.lane_of(verdict.lane, self._line.lanes)
            self.observations.append(VerdictHeard(lane, verdict.code, window, time, timely))


class IndexedPlc(SimulatedPlc[IndexedController]):
    """One signal triggers the camera and the PLC. The machine acts on a result in the scan after it."""

    def __init__(self, motion: Motion, wiring: Wiring, seed: int, view: CameraView) -> None:
        super().__init__(motion, wiring, seed, view.line)
        self._view = view
        self._part = 0

    def _power_up(self, run: int, time: HostTime) -> IndexedController:
        self._part = self._view.number_at(self._motion, time)
        self.observations.append(PoweredUp(time, self._pockets(self._part).start))
        return IndexedController(self._view.cycle_s, run)

    def _drive(self, controller: IndexedController, time: HostTime) -> None:
        part = self._view.number_at(self._motion, time)
        trigger, self._part = part != self._part, part
        alarms = {"bin_full": self.script.bin_is_full, "low_air": time >= self.script.low_air_from}
        passes = controller.scan(time, trigger=trigger, result_ack=False, **alarms)
        if controller.result_valid:
            pockets = self._pockets(part)
            count = self._line.lanes
            lanes = [self._wiring.lane_of(bit, count) for bit in range(count) if passes >> bit & 1]
            self.observations += [GateOpened(lane, pockets) for lane in lanes]
            controller.scan(time, trigger=trigger, result_ack=True, **alarms)

    def _pockets(self, part: int) -> Span:
        return Span(0, self._view.length_mm).shifted(part * self._view.pitch_mm)

    def _note(self, request: Request, reply: Reply, time: HostTime) -> None:
        for verdict in request.verdicts:
            window = self._pockets(self._part + ahead(verdict.start, reply.counter))
            is_reject_in_cycle = verdict.code is not Code.PASS and State.BUSY in reply.state
            timely = State.TAKEN in reply.state or is_reject_in_cycle
            lane = self._wiring.lane_of(verdict.lane, self._line.lanes)
            self.observations.append(VerdictHeard(lane, verdict.code, window, time, timely))
