"""Where belt is by the PLC's counter, and what a gate opened for it could let through.

A `Sight` is one camera's knowledge of that. The one nearest to the gate places each window, since a
tablet may have slid before it. All must prove the window.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from pillgate.core.position import EncoderHistory, Span
from pillgate.core.time import HostTime
from pillgate.core.verdicts import Reason
from pillgate.tracking.pairing import Located
from pillgate.tracking.part import Detection, Part
from pillgate.tracking.stretch import SCALE_MEMORY_MM, BeltSeen, Coverage, RowSteps, ScaleWatch, Stretch
from pillgate.tracking.timing import GateTiming

LEAST_MATCHED_MM = 30.0  # overlapping frames measure the belt only on objects, but precisely
ROUGHEST = 4  # times the error allowed a pass; the counter may not yet have been read after the frame
OTHERS_ERRORS = 2  # times that error, for a camera that places no window: it only has to prove more belt
SCALE_MEMORY_SHARE = 5 / 8  # of the gate's distance
ROW_SMOOTHING = 0.1  # a block's place by the counter is rough


class Placed(NamedTuple):
    origin_mm: float  # the counter at the stretch's first row
    error_mm: float


class Sight:
    """Spans count from the first row of its stretch, unless they are said to be at the gate."""

    def __init__(self, timing: GateTiming, encoder: EncoderHistory, past_first_mm: float) -> None:
        self.timing, self.encoder, self._past_first_mm = timing, encoder, past_first_mm
        self.stretch, self.coverage = Stretch(encoder), Coverage()
        self._row_steps = RowSteps(encoder, timing.max_error_mm)
        if timing.frames_overlap:
            self.scale = ScaleWatch(LEAST_MATCHED_MM, smoothing=1)
        else:  # the further the gate, the more precisely the scale must be known
            memory_mm = max(SCALE_MEMORY_MM, SCALE_MEMORY_SHARE * timing.distance_mm)
            self.scale = ScaleWatch(timing.distance_mm, ROW_SMOOTHING, memory_mm)

    def extend(self, seen: BeltSeen) -> list[Span]:
        """Gives any belt that went by unseen before this frame, by the counter."""
        stretch = self.stretch
        stretch.extend(seen, memory_mm=2 * self.timing.distance_mm)
        for step in seen.steps if self.timing.frames_overlap else self._row_steps.follow(seen):
            self.scale.compare(*step)
        origin = stretch.origin(Span(seen.length_mm, seen.length_mm))
        return self.coverage.saw(origin, stretch.judged_mm, seen.length_mm) if origin else []

    def end_stretch(self) -> None:
        for part in self.stretch.parts:  # another camera may still hold it, but its place is lost
            part.is_proven = False
        self.coverage.is_blind = True
        self.stretch = Stretch(self.encoder)
        self.forget_steps()

    def forget_steps(self) -> None:
        self._row_steps = RowSteps(self.encoder, self.timing.max_error_mm)

    def place(self, span: Span, errors: float = 1) -> Placed | None:
        """None if its position's error is over so many times the allowed one.

        Only too wide an error earns a closer look. Ends that disagree mean lost belt, and that is final.
        """
        most_mm = errors * self.timing.max_error_mm
        for closely in (False, True):
            origin = self.stretch.origin(self.timing.admitted(span, most_mm), closely=closely)
            if origin is None or self.scale.error is None:
                return None
            error_mm = origin.length / 2 + self._drift_mm
            if error_mm <= most_mm:
                return Placed(origin.middle, error_mm)
        return None

    def place_roughly(self, span: Span) -> Placed | None:
        """By its leading edge alone, which was seen long enough ago to be known well. It opens no gate."""
        origin = self.stretch.origin(Span(span.start, span.start))
        if origin is None or span.end < self.stretch.settled.start:
            return None
        return Placed(origin.middle, origin.length / 2)

    def position_of(self, span: Span, placed: Placed) -> float:
        """For the records: the counter when its middle was at the first camera."""
        return span.middle + placed.origin_mm - self._past_first_mm

    @property
    def _drift_mm(self) -> float:
        """Of the counter against the belt, on the way to the gate."""
        return abs(self.scale.error or 0) * self.timing.distance_mm + self.timing.speed_error_mm

    def locate(self, detection: Detection) -> Located | None:
        """For the other cameras. None if it could be almost anywhere."""
        place = detection.place
        placed = self.place_roughly(place.span)
        if not placed or placed.error_mm > ROUGHEST * self.timing.max_error_mm:
            return None
        at_gate = place.span.shifted(placed.origin_mm + self.timing.distance_mm)
        return Located(at_gate, placed.error_mm + self._drift_mm, place.lanes, detection.across_mm)

    def belt_of(self, at_gate: Span) -> Span | None:
        """Roughly. It may lie before the stretch, or be still to come."""
        belt = Span(self.stretch.settled.end, self.stretch.settled.end)
        for _ in range(2):  # the latest rows are not placed well, but they show which to ask
            if not (origin := self.stretch.origin(Span(belt.start, belt.start))):
                return None
            belt = at_gate.shifted(-origin.middle - self.timing.distance_mm)
        return belt

    def objects_in(self, belt: Span, lanes: range) -> list[Part] | Reason:
        """All that lies there, if that is known."""
        stretch = self.stretch
        if belt.start <= stretch.settled.start:
            return Reason.UNSEEN_BELT
        if belt.end >= stretch.settled.end:
            return Reason.LATE
        return Reason.NEIGHBOUR if stretch.has_unfinished_in(belt, lanes) else stretch.parts_in(belt, lanes)

    def admitted_by(self, window: Span, lanes: range) -> list[Part] | Reason:
        """All that a window which another camera has placed could let through, by this one's own place."""
        timing, margin_mm = self.timing, self.timing.max_error_mm
        if not (rough := self.belt_of(window)):
            return Reason.UNSEEN_BELT if self.stretch.number is None else Reason.POSITION_UNSURE
        if rough.end >= self.stretch.settled.end:
            return Reason.LATE
        if not (placed := self.place(rough, OTHERS_ERRORS)):
            return Reason.POSITION_UNSURE
        own = window.shifted(-placed.origin_mm)
        if abs(own.start - timing.distance_mm - rough.start) > margin_mm:  # other rows were asked than these
            return Reason.POSITION_UNSURE
        return self.objects_in(timing.admitted_by(own, placed.error_mm), lanes)


