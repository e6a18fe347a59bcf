"""What the camera has proved of the belt: where each row was, what went unseen, and the encoder's scale."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

from pillgate.core.position import EncoderHistory, Span
from pillgate.core.time import Moment
from pillgate.tracking.part import Detection, Part, Place

BLOCKS_CONSULTED = 3
SCALE_MEMORY_MM = 100.0
LEAST_STEP_MM = 0.5


@dataclass(frozen=True)
class BeltSeen:
    """One frame of a belt. Up to `settled_mm`, all is empty belt, a detection so far, or `unfinished`."""

    stretch: int
    length_mm: float
    exposed: Moment  # when that length had passed the camera's line
    settled_mm: float
    detections: list[Detection]
    unfinished: list[Place]
    steps: tuple[tuple[float, float], ...] = ()  # where frames overlap: travel as measured, and as counted
    has_strays: bool = False  # something in view does not move with the belt


class _Block:
    def __init__(self, end_mm: float, exposed: Moment) -> None:
        self.end_mm, self.exposed = end_mm, exposed
        self.doubt_ms = round(1000 * exposed.length)
        self.origin: Span | None = None
        self.revision: int | None = None  # of the encoder's history, when `origin` was worked out


_END_MM, _DOUBT_MS = attrgetter("end_mm"), attrgetter("doubt_ms")


class Stretch:
    """Belt seen without a break. Places count from its first row; `origin` ties them to the PLC's."""

    def __init__(self, encoder: EncoderHistory) -> None:
        self._encoder = encoder
        self.number: int | None = None  # until its first frame
        self.parts: dict[Part, Place] = {}
        self.unfinished: list[Place] = []
        self.settled = Span(0, 0)
        self._blocks: list[_Block] = []

    def extend(self, seen: BeltSeen, memory_mm: float) -> None:
        del self._blocks[self._block_at(seen.length_mm) :]  # a standing belt shows the same rows again
        self._blocks.append(_Block(seen.length_mm, seen.exposed))
        self.unfinished = seen.unfinished
        self.settled = Span(max(0, seen.length_mm - memory_mm), seen.settled_mm)
        del self._blocks[: self._block_at(self.settled.start)]
        self.parts = {part: at for part, at in self.parts.items() if at.span.end >= self.settled.start}

    @property
    def judged_mm(self) -> float:
        """Every object that begins before this has been detected."""
        return min((place.span.start for place in self.unfinished), default=self.settled.end)

    def origin(self, along: Span, *, closely: bool = False) -> Span | None:
        """The bounds on the counter at this stretch's first row, as they hold for the belt `along`.

        Blocks at both ends are asked. If they disagree, belt was lost unnoticed in between.
        `closely` takes longer, but can see past a late reading of the counter.
        """
        if not (blocks := self._blocks):
            return None
        start = min(self._block_at(along.start), len(blocks) - 1)
        end = min(self._block_at(along.end), len(blocks) - 1)
        first = self._origin_by(blocks[max(0, start + 1 - BLOCKS_CONSULTED) : start + 1][::-1], closely)
        last = self._origin_by(blocks[end : end + BLOCKS_CONSULTED], closely)
        return first.joined(last) if first and last and first.overlaps(last) else None

    def parts_in(self, along: Span, lanes: range) -> list[Part]:
        return [part for part, place in self.parts.items() if _lies_in(place, along, lanes)]

    def has_unfinished_in(self, along: Span, lanes: range) -> bool:
        return any(_lies_in(place, along, lanes) for place in self.unfinished)

    def _block_at(self, mm: float) -> int:
        return bisect_left(self._blocks, mm, key=_END_MM)

    def _origin_by(self, blocks: list[_Block], closely: bool) -> Span | None:
        """By the first of these, unless another's time is known better, as happens without timestamps."""
        if not closely:
            return self._origin_of(min(blocks, key=_DOUBT_MS))
        origins = filter(None, map(self._origin_of, blocks))
        return min(origins, key=lambda origin: origin.length, default=None)

    def _origin_of(self, block: _Block) -> Span | None:
        """Many parts ask for each block, and only a new reading of the counter changes the answer."""
        if block.revision != self._encoder.revision:
            counter = self._encoder.at(block.exposed)
            block.origin = counter.shifted(-block.end_mm) if counter else None
            block.revision = self._encoder.revision
        return block.origin


