"""The rig's EtherNet/IP server: one array tag of a Logix controller, served in mid-scan."""

import struct

from pillgate.plc.links.ethernet_ip import INT
from pillgate.rig.links.memory import MemorySlave

SLOT, TAG = 0, "Pillgate"
REGISTER_SESSION, UNCONNECTED, CONNECTED = 0x65, 0x6F, 0x70
FORWARD_OPEN, READ_TAG, WRITE_TAG = 0x54, 0x4C, 0x4D
DONE, NO_CONNECTION, NO_SUCH_TAG, NOT_SUPPORTED, OUT_OF_RANGE = 0, 0x01, 0x04, 0x08, 0xFF
SESSION = CONNECTION = 1
_HEADER = struct.Struct("<HHII8sI")  # command, size, session, status, the sender's context, options
_UNCONNECTED_ITEMS = struct.Struct("<IHHHHHH")
_CONNECTED_ITEMS = struct.Struct("<IHHHHIHHH")  # the last is the sequence
_ELEMENT = 0x28  # a path's segment for an index under 256


class LogixSlave(MemorySlave):
    tears = True

    def arrive(self, data: bytes) -> bytes:
        try:
            command, _, _, _, context, _ = _HEADER.unpack_from(data)
            body = self._body(command, data[_HEADER.size :])
        except (IndexError, struct.error):
            return b""  # noise
        return _HEADER.pack(command, len(body), SESSION, 0, context, 0) + body if body else b""

    def _body(self, command: int, body: bytes) -> bytes:
        if command == REGISTER_SESSION:
            return body
        if command == UNCONNECTED:
            answer = _open(body[_UNCONNECTED_ITEMS.size :])
            return _UNCONNECTED_ITEMS.pack(0, 0, 2, 0, 0, 0xB2, len(answer)) + answer
        if command == CONNECTED:
            sequence = _CONNECTED_ITEMS.unpack_from(body)[-1]
            answer = self._serve(body[_CONNECTED_ITEMS.size :])
            return (
                _CONNECTED_ITEMS.pack(0, 0, 2, 0xA1, 4, CONNECTION, 0xB1, 2 + len(answer), sequence) + answer
            )
        return b""

    def _serve(self, message: bytes) -> bytes:
        service, path_end = message[0], 2 + 2 * message[1]
        path, arguments = message[2:path_end], message[path_end:]
        if path[2 : 2 + path[1]].lower() != TAG.lower().encode():
            return _answer(service, NO_SUCH_TAG)
        first = path[-1] if path[-2] == _ELEMENT else 0
        if service == READ_TAG:
            if words := self._read(first, *struct.unpack("<H", arguments)):
                return _answer(service, DONE, struct.pack(f"<H{len(words)}H", INT, *words))
            return _answer(service, OUT_OF_RANGE)
        if service == WRITE_TAG:
            kind, count = struct.unpack_from("<HH", arguments)
            words = list(struct.unpack_from(f"<{count}H", arguments, 4))
            return _answer(service, DONE if kind == INT and self._write(first, words) else OUT_OF_RANGE)
        return _answer(service, NOT_SUPPORTED)


def _open(message: bytes) -> bytes:
    """Its path ends in the backplane, the slot, and the four bytes that name the message router."""
    if message[0] != FORWARD_OPEN:
        return _answer(message[0], NOT_SUPPORTED)
    if message[-5] != SLOT:
        return _answer(FORWARD_OPEN, NO_CONNECTION)
    return _answer(FORWARD_OPEN, DONE, struct.pack("<I22x", CONNECTION))


def _answer(service: int, status: int, data: bytes = b"") -> bytes:
    return bytes([service | 0x80, 0, status, 0]) + data
