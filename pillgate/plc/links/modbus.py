"""The Modbus links, RTU and TCP.

pymodbus makes and parses the frames. Its clients are not used: they wait, retry writes, leave no gap
between RTU frames, and take a late reply as the answer to the next request.
"""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from pymodbus.exceptions import ModbusException
from pymodbus.framer import FramerRTU, FramerSocket
from pymodbus.pdu import DecodePDU, ModbusPDU
from pymodbus.pdu.register_message import (
    ReadHoldingRegistersRequest,
    ReadWriteMultipleRegistersRequest,
    WriteMultipleRegistersRequest,
)

from pillgate.core.clock import now
from pillgate.core.time import LONG_AGO, HostTime, Moment
from pillgate.plc.links.base import LinkKind, ModbusTiming, Stopwatch
from pillgate.plc.links.ports import Port
from pillgate.plc.links.registers import REPLY_OFFSET, REPLY_WORDS, RegisterMap
from pillgate.plc.protocol import SEQUENCE_BITS, Reply, Request, ahead

SCAN_MARGIN = 1.1
SHORTEST_FRAME = 8
READ_REPLY_FRAME = 5 + 2 * REPLY_WORDS
_EXCEPTIONS = {
    1: "the PLC lacks this Modbus function; try plc.function_23: false",
    2: "the PLC lacks these registers; check plc.register_base",
}

logging.getLogger("pymodbus").setLevel(logging.CRITICAL + 1)  # its handler could block the timed path


def framer_for(kind: LinkKind, *, is_server: bool) -> FramerRTU | FramerSocket:
    decoder = DecodePDU(is_server)
    return FramerRTU(decoder) if kind is LinkKind.MODBUS_RTU else FramerSocket(decoder)


@dataclass
class _Transaction:
    pdu: ModbusPDU
    sent: HostTime
    size: int
    received: bytes = b""


class ModbusLink:
    """With function 23 the read comes before the PLC's next scan, so it echoes the request before."""

    def __init__(
        self,
        port: Port,
        timing: ModbusTiming,
        layout: RegisterMap,
        device_id: int,
        clock: Callable[[], HostTime] = now,
    ) -> None:
        self.port, self._timing, self._clock, self._layout = port, timing, clock, layout
        self._device_id = device_id
        self.errors = 0
        self.due = LONG_AGO
        self.last_error: str | None = None
        self._framer = framer_for(
            LinkKind.MODBUS_RTU if timing.rtu_frames else LinkKind.MODBUS_TCP, is_server=False
        )
        self._stopwatch = Stopwatch(timing)
        self._queued: deque[ModbusPDU] = deque()
        self._awaited: _Transaction | None = None
        self._transaction_id = self._sequence = 0
        self._is_in_step = False

    @property
    def is_free(self) -> bool:
        return not self._awaited and not self._queued and self._clock() >= self.due

    def send(self, request: Request) -> None:
        base = self._layout.base
        words = self._layout.encode_request(request)
        read = ReadHoldingRegistersRequest(address=base + REPLY_OFFSET, count=REPLY_WORDS)
        self._sequence = request.sequence
        if not self._timing.function_23:
            self._queued += WriteMultipleRegistersRequest(address=base, registers=words), read
        else:
            # An RTU reply names no request. After trouble, a plain read flushes out a late one.
            if not self._is_in_step:
                self._queued.append(read)
            self._queued.append(ReadWriteMultipleRegistersRequest(read.address, read.count, base, words))
        self._transmit()

    def receive(self) -> list[tuple[Reply, Moment]]:
        data = self.port.read()
        time = self._clock()
        replies = []
        if self._awaited:
            self._awaited.received += data
            if response := self._response(self._awaited, time):
                replies = self._conclude(self._awaited, response, time)
            elif self._awaited and time >= self.due:
                self._fail("no reply in time", time)
                self.due = time  # the wire has been quiet long enough
        elif data:
            self._fail("a reply that nothing asked for", time)
        if self._queued and not self._awaited and time >= self.due:
            self._transmit()
        return replies

    def _transmit(self) -> None:
        pdu = self._queued.popleft()
        self._transaction_id = self._framer.next_transaction_id(self._transaction_id)
        pdu.dev_id = self._device_id
        pdu.transaction_id = self._transaction_id
        frame = self._framer.buildFrame(pdu)
        time = self._clock()
        self.port.write(frame)
        self._awaited = _Transaction(pdu, time, len(frame))
        self.due = HostTime(time + self._timing.timeout_s)

    def _response(self, awaited: _Transaction, time: HostTime) -> ModbusPDU | None:
        if self._timing.rtu_frames:
            # An RS-485 driver may add a byte as it switches on, and the framer would drop the reply too.
            awaited.received = b"".join(awaited.received.partition(bytes([self._device_id]))[1:])
        try:
            used, response = self._framer.handleFrame(awaited.received, self._device_id, self._transaction_id)
        except ModbusException:
            used = len(awaited.received)
            response = None
        if response is None:
            awaited.received = awaited.received[used:]
        elif response.isError():
            self._fail(
                _EXCEPTIONS.get(response.exception_code, f"Modbus exception {response.exception_code}"), time
            )
        elif response.function_code != awaited.pdu.function_code:
            self._fail("a reply to an earlier request", time)
        else:
            return response
        return None

    def _conclude(
        self, awaited: _Transaction, response: ModbusPDU, time: HostTime
    ) -> list[tuple[Reply, Moment]]:
        # Noise ahead of a reply may have been on the wire before the PLC acted, so it is not timed.
        size = READ_REPLY_FRAME if response.registers else SHORTEST_FRAME
        served = self._stopwatch.between(awaited.sent, awaited.size, time, size)
        self._awaited = None
        self.due = HostTime(time + self._timing.gap_s)
        if not isinstance(awaited.pdu, ReadHoldingRegistersRequest):
            # A scan must see this write before the next frame lands.
            scanned = served.latest + SCAN_MARGIN * self._timing.scan_s - self._timing.wire_s(SHORTEST_FRAME)
            self.due = max(self.due, HostTime(scanned))
        if self._queued:
            return []

        was_in_step = self._is_in_step
        self._is_in_step = True
        reply = self._layout.decode_reply(response.registers)
        if reply is None:
            self.errors += 1
            self.last_error = "a wrong check word; check the PLC's program and plc.word_order"
            return []
        # Only a fresh echo shows that the program is running, and that its counter is one scan old at most.
        lag = ahead(self._sequence, reply.sequence, SEQUENCE_BITS)
        if lag == 0 or (lag == 1 and was_in_step and self._timing.function_23):
            return [(reply, Moment(HostTime(served.earliest - self._timing.scan_s), served.latest))]
        return []

    def _fail(self, cause: str, time: HostTime) -> None:
        self.errors += 1
        self.last_error = cause
        self._queued.clear()
        self._awaited = None
        self._is_in_step = False
        # On RTU the true reply may still be coming. Asking again now would keep every reply one behind.
        is_rtu = self._timing.rtu_frames
        self.due = HostTime(time + (self._timing.timeout_s if is_rtu else self._timing.scan_s))
