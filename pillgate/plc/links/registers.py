"""The Modbus map: requests and replies as holding registers. docs/reference/protocol.md gives the tables."""

import struct
from binascii import crc_hqx
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from pillgate.plc.protocol import (
    COUNTER_BITS,
    MOST_VERDICTS,
    Code,
    Command,
    Counts,
    Reply,
    Request,
    State,
    Verdict,
    ahead,
    wrapped,
)

HEAD_WORDS = 9
REPLY_OFFSET = 110
REPLY_WORDS = 12
MAP_WORDS = REPLY_OFFSET + REPLY_WORDS
# A register left at zero passes nothing. Nor does a newer code, in a program that reads only two bits.
_NUMBERS = {Code.UNPROVEN: 0, Code.PASS: 1, Code.DEFECT: 2, Code.LATE: 3, Code.EMPTY: 4, Code.NEIGHBOUR: 8}
_CODES = {number: code for code, number in _NUMBERS.items()}


def request_words(verdicts: int) -> int:
    return HEAD_WORDS + 3 * verdicts + 2


@dataclass(frozen=True)
class RegisterMap:
    base: int = 0
    high_word_first: bool = True
    reply_base: int | None = None
    reply_in_inputs: bool = False

    @property
    def reply_address(self) -> int:
        return self.base + REPLY_OFFSET if self.reply_base is None else self.reply_base

    @property
    def reply_words(self) -> int:
        return REPLY_WORDS

    def encode_request(self, request: Request) -> list[int]:
        # Starts count back from the furthest, so that three registers hold a verdict.
        starts = [verdict.start for verdict in request.verdicts]
        furthest = max(starts, key=lambda start: ahead(start, starts[0]), default=0)
        words = [request.sequence, *self._split(request.pc_run), *self._split(request.plc_run)]
        words += [request.command << 8 | request.heartbeat, len(starts), *self._split(furthest)]
        for verdict in request.verdicts:
            back = ahead(furthest, verdict.start)
            # A window out of reach must not be moved; it is long past the gate anyway.
            code = verdict.code if back <= 0xFFFF else Code.LATE
            words += [_NUMBERS[code] << 8 | verdict.lane, min(back, 0xFFFF), verdict.length]
        # With the sequence at both ends, a half-written request needs more than a lucky check word.
        return _with_crc([*words, request.sequence])

    def decode_request(self, words: Sequence[int]) -> Request | None:
        """`words` are the registers from the base on, and may hold leftovers after the request."""
        count = words[6]
        size = request_words(count)
        if count > MOST_VERDICTS or not _has_valid_crc(words[:size]) or words[size - 2] != words[0]:
            return None
        furthest = self._join(words[7:9])
        verdicts = tuple(
            Verdict(
                kind & 0xFF,
                _CODES.get(kind >> 8, Code.UNPROVEN),
                wrapped(furthest - back, COUNTER_BITS),
                length,
            )
            for kind, back, length in (words[at : at + 3] for at in range(HEAD_WORDS, size - 2, 3))
        )
        runs = self._join(words[1:3]), self._join(words[3:5])
        return Request(*runs, words[0], words[5] & 0xFF, verdicts, Command(words[5] >> 8))

    def encode_reply(self, reply: Reply) -> list[int]:
        pairs = [
            word for value in (reply.pc_run, reply.plc_run, reply.counter) for word in self._split(value)
        ]
        return _with_crc([reply.sequence, *pairs, reply.state, *astuple(reply.counts)])

    def decode_reply(self, words: Sequence[int]) -> Reply | None:
        if len(words) != REPLY_WORDS or not _has_valid_crc(words):
            return None
        pc_run, plc_run, counter = (self._join(words[at : at + 2]) for at in (1, 3, 5))
        return Reply(pc_run, plc_run, words[0], counter, State(words[7]), Counts(*words[8:11]))

    def _split(self, value: int) -> tuple[int, int]:
        high, low = divmod(value, 0x10000)
        return (high, low) if self.high_word_first else (low, high)

    def _join(self, pair: Sequence[int]) -> int:
        return pair[0] << 16 | pair[1] if self.high_word_first else pair[1] << 16 | pair[0]


def _with_crc(words: Sequence[int]) -> list[int]:
    return [*words, crc_hqx(struct.pack(f">{len(words)}H", *words), 0xFFFF)]


def _has_valid_crc(words: Sequence[int]) -> bool:
    return _with_crc(words[:-1])[-1] == words[-1]
