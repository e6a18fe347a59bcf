"""The daemon's main loop, and all that outlives a change of recipe or settings."""

import os
import queue
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import Any, TypeVar

from pillgate.core.alarms import LATCHED, RULES, Alarm, advice
from pillgate.core.clock import now
from pillgate.core.errors import PillgateError
from pillgate.core.time import LONG_AGO
from pillgate.core.verdicts import Reason
from pillgate.daemon.ipc.page_client import PageClient
from pillgate.daemon.ipc.recorder_client import RecorderClient
from pillgate.daemon.ledger import Ledger
from pillgate.daemon.logs import LogWriter, log
from pillgate.daemon.pipeline import Pipeline
from pillgate.daemon.station import Station, differences
from pillgate.daemon.status import Health
from pillgate.inference.choice import Choice
from pillgate.plc.protocol import PlcCounters
from pillgate.records.batches import last_batch
from pillgate.records.database import explaining, open_for_writing, recall
from pillgate.records.entries import Change, Event, Remembered
from pillgate.records.store import claim
from pillgate.records.writer import DAEMON
from pillgate.tracking.holds import STORED, Interlocks, first_hold

STATUS_S = 0.2
LENT_STEP_S = 0.02
PICTURES_WARNING_S = 600.0
KEYS_NAMED = 4
T = TypeVar("T")


