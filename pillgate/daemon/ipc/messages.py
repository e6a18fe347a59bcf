"""What the daemon's processes tell each other."""

from dataclasses import dataclass
from typing import Any

from pillgate.acquisition.blobs import Box
from pillgate.calibration.drift import Light
from pillgate.core.errors import PillgateError
from pillgate.core.time import HostTime, Moment
from pillgate.core.verdicts import Reason


@dataclass(frozen=True)
class Detection:
    box: Box
    crop: int | Reason  # its image id in the image ring, or why it has none
    picture: int = 0  # the image id of an object that has a patch but no crop


@dataclass(frozen=True)
class BeltSeen:
    """One frame of a belt. Above `settled_rows`, all is empty belt, sighted, or `unfinished`."""

    stretch: int
    rows: int
    exposed: Moment  # when row `rows` was at the camera's line
    settled_rows: int
    detections: list[Detection]
    unfinished: list[Box]
    scale_error: float | None = None  # where frames overlap, the gauge's


@dataclass(frozen=True)
class CycleSeen:
    """One frame of an indexed machine."""

    frame: int
    exposed: Moment
    detections: list[Detection]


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
    light: Light  # the mean since the last
    edge_widths: list[float]  # of some tablets since then


@dataclass(frozen=True)
class Scored:
    """The answer to a batch, in its order. None is a crop that was gone from the image ring."""

    scores: list[float | None]
    seconds_per_crop: float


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
