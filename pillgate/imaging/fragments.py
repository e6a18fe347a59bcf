"""Finds what lies beside a tablet and is neither belt nor shadow, before the crop paints it over.

Belt, shadow and the tablet's glow change slowly along the rim. On the way out from the rim they never get
abruptly darker, and never change colour abruptly. A fragment breaks one of these rules, whatever its colour.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.imaging.segmentation import Contour

STEADY_POINTS = 13  # a ray's direction is averaged over these, so that a rough rim does not scatter the rays

DUST_MM = 0.6  # the default of `belt.dust_mm`
DUST_SHARE_OF_TABLET = 0.065  # of the root of its area, for photographs of unknown scale
FRAGMENT_SHARE_OF_DUST = 0.7  # a disc of 0.42 mm by default; grains of powder reach 0.3
LEAST_FRAGMENT_PX = 4
LEAST_CONTRAST, SURE_CONTRAST = 16, 60  # levels; between them, the belt's own texture decides
USUAL_QUANTILE, USUAL_MARGIN = 0.75, 3
SIZING_SHARE = 0.4  # of a mark's contrast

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


@dataclass(frozen=True)
class _Ring:
    """Samples on rays out from a contour: a row for each distance, and a column for each ray."""

    x: Floats
    y: Floats
    step_px: float

    @classmethod
    def around(cls, contour: Floats, first_px: float, last_px: float, step_px: float, overlap: int) -> Self:
        """It goes on for `overlap` columns past each end, so that nothing is cut in two by the join."""
        contour = contour.astype(np.float32)
        points = contour[:: max(1, round(step_px * len(contour) / cv2.arcLength(contour, True)))]
        rim = _smoothed(points, 3)
        steady = _smoothed(_smoothed(points, STEADY_POINTS), STEADY_POINTS)
        tangent = np.roll(steady, -1, axis=0) - np.roll(steady, 1, axis=0)
        outward = np.sign(cv2.contourArea(contour, oriented=True)) * np.array([1, -1])
        normal = outward * tangent[:, ::-1] / (np.hypot(*tangent.T)[:, None] + 1e-6)

        # Rays fan out round a bend, so they are spaced evenly half way out.
        middle = rim + normal * last_px / 2
        way = np.hypot(*(middle - np.roll(middle, 1, axis=0)).T).cumsum()
        places = np.arange(-overlap, way[-1] / step_px + overlap) * step_px % way[-1]
        way = np.append(0, way)
        x, y, across, down = (
            np.interp(places, way, np.append(values[-1], values)).astype(np.float32)
            for values in (*rim.T, *normal.T)
        )
        distances = np.arange(first_px, last_px + step_px, step_px, dtype=np.float32)[:, None]
        return cls(x + distances * across, y + distances * down, step_px)

    def of(self, picture: Picture) -> Picture:
        """Each sample is the mean of about a step's square. Past the picture, its border is repeated."""
        shrink = round(self.step_px)
        left, top, right, bottom = self._bounds(picture.shape)
        window = cv2.resize(
            picture[top:bottom, left:right], None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA
        )
        x = (self.x - (left + (shrink - 1) / 2)) / shrink
        y = (self.y - (top + (shrink - 1) / 2)) / shrink
        return cv2.remap(window, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def on_belt(self, shape: tuple[int, ...], objects: Sequence[tuple[Floats, float]]) -> Mask:
        """Which samples are in the picture and clear of the objects, each a contour and a margin round it."""
        left, top, right, bottom = self._bounds(shape)
        belt = np.ones((bottom - top, right - left), np.uint8)
        for contour, margin_px in objects:
            corners = [np.rint(contour - (left, top)).astype(np.int32)]
            cv2.fillPoly(belt, corners, (0,))
            cv2.polylines(belt, corners, True, (0,), 1 + round(2 * margin_px))
        return cv2.remap(belt, self.x - left, self.y - top, cv2.INTER_NEAREST, borderValue=(0,))

    def areas_px(self, rows: Floats, columns: Floats) -> Floats:
        """How much of the picture each of these samples stands for."""
        here, before = (rows, columns), (rows, columns - 1)
        areas: Floats = self.step_px * np.hypot(self.x[here] - self.x[before], self.y[here] - self.y[before])
        return areas

    def _bounds(self, shape: tuple[int, ...]) -> tuple[int, int, int, int]:
        spare = 2 * self.step_px
        return (
            max(0, int(self.x.min() - spare)),
            max(0, int(self.y.min() - spare)),
            min(shape[1], int(self.x.max() + spare)),
            min(shape[0], int(self.y.max() + spare)),
        )


def _smoothed(points: Floats, count: int) -> Floats:
    """A running mean round a closed curve."""
    half = count // 2
    wrapped = points.take(np.arange(-half, len(points) + half), axis=0, mode="wrap")
    return cv2.blur(wrapped, (1, count))[half:-half]


def dust_in_px(mm_per_px: float | None, dust_mm: float = DUST_MM) -> float | None:
    return dust_mm / mm_per_px if mm_per_px else None


def has_fragment(
    picture: Picture, tablet: Contour, neighbours: Sequence[Contour], reach_px: float, dust_px: float
) -> bool:
    """Whether anything but belt, shadow, powder and these neighbours lies within reach of the rim."""
    fragment_px = max(LEAST_FRAGMENT_PX, FRAGMENT_SHARE_OF_DUST * dust_px)
    step = fragment_px / FRAGMENT
    reach_px = max(reach_px, LEAST_REACH * step)
    ring = _Ring.around(tablet.points, RIM_BLUR * step, reach_px, step, overlap=2 * END)
    samples = ring.of(picture)
    smooth = _without_specks(samples)
    specks, edges = _speck_contrast(samples, smooth), _edge_contrast(smooth)
    if max(specks.max(), edges.max()) <= LEAST_CONTRAST:
        return False

    # What goes all round the tablet at one distance is the belt's weave, or the blur of the rim.
    weave = _usual(_strongest_channel(cv2.absdiff(samples, smooth)))
    specks = _standing_out(specks, weave)
    edges = _standing_out(edges, np.maximum(weave, _usual(edges)))
    least_area = np.pi / 4 * fragment_px**2
    if max(_largest_area(specks, ring), _largest_area(edges, ring)) < least_area:
        return False

    # Rays may leave the picture, meet a neighbour, or cross a hollow of the tablet and enter it again.
    objects = [(tablet.points, step / 2), *((other.points, NEIGHBOUR_SHADOW * step) for other in neighbours)]
    belt = ring.on_belt(picture.shape, objects)
    specks &= belt
    edges &= cv2.erode(belt, _EDGE)
    return max(_largest_area(specks, ring), _largest_area(edges, ring)) >= least_area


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


def _standing_out(contrast: Mask, usual: Mask) -> Mask:
    stands_out = contrast > np.clip(USUAL_MARGIN * usual.astype(np.int16), LEAST_CONTRAST, SURE_CONTRAST)
    # Sized at a share of its own contrast, a bright grain is no larger than a dull one.
    is_core = contrast > cv2.convertScaleAbs(cv2.dilate(contrast, _NEAR), alpha=SIZING_SHARE)
    marks: Mask = (stands_out & is_core).view(np.uint8)
    marks[:, :END] = marks[:, -END:] = 0  # the medians saw only one side of these
    return marks


def _largest_area(marks: Mask, ring: _Ring) -> float:
    rows, columns = np.divmod(np.flatnonzero(marks), marks.shape[1])
    if not len(rows):
        return 0
    _, labels = cv2.connectedComponents(marks)
    return float(np.bincount(labels[rows, columns], ring.areas_px(rows, columns)).max())
