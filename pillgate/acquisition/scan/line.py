"""Joins a line camera's blocks into an endless strip, and gives each object on it exactly once."""

from dataclasses import replace

import numpy as np

from pillgate.acquisition.blobs import LONGEST_OBJECT_PX, MOST_SCRAPS, Advance, Blob, Box, Look
from pillgate.acquisition.finding.faint import SMALL_MM
from pillgate.acquisition.finding.marker import Marker, lookahead_mm
from pillgate.acquisition.finding.tiles import TILE
from pillgate.acquisition.pieces import MarkedBelt, Piece
from pillgate.acquisition.scene import Scene
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import Raw, write_round

TALLEST_BLOCK = 2048
RING_ROWS = 2 * LONGEST_OBJECT_PX + TALLEST_BLOCK
MOST_OBJECTS = 64  # in view at once; more is a belt covered in fragments
CHAIN_LENGTHS = 1.6  # of a tablet: an unfinished piece as long may be a chain, whose front can be given
SPARE_CELLS = 2  # a box reaches so far past its marks
MARGIN_CELLS = 12  # kept above an object, for its patch and to know its neighbours
WIDEST_CHAIN = 3  # tablet lengths


class Strip:
    """A lost block ends one stretch and starts the next."""

    def __init__(self, scene: Scene, look: Look | None = None) -> None:
        """`look` gives the picture of a box, where there is a better one than the strip's own."""
        self._scene, flat = scene, scene.flat
        self._look = look or (lambda box: flat.patch(self._read(box), box.left))
        self.marker = Marker(scene)
        # In cells: what may yet be marked, and how far a piece must be behind that a pale half would show.
        self._unsettled = scene.cells(lookahead_mm(scene.shadow_mm))
        self._open_ended = self.marker.waiting_rows + scene.cells(SMALL_MM)
        self._ring = np.zeros(flat.pixel_format.shape(RING_ROWS, flat.width), np.uint8)
        self._stretch = 0
        self._scraps = 0.0  # seen lately, in any stretch
        self._last_number: int | None = None
        self._begin_stretch()

    def _begin_stretch(self) -> None:
        self._stretch += 1
        self._rows = 0
        self._top = 0  # of the cells that are still needed
        self._marks = np.zeros((0, self._scene.flat.width // CELL_PX), np.uint8)
        self._differences = np.zeros((*self._marks.shape, 4), np.int8)
        self._unfinished: list[Box] = []
        self._stumps: list[Box] = []  # where objects that were too long go on

    @property
    def _bottom(self) -> int:
        return self._top + len(self._marks) * CELL_PX

    def push(self, block: Raw, number: int) -> Advance | None:
        """None if the belt is too cluttered to follow; that belt counts as unseen."""
        if number - 1 != self._last_number:
            self._begin_stretch()
        self._last_number = number
        write_round(self._ring, self._rows, block)
        self._rows += len(block)
        self._scraps = max(0, self._scraps - MOST_SCRAPS * len(block) / LONGEST_OBJECT_PX)
        blobs = self._finished_blobs() if self._mark_new_cells() else []
        if blobs is None:
            self._last_number = None
            return None
        settled = max(0, self._bottom - (self._unsettled + SPARE_CELLS) * CELL_PX)
        return Advance(self._stretch, self._rows, settled, blobs, self._unfinished)

    def finish(self) -> list[Blob]:
        """At the end of a recording: the objects that were waiting for the belt behind them."""
        self._mark_new_cells(step=1)
        belt = MarkedBelt(self._scene, self.marker, self._differences, self._marks, self._top)
        return [belt.blob(part, self._look) for piece in belt.pieces() for part in belt.split(piece)]

    def _mark_new_cells(self, step: int = TILE) -> bool:
        """Whether there were any. They are taken `step` rows at a time."""
        fresh = (self._rows - self._bottom) // (step * CELL_PX) * step
        if not fresh:
            return False
        raw = self._read(Box(self._bottom, self._bottom + fresh * CELL_PX, 0, self._scene.flat.width))
        self._differences = np.concatenate([self._differences, self.marker.belt.differences(raw)])
        self._marks = np.concatenate([self._marks, np.zeros((fresh, self._marks.shape[1]), np.uint8)])
        first = max(0, len(self._marks) - fresh - self._unsettled)
        top = self._top + first * CELL_PX

        def pixels(place: tuple[slice, slice]) -> Raw:
            rows, columns = place
            return self._read(Box(rows.start, rows.stop, columns.start, columns.stop).shifted(top))

        self.marker.mark(
            self._differences[first:], self._marks[first:], fresh, pixels, self.marker.waiting_rows
        )
        return True

    def _finished_blobs(self) -> list[Blob] | None:
        belt = MarkedBelt(self._scene, self.marker, self._differences, self._marks, self._top)
        pieces = belt.pieces()
        if len(pieces) > MOST_OBJECTS:
            return None
        pieces = [part for one in pieces for part in (belt.split(one) if self._may_split(one.box) else [one])]
        finished = [one for one in pieces if self._has_ended(one.box) or one.box.sides[0] > LONGEST_OBJECT_PX]
        if self._is_littered(finished):
            return None
        blobs = []
        for piece in finished:
            blobs.append(self._blob(belt, piece))
            belt.take(piece)
        self._unfinished = [one.box for one in pieces if one not in finished]
        settled = self._bottom - self._unsettled * CELL_PX
        self._forget_above(min([settled, *(box.top for box in self._unfinished)]) - MARGIN_CELLS * CELL_PX)
        return blobs

    def _has_ended(self, box: Box) -> bool:
        return box.bottom <= self._bottom - self._open_ended * CELL_PX

    def _may_split(self, box: Box) -> bool:
        if self._has_ended(box):
            return True
        length, (rows, columns) = self._scene.tablet_px or np.inf, box.sides
        return rows > CHAIN_LENGTHS * length and columns < WIDEST_CHAIN * length

    def _forget_above(self, row: int) -> None:
        done = max(0, row - self._top) // CELL_PX
        self._differences, self._marks = self._differences[done:], self._marks[done:]
        self._top += done * CELL_PX
        self._stumps = [stump for stump in self._stumps if stump.bottom > self._top]

    def _is_littered(self, pieces: list[Piece]) -> bool:
        """Each scrap costs a picture and a record, so they are rationed by the length of belt."""
        new = sum(piece.box.is_scrap(self._scene.tablet_px) for piece in pieces)
        self._scraps = min(self._scraps + new, 2 * MOST_SCRAPS)
        return new > 0 and self._scraps > MOST_SCRAPS

    def _blob(self, belt: MarkedBelt, piece: Piece) -> Blob:
        box = piece.box
        if not self._has_ended(box):
            self._stumps.append(replace(box, top=box.bottom - CELL_PX, bottom=box.bottom + CELL_PX))
            return Blob(box)
        if any(box.overlaps(stump) for stump in self._stumps):
            return Blob(box)
        return belt.blob(piece, self._look)

    def _read(self, box: Box) -> Raw:
        first = box.top % RING_ROWS
        if first + box.sides[0] <= RING_ROWS:
            return self._ring[first : first + box.sides[0], box.left : box.right]
        return self._ring[np.arange(box.top, box.bottom) % RING_ROWS, box.left : box.right]
