"""Tells specks, fibres and slivers from powder and scratches, among the small things that stand out."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from pillgate.acquisition.finding.cells import grown, highest
from pillgate.acquisition.scene import Scene
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import Floats, Mask, Raw, thumbnail, to_bytes

LEAST_SAMPLED = 0.6  # of a speck's area, wherever it falls on the grid
CORE_SHARE = 0.4  # of its own contrast; sized there, a bright grain is no larger than a dull one
SOLID_SHARE = 0.8  # of `belt.dust_mm`: the disc that fits in a speck, and in no chance cluster of grains
CLUSTERING = 20  # times the root of the grains in a cell: how much more area chance clusters then have
FEW_LOOKS, CELLS_PER_LOOK = 64, 150  # more would take too long, so all of them then count as objects
POWDER_MEMORY_MM = 120
SCRATCH_CONTRAST = 50  # a line that stands out more is a fibre
SCRATCH_MM = 0.25  # its mean width
SCRATCH_DEPTH = 1 / 3  # of the belt's light; a line that takes more is a dark hair
GREY_SHARE = 0.3  # of a scratch's contrast in one colour, it has this much in every other
SLIVER_AREA = 1.4  # times that of dust, in pixels that touch; chance joins no grains to that
HEAP_MM = 2.6  # the side of a square in which grains are counted
HEAP_AREA, HEAP_CELLS, HEAP_DEVIATIONS = 1.5, 2, 9  # times dust's area; for each grain due; for their chance
STRAIGHT_CELLS, STRAIGHT_SHARE = 1.5, 0.05  # how far a straight line's cells stray, and more by its length

Cells = tuple[Mask, Mask]  # rows and columns
Read = Callable[[slice, slice], tuple[Raw, Raw]]  # the raw pixels of some cells, and those of the empty belt


class SpeckFinder:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._dust_cells = (scene.dust_px / CELL_PX) ** 2
        self._watched_cells = (scene.watched.stop - scene.watched.start) / CELL_PX
        side = max(1, round(SOLID_SHARE * scene.dust_px))
        rows, columns = np.ogrid[:side, :side]
        self._disc = (np.hypot(rows - (side - 1) / 2, columns - (side - 1) / 2) <= side / 2).view(np.uint8)
        self._heap_side = scene.cells(HEAP_MM) | 1
        self.deepest_scratch = round(SCRATCH_DEPTH * scene.flat.belt_colour.max())
        self._rows = 0
        self._grains = 0.0  # in a cell

    @property
    def grains_per_cm2(self) -> float:
        return self._grains * (10 / (CELL_PX * self._scene.mm_per_px)) ** 2

    @property
    def least_cells(self) -> float:
        """A thin or ragged thing must cover more than this. On a clean belt, it is the area of dust."""
        return self._dust_cells * (1 + CLUSTERING * math.sqrt(self._grains))

    @property
    def _heap_cells(self) -> float:
        """More in a square than this are no even powder."""
        due = self._grains * self._heap_side**2
        return HEAP_AREA * self._dust_cells + HEAP_CELLS * due + HEAP_DEVIATIONS * math.sqrt(due)

    def find(
        self, loose: Mask, doubtful: Mask, links: Mask, contrast: Mask, first_row: int, read: Read
    ) -> Mask:
        """The objects among the `loose` cells that reach `first_row` or beyond.

        Each must be one by its `doubtful` cells alone. The others may be a shadow's. `links` only join them.
        """
        found = np.zeros_like(loose)
        if not cv2.hasNonZero(doubtful[first_row:]):
            self._count(0, len(loose) - first_row)
            return found
        count, labels = cv2.connectedComponents(cv2.max(loose, links), ltype=cv2.CV_32S)
        places = np.flatnonzero(loose.view(bool))
        all_owners, is_doubtful = labels.ravel()[places].astype(int), doubtful.ravel()[places] > 0
        rows, columns = np.divmod(places[is_doubtful], loose.shape[1])
        owners = all_owners[is_doubtful]
        is_core = contrast[rows, columns] >= CORE_SHARE * grown(contrast, 1)[rows, columns]
        sizes, cores, fresh = (np.bincount(owners, one, count) for one in (None, is_core, rows >= first_row))
        self._count(int(np.count_nonzero(fresh[sizes <= self._dust_cells])), len(loose) - first_row)

        # A bright grain can outshine part of a dull speck beside it, so size alone earns a look too.
        may_be_speck = (cores >= LEAST_SAMPLED * self._dust_cells) | (sizes > 1.5 * self._dust_cells)
        is_object = may_be_speck & (fresh > 0)
        is_powder = ~may_be_speck
        suspects = np.flatnonzero(is_object)
        if len(suspects) <= max(FEW_LOOKS, loose[first_row:].size / CELLS_PER_LOOK):
            order = owners.argsort()
            starts = owners[order].searchsorted(suspects)
            for label, start in zip(suspects.tolist(), starts.tolist(), strict=True):
                own = order[start : start + int(sizes[label])]
                cells = rows[own], columns[own]
                is_scratch = len(own) > self._dust_cells and self._is_scratch(cells, contrast, read)
                is_object[label] = self._is_speck(cells, read, is_scratch=is_scratch)
                is_powder[label] = not (is_scratch or is_object[label])
        found.ravel()[places] = is_object[all_owners]
        powder = is_core & is_powder[owners]
        heaps = self._heaps((rows[powder], columns[powder]), loose.shape, first_row)
        return found if heaps is None else found | heaps

    def _heaps(self, cells: Cells, shape: tuple[int, ...], first_row: int) -> Mask | None:
        """Where grains lie far closer than on the rest of the belt, with the belt between them."""
        if len(cells[0]) <= self._heap_cells:
            return None
        powder = np.zeros(shape, np.uint8)
        powder[cells] = 1
        square = (self._heap_side,) * 2
        counts = cv2.boxFilter(powder, cv2.CV_16U, square, normalize=False, borderType=cv2.BORDER_CONSTANT)
        counts[: max(0, first_row - self._heap_side // 2)] = 0  # those squares were counted before
        middles = (counts > int(self._heap_cells)).view(np.uint8)
        return grown(middles, self._heap_side // 2) if cv2.hasNonZero(middles) else None

    def _count(self, grains: int, rows: int) -> None:
        self._rows = min(self._rows + rows, max(rows, self._scene.cells(POWDER_MEMORY_MM)))
        self._grains += (grains / self._watched_cells - self._grains * rows) / max(1, self._rows)

    def _is_scratch(self, cells: Cells, contrast: Mask, read: Read) -> bool:
        """A scratch is straight, fine, faint and grey. A line that lacks one of these is a hair or a wire."""
        length, width = extent(np.column_stack(cells))
        # A cell's three samples lie apart, which widens a line by a pixel.
        is_fine = len(cells[0]) / (length + 1) * CELL_PX <= SCRATCH_MM / self._scene.mm_per_px + 1
        if not (is_straight(length, width) and is_fine):
            return False
        levels, rises = np.median(contrast[cells]), self._rises(cells, read)
        most = rises[np.abs(rises).argmax()]
        is_deep = most < 0 and levels > self.deepest_scratch
        is_grey = (rises * most >= GREY_SHARE * most**2).all()
        return bool(levels < SCRATCH_CONTRAST and is_grey and not is_deep)

    def _rises(self, cells: Cells, read: Read) -> Floats:
        """Over the belt beside them, in each colour. From every pixel, as a line may miss one's samples."""
        down, across = window = _window_round(cells, 2)
        raw, belt = (thumbnail(one, self._scene.flat.pixel_format, 2) for one in read(*window))
        line = np.zeros((len(raw) // 2, raw.shape[1] // 2), np.uint8)
        line[cells[0] - down.start, cells[1] - across.start] = 1
        rises = cv2.resize(cv2.subtract(raw, belt, dtype=cv2.CV_32F), line.shape[::-1])
        on, beside = grown(line, 1), grown(line, 2) - grown(line, 1)
        return np.subtract(cv2.mean(rises, on), cv2.mean(rises, beside))[:3]

    def _is_speck(self, cells: Cells, read: Read, *, is_scratch: bool) -> bool:
        """Looks at every pixel if need be, since the grid cannot tell a few grains from a speck or sliver."""
        if len(cells[0]) > self.least_cells and not is_scratch:
            return True
        contrast = cv2.absdiff(*read(*_window_round(cells, 1)))
        if contrast.ndim == 3:
            contrast = highest(contrast)
        elif self._scene.flat.pixel_format.is_bayer:  # it may differ in one colour only
            contrast = cv2.dilate(contrast, np.ones((2, 2), np.uint8))
        least = cv2.erode(contrast, self._disc, borderValue=(0,))
        needed = to_bytes(CORE_SHARE * cv2.blur(contrast, self._disc.shape))
        if (least >= np.maximum(needed, self._scene.min_contrast / 2)).any():
            return True
        return len(cells[0]) > self._dust_cells and not is_scratch and self._is_sliver(contrast)

    def _is_sliver(self, contrast: Mask) -> bool:
        own = contrast >= np.maximum(grown(contrast, 2) // 2, self._scene.min_contrast)
        areas = np.bincount(cv2.connectedComponents(own.view(np.uint8))[1][own])
        return bool((areas > SLIVER_AREA * self._scene.dust_px**2).any())


def _window_round(cells: Cells, margin: int) -> tuple[slice, slice]:
    down, across = (slice(max(0, int(one.min()) - margin), int(one.max()) + 1 + margin) for one in cells)
    return down, across


def extent(points: Mask) -> tuple[float, float]:
    """The length and the width of the least rectangle round these points."""
    _, sides, _ = cv2.minAreaRect(points.astype(np.int32))
    return max(sides), min(sides)


def is_straight(length: float, width: float) -> bool:
    return width <= STRAIGHT_CELLS + STRAIGHT_SHARE * length
