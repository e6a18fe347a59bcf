"""The little of CUDA that the pipeline needs, whichever bindings provide it, and the kernels' compiler."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Protocol

from pillgate.imaging.pixels import Floats
from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.cache import CacheEntry

Address = int  # in the card's memory
Stream = int  # the driver's handle, which TensorRT and torch take too
Grid = tuple[int, int, int]

SOURCE = files(__package__) / "kernels.cu"
# Without fused multiply-adds it rounds as its build for the host does, which the tests compare with OpenCV.
OPTIONS = "--std=c++17", "--fmad=false"


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    driver: int  # the newest CUDA that it serves: 13000 is 13.0

    def __str__(self) -> str:
        major, minor = self.capability
        return f"{self.name} (sm_{major}{minor}, CUDA {self.driver // 1000}.{self.driver % 1000 // 10})"


def cuda_fault(cause: object) -> EngineFault:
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
