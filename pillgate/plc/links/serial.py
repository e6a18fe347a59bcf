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
    def __init__(self, port: Port, pace: LinkTiming, clock: Callable[[], HostTime] = now) -> None:
        self.port, self._pace, self._clock = port, pace, clock
        self.errors, self.due = 0, LONG_AGO
        self.last_error: str | None = None
        self._lines, self._stopwatch = LineBuffer(), Stopwatch(pace)
        self._sent: dict[int, tuple[HostTime, int]] = {}
        self._awaited: int | None = None

    @property
    def is_free(self) -> bool:
        return self._clock() >= self.due

    def send(self, request: Request) -> None:
        if self._awaited is not None:
            self.errors, self.last_error = self.errors + 1, "no reply in time"
        line, time = encode_request(request), self._clock()
        self.port.write(line)
        self._sent[request.sequence] = time, len(line)
        self._awaited, self.due = request.sequence, HostTime(time + self._pace.timeout_s)
        if len(self._sent) > REQUESTS_REMEMBERED:
            del self._sent[next(iter(self._sent))]

    def receive(self) -> list[tuple[Reply, Moment]]:
        lines, time = self._lines.feed(self.port.read()), self._clock()
        replies = []
        for reply in map(decode_reply, lines):
            if reply is None:
                self.errors, self.last_error = self.errors + 1, "a garbled reply"
            elif reply.sequence in self._sent:
                sent, size = self._sent.pop(reply.sequence)
                replies.append((reply, self._stopwatch.between(sent, size, time, REPLY_SIZE)))
                if reply.sequence == self._awaited:
                    self._awaited, self.due = None, HostTime(sent + SHORTEST_CYCLE_S)
        return replies
