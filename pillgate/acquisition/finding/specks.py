"""Tells specks, fibres and slivers from powder and scratches, among the small things that stand out."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from pillgate.acquisition.finding.cells import grown, window_of
from pillgate.acquisition.scene import Scene
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import Mask, Raw, to_bytes

LEAST_SAMPLED = 0.6  # of a speck's area, wherever it falls on the grid
CORE_SHARE = 0.4  # of its own contrast; sized there, a bright grain is no larger than a dull one
SOLID_SHARE = 0.8  # of `belt.dust_mm`: the disc that fits in a speck, and in no chance cluster of grains
CLUSTERING = 20  # times the root of the grains in a cell: how much more area chance clusters then have
FEW_LOOKS, CELLS_PER_LOOK = 64, 150  # more would take too long, so all of them then count as objects
POWDER_MEMORY_MM = 120
SCRATCH_CONTRAST = 50  # a line that stands out more is a fibre
SCRATCH_MM = 0.35  # its mean width
STRAIGHT_CELLS, STRAIGHT_SHARE = 1.5, 0.05  # how far a straight line's cells stray, and more by its length

Read = Callable[[slice, slice], tuple[Raw, Raw]]  # the raw pixels of some cells, and those of the empty belt


class SpeckFinder:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._dust_cells = (scene.dust_px / CELL_PX) ** 2
        self._watched_cells = (scene.watched.stop - scene.watched.start) / CELL_PX
        side = max(1, round(SOLID_SHARE * scene.dust_px))
        rows, columns = np.ogrid[:side, :side]
        self._disc = (np.hypot(rows - (side - 1) / 2, columns - (side - 1) / 2) <= side / 2).view(np.uint8)
        self._rows = 0
        self._grains = 0.0  # in a cell

    @property
    def grains_per_cm2(self) -> float:
        return self._grains * (10 / (CELL_PX * self._scene.mm_per_px)) ** 2

    @property
    def least_cells(self) -> float:
        """A thin or ragged thing must cover more than this. On a clean belt, it is the area of dust."""
        return self._dust_cells * (1 + CLUSTERING * math.sqrt(self._grains))

    def find(self, loose: Mask, doubtful: Mask, contrast: Mask, first_row: int, read: Read) -> Mask:
        """The objects among the `loose` cells that reach `first_row` or beyond.

        Each must be one by its `doubtful` cells alone. The others may be a shadow's.
        """
        found = np.zeros_like(loose)
        if not cv2.hasNonZero(doubtful[first_row:]):
            self._count(0, len(loose) - first_row)
            return found
        count, labels = cv2.connectedComponents(loose, ltype=cv2.CV_32S)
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
        suspects = np.flatnonzero(is_object)
        if len(suspects) <= max(FEW_LOOKS, loose[first_row:].size / CELLS_PER_LOOK):
            order = owners.argsort()
            starts = owners[order].searchsorted(suspects)
            for label, start in zip(suspects.tolist(), starts.tolist(), strict=True):
                own = order[start : start + int(sizes[label])]
                cells = rows[own], columns[own]
                is_large = sizes[label] > self.least_cells and not self._is_scratch(cells, contrast)
                is_object[label] = is_large or self._is_solid(cells, read)
        found.ravel()[places] = is_object[all_owners]
        return found

    def _count(self, grains: int, rows: int) -> None:
        self._rows = min(self._rows + rows, max(rows, self._scene.cells(POWDER_MEMORY_MM)))
        self._grains += (grains / self._watched_cells - self._grains * rows) / max(1, self._rows)

    def _is_scratch(self, cells: tuple[Mask, Mask], contrast: Mask) -> bool:
        if np.median(contrast[cells]) >= SCRATCH_CONTRAST:
            return False
        length, width = extent(np.column_stack(cells))
        # A cell's three samples lie apart, which widens a line by a pixel.
        widest_px = SCRATCH_MM / self._scene.mm_per_px + 1
        return is_straight(length, width) and len(cells[0]) / (length + 1) * CELL_PX <= widest_px

    def _is_solid(self, cells: tuple[Mask, Mask], read: Read) -> bool:
        """Looks at every pixel, since the grid cannot tell two grains from one speck."""
        left, top, width, height = cv2.boundingRect(np.column_stack(cells[::-1]).astype(np.int32))
        window = window_of(np.array([max(0, left - 1), max(0, top - 1), width + 2, height + 2]))
        raw, belt = read(*window)
        contrast = cv2.absdiff(raw, belt)
        if contrast.ndim == 3:
            contrast = contrast.max(axis=2)
        elif self._scene.flat.pixel_format.is_bayer:  # it may differ in one colour only
            contrast = cv2.dilate(contrast, np.ones((2, 2), np.uint8))
        least = cv2.erode(contrast, self._disc, borderValue=(0,))
        needed = to_bytes(CORE_SHARE * cv2.blur(contrast, self._disc.shape))
        return bool((least >= np.maximum(needed, self._scene.min_contrast / 2)).any())


def extent(points: Mask) -> tuple[float, float]:
    """The length and the width of the least rectangle round these points."""
    _, sides, _ = cv2.minAreaRect(points.astype(np.int32))
    return max(sides), min(sides)


def is_straight(length: float, width: float) -> bool:
    return width <= STRAIGHT_CELLS + STRAIGHT_SHARE * length
