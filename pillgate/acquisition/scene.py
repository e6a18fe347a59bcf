"""What a calibrated camera looks at: the empty belt, its lanes and rails, and what counts as an object."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pillgate.acquisition.camera import Identity
from pillgate.imaging.flatfield import CELL_PX, FlatField
from pillgate.imaging.pixels import Floats, thumbnail
from pillgate.imaging.product import Geometry

USUAL_MM_PER_PX = 0.06
SHADOW_MM = 1.0  # the default of `belt.shadow_mm`
RAIL_SHARE, LEAST_RAIL_LEVELS = 0.1, 4  # by which a rail differs from the belt at the lanes' edge
RAIL_FOOT_MM = 1.0  # its blur and its shadow
EDGE_CELLS = 8


@dataclass(frozen=True)
class TabletSize:
    """The product's typical size, in pixels."""

    length: float
    width: float
    area: float

    @classmethod
    def of(cls, geometry: Geometry) -> "TabletSize":
        return cls(geometry.length.typical, geometry.width.typical, geometry.area.typical)


@dataclass(frozen=True)
class Scene:
    camera: Identity
    flat: FlatField
    min_contrast: float
    dust_px: float
    mm_per_px: float = USUAL_MM_PER_PX
    shadow_mm: float = SHADOW_MM
    lanes_px: tuple[int, int | None] = 0, None  # the columns where the lanes begin and end
    tablet: TabletSize | None = None  # with it, clumps are split, and the work on other objects is bounded
    gate_px: float = 0  # from the view to the gate
    between_rails: slice | None = None  # if the flat field no longer shows them

    @property
    def tablet_px(self) -> float | None:
        return self.tablet.length if self.tablet else None

    @property
    def shadow_px(self) -> float:
        return self.shadow_mm / self.mm_per_px

    def cells(self, mm: float) -> int:
        return max(1, round(mm / self.mm_per_px / CELL_PX))

    def evened(self) -> "Scene":
        """For rows that have been corrected already."""
        return replace(self, flat=self.flat.evened(), between_rails=self.watched)

    @cached_property
    def watched(self) -> slice:
        """The columns that are searched: the lanes, and the belt beside them as far as a guide rail."""
        if self.between_rails:
            return self.between_rails
        flat = self.flat
        colours = thumbnail(flat.levels, flat.pixel_format, CELL_PX).mean(axis=0)
        lanes = whole_cells(self.lanes_px, flat.width)
        first, last, foot = lanes.start // CELL_PX, lanes.stop // CELL_PX, self.cells(RAIL_FOOT_MM)
        left = first - _cells_to_rail(colours[:first][::-1], colours[first:last][:EDGE_CELLS], foot)
        right = last + _cells_to_rail(colours[last:], colours[first:last][-EDGE_CELLS:], foot)
        return slice(left * CELL_PX, right * CELL_PX)


def whole_cells(lanes_px: tuple[int, int | None], width: int) -> slice:
    """The columns of the view's cells that lie wholly within the lanes. There is always one."""
    left = min(max(lanes_px[0], 0), width - CELL_PX)
    left += -left % CELL_PX
    right = min(lanes_px[1] or width, width)
    return slice(left, max(right - right % CELL_PX, left + CELL_PX))


def _cells_to_rail(outward: Floats, edge: Floats, foot: int) -> int:
    """A rail begins with a step. Light that only falls off towards the side is none."""
    belt = np.concatenate([[np.median(edge, axis=0)] * EDGE_CELLS, outward])[: len(outward)]
    is_rail = (np.abs(outward - belt) > np.maximum(RAIL_SHARE * belt, LEAST_RAIL_LEVELS)).any(axis=1)
    return max(0, int(is_rail.argmax()) - foot) if is_rail.any() else len(outward)
