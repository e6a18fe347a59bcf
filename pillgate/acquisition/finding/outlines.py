"""Finds a clear object, such as a softgel, by its outline: a faint line that bends, as no scratch does."""

from functools import cache

import cv2
import numpy as np

from pillgate.acquisition.finding.cells import grown
from pillgate.acquisition.finding.faint import Roughness
from pillgate.acquisition.finding.specks import extent, is_straight
from pillgate.acquisition.scene import Scene
from pillgate.imaging.compiled import Bytes2, Indices1, Indices2, Signed2, helper, kernel
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import Floats, Mask

BLUR_CELLS = 9  # what is broader than this is no line
MOST_LEVELS = 9  # a cell counts for no more, so that a grain weighs little
TAPS = 8
FLOOR = 2.25  # levels, along the taps
# Both are times the roughness of the strongest direction, so a weave raises them whichever way it runs.
MARGIN, SURE_MARGIN = 1.92, 1.2
WEAVE_QUANTILE = 0.85  # a weave's threads may cover less than half of it
HEADROOM = 2.5  # deviations of the grain that must fit under `MOST_LEVELS`
EDGE_MM = 0.3
SEEN_SHARE = 0.45  # of its contrast, all round an edge of that width
SHORTEST_MM = 5.5
SCRATCH_MM = 8.0  # no object's end is straight for so long
LOOP_MM, LEAST_ROUNDNESS = 3.0, 0.65  # of its rectangle: an ellipse fills 0.79, and three scratches 0.5
LINE_CELLS = 2  # the taps widen a line by this

# Each direction's taps, by three steps as (down, across) that each double their number.
_DIRECTIONS = [((1, 0), (2, 0), (4, 0)), ((0, 1), (0, 2), (0, 4))] + [
    tuple((down, side * across) for down, across in steps)
    for steps in (((1, 1), (2, 2), (4, 4)), ((0, 1), (1, 2), (2, 4)), ((1, 0), (2, 1), (4, 2)))
    for side in (1, -1)
]


