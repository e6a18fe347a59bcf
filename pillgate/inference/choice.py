"""The words for choosing an engine. Importing them loads no engine's library."""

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
    cached: bool = False  # its proof was kept from an earlier start, and has been checked again
    passed_over: dict[str, str] = field(default_factory=dict)  # why each better one was not taken


@dataclass(frozen=True)
class Preparing:
    """Word that a start will take long, since something is not in the cache."""

    work: str
