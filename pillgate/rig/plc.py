"""The rig's PLC: a scan, a wire and a power supply, whatever machine it drives. Time is an argument."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from pillgate.core.clock import HostTime
from pillgate.plc.controller import Controller
from pillgate.plc.gate import GateController, GateSettings
from pillgate.plc.link import LinkKind, LinkTiming
from pillgate.plc.messages import LATCHED, RUN_BITS, Reply, Request, State
from pillgate.rig.faces import ModbusSlave, SlaveLink, TextSlave
from pillgate.rig.faults import Fault, Script
from pillgate.rig.layout import BAUD, LANES, MM_PER_COUNT, SCAN_S, Motion
from pillgate.rig.observations import Observation

NOISY_BYTES = 0.005
Program = TypeVar("Program", bound=Controller)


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
        self._pace = LinkTiming(wiring.link, BAUD, SCAN_S, batch=0)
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
        if self.script.strikes(Fault.PLC_RESTART, time):
            self._retained = self._running[0].reply().state & LATCHED if self._running else self._retained
            self._running = None
            return
        if self._running is None:
            link, run = self._wiring.link, int(self._rng.integers(1, 1 << RUN_BITS))
            self._running = (
                self._power_up(run, time),
                TextSlave() if link is LinkKind.SERIAL else ModbusSlave(link),
            )
        controller, face = self._running
        self._drive(controller, time)
        for request in face.requests():
            if controller.hear(request):
                reply = controller.reply()
                self._note(request, reply, time)
                self._put_on_wire(self._outbound, face.publish(reply, asked=True), time)
        face.publish(controller.reply(), asked=False)

    @abstractmethod
    def _power_up(self, run: int, time: HostTime) -> Program: ...

    @abstractmethod
    def _drive(self, controller: Program, time: HostTime) -> None:
        """Runs one scan on the machine's inputs, and observes what its outputs let through."""

    @abstractmethod
    def _note(self, request: Request, reply: Reply, time: HostTime) -> None: ...
