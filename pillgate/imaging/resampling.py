"""Shrinks and blurs pictures as OpenCV does, to within a level, in a fraction of its time.

The CUDA kernel repeats the blur, with the same rounding.
"""

import math
from functools import lru_cache

import cv2
import numpy as np

from pillgate.imaging.compiled import Bytes2, Indices1, kernel
from pillgate.imaging.pixels import Floats, Picture

BLUR_BITS = 8


def shrunk(picture: Picture, step: int) -> Picture:
    """Each pixel is the mean of a square. A square that the picture fills less than half of is left out."""
    if step == 1:
        return picture
    if step == 2:  # only at halving is OpenCV quick
        return cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    rows, columns = (round(side * (1 / step)) for side in picture.shape[:2])
    return _square_means(picture.reshape(len(picture), 3 * picture.shape[1]), step, rows, columns)


@kernel
def _square_means(picture: Bytes2, step: int, rows: int, columns: int) -> Picture:
    means, sums = np.empty((rows, columns, 3), np.uint8), np.empty(picture.shape[1], np.int32)
    for row in range(rows):
        sums[:] = 0
        height = min(step, len(picture) - row * step)
        for line in range(row * step, row * step + height):
            for at in range(len(sums)):
                sums[at] += picture[line, at]
        for column in range(columns):
            width = min(step, len(sums) // 3 - column * step)
            red = green = blue = 0
            for at in range(np.uint32(column * step), np.uint32(column * step + width)):
                red, green, blue = red + sums[3 * at], green + sums[3 * at + 1], blue + sums[3 * at + 2]
            share = np.float32(1) / np.float32(height * width)
            for colour, total in enumerate((red, green, blue)):
                means[row, column, colour] = np.int32(np.rint(np.float32(total) * share))
    return means


@lru_cache(maxsize=8)
def blur_taps(deviation_px: float) -> Floats:
    """OpenCV blurs bytes in fixed point. Its very weights are read off a bright line."""
    middle = math.ceil(4 * deviation_px) + 1
    line = np.zeros((1, 2 * middle + 1), np.uint8)
    line[0, middle] = 255
    taps = cv2.GaussianBlur(line, (0, 0), deviation_px)[0].astype(np.int32)
    taps[middle] += (1 << BLUR_BITS) - taps.sum()
    trimmed: Floats = np.trim_zeros(taps)
    return trimmed


def blurred(picture: Picture, deviation_px: float) -> Picture:
    taps = blur_taps(round(deviation_px, 6))
    reach = len(taps) // 2
    padded = cv2.copyMakeBorder(picture, reach, reach, reach, reach, cv2.BORDER_REFLECT_101)
    return _filtered(padded.reshape(len(padded), -1), taps).reshape(picture.shape)


@kernel
def _filtered(padded: Bytes2, taps: Indices1) -> Picture:
    """Down and then across, for rows of RGB bytes."""
    rows, width = len(padded) - len(taps) + 1, padded.shape[1] - 3 * (len(taps) - 1)
    filtered = np.empty((rows, width), np.uint8)
    down, across = np.empty(padded.shape[1], np.uint16), np.empty(width, np.uint32)
    for row in range(rows):
        down[:], across[:] = 0, 1 << (2 * BLUR_BITS - 1)
        for tap in range(len(taps)):
            weight = taps[tap]
            for at in range(len(down)):
                down[at] += weight * padded[row + tap, at]
        for tap in range(len(taps)):
            weight, sums = taps[tap], down[3 * tap :]
            for at in range(width):
                across[at] += weight * sums[at]
        for at in range(width):
            filtered[row, at] = across[at] >> (2 * BLUR_BITS)
    return filtered
