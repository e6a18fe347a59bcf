"""Where a piece of a stretch is by the PLC's counter, and what a gate opened for it could let through."""

from dataclasses import dataclass
from typing import NamedTuple

from pillgate.core.position import EncoderHistory, Span
from pillgate.core.time import HostTime
from pillgate.core.verdicts import Reason
from pillgate.tracking.part import Part
from pillgate.tracking.stretch import ScaleWatch, Stretch
from pillgate.tracking.timing import GateTiming


class Placed(NamedTuple):
    origin_mm: float  # the counter at the stretch's first row
    error_mm: float


@dataclass(frozen=True)
class BeltSurvey:
    timing: GateTiming
    stretch: Stretch
    encoder: EncoderHistory
    scale: ScaleWatch

    def place(self, span: Span) -> Placed | None:
        """None if its position's error is not allowed.

        Only too wide an error earns a closer look. Ends that disagree mean lost belt, and that is final.
        """
        timing = self.timing
        for closely in (False, True):
            origin = self.stretch.origin(timing.admitted(span, timing.max_error_mm), closely=closely)
            if origin is None or self.scale.error is None:
                return None
            error_mm = origin.length / 2 + abs(self.scale.error) * timing.distance_mm + timing.speed_error_mm
            if error_mm <= timing.max_error_mm:
                return Placed(origin.middle, error_mm)
        return None

    def place_roughly(self, span: Span) -> Placed | None:
        """By its leading edge alone, which was seen long enough ago to be known well. It opens no gate."""
        origin = self.stretch.origin(Span(span.start, span.start))
        if origin is None or span.end < self.stretch.settled.start:
            return None
        return Placed(origin.middle, origin.length / 2)

    def window(self, span: Span, placed: Placed) -> Span:
        return self.timing.window(span.shifted(placed.origin_mm), placed.error_mm)

    def admitted(self, span: Span, placed: Placed, lanes: range) -> list[Part] | Reason:
        """All that the window for this span could let through, if that is known."""
        stretch, belt = self.stretch, self.timing.admitted(span, placed.error_mm)
        if belt.start <= stretch.settled.start:
            return Reason.UNSEEN_BELT
        if belt.end >= stretch.settled.end:
            return Reason.LATE
        return Reason.NEIGHBOUR if stretch.has_unfinished_in(belt, lanes) else stretch.parts_in(belt, lanes)

    def last_moment_for(self, window: Span) -> HostTime:
        return HostTime(self.encoder.soonest_at(window.start) - self.timing.notice_s)
