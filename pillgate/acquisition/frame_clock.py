"""Places frames on the host's clock, by the camera's own ticks where it has any."""

from dataclasses import dataclass

from pillgate.acquisition.camera import Frame
from pillgate.core.clock import ClockFit, Ticks
from pillgate.core.time import HostTime, Moment

FIT_ERROR_S = 0.0003
TICK_ERROR_S = 0.00005
LONGEST_WRAP_STEP = 4  # usual steps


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

    def between(self, before: Stamp, after: Stamp) -> tuple[float, float]:
        """The seconds from one frame to the next, and how far that may be out."""
        then = self._fit.at(before.ticks) if before.ticks is not None and after.ticks is not None else None
        if then is not None:  # both on today's line, so that a refit between them changes nothing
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
