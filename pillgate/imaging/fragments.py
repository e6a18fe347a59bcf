"""Finds what lies beside a tablet and is neither belt nor shadow, before the crop paints it over.

Belt, shadow and the tablet's glow change slowly along the rim. On the way out from the rim they never get
abruptly darker, and never change colour abruptly. A fragment breaks one of these rules, whatever its colour.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import cv2
import numpy as np

from pillgate.imaging.background import Background
from pillgate.imaging.crop import Window
from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.imaging.powder import Speck, is_powder
from pillgate.imaging.ring import Ring
from pillgate.imaging.segmentation import Contour
from pillgate.imaging.silhouette.model import Silhouette

DUST_MM = 0.6  # the default of `belt.dust_mm`
DUST_SHARE_OF_TABLET = 0.065  # of the root of its area, for photographs of unknown scale
FRAGMENT_SHARE_OF_DUST = 0.7  # a disc of 0.42 mm by default; grains of powder reach 0.3
LEAST_FRAGMENT_PX = 4
LEAST_CONTRAST, SURE_CONTRAST = 16, 60  # levels; between them, the belt's own texture decides
USUAL_QUANTILE, USUAL_MARGIN = 0.75, 3
SIZING_SHARE = 0.4  # of a mark's contrast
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
RIM_ROWS = 2  # out of focus, it tints these too
LEAST_REACH = 25
MEDIAN_SPACINGS = 9, 5  # they remove what is under 1.1 mm along the rim, and keep all over 2.2 mm
END = sum(MEDIAN_SPACINGS)
SHARP_EDGE = 3  # such an edge is complete within this
SHADOW_RIPPLE = 2  # a shadow's edge follows the bumps of the rim that casts it
NEIGHBOUR_SHADOW = 17

_OUTWARD = np.ones((2 * SHADOW_RIPPLE + 1, 1), np.uint8)
_EDGE = np.ones((2 * SHARP_EDGE + 1, 1), np.uint8)
_NEAR = np.ones((3, 3), np.uint8)
_SUM = np.ones((3, 3), np.float32)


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
        self._smooth = _without_specks(self._samples)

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
        specks, edges = _speck_contrast(samples, smooth), _edge_contrast(smooth)
        if max(specks.max(), edges.max()) <= self._least_contrast:
            return np.zeros_like(specks), np.zeros_like(edges)
        # What goes all round the tablet at one distance is the belt's weave, or the blur of the rim.
        weave = _usual(_strongest_channel(cv2.absdiff(samples, smooth)))
        return (
            _standing_out(specks, weave, self._least_contrast),
            _standing_out(edges, np.maximum(weave, _usual(edges)), self._least_contrast),
        )

    def _deeper_than_shadow(self, background: Background) -> Mask:
        """A long dark sliver against the rim has a shadow's shape."""
        darkest = background.colour * (1 - background.deepest) - DARK_NOISE
        marks: Mask = (cv2.inRange(self._smooth, np.zeros(3), darkest.astype(float)) > 0).view(np.uint8)
        marks[0] = 0
        return marks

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
            centre, radius = cv2.minEnclosingCircle(np.column_stack([ring.x[own], ring.y[own]]))
            yield Speck(
                centre=(centre[0], centre[1]),
                span_px=2 * radius + ring.step_px,
                area=float(areas[label]),
                at_rim=bool(at_rim[label]),
                hugs_rim=bool(own[0][-1] < SHADOW_RIPPLE),
                colours=self._samples[own],
                belt=self._smooth[own].mean(axis=0),
            )


def _without_specks(samples: Picture) -> Picture:
    """Medians of three along the rim. The second removes what two grains, one spacing apart, left."""
    for spacing in MEDIAN_SPACINGS:
        padded = cv2.copyMakeBorder(samples, 0, 0, spacing, spacing, cv2.BORDER_REPLICATE)
        before, after = padded[:, : -2 * spacing], padded[:, 2 * spacing :]
        samples = cv2.min(cv2.max(samples, cv2.min(before, after)), cv2.max(before, after))
    return samples


def _speck_contrast(samples: Picture, smooth: Picture) -> Mask:
    """How much each sample differs from the belt on both sides of it."""
    darkest, lightest = cv2.erode(smooth, _OUTWARD), cv2.dilate(smooth, _OUTWARD)
    lightest[1:] = cv2.dilate(smooth[1:], _OUTWARD)  # a pale rim's blur excuses nothing beyond itself
    return _strongest_channel(cv2.max(cv2.subtract(darkest, samples), cv2.subtract(samples, lightest)))


def _edge_contrast(smooth: Picture) -> Mask:
    """How much the belt darkens, or changes colour, just beyond each sample. This finds long slivers."""
    inner, outer = smooth[:-SHARP_EDGE], smooth[SHARP_EDGE:]
    darkening = cv2.subtract(inner, outer)
    levels = smooth.astype(np.float32) + 1
    sums = cv2.transform(levels, _SUM)
    as_shadow = (levels / sums)[SHARP_EDGE:] * sums[:-SHARP_EDGE]
    change = cv2.max(darkening, cv2.convertScaleAbs(levels[:-SHARP_EDGE] - as_shadow))
    # The first row may show a pale tablet's side wall, so it counts as no lighter than the open belt.
    change[:1] = cv2.subtract(cv2.min(inner[:1], smooth[-1:]), outer[:1])
    return cv2.copyMakeBorder(_strongest_channel(change), 0, SHARP_EDGE, 0, 0, cv2.BORDER_CONSTANT)


def _strongest_channel(contrast: Picture) -> Mask:
    red, green, blue = cv2.split(contrast)
    return cv2.max(cv2.max(red, green), blue)


def _usual(contrast: Mask) -> Mask:
    """The contrast that most of each row stays under."""
    ranked = np.sort(contrast[:, ::4], axis=1, kind="stable")
    usual = ranked[:, int(USUAL_QUANTILE * ranked.shape[1]), None]
    # The line's pictures show the real belt only near the rim, and plain colour beyond.
    usual[RIM_ROWS:] = np.maximum.accumulate(usual[RIM_ROWS:])
    return usual


def _standing_out(contrast: Mask, usual: Mask, least: int) -> Mask:
    stands_out = contrast > np.clip(USUAL_MARGIN * usual.astype(np.int16), least, SURE_CONTRAST)
    # Sized at a share of its own contrast, a bright grain is no larger than a dull one.
    is_core = contrast > cv2.convertScaleAbs(cv2.dilate(contrast, _NEAR), alpha=SIZING_SHARE)
    marks: Mask = (stands_out & is_core).view(np.uint8)
    marks[:, :END] = marks[:, -END:] = 0  # the medians saw only one side of these
    return marks


def _largest_area(marks: Mask, ring: Ring) -> float:
    return float(_pieces(marks, ring)[-1].max()) if cv2.countNonZero(marks) else 0


def _pieces(marks: Mask, ring: Ring) -> tuple[Floats, Floats, Floats, Floats]:
    """The row, column and label of each marked sample, and the area of each label."""
    rows, columns = np.divmod(np.flatnonzero(marks.view(bool)), marks.shape[1])
    labels = cv2.connectedComponents(marks)[1][rows, columns]
    return rows, columns, labels, np.bincount(labels, ring.areas_px(rows, columns))
