"""The daemon's main loop, and all that outlives a change of recipe or settings."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import Any

from pillgate.core.alarms import LATCHED, RULES, Alarm, advice
from pillgate.core.scanning import MOST_CAMERAS
from pillgate.core.time import LONG_AGO
from pillgate.daemon.accounts.register import Register
from pillgate.daemon.control.server import Tasks
from pillgate.daemon.cores import allowed_cores
from pillgate.daemon.health import Health
from pillgate.daemon.ipc.messages import Ended, Failed, Serving
from pillgate.daemon.ipc.recorder_client import RecorderClient
from pillgate.daemon.ipc.supervisor import Host, Worker
from pillgate.daemon.lateness import read_accounts
from pillgate.daemon.ledger import Ledger
from pillgate.daemon.logs import LogWriter, log
from pillgate.daemon.pipeline import Pipeline, Shared
from pillgate.daemon.station import Station, differences
from pillgate.daemon.traceability import station_event
from pillgate.inference.choice import Choice
from pillgate.plc.links.base import Link
from pillgate.plc.protocol import PlcCounters
from pillgate.records.batches import last_batch
from pillgate.records.database import explaining, open_for_writing, recall
from pillgate.records.report.station import STATION_EVENT
from pillgate.records.store import claim
from pillgate.records.writer import DAEMON
from pillgate.tracking.holds import STORED, Production

STATUS_S = 0.2
ROUND_S = 0.02  # the most between two looks at the alarms, the records and people's commands
LENT_STEP_S = 0.02
PAGE_HANG_S = 30.0
PICTURES_WARNING_S = 600.0
OpenLink = Callable[..., Link]  # as `devices.open_link`


class Daemon:
    """Only the main loop's thread touches it. Other threads read `status`, and hand commands to `tasks`."""

    def __init__(
        self, name: str, station: Station, stack: ExitStack, logs: LogWriter, host: Host, open_link: OpenLink
    ) -> None:
        config, records = station.config, station.config.records.path
        self.host, self._name, self._logs, self._open_link = host, name, logs, open_link
        reserve = claim(records, stack)
        with explaining(records), closing(open_for_writing(records)) as database:
            batch, self.counters = last_batch(database), PlcCounters(recall(database, "plc"))
            self.facts: dict[str, Any] = recall(database, "station") or {}  # as last audited
            self._engines: dict[str, Any] = recall(database, "engines") or {}
            self.register = Register.read(database)
            latches = {alarm: recall(database, f"latch.{alarm}") for alarm in STORED}
            challenges, challenge = recall(database, "challenges") or (0, None)
            self.production = Production(
                batch=batch.name if batch and batch.is_named else None,
                batch_facts=recall(database, "batch_facts") or {},
                proved=recall(database, "sorting"),
                challenge=challenge,
                challenges=challenges,
            )

        self.ring = os.memfd_create("pillgate-images")
        histories = [os.memfd_create("pillgate-frame-history") for _ in range(MOST_CAMERAS)]
        for memory in (self.ring, *histories):
            stack.callback(os.close, memory)
        self.recorder = RecorderClient(config.records, self.counters, self.ring, reserve, host)
        stack.callback(self.recorder.close)
        job = config.page, records, name, config.control_socket, station.config_file
        page = host.process("pillgate.daemon.workers.page", job, self.ring)
        page.cores = self.recorder.worker.process.cores = allowed_cores()  # neither is timed
        stack.callback(page.close)
        self._page = Worker("page", page, PAGE_HANG_S)
        self._page.is_wanted = config.page.enabled
        self._url: str | None = None

        self.ledger = Ledger(host, self.recorder, batch.counts if batch else {})
        self.health = Health(self.ledger, {alarm: why for alarm, why in latches.items() if why is not None})
        self._shared = Shared(
            host, self.ledger, self.health, self.production, self.counters, self.ring, histories
        )
        self._started, self._published, self._picture_lost = host.now(), LONG_AGO, LONG_AGO
        self._assessed = LONG_AGO
        self._pictures_lost = 0
        self._choices: list[Choice] = []
        self.station = station  # the last that was accepted
        self.is_on_trial = False  # a command has opened the pipeline, and answers for its failure
        self.pipeline = Pipeline(station, open_link(config, waits=True), self._shared)
        stack.callback(lambda: self.pipeline.close())
        self.tasks = stack.enter_context(closing(Tasks()))
        self.publish_status()

    def step(self) -> None:
        pipeline = self.pipeline
        if pipeline.is_closed:
            self._idle()
        else:
            news = pipeline.wait()
            if news.plc:
                pipeline.hear_plc()  # the belt's position, and answers to earlier passes
            is_round = pipeline.plc.link.is_free or self.host.now() - self._assessed >= ROUND_S
            if news.camera or is_round:
                pipeline.hear_cameras()  # detections, to the tracker
            pipeline.inspect()  # results from the workers, and new jobs for them
            if not is_round:
                return  # nothing can leave yet, and the rest is most of a step's work
            self._assessed = self.host.now()
            self.update_hold()
            self._check_engines()
            pipeline.book()  # verdicts, to the records
            self.health.assess(pipeline.alarms() | self._alarms(), self.host.now())
            pipeline.send_verdicts(self.health.alarms)
        self.tasks.step()  # people's commands
        self.health.store()
        self.recorder.step()
        if self.host.now() - self._published > STATUS_S:
            self.publish_status()

    def _idle(self) -> None:
        if self.production.is_lent:
            self.host.wait([], LENT_STEP_S)
        else:  # the devices are back, or a command has failed half-way
            self.reopen(self.station)

    def reopen(self, station: Station, *, waits_for_plc: bool = True) -> None:
        self.pipeline.close()
        self.pipeline = Pipeline(station, self._open_link(station.config, waits=waits_for_plc), self._shared)
        self.update_hold()

    def update_hold(self) -> None:
        pipeline, time = self.pipeline, self.host.now()
        if pipeline.tracker.sorting and time >= self.production.sorts_until:
            pipeline.set_sorting(None)
        needs_batch = pipeline.station.config.records.require_batch
        pipeline.set_hold(self.production.hold(time, needs_batch=needs_batch))

    def _alarms(self) -> dict[Alarm, str]:
        """Those that are not the pipeline's own."""
        station, recorder = self.pipeline.station, self.recorder
        alarms = self.production.alarms(self.host.now(), station.facts, station.placement)
        if recorder.loss:
            alarms[Alarm.RECORDS_LOST], recorder.loss = recorder.loss, None
        return alarms | self.register.alarms(station) | dict.fromkeys(recorder.alarms, "")

    def _check_engines(self) -> None:
        if self.pipeline.engine_failure and not self.is_on_trial:
            raise self.pipeline.engine_failure
        if self.pipeline.choices != self._choices:
            self._choices = self.pipeline.choices
            self.record_engines()

    def record_engines(self) -> None:
        """Each start fits its thresholds anew, so the recipe's id does not say what judged a tablet."""
        engines = {
            f"stage{stage}.{name}": value
            for stage, choice in enumerate(self._choices, start=1)
            for name, value in choice.facts.items()
        }
        self.ledger.event(STATION_EVENT, station_event(self._name, self.pipeline.station))
        if engines:
            self.ledger.event("engines", engines)
        if engines and engines != self._engines:
            self.ledger.audit(
                DAEMON, "engines_changed", *differences(self._engines, engines), engines=engines
            )
            self._engines = engines

    def _warnings(self) -> dict[Alarm, str]:
        pipeline, time = self.pipeline, self.host.now()
        if self.recorder.pictures_lost > self._pictures_lost:
            self._pictures_lost, self._picture_lost = self.recorder.pictures_lost, time
        warnings = {} if pipeline.is_closed else pipeline.warnings
        if time - self._picture_lost < PICTURES_WARNING_S:
            warnings[Alarm.PICTURES_LOST] = f"{self._pictures_lost} have been lost since the start."
        return warnings if pipeline.hold else warnings | self.health.yield_watch.warnings(time)

    def publish_status(self) -> None:
        """A finished copy, so that its counts always add up."""
        self._published = self.host.now()
        self.update_hold()
        self.health.warn(self._warnings())
        self._hear_page()
        alarms, warnings, hold = self.health.alarms, self.health.warnings, self.pipeline.hold
        of_pipeline, recorder = self.pipeline.status(), self.recorder
        if alarms:
            state = "ejecting" if self.health.has_started else "starting"
        else:
            state = "held" if hold else "running"
        others = {"records": recorder.worker.process.pid, "page": self._page.process.pid}
        pids = {"main": os.getpid(), **of_pipeline["pids"], **others}
        self.status: dict[str, Any] = of_pipeline | {
            "station": self._name,
            "state": state,
            "held": hold.value if hold else None,
            "alarms": [
                {"alarm": one.value, "latched": RULES[one] is LATCHED, "advice": advice(one, alarms[one])}
                for one in sorted(alarms)
            ],
            "warnings": [
                {"warning": one.value, "advice": advice(one, warnings[one])}
                for one in sorted(warnings.keys() - alarms.keys())
            ],
            "uptime_s": round(self._published - self._started, 1),
            "batch": self.production.batch,
            "batch_counts": dict(self.ledger.batch_counts),
            "tablets": self.ledger.totals(),
            **self.ledger.recent(),
            "latest_rejects": recorder.rejects,
            "plc": asdict(self.counters.totals) | of_pipeline["plc"],
            "page": self._url,
            "has_accounts": bool(self.register.accounts),
            "records_waiting": recorder.posted - recorder.written,
            "pictures_lost": recorder.pictures_lost,
            "engines": self._engines,
            "log_lines_dropped": self._logs.dropped,
            "timing": self.pipeline.lateness.review(read_accounts(self._published, pids)),
            "pids": pids,
        }
        self._page.process.send(self.status)

    def _hear_page(self) -> None:
        for message in self._page.step(self.host.now()):
            match message:
                case Failed(error):
                    self._page.complain(error)
                case Serving(url) if url != self._url:
                    self._url = url
                    log.info("page_ready", url=url)
                case Ended():
                    self._url = None
