"""The belt that has been seen without a break: what lies on it, and where each row is."""

from bisect import bisect_left

from pillgate.acquisition.blobs import Box
from pillgate.core.clock import Moment
from pillgate.core.position import EncoderHistory, Span
from pillgate.daemon.dispatcher import lanes_of
from pillgate.daemon.events import BeltSeen
from pillgate.daemon.ledger import Part

BLOCKS_CONSULTED = 3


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
