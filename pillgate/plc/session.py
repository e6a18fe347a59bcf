"""The PC's half of the protocol: run ids, sequence numbers, the heartbeat and the counter's wrap."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from pillgate.core.clock import LONG_AGO, HostTime
from pillgate.core.position import Span
from pillgate.plc.messages import (
    COUNT_BITS,
    COUNTER_BITS,
    HEARTBEAT_BITS,
    LONGEST_WINDOW,
    RUN_BITS,
    SEQUENCE_BITS,
    Code,
    Command,
    Counts,
    Reply,
    Request,
    State,
    Verdict,
    ahead,
    wrapped,
)

NEW_RUN_AFTER_S = 1.0
POWER_UP_STEP = 1 << 16  # a PLC's run id moves by less than this while it stays on
FIRST_SEQUENCE = (1 << SEQUENCE_BITS) - 256  # a PLC program that mishandles the wrap fails in commissioning


@dataclass(frozen=True)
class GateCommand:
    """A verdict whose window is still in millimetres of belt travel."""

    lane: int
    code: Code
    window: Span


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
        reading = [reply.plc_run, *astuple(reply.counts)]
        (last_run, *before), self.reading = self.reading or reading, reading
        if not 0 <= ahead(reply.plc_run, last_run) < POWER_UP_STEP:
            before, self.power_ups = [0] * len(before), self.power_ups + 1
        columns = zip(astuple(self.totals), reading[1:], before, strict=True)
        self.totals = Counts(*(total + wrapped(new - old, COUNT_BITS) for total, new, old in columns))


class ProtocolSession:
    def __init__(self, mm_per_count: float, counters: PlcCounters | None = None) -> None:
        self._mm_per_count = mm_per_count
        self._run = self._plc_run = self._heartbeat = self._counts = 0
        self._sequence = self._answered = FIRST_SEQUENCE
        self._quiet_since = LONG_AGO
        self.counters = counters or PlcCounters()

    def can_pass(self, time: HostTime) -> bool:
        return self._plc_run != 0 and time - self._quiet_since <= NEW_RUN_AFTER_S

    def request(
        self, orders: Sequence[GateCommand], time: HostTime, *, healthy: bool, command: Command = Command.NONE
    ) -> Request:
        """A verdict is sent once and never again, so no repeat can be taken for a second tablet."""
        if time - self._quiet_since > NEW_RUN_AFTER_S:
            # After a long silence our sequence numbers could look old to the PLC: start afresh.
            self._run, self._plc_run = secrets.randbits(RUN_BITS) or 1, 0
            self._answered, self._quiet_since = self._sequence, time
        self._sequence = wrapped(self._sequence + 1, SEQUENCE_BITS)
        self._heartbeat = wrapped(self._heartbeat + healthy, HEARTBEAT_BITS)
        verdicts = tuple(self._in_counts(order) for order in orders)
        return Request(self._run, self._plc_run, self._sequence, self._heartbeat, verdicts, command)

    def accept(self, reply: Reply, time: HostTime) -> Answer | None:
        """None for a reply that is not ours, is repeated, or was overtaken."""
        is_new = ahead(reply.sequence, self._answered, SEQUENCE_BITS) > 0
        was_asked = ahead(reply.sequence, self._sequence, SEQUENCE_BITS) <= 0
        if reply.pc_run != self._run or not is_new or not was_asked:
            return None
        restarted = reply.plc_run != self._plc_run
        self._counts = reply.counter if restarted else self._counts + ahead(reply.counter, self._counts)
        self._plc_run, self._answered, self._quiet_since = reply.plc_run, reply.sequence, time
        self.counters.add(reply)
        return Answer(reply.sequence, reply.state, reply.counts, self._counts * self._mm_per_count, restarted)

    def _in_counts(self, order: GateCommand) -> Verdict:
        # Rounded inwards: a window may only shrink.
        start = math.ceil(order.window.start / self._mm_per_count)
        length = math.floor(order.window.end / self._mm_per_count) - start - 1
        return Verdict(
            order.lane, order.code, wrapped(start, COUNTER_BITS), min(max(length, 0), LONGEST_WINDOW)
        )