def _lies_in(place: Place, along: Span, lanes: range) -> bool:
    return place.lanes.start < lanes.stop and lanes.start < place.lanes.stop and place.span.overlaps(along)


class Coverage:
    """Every millimetre that the counter shows is either seen, or in a span that this gives."""

    def __init__(self) -> None:
        self.is_blind = True
        self._belt_mm: float | None = None
        self._seen_to_mm = self._judged_to_mm = self._given_to_mm = 0.0

    @property
    def behind_mm(self) -> float:
        """Belt travel since the last usable frame."""
        return 0.0 if self._belt_mm is None else self._belt_mm - self._seen_to_mm

    def belt_at(self, position_mm: float) -> None:
        if self._belt_mm is None:
            self._seen_to_mm = self._judged_to_mm = self._given_to_mm = position_mm
        self._belt_mm = position_mm

    def saw(self, origin: Span, judged_mm: float, seen_mm: float) -> list[Span]:
        """Distances are from the stretch's origin. Objects past `judged_mm` are not whole yet."""
        unseen = self._unseen_to(origin.end)
        self.is_blind = False
        self._judged_to_mm = origin.start + judged_mm
        self._seen_to_mm = origin.end + seen_mm
        return unseen

    def lose_counter(self) -> list[Span]:
        """Belt not judged by the last reading is a span. The next reading may open another."""
        self.is_blind = True
        belt_mm, self._belt_mm = self._belt_mm, None
        return [] if belt_mm is None else self._unseen_to(belt_mm)

    def _unseen_to(self, position_mm: float) -> list[Span]:
        # While the PLC is silent the bounds on each stretch widen, and would overlap.
        start = max(self._judged_to_mm, self._given_to_mm)
        if not self.is_blind or position_mm <= start:
            return []
        self._given_to_mm = position_mm
        return [Span(start, position_mm)]


class ScaleWatch:
    """A worn encoder wheel or a mistyped scale moves every window, the more the further the gate is."""

    def __init__(self, least_mm: float, smoothing: float, memory_mm: float = SCALE_MEMORY_MM) -> None:
        self.error: float | None = None  # the share by which the counter overstates; None until `least_mm`
        self._least_mm, self._smoothing, self._memory_mm = least_mm, smoothing, memory_mm
        self._total_mm = self._measured_mm = self._counted_mm = 0.0

    def compare(self, measured_mm: float, counted_mm: float) -> None:
        """One step of the belt, by the camera and by the counter."""
        kept = max(0, 1 - measured_mm / self._memory_mm)
        self._total_mm += measured_mm
        self._measured_mm = kept * self._measured_mm + measured_mm
        self._counted_mm = kept * self._counted_mm + counted_mm
        if self._total_mm >= self._least_mm:
            error = self._counted_mm / self._measured_mm - 1
            known = error if self.error is None else self.error
            self.error = known + self._smoothing * (error - known)


class RowSteps:
    """A line sensor's rows measure all the belt, so each block is a step for the `ScaleWatch`."""

    def __init__(self, encoder: EncoderHistory, max_error_mm: float) -> None:
        self._encoder, self._max_error_mm = encoder, max_error_mm
        self._waiting: _Block | None = None  # until the counter has been read after it
        self._last: tuple[float, float] | None = None  # by the rows, and by the counter

    def follow(self, seen: BeltSeen) -> Iterator[tuple[float, float]]:
        if self._waiting and self._encoder.has_reading_after(self._waiting.exposed):
            rows_mm, counter = self._waiting.end_mm, self._encoder.at(self._waiting.exposed)
            self._waiting, last = None, self._last
            is_standing = last is not None and rows_mm - last[0] < LEAST_STEP_MM
            if counter and counter.length / 2 <= self._max_error_mm and not is_standing:
                self._last = rows_mm, counter.middle
                if last:
                    yield rows_mm - last[0], counter.middle - last[1]
        self._waiting = self._waiting or _Block(seen.length_mm, seen.exposed)
