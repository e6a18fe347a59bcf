"""From a map of marked cells to its objects. Clumps are split, and each object gets its own pixels."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from pillgate.acquisition.blobs import LONGEST_OBJECT_PX, Blob, Box, Footage, Look
from pillgate.acquisition.finding.cells import Differences, grown
from pillgate.acquisition.finding.clumps import Contact, distances_to_cores
from pillgate.acquisition.finding.marker import FAINT, GIVEN, STRONG, Marker
from pillgate.acquisition.scene import Scene
from pillgate.core.verdicts import Reason
from pillgate.imaging.compiled import Bytes2, kernel
from pillgate.imaging.flatfield import CELL_PX, RawPatch
from pillgate.imaging.pixels import Floats, Mask, Picture

MOST_PIECES_COMPARED = 256  # no scanner follows a belt with more
RIM_CELLS = 3  # how far outside its box a piece of an object's rim may lie
LEAST_SOLIDITY = 0.88
CONTACT_SHARE = 0.33  # of a tablet's width: this far from a neck, its core shows
CLUMP_AREA = 1.5  # tablets
MOST_IN_A_CLUMP = 40  # tablets; more is a heap
SURROUND_CELLS = 2  # of real belt in a patch, besides the box's spare cell and the demosaic's


@dataclass(frozen=True, eq=False)
class Piece:
    """Marked cells that all but touch, with one cell all round, which bounds what lies between samples."""

    box: Box
    borders: list[Floats]  # (x, y) in the map's cells

    @classmethod
    def within(cls, borders: list[Floats], top: int) -> "Piece":
        left, row, width, height = cv2.boundingRect(np.concatenate(borders))
        top, left = top + CELL_PX * row, CELL_PX * left
        return cls(Box(top, top + CELL_PX * height, left, left + CELL_PX * width), borders)

    @cached_property
    def area_px(self) -> float:
        return sum(map(cv2.contourArea, self.borders)) * CELL_PX**2

    @property
    def is_hollow(self) -> bool:
        """Then a part of it may have just the belt's shade, and no marks."""
        hull = cv2.convexHull(np.concatenate(self.borders))
        return self.area_px < LEAST_SOLIDITY * cv2.contourArea(hull) * CELL_PX**2


def _borders(mask: Mask, offset: tuple[int, int] = (0, 0)) -> list[Floats]:
    return list(
        cv2.findContours(grown(mask, 1), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=offset)[0]
    )


def _absorbed(pieces: list[Piece], top: int) -> list[Piece]:
    """A pale tablet's shading passes through the belt's level, which can cut its rim off."""
    if not 1 < len(pieces) <= MOST_PIECES_COMPARED:
        return pieces
    edges = np.array([(one.box.top, one.box.left, -one.box.bottom, -one.box.right) for one in pieces])
    holds = (edges[:, None] - RIM_CELLS * CELL_PX <= edges).all(axis=2)
    if np.count_nonzero(holds) == len(pieces):
        return pieces
    borders = {index: piece.borders for index, piece in enumerate(pieces)}
    for outer, inner in np.argwhere(holds).tolist():
        if outer != inner and outer in borders and inner in borders:
            borders[outer] = borders[outer] + borders.pop(inner)
    return [Piece.within(own, top) for own in borders.values()]


