"""The objects that a camera finds, each with its box, its lane and a picture of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from pillgate.acquisition.finding.cells import grown, is_shadow
from pillgate.acquisition.finding.clumps import Contact
from pillgate.acquisition.finding.marker import FAINT, PENUMBRA_CELLS, SPECK, STRONG
from pillgate.core.verdicts import Reason
from pillgate.imaging.compiled import Bytes1, Bytes2, kernel
from pillgate.imaging.crop import CropTransform, RawCrop
from pillgate.imaging.flatfield import CELL_PX, RawPatch
from pillgate.imaging.pixels import Floats, Mask, Picture, plain
from pillgate.imaging.product import Crop, Product
from pillgate.imaging.segmentation import Contour

PATCH_MARGIN_PX = 12
LONGEST_OBJECT_PX = 2048
MOST_SCRAPS = 32  # in a frame, or in LONGEST_OBJECT_PX of a strip; more is a belt covered in fragments
SCRAP_SIDE = 0.6  # tablet lengths; at any angle, a whole tablet's box has a side of 0.7 or more
HEAP_GIRTH = 4  # tablet lengths, of a box's height and width together; two tablets that touch stay under it
FAINT_REACH = 3  # shadows; a faint part is found by a mean, which spreads past its edge
CONTACT_CELLS = 3  # of an anomaly map: how far the trace of a cut spreads in it
_PAD_PX = PATCH_MARGIN_PX - CELL_PX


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

    def grown(self, px: int, within: "Box") -> "Box":
        return Box(
            max(self.top - px, within.top),
            min(self.bottom + px, within.bottom),
            max(self.left - px, within.left),
            min(self.right + px, within.right),
        )

    def inside(self, outer: "Box", step: int = 1) -> tuple[slice, slice]:
        """Its place in a table of `outer` that has an entry every so many pixels."""
        return (
            slice((self.top - outer.top) // step, (self.bottom - outer.top) // step),
            slice((self.left - outer.left) // step, (self.right - outer.left) // step),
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
    """A blob as the camera gave it. Its pixels reach one cell further all round than its tables of cells."""

    pixels: RawPatch | Picture  # stitched windows come developed
    own: Mask  # which cells are this blob, or the belt close by
    marks: Mask  # of its own cells
    belt_colour: Floats
    is_turned: bool = False  # its patch is upside down to these
    is_mirrored: bool = False  # its patch has left and right swapped
    contacts: tuple[Contact, ...] = ()  # if it was split from a clump

    def flipped(self, table: Picture) -> Picture:
        """From the camera's way round to the patch's."""
        if self.is_mirrored:
            return cv2.flip(table, -1 if self.is_turned else 1)
        return cv2.flip(table, 0) if self.is_turned else table


def _developed(pixels: RawPatch | Picture) -> Picture:
    return pixels.developed() if isinstance(pixels, RawPatch) else pixels


@kernel
def _on_plain_belt(seen: Bytes2, keep: Bytes2, colour: Bytes1, cell_px: int, pad_px: int) -> Picture:
    """The cells that are kept, with `pad_px` all round. Rows are given as bytes."""
    rows, width = len(seen) + 2 * pad_px, seen.shape[1] + 6 * pad_px
    patch, belt = np.empty((rows, width), np.uint8), np.empty(width, np.uint8)
    is_kept = np.zeros(seen.shape[1], np.uint8)
    for at in range(width):
        belt[at] = colour[at % 3]
    for row in range(rows):
        for at in range(width):
            patch[row, at] = belt[at]
    for cells in range(len(keep)):
        for cell in range(keep.shape[1]):
            bits = 255 if keep[cells, cell] else 0
            if bits != is_kept[3 * cell_px * cell]:
                is_kept[3 * cell_px * cell : 3 * cell_px * (cell + 1)] = bits
        for row in range(cells * cell_px, (cells + 1) * cell_px):
            line = patch[row + pad_px, 3 * pad_px :]
            for at in range(len(is_kept)):
                line[at] = seen[row, at] & is_kept[at] | belt[at] & ~is_kept[at]
    return patch.reshape(rows, width // 3, 3)


@dataclass(frozen=True)
class Blob:
    """Whatever differs from the empty belt, in one piece. Its picture is developed only when asked for."""

    box: Box
    footage: Footage | None = None
    fault: Reason = Reason.CUT_OFF  # why it has none

    @cached_property
    def patch(self) -> Picture | None:
        """The blob alone on plain belt. Neighbours that it cannot be proved apart from stay in view."""
        if not (footage := self.footage):
            return None
        seen = _developed(footage.pixels)
        # One more cell all round completes the demosaic.
        keep: Mask = grown(
            cv2.copyMakeBorder(footage.own.astype(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT), 1
        )
        borders, _ = cv2.findContours(keep, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(keep, borders, -1, (1,), cv2.FILLED)
        neighbours = self._neighbours if footage.contacts else None
        if footage.contacts and neighbours is None:
            keep[:] = 1
        if seen.shape != (CELL_PX * len(keep), CELL_PX * keep.shape[1], 3):
            raise ValueError("A blob's cells do not cover its pixels.")
        patch = _on_plain_belt(seen.reshape(len(seen), -1), keep, footage.belt_colour, CELL_PX, _PAD_PX)
        if neighbours is not None:
            inner = patch[_PAD_PX:-_PAD_PX, _PAD_PX:-_PAD_PX]
            cv2.copyTo(plain(footage.belt_colour, *neighbours.shape), neighbours, inner)
        return footage.flipped(patch)

    @cached_property
    def _neighbours(self) -> Mask | None:
        """Which of its pixels are those of tablets that touch it. None if that cannot be proved."""
        assert self.footage
        rows, columns = ((cells + 2) * CELL_PX for cells in self.footage.own.shape)
        own, neighbours = Box(0, rows, 0, columns), np.zeros((rows, columns), np.uint8)
        for contact in self.footage.contacts:
            found = contact.neighbours(_developed(contact.pixels), self.footage.belt_colour)
            if found is None:
                return None
            top, left = contact.corner
            place = Box(top, top + len(found), left, left + found.shape[1])
            shared = place.grown(0, within=own)
            neighbours[shared.inside(own)] |= found[shared.inside(place)]
        return neighbours

    @property
    def is_apart(self) -> bool:
        """Whether it is clear of its neighbours, or at most touches them."""
        return not (self.footage and self.footage.contacts) or self._neighbours is not None

    def stands_out_only_at_contacts(self, anomaly_map: Floats, cut: CropTransform) -> bool:
        """Whether it was split from a clump, and its map is within the threshold away from the cuts."""
        if not (self.footage and self.footage.contacts) or self._neighbours is None:
            return False
        padded = cv2.copyMakeBorder(self._neighbours, *(_PAD_PX,) * 4, cv2.BORDER_CONSTANT)
        in_crop = cv2.warpAffine(255 * self.footage.flipped(padded), cut.from_picture, cut.weight.shape[::-1])
        cells = cv2.resize(in_crop, anomaly_map.shape[::-1], interpolation=cv2.INTER_AREA)
        return bool((anomaly_map[grown(cells, CONTACT_CELLS) == 0] <= 1).all())

    @property
    def marks(self) -> Mask:
        """Those of its patch's cells."""
        assert self.footage
        marks = self.footage.flipped(self.footage.marks.astype(np.uint8))
        margins = (PATCH_MARGIN_PX // CELL_PX,) * 4
        return cv2.copyMakeBorder(marks, *margins, cv2.BORDER_CONSTANT)

    def upright(self, *, is_turned: bool, is_mirrored: bool) -> "Blob":
        """Its patch is flipped back. Its box stays where the scanner found it."""
        if not self.footage or not (is_turned or is_mirrored):
            return self
        return replace(self, footage=replace(self.footage, is_turned=is_turned, is_mirrored=is_mirrored))

    def raw_cut(self, cut: CropTransform) -> RawCrop | None:
        """The same crop, to be made from the raw pixels. Those would show a neighbour that touches it."""
        if not self.footage or self.footage.contacts or not isinstance(raw := self.footage.pixels, RawPatch):
            return None
        last_row, last_column = (side + _PAD_PX - 1 for side in raw.raw.shape[:2])
        across = (-1, 0, last_column) if self.footage.is_mirrored else (1, 0, _PAD_PX)
        down = (0, -1, last_row) if self.footage.is_turned else (0, 1, _PAD_PX)
        from_raw = cut.from_picture @ [across, down, (0, 0, 1)]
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
    has_strays: bool = False  # something in view does not move with the belt


@dataclass(frozen=True)
class Travel:
    """How many rows the belt moved between two frames."""

    likely: float
    doubt: float
    most: float  # certain, from the belt's top speed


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

    def of_middle(self, box: Box) -> int:
        middle = (box.left + box.right) // 2
        return self.under(replace(box, left=middle, right=middle + 1))[0]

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
    if not blob.is_apart:
        return Reason.TOUCHING
    crop, *others = product.crops(blob.patch, dust_px)
    # Part of a clump may have been cut wrongly, so its size is no evidence of a defect.
    is_miscut = crop in (Reason.TOO_SMALL, Reason.TOO_LARGE) and blob.footage and blob.footage.contacts
    if others or is_miscut:
        return Reason.TOUCHING
    # Only the line knows its empty belt, so only here can a shadow be held to its reach.
    if isinstance(crop, Crop) and _has_more(blob, crop, shadow_px, dust_px):
        return Reason.TOUCHING
    return crop


def _has_more(blob: Blob, crop: Crop, shadow_px: float, dust_px: float) -> bool:
    """Whether the blob holds anything besides this tablet, its shadow and dust."""
    assert blob.footage
    marks = blob.marks
    distances = _distances_px(crop.contour, marks.shape)
    marks[distances <= shadow_px] = 0
    if not cv2.hasNonZero(marks):
        return False
    marks[(marks == FAINT) & (distances <= FAINT_REACH * shadow_px)] = 0
    penumbra = ((marks & STRONG) > 0) & (distances <= shadow_px + PENUMBRA_CELLS * CELL_PX)
    cells = cv2.resize(crop.picture, marks.shape[::-1], interpolation=cv2.INTER_AREA)
    marks[penumbra & is_shadow(cells, blob.footage.belt_colour)] = 0
    _, _, stats, _ = cv2.connectedComponentsWithStats(marks)
    return bool((marks & SPECK).any() or (stats[1:, cv2.CC_STAT_AREA] * CELL_PX**2 > dust_px**2).any())


def _distances_px(contour: Contour, cells: tuple[int, ...]) -> Floats:
    outside = np.ones(cells, np.uint8)
    cv2.fillPoly(outside, [np.rint(contour.points / CELL_PX).astype(np.int32)], (0,))
    return cv2.distanceTransform(outside, cv2.DIST_L2, 3) * CELL_PX
