"""What every PLC program does, on a belt or on an indexed machine: run ids, heartbeat and latches.

This and its two subclasses are the reference for the programs in `programs/`, and are the rig's PLC.
"""

from abc import ABC, abstractmethod

from pillgate.core.clock import LONG_AGO, HostTime
from pillgate.plc.messages import (
    COUNT_BITS,
    RUN_BITS,
    SEQUENCE_BITS,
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


class Controller(ABC):
    def __init__(self, run: int, latched: State = State.NONE) -> None:
        """`run` must be random, or 65,536 past that of the last power-up. `latched` is retained."""
        self._run = run
        self._pc_run = self._sequence = self._heartbeat = 0
        self._time, self._last_beat = HostTime(0), LONG_AGO
        self._taken = False
        self._latched, self._standing = latched, State.NONE
        self._position = self._opened = self._dropped = self._sensed = 0

    @property
    def is_ready(self) -> bool:
        return self._time - self._last_beat <= HEARTBEAT_TIMEOUT_S and not self._latched

    def hear(self, request: Request) -> bool:
        """Call it after the scan that follows the request's arrival. False if it is old news."""
        if request.pc_run != self._pc_run:
            self._begin_run()
            self._pc_run, self._heartbeat, self._last_beat = request.pc_run, request.heartbeat, LONG_AGO
        elif ahead(request.sequence, self._sequence, SEQUENCE_BITS) <= 0:
            return False
        self._sequence, self._taken = request.sequence, False
        if request.plc_run == self._run:
            if request.heartbeat != self._heartbeat:
                self._heartbeat, self._last_beat = request.heartbeat, self._time
            if Command.ACKNOWLEDGE in request.command:
                self._latched = self._standing
            if Command.LATCH_DEFECT_RUN in request.command:
                self._latched |= State.DEFECT_RUN
            self._taken = self.is_ready and self._take(request.verdicts)
        return True

    def reply(self) -> Reply:
        state = self._state() | self._latched | State.TAKEN * self._taken | State.READY * self.is_ready
        counts = (wrapped(count, COUNT_BITS) for count in (self._opened, self._dropped, self._sensed))
        return Reply(self._pc_run, self._run, self._sequence, self._position, state, Counts(*counts))

    def _begin_scan(self, time: HostTime, *, bin_full: bool, low_air: bool) -> None:
        self._time = time
        self._standing = State(State.BIN_FULL * bin_full | State.LOW_AIR * low_air)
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
