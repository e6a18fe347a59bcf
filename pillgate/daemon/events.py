"""What the daemon's processes tell each other."""

from dataclasses import dataclass

from pillgate.acquisition.strip import Box
from pillgate.core.clock import Moment
from pillgate.core.errors import PillgateError
from pillgate.core.verdicts import Reason


@dataclass(frozen=True)
class Sighting:
    box: Box
    crop: int | Reason  # its ticket on the crop shelf, or why it has none


@dataclass(frozen=True)
class BeltSeen:
    """One block of the strip. Above `settled_rows`, all is empty belt, sighted, or `unfinished`."""

    stretch: int
    rows: int
    last_row_exposed: Moment
    settled_rows: int
    sightings: list[Sighting]
    unfinished: list[Box]


@dataclass(frozen=True)
class CameraAnswers:
    """The camera is alive, though it has shown no usable belt."""


@dataclass(frozen=True)
class EngineReady:
    engine: str


@dataclass(frozen=True)
class Scored:
    """The answer to a batch, in its order. None is a crop that was gone from the shelf."""

    scores: list[float | None]
    seconds_per_crop: float


@dataclass(frozen=True)
class Failed:
    error: PillgateError
