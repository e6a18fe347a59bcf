"""The belt that has been seen without a break, what went by unseen, and whether camera and counter agree."""

from bisect import bisect_left
from collections import deque

from pillgate.acquisition.blobs import Box
from pillgate.core.position import EncoderHistory, Span
from pillgate.core.time import Moment
from pillgate.daemon.ipc.messages import BeltSeen
from pillgate.daemon.ledger import Ledger, Part
from pillgate.tracking.scheduler import lanes_of

BLOCKS_CONSULTED = 3

DRIFT_SMOOTHING = 0.1
LEAST_STEP_MM = 0.5


class Stretch:
    """Its own millimetres count from its first row. `origin` ties them to the PLC's."""

    def __init__(self, track: EncoderHistory, mm_per_px: float, px_per_lane: float) -> None:
        self.number: int | None = None
        self.length_mm = 0.0
        self.tablets: list[Part] = []
        self.settled = Span(0, 0)
        self._track, self._mm_per_px, self._px_per_lane = track, mm_per_px, px_per_lane
        self._blocks: list[tuple[float, Moment]] = []  # where each block ends, and when that row was exposed
        self._unfinished: list[Box] = []

    def extend(self, seen: BeltSeen, memory_mm: float) -> None:
        self.length_mm = end = seen.rows * self._mm_per_px
        del self._blocks[self._block_at(end) :]  # a standing belt shows the same rows again and again
        self._blocks.append((end, seen.exposed))
        self._unfinished = seen.unfinished
        self.settled = Span(max(0, end - memory_mm), seen.settled_rows * self._mm_per_px)
        del self._blocks[: self._block_at(self.settled.start)]
        self.tablets = [tablet for tablet in self.tablets if self.span(tablet.box).end >= self.settled.start]

    @property
    def judged_mm(self) -> float:
        """Every object that begins before this has been sighted."""
        return min((self.span(box).start for box in self._unfinished), default=self.settled.end)

    def span(self, box: Box) -> Span:
        return Span(box.top * self._mm_per_px, box.bottom * self._mm_per_px)

    def lanes(self, box: Box) -> range:
        return lanes_of(box, self._px_per_lane)

    def origin(self, along: Span, *, closely: bool = False) -> Span | None:
        """The bounds on the counter at this stretch's first row, as they hold for the belt `along`.

        Blocks at both ends are asked. If they disagree, belt was lost unnoticed in between.
        `closely` takes longer, but can see past a late reading of the counter.
        """
        if not self._blocks:
            return None
        start, end = (min(self._block_at(mm), len(self._blocks) - 1) for mm in (along.start, along.end))
        first = self._origin_by(self._blocks[max(0, start + 1 - BLOCKS_CONSULTED) : start + 1][::-1], closely)
        last = self._origin_by(self._blocks[end : end + BLOCKS_CONSULTED], closely)
        return first.joined(last) if first and last and first.overlaps(last) else None

    def tablets_in(self, along: Span, lane: int) -> list[Part]:
        return [
            tablet
            for tablet in self.tablets
            if lane in tablet.lanes and self.span(tablet.box).overlaps(along)
        ]

    def has_unfinished_in(self, along: Span, lane: int) -> bool:
        return any(lane in self.lanes(box) and self.span(box).overlaps(along) for box in self._unfinished)

    def objects_in(self, along: Span, lane: int | None = None) -> int:
        """Whole or not; in any lane, unless one is named."""
        boxes = [tablet.box for tablet in self.tablets] + self._unfinished
        return sum(
            (lane is None or lane in self.lanes(box)) and self.span(box).overlaps(along) for box in boxes
        )

    def _block_at(self, mm: float) -> int:
        return bisect_left(self._blocks, mm, key=lambda block: block[0])

    def _origin_by(self, blocks: list[tuple[float, Moment]], closely: bool) -> Span | None:
        """By the first of these, unless another's time is known better, as happens without timestamps."""
        asked = blocks if closely else [min(blocks, key=lambda block: round(block[1].length, 3))]
        origins = [counter.shifted(-end) for end, exposed in asked if (counter := self._track.at(exposed))]
        return min(origins, key=lambda origin: origin.length, default=None)


class Coverage:
    """Every millimetre that the counter shows is either seen or in a recorded span."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._is_blind = True
        self._belt_mm: float | None = None
        self._seen_to_mm = self._judged_to_mm = self._recorded_to_mm = 0.0

    @property
    def behind_mm(self) -> float:
        """Belt travel since the last usable frame."""
        return 0.0 if self._belt_mm is None else self._belt_mm - self._seen_to_mm

    def belt_at(self, position_mm: float) -> None:
        if self._belt_mm is None:
            self._seen_to_mm = self._judged_to_mm = self._recorded_to_mm = position_mm
        self._belt_mm = position_mm

    def saw(self, origin: Span, judged_mm: float, seen_mm: float) -> None:
        """Distances are from the stretch's origin. Objects past `judged_mm` are not whole yet."""
        self._record_to(origin.end)
        self._is_blind = False
        self._judged_to_mm = origin.start + judged_mm
        self._seen_to_mm = origin.end + seen_mm

    def lose_sight(self) -> None:
        self._is_blind = True

    def lose_counter(self) -> None:
        """Belt not judged by the last reading is a span. The next reading may open another."""
        self._is_blind = True
        if self._belt_mm is not None:
            self._record_to(self._belt_mm)
        self._belt_mm = None

    def _record_to(self, position_mm: float) -> None:
        # While the PLC is silent the bounds on each stretch widen, and would overlap.
        if self._is_blind and position_mm > (start := max(self._judged_to_mm, self._recorded_to_mm)):
            self._ledger.unseen(Span(start, position_mm))
            self._recorded_to_mm = position_mm


class ScaleWatch:
    """A worn encoder wheel or a mistyped scale moves every window, the more the further the gate is.

    Rows and counts both measure the belt, so their difference over the gate's distance is that error.
    """

    def __init__(self, track: EncoderHistory, distance_mm: float, max_error_mm: float) -> None:
        self.drift_mm: float | None = None  # None until that much belt has been seen in one piece
        self._track, self._distance_mm, self._max_error_mm = track, distance_mm, max_error_mm
        self._waiting: tuple[float, Moment] | None = None
        self._origins: deque[tuple[float, float]] = deque()

    def start_over(self) -> None:
        self._waiting = None
        self._origins.clear()

    def saw(self, rows_mm: float, exposed: Moment) -> None:
        if self._waiting and self._track.has_reading_after(self._waiting[1]):
            self._compare(*self._waiting)
            self._waiting = None
        self._waiting = self._waiting or (rows_mm, exposed)

    def _compare(self, rows_mm: float, exposed: Moment) -> None:
        counter = self._track.at(exposed)
        is_standing = self._origins and rows_mm - self._origins[-1][0] < LEAST_STEP_MM
        if is_standing or counter is None or counter.length / 2 > self._max_error_mm:
            return
        self._origins.append((rows_mm, counter.middle - rows_mm))
        while rows_mm - self._origins[0][0] >= self._distance_mm:
            earlier_mm, earlier_origin = self._origins.popleft()
            drift = (self._origins[-1][1] - earlier_origin) * self._distance_mm / (rows_mm - earlier_mm)
            known = drift if self.drift_mm is None else self.drift_mm
            self.drift_mm = known + DRIFT_SMOOTHING * (drift - known)