class MarkedBelt:
    """Some belt as marked cells, the first of which is at row `top`."""

    def __init__(
        self, scene: Scene, marker: Marker, differences: Differences, marks: Mask, top: int = 0
    ) -> None:
        self._scene, self._marker, self._differences, self._marks = scene, marker, differences, marks
        self.box = Box(top, top + len(marks) * CELL_PX, 0, marks.shape[1] * CELL_PX)
        self._view = Box(top, self.box.bottom, scene.watched.start, scene.watched.stop)

    def pieces(self) -> list[Piece]:
        """Those that have not been given, from the top down."""
        open_cells = self._marks * (self._marks < GIVEN).view(np.uint8)
        if not cv2.hasNonZero(open_cells):
            return []
        found = [Piece.within([border], self.box.top) for border in reversed(_borders(open_cells))]
        return _absorbed(found, self.box.top)

    def split(self, piece: Piece, least_area: float = CLUMP_AREA) -> list[Piece]:
        """Each cell of a clump goes to the nearest tablet, so none is lost."""
        tablet = self._scene.tablet
        if not tablet or not least_area < piece.area_px / tablet.area < MOST_IN_A_CLUMP:
            return [piece]
        box = piece.box.grown(CELL_PX, self.box)
        cells = box.inside(self.box, CELL_PX)
        marks = self._own_marks(piece, box)
        own = (marks > 0).view(np.uint8)
        shadow = marks & STRONG & self._marker.belt.is_shadow(self._differences[cells])
        distances = distances_to_cores(own, shadow, tablet.width / CELL_PX, self._scene.shadow_px / CELL_PX)
        if not distances:
            return [piece]
        owners = np.argmin(distances, axis=0)
        corner = cells[1].start, cells[0].start
        parts = (_borders(own & (owners == owner), corner) for owner in range(len(distances)))
        return [Piece.within(borders, self.box.top) for borders in parts if borders]

    def take(self, piece: Piece) -> None:
        """It is left out from now on."""
        cells = piece.box.inside(self.box, CELL_PX)
        self._marks[cells] |= GIVEN * (self._own_marks(piece, piece.box) > 0).view(np.uint8)

    def blob(self, piece: Piece, look: Look) -> Blob:
        scene, box, view = self._scene, piece.box, self._view
        # Its box has a cell to spare, so one that ends at the edge may go on beyond.
        is_inside = (
            box.top > view.top
            and box.bottom < view.bottom
            and box.left > view.left
            and box.right < view.right
        )
        if not is_inside or max(box.sides) > LONGEST_OBJECT_PX:
            return Blob(box)
        if box.is_heap(scene.tablet_px):  # its picture would take many frames' time
            return Blob(box, fault=Reason.TOUCHING)

        shown = box.grown((SURROUND_CELLS + 1) * CELL_PX, view)
        wide = shown.grown(self._marker.shadow_cells * CELL_PX, self.box)
        marks = self._own_marks(piece, wide)
        others = (self._marks_in(wide) > marks).view(np.uint8)
        close = grown((marks > 0).view(np.uint8), 1)
        may_reach_further = piece.is_hollow or (marks == FAINT).any()
        own = np.ones_like(close) if may_reach_further else grown(close, SURROUND_CELLS)
        contacts: tuple[Contact, ...] = ()
        if others.any():
            touched = others & grown(close, 1)
            # A faint shadow has no marks, and would look like a fragment without its tablet.
            own &= ~grown(others, self._marker.shadow_cells)
            # A neighbour begins up to a cell before its marks. Where it touches, it is cut off by pixels.
            own |= (marks > 0) | close & (~grown(others, 2) | grown(touched, 2))
            necks = (Piece.within([one], wide.top) for one in _borders(touched, (wide.left // CELL_PX, 0)))
            contacts = tuple(self._contact(neck.box, box, shown, look) for neck in necks if scene.tablet)
        inner = shown.grown(-CELL_PX, shown).inside(wide, CELL_PX)
        belt_colour = self._marker.belt.colour_at(box.left, box.right)
        if contacts:  # the cut is known only to a cell
            box = box.grown(CELL_PX, view)
        return Blob(
            box, Footage(_kept(look(shown)), own[inner], marks[inner], belt_colour, contacts=contacts)
        )

    def _contact(self, neck: Box, tablet: Box, shown: Box, look: Look) -> Contact:
        scene = self._scene
        assert scene.tablet
        reach_px = CONTACT_SHARE * scene.tablet.width + scene.shadow_px
        box = neck.grown(CELL_PX * round(reach_px / CELL_PX), replace(self._view, top=0))
        corner = box.top - shown.top, box.left - shown.left
        middle = round(tablet.middle_row) - box.top, (tablet.left + tablet.right) // 2 - box.left
        return Contact(
            _kept(look(box)),
            corner,
            middle,
            scene.tablet.width,
            scene.shadow_px,
            scene.min_contrast,
            scene.dust_px,
        )

    def _marks_in(self, box: Box) -> Mask:
        return self._marks[box.inside(self.box, CELL_PX)]

    def _own_marks(self, piece: Piece, box: Box) -> Mask:
        marks = self._marks_in(box)
        inside = np.zeros(marks.shape, np.uint8)
        corner = -box.left // CELL_PX, (self.box.top - box.top) // CELL_PX
        for border in piece.borders:
            cv2.drawContours(inside, [border], -1, (255,), cv2.FILLED, offset=corner)
        return _open_marks_within(marks, inside, GIVEN)


@kernel
def _open_marks_within(marks: Bytes2, inside: Bytes2, given: int) -> Mask:
    """Those that have not been given, and that are inside together with all their neighbours."""
    rows, columns = marks.shape
    own, is_inside = np.empty((rows, columns), np.uint8), np.empty(columns + 2, np.uint8)
    is_inside[0] = is_inside[-1] = 255
    for row in range(rows):
        above, below = max(row - 1, 0), min(row + 1, rows - 1)
        for at in range(columns):
            is_inside[at + 1] = inside[above, at] & inside[row, at] & inside[below, at]
        for at in range(columns):
            mark = np.uint8(marks[row, at] & is_inside[at] & is_inside[at + 1] & is_inside[at + 2])
            own[row, at] = mark if mark < np.uint8(given) else np.uint8(0)
    return own


def _kept(pixels: RawPatch | Picture) -> RawPatch | Picture:
    """The camera is about to reuse its frame."""
    return replace(pixels, raw=pixels.raw.copy()) if isinstance(pixels, RawPatch) else pixels
