"""A Modbus master: one transaction at a time, on a wire that may add noise, echo, repeat or be late.

pymodbus makes the requests. Its clients are not used: they wait, retry writes, leave no gap between RTU
frames, and take a late reply as the answer to the next request. Its framers drop a reply along with the
noise beside it, so replies are looked for here.
"""

import logging
import re
import struct
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle

from pymodbus.framer import FramerRTU, FramerSocket
from pymodbus.pdu import DecodePDU, ModbusPDU

from pillgate.core.clock import now
from pillgate.core.time import LONG_AGO, HostTime, Moment
from pillgate.plc.links.base import ModbusTiming, Stopwatch
from pillgate.plc.links.diagnosis import LINE_KEYS, TURNAROUND_KEY, Troubles, late_reply, shown
from pillgate.plc.links.ports import Port, trouble_of

READ_HOLDING, READ_INPUT, WRITE, READ_WRITE = 3, 4, 16, 23  # function codes
EXCEPTION = 0x80  # added to the function code
SCAN_MARGIN = 1.1
SHORTEST_REQUEST = 8
BYTES_KEPT = 1024
# Some servers return a fixed transaction id, or ours plus 1. Neither is then mistaken for an earlier one.
TRANSACTION_IDS = range(0x100, 0xFF00, 2)
IDS_REMEMBERED = 64

# A reply's size follows from its function, because some servers put a wrong length in the TCP header.
_FUNCTION = rb"(?P<pdu>[\x03\x04\x17](?P<count>.)|[\x10\x80-\x97])"
_TCP_START = re.compile(rb"(?P<id>..)\0\0\0[^\0](?P<unit>.)" + _FUNCTION, re.DOTALL)
_RTU_START = re.compile(rb"(?=(?P<unit>.)" + _FUNCTION + b")", re.DOTALL)

logging.getLogger("pymodbus").setLevel(logging.CRITICAL + 1)  # its handler could block the timed path


@dataclass(frozen=True)
class ModbusFrame:
    transaction_id: int | None
    unit: int
    pdu: bytes

    @property
    def function(self) -> int:
        return self.pdu[0]


@dataclass(frozen=True)
class Response:
    registers: tuple[int, ...]
    served: Moment
    is_named: bool  # it bears its request's transaction id; any other may answer an earlier request


@dataclass(frozen=True)
class _Transaction:
    pdu: ModbusPDU
    frame: bytes
    sent: HostTime


def _pdu_end(start: re.Match[bytes]) -> int:
    if start["count"] is not None:
        return start.end("pdu") + start["count"][0]
    return start.end("pdu") + (4 if start["pdu"][0] == WRITE else 1)


def tcp_frames(data: bytes) -> tuple[list[ModbusFrame], bytes]:
    """The whole replies among the bytes, and what follows the last."""
    frames = []
    while (start := _TCP_START.search(data)) and (end := _pdu_end(start)) <= len(data):
        transaction_id = int.from_bytes(start["id"])
        frames.append(ModbusFrame(transaction_id, start["unit"][0], data[start.start("pdu") : end]))
        data = data[end:]
    return frames, data


def rtu_frames(data: bytes, unit: int | None = None) -> tuple[list[ModbusFrame], bytes]:
    """As `tcp_frames`, for replies whose CRC holds. Given a unit, all other units' replies are noise."""
    frames = []
    used = 0
    for start in _RTU_START.finditer(data):
        at, end = start.start(), _pdu_end(start)
        if at < used or end + 2 > len(data) or unit not in (None, data[at]):
            continue
        if FramerRTU.check_CRC(data[at:end], int.from_bytes(data[end : end + 2])):
            frames.append(ModbusFrame(None, data[at], data[at + 1 : end]))
            used = end + 2
    return frames, data[used:]


