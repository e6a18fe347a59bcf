"""Watches a calibrated camera for a command that runs in the daemon's place.

Each camera has a process, because harvesters holds the GIL, and a process can load a producer only once.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar, cast

from pillgate.acquisition.camera import Camera, Frame, frames_of
from pillgate.acquisition.frame_processor import FrameProcessor
from pillgate.calibration.store import Calibration
from pillgate.config.model import Config
from pillgate.core.errors import CheckFailed, PillgateError
from pillgate.core.position import Odometer
from pillgate.daemon.devices import open_camera, open_processor
from pillgate.daemon.ipc.messages import CounterRead, Ended, Failed
from pillgate.daemon.ipc.supervisor import Host, Parent, Process, serve
from pillgate.plc.commissioning import CounterLog

T = TypeVar("T")
RELAY_S = 0.005
CLOSING_S = 2.0


@dataclass(frozen=True)
class WatchJob(Generic[T]):
    config: Config
    calibration: Calibration
    seconds: float
    find: Callable[[FrameProcessor, Iterable[Frame]], Iterable[list[T]]]  # it is pickled


class Watcher(Generic[T]):
    """The command's end. A thread hears the process, and tells it where the belt is."""

    def __init__(self, process: Process, counter: CounterLog | None) -> None:
        self._process, self._counter = process, counter
        self._found: list[T] = []
        self._failure: PillgateError | None = None
        self.has_begun = threading.Event()  # it has its camera, or has given up
        self.is_over = False

    def found(self) -> list[T]:
        """So far. Raises whatever has stopped the process."""
        if self._failure:
            raise self._failure
        return self._found.copy()

    def relay(self) -> None:
        told = None
        while not self.is_over:
            Host().wait([self._process.fileno()], RELAY_S)
            for message in self._process.receive():
                self._hear(message)
            if self._process.pid is None and not self.is_over:
                self._hear(
                    Failed(CheckFailed("The camera's process has ended. Check its driver, and free memory."))
                )
            if self._counter and self._counter.readings and self._counter.readings[-1] is not told:
                told = self._counter.readings[-1]
                self._process.send(CounterRead(told.read, told.position_mm))

    def _hear(self, message: object) -> None:
        if isinstance(message, Failed):
            self._failure = message.error
        if isinstance(message, Failed | Ended):
            self.is_over = True
        else:
            self._found += cast(list[T], message)
        self.has_begun.set()


@contextmanager
def watching(job: WatchJob[T], counter: CounterLog) -> Iterator[Watcher[T]]:
    with (
        Path(os.devnull).open("rb") as no_ring,
        closing(Host().process("pillgate.daemon.workers.watcher", job, no_ring.fileno())) as process,
    ):
        process.start()
        watcher = Watcher[T](process, counter if job.config.camera.overlaps else None)
        relay = threading.Thread(target=watcher.relay, name="watcher", daemon=True)
        relay.start()
        try:
            yield watcher
        finally:
            watcher.is_over = True
            relay.join()
            process.dismiss(CLOSING_S)  # a GigE camera that is not closed stays taken for a while


def _watch(job: WatchJob[object], _: int, parent: Parent) -> None:
    odometer = Odometer()

    def frames(camera: Camera) -> Iterator[Frame]:
        for frame in frames_of(camera, job.seconds):
            for reading in parent.waiting():
                odometer.add(reading.read.middle, reading.position_mm)
            yield frame

    processor = open_processor(job.config, job.calibration, odometer)
    with closing(open_camera(job.config)) as camera:
        job.calibration.check_camera(camera.identity)
        parent.send([])
        for found in filter(None, job.find(processor, frames(camera))):
            parent.send(found)
    parent.send(Ended())


if __name__ == "__main__":
    serve(_watch)
