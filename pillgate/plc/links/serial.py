"""The `serial` link: the text protocol, one request out at a time."""

from collections.abc import Callable

from pillgate.core.clock import now
from pillgate.core.time import HostTime, Moment
from pillgate.plc.links.base import LinkTiming, PacedLink, Stopwatch
from pillgate.plc.links.diagnosis import LINE_KEYS, TURNAROUND_KEY, late_reply, shown
from pillgate.plc.links.ports import Port, trouble_of
from pillgate.plc.links.text import REPLY_SIZE, LineBuffer, decode_reply, encode_request
from pillgate.plc.protocol import Reply, Request

SHORTEST_CYCLE_S = 0.002
REQUESTS_REMEMBERED = 32
BYTES_KEPT = 1024


class TextLink(PacedLink):
    """A reply names its request, so a late one is timed from that. Any other line is passed over."""

    def __init__(self, port: Port, timing: LinkTiming, clock: Callable[[], HostTime] = now) -> None:
        super().__init__(port, clock)
        self._timing = timing
        self._lines = LineBuffer()
        self._stopwatch = Stopwatch(timing, port)
        self._sent: dict[tuple[int, int], tuple[HostTime, int]] = {}  # by run and sequence
        self._awaited: tuple[int, int] | None = None
        self._line = b""
        self._received = b""  # since that line was sent

    def send(self, request: Request) -> None:
        if self._awaited:
            self._give_up()
        self._line, self._received = encode_request(request), b""
        time = self._clock()
        self.port.write(self._line)
        self._awaited = request.pc_run, request.sequence
        self._sent[self._awaited] = time, len(self._line)
        self.due = HostTime(time + self._timing.timeout_s)
        if len(self._sent) > REQUESTS_REMEMBERED:
            del self._sent[next(iter(self._sent))]

    def receive(self) -> list[tuple[Reply, Moment]]:
        if not (data := self.port.read()):
            return []
        time = self._clock()
        self._received = (self._received + data)[-BYTES_KEPT:]
        replies = []
        for reply in filter(None, map(decode_reply, self._lines.feed(data))):
            if (name := (reply.pc_run, reply.sequence)) not in self._sent:
                continue
            sent, size = self._sent.pop(name)
            replies.append((reply, self._stopwatch.between(sent, size, time, REPLY_SIZE)))
            if name == self._awaited:
                self._awaited = None
                self.due = HostTime(sent + SHORTEST_CYCLE_S)
                self._troubles.end()
            else:
                self._received = b""
                self._troubles.explain(late_reply(self._timing.timeout_s), time)
        return replies

    def _give_up(self) -> None:
        arrived = self._received.replace(self._line, b"")
        cause = trouble_of(self.port) or _unreadable(arrived)
        came = "nothing came" if arrived == self._received else "only the echo of the request came"
        silence = (
            f"{came}; check the cable, that the board runs its program, {LINE_KEYS}, "
            "and set plc.boot_s if it is slow to start"
        )
        self._troubles.note(cause or silence, self._clock(), is_vague=not cause)


def _unreadable(arrived: bytes) -> str | None:
    """What is wrong with bytes that held no reply. None if they are a stray byte or two, or nothing."""
    if len(arrived) < 3:
        return None
    _, mark, rest = arrived.rpartition(b"!")
    line, end, _ = (mark + rest).partition(b"\n")
    if not mark or not line[1:2].isalnum():
        return f"{len(arrived)} bytes came ({shown(arrived)}) with no reply; check plc.link, {LINE_KEYS}"
    if decode_reply(line) and end:
        return (
            f"a reply came ({shown(line)}) to no request; have the program repeat the PC run and the sequence"
        )
    if decode_reply(line):
        return "a reply came with no line feed after it; have the program send one"
    if not end:
        return f"only the start of a reply came ({shown(line)}); check the cable, or raise {TURNAROUND_KEY}"
    return f"a reply came with a wrong CRC or form ({shown(line)}); check the cable and the program"