class Daemon:
    """Other threads read `status`, and reach everything else through `call`."""

    def __init__(self, name: str, station: Station, stack: ExitStack, logs: LogWriter) -> None:
        config, self._name, self._logs, self._started = station.config, name, logs, now()
        reserve = claim(config.records.path, stack)
        with explaining(config.records.path), closing(open_for_writing(config.records.path)) as database:
            batch, self.counters = last_batch(database), PlcCounters(recall(database, "plc"))
            self.facts: dict[str, Any] = recall(database, "station") or {}  # as last audited
            self.batch_facts: dict[str, Any] = recall(database, "batch_facts") or {}  # as it began
            self.proved: dict[str, Any] | None = recall(database, "sorting")  # the placement that was tested
            self._engines: dict[str, Any] = recall(database, "engines") or {}
            latches = {alarm: recall(database, f"latch.{alarm}") for alarm in STORED}
            self.challenges: int
            self.challenges, challenge = recall(database, "challenges") or (0, None)

        self.ring = os.memfd_create("pillgate-images")
        stack.callback(os.close, self.ring)
        self.recorder_client = stack.enter_context(
            closing(RecorderClient(config.records, self.counters, self.ring, reserve))
        )
        self._page = PageClient(config, name, self.ring)
        stack.callback(self._page.child.close)
        self.ledger = Ledger(self.recorder_client.post, self.recorder_client.journal.foresee)
        self.ledger.challenge, self.ledger.batch_counts = challenge, Counter(batch.counts if batch else {})
        self.batch = batch.name if batch and batch.is_named else None
        self._stored = {alarm: detail for alarm, detail in latches.items() if detail is not None}
        self.health = Health(self.ledger, Interlocks(self._stored), self._started)
        self.line = self._line_for(station)
        stack.callback(lambda: self.line.close())

        self.is_changing = self.is_lent = False
        self.calibration_refusal: str | None = None
        self.captures_until = self.sorts_until = self._published = self._picture_lost = LONG_AGO
        self._pictures_lost = 0
        self._choices: list[Choice | None] = []
        self.trial: tuple[Station, Future[None]] | None = None  # the station to go back to, and the outcome
        self._errands: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self.update_hold()
        self.publish_status()

    def step(self) -> None:
        if not self.line.is_closed:
            self.line.wait([self.recorder_client.child.fileno()])
            self.update_hold()
            self._step_line()
        elif self.is_lent:
            time.sleep(LENT_STEP_S)
        else:  # a loan has ended, or a command has failed half-way
            self.line = self._line_for(self.line.station)
        self.recorder_client.step()
        self._run_errands()
        self._store_latches()
        if now() - self._published > STATUS_S:
            self._warn()
            self.publish_status()

    def call(self, errand: Callable[[], T]) -> T:
        """Runs it in the main loop, between two steps."""
        outcome: Future[T] = Future()
        self._errands.put((errand, outcome))
        return outcome.result()

    def audit(
        self, who: str, action: str, old: Any = None, new: Any = None, why: str = "", **remember: Any
    ) -> None:
        log.info(action, who=who, why=why)
        self.recorder_client.post(Change(time.time(), who, action, old, new, why, remember))

    def record_engines(self) -> None:
        """Each start fits its thresholds anew, so the recipe's id does not say what judged a tablet."""
        engines = {
            f"stage{stage}.{name}": getattr(choice, name)
            for stage, choice in enumerate(self._choices, start=1)
            if choice
            for name in ("engine", "library", "device", "threshold")
        }
        if not all(self._choices) or not engines:
            return
        self.recorder_client.post(Event(time.time(), "engines", engines))
        (old, new), self._engines = differences(self._engines, engines), engines
        if new:
            self.audit(DAEMON, "engines_changed", old, new, engines=engines)

    def try_station(self, station: Station) -> Future[None]:
        """If it fails to start, the old one comes back. The line must be held meanwhile."""
        old, outcome = self.line.station, Future[None]()
        self.line.close()
        try:
            self.line, self.trial = (
                self._line_for(station, waits_for_plc=station.config.plc == old.config.plc),
                (old, outcome),
            )
        except Exception as error:
            self.line = self._line_for(old)
            outcome.set_exception(error)
        return outcome

    def lend(self) -> None:
        """Frees the camera and the link. With no heartbeat, the PLC is not ready."""
        self.is_lent = True
        self.update_hold()
        self.line.close()
        self.health.rest()

    def end_loan(self, calibration_refusal: str | None) -> None:
        self.calibration_refusal, self.is_lent = calibration_refusal, False
        if self.line.is_closed:
            self.health.start_over(now())  # the next step opens it
        self.update_hold()
        self.publish_status()

    def update_hold(self) -> None:
        is_sorting = now() < self.sorts_until
        if self.line.sorting and not is_sorting:
            self.line.sorting = None
        reason = first_hold(
            {
                Reason.CALIBRATION: self.is_lent,
                Reason.CHALLENGE: self.ledger.challenge,
                Reason.CAPTURE: now() < self.captures_until,
                Reason.CHANGEOVER: self.is_changing,
                Reason.SORTING_TEST: is_sorting,
                Reason.NO_BATCH: self.line.station.config.records.require_batch and not self.batch,
            }
        )
        if self.ledger.held and reason is not self.ledger.held:  # what came during a hold never passes
            self.line.reject_undecided()
        self.ledger.held = reason

    def _step_line(self) -> None:
        try:
            self.line.listen()
            if self.line.choices != self._choices:
                self._choices = self.line.choices
                self.record_engines()
            self.line.speak(self._alarms())
            if self.trial and self.line.has_started():
                (_, outcome), self.trial = self.trial, None
                outcome.set_result(None)
        except PillgateError as error:
            if not self.trial:
                raise
            (station, outcome), self.trial = self.trial, None
            self.line.close()
            self.line = self._line_for(station)
            outcome.set_exception(error)

    def _alarms(self) -> dict[Alarm, str]:
        """Those that are not the line's own."""
        station, alarms = self.line.station, dict.fromkeys(self.recorder_client.alarms, "")
        if self.recorder_client.loss:
            alarms[Alarm.RECORDS_LOST], self.recorder_client.loss = self.recorder_client.loss, None
        if self.calibration_refusal:
            alarms[Alarm.CALIBRATION_REFUSED] = self.calibration_refusal
        if self.batch and self.batch_facts != station.facts:
            alarms[Alarm.BATCH_DISTURBED] = _changed(self.batch_facts, station.facts)
        if self.proved != station.placement and now() >= self.sorts_until:
            alarms[Alarm.SORTING_UNPROVEN] = _changed(self.proved, station.placement)
        return alarms

    def _store_latches(self) -> None:
        if (stored := self.health.interlocks.stored) != self._stored:
            changed = differences(self._stored, stored)[1]
            self.recorder_client.post(
                Remembered(time.time(), {f"latch.{key}": changed[key] for key in changed})
            )
            self._stored = stored

    def _warn(self) -> None:
        if self.recorder_client.pictures_lost > self._pictures_lost:
            self._pictures_lost, self._picture_lost = self.recorder_client.pictures_lost, now()
        warnings = {} if self.line.is_closed else dict.fromkeys(self.line.warnings, "")
        if now() - self._picture_lost < PICTURES_WARNING_S:
            warnings[Alarm.PICTURES_LOST] = f"{self._pictures_lost} have been lost since the start."
        if not self.ledger.held:
            warnings |= self.ledger.yield_watch.warnings(now())
        self.health.warn(warnings)

    def _line_for(self, station: Station, *, waits_for_plc: bool = True) -> Pipeline:
        return Pipeline(
            station, self.ledger, self.health, self.counters, self.ring, waits_for_plc=waits_for_plc
        )

    def _run_errands(self) -> None:
        while not self._errands.empty():
            errand, outcome = self._errands.get()
            try:
                outcome.set_result(errand())
            except Exception as error:  # it is the caller's, and must not end the daemon
                outcome.set_exception(error)

    def publish_status(self) -> None:
        """A finished copy, so that its counts always add up."""
        alarms, warnings, line = self.health.alarms, self.health.warnings, self.line.status()
        held = self.ledger.held and self.ledger.held.value
        self._published = now()
        troubled = "ejecting" if self.health.has_started else "starting"
        others = {"records": self.recorder_client.child.pid, "page": self._page.child.pid}
        self.status: dict[str, Any] = line | {
            "station": self._name,
            "state": troubled if alarms else "held" if held else "running",
            "held": held,
            "alarms": [
                {"alarm": one.value, "latched": RULES[one] is LATCHED, "advice": advice(one, alarms[one])}
                for one in sorted(alarms)
            ],
            "warnings": [
                {"warning": one.value, "advice": advice(one, warnings[one])}
                for one in sorted(warnings.keys() - alarms.keys())
            ],
            "uptime_s": round(now() - self._started, 1),
            "batch": self.batch,
            "batch_counts": dict(self.ledger.batch_counts),
            "tablets": self.ledger.totals(),
            **self.ledger.recent(now()),
            "latest_rejects": self.recorder_client.rejects,
            "plc": asdict(self.counters.totals) | line["plc"],
            "page": self._page.url,
            "records_waiting": self.recorder_client.posted - self.recorder_client.written,
            "pictures_lost": self.recorder_client.pictures_lost,
            "engines": self._engines,
            "log_lines_dropped": self._logs.dropped,
            "pids": {"main": os.getpid(), **line["pids"], **others},
        }
        self._page.show(self.status, now())


def _changed(old: dict[str, Any] | None, new: dict[str, Any]) -> str:
    if not old:
        return ""
    keys = list(differences(old, new)[1])
    more = f" and {len(keys) - KEYS_NAMED} more" if len(keys) > KEYS_NAMED else ""
    return f"Changed since: {', '.join(keys[:KEYS_NAMED])}{more}."
