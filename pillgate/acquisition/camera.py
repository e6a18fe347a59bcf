"""What the rest of pillgate needs from a camera."""

from dataclasses import dataclass
from typing import Protocol

from pillgate.core.clock import HostTime, Ticks
from pillgate.core.errors import BadInput
from pillgate.imaging.pixels import PixelFormat, Raw


class CameraUnavailable(BadInput):
    """The camera is missing, in use or silent. It may come back."""


@dataclass(frozen=True)
class Identity:
    serial: str
    width: int
    pixel_format: PixelFormat

    def __str__(self) -> str:
        return f"{self.serial} ({self.width} px, {self.pixel_format})"


@dataclass(frozen=True)
class Controls:
    exposure_us: float
    gain_db: float

    def __str__(self) -> str:
        return f"{self.exposure_us:g} us and {self.gain_db:g} dB"


@dataclass(frozen=True)
class Frame:
    pixels: Raw  # valid until the next frame is read
    number: int  # a gap in these is lost belt
    ticks: Ticks  # when the last row was exposed
    arrived: HostTime
    queued: bool  # it was found waiting, so `arrived` may be far too late


class Camera(Protocol):
    identity: Identity
    block_rows: int

    def read(self, timeout_s: float) -> Frame | None:
        """None if the camera answers but has no frame. Raises CameraUnavailable if it does not answer."""
        ...

    def close(self) -> None: ...
