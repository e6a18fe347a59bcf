"""What stands out of the unrolled belt round a tablet. Rows run along the rim, and columns away from it.

Lengths are in samples of the ring, which are 0.12 mm apart by default.
"""

from typing import Any

import numpy as np

from pillgate.imaging.compiled import Bytes1, Bytes2, Bytes3, Doubles1, helper, kernel
from pillgate.imaging.pixels import Mask, Picture

SURE_CONTRAST = 60  # levels; below it, the belt's own texture decides
USUAL_QUANTILE, USUAL_MARGIN = 0.75, 3
SIZING_SHARE = 0.4  # of a mark's contrast
RIM_ROWS = 2  # out of focus, the tablet's edge tints these
MEDIAN_SPACINGS = 9, 5  # they remove what is under 1.1 mm along the rim, and keep all over 2.2 mm
END = sum(MEDIAN_SPACINGS)
SHARP_EDGE = 3  # such an edge is complete within this
SHADOW_RIPPLE = 2  # a shadow's edge follows the bumps of the rim that casts it


def without_specks(samples: Picture) -> Picture:
    """Medians of three along the rim. The second removes what two grains, one spacing apart, left."""
    rows = samples.reshape(len(samples), -1)
    for spacing in MEDIAN_SPACINGS:
        rows = _medians(rows, 3 * spacing)
    return rows.reshape(samples.shape)


@kernel
def _medians(rows: Bytes2, apart: int) -> Mask:
    """`apart` is in bytes. The pixel at each end goes on without end."""
    width = rows.shape[1]
    medians, padded = np.empty(rows.shape, np.uint8), np.empty(width + 2 * apart, np.uint8)
    own, after = padded[apart:], padded[2 * apart :]
    for row in range(len(rows)):
        for at in range(apart):
            padded[at], own[width + at] = rows[row, at % 3], rows[row, width - 3 + at % 3]
        for at in range(width):
            own[at] = rows[row, at]
        for at in range(width):
            medians[row, at] = min(max(own[at], min(padded[at], after[at])), max(padded[at], after[at]))
    return medians


@helper
def _excess(one: Any, other: Any) -> Any:
    return np.uint8(max(one, other) - other)


@kernel
def speck_contrast(samples: Bytes3, smooth: Bytes3, ripple: int) -> Mask:
    """How much each sample differs from the belt on both sides of it, and within `ripple` rows."""
    rows, columns, _ = samples.shape
    levels, belt = samples.reshape(rows, -1), smooth.reshape(rows, -1)
    contrast, of_channel = np.empty((rows, columns), np.uint8), np.empty(3 * columns, np.uint8)
    for row in range(rows):
        for at in range(3 * columns):
            darkest = lightest = belt[row, at]
            for step in range(-SHADOW_RIPPLE, SHADOW_RIPPLE + 1):
                other = min(row + min(max(step, -ripple), ripple), rows - 1)
                darkest = min(darkest, belt[max(other, 0), at])
                # A pale rim's blur excuses nothing beyond itself.
                lightest = max(lightest, belt[max(other, min(row, 1)), at])
            of_channel[at] = max(_excess(darkest, levels[row, at]), _excess(levels[row, at], lightest))
        for at in range(columns):
            contrast[row, at] = max(of_channel[3 * at], of_channel[3 * at + 1], of_channel[3 * at + 2])
    return contrast


@kernel
def edge_contrast(smooth: Bytes3) -> Mask:
    """How much the belt darkens, or changes colour, just beyond each sample. This finds long slivers."""
    rows, columns, _ = smooth.shape
    belt, contrast = smooth.reshape(rows, -1), np.zeros((rows, columns), np.uint8)
    for row in range(1, rows - SHARP_EDGE):
        inner, outer = belt[row], belt[row + SHARP_EDGE]
        for at in range(columns):
            as_shadow, change = _light(inner, at) / _light(outer, at), np.float32(0)
            for colour in range(3):
                near, far = _level(inner[3 * at + colour]), _level(outer[3 * at + colour])
                change = max(change, near - far, abs(near - far * as_shadow))
            contrast[row, at] = np.int32(min(np.rint(change), np.float32(255)))
    # The first row may show a pale tablet's side wall, so it counts as no lighter than the open belt.
    for at in range(columns if rows > SHARP_EDGE else 0):
        for byte in range(3 * at, 3 * at + 3):
            darkening = _excess(min(belt[0, byte], belt[rows - 1, byte]), belt[SHARP_EDGE, byte])
            contrast[0, at] = max(contrast[0, at], darkening)
    return contrast


@helper
def _level(byte: Any) -> Any:
    return np.float32(byte) + np.float32(1)  # so that black has a hue


@helper
def _light(row: Any, at: int) -> Any:
    return _level(row[3 * at]) + _level(row[3 * at + 1]) + _level(row[3 * at + 2])


@kernel
def darker_than(smooth: Bytes3, colour: Doubles1) -> Mask:
    """In every channel, and beyond the first row."""
    rows, columns, _ = smooth.shape
    belt, marks = smooth.reshape(rows, -1), np.zeros((rows, columns), np.uint8)
    red, green, blue = (
        np.int16(np.rint(colour[0])),
        np.int16(np.rint(colour[1])),
        np.int16(np.rint(colour[2])),
    )
    for row in range(1, rows):
        for at in range(columns):
            marks[row, at] = (
                (belt[row, 3 * at] <= red)
                & (belt[row, 3 * at + 1] <= green)
                & (belt[row, 3 * at + 2] <= blue)
            )
    return marks


def usual_contrast(contrast: Mask) -> Mask:
    """For each row, the contrast that most of it stays under."""
    ranked = np.sort(contrast[:, ::4], axis=1, kind="stable")
    usual = ranked[:, int(USUAL_QUANTILE * ranked.shape[1])]
    # The line's pictures show the real belt only near the rim, and plain colour beyond.
    usual[RIM_ROWS:] = np.maximum.accumulate(usual[RIM_ROWS:])
    return usual


@kernel
def standing_out(contrast: Bytes2, usual: Bytes1, least: int) -> Mask:
    rows, columns = contrast.shape
    marks = np.zeros((rows, columns), np.uint8)
    for row in range(rows):
        threshold = np.uint8(min(max(USUAL_MARGIN * int(usual[row]), least), SURE_CONTRAST))
        for at in range(END, columns - END):  # the medians saw only one side of the others
            own = peak = contrast[row, at]
            for down in range(-1, 2):
                for across in range(-1, 2):
                    peak = max(peak, contrast[min(max(row + down, 0), rows - 1), at + across])
            # Sized at a share of its own contrast, a bright grain is no larger than a dull one.
            marks[row, at] = (own > threshold) & (np.float32(own) > np.rint(np.float32(SIZING_SHARE) * peak))
    return marks
