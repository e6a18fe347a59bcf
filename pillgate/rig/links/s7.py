"""The rig's S7 server: one data block, by PUT and GET, with the small PDU of an S7-1200."""

import struct

from pillgate.rig.links.memory import MemorySlave

RACK, SLOT, DB = 0, 1, 7
PDU_BYTES = 240
CONNECT, CONFIRM, DISCONNECT, DATA = 0xE0, 0xD0, 0x80, 0xF0  # ISO 8073
SET_UP, READ, WRITE = 0xF0, 0x04, 0x05
DONE, OUT_OF_RANGE, NO_SUCH_OBJECT = 0xFF, 0x05, 0x0A
NOT_SUPPORTED, TOO_LONG = 0x8104, 0x8500
_JOB = struct.Struct(">2x2xHHH")  # reference, and the sizes of the parameters and of the data
_ITEM = struct.Struct(">6xHHI")  # bytes, block, and the area's byte before the address in bits


class S7Slave(MemorySlave):
    tears = True

    def arrive(self, data: bytes) -> bytes:
        try:
            if data[5] == CONNECT:
                return _packet(self._connect(data[4:]))
            if data[5] == DATA:
                return _packet(bytes([2, DATA, 0x80]) + self._serve(data[7:]))
        except (IndexError, ValueError, struct.error):
            pass  # noise
        return b""

    def _connect(self, request: bytes) -> bytes:
        called = request.index(b"\xc2\x02", 7)
        kind = CONFIRM if request[called + 3] == RACK << 5 | SLOT else DISCONNECT
        return bytes([request[0], kind]) + request[4:6] + b"\x00\x01" + request[6:]

    def _serve(self, job: bytes) -> bytes:
        reference, parameters_size, _ = _JOB.unpack_from(job)
        parameters, data = job[_JOB.size :][:parameters_size], job[_JOB.size + parameters_size :]
        if len(job) > PDU_BYTES:
            return _answer(reference, error=TOO_LONG)
        if parameters[0] == SET_UP:
            return _answer(reference, parameters[:6] + struct.pack(">H", PDU_BYTES))
        if parameters[0] not in (READ, WRITE):
            return _answer(reference, error=NOT_SUPPORTED)

        size, block, address = _ITEM.unpack_from(parameters)
        first = (address & 0xFFFFFF) // 8
        if parameters[0] == WRITE:
            code = NO_SUCH_OBJECT if block != DB else self._put(first, data[4:])
            return _answer(reference, parameters[:2], bytes([code]))
        if block == DB and (words := self._read(first // 2, size // 2)):
            return _answer(
                reference, parameters[:2], struct.pack(f">BBH{len(words)}H", DONE, 4, 8 * size, *words)
            )
        return _answer(
            reference, parameters[:2], bytes([OUT_OF_RANGE if block == DB else NO_SUCH_OBJECT, 0, 0, 0])
        )

    def _put(self, first: int, data: bytes) -> int:
        """A split write may begin or end in the middle of a word."""
        block = bytearray(struct.pack(f">{len(self._words)}H", *self._words))
        block[first : first + len(data)] = data
        start, end = first // 2, (first + len(data) + 1) // 2
        if 2 * end > len(block):
            return OUT_OF_RANGE
        words = list(struct.unpack_from(f">{end - start}H", block, 2 * start))
        return DONE if self._write(start, words) else OUT_OF_RANGE


def _answer(reference: int, parameters: bytes = b"", data: bytes = b"", error: int = 0) -> bytes:
    return (
        struct.pack(">BBHHHHH", 0x32, 3, 0, reference, len(parameters), len(data), error) + parameters + data
    )


def _packet(body: bytes) -> bytes:
    return struct.pack(">BBH", 3, 0, 4 + len(body)) + body
