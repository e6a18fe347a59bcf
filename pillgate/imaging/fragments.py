"""Finds what lies beside a tablet and is neither belt nor shadow, before the crop paints it over.

Belt, shadow and the tablet's glow change slowly along the rim. On the way out from the rim they never get
abruptly darker, and never change colour abruptly. A fragment breaks one of these rules, whatever its colour.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import cv2
import numpy as np

from pillgate.imaging.background import Background
from pillgate.imaging.beside.contrast import (
    END,
    RIM_ROWS,
    SHADOW_RIPPLE,
    SHARP_EDGE,
    darker_than,
    edge_contrast,
    speck_contrast,
    standing_out,
    usual_contrast,
    without_specks,
)
from pillgate.imaging.beside.powder import Speck, is_powder
from pillgate.imaging.beside.ring import Ring
from pillgate.imaging.crop import Window
from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.imaging.segmentation import Contour
from pillgate.imaging.silhouette.model import Silhouette

DUST_MM = 0.6  # the default of `belt.dust_mm`
DUST_SHARE_OF_TABLET = 0.065  # of the root of its area, for photographs of unknown scale
FRAGMENT_SHARE_OF_DUST = 0.7  # a disc of 0.42 mm by default; grains of powder reach 0.3
LEAST_FRAGMENT_PX = 4
LEAST_CONTRAST = 16  # levels
CONVEX = 0.97  # a solidity
DARK_NOISE = 5  # levels

# These are shares of the smallest fragment's area.
MOST_GRAINS = 4  # powder that lies together
SUSPECT_SHARE = 0.8  # a faint mark looks smaller in the ring than it is
LEAST_MARK_SHARE = 0.15  # against the rim
UNSEEN_GAIN = 1.3  # part of what lies against the rim is nearer than the ring

# These lengths are in samples of the ring, which are 0.12 mm apart by default.
FRAGMENT = 3.5
RIM_BLUR = 1.5  # the tablet's own edge spreads this far past its contour
LEAST_REACH = 25
NEIGHBOUR_SHADOW = 17

_EDGE = np.ones((2 * SHARP_EDGE + 1, 1), np.uint8)
_NEAR = np.ones((3, 3), np.uint8)


def dust_in_px(mm_per_px: float | None, dust_mm: float = DUST_MM) -> float | None:
    return dust_mm / mm_per_px if mm_per_px else None


class Surroundings:
    """The belt within reach of a tablet's rim, but for these neighbours."""

    def __init__(
        self,
        picture: Picture,
        tablet: Contour,
        neighbours: Sequence[Contour],
        reach_px: float,
        dust_px: float,
        silhouette: Silhouette | None,
    ) -> None:
        self._is_traced = silhouette is not None
        self._least_contrast = silhouette.fragment_contrast if silhouette else LEAST_CONTRAST
        self._picture, self._tablet, self._neighbours = picture, tablet, neighbours
        self._fragment_px = max(LEAST_FRAGMENT_PX, FRAGMENT_SHARE_OF_DUST * dust_px)
        self._least_area = np.pi / 4 * self._fragment_px**2
        step = self._fragment_px / FRAGMENT
        reach_px = max(reach_px, LEAST_REACH * step)
        # A traced contour runs along the edge, and any other through the last pixels within it.
        first_px = RIM_BLUR * step - (0.5 if silhouette else 0)
        self._ring = Ring.around(tablet.points, first_px, reach_px, step, overlap=2 * END)
        self._samples = self._ring.of(picture)
        self._smooth = without_specks(self._samples)

    def has_large_mark(self) -> bool:
        """The test of recipes with no silhouette, whose contours take in whatever touches the tablet."""
        specks, edges = self._specks_and_edges()
        return self._is_large(specks) or self._is_large(edges, _EDGE)

    def marks_at_rim(self, background: Background) -> list[Window] | None:
        """What the crop must show: too small for a fragment, but no powder. None if there is a fragment."""
        specks, edges = self._specks_and_edges()
        if self._is_large(edges, _EDGE) or self._is_large(self._deeper_than_shadow(background), _NEAR):
            return None
        windows = []
        for speck in self._suspects(specks):
            is_grainy = speck.area < MOST_GRAINS * self._least_area and speck.is_pale
            if is_grainy and is_powder(speck, self._picture, self._tablet, self._fragment_px):
                continue
            if not speck.at_rim:
                if is_grainy or speck.area >= self._least_area:
                    return None
                continue
            is_foreign = background.split(speck.colours[None]).foreign.max() > LEAST_CONTRAST
            if UNSEEN_GAIN * speck.area >= self._least_area and (is_foreign or not speck.hugs_rim):
                return None
            if is_foreign:
                windows.append(Window(speck.centre, speck.span_px / 2 + (RIM_BLUR + 1) * self._ring.step_px))
        return windows

    def _specks_and_edges(self) -> tuple[Mask, Mask]:
        samples, smooth = self._samples, self._smooth
        specks, edges = speck_contrast(samples, smooth, SHADOW_RIPPLE), edge_contrast(smooth)
        has_specks, has_edges = (
            cv2.norm(one, cv2.NORM_INF) > self._least_contrast for one in (specks, edges)
        )
        nothing = np.zeros(specks.shape, np.uint8)
        if not (has_specks or has_edges):
            return nothing, nothing
        # What goes all round the tablet at one distance is the belt's weave, or the blur of the rim.
        weave = usual_contrast(speck_contrast(samples, smooth, 0))
        specks = standing_out(specks, weave, self._least_contrast)
        if not has_edges:
            return specks, nothing
        return specks, standing_out(edges, np.maximum(weave, usual_contrast(edges)), self._least_contrast)

    def _deeper_than_shadow(self, background: Background) -> Mask:
        """A long dark sliver against the rim has a shadow's shape."""
        return darker_than(self._smooth, background.colour * (1 - background.deepest) - DARK_NOISE)

    @cached_property
    def _belt(self) -> Mask:
        """Rays may leave the picture, meet a neighbour, or cross a hollow and enter the tablet again."""
        step = self._ring.step_px
        others = ((other.points, NEIGHBOUR_SHADOW * step) for other in self._neighbours)
        if not self._is_traced:
            return self._ring.on_belt(self._picture.shape, [(self._tablet.points, step / 2), *others])
        belt = self._ring.on_belt(self._picture.shape, list(others))
        if self._tablet.solidity < CONVEX:
            off_tablet = self._ring.on_belt(self._picture.shape, [(self._tablet.points, step / 2)])
            belt[RIM_ROWS:] &= off_tablet[RIM_ROWS:]
        return belt

    def _is_large(self, marks: Mask, clearance: Mask | None = None) -> bool:
        if _largest_area(marks, self._ring) < self._least_area:
            return False
        belt = self._belt if clearance is None else cv2.erode(self._belt, clearance)
        return _largest_area(marks & belt, self._ring) >= self._least_area

    def _suspects(self, specks: Mask) -> Iterator[Speck]:
        """Those that are large, or lie against the rim."""
        if not cv2.countNonZero(specks):
            return
        ring = self._ring
        rows, columns, labels, areas = _pieces(specks & self._belt, ring)
        at_rim = np.bincount(labels[rows == 0], minlength=len(areas)) > 0
        least = np.where(at_rim, LEAST_MARK_SHARE, SUSPECT_SHARE) * self._least_area
        for label in np.flatnonzero(areas >= least):
            own = rows[labels == label], columns[labels == label]
            centre, radius = cv2.minEnclosingCircle(ring.places[:, *own].T)
            yield Speck(
                centre=(centre[0], centre[1]),
                span_px=2 * radius + ring.step_px,
                area=float(areas[label]),
                at_rim=bool(at_rim[label]),
                hugs_rim=bool(own[0][-1] < SHADOW_RIPPLE),
                colours=self._samples[own],
                belt=self._smooth[own].mean(axis=0),
            )


def _largest_area(marks: Mask, ring: Ring) -> float:
    return float(_pieces(marks, ring)[-1].max()) if cv2.countNonZero(marks) else 0


def _pieces(marks: Mask, ring: Ring) -> tuple[Floats, Floats, Floats, Floats]:
    """The row, column and label of each marked sample, and the area of each label."""
    rows, columns = np.divmod(np.flatnonzero(marks.view(bool)), marks.shape[1])
    labels = cv2.connectedComponents(marks)[1][rows, columns]
    return rows, columns, labels, np.bincount(labels, ring.areas_px(rows, columns))
