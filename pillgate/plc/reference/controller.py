"""What every PLC program does: run ids, heartbeat and latches; and the handshake of an indexed machine.

These and `gate.GateController` are the reference for the programs in `programs/`, and are the rig's PLC.
"""

from abc import ABC, abstractmethod

from pillgate.core.time import LONG_AGO, HostTime
from pillgate.plc.protocol import (
    COUNT_BITS,
    COUNTER_BITS,
    MOST_LANES,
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

HEARTBEAT_TIMEOUT_S = 0.25
PRESS_LASTS_S = 0.5  # a press that the PC missed must not clear anything later


def _flag(flag: State, is_set: bool) -> State:
    return flag if is_set else State.NONE


class Controller(ABC):
    def __init__(self, run: int, latched: State = State.NONE) -> None:
        """`run` must be random, or 65,536 past that of the last power-up. `latched` is retained."""
        self._run = run
        self._pc_run = self._sequence = self._heartbeat = 0
        self._time = HostTime(0)
        self._last_beat = LONG_AGO
        self._taken = False
        self._latched = latched
        self._standing = State.NONE
        self._button = True  # so that one which is jammed at power-up is no press
        self._pressed_at = LONG_AGO
        self._pressed_on = State.NONE  # what was latched then
        self._position = self._opened = self._dropped = self._sensed = 0

    @property
    def is_ready(self) -> bool:
        return self._time - self._last_beat <= HEARTBEAT_TIMEOUT_S and not self._latched

    @property
    def _is_pressed(self) -> bool:
        """Nobody has seen an alarm that came after the press."""
        return self._time - self._pressed_at <= PRESS_LASTS_S and self._latched == self._pressed_on

    def hear(self, request: Request) -> bool:
        """Call it after the scan that follows the request's arrival. False if it is old news."""
        if request.pc_run != self._pc_run:
            self._begin_run()
            self._pc_run = request.pc_run
            self._heartbeat = request.heartbeat
            self._last_beat = LONG_AGO
        elif ahead(request.sequence, self._sequence, SEQUENCE_BITS) <= 0:
            return False
        self._sequence = request.sequence
        self._taken = False
        if request.plc_run == self._run:
            if request.heartbeat != self._heartbeat:
                self._heartbeat = request.heartbeat
                self._last_beat = self._time
            if Command.ACKNOWLEDGE in request.command:
                self._latched = self._standing
                self._pressed_at = LONG_AGO
            if Command.LATCH_DEFECT_RUN in request.command:
                self._latched |= State.DEFECT_RUN
            self._taken = self.is_ready and self._take(request.verdicts)
        return True

    def reply(self) -> Reply:
        state = (
            self._state()
            | self._latched
            | _flag(State.TAKEN, self._taken)
            | _flag(State.READY, self.is_ready)
            | _flag(State.ACK_PRESSED, self._is_pressed)
        )
        counts = (wrapped(count, COUNT_BITS) for count in (self._opened, self._dropped, self._sensed))
        return Reply(self._pc_run, self._run, self._sequence, self._position, state, Counts(*counts))

    def _begin_scan(self, time: HostTime, *, bin_full: bool, low_air: bool, acknowledge: bool) -> None:
        self._time = time
        if acknowledge and not self._button:
            self._pressed_at, self._pressed_on = time, self._latched
        self._button = acknowledge
        self._standing = _flag(State.BIN_FULL, bin_full) | _flag(State.LOW_AIR, low_air)
        self._latched |= self._standing
        if not self.is_ready:
            self._void()

    def _begin_run(self) -> None:
        """A new run id makes every earlier message worthless, even one still on its way."""
        self._run = self._run % ((1 << RUN_BITS) - 1) + 1
        self._void()

    @abstractmethod
    def _take(self, verdicts: tuple[Verdict, ...]) -> bool: ...

    @abstractmethod
    def _void(self) -> None: ...

    @abstractmethod
    def _state(self) -> State: ...


class IndexedController(Controller):
    """The counter is the part number.

    The PC answers a part with one request, holding a verdict for each of its pockets: the lane is the
    pocket, and the start is the part number.
    """

    def __init__(self, cycle_s: float, run: int) -> None:
        super().__init__(run)
        self._cycle_s = cycle_s
        self._due = HostTime(0)
        self._trigger = False
        self._passes = 0
        self.busy = self.result_valid = self.overrun = False

    def scan(
        self,
        time: HostTime,
        *,
        trigger: bool,
        result_ack: bool,
        bin_full: bool = False,
        low_air: bool = False,
        acknowledge: bool = False,
    ) -> int:
        """A bit for each pocket that passes. The machine may act on them while `result_valid`."""
        self._begin_scan(time, bin_full=bin_full, low_air=low_air, acknowledge=acknowledge)
        triggered = trigger and not self._trigger
        self._trigger = trigger
        if self.result_valid and result_ack:
            self._opened += self._passes.bit_count()
            self._passes = 0
            self.result_valid = False
        if triggered:
            self.overrun = self.busy or self.result_valid
            self._void()
            self._position = wrapped(self._position + 1, COUNTER_BITS)
            self._due = HostTime(time + self._cycle_s)
            self._sensed += 1
            self.busy = True
            self.result_valid = False
        elif self.busy and time > self._due:  # the machine gets its result in time, and it is a reject
            self.busy = False
            self.result_valid = True
            self.overrun = True
        return self._passes

    def _take(self, verdicts: tuple[Verdict, ...]) -> bool:
        if not verdicts:
            return True
        if not self.busy or any(one.start != self._position or one.lane >= MOST_LANES for one in verdicts):
            return False
        for verdict in verdicts:
            if verdict.code is Code.PASS:
                self._passes |= 1 << verdict.lane
        self.busy = False
        self.result_valid = True
        return True

    def _void(self) -> None:
        self._dropped += self._passes.bit_count()
        self._passes = 0

    def _state(self) -> State:
        return (
            State.AT_SPEED
            | _flag(State.BUSY, self.busy)
            | _flag(State.RESULT_VALID, self.result_valid)
            | _flag(State.OVERRUN, self.overrun)
        )
