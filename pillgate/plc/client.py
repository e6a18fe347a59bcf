"""Carries verdicts to the PLC, and brings back acknowledgements, its state and the belt's position."""

from pillgate.core.time import LONG_AGO, HostTime, Moment
from pillgate.core.verdicts import Reason
from pillgate.daemon.ipc.messages import CounterRead
from pillgate.daemon.ledger import Ledger, Part
from pillgate.plc.links.base import Link
from pillgate.plc.protocol import LATCHED, Answer, Command, ProtocolSession, State
from pillgate.tracking.scheduler import AnyTracker

ACKNOWLEDGEMENT_S = 0.5
DOUBT_S = 0.1  # a silence well short of the PLC's heartbeat time-out


class PlcClient:
    """A pass with no answer is counted as unconfirmed, and never sent again."""

    def __init__(
        self,
        link: Link,
        session: ProtocolSession,
        tracker: AnyTracker,
        ledger: Ledger,
        max_defects_in_a_row: int,
        latched: State = State.NONE,
    ) -> None:
        self._link, self._session, self._tracker, self._ledger = link, session, tracker, ledger
        self._max_defects_in_a_row = max_defects_in_a_row
        self._unacknowledged: dict[int, tuple[HostTime, list[Part]]] = {}
        self._state = State.AT_SPEED
        self._latched = latched  # held here too, so that a cold start of the PLC clears nothing
        self._acknowledged: int | None = None  # the request that asked to clear them
        self._beat = self._acknowledged_at = self.heard = self.belt_misbehaved = LONG_AGO
        self.acknowledge_until = LONG_AGO  # the next request before then clears the latched alarms
        self.is_acknowledged = False  # the PLC has cleared them; until the line has taken note

    @property
    def is_waiting(self) -> bool:
        return bool(self._unacknowledged)

    @property
    def state(self) -> State:
        return self._state | self._latched

    def listen(self, time: HostTime) -> list[CounterRead]:
        readings = []
        for reply, read in self._link.receive():
            if answer := self._session.accept(reply, time):
                self._hear(answer, read, time)
                readings.append(CounterRead(read, answer.position_mm))
        if time - self._acknowledged_at > ACKNOWLEDGEMENT_S:
            self._acknowledged = None
        for sequence, (sent, tablets) in list(self._unacknowledged.items()):
            if time - sent > ACKNOWLEDGEMENT_S:
                del self._unacknowledged[sequence]
                for tablet in tablets:
                    self._ledger.unconfirmed(tablet)
        return readings

    def _hear(self, answer: Answer, read: Moment, time: HostTime) -> None:
        if answer.restarted and self.heard > LONG_AGO:
            self._ledger.note("warning", "uncounted_belt", seconds=round(time - self.heard, 3))
        self.heard, self._state = time, answer.state
        self._settle(answer)
        if answer.sequence == self._acknowledged:
            self._latched, self._acknowledged, self.is_acknowledged = State.NONE, None, True
        self._latched |= answer.state & LATCHED
        # Off its speed, a belt with no encoder is nowhere that the PLC's clock can tell.
        is_void = answer.restarted or State.AT_SPEED not in answer.state
        if not self._tracker.follow_counter(read, answer.position_mm, restarted=is_void):
            self.belt_misbehaved = time
        if sorting := self._tracker.sorting:
            sorting.follow(self._session.counters.totals, answer.position_mm, restarted=is_void)

    def speak(self, time: HostTime, *, healthy: bool) -> None:
        if not self._link.is_free:
            return
        command = self._command(time)
        self._ledger.is_passing = healthy = healthy and not self._latched
        if time - min(self._beat, self.heard) > DOUBT_S or State.READY not in self._state:
            self._tracker.distrust_passes()
        if healthy:
            self._beat = time
        orders, passes = self._tracker.next_message(time, healthy=healthy and self._session.can_pass(time))
        request = self._session.request(orders, time, healthy=healthy, command=command)
        if command is Command.ACKNOWLEDGE:
            self._acknowledged, self._acknowledged_at = request.sequence, time
        for tablet in passes:
            self._ledger.sending(tablet, time)
        if passes:
            self._unacknowledged[request.sequence] = time, passes
        self._link.send(request)

    def _command(self, time: HostTime) -> Command:
        if self._ledger.longest_defect_run >= self._max_defects_in_a_row:
            self._latched |= State.DEFECT_RUN
        # With nothing latched, an acknowledgement could only clear an alarm that nobody has seen.
        if time <= self.acknowledge_until and self._latched:
            self.acknowledge_until = LONG_AGO
            self._ledger.longest_defect_run = self._ledger.defects_in_a_row = 0
            return Command.ACKNOWLEDGE
        is_ours_alone = State.DEFECT_RUN in self._latched & ~self._state
        return Command.LATCH_DEFECT_RUN if is_ours_alone and self._acknowledged is None else Command.NONE

    def _settle(self, answer: Answer) -> None:
        _, tablets = self._unacknowledged.pop(answer.sequence, (LONG_AGO, []))
        for tablet in tablets:
            if State.TAKEN in answer.state:
                self._ledger.passed(tablet)
            else:
                self._ledger.rejected(tablet, Reason.PLC_REFUSED)
