"""Marks the cells that belong to objects. All others are belt, with its texture, powder and scratches."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.acquisition.finding.cells import MEAN, BeltModel, Differences, grown, grown_round
from pillgate.acquisition.finding.faint import LARGE_MM, FaintFinder
from pillgate.acquisition.finding.outlines import OutlineFinder
from pillgate.acquisition.finding.specks import SpeckFinder
from pillgate.acquisition.scene import Scene
from pillgate.imaging.compiled import Signed3, kernel
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import Mask, Raw, to_bytes

# A cell's marks.
STRONG = 1  # it differs from the belt by `min_contrast`
FAINT = 2
SPECK = 4  # strong, and part of something small that is no dust
GIVEN = 8  # its object has been handed on

SOLID_MM = 1.2  # no powder fills a square of this side
PENUMBRA_CELLS = 2
GRAIN_CONTRAST = 48


@dataclass(frozen=True)
class BeltState:
    """How much the belt's texture and dirt could hide."""

    faintest: float  # levels, for an object of 8 mm
    faintest_edge: float  # levels, for a clear one
    grains_per_cm2: float
    is_settled: bool = True  # the first few centimetres give only a rough measure


def lookahead_mm(shadow_mm: float) -> float:
    """Belt is known to be empty only when this much more has been seen."""
    return shadow_mm + SOLID_MM + LARGE_MM


class Marker:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.belt = BeltModel(scene)
        self._specks, self._outlines = SpeckFinder(scene), OutlineFinder(scene)
        self._faint = FaintFinder(scene, self.belt)
        self._solid = np.ones((scene.cells(SOLID_MM) | 1,) * 2, np.uint8)
        self.shadow_cells = scene.cells(scene.shadow_mm) + PENUMBRA_CELLS
        self._levels = to_bytes(scene.flat.levels)
        least = scene.min_contrast
        # The grid's samples break a fine dark hair into dashes. The means of the cells between them join it.
        link = round(max(least, self._specks.deepest_scratch) / 2)
        # Only what is well over `min_contrast` may count as a grain, or an object could hide as powder.
        grain = max(GRAIN_CONTRAST, 2 * least), max(GRAIN_CONTRAST / 2, 1.5 * least)
        self._thresholds = [min(math.ceil(level), 255) for level in (least, link, *grain)]
        self._watched = np.zeros(scene.flat.width // CELL_PX, np.uint8)
        self._watched[scene.watched.start // CELL_PX : scene.watched.stop // CELL_PX] = 1
        # In so many last rows, a shadow may show before its tablet does.
        self.waiting_rows = scene.cells(scene.shadow_mm + SOLID_MM)

    @property
    def state(self) -> BeltState:
        faint = self._faint
        return BeltState(
            faint.faintest, self._outlines.faintest, self._specks.grains_per_cm2, faint.knows_belt
        )

    def shows_object(self, frame: Raw) -> bool:
        return bool(self.mark_frame(frame[: len(frame) - len(frame) % CELL_PX])[1].any())

    def mark_frame(self, frame: Raw) -> tuple[Differences, Mask]:
        differences = self.belt.differences(frame)
        marks = np.zeros(differences.shape[:2], np.uint8)
        self.mark(differences, marks, len(marks), frame.__getitem__, waiting=0)
        return differences, marks

    def mark(
        self,
        differences: Differences,
        marks: Mask,
        fresh_rows: int,
        pixels: Callable[[tuple[slice, slice]], Raw],
        waiting: int,
    ) -> None:
        """Adds to the marks of a window, whose last rows are new. `pixels` gives any part of it, raw.

        The `waiting` last rows are searched only for solid objects, and the rest of their turn comes later.
        """
        contrast, strong, links, grains = _classified(differences, *self._thresholds)
        solid = cv2.erode(strong, self._solid, borderValue=(0,))
        loose = doubtful = strong
        if cv2.hasNonZero(solid):
            solid = strong & grown(solid, len(self._solid) // 2 + 1)
            marks |= solid
            loose = strong - solid
            near_objects = grown_round(solid, self.shadow_cells)
            doubtful = self._without_shadows(loose, differences, near_objects)
            links &= ~near_objects
        rows = len(marks) - waiting
        if rows <= 0:
            return
        fresh_rows = min(fresh_rows, rows)

        def read(down: slice, across: slice) -> tuple[Raw, Raw]:
            top, bottom = down.start * CELL_PX, min(down.stop, len(marks)) * CELL_PX
            columns = slice(across.start * CELL_PX, across.stop * CELL_PX)
            belt = self._levels[np.arange(top, bottom) % len(self._levels), columns]
            return pixels((slice(top, bottom), columns)), belt

        specks = self._specks.find(
            loose[:rows], doubtful[:rows], links[:rows], contrast[:rows], rows - fresh_rows, read
        )
        marks[:rows] |= specks * (STRONG | SPECK)
        self._mark_faint(differences[:rows], marks, grains[:rows], fresh_rows)

    def _without_shadows(self, loose: Mask, differences: Differences, near_objects: Mask) -> Mask:
        """A shadow of about `min_contrast` is ragged, and each rag would be an object beside its tablet."""
        cells = np.flatnonzero((loose & near_objects).view(bool))
        if not len(cells):
            return loose
        rest = loose.copy()
        rest.ravel()[cells] = ~self.belt.is_shadow(differences.reshape(-1, 4).take(cells, axis=0))
        return rest

    def _mark_faint(self, differences: Differences, marks: Mask, grains: Mask, fresh_rows: int) -> None:
        rows = len(differences)
        taken = grains
        if cv2.hasNonZero(marks):
            objects = ((marks == STRONG) | (marks >= GIVEN)).view(np.uint8)
            taken = taken | grown(objects, self.shadow_cells)[:rows]
        marks, free = marks[:rows], self._watched & ~taken
        found = self._faint.find(differences, free, fresh_rows)
        if found is not None:
            # Across the room left for a shadow, so that a capsule's pale half joins its other half.
            bridge = grown(found, self.shadow_cells + 1) & grown(
                (marks == STRONG).view(np.uint8), self.shadow_cells
            )
            marks |= FAINT * ((found | bridge) & (marks == 0))
            free &= ~grown(found, 2)
        means = cv2.extractChannel(differences, MEAN)
        found = self._outlines.find(means, free, marks == FAINT, fresh_rows)
        if found is not None:
            marks |= FAINT * (found & (marks == 0))


@kernel
def _classified(differences: Signed3, strong: int, link: int, grain: int, grain_mean: int) -> Mask:
    """Four planes: each cell's contrast, and whether it is strong, a link or a grain."""
    flat = differences.reshape(-1)
    planes = np.empty((4, len(flat) // 4), np.uint8)
    for at in range(planes.shape[1]):
        red, green, blue = np.int16(flat[4 * at]), np.int16(flat[4 * at + 1]), np.int16(flat[4 * at + 2])
        contrast, mean = np.uint8(max(abs(red), abs(green), abs(blue))), np.int16(flat[4 * at + 3])
        planes[0, at] = contrast
        planes[1, at] = contrast >= np.uint8(strong)
        planes[2, at] = mean <= np.int16(-link)
        planes[3, at] = (contrast >= np.uint8(grain)) | (np.uint8(abs(mean)) >= np.uint8(grain_mean))
    return planes.reshape(4, len(differences), differences.shape[1])
