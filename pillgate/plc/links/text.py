"""The `serial` link's wire format: one line of fixed-width hexadecimal fields, with a CRC."""

import re
from binascii import crc_hqx
from dataclasses import astuple

from pillgate.plc.protocol import MOST_VERDICTS, Code, Command, Counts, Reply, Request, State, Verdict


def _hex(*widths: int) -> bytes:
    return b",".join(b"([0-9A-F]{%d})" % width for width in widths)


_VERDICT = rb",([PDLUEN])([0-9A-F])([0-9A-F]{8})([0-9A-F]{4})"
_REQUEST = re.compile(rb"\$" + _hex(8, 8, 4, 2, 1) + b"((?:%s){0,%d})" % (_VERDICT, MOST_VERDICTS))
_REPLY = re.compile(b"!" + _hex(8, 8, 4, 8, 4, 4, 4, 4))
_LINE = re.compile(rb"([$!][^$!*]*)\*([0-9A-F]{4})\r?\Z")


def encode_request(request: Request) -> bytes:
    head = f"${request.pc_run:08X},{request.plc_run:08X},{request.sequence:04X}"
    verdicts = "".join(f",{v.code}{v.lane:X}{v.start:08X}{v.length:04X}" for v in request.verdicts)
    return _with_crc(f"{head},{request.heartbeat:02X},{request.command:X}{verdicts}")


def encode_reply(reply: Reply) -> bytes:
    head = f"!{reply.pc_run:08X},{reply.plc_run:08X},{reply.sequence:04X},{reply.counter:08X}"
    return _with_crc(head + "".join(f",{word:04X}" for word in (reply.state, *astuple(reply.counts))))


def decode_request(line: bytes) -> Request | None:
    if not (match := _REQUEST.fullmatch(_checked_body(line))):
        return None
    pc_run, plc_run, sequence, heartbeat, command = (int(field, 16) for field in match.groups()[:5])
    verdicts = tuple(
        Verdict(int(lane, 16), Code(code.decode()), int(start, 16), int(length, 16))
        for code, lane, start, length in re.findall(_VERDICT, match[6])
    )
    return Request(pc_run, plc_run, sequence, heartbeat, verdicts, Command(command))


def decode_reply(line: bytes) -> Reply | None:
    if not (match := _REPLY.fullmatch(_checked_body(line))):
        return None
    pc_run, plc_run, sequence, counter, state, *counts = [int(field, 16) for field in match.groups()]
    return Reply(pc_run, plc_run, sequence, counter, State(state), Counts(*counts))


def _with_crc(body: str) -> bytes:
    return b"%s*%04X\n" % (body.encode(), crc_hqx(body.encode(), 0xFFFF))


def _checked_body(line: bytes) -> bytes:
    """The body of a line whose CRC holds, or nothing. Noise before the start mark is passed over."""
    match = _LINE.search(line)
    return match[1] if match and crc_hqx(match[1], 0xFFFF) == int(match[2], 16) else b""


def request_size(verdicts: int) -> int:
    return len(encode_request(Request(0, 0, 0, 0, (Verdict(0, Code.PASS, 0, 0),) * verdicts)))


LONGEST_REQUEST = request_size(MOST_VERDICTS)
REPLY_SIZE = len(encode_reply(Reply(0, 0, 0, 0, State.NONE)))


class LineBuffer:
    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> list[bytes]:
        *lines, rest = (self._rest + data).split(b"\n")
        self._rest = rest[-LONGEST_REQUEST:]
        return lines
