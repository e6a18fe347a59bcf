"""Talks to the PLC without the daemon: to prove a link, and to try a gate."""

import math
import select
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.core.position import Odometer, Span
from pillgate.core.time import HostTime, Moment
from pillgate.plc.links.base import Link
from pillgate.plc.links.diagnosis import as_sentence
from pillgate.plc.links.ports import SerialPort
from pillgate.plc.protocol import LATCH_FLAGS, Answer, Code, GateCommand, ProtocolSession, State

PATIENCE_S = 2.0
BOOT_S = 3.0  # more for the first answer on a serial port, because opening it restarts some boards
STANDING_S = 0.3
READINGS_KEPT = 100_000


class PlcSilent(CheckFailed):
    def __init__(self, message: str, cause: str | None = None) -> None:
        super().__init__(message)
        self.cause = cause  # the link's last error


@dataclass(frozen=True)
class LinkReport:
    requests: int
    answered: int
    errors: int
    last_error: str | None
    round_trip_ms: dict[str, float]
    verdicts_per_s: float
    counter_doubt_ms: dict[str, float]  # the width of the time in which each counter was read


@dataclass(frozen=True)
class CounterReading:
    read: Moment
    position_mm: float
    sensed: int  # objects at the gates' sensors, since the first reading
    plc_run: int = 0


class CounterLog:
    """One thread may add readings while another asks."""

    def __init__(self) -> None:
        self.odometer = Odometer()
        self.readings: deque[CounterReading] = deque(maxlen=READINGS_KEPT)

    def add(self, reading: CounterReading) -> None:
        self.odometer.add(reading.read.middle, reading.position_mm)
        self.readings.append(reading)

    @property
    def sensed(self) -> int:
        return self.readings[-1].sensed if self.readings else 0

    @property
    def position_mm(self) -> float:
        return self.readings[-1].position_mm if self.readings else 0


class Conversation:
    """A blocking exchange of requests and answers, for commands that run in the daemon's place."""

    def __init__(self, link: Link, mm_per_count: float, log: CounterLog | None = None) -> None:
        self._link = link
        self._session = ProtocolSession(mm_per_count)
        self._log = log
        self.sent: dict[int, HostTime] = {}
        self.requests = 0
        port = link.port
        self._patience_s = PATIENCE_S + (port.boot_s + BOOT_S if isinstance(port, SerialPort) else 0)

    def answers(
        self,
        seconds: float,
        commands: Callable[[], Sequence[GateCommand]] = tuple,
        *,
        heartbeat: bool = False,
    ) -> Iterator[Answer]:
        """Without the `heartbeat`, no gate can open."""
        heard = now()
        end = now() + seconds
        while now() < end:
            for reply, read in self._link.receive():
                if answer := self._session.accept(reply, now()):
                    heard = now()
                    self._patience_s = PATIENCE_S
                    if self._log:
                        sensed = self._session.counters.totals.sensed
                        self._log.add(CounterReading(read, answer.position_mm, sensed, reply.plc_run))
                    yield answer
            if now() - heard > self._patience_s:
                cause = self._link.last_error
                advice = as_sentence(cause) or "Check that it runs its program."
                raise PlcSilent(f"The PLC does not answer. {advice}", cause)
            if self._link.is_free:
                request = self._session.request(commands(), now(), healthy=heartbeat)
                self.sent[request.sequence] = now()
                self.requests += 1
                self._link.send(request)
            source = self._link.port.fileno()
            select.select([] if source is None else [source], [], [], max(0, self._link.due - now()))

    def first_answer(self) -> Answer:
        return next(self.answers(math.inf))


def measure_link(
    link: Link, mm_per_count: float, batch: int, seconds: float, log: CounterLog | None = None
) -> LinkReport:
    """Sends full batches of rejects, and counts those that the PLC's program echoes."""
    log = log or CounterLog()
    talk = Conversation(link, mm_per_count, log)
    here = talk.first_answer().position_mm
    rejects = [GateCommand(0, Code.UNPROVEN, Span(here, here))] * batch
    errors_before = link.errors
    talk.requests = 0
    talk.sent = {}
    trips = []
    try:
        for answer in talk.answers(seconds, lambda: rejects):
            if answer.sequence in talk.sent:
                trips.append(now() - talk.sent.pop(answer.sequence))
    except PlcSilent:
        if trips:
            raise
    errors = link.errors - errors_before
    last_error = link.last_error if errors else None
    if not trips:
        raise PlcSilent(
            f"The PLC answered an empty request, but no batch of {batch} verdicts. Lower plc.batch. "
            f"{as_sentence(last_error)}".strip(),
            last_error,
        )
    return LinkReport(
        requests=talk.requests,
        answered=len(trips),
        errors=errors,
        last_error=last_error,
        round_trip_ms=_percentiles_ms(trips, p50=50, p99=99, max=100),
        verdicts_per_s=round(len(trips) * batch / seconds),
        counter_doubt_ms=_percentiles_ms([one.read.length for one in log.readings], p50=50, p90=90, max=100),
    )


def _percentiles_ms(seconds: Sequence[float], **ranks: int) -> dict[str, float]:
    return {name: round(1000 * float(np.percentile(seconds, rank)), 1) for name, rank in ranks.items()}


def fire(link: Link, mm_per_count: float, lane: int, seconds: float) -> None:
    """Opens one gate for a window of no length, which the PLC ends the moment that the belt moves."""
    talk = Conversation(link, mm_per_count)
    first = talk.first_answer()
    for _ in talk.answers(STANDING_S, heartbeat=True):
        pass  # gives a moving belt the time to show
    last = talk.first_answer()
    if first.position_mm != last.position_mm:
        raise CheckFailed("The belt is moving, and an open gate would pass unseen tablets. Stop the belt.")
    if latched := last.state & LATCH_FLAGS:
        names = " and ".join(str(flag.name).lower() for flag in latched)
        # No acknowledgement clears this one while its input stands, and with jets a loose wire is enough.
        air = " Jets count their air as low until the PLC's AirOk input is on." * (State.LOW_AIR in latched)
        raise CheckFailed(
            f"The PLC has a latched alarm: {names}.{air} "
            "Remove the cause, start the daemon and run `pillgate alarms ack`."
        )

    here = last.position_mm - mm_per_count / 2  # windows are rounded up to a count
    once = iter([[GateCommand(lane, Code.PASS, Span(here, here))]])
    talk.sent.clear()
    try:
        answers = {one.sequence: one for one in talk.answers(seconds, lambda: next(once, []), heartbeat=True)}
    finally:
        Conversation(link, mm_per_count).first_answer()  # a new run shuts the gate at once
    answer = answers.get(next(iter(talk.sent)))
    if answer is None or State.TAKEN not in answer.state:
        raise CheckFailed(f"The PLC did not take the pass. Check that its program has a lane {lane}.")
