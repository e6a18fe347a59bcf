"""The PLC's half of the simple handshake: the reference for `programs/simple_handshake.st`."""

from collections.abc import Sequence

from pillgate.core.time import LONG_AGO, HostTime
from pillgate.plc.links.simple import BYTE, PART_IDS, TO_PLC_WORDS, WORD, is_whole, with_check
from pillgate.plc.protocol import COUNT_BITS, wrapped
from pillgate.plc.reference.controller import HEARTBEAT_TIMEOUT_S


class SimpleHandshake:
    """It retains nothing through a power cut. `passes` has a bit for each lane, while `result_valid`."""

    def __init__(self, cycle_s: float) -> None:
        self._cycle_s = cycle_s
        self.ready = self.busy = self.result_valid = self.overrun = False
        self.part_id = self.passes = 0
        self.is_answered = False  # the result is the PC's, and no time-out
        self._beat = self._run = self._passed = 0
        self._trigger = self._pc_is_ready = self._taken = False
        self._triggered = LONG_AGO
        self._silent_since: HostTime | None = None  # the first scan with nothing new, as a TON counts

    def scan(self, time: HostTime, from_pc: Sequence[int], *, trigger: bool) -> list[int]:
        """Returns the words for the PC."""
        self.result_valid = self.is_answered = False
        self.passes = 0
        if trigger and not self._trigger:
            self.overrun, self.busy = self.busy, True
            self.part_id = (self.part_id + 1) % PART_IDS
            self._triggered = time
        self._trigger = trigger
        if self.busy and time - self._triggered >= self._cycle_s:
            self.busy = False
            self.result_valid = self.overrun = True

        words = from_pc[:TO_PLC_WORDS]
        if is_whole(words) and words[0] == words[-2] != self._beat:
            self._silent_since = None
            self._hear(words)
        elif self._silent_since is None:
            self._silent_since = time
        is_silent = self._silent_since is not None and time - self._silent_since >= HEARTBEAT_TIMEOUT_S
        self.ready = self._pc_is_ready and not is_silent

        self._passed = wrapped(self._passed + self.passes.bit_count(), COUNT_BITS)
        flags = self._taken + 2 * self.ready + 4 * self.busy + 8 * self.overrun
        return with_check(
            [self._beat, self._run, *divmod(self.part_id, WORD), *divmod(self._passed, BYTE), flags]
        )

    def _hear(self, words: Sequence[int]) -> None:
        self._beat, is_ready, run, part_high, part_low, passes_high, passes_low, *_ = words
        self._run = self._run or self._beat
        self._pc_is_ready = is_ready == 1 and run == self._run
        self._taken = self._pc_is_ready and self.busy and part_high * WORD + part_low == self.part_id
        if self._taken:
            self.passes = passes_high * BYTE + passes_low
            self.busy = False
            self.result_valid = self.is_answered = True
