"""Engine names, and what opening an engine reports. Importing this loads no engine's library."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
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
    thresholds: dict[str, float] = field(default_factory=dict)  # by camera, if the recipe has several

    @property
    def facts(self) -> dict[str, str | float]:
        """What the records say of it."""
        facts: dict[str, str | float] = {
            name: getattr(self, name) for name in ("engine", "library", "device", "threshold")
        }
        return facts | {f"threshold.{camera}": value for camera, value in self.thresholds.items()}

    @classmethod
    def of_cameras(cls, choices: Mapping[str, "Choice"]) -> "Choice":
        """Their engines are of one family, but each model has the fastest precision that it was proved in."""
        each = list(choices.values())
        engines = [one.engine for one in each]
        return replace(
            each[0],
            engine=engines[0] if len(set(engines)) == 1 else "/".join(engines),
            cached=all(one.cached for one in each),
            passed_over={name: why for one in each for name, why in one.passed_over.items()},
            thresholds={camera: one.threshold for camera, one in choices.items() if camera},
        )


@dataclass(frozen=True)
class Preparing:
    """Says that a start will take long, because something is not in the cache."""

    work: str
