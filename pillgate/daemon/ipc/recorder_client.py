"""The main loop's side of the records. It keeps each entry until the recorder has it on disk."""

import os
import secrets
from collections import deque
from dataclasses import asdict
from itertools import islice, takewhile
from typing import Any

from pillgate.config.model import RecordsConfig
from pillgate.core.alarms import Alarm
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.daemon.ipc.messages import Ended, Failed, PictureCounts, Restoring, Written
from pillgate.daemon.ipc.supervisor import Host, Worker
from pillgate.daemon.logs import log
from pillgate.daemon.workers.recorder import RecorderJob
from pillgate.plc.protocol import Counts, PlcCounters
from pillgate.records.entries import Alive, Change, Entry, Event, Judged
from pillgate.records.journal import Journal
from pillgate.records.store import begin_run

FLUSH_S = 0.15
ALIVE_S = 5.0
BEHIND_S = 0.8  # then passing stops, so that a power cut loses at most a second of it
HANG_S = 30.0
CLOSING_S = 15.0
MOST_WAITING = 200_000  # beyond this, the rows of ejected tablets are dropped, and recorded as a gap
BUNDLE = 200
PICTURE_LOG_S = 60.0


class RecorderClient:
    def __init__(
        self, config: RecordsConfig, counters: PlcCounters, ring: int, reserve: int, host: Host
    ) -> None:
        """The folder must be claimed, and hold a database."""
        self._handover = begin_run(config.path, secrets.token_hex(8), reserve)
        self.journal = Journal()
        job = RecorderJob(config, self.journal.pages, self._handover)
        process = host.process("pillgate.daemon.workers.recorder", job, ring, *job.journal, *job.handover)
        self.worker, self._host = Worker("records", process, HANG_S), host
        self._counters, self._counted, self._power_ups = counters, Counts(), 0
        self._waiting: deque[tuple[HostTime, Entry]] = deque()
        self._dropping_since: float | None = None
        self._sent = self._alive = LONG_AGO
        self._is_answered = True
        self.posted = self.written = 0
        self.rejects: list[dict[str, Any]] = []

        self._has_seen_files = False  # this recorder has found the database in its place
        self._losses = 0
        self.loss: str | None = None  # what befell the database; whoever latches the alarm resets it

        self._keeps_pictures = config.picture_quota_mb > 0
        self._pictures = PictureCounts()  # of the present recorder
        self._picture_loss_logged = LONG_AGO
        self.pictures_lost = 0

    @property
    def alarms(self) -> set[Alarm]:
        is_behind = self._waiting and self._host.now() - self._waiting[0][0] > BEHIND_S
        is_up = self.written and self.worker.process.pid and self._has_seen_files
        return set() if is_up and not is_behind else {Alarm.RECORDS_DOWN}

    def post(self, entry: Entry) -> None:
        if len(self._waiting) >= MOST_WAITING and isinstance(entry, Judged | Event):
            self._dropping_since = self._dropping_since or self._host.wall_time()
            if isinstance(entry, Judged) and self._keeps_pictures:
                self.pictures_lost += len(entry.pictured)
            return
        self._waiting.append((self._host.now(), entry))
        self.journal.add(entry)
        self.posted += 1

    def post_counts(self, *, is_stopping: bool = False) -> None:
        counters, before = self._counters, asdict(self._counted)
        self._counted, self._alive = counters.totals, self._host.now()
        if counters.power_ups > self._power_ups:
            self._power_ups = counters.power_ups
            self.post(Event(self._host.wall_time(), "plc_restarted"))
        more = {name: total - before[name] for name, total in asdict(counters.totals).items()}
        self.post(Alive(self._host.wall_time(), more, counters.reading, is_stopping))

    def step(self) -> None:
        for message in self.worker.step(self._host.now()):
            self._hear(message)
        has_backlog = len(self._waiting) > BUNDLE and not self.worker.trouble
        if (
            self.worker.process.pid
            and self._is_answered
            and (has_backlog or self._host.now() - self._sent > FLUSH_S)
        ):
            self._flush()

    def _flush(self) -> None:
        has_news = self._counters.totals != self._counted or self._host.now() - self._alive > ALIVE_S
        if has_news and len(self._waiting) < BUNDLE:
            self.post_counts()
        bundle = [entry for _, entry in islice(self._waiting, BUNDLE)]
        # A change can be long, so no message holds two.
        bundle[1:] = takewhile(lambda one: not isinstance(one, Change), bundle[1:])
        # Even an empty one goes, so that an idle recorder checks its files.
        self.worker.process.send((self.written, bundle))
        self._sent, self._is_answered = self._host.now(), False

    def _hear(self, message: object) -> None:
        self._is_answered = not isinstance(message, Restoring)
        match message:
            case Written():
                self._hear_written(message)
            case Failed(error):
                self.worker.complain(error)
            case Restoring():
                self._has_seen_files = False
            case Ended():
                self._has_seen_files = False
                self._lose_pictures(self._pictures.waiting, "The recorder ended before it had saved them.")
                self._pictures = PictureCounts()

    def _hear_written(self, event: Written) -> None:
        for _ in range(event.entries - self.written):
            self._waiting.popleft()
        self.written, self.rejects = event.entries, event.rejects or self.rejects
        self.worker.trouble = ""
        self.journal.forget(self.written)
        self._has_seen_files = True
        if event.losses > self._losses:
            self._losses, self.loss = event.losses, event.loss
            log.error("records_lost", cause=event.loss)
        self._lose_pictures(event.pictures.lost - self._pictures.lost, event.pictures.cause)
        self._pictures = event.pictures
        if self._dropping_since:
            since, self._dropping_since = self._dropping_since, None
            self.post(Event(self._host.wall_time(), "gap", {"since": since, "passes_kept": True}))

    def _lose_pictures(self, count: int, cause: str) -> None:
        self.pictures_lost += count
        if count and self._host.now() - self._picture_loss_logged > PICTURE_LOG_S:
            self._picture_loss_logged = self._host.now()
            log.warning("pictures_lost", so_far=self.pictures_lost, cause=cause)

    def close(self) -> None:
        self.post_counts(is_stopping=True)
        give_up = self._host.now() + CLOSING_S
        process = self.worker.process
        while True:
            for message in self.worker.step(self._host.now()):
                self._hear(message)
            if process.pid or self._host.now() > give_up:
                break
            self._host.wait([], 0.005)
        if not process.dismiss(give_up - self._host.now()):
            log.error("records_lost", at_most=len(self._waiting))
        process.close()
        self.journal.close()
        for descriptor in self._handover:
            os.close(descriptor)
