"""The pool's real workers, and a scheduler to feed them, with no line."""

import math
import os
from contextlib import ExitStack, closing, contextmanager

import numpy as np

from pillgate.acquisition.blobs import Blob, Box, Footage
from pillgate.config.model import InferenceConfig
from pillgate.core.clock import now
from pillgate.core.position import Span
from pillgate.core.scanning import Sees
from pillgate.core.time import Moment
from pillgate.daemon.ipc.pool import CameraJob, InspectionJob, start_pools
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.daemon.ipc.supervisor import Host
from pillgate.imaging.flatfield import CELL_PX
from pillgate.tracking.part import Detection, Place
from pillgate.tracking.scheduler import Scheduler
from tests.kit import wait_for


def blob_of(picture):
    """As if a camera had found all of it."""
    rows, columns = (side // CELL_PX for side in picture.shape[:2])
    own = np.ones((rows - 2, columns - 2), bool)
    differs = np.zeros_like(own)
    differs[rows // 2, columns // 2] = True
    picture = picture[: rows * CELL_PX, : columns * CELL_PX]
    return Blob(Box(0, len(picture), 0, picture.shape[1]), Footage(picture, own, differs, picture[0, 0]))


class Queue(Scheduler):
    """A real scheduler whose parts have no deadline, and wait for ever once they are good."""

    def __init__(self, band=None):
        super().__init__([band], exchange_s=0)
        self.results = []

    def add(self, image_id):
        part = self._admit(self._new_part(Detection(Place(Span(0, 1), range(1)), image_id), Moment(0, 0)))
        part.deadline = math.inf
        return part

    def take_result(self, job, result):
        self.results.append(result)
        super().take_result(job, result)

    def _announce(self, part, code):
        pass


class AnyStage(Queue):
    """Whichever stage asks gets the parts that stage 1 would."""

    def waiting_for(self, stage):
        return super().waiting_for(1)


class RealPool:
    def __init__(self, pool, queue, ring):
        self.pool, self.queue, self.ring = pool, queue, ring

    @property
    def pid(self):
        return self.pool.workers[0].worker.process.pid

    def until(self, condition):
        def step():
            self.pool.step(now())
            assert not self.pool.failure
            return condition()

        wait_for(step, 60)

    def results_of(self, image_ids):
        self.queue.results = []
        for image_id in image_ids:
            self.queue.add(image_id)
        self.until(lambda: len(self.queue.results) == len(image_ids))
        return self.queue.results

    def scores_of(self, pictures):
        return [one.score for one in self.results_of([self.ring.put(blob_of(each)) for each in pictures])]


@contextmanager
def real_pool(recipe, stage, engine="openvino", workers=1, most=4):
    queue, settings = AnyStage(), InferenceConfig(engine=engine, workers=workers)
    with ExitStack() as stack:
        stack.callback(os.close, ring := os.memfd_create("images"))
        pools = start_pools(
            Host(), InspectionJob(recipe, (CameraJob("", Sees.TOP, 16, 10),)), settings, queue, ring
        )
        for pool in pools:
            stack.enter_context(closing(pool))
        pools[stage - 1]._most = most
        yield RealPool(pools[stage - 1], queue, ImageRing(ring))
