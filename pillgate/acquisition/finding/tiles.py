"""The means of tiles of 4 x 4 cells, and of squares of those. Only free cells count."""

from typing import Any

import numpy as np

from pillgate.imaging.compiled import Bytes2, Signed3, Singles2, Singles3, helper, kernel
from pillgate.imaging.pixels import Floats, Mask

TILE = 4  # cells
MOST_LEVELS = 32  # a cell counts for no more


@kernel
def tile_levels(differences: Signed3, free: Bytes2, remainder: Singles2) -> tuple[Floats, Floats]:
    """Each tile's levels less its cells' `remainder`, and the share of it that is free.

    They are whole tiles, from the last row and the first column.
    """
    rows, columns = len(free) // TILE, free.shape[1] // TILE
    tiles, weights = np.empty((rows, 4 * columns), np.float32), np.empty((rows, columns), np.float32)
    left, levels = np.zeros(4 * columns, np.float32), differences.reshape(len(differences), -1)
    for cell in range(TILE * columns):
        for layer in range(4):
            left[cell // TILE * 4 + layer] += remainder[cell, layer] * np.float32(1 / TILE)
    sums, counts = np.empty(4 * TILE * columns, np.int16), np.empty(TILE * columns, np.uint8)
    masks = np.empty(TILE * columns, np.int32)  # a cell's four levels are one word
    for row in range(rows):
        sums[:], counts[:] = 0, 0
        top = len(free) - TILE * (rows - row)
        for line in range(top, top + TILE):
            _add_free(levels[line], free[line], masks, sums, counts)
        for at in range(columns):
            weights[row, at] = weight = _sum_of_tile(counts, TILE * at, 1) * np.float32(1 / TILE**2)
            for layer in range(4):
                level = _sum_of_tile(sums, 4 * TILE * at + layer, 4) * np.float32(1 / TILE**2)
                tiles[row, 4 * at + layer] = level - left[4 * at + layer] * weight
    return tiles.reshape(rows, columns, 4), weights


@helper
def _add_free(levels: Floats, free: Mask, masks: Floats, sums: Floats, counts: Mask) -> None:
    for at in range(len(counts)):
        masks[at] = -1 if free[at] else 0
        counts[at] += free[at] != 0
    kept = masks.view(np.int8)
    for at in range(len(sums)):
        sums[at] += np.int8(min(max(levels[at], np.int8(-MOST_LEVELS)), np.int8(MOST_LEVELS)) & kept[at])


@helper
def _sum_of_tile(values: Floats, first: int, step: int) -> Any:
    return np.float32(
        values[first] + values[first + step] + values[first + 2 * step] + values[first + 3 * step]
    )


@kernel
def grey_and_tints(tiles: Singles3, weights: Singles2) -> Floats:
    """As planes, with the weights last. A belt's texture is mostly grey, so tints show best apart."""
    levels, shares = tiles.reshape(-1), weights.reshape(-1)
    planes = np.empty((4, len(shares)), np.float32)
    for at in range(len(shares)):
        red, green, blue, grey = levels[4 * at], levels[4 * at + 1], levels[4 * at + 2], levels[4 * at + 3]
        planes[0, at], planes[1, at], planes[2, at], planes[3, at] = (
            grey,
            red - green,
            blue - green,
            shares[at],
        )
    return planes.reshape(4, len(weights), weights.shape[1])


@kernel
def square_means(planes: Singles3, side: int) -> Floats:
    """Of the square round each tile. Past a plane's edge, all is 0."""
    count, rows, columns = planes.shape
    # With margins of zeros and its rows end to end, a plane's neighbours are one shift away.
    width, reach = columns + side - 1, side // 2
    padded = np.zeros((rows + side) * width, np.float32)
    down, across = np.empty(rows * width + side, np.float32), np.empty(rows * width, np.float32)
    means, share = np.empty(planes.shape, np.float32), np.float32(1 / side**2)
    for plane in range(count):
        for row in range(rows):
            line = padded[(row + reach) * width + reach :]
            for at in range(columns):
                line[at] = planes[plane, row, at]
        _add_shifted(padded, width, side, down)
        _add_shifted(down, 1, side, across)
        for row in range(rows):
            line = across[row * width :]
            for at in range(columns):
                means[plane, row, at] = line[at] * share
    return means


@helper
def _add_shifted(values: Floats, step: int, count: int, sums: Floats) -> None:
    sums[:] = 0
    for shift in range(count):
        shifted = values[shift * step :]
        for at in range(len(sums)):
            sums[at] += shifted[at]


@kernel
def sizes_of(small: Singles3, large: Singles3) -> tuple[Floats, Mask]:
    """From two `square_means`: grey and both tints in each, without signs, and where both are half free.

    They are scaled so that the mottle is as strong beside a tablet as on open belt.
    """
    _, rows, columns = small.shape
    sizes, is_open = np.empty((6, rows * columns), np.float32), np.ones(rows * columns, np.bool_)
    for square in range(2):
        means = (large if square else small).reshape(4, -1)
        for at in range(rows * columns):
            root = np.sqrt(max(means[3, at], np.float32(0.5)))
            is_open[at] &= means[3, at] > np.float32(0.5)
            for plane in range(3):
                sizes[3 * square + plane, at] = abs(means[plane, at]) / root
    return sizes.reshape(6, rows, columns), is_open.reshape(rows, columns)


@kernel
def belt_drift(tiles: Singles3, weights: Singles2, found: Bytes2, over_rows: float) -> Floats:
    """How far to move each column of the belt's model, to follow it over so many rows. No object moves it."""
    rows, columns = weights.shape
    sums, totals = np.zeros((columns, 4), np.float32), np.zeros(columns, np.float32)
    for row in range(rows):
        for at in range(columns):
            if not found[row, at]:
                totals[at] += weights[row, at]
                for layer in range(4):
                    sums[at, layer] += tiles[row, at, layer]
    for layer in range(4):
        level = seen = 0.0
        for at in range(columns):
            level, seen = level + sums[at, layer], seen + totals[at]
        for at in range(columns):
            # What a dense stream covers is taken to change like the rest.
            unseen = (rows - totals[at]) * (level / max(1, seen))
            sums[at, layer] = (sums[at, layer] + unseen) / max(over_rows, 2 * rows)
    return sums
