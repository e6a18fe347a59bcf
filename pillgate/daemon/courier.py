"""Carries verdicts to the PLC, and brings back acknowledgements and the belt's position."""

from pillgate.core.clock import LONG_AGO, HostTime
from pillgate.core.verdicts import Reason
from pillgate.daemon.dispatcher import Dispatcher
from pillgate.daemon.ledger import Ledger, Tablet
from pillgate.plc.link import Link
from pillgate.plc.session import Answer, Session

SHORTEST_CYCLE_S = 0.002
ACKNOWLEDGEMENT_S = 0.5
DOUBT_S = 0.1  # a silence well short of the PLC's heartbeat time-out


class Courier:
    """One request is out at a time. A pass with no answer is counted as unconfirmed, never sent again."""

    def __init__(
        self,
        link: Link,
        session: Session,
        dispatcher: Dispatcher,
        ledger: Ledger,
        exchange_s: float,
    ) -> None:
        self._link, self._session = link, session
        self._dispatcher, self._ledger = dispatcher, ledger
        self._timeout_s = 2 * exchange_s
        self._next_send = self._sent = self._beat = LONG_AGO
        self._awaited: int | None = None
        self._unacknowledged: dict[int, tuple[HostTime, list[Tablet]]] = {}
        self.heard = self.belt_misbehaved = LONG_AGO

    @property
    def is_waiting(self) -> bool:
        return bool(self._unacknowledged)

    def listen(self, time: HostTime) -> None:
        for reply, read in self._link.receive():
            if answer := self._session.accept(reply, time):
                self.heard = time
                self._settle(answer)
                if not self._dispatcher.follow_belt(read, answer.position_mm, restarted=answer.restarted):
                    self.belt_misbehaved = time
        self._give_up(sent_before=HostTime(time - ACKNOWLEDGEMENT_S))

    def speak(self, time: HostTime, *, healthy: bool) -> None:
        if time < self._next_send:
            return
        if time - min(self._beat, self.heard) > DOUBT_S:
            self._dispatcher.distrust_passes()
        if healthy:
            self._beat = time
        orders, passes = self._dispatcher.next_message(time, healthy=healthy and self._session.can_pass(time))
        request = self._session.request(orders, time, healthy=healthy)
        if passes:
            self._unacknowledged[request.sequence] = time, passes
        self._link.send(request)
        self._awaited, self._sent, self._next_send = request.sequence, time, HostTime(time + self._timeout_s)

    def _give_up(self, sent_before: HostTime) -> None:
        for sequence, (sent, tablets) in list(self._unacknowledged.items()):
            if sent <= sent_before:
                del self._unacknowledged[sequence]
                for tablet in tablets:
                    self._ledger.unconfirmed(tablet)

    def _settle(self, answer: Answer) -> None:
        if answer.sequence == self._awaited:
            self._next_send = HostTime(self._sent + SHORTEST_CYCLE_S)
        _, tablets = self._unacknowledged.pop(answer.sequence, (LONG_AGO, []))
        for tablet in tablets:
            if answer.taken:
                self._ledger.passed(tablet)
            else:
                self._ledger.rejected(tablet, Reason.PLC_REFUSED)
