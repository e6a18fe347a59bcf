"""Shrinks, blurs and warps pictures as OpenCV does, to within a level, in a fraction of its time.

The CUDA kernel repeats the blur and the warp, with the same rounding.
"""

import math
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from pillgate.imaging.compiled import Bytes1, Bytes2, Bytes3, Indices1, Singles2, helper, kernel
from pillgate.imaging.pixels import Floats, Mask, Picture

BLUR_BITS = 8
CUBIC_TAPS = 4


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


def warped_over(
    picture: Picture, to_picture: Floats, weight: Mask, backdrop: tuple[int, int, int]
) -> Picture:
    """A cubic warp, blended by `weight` out of 255 with a plain colour. The picture's border goes on."""
    words = cv2.cvtColor(picture, cv2.COLOR_RGB2RGBA)
    padded = cv2.copyMakeBorder(words, *(CUBIC_TAPS,) * 4, cv2.BORDER_REPLICATE)
    blended = _warped_over(padded, to_picture, weight, np.array(backdrop, np.uint8))
    return cv2.cvtColor(blended, cv2.COLOR_RGBA2RGB)


@kernel
def _warped_over(padded: Bytes3, to_picture: Singles2, weight: Bytes2, backdrop: Bytes1) -> Picture:
    """In RGBA, where a pixel is one word. A row's taps are fetched first, in pairs, so its sums vectorise."""
    (rows, columns), width = weight.shape, padded.shape[1]
    pixels, blended = padded.reshape(-1).view(np.uint32), np.empty((rows, columns), np.uint32)
    pairs = np.lib.stride_tricks.as_strided(pixels[:2].view(np.uint64), (len(pixels) - 1,), (4,))
    blended[:] = backdrop[0] | backdrop[1] << 8 | backdrop[2] << 16
    firsts, shares = np.empty((2, columns), np.int32), np.empty((2, CUBIC_TAPS, columns), np.float32)
    taps, sums = np.empty((2 * CUBIC_TAPS, columns), np.uint64), np.empty((3, columns), np.float32)
    for row in range(rows):
        start, stop = 0, columns
        while start < stop and not weight[row, start]:
            start += 1
        while start < stop and not weight[row, stop - 1]:
            stop -= 1
        count = stop - start
        for axis in range(2):
            _place_taps(
                to_picture[axis], row, start, padded.shape[1 - axis], firsts[axis, :count], shares[axis]
            )
        for at in range(count):
            corner = firsts[1, at] * width + firsts[0, at]
            for down in range(CUBIC_TAPS):
                for half in range(2):
                    taps[2 * down + half, at] = pairs[np.uint32(corner + down * width + 2 * half)]
        _sum_taps(taps.view(np.uint32), shares, count, sums)
        _blend(sums, weight[row, start:stop], backdrop, blended[row, start:stop])
    return blended.view(np.uint8).reshape(rows, columns, 4)


@helper
def _place_taps(line: Floats, row: int, start: int, size: int, firsts: Floats, shares: Floats) -> None:
    """Along one axis of the padded picture: each pixel's first tap, and the shares of all four."""
    step, origin = line[0], line[1] * np.float32(row) + line[2]
    least, most = np.float32(-2), np.float32(size - 2 * CUBIC_TAPS + 1)
    for at in range(len(firsts)):
        place = step * np.float32(np.int32(start + at)) + origin
        place = min(place, most) if place > least else least  # a NaN too stays within the picture
        whole = np.floor(place)
        firsts[at], past = np.int32(whole) + np.int32(CUBIC_TAPS - 1), place - whole
        shares[0, at], shares[1, at] = _far_share(past), _near_share(past)
        shares[2, at], shares[3, at] = _near_share(np.float32(1) - past), _far_share(np.float32(1) - past)


@helper
def _near_share(distance: Any) -> Any:
    """Keys' cubic (1981), with a = -3/4."""
    return (np.float32(1.25) * distance - np.float32(2.25)) * distance * distance + np.float32(1)


@helper
def _far_share(past_one: Any) -> Any:
    return np.float32(-0.75) * past_one * (past_one - np.float32(1)) * (past_one - np.float32(1))


@helper
def _sum_taps(taps: Floats, shares: Floats, count: int, sums: Floats) -> None:
    sums[:] = 0
    for down in range(CUBIC_TAPS):
        for at in range(count):
            red = green = blue = np.float32(0)
            for across in range(CUBIC_TAPS):
                word, share = taps[2 * down + across // 2, 2 * at + across % 2], shares[0, across, at]
                red += share * _level(word, 0)
                green += share * _level(word, 1)
                blue += share * _level(word, 2)
            sums[0, at] += shares[1, down, at] * red
            sums[1, at] += shares[1, down, at] * green
            sums[2, at] += shares[1, down, at] * blue


@helper
def _blend(sums: Floats, weights: Floats, backdrop: Floats, words: Floats) -> None:
    red, green, blue = np.float32(backdrop[0]), np.float32(backdrop[1]), np.float32(backdrop[2])
    for at in range(len(words)):
        kept = np.float32(weights[at]) * np.float32(1 / 255)
        words[at] = (
            _mixed(sums[0, at], red, kept)
            | _mixed(sums[1, at], green, kept) << 8
            | _mixed(sums[2, at], blue, kept) << 16
        )


@helper
def _level(word: Any, colour: int) -> Any:
    return np.float32(np.int32(word >> np.uint32(8 * colour) & np.uint32(255)))


@helper
def _mixed(level: Any, backdrop: Any, kept: Any) -> Any:
    byte = min(max(np.rint(level), np.float32(0)), np.float32(255))
    return np.int32(np.rint(kept * byte + (np.float32(1) - kept) * backdrop))
