"""What a camera driver gives: its identity and its frames, and the time of each on the host's clock."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol, runtime_checkable

from pillgate.config.camera import LARGEST_SIDE_PX
from pillgate.core.clock import ClockFit, Ticks, now
from pillgate.core.errors import BadInput
from pillgate.core.time import HostTime, Moment
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import PixelFormat, Raw

PROMPT_S = 0.003

FIT_ERROR_S = 0.0003
TICK_ERROR_S = 0.00005
LONGEST_WRAP_STEP = 4  # usual steps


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


class Rounding(IntEnum):
    DOWN = -1
    NEAREST = 0
    UP = 1


class ValueFinder(Protocol):
    """Gives the value that a camera takes in place of a wanted one. Its range comes before the rounding."""

    def nearest(self, key: str, value: float, rounding: Rounding = Rounding.NEAREST) -> float:
        """For `exposure_us`, `gain_db`, `line_rate_hz` or `encoder_divider`."""
        ...

    def nearest_balance(self, wanted: tuple[float, float, float]) -> tuple[float, float, float]:
        """The same colour, though it may be brighter or darker."""
        ...


@runtime_checkable
class Stepped(Protocol):
    """A camera that takes only some values."""

    def try_values(self) -> ValueFinder:
        """This ends its frames and disturbs its settings, so close it afterwards."""
        ...


def frames_of(camera: Camera, seconds: float) -> Iterator[Frame]:
    end = now() + seconds
    with suppress(EndOfRecording):
        while now() < end:
            if frame := camera.read(timeout_s=0.1):
                yield frame


@dataclass(frozen=True)
class Stamp:
    due: Moment  # when the frame would have arrived had nothing held it up
    ticks: Ticks | None = None  # unwrapped; None unless `due` came from them


class _FirstRowClock:
    """For a line camera that stamps a block's first row, whose ticks lead its arrival by the block's length.

    That changes with the belt's speed. But at any speed, a block's ticks mark the end of the block before.
    """

    def __init__(self) -> None:
        self._fit = ClockFit()
        self._last: tuple[Frame, Ticks] | None = None

    def place(self, block: Frame, ticks: Ticks) -> HostTime | None:
        """The block's end had it lasted as long as the last, but no later than it may have arrived."""
        last, self._last = self._last, (block, ticks)
        if last is None or last[0].number + 1 != block.number:
            return None
        before, ticks_before = last
        self._fit.place(ticks, before.arrival.latest, queued=before.queued)
        end = self._fit.at(Ticks(2 * ticks - ticks_before))
        return None if end is None else min(end, block.arrival.earliest)


class FrameClock:
    """Places frames on the host's clock, by the camera's own ticks where it has any."""

    def __init__(self, *, waits_for_fit: bool, may_mark_first_row: bool = False) -> None:
        """Only the fit shows a frame that was held up inside the camera, but it takes a second of frames."""
        self._waits_for_fit = waits_for_fit
        self._fit = ClockFit()
        self._first_rows = _FirstRowClock() if may_mark_first_row else None
        self._last: tuple[int, Ticks] | None = None
        self._wrapped = 0
        self._ticks_per_frame = 0.0

    def stamp(self, frame: Frame) -> Stamp | None:
        ticks = self._unwrapped(frame)
        if ticks is None:
            return Stamp(frame.arrival)
        due = self._fit.place(ticks, frame.arrival.latest, queued=frame.queued)
        if self._first_rows and (by_first_row := self._first_rows.place(frame, ticks)) is not None:
            due = by_first_row if due is None else max(due, by_first_row)
        if due is None:
            return None if self._waits_for_fit else Stamp(frame.arrival)
        return Stamp(Moment(due, HostTime(due + FIT_ERROR_S)), ticks)

    def bound(self, latched: Ticks, due_by: HostTime) -> None:
        """The clock has shown `latched` since the last frame. A frame stamped then is due by this time."""
        if self._last and latched >= self._last[1]:  # or it has wrapped meanwhile
            self._fit.bound(Ticks(latched + self._wrapped), due_by)

    def between(self, before: Stamp, after: Stamp) -> tuple[float, float]:
        """The seconds from one frame to the next, and how far that may be out."""
        then = self._fit.at(before.ticks) if before.ticks is not None and after.ticks is not None else None
        if then is not None:  # both by the same fit, so that a refit between them changes nothing
            return after.due.earliest - then, TICK_ERROR_S
        return after.due.middle - before.due.middle, (before.due.length + after.due.length) / 2

    def _unwrapped(self, frame: Frame) -> Ticks | None:
        if frame.ticks is None:
            return None
        last, self._last = self._last, (frame.number, frame.ticks)
        if last:
            frames, step = max(1, frame.number - last[0]), frame.ticks - last[1]
            if not step:  # a clock that stands is no clock
                return None
            if step > 0:
                self._ticks_per_frame = step / frames
            else:
                self._wrapped += self._modulus(last[1], step, frames * self._ticks_per_frame)
        return Ticks(frame.ticks + self._wrapped)

    @staticmethod
    def _modulus(last: int, step: int, usual_step: float) -> int:
        """Clocks wrap at a power of two or of ten. If neither explains the step, it was a reset: 0."""
        moduli = 1 << last.bit_length(), 10 ** len(str(last))
        modulus = min(moduli, key=lambda modulus: abs(step + modulus - usual_step))
        return modulus if step + modulus <= LONGEST_WRAP_STEP * usual_step else 0
