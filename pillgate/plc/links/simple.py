"""The PC's half of the simple handshake, for a PLC that tracks its own parts. See docs/handshake.md.

It only spells the protocol's requests and replies in fewer words, so the same session and the same tracker
decide what passes. Every word is under 32,768, and so fits any PLC's INT.
"""

import secrets
from collections import deque
from collections.abc import Sequence

from pillgate.plc.protocol import (
    COUNT_BITS,
    POWER_UP_STEP,
    Code,
    Counts,
    Reply,
    Request,
    State,
    wrapped,
)

WORD = 1 << 15
BYTE = 1 << 8
PART_IDS = WORD * WORD
CHECK_FACTOR, CHECK_PRIME = 251, 32749
TO_PLC_WORDS, FROM_PLC_WORDS = 9, 8
FLAGS = {1: State.TAKEN, 2: State.READY, 4: State.BUSY, 8: State.OVERRUN}
BEATS_REMEMBERED = 4


def with_check(words: Sequence[int]) -> list[int]:
    check = 1  # so that words of zero fail
    for word in words:
        check = (check * CHECK_FACTOR + word) % CHECK_PRIME
    return [*words, check]


def is_whole(words: Sequence[int]) -> bool:
    return max(words) < WORD and with_check(words[:-1]) == list(words)


class SimpleCodec:
    """The beat stands for both the PC's run and its sequence. The PLC's run is the first beat it heard."""

    reply_words = FROM_PLC_WORDS

    def __init__(self) -> None:
        self._beat = secrets.randbelow(WORD - 1) + 1
        self._heartbeat = 0
        self._sent: deque[tuple[int, Request]] = deque(maxlen=BEATS_REMEMBERED)
        self._in_plc: tuple[int, ...] = ()  # the beat and the run that it last showed

    def encode_request(self, request: Request) -> list[int]:
        run = request.plc_run // POWER_UP_STEP
        self._beat = self._beat % (WORD - 1) + 1
        # A stopped PLC must never seem to echo, and a restarted one must never choose its old run again.
        while self._beat in (run, *self._in_plc):
            self._beat = self._beat % (WORD - 1) + 1
        self._sent.append((self._beat, request))
        is_ready = request.heartbeat != self._heartbeat
        self._heartbeat = request.heartbeat

        parts = {verdict.start for verdict in request.verdicts}
        part, passes = 0, 0
        if len(parts) == 1 and max(parts) < PART_IDS:
            part = max(parts)
            passes = sum({1 << verdict.lane for verdict in request.verdicts if verdict.code is Code.PASS})
        return with_check(
            [self._beat, int(is_ready), run, *divmod(part, WORD), *divmod(passes, BYTE), self._beat]
        )

    def decode_reply(self, words: Sequence[int]) -> Reply | None:
        if len(words) != FROM_PLC_WORDS or not is_whole(words):
            return None
        beat, run, part_high, part_low, passed_high, passed_low, flags, _ = words
        self._in_plc = beat, run
        part = part_high * WORD + part_low
        state = State.AT_SPEED | sum(bit for flag, bit in FLAGS.items() if flags & flag)
        # The machine gets a pass in the scan that takes it, so none is ever dropped.
        counts = Counts(opened=passed_high * BYTE + passed_low, sensed=wrapped(part, COUNT_BITS))
        # No PC run is 0, so the echo of any other beat is nobody's reply.
        echoed = next((request for sent, request in self._sent if sent == beat), Request(0, 0, 0, 0))
        return Reply(echoed.pc_run, run * POWER_UP_STEP, echoed.sequence, part, state, counts)
