"""The rig's PLC, and the belt or indexed machine that it drives. Time is an argument."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from pillgate.core.position import Span
from pillgate.core.time import HostTime
from pillgate.plc.links.base import LinkKind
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
from pillgate.rig.faults import Fault, Script
from pillgate.rig.layout import GATE_MM, LANES, MM_PER_COUNT, SCAN_S, SPEED_MM_S, VALVE_S, CameraView, Motion
from pillgate.rig.links import SlaveLink, slave_for, wire_timing
from pillgate.rig.referee import GateOpened, Observation, VerdictHeard

NOISY_BYTES = 0.005
Program = TypeVar("Program", bound=Controller)

CHUTE = Span(50, 60)  # travel, after a reject meets the gate, during which it breaks the chute's beam


@dataclass(frozen=True)
class Wiring:
    link: LinkKind = LinkKind.SERIAL
    gate_sensors: bool = False
    valves_reversed: bool = False  # output 0 drives the valve of the last lane; the sensors stay right
    turnaround_s: float = 0.0  # a Modbus slave's, beyond the gap that ends a frame
    program: Callable[[GateSettings, int, int, State], GateController] = GateController

    def lane_of(self, output: int) -> int:
        return LANES - 1 - output if self.valves_reversed else output

    @property
    def settings(self) -> GateSettings:
        # In the order of GateSettings: most step, roll-back, slip, closing, confirm.
        distances_mm = (6, 5, 10, 20, 100) if self.gate_sensors else (6, 5)
        return GateSettings(LANES, *(round(mm / MM_PER_COUNT) for mm in distances_mm))


class SimulatedPlc(ABC, Generic[Program]):
    def __init__(self, motion: Motion, wiring: Wiring, seed: int) -> None:
        self.observations: list[Observation] = []
        self._motion, self._wiring = motion, wiring
        self._timing = wire_timing(wiring.link, layout.BAUD, SCAN_S)
        self._rng = np.random.default_rng(seed)
        self._next_scan = motion.started
        self._running: tuple[Program, SlaveLink] | None = None
        self._inbound: deque[tuple[float, bytes]] = deque()  # each with the time that it clears the wire
        self._outbound: deque[tuple[float, bytes]] = deque()
        self._retained = State.NONE
        self.play(Script())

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
                self._next_scan = HostTime(self._next_scan + SCAN_S)
            elif self._inbound and due == self._inbound[0][0]:
                data = self._inbound.popleft()[1]
                if self._running:
                    self._put_on_wire(self._outbound, self._running[1].arrive(data), due)
            else:
                sent += self._outbound.popleft()[1]
        return sent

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

    @abstractmethod
    def _power_up(self, run: int, time: HostTime) -> Program: ...

    @abstractmethod
    def _drive(self, controller: Program, time: HostTime) -> None:
        """Runs one scan on the machine's inputs, and observes what its outputs let through."""

    @abstractmethod
    def _note(self, request: Request, reply: Reply, time: HostTime) -> None: ...


