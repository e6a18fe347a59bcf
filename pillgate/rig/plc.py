"""The rig's PLC: an encoder, a scan, a wire, and a valve and sensors for each lane. Time is an argument."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pillgate.core.clock import HostTime
from pillgate.core.position import Span
from pillgate.plc.gate import GateController, GateSettings, Inputs
from pillgate.plc.link import LinkKind, Pace
from pillgate.plc.messages import COUNTER_BITS, LATCHED, RUN_BITS, Code, Reply, Request, State, ahead, wrapped
from pillgate.rig.faces import Face, ModbusFace, TextFace
from pillgate.rig.faults import Fault, Script
from pillgate.rig.layout import BAUD, GATE_MM, LANES, MM_PER_COUNT, SCAN_S, VALVE_S, Motion
from pillgate.rig.observations import GateOpened, Observation, VerdictHeard

NOISY_BYTES = 0.005
WRAPS_AFTER_MM = 15_000
CHUTE = Span(50, 60)  # travel, after a reject meets the gate, during which it breaks the chute's beam


@dataclass(frozen=True)
class Wiring:
    link: LinkKind = LinkKind.SERIAL
    gate_sensors: bool = False
    turnaround_s: float = 0.0  # a Modbus slave's, beyond the gap that ends a frame
    program: Callable[[GateSettings, int, int, State], GateController] = GateController

    @property
    def settings(self) -> GateSettings:
        # In the order of GateSettings: most step, roll-back, slip, closing, confirm.
        distances_mm = (6, 5, 10, 20, 100) if self.gate_sensors else (6, 5)
        return GateSettings(LANES, *(round(mm / MM_PER_COUNT) for mm in distances_mm))


class SimulatedPlc:
    def __init__(self, motion: Motion, wiring: Wiring, seed: int) -> None:
        self.observations: list[Observation] = []
        self._motion, self._wiring = motion, wiring
        self._pace = Pace(wiring.link, BAUD, SCAN_S, batch=0)
        self._rng = np.random.default_rng(seed)
        self._next_scan = motion.started
        self._zero_mm: float = WRAPS_AFTER_MM  # so that every run of some length crosses the counter's wrap
        self._running: tuple[GateController, Face] | None = None
        self._inbound: deque[tuple[float, bytes]] = deque()  # each with the time that it clears the wire
        self._outbound: deque[tuple[float, bytes]] = deque()
        self._in_chute: list[tuple[int, Span]] = []
        self._gate_beams, self._retained = 0, State.NONE
        self.play(Script())

    def play(self, script: Script) -> None:
        self.script, self._motion = script, script.disturb(self._motion)
        self._coming = [
            deque(one.span for one in script.placements if one.lane == lane) for lane in range(LANES)
        ]

    @property
    def next_event(self) -> float:
        return min([self._next_scan, *(wire[0][0] for wire in (self._inbound, self._outbound) if wire)])

    def hear(self, data: bytes, time: HostTime) -> None:
        turnaround_s = 0 if self._wiring.link is LinkKind.SERIAL else self._wiring.turnaround_s
        self._put_on_wire(self._inbound, data, time + self._pace.gap_s + turnaround_s)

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
            wire.append((max(time, wire[-1][0] if wire else time) + self._pace.wire_s(len(data)), data))

    def _scan(self, time: HostTime) -> None:
        travel = self._motion.encoder_at(time)
        if self.script.strikes(Fault.PLC_RESTART, time):
            self._retained = self._running[0].reply().state & LATCHED if self._running else self._retained
            self._running, self._zero_mm = None, travel
            return
        counter = wrapped(int((travel - self._zero_mm) // MM_PER_COUNT), COUNTER_BITS)
        controller, face = self._running = self._running or self._power_up(counter)
        gate_beams, chute_beams = self._beams(travel - GATE_MM)
        energised = controller.scan(Inputs(counter, True, gate_beams, chute_beams), time)
        for request in face.requests():
            if controller.hear(request):
                reply = controller.reply()
                self._note(request, reply, time)
                self._put_on_wire(self._outbound, face.publish(reply, asked=True), time)
        face.publish(controller.reply(), asked=False)

        for lane in range(LANES):
            if energised[lane]:
                # The output holds until the next scan, and the valve is not shut until it has moved back.
                shut = self._motion.travel_at(time + SCAN_S + VALVE_S)
                self.observations.append(GateOpened(lane, Span(travel, shut).shifted(-GATE_MM)))
            elif (gate_beams & ~self._gate_beams) >> lane & 1:
                self._in_chute.append((lane, CHUTE.shifted(travel - GATE_MM)))
        self._gate_beams = gate_beams

    def _power_up(self, counter: int) -> tuple[GateController, Face]:
        run, link = int(self._rng.integers(1, 1 << RUN_BITS)), self._wiring.link
        face = TextFace() if link is LinkKind.SERIAL else ModbusFace(link)
        return self._wiring.program(self._wiring.settings, run, counter, self._retained), face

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
            self.observations.append(VerdictHeard(verdict.lane, verdict.code, window, time, timely))
