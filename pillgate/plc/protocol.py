"""What the two ends say to each other, and the PC's half of it. See docs/reference/protocol.md."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntFlag, StrEnum
from typing import TYPE_CHECKING

from pillgate.core.time import LONG_AGO, HostTime

if TYPE_CHECKING:  # the command line lists the links, and need not load numpy for that
    from pillgate.core.position import Span

COUNTER_BITS = 32
RUN_BITS = 32
SEQUENCE_BITS = 16
HEARTBEAT_BITS = 8
COUNT_BITS = 16
MOST_VERDICTS = 32
MOST_LANES = 16
WINDOWS_PER_LANE = 16  # that a PLC can hold
LONGEST_WINDOW = 0xFFFF  # counts

NEW_RUN_AFTER_S = 1.0
POWER_UP_STEP = 1 << 16  # a PLC's run id moves by less than this while it stays on
FIRST_SEQUENCE = (1 << SEQUENCE_BITS) - 256  # a PLC program that mishandles the wrap fails in commissioning


class Code(StrEnum):
    """The three rejects move no gate. They let the PLC count why not."""

    PASS = "P"
    DEFECT = "D"
    LATE = "L"
    UNPROVEN = "U"
    # These two go only to a PLC that shows `State.STREAMS`.
    EMPTY = "E"  # proven empty belt: as a pass, but no tablet comes, so a jet may rest
    NEIGHBOUR = "N"  # a proven tablet that another's window may admit; it moves no gate

    @property
    def is_window(self) -> bool:
        """The PLC holds it until the belt has gone by."""
        return self in (Code.PASS, Code.EMPTY, Code.NEIGHBOUR)


class Command(IntFlag):
    NONE = 0
    ACKNOWLEDGE = 0x1  # a person has looked at the latched alarms
    LATCH_DEFECT_RUN = 0x2


class State(IntFlag):
    NONE = 0
    TAKEN = 0x0001  # all the passes of the echoed request; without it, none of them
    AT_SPEED = 0x0002  # always set where an encoder or a part number is the counter
    READY = 0x0004  # the heartbeat is alive, and no alarm is latched
    BUSY = 0x0008  # on an indexed machine, a part awaits its result
    RESULT_VALID = 0x0010
    OVERRUN = 0x0020
    STREAMS = 0x0040  # its program knows the codes for empty belt and for a neighbour
    ACK_PRESSED = 0x0080  # its acknowledge input has just risen; only the PC's command clears a latch

    # Latched. The PLC keeps them, so that a restart of the PC cannot clear one.
    DEFECT_RUN = 0x0100
    REJECT_NOT_CONFIRMED = 0x0200
    PASS_MET_NOTHING = 0x0400
    PASS_MET_TWO = 0x0800
    BELT_SLIP = 0x1000
    BIN_FULL = 0x2000
    LOW_AIR = 0x4000


LATCH_FLAGS = State(0x7F00)


@dataclass(frozen=True)
class Counts:
    opened: int = 0  # passes that were used
    dropped: int = 0  # passes that were taken, then voided
    sensed: int = 0  # objects at the gates' sensors


@dataclass(frozen=True)
class Verdict:
    """For a pass: energise this lane's gate while the counter is in [start, start + length]."""

    lane: int
    code: Code
    start: int
    length: int


@dataclass(frozen=True)
class Request:
    pc_run: int
    plc_run: int  # 0 until the PC has learnt it
    sequence: int
    heartbeat: int
    verdicts: tuple[Verdict, ...] = ()
    command: Command = Command.NONE


@dataclass(frozen=True)
class Reply:
    pc_run: int
    plc_run: int
    sequence: int
    counter: int
    state: State
    counts: Counts = field(default_factory=Counts)


def wrapped(value: int, bits: int) -> int:
    return value % (1 << bits)


def ahead(value: int, of: int, bits: int = COUNTER_BITS) -> int:
    """How far one wrapping number is past another; negative if it is behind."""
    half = 1 << (bits - 1)
    return wrapped(value - of + half, bits) - half


@dataclass(frozen=True)
class GateCommand:
    """A verdict whose window is still in millimetres of belt travel."""

    lane: int
    code: Code
    window: "Span"


