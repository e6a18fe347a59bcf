"""What the rig's PLC drives: a belt with an encoder and a valve for each lane, or an indexed machine."""

from collections import deque

from pillgate.core.clock import HostTime
from pillgate.core.position import Span
from pillgate.plc.gate import GateController, Inputs
from pillgate.plc.indexed import IndexedController
from pillgate.plc.messages import COUNTER_BITS, Code, Reply, Request, State, ahead, wrapped
from pillgate.rig.faults import Script
from pillgate.rig.layout import (
    GATE_MM,
    LANES,
    MM_PER_COUNT,
    SCAN_S,
    SPEED_MM_S,
    TABLET_MM,
    VALVE_S,
    WRAPS_AFTER_S,
    Motion,
)
from pillgate.rig.observations import GateOpened, VerdictHeard
from pillgate.rig.plc import SimulatedPlc, Wiring
from pillgate.rig.views import CameraView

CHUTE = Span(50, 60)  # travel, after a reject meets the gate, during which it breaks the chute's beam


class BeltPlc(SimulatedPlc[GateController]):
    def __init__(self, motion: Motion, wiring: Wiring, seed: int) -> None:
        super().__init__(motion, wiring, seed)
        self._zero_mm: float | None = None
        self._in_chute: list[tuple[int, Span]] = []
        self._gate_beams = 0

    def play(self, script: Script) -> None:
        super().play(script)
        self._coming = [
            deque(one.span for one in script.placements if one.lane == lane) for lane in range(LANES)
        ]

    def _power_up(self, run: int, time: HostTime) -> GateController:
        is_first = self._zero_mm is None
        self._zero_mm = WRAPS_AFTER_S * SPEED_MM_S if is_first else self._motion.encoder_at(time)
        return self._wiring.program(self._wiring.settings, run, self._counter(time), self._retained)

    def _counter(self, time: HostTime) -> int:
        return wrapped(
            int((self._motion.encoder_at(time) - (self._zero_mm or 0)) // MM_PER_COUNT), COUNTER_BITS
        )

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
        self._view, self._part = view, 0

    def _power_up(self, run: int, time: HostTime) -> IndexedController:
        self._part = self._view.number_at(self._motion, time)
        return IndexedController(self._view.cycle_s, run)

    def _drive(self, controller: IndexedController, time: HostTime) -> None:
        part = self._view.number_at(self._motion, time)
        trigger, self._part = part != self._part, part
        passes = controller.scan(time, trigger=trigger, result_ack=False)
        if controller.result_valid:
            pockets = self._pockets(part)
            self.observations += [
                GateOpened(self._wiring.lane_of(bit), pockets) for bit in range(LANES) if passes >> bit & 1
            ]
            controller.scan(time, trigger=trigger, result_ack=True)

    def _pockets(self, part: int) -> Span:
        return Span(0, self._view.length_mm).shifted(part * self._view.pitch_mm)

    def _note(self, request: Request, reply: Reply, time: HostTime) -> None:
        """A verdict is given the window that it would have on a belt, for a tablet amid its pocket."""
        for verdict in request.verdicts:
            middle = self._pockets(self._part + ahead(verdict.start, reply.counter)).middle
            window = Span(-TABLET_MM / 2 - VALVE_S * SPEED_MM_S, TABLET_MM / 2).shifted(middle)
            timely = State.TAKEN in reply.state or (
                verdict.code is not Code.PASS and State.BUSY in reply.state
            )
            lane = self._wiring.lane_of(verdict.lane)
            self.observations.append(VerdictHeard(lane, verdict.code, window, time, timely))
