"""The little of CUDA that the pipeline needs, through pycuda or NVIDIA's cuda-bindings."""

import ctypes
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Protocol

import numpy as np

from pillgate.imaging.pixels import Floats
from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.cache import CacheEntry

Address = int  # in the card's memory
Stream = int  # the driver's handle, which TensorRT and torch take too
Grid = tuple[int, int, int]

SOURCE = files(__package__) / "kernels.cu"
# Without fused multiply-adds it rounds as its build for the host does, which the tests compare with OpenCV.
OPTIONS = "--std=c++17", "--fmad=false"

_LONGEST_NAME = 256


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    driver: int  # the newest CUDA that it serves: 13000 is 13.0

    def __str__(self) -> str:
        major, minor = self.capability
        return f"{self.name} (sm_{major}{minor}, CUDA {self.driver // 1000}.{self.driver % 1000 // 10})"


def _cuda_fault(cause: object) -> EngineFault:
    return EngineFault(
        f"CUDA failed ({cause}). See whether `nvidia-smi` shows the card with free memory, or restart the PC."
    )


class Cuda(Protocol):
    """The first card's primary context, which TensorRT and torch share. It owns all that it hands out."""

    bindings: str
    card: Card

    def current(self) -> AbstractContextManager[None]:
        """Every other call goes inside this. A CUDA error leaves it as an EngineFault."""

    def allocate(self, size: int) -> Address: ...

    def pinned(self, size: int) -> Floats:
        """Bytes on the host, which the card can copy while the host goes on."""

    def stream(self) -> Stream: ...

    def event(self) -> Any: ...

    def kernels(self, cubin: bytes, **argument_counts: int) -> list[Any]: ...

    def upload(self, to: Address, pinned: Floats, stream: Stream) -> None: ...

    def download(self, pinned: Floats, source: Address, stream: Stream) -> None: ...

    def launch(self, kernel: Any, grid: Grid, threads: int, stream: Stream, *arguments: int) -> None: ...

    def record(self, event: Any, stream: Stream) -> None: ...

    def make_wait(self, stream: Stream, event: Any) -> None: ...

    def wait(self, event: Any) -> None:
        """The host sleeps until then, and leaves its core to others."""

    def drain(self) -> None:
        """Waits for all work on the card."""

    def free_all(self) -> None: ...


def cubin_for(capability: tuple[int, int]) -> bytes:
    from cuda.bindings import nvrtc

    source, options = SOURCE.read_text(), [*OPTIONS, "--gpu-architecture=sm_{}{}".format(*capability)]
    _, *version = nvrtc.nvrtcVersion()
    entry = CacheEntry("kernels", source, *options, str(version))
    if not (cubin := entry.read()):
        cubin = _compiled(nvrtc, source, options)
        entry.write(cubin)
    return cubin


def _compiled(nvrtc: Any, source: str, options: list[str]) -> bytes:
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    try:
        [status] = nvrtc.nvrtcCompileProgram(program, len(options), [each.encode() for each in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            nvrtc.nvrtcGetProgramLog(program, log := bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1]))
            cause = log.decode(errors="replace").strip("\0\n ")
            raise EngineFault(
                f"NVRTC cannot compile for this card ({cause}). Install a CUDA that supports it."
            )
        nvrtc.nvrtcGetCUBIN(program, cubin := bytearray(nvrtc.nvrtcGetCUBINSize(program)[1]))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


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
            raise _cuda_fault(error) from None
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
            raise _cuda_fault(error) from None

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
        raise _cuda_fault(answer[0].name)
    return answer[-1]


def open_cuda() -> Cuda:
    """Makes no context yet, so it takes none of the card's memory."""
    try:
        return PyCuda()
    except ImportError:  # it is not installed, or the driver that it links to is not
        return CudaBindings()
