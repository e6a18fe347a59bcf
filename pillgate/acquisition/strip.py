"""Joins a line camera's blocks into an endless strip, and gives each object on it exactly once."""

from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.imaging.flatfield import CELL_PX, FlatField
from pillgate.imaging.pixels import Floats, Mask, Picture, Raw, plain

LONGEST_OBJECT_PX = 2048
RING_ROWS = 3 * LONGEST_OBJECT_PX
MOST_OBJECTS = 64  # in view at once; more is a belt covered in fragments
PATCH_MARGIN_PX = 16
_GROW = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Box:
    """Rows count from the start of the stretch. `bottom` and `right` are exclusive."""

    top: int
    bottom: int
    left: int
    right: int


@dataclass(frozen=True)
class Blob:
    """Whatever differs from the empty belt, in one piece."""

    box: Box
    patch: Picture | None  # the blob alone on plain belt; None if it is not wholly in view
    cells: Floats  # the (x, y) in the patch of every cell that differs


@dataclass(frozen=True)
class Advance:
    """What one block added. Above `settled_rows`, all is empty belt, a blob given, or `unfinished`."""

    stretch: int
    rows: int
    settled_rows: int
    blobs: list[Blob]
    unfinished: list[Box]


class Strip:
    """A stretch is belt seen without a break. A lost block ends one stretch and starts the next."""

    def __init__(self, flat: FlatField, min_contrast: float, dust_px: float) -> None:
        self._flat = flat
        self._min_contrast = min_contrast
        self._dust_cells = (dust_px / CELL_PX) ** 2
        self._ring = np.zeros((RING_ROWS, flat.width), np.uint8)
        self._stretch = 0
        self._last_number: int | None = None
        self._begin_stretch()

    def _begin_stretch(self) -> None:
        self._stretch += 1
        self._rows = 0
        self._pending: Mask = np.zeros((0, self._flat.width // CELL_PX), np.uint8)
        self._pending_top = 0  # in cells

    def push(self, block: Raw, number: int) -> Advance | None:
        """None if the belt is too cluttered to follow; that belt counts as unseen."""
        if number - 1 != self._last_number:
            self._begin_stretch()
        self._last_number = number
        self._append(block)
        if not len(self._pending):
            return Advance(self._stretch, self._rows, 0, [], [])

        # Growing by a cell bounds what lies between the samples, and joins things that all but touch.
        count, labels, stats, _ = cv2.connectedComponentsWithStats(cv2.dilate(self._pending, _GROW))
        tops, heights = stats[:, cv2.CC_STAT_TOP], stats[:, cv2.CC_STAT_HEIGHT]
        ended = tops + heights <= len(labels) - 2
        finished = ended | (heights > LONGEST_OBJECT_PX // CELL_PX)
        finished[0] = True  # label 0 is the belt
        occupied = self._pending.view(bool)
        sizes = np.bincount(labels[occupied], minlength=count)
        objects, unfinished = np.flatnonzero(finished & (sizes > self._dust_cells)), np.flatnonzero(~finished)
        if len(objects) + len(unfinished) > MOST_OBJECTS:
            self._last_number = None
            return None

        advance = Advance(
            self._stretch,
            self._rows,
            (self._pending_top + len(labels) - 1) * CELL_PX,
            [self._blob(labels, int(label), stats[label], whole=bool(ended[label])) for label in objects],
            [self._box(stats[label]) for label in unfinished],
        )
        occupied[occupied] = ~finished[labels[occupied]]
        done = int(tops[unfinished].min(initial=len(labels) - 1))
        self._pending, self._pending_top = self._pending[done:], self._pending_top + done
        return advance

    def _append(self, block: Raw) -> None:
        self._ring[np.arange(self._rows, self._rows + len(block)) % RING_ROWS] = block
        cells = np.arange(self._rows // CELL_PX, (self._rows + len(block)) // CELL_PX)
        self._rows += len(block)
        row_pairs = self._ring[(cells[:, None] * CELL_PX + (0, 1)) % RING_ROWS]
        self._pending = np.vstack([self._pending, self._flat.occupied(row_pairs, self._min_contrast)])

    def _box(self, stats: Floats) -> Box:
        left, top, width, height = (int(value) * CELL_PX for value in stats[:4])
        top += self._pending_top * CELL_PX
        return Box(top, top + height, left, left + width)

    def _blob(self, labels: Floats, label: int, stats: Floats, *, whole: bool) -> Blob:
        box = self._box(stats)
        if not whole or box.top == 0 or box.left == 0 or box.right == self._flat.width:
            return Blob(box, None, np.empty((0, 2)))
        left, top, width, height = stats[:4]
        window = slice(top, top + height), slice(left, left + width)
        own = labels[window] == label
        cells = np.argwhere(own & self._pending[window].view(bool))[:, ::-1] * CELL_PX + PATCH_MARGIN_PX

        # One more cell all round, which cannot yet belong to another blob, completes the demosaic.
        keep: Mask = np.pad(own, 1).astype(np.uint8)
        contours, _ = cv2.findContours(cv2.dilate(keep, _GROW), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(keep, contours, -1, (1,), cv2.FILLED)
        rows = np.arange(box.top - CELL_PX, box.bottom + CELL_PX) % RING_ROWS
        seen = self._flat.develop(
            self._ring[rows, box.left - CELL_PX : box.right + CELL_PX], box.left - CELL_PX
        )

        pad = PATCH_MARGIN_PX - CELL_PX
        patch = plain(self._flat.belt_colour, seen.shape[0] + 2 * pad, seen.shape[1] + 2 * pad)
        keep = cv2.resize(keep, None, fx=CELL_PX, fy=CELL_PX, interpolation=cv2.INTER_NEAREST)
        cv2.copyTo(seen, keep, patch[pad:-pad, pad:-pad])
        return Blob(box, patch, cells)
