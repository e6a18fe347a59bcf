"""Shrinks, blurs and warps pictures as OpenCV does, to within a level, in a fraction of its time.

The CUDA kernel repeats the blur and the warp, with the same rounding.
"""

import math
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from pillgate.imaging.compiled import Bytes2, Bytes3, Doubles2, Indices1, Singles1, helper, intrinsic, kernel
from pillgate.imaging.pixels import Floats, Picture

BLUR_BITS = 8
TAPS = 4
LANES = 16  # a row of taps is 12 bytes, and a vector takes 16
_READ_PX = 6  # so this many pixels of each row are read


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


@kernel
def warped(picture: Bytes3, to_picture: Doubles2, weight: Bytes2, backdrop: Singles1) -> Picture:
    """Of `weight`'s size, which gives each pixel's share of the picture, out of 255."""
    height, width, colours = picture.shape
    if colours != 3 or not picture.size:
        raise ValueError("This is no RGB picture.")
    rows, columns = weight.shape
    crop = np.empty((rows, 3 * columns), np.uint8)
    taps, corners = np.empty((2, TAPS * columns), np.float32), np.empty((2, columns), np.int32)
    levels = np.zeros((3, columns), np.float32)
    border = np.zeros((TAPS, _READ_PX, 3), np.uint8)
    for row in range(rows):
        _place_taps(to_picture, row, corners, taps)
        for column in range(columns):
            if not weight[row, column]:
                continue
            left, top, at = corners[0, column], corners[1, column], TAPS * column
            x = taps[0, at], taps[0, at + 1], taps[0, at + 2], taps[0, at + 3]
            y = taps[1, at], taps[1, at + 1], taps[1, at + 2], taps[1, at + 3]
            if 0 <= left <= width - _READ_PX and 0 <= top <= height - TAPS:
                red, green, blue = _interpolated(picture, 3 * (top * width + left), 3 * width, x, y)
            else:
                _copy_taps(picture, top, left, border)
                red, green, blue = _interpolated(border, 0, 3 * _READ_PX, x, y)
            levels[0, column], levels[1, column], levels[2, column] = red, green, blue
        for column in range(columns):
            kept = weight[row, column] * np.float32(1 / 255)
            for colour in range(3):
                mixed = kept * _byte(levels[colour, column]) + (np.float32(1) - kept) * backdrop[colour]
                crop[row, 3 * column + colour] = np.int32(np.rint(mixed))
    return crop.reshape(rows, columns, 3)


@helper
def _place_taps(to_picture: Floats, row: int, corners: Floats, taps: Floats) -> None:
    """For each pixel of a row, across and then down: where its first tap is, and the weights of all four."""
    for axis in range(2):
        step = np.float32(to_picture[axis, 0])
        start = np.float32(to_picture[axis, 1] * row + to_picture[axis, 2])
        for column in range(corners.shape[1]):
            place = step * np.float32(np.int32(column)) + start
            weights = _keys(place - np.floor(place))
            for tap in range(TAPS):
                taps[axis, TAPS * column + tap] = weights[tap]
            corners[axis, column] = np.int32(np.floor(place)) - 1


@helper
def _keys(fraction: Any) -> Any:
    """The weights of the four taps, by Keys' cubic (1981) with a = -3/4."""
    rest = np.float32(1) - fraction
    outer = np.float32(-0.75) * fraction * rest
    near = (np.float32(1.25) * fraction - np.float32(2.25)) * fraction * fraction + np.float32(1)
    return outer * rest, near, np.float32(1) - near - outer, outer * fraction


@helper
def _copy_taps(picture: Picture, top: int, left: int, taps: Picture) -> None:
    """Past the picture, its border is repeated."""
    for down in range(TAPS):
        for across in range(TAPS):
            row = min(max(top + down, 0), len(picture) - 1)
            column = min(max(left + across, 0), picture.shape[1] - 1)
            for colour in range(3):
                taps[down, across, colour] = picture[row, column, colour]


@helper
def _byte(level: Any) -> Any:
    return min(max(np.rint(level), np.float32(0)), np.float32(255))


@intrinsic
def _interpolated(_: Any, picture: Any, first: Any, row_bytes: Any, x: Any, y: Any) -> Any:
    """The colour of the 4 x 4 pixels that begin at the byte `first`, with the weights `x` and `y`.

    Each row of taps is one vector. No compiler finds that by itself, and it is several times as fast.
    """
    from llvmlite import ir
    from numba import types

    floats, whole = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)
    fused = ["contract"]

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        array, at, stride, across, down = arguments
        data = context.make_array(signature.args[0])(context, code, array).data

        def lanes(vector: Any, chosen: list[int]) -> Any:
            return code.shuffle_vector(vector, vector, ir.VectorType(whole, LANES)(chosen))

        def spread(four: Any, chosen: list[int]) -> Any:
            vector = floats(None)
            for tap in sorted(set(chosen)):
                vector = code.insert_element(vector, code.extract_value(four, tap), whole(tap))
            return lanes(vector, chosen)

        total = floats(-0.0)  # adding to this changes nothing, so the compiler leaves it out
        for tap in range(TAPS):
            start = code.gep(data, [code.add(at, code.mul(stride, stride.type(tap)))])
            row = code.load(code.bitcast(start, ir.VectorType(ir.IntType(8), LANES).as_pointer()), align=1)
            share = code.fmul(code.uitofp(row, floats), spread(down, [tap] * LANES), flags=fused)
            total = code.fadd(total, share, flags=fused)
        total = code.fmul(total, spread(across, [lane // 3 % TAPS for lane in range(LANES)]))
        for apart in 6, 3:  # four taps become two, and then one
            total = code.fadd(total, lanes(total, [(lane + apart) % LANES for lane in range(LANES)]))
        colour = [code.extract_element(total, whole(lane)) for lane in range(3)]
        return context.make_tuple(code, signature.return_type, colour)

    return types.UniTuple(types.float32, 3)(picture, types.int64, types.int64, x, y), emit
