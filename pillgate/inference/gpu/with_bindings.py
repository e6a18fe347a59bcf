"""CUDA through NVIDIA's cuda-bindings, which torch brings along. Unlike pycuda, they need no compiler."""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from pillgate.imaging.pixels import Floats
from pillgate.inference.choice import EngineFault
from pillgate.inference.gpu.cuda import Address, Card, Grid, Stream, cuda_fault

_LONGEST_NAME = 256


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
