"""What the daemon needs from a link to the PLC, and how long each kind takes."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol, assert_never

from pillgate.core.time import HostTime, Moment
from pillgate.plc.links import registers, text
from pillgate.plc.links.ports import Port
from pillgate.plc.protocol import Reply, Request

SHORTEST_TIMEOUT_S = 0.04
DISTRUSTED_REPLIES = 200


class LinkKind(StrEnum):
    SERIAL = "serial"
    MODBUS_RTU = "modbus-rtu"
    MODBUS_TCP = "modbus-tcp"


class Link(Protocol):
    """Carries requests to the PLC and replies back. `daemon.devices.open_link` opens each kind.

    No method waits, and none raises for a wire in trouble: requests just go unanswered.
    """

    port: Port
    errors: int
    last_error: str | None
    due: HostTime  # when it next has something to do

    @property
    def is_free(self) -> bool: ...

    def send(self, request: Request) -> None: ...

    def receive(self) -> list[tuple[Reply, Moment]]:
        """Each reply, with the time in which the PLC must have read its counter. Call it often."""
        ...


@dataclass(frozen=True)
class LinkTiming:
    """Worst-case times on a link, from which deadlines and the cycle-time budget follow."""

    kind: LinkKind
    baud: int
    scan_s: float
    batch: int
    turnaround_s: float = 0.0
    function_23: bool = True
    has_parity: bool = False

    def wire_s(self, size: int) -> float:
        if self.kind is LinkKind.MODBUS_TCP:
            return 0
        bits_per_byte = 11 if self.has_parity else 10
        return size * bits_per_byte / self.baud

    @property
    def gap_s(self) -> float:
        """The silence that ends an RTU frame."""
        return max(self.wire_s(7) / 2, 0.00175) if self.kind is LinkKind.MODBUS_RTU else 0

    @property
    def counter_doubt_s(self) -> float:
        """At worst, the width of the time in which a reply's counter was read."""
        return self.scan_s + self.gap_s + self.turnaround_s

    @property
    def request_s(self) -> float:
        """Of a full batch, until the PLC has it all."""
        match self.kind:
            case LinkKind.SERIAL:
                return self.wire_s(text.request_size(self.batch))
            case LinkKind.MODBUS_RTU | LinkKind.MODBUS_TCP:
                return self.wire_s(13 + 2 * registers.request_words(self.batch)) + self.gap_s
            case _:
                assert_never(self.kind)

    @property
    def notice_s(self) -> float:
        """From sending a verdict to the PLC holding it."""
        return self.request_s + self.turnaround_s + self.scan_s

    @property
    def exchange_s(self) -> float:
        """From one full request to the next."""
        match self.kind:
            case LinkKind.SERIAL:
                return self.request_s + self.scan_s + self.wire_s(text.REPLY_SIZE)
            case LinkKind.MODBUS_RTU | LinkKind.MODBUS_TCP:
                return self._modbus_exchange_s()
            case _:
                assert_never(self.kind)

    def _modbus_exchange_s(self) -> float:
        read_s = self.turnaround_s + self.wire_s(5 + 2 * registers.REPLY_WORDS) + self.gap_s
        if self.function_23:
            return self.request_s + max(read_s, self.turnaround_s + self.scan_s)
        between_s = 2 * (self.wire_s(8) + self.gap_s)  # the reply to the write, and the request to read
        return self.request_s + self.turnaround_s + max(between_s, self.scan_s) + read_s

    @property
    def timeout_s(self) -> float:
        return max(SHORTEST_TIMEOUT_S, 2 * self.exchange_s)


class Stopwatch:
    """Narrows the time in which the PLC can have acted, by the time that the bytes were on the wire."""

    def __init__(self, timing: LinkTiming) -> None:
        self._timing = timing
        self._distrust = 0

    def between(self, sent: HostTime, sent_size: int, received: HostTime, received_size: int) -> Moment:
        earliest = HostTime(sent + self._timing.wire_s(sent_size))
        latest = HostTime(received - self._timing.wire_s(received_size))
        # A USB device may ignore the baud rate. While one has lately outrun it, wire time proves nothing.
        self._distrust = DISTRUSTED_REPLIES if earliest > latest else max(0, self._distrust - 1)
        return Moment(sent, received) if self._distrust else Moment(earliest, latest)