@dataclass(frozen=True)
class Answer:
    sequence: int
    state: State
    counts: Counts  # as the PLC has them, wrapping
    position_mm: float
    restarted: bool  # all passes are void, and positions no longer compare with earlier ones


class PlcCounters:
    """Adds up the PLC's wrapping counts, across sessions and restarts of either end."""

    def __init__(self, reading: Sequence[int] | None = None) -> None:
        self.reading = list(reading) if reading else None  # the PLC's run id and its counts, as last heard
        self.totals = Counts()
        self.power_ups = 0

    def add(self, reply: Reply) -> None:
        reading = [reply.plc_run, *vars(reply.counts).values()]
        if reading == self.reading:
            return
        last_run, *before = self.reading or reading
        self.reading = reading
        if not 0 <= ahead(reply.plc_run, last_run) < POWER_UP_STEP:
            before = [0] * len(before)
            self.power_ups += 1
        columns = zip(vars(self.totals).values(), reading[1:], before, strict=True)
        self.totals = Counts(*(total + wrapped(new - old, COUNT_BITS) for total, new, old in columns))


class ProtocolSession:
    """Numbers the PC's requests, accepts only fresh replies, and converts between counts and millimetres."""

    def __init__(self, mm_per_count: float, counters: PlcCounters | None = None) -> None:
        self._mm_per_count = mm_per_count
        self._run = self._plc_run = self._heartbeat = self._counts = 0
        self._sequence = self._answered = FIRST_SEQUENCE
        self._quiet_since = LONG_AGO
        self.counters = counters or PlcCounters()

    def can_pass(self, time: HostTime) -> bool:
        return self._plc_run != 0 and time - self._quiet_since <= NEW_RUN_AFTER_S

    def start_afresh(self) -> None:
        """The next request has a new run, for which the PLC drops all that it holds."""
        self._quiet_since = LONG_AGO

    def request(
        self,
        gate_commands: Sequence[GateCommand],
        time: HostTime,
        *,
        healthy: bool,
        command: Command = Command.NONE,
    ) -> Request:
        """A verdict is sent once and never again, so no repeat can be taken for a second tablet."""
        if time - self._quiet_since > NEW_RUN_AFTER_S:
            # After a long silence our sequence numbers could look old to the PLC: start afresh.
            self._run = secrets.randbits(RUN_BITS) or 1
            self._plc_run = 0
            self._answered = self._sequence
            self._quiet_since = time
        self._sequence = wrapped(self._sequence + 1, SEQUENCE_BITS)
        if healthy:
            self._heartbeat = wrapped(self._heartbeat + 1, HEARTBEAT_BITS)
        verdicts = tuple(self._in_counts(gate_command) for gate_command in gate_commands)
        return Request(self._run, self._plc_run, self._sequence, self._heartbeat, verdicts, command)

    def accept(self, reply: Reply, time: HostTime) -> Answer | None:
        """None for a reply that is not ours, is repeated, or was overtaken."""
        is_new = ahead(reply.sequence, self._answered, SEQUENCE_BITS) > 0
        was_asked = ahead(reply.sequence, self._sequence, SEQUENCE_BITS) <= 0
        if reply.pc_run != self._run or not is_new or not was_asked:
            return None
        restarted = reply.plc_run != self._plc_run
        self._counts = reply.counter if restarted else self._counts + ahead(reply.counter, self._counts)
        self._plc_run = reply.plc_run
        self._answered = reply.sequence
        self._quiet_since = time
        self.counters.add(reply)
        return Answer(reply.sequence, reply.state, reply.counts, self._counts * self._mm_per_count, restarted)

    def _in_counts(self, gate_command: GateCommand) -> Verdict:
        # Rounded inwards: a window may only shrink.
        start = math.ceil(gate_command.window.start / self._mm_per_count)
        length = math.floor(gate_command.window.end / self._mm_per_count) - start - 1
        return Verdict(
            gate_command.lane,
            gate_command.code,
            wrapped(start, COUNTER_BITS),
            min(max(length, 0), LONGEST_WINDOW),
        )
