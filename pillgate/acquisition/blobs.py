"""From a map of occupied cells to the objects in it, each with its lane and a picture of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from pillgate.core.verdicts import Reason
from pillgate.imaging.crop import CropTransform, RawCrop
from pillgate.imaging.flatfield import CELL_PX, FlatField, RawPatch
from pillgate.imaging.pixels import Floats, Mask, Picture, plain
from pillgate.imaging.product import Crop, Product
from pillgate.imaging.segmentation import Contour

PATCH_MARGIN_PX = 16
LONGEST_OBJECT_PX = 2048
MOST_PIECES_COMPARED = 256  # no scanner follows a belt with more
MOST_SCRAPS = 32  # in a frame, or in LONGEST_OBJECT_PX of a strip; more is a belt covered in fragments
SCRAP_SIDE = 0.6  # tablet lengths; at any angle, a whole tablet's box has a side of 0.7 or more
HEAP_GIRTH = 4  # tablet lengths, of a box's height and width together; two tablets that touch stay under it
_PAD_PX = PATCH_MARGIN_PX - CELL_PX
_GROW = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Box:
    """Rows count from the start of the stretch. `bottom` and `right` are exclusive."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def middle_row(self) -> float:
        return (self.top + self.bottom) / 2

    @property
    def sides(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    def shifted(self, rows: int) -> "Box":
        return Box(self.top + rows, self.bottom + rows, self.left, self.right)

    def joined(self, other: "Box") -> "Box":
        return Box(
            min(self.top, other.top),
            max(self.bottom, other.bottom),
            min(self.left, other.left),
            max(self.right, other.right),
        )

    def overlaps(self, other: "Box") -> bool:
        return (
            self.top < other.bottom
            and other.top < self.bottom
            and self.left < other.right
            and other.left < self.right
        )

    def is_scrap(self, tablet_px: float | None) -> bool:
        return tablet_px is not None and max(self.sides) < SCRAP_SIDE * tablet_px

    def is_heap(self, tablet_px: float | None) -> bool:
        return tablet_px is not None and sum(self.sides) > HEAP_GIRTH * tablet_px


Look = Callable[[Box], RawPatch | Picture]  # gives what is in a box


@dataclass(frozen=True)
class Footage:
    """A blob as the camera gave it, with one cell all round."""

    pixels: RawPatch | Picture  # stitched windows come developed
    own: Mask  # which cells of its box are this blob's
    differs: Mask  # which of those differ from the empty belt
    belt_colour: Floats
    is_turned: bool = False  # its patch is upside down to these


@dataclass(frozen=True)
class Blob:
    """Whatever differs from the empty belt, in one piece. Its picture is developed only when asked for."""

    box: Box
    footage: Footage | None = None
    fault: Reason = Reason.CUT_OFF  # why it has none

    @cached_property
    def patch(self) -> Picture | None:
        """The blob alone on plain belt."""
        if not (footage := self.footage):
            return None
        seen = footage.pixels.developed() if isinstance(footage.pixels, RawPatch) else footage.pixels
        # One more cell all round, which cannot belong to another blob, completes the demosaic.
        keep: Mask = cv2.copyMakeBorder(footage.own.astype(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
        borders, _ = cv2.findContours(cv2.dilate(keep, _GROW), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(keep, borders, -1, (1,), cv2.FILLED)
        keep = cv2.resize(keep, None, fx=CELL_PX, fy=CELL_PX, interpolation=cv2.INTER_NEAREST)
        patch = plain(footage.belt_colour, seen.shape[0] + 2 * _PAD_PX, seen.shape[1] + 2 * _PAD_PX)
        cv2.copyTo(seen, keep, patch[_PAD_PX:-_PAD_PX, _PAD_PX:-_PAD_PX])
        return cv2.flip(patch, 0) if footage.is_turned else patch

    @property
    def cells(self) -> Floats:
        """The (x, y) in its patch of each cell that differs from the belt."""
        assert self.footage
        differs = self.footage.differs[::-1] if self.footage.is_turned else self.footage.differs
        return np.argwhere(differs)[:, ::-1] * CELL_PX + PATCH_MARGIN_PX

    def upside_down(self) -> "Blob":
        if not self.footage:
            return self
        return replace(self, footage=replace(self.footage, is_turned=not self.footage.is_turned))

    def raw_cut(self, cut: CropTransform) -> RawCrop | None:
        """The same crop, to be made from the raw pixels."""
        if not self.footage or not isinstance(raw := self.footage.pixels, RawPatch):
            return None
        last_row = len(raw.raw) + _PAD_PX - 1
        down = (0, -1, last_row) if self.footage.is_turned else (0, 1, _PAD_PX)
        from_raw = cut.from_picture @ [(1, 0, _PAD_PX), down, (0, 0, 1)]
        return RawCrop(**vars(raw), cut=replace(cut, from_picture=from_raw))


@dataclass(frozen=True)
class Advance:
    """What one frame added. Above `settled_rows`, all is empty belt, a blob given, or `unfinished`.

    A stretch is belt seen without a break.
    """

    stretch: int
    rows: int  # the row that was at the camera's line during the exposure
    settled_rows: int
    blobs: list[Blob]
    unfinished: list[Box]
    measured_rows: float | None = None  # since the last frame, if the pictures alone could tell
    steps: tuple[tuple[float, float], ...] = ()  # earlier such travel, in mm: as measured, and as counted


@dataclass(frozen=True)
class Travel:
    """How many rows the belt moved between two frames."""

    likely: float
    doubt: float
    most: float  # certain, from the belt's top speed


class Pieces:
    """The connected pieces of a map whose first cell is at row `top`. Piece 0 is the belt."""

    def __init__(self, occupied: Mask, dust_px: float, top: int = 0) -> None:
        self._occupied, self._top = occupied.view(bool), top
        # Growing by a cell bounds what lies between the samples, and joins things that all but touch.
        count, self.labels, self._stats, _ = cv2.connectedComponentsWithStats(cv2.dilate(occupied, _GROW))
        self.tops, self.heights = self._stats[:, cv2.CC_STAT_TOP], self._stats[:, cv2.CC_STAT_HEIGHT]
        self.is_object = np.bincount(self.labels[self._occupied], minlength=count) > (dust_px / CELL_PX) ** 2
        self._absorb_inner_pieces()

    def _absorb_inner_pieces(self) -> None:
        """A pale tablet's shading passes through the belt's level, which can cut its rim off."""
        objects = np.flatnonzero(self.is_object)
        if not 1 < len(objects) <= MOST_PIECES_COMPARED:
            return
        starts = self._stats[objects, :2]
        ends = starts + self._stats[objects, 2:4]
        holds = ((starts[:, None] <= starts) & (ends[:, None] >= ends)).all(axis=2)
        for outer, inner in objects[np.argwhere(holds)].tolist():
            if outer != inner and self.is_object[outer] and self.is_object[inner]:
                labels = self.labels[self._window(inner)]
                labels[labels == inner] = outer
                self.is_object[inner] = False

    def _window(self, label: int) -> tuple[slice, slice]:
        left, top, width, height = self._stats[label, :4]
        return slice(top, top + height), slice(left, left + width)

    def box(self, label: int) -> Box:
        left, top, width, height = (int(value) * CELL_PX for value in self._stats[label, :4])
        return Box(top, top + height, left, left + width).shifted(self._top)

    def blob(self, label: int, flat: FlatField, look: Look, tablet_px: float | None) -> Blob:
        box = self.box(label)
        last_row = self._top + len(self.labels) * CELL_PX
        is_inside = box.top > 0 and box.bottom < last_row and box.left > 0 and box.right < flat.width
        if not is_inside or max(box.sides) > LONGEST_OBJECT_PX:
            return Blob(box)
        if box.is_heap(tablet_px):  # its picture would take many frames' time
            return Blob(box, fault=Reason.TOUCHING)
        window = self._window(label)
        own = self.labels[window] == label
        pixels = look(Box(box.top - CELL_PX, box.bottom + CELL_PX, box.left - CELL_PX, box.right + CELL_PX))
        if isinstance(pixels, RawPatch):  # the camera is about to reuse its frame
            pixels = replace(pixels, raw=pixels.raw.copy())
        return Blob(box, Footage(pixels, own, own & self._occupied[window], flat.belt_colour))


@dataclass(frozen=True)
class Lanes:
    """Equal lanes between two columns, which may be out of view."""

    count: int
    left: int
    right: int
    is_reversed: bool = False  # lane 0 is on the right

    @property
    def px_per_lane(self) -> float:
        return (self.right - self.left) / self.count

    def holds(self, box: Box) -> bool:
        return self.left <= box.left and box.right <= self.right

    def under(self, box: Box) -> range:
        """What lies beside the lanes blocks the nearest."""
        first, last = (
            min(max(int((column - self.left) / self.px_per_lane), 0), self.count - 1)
            for column in (box.left, box.right - 1)
        )
        if self.is_reversed:
            first, last = self.count - 1 - last, self.count - 1 - first
        return range(first, last + 1)


def isolate(blob: Blob, product: Product, shadow_px: float, dust_px: float) -> Crop | Reason:
    if blob.patch is None:
        return blob.fault
    crop, *others = product.crops(blob.patch, dust_px)
    if others:
        return Reason.TOUCHING
    # Only the line knows its empty belt, so only here can a shadow be held to its reach.
    if isinstance(crop, Crop) and _area_beyond(blob, crop.contour, shadow_px) > dust_px**2:
        return Reason.TOUCHING
    return crop


def _area_beyond(blob: Blob, contour: Contour, reach_px: float) -> int:
    columns, rows = (blob.cells // CELL_PX).T
    outside = np.ones((rows.max() + 2, columns.max() + 2), np.uint8)
    cv2.fillPoly(outside, [np.rint(contour.points / CELL_PX).astype(np.int32)], (0,))
    distances = cv2.distanceTransform(outside, cv2.DIST_L2, 3) * CELL_PX
    return int((distances[rows, columns] > reach_px).sum()) * CELL_PX**2
