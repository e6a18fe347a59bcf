"""Engine names, and what opening an engine reports. Importing this loads no engine's library."""

from dataclasses import dataclass, field
from typing import Literal

from pillgate.core.errors import CheckFailed

EngineName = Literal["auto", "tensorrt", "torch-cuda", "openvino", "torch-cpu"]


class EngineFault(CheckFailed):
    """The fault of one engine rather than of the recipe, so another may do."""


@dataclass(frozen=True)
class Choice:
    engine: str  # with its precision
    threshold: float  # as finally fitted on this engine, in its raw units
    device: str = ""
    library: str = ""  # with its version
    cached: bool = False  # its reference scores came from the cache, and have been checked again
    passed_over: dict[str, str] = field(default_factory=dict)  # why each better one was not taken


@dataclass(frozen=True)
class Preparing:
    """Says that a start will take long, because something is not in the cache."""

    work: str
