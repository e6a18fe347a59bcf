"""The rig's indexed machine, with a PLC that has only the simple handshake."""

from pillgate.core.time import HostTime
from pillgate.plc.links.base import Handshake
from pillgate.plc.protocol import Code
from pillgate.plc.reference.simple import SimpleHandshake
from pillgate.rig.faults import Fault
from pillgate.rig.layout import CameraView, Motion
from pillgate.rig.links import memory_slave_for
from pillgate.rig.plc import IndexedPlc, Wiring
from pillgate.rig.referee import GateOpened, PoweredUp, VerdictHeard


class SimplePlc(IndexedPlc):
    """A restart numbers the parts from 1 again, and leaves the PC's last answer in its memory."""

    def __init__(self, motion: Motion, wiring: Wiring, seed: int, view: CameraView) -> None:
        super().__init__(motion, wiring, seed, view)
        self._memory = memory_slave_for(wiring.link)
        self._block: SimpleHandshake | None = None

    def _answer(self, data: bytes) -> bytes:
        return self._memory.arrive(data) if self._block else b""

    def _scan(self, time: HostTime) -> None:
        part = self._view.number_at(self._motion, time)
        is_triggered, self._part = self._block is not None and part != self._part, part
        if self.script.strikes(Fault.PLC_RESTART, time):
            self._block = None
            self._show_ready(False)
            return
        if self._block is None:
            self.observations.append(PoweredUp(time, self._pockets(part).start))
        block = self._block = self._block or SimpleHandshake(self._view.cycle_s)
        self._memory.show(block.scan(time, self._memory.scanned(), trigger=is_triggered))
        self._show_ready(block.ready)
        if block.is_answered:
            self._sort(block.passes, time)

    def _sort(self, passes: int, time: HostTime) -> None:
        """The bits go to the pockets that are really there. A PLC that gets one bit cannot tell why not."""
        pockets = self._pockets(self._part)
        for bit in range(self._line.lanes):
            lane = self._wiring.lane_of(bit, self._line.lanes)
            code = Code.PASS if passes >> bit & 1 else Code.UNPROVEN
            self.observations.append(VerdictHeard(lane, code, pockets, time, True))
            if code is Code.PASS:
                self.observations.append(GateOpened(lane, pockets))


def indexed_plc(motion: Motion, wiring: Wiring, seed: int, view: CameraView) -> IndexedPlc:
    kind = SimplePlc if wiring.handshake is Handshake.SIMPLE else IndexedPlc
    return kind(motion, wiring, seed, view)