class ModbusMaster:
    """It never waits, and never sends a request twice."""

    def __init__(
        self, port: Port, timing: ModbusTiming, device_id: int, clock: Callable[[], HostTime] = now
    ) -> None:
        self._port, self._timing, self._device_id, self._clock = port, timing, device_id, clock
        self.troubles = Troubles()
        self.due = LONG_AGO
        self._framer = (FramerRTU if timing.rtu_frames else FramerSocket)(DecodePDU(False))
        self._stopwatch = Stopwatch(timing, port)
        self._ids = cycle(TRANSACTION_IDS)
        self._earlier_ids: deque[int] = deque(maxlen=IDS_REMEMBERED)
        self._missed_ids: deque[int] = deque(maxlen=IDS_REMEMBERED)
        self._queued: deque[ModbusPDU] = deque()
        self._awaited: _Transaction | None = None
        self._responses: list[Response] = []
        self._received = b""
        self._echoes = False
        self._taken: ModbusFrame | None = None
        self._quiet_by = LONG_AGO

    @property
    def is_free(self) -> bool:
        return not self._awaited and not self._queued and self._clock() >= self.due

    def ask(self, *pdus: ModbusPDU) -> None:
        """Sends these in turn. A failure is counted in `troubles`, and drops the rest."""
        self._queued = deque(pdus)
        self._responses = []
        self._transmit()

    def poll(self) -> list[Response]:
        """One response for each request that was asked, once the last has come. Call it often."""
        data = self._port.read()
        time = self._clock()
        responses = self._hear(data, time) if data else []
        if self._awaited and time >= self.due:
            self._give_up(self._awaited, time)
        if self._queued and not self._awaited and time >= self.due:
            self._transmit()
        return responses

    def _transmit(self) -> None:
        pdu = self._queued.popleft()
        pdu.dev_id = self._device_id
        pdu.transaction_id = next(self._ids)
        frame = self._framer.buildFrame(pdu)
        self._received = b""  # what came before a request is no part of its reply
        time = self._clock()
        self._port.write(frame)
        self._awaited = _Transaction(pdu, frame, time)
        self.due = HostTime(time + self._timing.timeout_s)

    def _hear(self, data: bytes, time: HostTime) -> list[Response]:
        awaited = self._awaited
        if not awaited:
            # An RTU request needs a silence before it, but endless noise must not hold it back.
            self.due = max(self.due, min(HostTime(time + self._timing.gap_s), self._quiet_by))
        frames = self._new_frames(data, time)
        if not frames:
            return []
        function = frames[0].function
        if not awaited or len(frames) > 1 or (function < EXCEPTION and function != awaited.pdu.function_code):
            # The true reply may still be coming. Asking again now would keep every reply one behind.
            self._fail(late_reply(self._timing.timeout_s), time, pause_s=self._timing.timeout_s)
        elif function >= EXCEPTION:
            pause_s = self._timing.timeout_s if self._timing.rtu_frames else self._timing.scan_s
            self._fail(_refusal(awaited.pdu, frames[0].pdu[1]), time, pause_s)
        else:
            return self._conclude(awaited, frames[0], time)
        return []

    def _new_frames(self, data: bytes, time: HostTime) -> list[ModbusFrame]:
        """Without noise, echoes, repeats, and replies that name an earlier request."""
        self._received = (self._received + data)[-BYTES_KEPT:]
        after_echo = self._after_echo()
        is_rtu = self._timing.rtu_frames
        frames, rest = rtu_frames(after_echo, self._device_id) if is_rtu else tcp_frames(after_echo)
        if frames:
            self._received = rest
        if any(frame.transaction_id in self._missed_ids for frame in frames):
            self.troubles.explain(late_reply(self._timing.timeout_s), time)
        frames = [frame for frame in dict.fromkeys(frames) if frame.transaction_id not in self._earlier_ids]
        if new := [frame for frame in frames if frame != self._taken]:
            return new
        # A PLC whose registers have not changed rightly gives the same reply again.
        return [
            frame for frame in frames if self._awaited and frame.function == self._awaited.pdu.function_code
        ]

    def _after_echo(self) -> bytes:
        """Now and then the first 8 bytes of a write are exactly its reply, CRC and all."""
        if not self._awaited:
            return self._received
        _, echo, rest = self._received.rpartition(self._awaited.frame)
        self._echoes |= bool(echo)
        return b"" if self._echoes and self._awaited.frame.startswith(self._received) else rest

    def _conclude(self, awaited: _Transaction, frame: ModbusFrame, time: HostTime) -> list[Response]:
        # Noise and echo may have been on the wire before the PLC acted, so only the reply itself is timed.
        served = self._stopwatch.between(awaited.sent, len(awaited.frame), time, len(frame.pdu) + 3)
        words = b"" if frame.function == WRITE else frame.pdu[2:]
        registers = struct.unpack_from(f">{len(words) // 2}H", words)
        self._responses.append(
            Response(registers, served, frame.transaction_id == awaited.pdu.transaction_id)
        )
        self._taken = frame
        due = time + self._timing.gap_s
        if frame.function in (WRITE, READ_WRITE):
            # A scan must see this write before the next frame lands.
            on_wire_s = self._timing.wire_s(SHORTEST_REQUEST) if served.latest < time else 0
            due = max(due, served.latest + SCAN_MARGIN * self._timing.scan_s - on_wire_s)
        self._rest_until(HostTime(due))
        return [] if self._queued else self._responses

    def _give_up(self, awaited: _Transaction, time: HostTime) -> None:
        self._missed_ids.append(awaited.pdu.transaction_id)
        arrived = self._received.replace(awaited.frame, b"")
        cause = trouble_of(self._port) or self._unreadable(arrived)
        silence = self._silence(awaited, has_echo=arrived != self._received)
        self.troubles.note(cause or silence, time, is_vague=not cause)
        self._queued.clear()
        self._rest_until(time)  # the wire has been quiet long enough

    def _fail(self, cause: str, time: HostTime, pause_s: float) -> None:
        self.troubles.note(cause, time)
        self._queued.clear()
        self._rest_until(HostTime(time + pause_s))

    def _rest_until(self, due: HostTime) -> None:
        if self._awaited:
            self._earlier_ids.append(self._awaited.pdu.transaction_id)
        self._awaited = None
        self.due = due
        self._quiet_by = HostTime(due + 2 * self._timing.gap_s)

    def _unreadable(self, arrived: bytes) -> str | None:
        """What is wrong with bytes that held no reply. None if they are a stray byte or two, or nothing."""
        timing = self._timing
        if len(arrived) < 3:
            return None
        if frames := rtu_frames(arrived)[0]:
            if not timing.rtu_frames:
                return "an RTU frame came, with no TCP header; set plc.rtu_over_tcp: true"
            return (
                f"a reply came from unit {frames[0].unit}, not {self._device_id}; "
                f"set plc.device_id: {frames[0].unit} if that is the PLC, and allow no other master"
            )
        if timing.rtu_frames and not timing.line and tcp_frames(arrived)[0]:
            return "a Modbus TCP frame came; remove plc.rtu_over_tcp"
        start = (_RTU_START if timing.rtu_frames else _TCP_START).match(arrived)
        came = f"{len(arrived)} bytes came ({shown(arrived)})"
        if start and start["unit"][0] == self._device_id:
            if len(arrived) < _pdu_end(start) + 2 * timing.rtu_frames:
                return f"{came}, only the start of a reply; check the cable, or raise {TURNAROUND_KEY}"
            return f"{came}, a reply with a wrong CRC; check the cable, its shield and its termination"
        if timing.line:
            return (
                f"{came} that are not Modbus; check {LINE_KEYS}, plc.link, and that A and B are not swapped"
            )
        if timing.rtu_frames:
            return f"{came} that are not Modbus; check the gateway's baud rate and parity, and plc.tcp_port"
        return f"{came} that are not Modbus TCP; check plc.tcp_port, plc.address and plc.rtu_over_tcp"

    def _silence(self, awaited: _Transaction, *, has_echo: bool) -> str:
        if self._responses and awaited.pdu.function_code == READ_WRITE:
            return "a read was answered, but function 23 was not; set plc.function_23: false"
        unit = f"plc.device_id (now {self._device_id})"
        if not self._timing.line:
            return f"the connection is open, but nothing came; check {unit}, plc.rtu_over_tcp and the cable"
        came = "only the echo of the request came" if has_echo else "nothing came"
        return f"{came}; check the cable, the PLC's power, {unit}, {LINE_KEYS}"


def _refusal(request: ModbusPDU, code: int) -> str:
    function = request.function_code
    is_read = function in (READ_HOLDING, READ_INPUT)
    lacking = {
        READ_HOLDING: "set plc.reply_registers: input",
        READ_INPUT: "set plc.reply_registers: holding",
        WRITE: "allow the PC to write holding registers",
        READ_WRITE: "set plc.function_23: false",
    }
    reply_keys = "plc.register_base, plc.reply_base and plc.reply_registers"
    meaning, cure = {
        1: ("no such function", lacking[function]),
        2: (
            f"no registers at {request.address}" if is_read else "no such registers to write",
            f"check {reply_keys if is_read else 'plc.register_base, and that the PC may write there'}",
        ),
        3: ("too many registers", f"check {reply_keys}" if is_read else "lower plc.batch"),
        6: ("busy", "let no other master poll it"),
        10: ("the gateway has no such route", "check plc.device_id and the gateway's routes"),
        11: ("no reply behind the gateway", "check plc.device_id, and the gateway's cable and baud rate"),
    }.get(code, ("its server failed", "see the PLC's own diagnostics, and that it is in RUN"))
    return f"the PLC refused function {function} with exception {code}, {meaning}; {cure}"
