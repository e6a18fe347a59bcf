"""Finds what lies on the belt beside a tablet, where its crop paints over and no network looks.

Belt, shadow and the tablet's glow change slowly along the rim. On the way out from the rim they never get
abruptly darker, and never change colour abruptly. A fragment breaks one of these rules, whatever its colour.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from pillgate.imaging.finding import Contour
from pillgate.imaging.pixels import Mask, Picture
from pillgate.imaging.ring import Ring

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


def dust_in_px(mm_per_px: float | None, dust_mm: float = DUST_MM) -> float | None:
    return dust_mm / mm_per_px if mm_per_px else None


def has_fragment(
    picture: Picture, tablet: Contour, neighbours: Sequence[Contour], reach_px: float, dust_px: float
) -> bool:
    """Whether anything but belt, shadow, powder and these neighbours lies within reach of the rim."""
    fragment_px = max(LEAST_FRAGMENT_PX, FRAGMENT_SHARE_OF_DUST * dust_px)
    step = fragment_px / FRAGMENT
    reach_px = max(reach_px, LEAST_REACH * step)
    ring = Ring.round(tablet.points, RIM_BLUR * step, reach_px, step, overlap=2 * END)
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


def _largest_area(marks: Mask, ring: Ring) -> float:
    rows, columns = np.divmod(np.flatnonzero(marks), marks.shape[1])
    if not len(rows):
        return 0
    _, labels = cv2.connectedComponents(marks)
    return float(np.bincount(labels[rows, columns], ring.areas_px(rows, columns)).max())
