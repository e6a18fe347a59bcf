"""What the daemon's processes tell each other."""

from dataclasses import dataclass
from typing import Any

from pillgate.acquisition.finding.marker import BeltState
from pillgate.calibration.drift import BeltReading
from pillgate.core.errors import PillgateError
from pillgate.core.time import HostTime, Moment
from pillgate.tracking.part import Result


@dataclass(frozen=True)
class CounterRead:
    read: Moment
    position_mm: float


@dataclass(frozen=True)
class Flush:
    """Asks the acquisition process to empty the camera."""


@dataclass(frozen=True)
class CameraOpened:
    """Or flushed."""

    time: HostTime


@dataclass(frozen=True)
class CameraAnswers:
    """The camera is alive, though it has shown no usable belt."""


@dataclass(frozen=True)
class CameraFrozen:
    """It has repeated old pixels, and has not yet been shown to have recovered."""


@dataclass(frozen=True)
class CameraRecovered:
    """It gave a new picture, was flushed, and gave another."""


@dataclass(frozen=True)
class FramesLost:
    causes: dict[str, int]  # since the last


@dataclass(frozen=True)
class LightRead:
    reading: BeltReading  # the mean since the last
    belt: BeltState


@dataclass(frozen=True)
class Inspected:
    """The answer to a list of image ids, in its order. An empty list asks for a probe."""

    results: list[Result]
    seconds_each: float


@dataclass(frozen=True)
class PictureCounts:
    """Since this recorder started."""

    lost: int = 0
    waiting: int = 0
    cause: str = ""  # of the last loss


@dataclass(frozen=True)
class Written:
    """The records hold every entry before this number."""

    entries: int
    rejects: list[dict[str, Any]]  # the latest whose pictures are on disk
    losses: int  # how often, in this run of the daemon, the database had to be written back or begun anew
    loss: str  # what happened the last time
    pictures: PictureCounts


@dataclass(frozen=True)
class Restoring:
    """The database is gone or in doubt, and the recorder is at work on that. Its answer is still to come."""


@dataclass(frozen=True)
class Serving:
    url: str


@dataclass(frozen=True)
class Failed:
    error: PillgateError


@dataclass(frozen=True)
class Ended:
    """The supervisor's word that a worker's process has gone."""
