"""CUDA through pycuda, or else through NVIDIA's cuda-bindings, which need no compiler."""

import ctypes
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np

from pillgate.imaging.pixels import Floats
from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.gpu.cuda import Address, Card, Cuda, Grid, Stream, cuda_fault

_LONGEST_NAME = 256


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


class CudaBindings:
    bindings = "cuda-bindings"

    def __init__(self) -> None:
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:
            raise EngineFault("This PC has no NVIDIA driver. Install one, if it has a card.") from None
        from cuda.bindings import driver

        self._cu = cu = driver
        _checked(cu.cuInit(0))
        self._device = device = _checked(cu.cuDeviceGet(0))
        major, minor = (
            _checked(cu.cuDeviceGetAttribute(attribute, device))
            for attribute in (
                cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        name = _checked(cu.cuDeviceGetName(_LONGEST_NAME, device)).partition(b"\0")[0].decode()
        self.card = Card(name, (major, minor), _checked(cu.cuDriverGetVersion()))
        self._context: Any = None
        self._owned = ExitStack()

    @contextmanager
    def current(self) -> Iterator[None]:
        if self._context is None:  # kept until the process ends, since torch and TensorRT live in it too
            self._context = _checked(self._cu.cuDevicePrimaryCtxRetain(self._device))
        _checked(self._cu.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            self._cu.cuCtxPopCurrent()

    def allocate(self, size: int) -> Address:
        return int(self._own(self._cu.cuMemAlloc(size), self._cu.cuMemFree))

    def pinned(self, size: int) -> Floats:
        address = int(self._own(self._cu.cuMemHostAlloc(size, 0), self._cu.cuMemFreeHost))
        return np.ctypeslib.as_array((ctypes.c_ubyte * size).from_address(address))

    def stream(self) -> Stream:
        return int(self._own(self._cu.cuStreamCreate(0), self._cu.cuStreamDestroy))

    def event(self) -> Any:
        flags = self._cu.CUevent_flags
        wanted = int(flags.CU_EVENT_BLOCKING_SYNC) | int(flags.CU_EVENT_DISABLE_TIMING)
        return self._own(self._cu.cuEventCreate(wanted), self._cu.cuEventDestroy)

    def kernels(self, cubin: bytes, **argument_counts: int) -> list[Any]:
        module = self._own(self._cu.cuModuleLoadData(cubin), self._cu.cuModuleUnload)
        return [_checked(self._cu.cuModuleGetFunction(module, name.encode())) for name in argument_counts]

    def upload(self, to: Address, pinned: Floats, stream: Stream) -> None:
        _checked(self._cu.cuMemcpyHtoDAsync(to, pinned.ctypes.data, pinned.nbytes, stream))

    def download(self, pinned: Floats, source: Address, stream: Stream) -> None:
        _checked(self._cu.cuMemcpyDtoHAsync(pinned.ctypes.data, source, pinned.nbytes, stream))

    def launch(self, kernel: Any, grid: Grid, threads: int, stream: Stream, *arguments: int) -> None:
        typed = arguments, (ctypes.c_longlong,) * len(arguments)
        _checked(self._cu.cuLaunchKernel(kernel, *grid, threads, 1, 1, 0, stream, typed, 0))

    def record(self, event: Any, stream: Stream) -> None:
        _checked(self._cu.cuEventRecord(event, stream))

    def make_wait(self, stream: Stream, event: Any) -> None:
        _checked(self._cu.cuStreamWaitEvent(stream, event, 0))

    def wait(self, event: Any) -> None:
        _checked(self._cu.cuEventSynchronize(event))

    def drain(self) -> None:
        _checked(self._cu.cuCtxSynchronize())

    def free_all(self) -> None:
        self._owned.close()

    def _own(self, answer: tuple[Any, ...], release: Any) -> Any:
        made = _checked(answer)
        self._owned.callback(release, made)
        return made


def _checked(answer: tuple[Any, ...]) -> Any:
    """Every call answers with its status, and then with its result if it has one."""
    if int(answer[0]):
        raise cuda_fault(answer[0].name)
    return answer[-1]


def open_cuda() -> Cuda:
    try:
        return PyCuda()
    except ImportError:  # it is not installed, or the driver that it links to is not
        return CudaBindings()


def find_card() -> Card:
    """Makes no context, so it takes none of the card's memory."""
    return open_cuda().card