class OutlineFinder:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._grain, self._sums = Roughness(scene), Roughness(scene, WEAVE_QUANTILE)

    @property
    def faintest(self) -> float:
        """The contrast, in levels, at which an edge of `EDGE_MM` is sure to be found."""
        seen = SEEN_SHARE * min(1, EDGE_MM / (CELL_PX * self._scene.mm_per_px))
        sure = self._threshold + max(SURE_MARGIN * self._usual_sum, TAPS)
        return min(sure / TAPS / self._gain, self._scene.min_contrast) / seen

    @property
    def _usual_sum(self) -> float:
        return float(self._sums.deviation[0])

    @property
    def _threshold(self) -> float:
        return max(MARGIN * self._usual_sum, FLOOR * TAPS)

    @property
    def _gain(self) -> float:
        """It shrinks a coarse weave to fit under `MOST_LEVELS`."""
        return MOST_LEVELS / max(MOST_LEVELS, HEADROOM * float(self._grain.deviation[0]))

    def find(self, means: Floats, free: Mask, known: Mask, fresh_rows: int) -> Mask | None:
        """The cells of outlines, if there are any. A line that joins a `known` one goes on with it."""
        if len(means) < 2 * TAPS:
            return None
        detail = _detail(means, free)
        if self._threshold == FLOOR * TAPS and cv2.norm(detail, cv2.NORM_INF) <= FLOOR:
            return None
        sample = np.s_[-fresh_rows::3, ::5]
        is_free = free[sample] > 0
        if is_due := self._grain.is_due(fresh_rows):
            self._grain.note(_sizes(detail[sample][is_free]), fresh_rows)
        if self._gain < 1:
            detail = np.rint(detail * np.float32(self._gain)).astype(np.int8)
        lightest, darkest = _line_sums(detail, _flat_directions(detail.shape[1]))
        if is_due:
            self._sums.note(_sizes(np.maximum(lightest[sample], -darkest[sample])[is_free]), fresh_rows)

        found = None
        threshold = min(round(self._threshold), MOST_LEVELS * TAPS)
        for lines in (lightest > threshold, darkest < -threshold):
            for line in self._long_ones(lines.view(np.uint8)):
                if self._is_outline(line) or known[line[:, 1], line[:, 0]].any():
                    found = np.zeros_like(free) if found is None else found
                    found[line[:, 1], line[:, 0]] = 1
        return None if found is None else grown(found, 1)

    def _long_ones(self, lines: Mask) -> list[Floats]:
        """The (x, y) round the borders of each."""
        if not cv2.hasNonZero(lines):
            return []
        shortest = self._scene.cells(SHORTEST_MM)
        long_enough = _reaching(lines, np.flatnonzero(lines.view(bool)), shortest)
        borders, _ = cv2.findContours(long_enough, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        return [one[:, 0] for one in borders if len(one) > 2 * shortest and extent(one)[0] > shortest]

    def _is_outline(self, line: Floats) -> bool:
        """Whether a bend is left, once the scratches that cross here are rubbed out."""
        length, width = extent(line)
        if is_straight(length, width - LINE_CELLS):
            return False
        if cv2.contourArea(line) > LEAST_ROUNDNESS * length * width and width > self._scene.cells(LOOP_MM):
            return True
        line = line - line.min(axis=0)
        drawn = np.zeros(line.max(axis=0)[::-1] + 1, np.uint8)
        drawn[line[:, 1], line[:, 0]] = 1
        shortest = self._scene.cells(SCRATCH_MM)
        scratches = cv2.HoughLinesP(
            drawn, 1, np.pi / 180, shortest // 2, minLineLength=shortest, maxLineGap=2
        )
        if scratches is None:
            return True
        drawn = grown(drawn, 1)
        cv2.polylines(drawn, list(scratches.reshape(-1, 2, 2)), False, (0,), 3 * LINE_CELLS + 1)
        sizes = map(extent, self._long_ones(drawn))
        return any(not is_straight(length, width - 2 * LINE_CELLS) for length, width in sizes)


@kernel
def _reaching(lines: Bytes2, places: Indices1, cells: int) -> Mask:
    """Those whose box has so long a diagonal. Texture gives hundreds of short ones, too slow to trace.

    `places` are those of all their cells, in the flattened table.
    """
    rows, columns = lines.shape
    kept, is_seen = np.zeros((rows, columns), np.uint8), np.zeros((rows, columns), np.bool_)
    members, flat_seen = np.empty((len(places), 2), np.int32), is_seen.reshape(-1)
    for start in places:
        if not flat_seen[start]:
            count = _flood(lines, is_seen, start // columns, start % columns, members)
            top = bottom = members[0, 0]
            left = right = members[0, 1]
            for at in range(count):
                bottom = max(bottom, members[at, 0])
                left, right = min(left, members[at, 1]), max(right, members[at, 1])
            if (bottom - top) ** 2 + (right - left) ** 2 >= cells**2:
                for at in range(count):
                    kept[members[at, 0], members[at, 1]] = 1
    return kept


@helper
def _flood(lines: Mask, is_seen: Mask, row: int, column: int, members: Floats) -> int:
    """Lists the row and the column of each cell that is joined to this one, and gives their number."""
    is_seen[row, column], members[0, 0], members[0, 1] = True, row, column
    done, count = 0, 1
    while done < count:
        row, column = members[done, 0], members[done, 1]
        done += 1
        for y in range(max(row - 1, 0), min(row + 2, len(lines))):
            for x in range(max(column - 1, 0), min(column + 2, lines.shape[1])):
                if lines[y, x] and not is_seen[y, x]:
                    is_seen[y, x], members[count, 0], members[count, 1] = True, y, x
                    count += 1
    return count


@kernel
def _detail(means: Signed2, free: Bytes2) -> Floats:
    """Each free cell less the free cells round it, so that no line appears where those end."""
    (rows, columns), reach = means.shape, BLUR_CELLS // 2
    detail = np.empty((rows, columns), np.int8)
    # Of each column, over the rows within reach.
    sums, counts = np.zeros(columns + 2 * reach, np.int16), np.zeros(columns + 2 * reach, np.int16)
    for row in range(-reach, rows):
        for other, sign in (row + reach, 1), (row - reach - 1, -1):
            for at in range(columns if 0 <= other < rows else 0):
                sums[at + reach] += sign * free[other, at] * means[other, at]
                counts[at + reach] += sign * free[other, at]
        for at in range(columns if row >= 0 else 0):
            total = count = np.int16(0)
            for step in range(BLUR_CELLS):
                total, count = np.int16(total + sums[at + step]), np.int16(count + counts[at + step])
            level = np.float32(means[row, at]) - np.rint(
                np.float32(total) / np.float32(max(count, np.int16(1)))
            )
            detail[row, at] = np.int32(min(max(level, np.float32(-128)), np.float32(127))) * free[row, at]
    return detail


def _sizes(levels: Floats) -> Floats:
    """Whole numbers have a coarse median, so each is spread over its step."""
    sizes: Floats = np.abs(levels + np.linspace(-0.5, 0.5, len(levels), dtype=np.float32))
    return sizes


@cache
def _flat_directions(width: int) -> Floats:
    """In a flattened table: each direction's three steps, and how far its middle is from its first tap."""
    directions = []
    for steps in _DIRECTIONS:
        offsets = [down * width + across for down, across in steps]
        down, across = (sum(moves) // 2 for moves in zip(*steps, strict=True))
        middle = down * width + across - sum(min(0, offset) for offset in offsets)
        directions.append([*map(abs, offsets), middle])
    return np.array(directions)


@kernel
def _line_sums(detail: Signed2, directions: Indices2) -> tuple[Floats, Floats]:
    """The highest and the lowest sum along any direction through each cell."""
    flat, levels, pairs = detail.reshape(-1), np.empty(detail.size, np.int8), np.empty(detail.size, np.int8)
    lightest, darkest = np.zeros(detail.size, np.int8), np.zeros(detail.size, np.int8)
    for at in range(len(flat)):
        levels[at] = min(max(flat[at], np.int8(-MOST_LEVELS)), np.int8(MOST_LEVELS))
    for direction in range(len(directions)):
        first, second, third, middle = directions[direction]
        beside = levels[first:]
        for at in range(len(beside)):
            pairs[at] = levels[at] + beside[at]
        near, far, farthest = pairs[second:], pairs[third:], pairs[second + third : len(beside)]
        highs, lows = lightest[middle:], darkest[middle:]
        for at in range(min(len(farthest), len(highs))):
            total = np.int8(pairs[at] + near[at] + far[at] + farthest[at])
            highs[at], lows[at] = max(highs[at], total), min(lows[at], total)
    return lightest.reshape(detail.shape), darkest.reshape(detail.shape)
