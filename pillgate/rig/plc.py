"""The rig's PLC: an encoder, a scan, a serial wire and a valve for each lane. Time is an argument."""

from collections import deque

import numpy as np

from pillgate.core.clock import HostTime
from pillgate.core.position import Span
from pillgate.plc.gate import GateController
from pillgate.plc.messages import COUNTER_BITS, RUN_BITS, Code, ahead, wrapped
from pillgate.plc.text import LineBuffer, decode_request, encode_reply, wire_time_s
from pillgate.rig.faults import Fault, Script
from pillgate.rig.layout import BAUD, GATE_MM, LANES, MM_PER_COUNT, SCAN_S, VALVE_S, Motion
from pillgate.rig.observations import GateOpened, Observation, VerdictHeard

NOISY_BYTES = 0.005
WRAPS_AFTER_MM = 15_000


class SimulatedPlc:
    def __init__(self, motion: Motion, seed: int) -> None:
        self.script = Script()
        self.observations: list[Observation] = []
        self._motion = motion
        self._rng = np.random.default_rng(seed)
        self._next_scan = motion.started
        self._zero_mm: float = WRAPS_AFTER_MM  # so that every run of some length crosses the counter's wrap
        self._controller: GateController | None = self._power_up()
        self._lines = LineBuffer()
        self._inbound: deque[tuple[float, bytes]] = deque()  # each with the time that it clears the wire
        self._outbound: deque[tuple[float, bytes]] = deque()

    @property
    def next_event(self) -> float:
        return min(self._next_scan, self._outbound[0][0]) if self._outbound else self._next_scan

    def hear(self, data: bytes, time: HostTime) -> None:
        self._put_on_wire(self._inbound, data, time)

    def advance(self, time: HostTime) -> bytes:
        """Runs every scan that is due, each at its own time. Returns what has come out of the wire."""
        while self._next_scan <= time:
            self._scan(self._next_scan)
            self._next_scan = HostTime(self._next_scan + SCAN_S)
        return _off_wire(self._outbound, time)

    def _power_up(self) -> GateController:
        return GateController(LANES, run=int(self._rng.integers(1, 1 << RUN_BITS)))

    def _put_on_wire(self, wire: deque[tuple[float, bytes]], data: bytes, time: float) -> None:
        if self.script.strikes(Fault.LINE_NOISE, time):
            data = bytes(
                byte ^ (1 << self._rng.integers(8)) * (self._rng.random() < NOISY_BYTES) for byte in data
            )
        wire.append((max(time, wire[-1][0] if wire else time) + wire_time_s(len(data), BAUD), data))

    def _scan(self, time: HostTime) -> None:
        travel = self._motion.travel_at(time)
        lines = self._lines.feed(_off_wire(self._inbound, time))
        if self.script.strikes(Fault.PLC_RESTART, time):
            self._controller, self._zero_mm, energised = None, travel, [False] * LANES
        else:
            self._controller = self._controller or self._power_up()
            counter = wrapped(int((travel - self._zero_mm) // MM_PER_COUNT), COUNTER_BITS)
            for line in lines:
                self._answer(self._controller, line, counter, time)
            energised = self._controller.outputs(counter, time)

        for lane in (lane for lane in range(LANES) if energised[lane]):
            # The output holds until the next scan, and the valve is not shut until it has moved back.
            shut = self._motion.travel_at(time + SCAN_S + VALVE_S)
            self.observations.append(GateOpened(lane, Span(travel, shut).shifted(-GATE_MM)))

    def _answer(self, controller: GateController, line: bytes, counter: int, time: HostTime) -> None:
        request = decode_request(line)
        reply = controller.answer(request, counter, time) if request else None
        if request is None or reply is None:
            return
        self._put_on_wire(self._outbound, encode_reply(reply), time)
        at_gate = self._motion.travel_at(time) - GATE_MM
        for verdict in request.verdicts:
            start = at_gate + ahead(verdict.start, counter) * MM_PER_COUNT
            timely = start > at_gate and (reply.taken or verdict.code is not Code.PASS)
            window = Span(start, start + verdict.length * MM_PER_COUNT)
            self.observations.append(VerdictHeard(verdict.lane, verdict.code, window, time, timely))


def _off_wire(wire: deque[tuple[float, bytes]], time: float) -> bytes:
    data = b""
    while wire and wire[0][0] <= time:
        data += wire.popleft()[1]
    return data
