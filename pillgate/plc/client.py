"""Carries verdicts to the PLC, and brings back its answers, its state and the belt's position."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from pillgate.core.time import LONG_AGO, HostTime, Moment
from pillgate.plc.links.base import Link
from pillgate.plc.protocol import LATCH_FLAGS, Answer, Command, GateCommand, ProtocolSession, State

ANSWER_S = 0.5
DOUBT_S = 0.1  # a silence well short of the PLC's heartbeat time-out
ACKNOWLEDGE_S = 0.3
T = TypeVar("T")


@dataclass(frozen=True)
class Heard(Generic[T]):
    answer: Answer
    read: Moment  # when the PLC read its counter
    passes: list[T]  # those that it answers
    silence_s: float  # since the answer before it
    has_cleared_latches: bool
    is_pressed: bool  # the PLC's acknowledge input has risen since the answer before


class PlcClient(Generic[T]):
    """It never waits. A pass with no answer is never sent again. `T` is what a pass is for."""

    def __init__(self, link: Link, session: ProtocolSession, latched: State = State.NONE) -> None:
        self.link, self.session = link, session
        self.heard = LONG_AGO
        self._unanswered: dict[int, tuple[HostTime, list[T]]] = {}  # by their request's sequence number
        self._state = State.AT_SPEED
        self._latched = latched  # held here too, so that a cold start of the PLC clears nothing
        self._beat = self._acknowledge_until = self._acknowledged_at = LONG_AGO
        self._acknowledgement: int | None = None  # the request that asked to clear the latches

    @property
    def is_waiting(self) -> bool:
        return bool(self._unanswered)

    @property
    def state(self) -> State:
        return self._state | self._latched if self._latched else self._state

    def may_have_dropped_passes(self, time: HostTime) -> bool:
        return time - min(self._beat, self.heard) > DOUBT_S or State.READY not in self._state

    def latch_defect_run(self) -> None:
        self._latched |= State.DEFECT_RUN

    def acknowledge(self, time: HostTime) -> None:
        """The next request clears the latches, if it leaves soon."""
        self._acknowledge_until = HostTime(time + ACKNOWLEDGE_S)

    def listen(self, time: HostTime) -> list[Heard[T]]:
        heard = []
        for reply, read in self.link.receive():
            if answer := self.session.accept(reply, time):
                _, passes = self._unanswered.pop(answer.sequence, (LONG_AGO, []))
                has_cleared = answer.sequence == self._acknowledgement
                if has_cleared:
                    self._latched, self._acknowledgement = State.NONE, None
                is_pressed = False
                if has_cleared or answer.state != self._state:  # flags are slow, and seldom change
                    is_pressed = State.ACK_PRESSED in answer.state and State.ACK_PRESSED not in self._state
                    self._latched |= answer.state & LATCH_FLAGS
                heard.append(Heard(answer, read, passes, time - self.heard, has_cleared, is_pressed))
                self.heard, self._state = time, answer.state
        if time - self._acknowledged_at > ANSWER_S:
            self._acknowledgement = None
        return heard

    def give_up(self, time: HostTime) -> list[T]:
        """The passes whose answer is overdue."""
        overdue = [sequence for sequence, (sent, _) in self._unanswered.items() if time - sent > ANSWER_S]
        return [one for sequence in overdue for one in self._unanswered.pop(sequence)[1]]

    def send(self, commands: list[GateCommand], passes: list[T], time: HostTime, *, healthy: bool) -> None:
        """The link must be free. The heartbeat advances only if `healthy`."""
        request = self.session.request(commands, time, healthy=healthy, command=self._command(time))
        if healthy:
            self._beat = time
        if request.command is Command.ACKNOWLEDGE:
            self._acknowledgement, self._acknowledged_at = request.sequence, time
            self._acknowledge_until = LONG_AGO
        if passes:
            self._unanswered[request.sequence] = time, passes
        self.link.send(request)

    def _command(self, time: HostTime) -> Command:
        if not self._latched:  # an acknowledgement could then only clear an alarm that nobody has seen
            return Command.NONE
        if time <= self._acknowledge_until:
            return Command.ACKNOWLEDGE
        is_ours_alone = State.DEFECT_RUN in self._latched & ~self._state
        return Command.LATCH_DEFECT_RUN if is_ours_alone and self._acknowledgement is None else Command.NONE
