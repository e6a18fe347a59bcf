"""What the daemon needs from a link to the PLC, and the worst-case times of each kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Protocol

from pillgate.core.time import LONG_AGO, HostTime, Moment
from pillgate.plc.links import registers, text
from pillgate.plc.links.diagnosis import Troubles
from pillgate.plc.links.ports import Port, SerialPort
from pillgate.plc.protocol import Reply, Request

SHORTEST_TIMEOUT_S = 0.04
SHORTEST_RTU_GAP_S = 0.00175
DISTRUSTED_REPLIES = 200


class LinkKind(StrEnum):
    SERIAL = "serial"
    MODBUS_RTU = "modbus-rtu"
    MODBUS_TCP = "modbus-tcp"
    S7 = "s7"
    ETHERNET_IP = "ethernet-ip"

    @property
    def is_network(self) -> bool:
        return self not in (LinkKind.SERIAL, LinkKind.MODBUS_RTU)


class Handshake(StrEnum):
    FULL = "full"
    SIMPLE = "simple"  # for a PLC that tracks its own parts


class Link(Protocol):
    """Carries requests to the PLC and replies back. `daemon.devices.open_link` opens each kind.

    No method waits, and none raises for a wire in trouble: requests just go unanswered.
    """

    port: Port

    @property
    def errors(self) -> int: ...

    @property
    def last_error(self) -> str | None:
        """What did arrive; and the cure, with its key."""
        ...

    @property
    def due(self) -> HostTime:
        """When it next has something to do."""
        ...

    @property
    def is_free(self) -> bool: ...

    def send(self, request: Request) -> None: ...

    def receive(self) -> list[tuple[Reply, Moment]]:
        """Each reply, with the time in which the PLC must have read its counter. Call it often."""
        ...


class PacedLink:
    """The part of a `Link` that keeps its own errors, and is free once it is due."""

    def __init__(self, port: Port, clock: Callable[[], HostTime]) -> None:
        self.port, self._clock = port, clock
        self.due = LONG_AGO
        self._troubles = Troubles()

    @property
    def errors(self) -> int:
        return self._troubles.count

    @property
    def last_error(self) -> str | None:
        return self._troubles.last

    @property
    def is_free(self) -> bool:
        return self._clock() >= self.due


class Codec(Protocol):
    """How requests and replies look as 16-bit words in the PLC's memory: one for each handshake."""

    @property
    def reply_words(self) -> int: ...

    def encode_request(self, request: Request) -> list[int]: ...

    def decode_reply(self, words: Sequence[int]) -> Reply | None:
        """None if the words fail their check."""
        ...


@dataclass(frozen=True)
class SerialLine:
    baud: int
    has_parity: bool = False
    stop_bits: int = 1

    @property
    def byte_s(self) -> float:
        return (9 + self.has_parity + self.stop_bits) / self.baud


@dataclass(frozen=True)
class LinkTiming(ABC):
    """Worst-case times on a link, from which deadlines and the cycle-time budget follow."""

    scan_s: float
    batch: int
    turnaround_s: float = 0.0
    line: SerialLine | None = None  # a network's wire time is part of the turnaround

    def wire_s(self, size: int) -> float:
        return size * self.line.byte_s if self.line else 0

    @property
    def gap_s(self) -> float:
        """The silence that ends a frame."""
        return 0

    @property
    @abstractmethod
    def request_s(self) -> float:
        """Of a full batch, until the PLC has it all."""

    @property
    @abstractmethod
    def exchange_s(self) -> float:
        """From one full request to the next."""

    @property
    def counter_doubt_s(self) -> float:
        """At worst, the width of the time in which a reply's counter was read."""
        return self.scan_s + self.gap_s + self.turnaround_s

    @property
    def notice_s(self) -> float:
        """From sending a verdict to the PLC holding it."""
        return self.request_s + self.turnaround_s + self.scan_s

    @cached_property
    def timeout_s(self) -> float:
        return max(SHORTEST_TIMEOUT_S, 2 * self.exchange_s)


@dataclass(frozen=True)
class TextTiming(LinkTiming):
    @property
    def request_s(self) -> float:
        return self.wire_s(text.request_size(self.batch))

    @property
    def exchange_s(self) -> float:
        return self.notice_s + self.wire_s(text.REPLY_SIZE)


@dataclass(frozen=True)
class ModbusTiming(LinkTiming):
    rtu_frames: bool = False
    function_23: bool = True

    @property
    def gap_s(self) -> float:
        return max(self.wire_s(7) / 2, SHORTEST_RTU_GAP_S) if self.rtu_frames else 0

    @property
    def request_s(self) -> float:
        return self.wire_s(13 + 2 * registers.request_words(self.batch)) + self.gap_s

    @property
    def exchange_s(self) -> float:
        read_s = self.turnaround_s + self.wire_s(5 + 2 * registers.REPLY_WORDS) + self.gap_s
        if self.function_23:
            return self.request_s + max(read_s, self.turnaround_s + self.scan_s)
        between_s = 2 * (self.wire_s(8) + self.gap_s)  # the reply to the write, and the request to read
        return self.request_s + self.turnaround_s + max(between_s, self.scan_s) + read_s


class Stopwatch:
    """Narrows the time in which the PLC can have acted, by the time that the bytes were on the wire."""

    def __init__(self, timing: LinkTiming, port: Port) -> None:
        self._timing, self._port = timing, port
        self._distrust = 0

    def between(self, sent: HostTime, sent_size: int, received: HostTime, received_size: int) -> Moment:
        if isinstance(self._port, SerialPort) and not self._port.keeps_baud:
            return Moment(sent, received)
        earliest = HostTime(sent + self._timing.wire_s(sent_size))
        latest = HostTime(received - self._timing.wire_s(received_size))
        # Other devices may ignore the baud rate too. While one has lately outrun it, wire time is no proof.
        self._distrust = DISTRUSTED_REPLIES if earliest > latest else max(0, self._distrust - 1)
        return Moment(sent, received) if self._distrust else Moment(earliest, latest)
