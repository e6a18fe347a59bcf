"""PLCs with the quirks that users of real ones report, on a virtual clock. Their counter is that clock."""

import heapq
import struct
from itertools import count

from pillgate.config.plc import ModbusRtuConfig, ModbusTcpConfig, SerialConfig
from pillgate.plc.links import text
from pillgate.plc.links.modbus import ModbusLink
from pillgate.plc.links.registers import RegisterMap
from pillgate.plc.links.serial import TextLink
from pillgate.plc.protocol import Reply, Request, State

SCAN_MS = 5
RUN = 0x5A17C3E2
LINKS = {
    "rtu": lambda **keys: ModbusRtuConfig.model_validate({"port": "/dev/null", **keys}),
    "tcp": lambda **keys: ModbusTcpConfig.model_validate({"address": "127.0.0.1", **keys}),
    "gateway": lambda **keys: LINKS["tcp"](**{"rtu_over_tcp": True, **keys}),
    "text": lambda **keys: SerialConfig.model_validate({"port": "/dev/null", **keys}),
}


def with_crc(data):
    value = 0xFFFF
    for byte in data:
        value ^= byte
        for _ in range(8):
            value = value >> 1 ^ (0xA001 if value & 1 else 0)
    return data + struct.pack("<H", value)


def plain(_, reply):
    return [(0, reply)]


class QuirkyPlc:
    """It is its link's port too. `quirk(request, reply)` gives what it sends, each with a delay in ms."""

    def __init__(self, kind, quirk=plain, **traits):
        self.kind, self.quirk, self.ms = kind, quirk, 0
        self.unit, self.base, self.reply_at, self.reply_function = 1, 0, 110, 3
        self.functions, self.refuses = {3, 4, 16, 23}, True
        self.turnaround_ms = 1
        self.lag_ms = 0  # until the program sees a write
        self.runs = True
        self.counter = lambda ms: ms
        self.scans_before_reading = False  # in function 23
        self.most_written = 121
        self.encode = RegisterMap().encode_reply
        vars(self).update(traits)
        self.request, self.run = Request(0, 0, 0, 0), 0x10029
        self._written, self._published = [0] * 110, [0] * 12
        self._events, self._order = [], count()
        self._received, self._last_sent = b"", 0
        self.byte_ms = 10 / 115.2 if kind in ("rtu", "text") else 0
        self._scan()

    def now(self):
        return self.ms / 1000

    def fileno(self):
        return None

    def close(self):
        pass

    def write(self, data):
        self._at(self.ms + len(data) * self.byte_ms, self._answer, data)

    def read(self):
        data, self._received = self._received, b""
        return data

    def tick(self):
        self.ms += 1
        if self.ms % SCAN_MS == 0:
            self._scan()
        while self._events and self._events[0][0] <= self.ms:
            _, _, action, data = heapq.heappop(self._events)
            action(data)

    def _at(self, ms, action, data):
        heapq.heappush(self._events, (ms, next(self._order), action, data))

    def _deliver(self, data):
        self._received += data

    def _store(self, words):
        self._written[: len(words)] = words

    def _scan(self):
        if self.runs and self.kind != "text":
            self._take(RegisterMap().decode_request(self._written))
            self._published = self.encode(self._reply())

    def _take(self, request):
        if request:
            self.run += request.pc_run != self.request.pc_run
            self.request = request

    def _reply(self):
        return Reply(
            self.request.pc_run, self.run, self.request.sequence, self.counter(self.ms), State.AT_SPEED
        )

    def _answer(self, frame):
        for delay_ms, data in self.quirk(frame, self._frame(frame)):
            # A wire keeps its bytes in order. An echo has a delay below 0, and has had its time on the wire.
            begins = max(self._last_sent, self.ms + self.turnaround_ms + delay_ms)
            self._last_sent = begins + len(data) * self.byte_ms * (delay_ms >= 0)
            self._at(self._last_sent, self._deliver, data)

    def _frame(self, frame):
        if self.kind == "text":
            self._take(text.decode_request(frame.strip()))
            return text.encode_reply(self._reply())
        if self.kind == "tcp":
            pdu = frame[2:4] == bytes(2) and frame[6] == self.unit and self._serve(frame[7:])
            return frame[:4] + struct.pack(">HB", len(pdu) + 1, self.unit) + pdu if pdu else b""
        pdu = with_crc(frame[:-2]) == frame and frame[0] == self.unit and self._serve(frame[1:-2])
        return with_crc(frame[:1] + pdu) if pdu else b""

    def _serve(self, pdu):
        function = pdu[0]
        if function not in self.functions:
            return bytes([function | 0x80, 1]) if self.refuses else b""
        if function in (16, 23):
            body = pdu[1:] if function == 16 else pdu[5:]
            address, size = struct.unpack_from(">2H", body)
            if address != self.base or size > self.most_written:
                return bytes([function | 0x80, 2 if address != self.base else 3])
            words = struct.unpack_from(f">{size}H", body, 5)
            if self.lag_ms:
                self._at(self.ms + self.lag_ms, self._store, words)
            else:
                self._store(words)
            if function == 16:
                return pdu[:5]
            if self.scans_before_reading:
                self._scan()
        if struct.unpack_from(">H", pdu, 1)[0] != self.reply_at:
            return bytes([function | 0x80, 2])
        is_reply = (3 if function == 23 else function) == self.reply_function
        return struct.pack(">2B12H", function, 24, *(self._published if is_reply else [0] * 12))


def link_to(plc, config):
    if plc.kind == "text":
        return TextLink(plc, config.timing, plc.now)
    is_high_first, in_inputs = config.word_order == "high-first", config.reply_registers == "input"
    layout = RegisterMap(config.register_base, is_high_first, config.reply_base, in_inputs)
    return ModbusLink(plc, config.timing, layout, config.device_id, plc.now)


def converse(plc, kind=None, ms=600, verdicts=(), first_sequence=1, **keys):
    """The link, the requests that it sent, and the replies that it gave. Each reply's time must be true."""
    link = link_to(plc, LINKS[kind or plc.kind](**{"scan_ms": SCAN_MS, **keys}))
    sent, heard = 0, []
    for _ in range(ms):
        plc.tick()
        for reply, read in link.receive():
            assert read.earliest - 1e-9 <= reply.counter / 1000 <= read.latest + 1e-9
            heard.append(reply)
        if link.is_free:
            link.send(Request(RUN, 1, first_sequence + sent, 0, verdicts))
            sent += 1
    assert len({reply.sequence for reply in heard}) == len(heard)
    return link, sent, heard
