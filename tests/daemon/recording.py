"""A real recorder's client and its recorder's process, with no line."""

import os
import signal
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import numpy as np

from pillgate.config.model import RecordsConfig
from pillgate.daemon.ipc.recorder_client import RecorderClient
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.daemon.ipc.supervisor import Host
from pillgate.plc.protocol import PlcCounters
from pillgate.records.database import open_for_writing
from pillgate.records.entries import ViewRow
from pillgate.records.store import claim
from tests.daemon.kit import blob_of
from tests.records.kit import judged


class Recording:
    def __init__(self, recorder_client, ring):
        self.recorder_client, self.ring = recorder_client, ring

    def until(self, condition):
        give_up = time.monotonic() + 30
        while self.recorder_client.step() or not condition():
            assert time.monotonic() < give_up, "waited in vain"
            time.sleep(0.002)

    def write(self, *entries):
        for entry in entries:
            self.recorder_client.post(entry)
        posted = self.recorder_client.posted
        self.until(lambda: self.recorder_client.written >= posted)

    def pictured_reject(self):
        patch = np.random.default_rng(0).integers(0, 255, (32, 32, 3), dtype=np.uint8)
        image_ids = (self.ring.put(blob_of(patch)),)
        return replace(judged("reject", "defect", score=2.0), image_ids=image_ids, views=(ViewRow(0),))

    def kill_recorder(self):
        os.kill(self.recorder_client.worker.process.pid, signal.SIGKILL)
        self.until(lambda: not self.recorder_client.worker.process.pid)


@contextmanager
def recording(folder, **settings):
    """Starts and stops as the daemon does."""
    with ExitStack() as stack:
        reserve = claim(folder, stack)
        open_for_writing(folder).close()
        stack.callback(os.close, ring := os.memfd_create("images"))
        recorder_client = RecorderClient(
            RecordsConfig(path=folder, **settings), PlcCounters(), ring, reserve, Host()
        )
        with closing(recorder_client):
            yield Recording(recorder_client, ImageRing(ring))
