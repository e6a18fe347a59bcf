"""The belt without its PLC, for a user's own program: sensors and valves as Modbus TCP remote I/O."""

import select
from collections import deque
from pathlib import Path

from pillgate.core.clock import now
from pillgate.core.time import HostTime
from pillgate.plc.links.base import LinkKind
from pillgate.rig import layout
from pillgate.rig.description import LineDescription
from pillgate.rig.faults import Script
from pillgate.rig.gates import Gates
from pillgate.rig.layout import Motion
from pillgate.rig.links import Loopback, ModbusSlave, Pty, wire_timing
from pillgate.rig.plc import OwnPlc, belt_inputs, counter_at
from pillgate.rig.referee import Observation, Readiness

OUTPUTS_AT = 8  # the holding registers for the gates, and then for Ready
WATCHDOG_S = 0.1  # without a write, after which the outputs lose their power
TICK_S = 0.005


class RemoteIo(ModbusSlave):
    """Registers 0 to 4 are the counter's high and low words, the gates' beams, the chutes' and the flags."""

    def __init__(self, line: LineDescription, motion: Motion) -> None:
        super().__init__(LinkKind.MODBUS_TCP)
        self.observations: list[Observation] = []
        self.time = motion.started
        self._line, self._motion, self._script = line, motion, Script()
        self._gates = Gates(line, motion)
        self._outputs = [0, 0]
        self._written = float("-inf")
        self._was_ready = False

    def play(self, script: Script) -> None:
        self._script, self._motion = script, script.disturb(self._motion)
        self._gates.play(script, self._motion)

    def advance(self, time: float) -> None:
        """The outputs have held until now. What arrives next is served at this time."""
        gates, ready = self._outputs
        is_powered = time - self._written <= WATCHDOG_S
        energised = [bool(gates >> lane & 1) for lane in range(self._line.lanes)] if is_powered else None
        self.observations += self._gates.hold(energised, self.time, time)
        if (is_ready := is_powered and bool(ready)) != self._was_ready:
            self._was_ready = is_ready
            self.observations.append(Readiness(is_ready))
        self._gates.beams(time)  # so that it forgets what went by unread
        self.time = HostTime(time)

    def _read(self, first: int, count: int) -> list[int]:
        counter = counter_at(self.time, self._motion, layout.WRAPS_AFTER_S * self._line.speed_mm_s)
        inputs = belt_inputs(self.time, counter, self._motion, self._gates, self._script)
        flags = inputs.drive_stopped | inputs.bin_full << 1 | inputs.low_air << 2 | inputs.air_ok << 3
        words = [counter >> 16, counter & 0xFFFF, inputs.gate_beams, inputs.chute_beams, flags]
        words += [0] * (OUTPUTS_AT - len(words)) + self._outputs
        return words[first : first + count] if first + count <= len(words) else []

    def _write(self, first: int, words: list[int]) -> bool:
        first -= OUTPUTS_AT
        if not 0 <= first < first + len(words) <= len(self._outputs):
            return False
        self._outputs[first : first + len(words)] = words
        self._written = self.time
        return True


class _NullModem:
    """Joins two ports. The daemon reckons with the time that bytes take on the wire, so they take it."""

    def __init__(self, ends: tuple[Path, Path], link: LinkKind, baud: int) -> None:
        self._ports = [Pty(path) for path in ends]
        self._wires: list[deque[tuple[float, bytes]]] = [deque(), deque()]
        self._timing = wire_timing(link, baud, scan_s=0)

    def filenos(self) -> list[int]:
        return [fileno for port in self._ports for fileno in port.filenos()]

    @property
    def next_due(self) -> float:
        return min((wire[0][0] for wire in self._wires if wire), default=float("inf"))

    def carry(self, time: float) -> None:
        for source, wire, sink in zip(self._ports, self._wires, reversed(self._ports), strict=True):
            if data := source.read():
                free_at = max(time, wire[-1][0]) if wire else time
                wire.append((free_at + self._timing.wire_s(len(data)) + self._timing.gap_s, data))
            while wire and wire[0][0] <= time:
                sink.write(wire.popleft()[1])


class OwnPlcCabinet:
    """The cables that a user's own PLC plugs into. `path` is the daemon's end of its link."""

    def __init__(self, path: Path, link: LinkKind, own: OwnPlc, remote_io: RemoteIo, baud: int) -> None:
        self._remote_io = remote_io
        io_path = path.with_name("io")
        io_path.write_text(str(own.io_port))
        self._io_cable = Loopback(io_path)
        self._modem = None
        if link.is_network:
            path.write_text(str(own.tcp_port))
        else:
            own.serial_port.unlink(missing_ok=True)
            self._modem = _NullModem((path, own.serial_port), link, baud)

    def serve(self, orders: int) -> bool:
        """Waits for a moment at most. Gives whether this other descriptor can be read."""
        remote_io, modem = self._remote_io, self._modem
        due = min(remote_io.time + TICK_S, modem.next_due if modem else float("inf"))
        sources = [orders, *self._io_cable.filenos(), *(modem.filenos() if modem else [])]
        ready, _, _ = select.select(sources, [], [], max(0, due - now()))
        remote_io.advance(now())
        if request := self._io_cable.read():
            self._io_cable.write(remote_io.arrive(request))
        if modem:
            modem.carry(now())
        return orders in ready
