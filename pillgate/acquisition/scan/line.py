"""Joins a line camera's blocks into an endless strip, and gives each object on it exactly once."""

import numpy as np

from pillgate.acquisition.blobs import LONGEST_OBJECT_PX, MOST_SCRAPS, Advance, Blob, Box, Look, Pieces
from pillgate.imaging.flatfield import CELL_PX, EmptyBelt, FlatField
from pillgate.imaging.pixels import Mask, Raw

TALLEST_BLOCK = 2048
RING_ROWS = 2 * LONGEST_OBJECT_PX + TALLEST_BLOCK
MOST_OBJECTS = 64  # in view at once; more is a belt covered in fragments


class Strip:
    """A lost block ends one stretch and starts the next."""

    def __init__(
        self,
        flat: FlatField,
        min_contrast: float,
        dust_px: float,
        tablet_px: float | None = None,
        look: Look | None = None,
    ) -> None:
        """`look` gives the picture of a box, where there is a better one than the strip's own."""
        self._flat, self._dust_px, self._tablet_px = flat, dust_px, tablet_px
        self._look = look or (lambda box: flat.patch(self._read(box), box.left))
        self._belt = EmptyBelt(flat, min_contrast)
        self._ring = np.zeros(flat.pixel_format.shape(RING_ROWS, flat.width), np.uint8)
        self._stretch = 0
        self._scraps = 0.0  # seen lately, in any stretch
        self._last_number: int | None = None
        self._begin_stretch()

    def _begin_stretch(self) -> None:
        self._stretch += 1
        self._rows = 0
        self._pending: Mask = np.zeros((0, self._flat.width // CELL_PX), np.uint8)
        self._pending_top = 0
        self._stumps: list[Box] = []  # where objects that were too long go on

    def push(self, block: Raw, number: int) -> Advance | None:
        """None if the belt is too cluttered to follow; that belt counts as unseen."""
        if number - 1 != self._last_number:
            self._begin_stretch()
        self._last_number = number
        self._append(block)
        cells = len(self._pending)
        if not cells:
            return Advance(self._stretch, self._rows, 0, [], [])

        pieces = Pieces(self._pending, self._dust_px, self._pending_top)
        ended = pieces.tops + pieces.heights <= cells - 2
        finished = ended | (pieces.heights > LONGEST_OBJECT_PX // CELL_PX)
        finished[0] = True
        objects, unfinished = np.flatnonzero(finished & pieces.is_object), np.flatnonzero(~finished)
        self._scraps = max(0, self._scraps - MOST_SCRAPS * len(block) / LONGEST_OBJECT_PX)
        if len(objects) + len(unfinished) > MOST_OBJECTS or self._is_littered(pieces, objects.tolist()):
            self._last_number = None
            return None

        advance = Advance(
            self._stretch,
            self._rows,
            self._pending_top + (cells - 1) * CELL_PX,
            [self._blob(pieces, label, has_ended=ended[label]) for label in objects.tolist()],
            [pieces.box(label) for label in unfinished.tolist()],
        )
        occupied = self._pending.view(bool)
        occupied[occupied] = ~finished[pieces.labels[occupied]]
        done = int(pieces.tops[unfinished].min(initial=cells - 1))
        self._pending, self._pending_top = self._pending[done:], self._pending_top + done * CELL_PX
        self._stumps = [stump for stump in self._stumps if stump.bottom > self._pending_top]
        return advance

    def _is_littered(self, pieces: Pieces, labels: list[int]) -> bool:
        """Each scrap costs a picture and a record, so they are rationed by the length of belt."""
        new = sum(pieces.box(label).is_scrap(self._tablet_px) for label in labels)
        self._scraps = min(self._scraps + new, 2 * MOST_SCRAPS)
        return new > 0 and self._scraps > MOST_SCRAPS

    def _blob(self, pieces: Pieces, label: int, *, has_ended: bool) -> Blob:
        box = pieces.box(label)
        if not has_ended:
            self._stumps.append(Box(box.bottom - CELL_PX, box.bottom + CELL_PX, box.left, box.right))
            return Blob(box)
        if any(box.overlaps(stump) for stump in self._stumps):
            return Blob(box)
        return pieces.blob(label, self._flat, self._look, self._tablet_px)

    def _append(self, block: Raw) -> None:
        self._ring[np.arange(self._rows, self._rows + len(block)) % RING_ROWS] = block
        top, self._rows = self._rows, self._rows + len(block)
        whole_cells = Box(top - top % CELL_PX, self._rows - self._rows % CELL_PX, 0, self._flat.width)
        self._pending = np.vstack([self._pending, self._belt.occupied(self._read(whole_cells))])

    def _read(self, box: Box) -> Raw:
        return self._ring[np.arange(box.top, box.bottom) % RING_ROWS, box.left : box.right]
