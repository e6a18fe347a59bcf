"""What a tablet would look like without its defect, pieced together from good ones.

No one good tablet will do: a capsule's halves turn apart, and its print slides. So each tile of the crop is
taken from the good crops, and the shifts of them, that are most like it. Colours are OpenCV's 8-bit CIELAB.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice, product
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pillgate.imaging.pixels import Floats, Mask, Picture

MOST_CROPS = 64
CELLS_A_CROP = 2800  # tiles are first matched on a grid of about so many cells
TILE_CELLS, CONTEXT_CELLS, SHIFT_CELLS = 8, 2, 2
MOST_RIM_SHIFT_CELLS = 0.6  # or a tile would follow the rim into a chip
MATCHES = 3  # their median has no speckle or glint that only one of them has
SHORTLIST = 32  # more than one crop has shifts
MOST_TILE_OFFSET = np.array([8, 4, 4])  # more than this is a stain, and not the light
FEATHER_PX = 1.5  # a crop fades into its backdrop this far beyond the rim
LEAST_PRINT_DETAIL, PRINT_DETAIL_MARGIN = 1.2, 2  # in levels; and over that of the plain coat
PRINT_DEPTH_PX = 12  # nearer the rim, the detail is the rim's
COLOUR_BIN = np.array([8, 4, 4])

Window = tuple[slice, slice]


def to_lab(crop: Picture) -> Picture:
    return cv2.cvtColor(crop, cv2.COLOR_RGB2Lab)


def body_of(crop: Picture) -> Mask:
    """All that is not painted in the backdrop's one colour."""
    shown = cv2.bitwise_not(cv2.inRange(crop, crop[0, 0], crop[0, 0]))
    borders, _ = cv2.findContours(shown, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(np.zeros_like(shown), borders, -1, (1,), cv2.FILLED)


def signed_depth(body: Mask) -> Floats:
    """Each pixel's distance from the rim; negative outside."""
    inside, outside = (cv2.distanceTransform(one, cv2.DIST_L2, 5) for one in (body, 1 - body))
    depth: Floats = inside - outside + 0.5 - body
    return depth


def detail_of(lab: Picture) -> Floats:
    """How much print, embossing or grain there is round each pixel."""
    light = cv2.extractChannel(lab, 0)
    return cv2.blur(cv2.absdiff(light, cv2.medianBlur(light, 15)).astype(np.float32), (9, 9))


def widely(detail: Floats) -> Floats:
    """Averaged over as far as print may slide."""
    return cv2.blur(detail, (17, 17))


class Levelled(NamedTuple):
    lab: Picture  # in the product's usual shade and hue
    cells: Mask  # its lightness, with a border for the tiles' context
    colour_shift: Floats  # how far from those its worse half was, in delta E: of lightness, and of hue


@dataclass(frozen=True)
class _Candidates:
    """For one tile: a row for each good crop at each shift."""

    cells: Mask
    shifts: list[tuple[int, int]]  # in cells, as (down, right)


class Appearance:
    def __init__(self, good: Floats, most_crops: int = MOST_CROPS) -> None:
        good = good[:most_crops]
        self.shape: tuple[int, int] = good.shape[1:3]
        self.cell_px = max(4, round((self.shape[0] * self.shape[1] / CELLS_A_CROP) ** 0.5))
        self.tile_px = TILE_CELLS * self.cell_px
        self._border_cells = CONTEXT_CELLS + SHIFT_CELLS
        body = np.mean([body_of(crop) for crop in good], axis=0) > 0.5
        self.depth: Floats = signed_depth(body.astype(np.uint8)) - FEATHER_PX
        self.backdrop = to_lab(good[0, :1, :1])[0, 0].astype(np.float32)

        core = np.argwhere(self.depth > min(5, self.depth.max() / 2))
        core = core[np.argsort(core[:, 1], kind="stable")][np.linspace(0, len(core) - 1, 400).astype(int)]
        self._samples = core[:, 0], core[:, 1]  # from left to right
        self._usual = np.median([to_lab(crop)[self._samples] for crop in good], axis=0)
        levelled = [self.levelled(crop) for crop in good]
        self.usual_colour_shift: Floats = np.quantile([one.colour_shift for one in levelled], 0.98, axis=0)
        self._labs = np.stack([self._bordered(one.lab) for one in levelled])
        self._cells = np.stack([one.cells for one in levelled])
        self._tiles = sliding_window_view(self._labs[..., 0].copy(), (self.tile_px,) * 2, (1, 2))
        self._candidates: dict[tuple[int, int], _Candidates] = {}

    @property
    def whole(self) -> Window:
        return slice(0, self.shape[0]), slice(0, self.shape[1])

    def levelled(self, crop: Picture) -> Levelled:
        lab = to_lab(crop)
        seen = lab[self._samples].astype(np.float32)
        shifts = np.median((seen - self._usual).reshape(2, -1, 3), axis=1)
        gain = (seen[:, 0] + 16) / (self._usual[:, 0] + 16)
        table = np.arange(256.0)[:, None] - shifts.mean(axis=0)
        table[:, 0] = (np.arange(256) + 16) / np.median(gain) - 16
        even = cv2.LUT(lab, np.rint(table).clip(0, 255).astype(np.uint8)[None])
        cv2.copyTo(lab, cv2.inRange(crop, crop[0, 0], crop[0, 0]), even)
        light = self._bordered(cv2.extractChannel(even, 0))
        cells = cv2.resize(
            light, None, fx=1 / self.cell_px, fy=1 / self.cell_px, interpolation=cv2.INTER_AREA
        )
        lightness, hue = np.abs(shifts[:, 0]) * 100 / 255, np.hypot(*shifts[:, 1:].T)
        return Levelled(even, cells, np.array([lightness.max(), hue.max()]))

    def _bordered(self, image: Floats) -> Floats:
        """To whole tiles, with room all round for their context and shifts."""
        border = self._border_cells * self.cell_px
        below, right = (border + -side % self.tile_px for side in self.shape)
        return cv2.copyMakeBorder(image, border, below, border, right, cv2.BORDER_REPLICATE)

    def expected(self, crop: Levelled, window: Window, without: int | None = None) -> tuple[Picture, Picture]:
        """The median of each tile's matches, and the best alone, which may be the only one with a rare look.

        `without` numbers a good crop to leave out, since this one was made from it.
        """
        side, border = self.tile_px, self._border_cells * self.cell_px
        rows, columns = (range(part.start // side, -(-part.stop // side)) for part in window)
        lab = self._bordered(crop.lab)[border:, border:]
        seen = lab[rows[0] * side : rows.stop * side, columns[0] * side : columns.stop * side]
        matches = np.empty((MATCHES, *seen.shape), np.uint8)
        for row, column in product(rows, columns):
            top, left = (row - rows[0]) * side, (column - columns[0]) * side
            tile = slice(top, top + side), slice(left, left + side)
            for match, (index, y, x) in zip(
                matches, self._matches(crop, seen[tile], row, column, without), strict=True
            ):
                match[tile] = self._labs[index, y : y + side, x : x + side]
        first, second, third = matches
        median = np.maximum(np.minimum(first, second), np.minimum(np.maximum(first, second), third))

        step = self.cell_px
        differences = seen[::step, ::step].astype(np.int16) - median[::step, ::step]
        by_tile = differences.reshape(len(rows), TILE_CELLS, len(columns), TILE_CELLS, 3).swapaxes(1, 2)
        offsets = np.sort(by_tile.reshape(len(rows), len(columns), -1, 3), axis=2)[:, :, TILE_CELLS**2 // 2]
        offsets = offsets.clip(-MOST_TILE_OFFSET, MOST_TILE_OFFSET).astype(np.int16)
        (top, bottom), (left, right) = (
            (part.start % side, part.stop - part.start // side * side) for part in window
        )
        asked = slice(top, bottom), slice(left, right)
        light = offsets.repeat(side, 1).repeat(side, 0)[asked]
        return cv2.add(median[asked], light, dtype=cv2.CV_8U), cv2.add(first[asked], light, dtype=cv2.CV_8U)

    def _matches(
        self, crop: Levelled, tile: Picture, row: int, column: int, without: int | None
    ) -> list[tuple[int, int, int]]:
        """The good crops that are most like this tile, each with the place where it is."""
        candidates = self._candidates_for(row, column)
        context = self._context(crop.cells, row, column, (0, 0))
        best: dict[int, int] = {}  # each crop's best shift
        for candidate in _nearest(context, candidates.cells, SHORTLIST):
            shift, index = divmod(candidate, len(self._cells))
            if index != without:
                best.setdefault(index, shift)

        reach, found = (self.cell_px + 1) // 2, []
        light = np.ascontiguousarray(tile[..., 0])
        for index, shift in islice(cycle(best.items()), MATCHES):
            y, x = (
                (at * TILE_CELLS + self._border_cells + by) * self.cell_px - reach
                for at, by in zip((row, column), candidates.shifts[shift], strict=True)
            )
            near = self._tiles[index, y : y + 2 * reach + 1, x : x + 2 * reach + 1]
            down, right = divmod(_nearest(light, near.reshape(-1, light.size), 1)[0], 2 * reach + 1)
            found.append((index, y + down, x + right))
        return found

    def _context(self, cells: Mask, row: int, column: int, shift: tuple[int, int]) -> Mask:
        top, left = (at * TILE_CELLS + SHIFT_CELLS + by for at, by in zip((row, column), shift, strict=True))
        side = TILE_CELLS + 2 * CONTEXT_CELLS
        return cells[..., top : top + side, left : left + side]

    def _candidates_for(self, row: int, column: int) -> _Candidates:
        if (row, column) not in self._candidates:
            depth = self._context(self._cell_depths, row, column, (0, 0))
            rim = np.abs(depth) < 1
            shifts = [
                (down, right)
                for down, right in product(range(-SHIFT_CELLS, SHIFT_CELLS + 1), repeat=2)
                if np.abs(self._context(self._cell_depths, row, column, (down, right)) - depth)[rim].sum()
                <= MOST_RIM_SHIFT_CELLS * rim.sum()
            ]
            cells = np.stack([self._context(self._cells, row, column, shift) for shift in shifts])
            self._candidates[row, column] = _Candidates(cells.reshape(-1, depth.size), shifts)
        return self._candidates[row, column]

    @cached_property
    def _cell_depths(self) -> Floats:
        size = self._cells.shape[:0:-1]
        return cv2.resize(self._bordered(self.depth), size, interpolation=cv2.INTER_AREA) / self.cell_px

    @cached_property
    def _good(self) -> Floats:
        border = self._border_cells * self.cell_px
        return self._labs[:, border : border + self.shape[0], border : border + self.shape[1]]

    @cached_property
    def detail(self) -> Floats:
        """The usual `detail_of`, which is high where the print is."""
        usual: Floats = np.median([detail_of(lab) for lab in self._good[:16]], axis=0)
        return usual

    @cached_property
    def printed(self) -> Mask:
        """Where nearly every good tablet has print or embossing."""
        least = np.quantile([widely(detail_of(lab)) for lab in self._good[:16]], 0.1, axis=0)
        inner = self.depth > PRINT_DEPTH_PX
        plain = np.quantile(least[inner], 0.25) if inner.any() else 0
        found: Mask = (least > max(LEAST_PRINT_DETAIL, PRINT_DETAIL_MARGIN * plain)) & inner
        return found

    def strangeness(self, colours: Floats) -> Floats:
        """For each colour, from 0 if much of the product has it to 1 if none does."""
        found: Floats = self._strangeness[tuple((colours // COLOUR_BIN).T)]
        return found

    @cached_property
    def _strangeness(self) -> Floats:
        colours = self._good[:, ::2, ::2][:, self.depth[::2, ::2] > 2].reshape(-1, 1, 3)
        counts = cv2.calcHist([colours], [0, 1, 2], None, (256 // COLOUR_BIN).tolist(), [0, 256] * 3)
        table: Floats = 1 - np.log10(1 + 1e5 * counts / len(colours)).clip(0, 3) / 3
        return table


def _nearest(one: Mask, many: Mask, count: int) -> list[int]:
    """By the sum of absolute differences, which a defect sways less than it would their squares."""
    _, rows = cv2.batchDistance(one.reshape(1, -1), many, cv2.CV_32S, normType=cv2.NORM_L1, K=count)
    return list(rows[0].tolist())
