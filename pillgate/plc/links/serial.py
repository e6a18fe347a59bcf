"""The `serial` link: the text protocol, one request out at a time."""

from collections.abc import Callable

from pillgate.core.clock import now
from pillgate.core.time import LONG_AGO, HostTime, Moment
from pillgate.plc.links.base import LinkTiming, Stopwatch
from pillgate.plc.links.ports import Port
from pillgate.plc.links.text import REPLY_SIZE, LineBuffer, decode_reply, encode_request
from pillgate.plc.protocol import Reply, Request

SHORTEST_CYCLE_S = 0.002
REQUESTS_REMEMBERED = 32


class TextLink:
    def __init__(self, port: Port, timing: LinkTiming, clock: Callable[[], HostTime] = now) -> None:
        self.port, self._timing, self._clock = port, timing, clock
        self.errors = 0
        self.due = LONG_AGO
        self.last_error: str | None = None
        self._lines = LineBuffer()
        self._stopwatch = Stopwatch(timing)
        self._sent: dict[int, tuple[HostTime, int]] = {}
        self._awaited: int | None = None

    @property
    def is_free(self) -> bool:
        return self._clock() >= self.due

    def send(self, request: Request) -> None:
        if self._awaited is not None:
            self._note_error("no reply in time")
        line = encode_request(request)
        time = self._clock()
        self.port.write(line)
        self._sent[request.sequence] = time, len(line)
        self._awaited = request.sequence
        self.due = HostTime(time + self._timing.timeout_s)
        if len(self._sent) > REQUESTS_REMEMBERED:
            del self._sent[next(iter(self._sent))]

    def receive(self) -> list[tuple[Reply, Moment]]:
        lines = self._lines.feed(self.port.read())
        time = self._clock()
        replies = []
        for reply in map(decode_reply, lines):
            if reply is None:
                self._note_error("a garbled reply")
            elif reply.sequence in self._sent:
                sent, size = self._sent.pop(reply.sequence)
                replies.append((reply, self._stopwatch.between(sent, size, time, REPLY_SIZE)))
                if reply.sequence == self._awaited:
                    self._awaited = None
                    self.due = HostTime(sent + SHORTEST_CYCLE_S)
        return replies

    def _note_error(self, cause: str) -> None:
        self.errors += 1
        self.last_error = cause
