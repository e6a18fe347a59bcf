"""The links that write and read a block of the PLC's memory: `s7` and `ethernet-ip`.

The block holds the Modbus map. An exchange writes the request, waits for a scan, and reads the reply. Either
may be torn, by a split message or by a PLC that serves its tags in mid-scan; it then fails its check word.
"""

import pickle
from collections.abc import Callable
from dataclasses import dataclass

from pillgate.core.clock import now
from pillgate.core.time import LONG_AGO, HostTime, Moment
from pillgate.plc.links.base import Codec, LinkTiming, PacedLink
from pillgate.plc.links.client_process import BlockClient, BlockJob, JobDone, PlcTrouble
from pillgate.plc.links.diagnosis import TURNAROUND_KEY
from pillgate.plc.links.ports import REOPEN_S, Port
from pillgate.plc.links.registers import REPLY_OFFSET
from pillgate.plc.protocol import Reply, Request

HANDOVER_S = 0.0005  # to or from the client's process
SCAN_MARGIN = 1.1
MOST_READS = 4  # for one request's echo
SHORTEST_LIMIT_S = 0.5
CONNECTING_TRIPS = 8


@dataclass(frozen=True)
class BlockTiming(LinkTiming):
    """The turnaround is one whole round trip."""

    @property
    def request_s(self) -> float:
        return HANDOVER_S

    @property
    def exchange_s(self) -> float:
        return self.request_s + 2 * self.turnaround_s + SCAN_MARGIN * self.scan_s + HANDOVER_S

    @property
    def limit_s(self) -> float:
        """After this long a call is given up, and its connection with it."""
        return SHORTEST_LIMIT_S + CONNECTING_TRIPS * self.turnaround_s


class BlockLink(PacedLink):
    """`port` leads to the `client`, and has one job out at a time.

    On each new connection it writes nothing until it has read a reply of the PLC's program. So a mistyped
    block, which may be the machine's own data, is left as it is.
    """

    def __init__(
        self,
        port: Port,
        client: BlockClient,
        timing: BlockTiming,
        codec: Codec,
        clock: Callable[[], HostTime] = now,
    ) -> None:
        super().__init__(port, clock)
        self._client, self._timing, self._codec = client, timing, codec
        self._is_busy = self._is_recognised = False
        self._rests_until = LONG_AGO
        self._request: Request | None = None  # the one that was written; None while only looking
        self._written = LONG_AGO
        self._reads = 0
        self._was_stale = False

    def send(self, request: Request) -> None:
        time = self._clock()
        if self._is_busy or time < self._rests_until:
            # It is lost, as on a dead wire. Sent later, its heartbeat could speak for a failed PC.
            self.due = HostTime(time + self._timing.timeout_s)
            return
        self.due = HostTime(time + max(REOPEN_S, MOST_READS * self._timing.exchange_s))
        self._reads = 0
        self._request = request if self._is_recognised else None
        if self._is_recognised:
            self._start(self._codec.encode_request(request), SCAN_MARGIN * self._timing.scan_s)
        else:
            self._start([], 0)

    def receive(self) -> list[tuple[Reply, Moment]]:
        if not (data := self.port.read()):
            return []
        done: JobDone | PlcTrouble = pickle.loads(data)
        self._is_busy = False
        if isinstance(done, PlcTrouble):
            self._fail(str(done))
            return []
        if self._reads == 1:
            self._written, self._was_stale = done.write.earliest, False
        reply = self._codec.decode_reply(done.words)
        if reply and (self._request is None or self._is_echo(reply)):
            return self._conclude(reply, done)
        if self._reads < MOST_READS:
            self._was_stale |= reply is not None
            self._start([], self._timing.scan_s / 2)
        elif reply:
            self._troubles.note(self._stale(reply), self._clock())
            self.due = self._clock()
        else:
            self._fail(self._unreadable(done.words))
        return []

    def _start(self, words: list[int], pause_s: float) -> None:
        self._is_busy = True
        self._reads += 1
        self.port.write(pickle.dumps(BlockJob(words, pause_s, REPLY_OFFSET, self._codec.reply_words)))

    def _is_echo(self, reply: Reply) -> bool:
        """Only an echo shows that the program runs, and that its counter is one scan old at most."""
        assert self._request
        return (reply.pc_run, reply.sequence) == (self._request.pc_run, self._request.sequence)

    def _conclude(self, reply: Reply, done: JobDone) -> list[tuple[Reply, Moment]]:
        self._is_recognised = True
        self.due = self._clock()
        if self._request is None:
            return []
        if (trip_s := max(done.write.length, done.read.length)) > self._timing.timeout_s:
            cure = f"set {TURNAROUND_KEY} as `pillgate plc test` measures it"
            self._troubles.note(f"the PLC took {1000 * trip_s:.0f} ms to reply; {cure}", self.due)
        # A late echo may mean a scan that is longer than stated. Then only the write bounds the counter.
        earliest = self._written if self._was_stale else done.read.earliest - self._timing.scan_s
        return [(reply, Moment(HostTime(earliest), done.read.latest))]

    def _fail(self, cause: str) -> None:
        time = self._clock()
        self._troubles.note(cause, time)
        self._is_recognised = False
        self._rests_until = HostTime(time + REOPEN_S)
        self.due = time

    def _stale(self, reply: Reply) -> str:
        assert self._request
        if reply.pc_run == self._request.pc_run and self._request.sequence - reply.sequence == 1:
            scan_ms = 1000 * self._timing.scan_s
            return f"the PLC's program echoes later than one scan of {scan_ms:g} ms; raise plc.scan_ms"
        return (
            "the PLC replies, but its program takes no request; "
            "check that the PLC is in RUN, and that it calls the program"
        )

    def _unreadable(self, words: list[int]) -> str:
        came = f"the reply's {len(words)} words in {self._client.place}"
        keys = f"plc.handshake, {self._client.place_keys}"
        if not any(words):
            return f"{came} are all zero; check that the PLC is in RUN, that it calls the program, {keys}"
        return f"{came} fail their check ({' '.join(f'{word:04X}' for word in words)}); check {keys}"
