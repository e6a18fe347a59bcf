"""What the rest of pillgate needs from a camera."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from pillgate.config.camera import LARGEST_SIDE_PX
from pillgate.core.clock import Ticks, now
from pillgate.core.errors import BadInput
from pillgate.core.time import Moment
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import PixelFormat, Raw

PROMPT_S = 0.003


class CameraUnavailable(BadInput):
    """The camera is missing, in use or silent. It may come back."""


class EndOfRecording(Exception):
    """A camera that plays files has no more."""


@dataclass(frozen=True)
class Identity:
    serial: str
    width: int
    height: int  # of a frame, or of a line camera's block
    pixel_format: PixelFormat
    offset: tuple[int, int] = (0, 0)  # of the window on the sensor, across and along

    def __str__(self) -> str:
        place = " at {}, {}".format(*self.offset) if any(self.offset) else ""
        return f"{self.serial} ({self.width} x {self.height}{place}, {self.pixel_format})"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixel_format.shape(self.height, self.width)

    def check(self) -> None:
        if any(side % CELL_PX or not 2 * CELL_PX <= side <= LARGEST_SIDE_PX for side in self.shape[:2]):
            raise BadInput(
                f"The camera {self} cannot be used. Give it a width and a height in steps of {CELL_PX}, "
                f"from {2 * CELL_PX} to {LARGEST_SIDE_PX}."
            )


@dataclass(frozen=True)
class Frame:
    pixels: Raw  # valid until the next frame is read
    number: int  # a gap in these is a lost frame
    ticks: Ticks | None
    arrival: Moment  # from when the queue was last found empty, to when this frame was found in it
    position_mm: float | None = None  # only a recording knows it

    @property
    def queued(self) -> bool:
        return self.arrival.length > PROMPT_S


class Camera(Protocol):
    identity: Identity
    losses: Counter[str]  # by cause

    def read(self, timeout_s: float) -> Frame | None:
        """None if the camera answers but has no frame. Raises CameraUnavailable if it does not answer."""
        ...

    def flush(self) -> None:
        """Every later frame is exposed after this began."""
        ...

    def dropped(self) -> Iterator[Raw]:
        """The pictures that `read` has passed over since this was last asked, as far as it still has them."""
        ...

    def read_clock(self) -> Ticks | None:
        """The camera's clock at this moment, if it can tell."""
        ...

    def close(self) -> None: ...


def frames_of(camera: Camera, seconds: float) -> Iterator[Frame]:
    end = now() + seconds
    with suppress(EndOfRecording):
        while now() < end:
            if frame := camera.read(timeout_s=0.1):
                yield frame
