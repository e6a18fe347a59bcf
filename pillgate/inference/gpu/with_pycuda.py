"""CUDA through pycuda."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from pillgate.imaging.pixels import Floats
from pillgate.inference.gpu.cuda import Address, Card, Grid, Stream, cuda_fault


@cache
def _primary_context(driver: Any) -> Any:
    """Kept until the process ends, since torch and TensorRT live in it too."""
    return driver.Device(0).retain_primary_context()


class PyCuda:
    bindings = "pycuda"

    def __init__(self) -> None:
        with warnings.catch_warnings(action="ignore"):  # it warns of a missing driver as well as raising
            import pycuda.driver

        self._driver = driver = pycuda.driver
        try:
            driver.init()
            device = driver.Device(0)
            self.card = Card(device.name(), device.compute_capability(), driver.get_driver_version())
        except driver.Error as error:
            raise cuda_fault(error) from None
        self._context: Any = None
        self._streams: dict[Stream, Any] = {}
        self._memory: list[Any] = []

    @contextmanager
    def current(self) -> Iterator[None]:
        """pycuda aborts a process that ends with a context pushed, so none stays pushed between calls."""
        try:
            self._context = _primary_context(self._driver)
            self._context.push()
            try:
                yield
            finally:
                self._context.pop()
        except self._driver.Error as error:
            raise cuda_fault(error) from None

    def allocate(self, size: int) -> Address:
        self._memory.append(self._driver.mem_alloc(size))
        return int(self._memory[-1])

    def pinned(self, size: int) -> Floats:
        pinned: Floats = self._driver.pagelocked_empty(size, np.uint8)
        self._memory.append(pinned.base)
        return pinned

    def stream(self) -> Stream:
        stream = self._driver.Stream()
        self._streams[stream.handle] = stream
        return int(stream.handle)

    def event(self) -> Any:
        flags = self._driver.event_flags
        return self._driver.Event(flags.BLOCKING_SYNC | flags.DISABLE_TIMING)

    def kernels(self, cubin: bytes, **argument_counts: int) -> list[Any]:
        module = self._driver.module_from_buffer(cubin)
        return [module.get_function(name).prepare("P" * count) for name, count in argument_counts.items()]

    def upload(self, to: Address, pinned: Floats, stream: Stream) -> None:
        self._driver.memcpy_htod_async(to, pinned, self._streams[stream])

    def download(self, pinned: Floats, source: Address, stream: Stream) -> None:
        self._driver.memcpy_dtoh_async(pinned, source, self._streams[stream])

    def launch(self, kernel: Any, grid: Grid, threads: int, stream: Stream, *arguments: int) -> None:
        kernel.prepared_async_call(grid, (threads, 1, 1), self._streams[stream], *arguments)

    def record(self, event: Any, stream: Stream) -> None:
        event.record(self._streams[stream])

    def make_wait(self, stream: Stream, event: Any) -> None:
        self._streams[stream].wait_for_event(event)

    def wait(self, event: Any) -> None:
        event.synchronize()

    def drain(self) -> None:
        self._context.synchronize()

    def free_all(self) -> None:
        self._streams.clear()
        while self._memory:
            self._memory.pop().free()
