"""The block of words that the rig's PLC shares with the PC, whichever protocol serves it."""

from abc import ABC, abstractmethod

from pillgate.plc.links.registers import MAP_WORDS, REPLY_OFFSET, RegisterMap
from pillgate.plc.protocol import Reply, Request

TORN_EVERY = 23  # of the calls that are served in mid-scan


class MemorySlave(ABC):
    """With `tears`, it now and then serves a call while its program is halfway through the same words."""

    tears = False

    def __init__(self) -> None:
        self._layout = RegisterMap()
        self._words = [0] * MAP_WORDS
        self._torn: list[int] | None = None  # what the next scan sees in their place
        self._last_read = [0] * MAP_WORDS
        self._calls = 0

    @abstractmethod
    def arrive(self, data: bytes) -> bytes: ...

    def requests(self) -> list[Request]:
        request = self._layout.decode_request(self.scanned())
        return [request] if request else []

    def publish(self, reply: Reply, *, asked: bool) -> bytes:
        self.show(self._layout.encode_reply(reply))
        return b""

    def scanned(self) -> list[int]:
        """The block, as one scan of the program sees it."""
        words, self._torn = self._torn or self._words, None
        return list(words)

    def show(self, reply: list[int]) -> None:
        self._words[REPLY_OFFSET : REPLY_OFFSET + len(reply)] = reply

    def _write(self, first: int, words: list[int]) -> bool:
        if not words or first + len(words) > REPLY_OFFSET:
            return False
        before = list(self._words)
        self._words[first : first + len(words)] = words
        if self._is_torn():
            # Both ends are new and the middle is old, which a sequence number at each end cannot show.
            self._torn = list(self._words)
            middle = slice(first + len(words) // 2, first + len(words) - 2)
            self._torn[middle] = before[middle]
        return True

    def _read(self, first: int, count: int) -> list[int]:
        """Empty if they lie outside the block."""
        if first + count > MAP_WORDS:
            return []
        before, self._last_read = self._last_read, list(self._words)
        middle = first + count // 2 if self._is_torn() else first + count
        return self._words[first:middle] + before[middle : first + count]

    def _is_torn(self) -> bool:
        self._calls += 1
        return self.tears and self._calls % TORN_EVERY == 0