class BeltSurvey:
    """All the cameras, at one moment. Spans are those of the `nearest` to the gate."""

    def __init__(self, nearest: Sight, others: Sequence[Sight]) -> None:
        self._nearest, self._others = nearest, others
        self.timing, self.stretch = nearest.timing, nearest.stretch
        self.place, self.position_of = nearest.place, nearest.position_of

    def window(self, span: Span, placed: Placed) -> Span:
        return self.timing.window(span.shifted(placed.origin_mm), placed.error_mm)

    def admitted(self, span: Span, placed: Placed, lanes: range) -> list[Part] | Reason:
        """All that the window for this span could let through, if every camera knows that."""
        parts = self._nearest.objects_in(self.timing.admitted(span, placed.error_mm), lanes)
        for sight in self._others:
            if isinstance(parts, Reason):
                break
            more = sight.admitted_by(self.window(span, placed), lanes)
            parts = more if isinstance(more, Reason) else parts + [one for one in more if one not in parts]
        return parts

    def last_moment_for(self, window: Span) -> HostTime:
        return HostTime(self._nearest.encoder.soonest_at(window.start) - self.timing.notice_s)

    # The rest is rough. It serves to propose belt for a window, and proves nothing.

    @cached_property
    def shifts_mm(self) -> dict[Sight, float]:
        """What turns a camera's spans into the nearest one's, where that is known."""
        shifts = {self._nearest: 0.0}
        row_mm = max(0, self.stretch.settled.end - self.timing.on_the_link_mm)  # the PLC has told of it
        row = Span(row_mm, row_mm)
        for sight in self._others:
            placed = self._nearest.place_roughly(row)
            if placed and (belt := sight.belt_of(row.shifted(placed.origin_mm + self.timing.distance_mm))):
                shifts[sight] = row_mm - belt.start
        return shifts

    @cached_property
    def settled(self) -> Span | None:
        """The belt that every camera has seen."""
        start, end = self.stretch.settled.start, self.stretch.settled.end
        for sight in self._others:
            if sight not in self.shifts_mm:
                return None
            own = sight.stretch.settled.shifted(self.shifts_mm[sight]).widened(-self.timing.max_error_mm)
            start, end = max(start, own.start), min(end, own.end)
        return Span(start, end)

    def objects(self, lane: int) -> Iterator[tuple[Part | None, Span]]:
        """What any camera has found in the lane. One that is unfinished is no part yet."""
        for sight, shift_mm in self.shifts_mm.items():
            margin_mm = 0 if sight is self._nearest else self.timing.max_error_mm / 2
            stretch = sight.stretch
            for part, place in (*stretch.parts.items(), *((None, one) for one in stretch.unfinished)):
                if lane in place.lanes:
                    yield part, place.span.shifted(shift_mm).widened(margin_mm)
