"""The little of CUDA that the pipeline needs, whichever bindings provide it."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from pillgate.imaging.pixels import Floats
from pillgate.inference.choice import EngineFault

Address = int  # in the card's memory
Stream = int  # the driver's handle, which TensorRT and torch take too
Grid = tuple[int, int, int]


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
