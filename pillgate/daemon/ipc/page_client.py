"""Keeps the page's process running, and tells it how the daemon is."""

from typing import Any

from pillgate.config.model import Config
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.daemon.ipc.messages import Failed
from pillgate.daemon.ipc.supervisor import Worker
from pillgate.daemon.logs import log

PAGE_HANG_S = 30.0


class PageClient:
    def __init__(self, config: Config, station: str, ring: int) -> None:
        self.child = Worker("pillgate.daemon.workers.page", (config.page, config.records.path, station), ring)
        self._is_wanted = config.page.enabled
        self._heard, self._trouble = LONG_AGO, ""
        self.url: str | None = None

    def show(self, status: dict[str, Any], time: HostTime) -> None:
        for event in self.child.receive(time):
            self._hear(event, time)
        if time - max(self._heard, self.child.started) > PAGE_HANG_S:
            self.child.kill(time)
        if self.child.pid is None and self._is_wanted:
            self.url = None
            self.child.keep_running(time)
        self.child.send(status)

    def _hear(self, event: Any, time: HostTime) -> None:
        self._heard = time
        if isinstance(event, Failed):
            if str(event.error) != self._trouble:
                self._trouble = str(event.error)
                log.error("page_failed", cause=self._trouble)
        elif event.url != self.url:
            self.url = event.url
            log.info("page_ready", url=self.url)
