"""A real clerk and its recorder's process, with no line."""

import os
import signal
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import numpy as np

from pillgate.daemon.clerk import Clerk
from pillgate.daemon.config import RecordsConfig
from pillgate.daemon.shelf import Shelf
from pillgate.plc.session import Tally
from pillgate.records.database import open_for_writing
from pillgate.records.folder import claim
from tests.records.kit import judged


class Recording:
    def __init__(self, clerk, shelf):
        self.clerk, self._shelf = clerk, shelf

    def until(self, condition):
        give_up = time.monotonic() + 30
        while self.clerk.step() or not condition():
            assert time.monotonic() < give_up, "waited in vain"
            time.sleep(0.002)

    def write(self, *entries):
        for entry in entries:
            self.clerk.post(entry)
        posted = self.clerk.posted
        self.until(lambda: self.clerk.written >= posted)

    def pictured_reject(self):
        patch = np.random.default_rng(0).integers(0, 255, (16, 16, 3), dtype=np.uint8)
        return replace(judged("reject", "defect", score=2.0), ticket=self._shelf.put(patch, None))

    def kill_recorder(self):
        os.kill(self.clerk.child.pid, signal.SIGKILL)
        self.until(lambda: not self.clerk.child.pid)


@contextmanager
def recording(folder, **settings):
    """Starts and stops as the daemon does."""
    with ExitStack() as stack:
        reserve = claim(folder, stack)
        open_for_writing(folder).close()
        stack.callback(os.close, shelf := os.memfd_create("shelf"))
        clerk = Clerk(RecordsConfig(path=folder, **settings), Tally(), shelf, reserve)
        with closing(clerk):
            yield Recording(clerk, Shelf(shelf))
