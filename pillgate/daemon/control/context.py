"""How a command may change the running line: one at a time, by the right person, and on the record."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pillgate.core.alarms import Role
from pillgate.core.clock import now
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.daemon.control.server import Caller
from pillgate.daemon.daemon import Daemon

PATIENCE_S = 10.0
NOT_YET_RECORDED = "It was done, but the records cannot be written yet. See `pillgate status`."


class CommandContext:
    def __init__(self, daemon: Daemon) -> None:
        self.daemon, self.records = daemon, daemon.line.station.config.records.path
        self.one_at_a_time = threading.Lock()

    def role_of(self, caller: Caller) -> Role:
        return caller.role(self.daemon.line.station.config.technicians)

    def check_technician(self, caller: Caller, reason: str) -> None:
        caller.check_technician(self.daemon.line.station.config.technicians, reason)

    def check_between_batches(self) -> None:
        if self.daemon.batch:
            raise BadInput(f"Batch {self.daemon.batch} is open. End it first, with `pillgate batch end`.")
        self.check_no_challenge()

    def check_not_lent(self) -> None:
        if self.daemon.is_lent:
            raise BadInput("The camera is being calibrated. Wait for that to end.")

    def check_not_sorting(self) -> None:
        if now() < self.daemon.sorts_until:
            raise BadInput("A sorting test is running. Wait for it to end.")

    def check_no_challenge(self) -> None:
        self.check_not_lent()
        self.check_not_sorting()
        if self.daemon.ledger.challenge:
            raise BadInput("A challenge is running. End it first, with `pillgate challenge end`.")

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Nothing is changed that cannot be recorded, and no caller is answered before it has been."""
        with self.one_at_a_time:
            self.wait_for_records()
            yield
            self.wait_for_records(NOT_YET_RECORDED)
            self.daemon.call(self.daemon.update_hold)
            self.daemon.call(self.daemon.publish_status)

    @contextmanager
    def holding(self) -> Iterator[None]:
        """No pass outlives the start of this, so both ends' counts are final for what came before."""
        daemon = self.daemon
        daemon.is_changing = True
        try:
            daemon.call(daemon.update_hold)
            self._wait(
                lambda: daemon.call(daemon.line.is_settled), "The line did not come to rest. Try again."
            )
            yield
            self.wait_for_records(NOT_YET_RECORDED)
        finally:
            daemon.is_changing = False

    def wait_for_records(
        self, otherwise: str = "The records cannot be written. See `pillgate status`."
    ) -> None:
        recorder_client = self.daemon.recorder_client
        posted = recorder_client.posted
        self._wait(lambda: recorder_client.written >= posted, otherwise)

    @staticmethod
    def _wait(condition: Callable[[], bool], otherwise: str) -> None:
        give_up = now() + PATIENCE_S
        while not condition():
            if now() > give_up:
                raise CheckFailed(otherwise)
            time.sleep(0.02)