class BeltPlc(SimulatedPlc[GateController]):
    def __init__(self, motion: Motion, wiring: Wiring, seed: int) -> None:
        super().__init__(motion, wiring, seed)
        self._zero_mm: float | None = None
        self._in_chute: list[tuple[int, Span]] = []
        self._gate_beams = 0

    def play(self, script: Script) -> None:
        super().play(script)
        self._coming = script.spans_by_lane()

    def _power_up(self, run: int, time: HostTime) -> GateController:
        is_first = self._zero_mm is None
        self._zero_mm = layout.WRAPS_AFTER_S * SPEED_MM_S if is_first else self._motion.encoder_at(time)
        return self._wiring.program(self._wiring.settings, run, self._counter(time), self._retained)

    def _counter(self, time: HostTime) -> int:
        travel_mm = self._motion.encoder_at(time) - (self._zero_mm or 0)
        return wrapped(int(travel_mm // MM_PER_COUNT), COUNTER_BITS)

    def _drive(self, controller: GateController, time: HostTime) -> None:
        travel = self._motion.encoder_at(time)
        gate_beams, chute_beams = self._beams(travel - GATE_MM)
        is_stopped = self._motion.stop[0] <= time <= self._motion.stop[1]
        inputs = Inputs(self._counter(time), True, gate_beams, chute_beams, drive_stopped=is_stopped)
        energised = controller.scan(inputs, time)
        for lane in range(LANES):
            if energised[self._wiring.lane_of(lane)]:
                # The output holds until the next scan, and the valve is not shut until it has moved back.
                shut = self._motion.travel_at(time + SCAN_S + VALVE_S)
                self.observations.append(GateOpened(lane, Span(travel, shut).shifted(-GATE_MM)))
            elif (gate_beams & ~self._gate_beams) >> lane & 1:
                self._in_chute.append((lane, CHUTE.shifted(travel - GATE_MM)))
        self._gate_beams = gate_beams

    def _beams(self, at_gate_mm: float) -> tuple[int, int]:
        for spans in self._coming:
            while spans and spans[0].end < at_gate_mm:
                spans.popleft()
        self._in_chute = [(lane, span) for lane, span in self._in_chute if span.end >= at_gate_mm]
        at_gate = {lane for lane, spans in enumerate(self._coming) if spans and spans[0].start <= at_gate_mm}
        in_chute = {lane for lane, span in self._in_chute if span.start <= at_gate_mm}
        return sum(1 << lane for lane in at_gate), sum(1 << lane for lane in in_chute)

    def _note(self, request: Request, reply: Reply, time: HostTime) -> None:
        at_gate = self._motion.travel_at(time) - GATE_MM
        for verdict in request.verdicts:
            start = at_gate + ahead(verdict.start, reply.counter) * MM_PER_COUNT
            timely = start >= at_gate and (State.TAKEN in reply.state or verdict.code is not Code.PASS)
            window = Span(start, start + verdict.length * MM_PER_COUNT)
            lane = self._wiring.lane_of(verdict.lane)
            self.observations.append(VerdictHeard(lane, verdict.code, window, time, timely))


class IndexedPlc(SimulatedPlc[IndexedController]):
    """One signal triggers the camera and the PLC. The machine acts on a result in the scan after it."""

    def __init__(self, motion: Motion, wiring: Wiring, seed: int, view: CameraView) -> None:
        super().__init__(motion, wiring, seed)
        self._view = view
        self._part = 0

    def _power_up(self, run: int, time: HostTime) -> IndexedController:
        self._part = self._view.number_at(self._motion, time)
        return IndexedController(self._view.cycle_s, run)

    def _drive(self, controller: IndexedController, time: HostTime) -> None:
        part = self._view.number_at(self._motion, time)
        trigger, self._part = part != self._part, part
        passes = controller.scan(time, trigger=trigger, result_ack=False)
        if controller.result_valid:
            pockets = self._pockets(part)
            lanes = [self._wiring.lane_of(bit) for bit in range(LANES) if passes >> bit & 1]
            self.observations += [GateOpened(lane, pockets) for lane in lanes]
            controller.scan(time, trigger=trigger, result_ack=True)

    def _pockets(self, part: int) -> Span:
        return Span(0, self._view.length_mm).shifted(part * self._view.pitch_mm)

    def _note(self, request: Request, reply: Reply, time: HostTime) -> None:
        """A verdict is given the window that it would have on a belt, for a tablet amid its pocket."""
        for verdict in request.verdicts:
            middle = self._pockets(self._part + ahead(verdict.start, reply.counter)).middle
            window = Span(-layout.TABLET_MM / 2 - VALVE_S * SPEED_MM_S, layout.TABLET_MM / 2).shifted(middle)
            is_reject_in_cycle = verdict.code is not Code.PASS and State.BUSY in reply.state
            timely = State.TAKEN in reply.state or is_reject_in_cycle
            lane = self._wiring.lane_of(verdict.lane)
            self.observations.append(VerdictHeard(lane, verdict.code, window, time, timely))
