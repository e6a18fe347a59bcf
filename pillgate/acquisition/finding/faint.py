"""Finds objects too faint for any one cell to show, by their mean over some millimetres.

The belt's own mottle limits this. It is measured as the belt goes by, and the thresholds stay just above it.
"""

import math
from collections.abc import Callable
from functools import partial
from statistics import NormalDist

import cv2
import numpy as np

from pillgate.acquisition.finding.cells import MEAN, BeltModel, Differences, grown
from pillgate.acquisition.finding.rims import rim_step
from pillgate.acquisition.finding.tiles import (
    TILE,
    belt_drift,
    grey_and_tints,
    sizes_of,
    square_means,
    tile_levels,
)
from pillgate.acquisition.scene import Scene
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import Floats, Mask

OBJECT_MM = 8
SMALL_MM, LARGE_MM = 2.9, 6.7  # the squares that are averaged; the larger just fits such an object
SHARPENING, SHARPENING_MM = 0.85, 0.9  # the share of a blurred disc that is taken from the disc, and its blur
FILLED = 0.93  # of that square, by that object
FLOORS = 5.0, 3.0  # levels, for each square
DEVIATIONS = 5.5, 4.0  # of the mottle, for each
SURE_DEVIATIONS = 3.2  # an object this far over the threshold is found 99 times in 100
PLAIN_DEVIATIONS = 5.1  # a weaker blotch must also have a rim
PLAIN_SHARE = 0.85  # the mottle is stronger in a plain mean
RIM_DEVIATIONS, RIM_MM = 4.15, (2.8, 5.8)  # how steep that is, and how far from the blotch's middle
LEAST_RIM = 0.4  # of it; a blotch that is more hidden is taken for an object
LEAST_MARGIN = 1.0  # levels, as the belt's model is kept in whole ones
RIM_LEVELS = 2.5  # where a faint object ends

FOLLOW_MM = 250  # of belt, over which a film is followed
STREAK_MM = 120  # a faint thing as long as this is a streak on the belt
STEP_LEVELS, STEP_SHARE = 1.5, 0.85  # so much of the width, changing together, is the light
LEAST_STEP_MM = 30  # across a narrower belt, one object could do that
MEMORY_MM, WARM_UP_MM = 600, 60

_DEVIATIONS, _FLOORS = np.repeat(DEVIATIONS, 3), np.repeat(FLOORS, 3)
RimTest = Callable[[int, int, float], bool]


def _sharpened_disc(tile_mm: float) -> Floats:
    """Weights that favour an object's rim. Mottle has no sharp edges, so it passes them less than a mean."""
    side, fine = 2 * math.ceil((OBJECT_MM / 2 + SHARPENING_MM / 2) / tile_mm) + 1, 8
    steps = (np.arange(side * fine) - (side * fine - 1) / 2) * tile_mm / fine
    inside = (np.hypot(steps, steps[:, None]) < OBJECT_MM / 2).astype(np.float32)
    disc = cv2.resize(inside, (side, side), interpolation=cv2.INTER_AREA)
    blurred = cv2.GaussianBlur(disc, (0, 0), SHARPENING_MM / tile_mm, borderType=cv2.BORDER_CONSTANT)
    weights = disc - SHARPENING * blurred
    scaled: Floats = weights * FILLED / (weights * disc).sum()
    return scaled


class Roughness:
    """The deviation of a filter's response to empty belt, from a running mean of quantiles."""

    def __init__(self, scene: Scene, quantile: float = 0.5) -> None:
        self._quantile, self._deviations = quantile, NormalDist().inv_cdf((1 + quantile) / 2)
        self._memory, self._warm_up = scene.cells(MEMORY_MM), scene.cells(WARM_UP_MM)
        self._rows, self._skipped = 0.0, 0
        self.deviation: Floats = np.zeros(1, np.float32)

    @property
    def is_known(self) -> bool:
        return self._rows >= self._warm_up

    def is_due(self, fresh_rows: int) -> bool:
        """Once it is known, a look at every few windows is enough."""
        self._skipped = 0 if self._skipped >= self._warm_up / 3 else self._skipped + fresh_rows
        return not self.is_known or not self._skipped or fresh_rows >= self._warm_up / 3

    def note(self, sizes: Floats, rows: float) -> None:
        """`sizes` are the responses without their signs, from as much belt as so many rows of cells."""
        if len(sizes):
            self._rows = min(self._rows + rows, max(rows, self._memory))
            rank = int(self._quantile * len(sizes))
            measured = np.partition(sizes, rank, axis=0)[rank] / self._deviations
            self.deviation = self.deviation + (measured - self.deviation) * rows / self._rows


class FaintFinder:
    def __init__(self, scene: Scene, belt: BeltModel) -> None:
        self._scene, self._belt = scene, belt
        self._sides = [scene.cells(mm / TILE) | 1 for mm in (SMALL_MM, LARGE_MM)]
        self._disc = _sharpened_disc(TILE * CELL_PX * scene.mm_per_px)
        self._mottle = Roughness(scene)
        self._streaks: Floats = np.zeros(1)  # how many rows of cells each column of tiles has been faint for

    @property
    def faintest(self) -> float:
        """The contrast, in levels, at which an object of 8 mm is sure to be found."""
        margins = np.maximum(SURE_DEVIATIONS * self._mottle.deviation, LEAST_MARGIN)
        return float((self._thresholds + margins)[3:].max() / FILLED)

    @property
    def knows_belt(self) -> bool:
        return self._mottle.is_known

    @property
    def _is_mottled(self) -> bool:
        return bool(self._mottle.deviation[0] >= RIM_LEVELS / 3)

    @property
    def _thresholds(self) -> Floats:
        """For grey and the two tints in the small square, and then in the large one."""
        wanted = _DEVIATIONS * self._mottle.deviation
        thresholds: Floats = np.maximum(np.minimum(wanted, self._scene.min_contrast), _FLOORS)
        return thresholds

    def find(self, differences: Differences, free: Mask, fresh_rows: int) -> Mask | None:
        """Which cells belong to faint objects, if any do. Only `free` cells count, and the last are new."""
        whole = np.s_[len(free) % TILE :, : free.shape[1] - free.shape[1] % TILE]
        if not free[whole].size:
            return None
        tiles, weights = tile_levels(differences, free, self._belt.remainder)
        fresh = slice(-max(1, fresh_rows // TILE), None)
        step = self._step(tiles[fresh], weights[fresh])
        if step is not None:
            tiles[fresh] -= step * weights[fresh, :, None]

        has_rim = partial(self._has_rim, differences[whole][..., MEAN], free[whole])
        found = self._search(grey_and_tints(tiles, weights), fresh_rows, has_rim)
        oldest = slice(-fresh.start)  # an object among the newest rows may not show yet
        change = belt_drift(
            tiles[oldest], weights[oldest], found[oldest], self._scene.cells(FOLLOW_MM) / TILE
        )
        has_found = cv2.hasNonZero(found)
        if has_found or self._streaks.any():
            change += self._streak(tiles[fresh], weights[fresh], found[fresh])
        if step is not None:  # these rows are looked at again with the next ones
            change += step
            differences[-fresh_rows:] = np.rint(differences[-fresh_rows:] - step).clip(-128, 127)
        self._belt.follow(cv2.resize(change, (4, free.shape[1])))
        if not has_found:
            return None
        cells = np.zeros_like(free)
        cells[whole] = found.repeat(TILE, axis=0).repeat(TILE, axis=1)
        return cells

    def _search(self, planes: Floats, fresh_rows: int, has_rim: RimTest) -> Mask:
        """`planes` are the tiles' grey, their two tints, and their weights."""
        small_means, large_means = (square_means(planes, side) for side in self._sides)
        if is_mottled := self._is_mottled:
            plain_grey = np.abs(large_means[0])
            large_means[0] = cv2.filter2D(planes[0], -1, self._disc, borderType=cv2.BORDER_CONSTANT)
        sizes, is_open = sizes_of(small_means, large_means)
        rows = fresh_rows * np.count_nonzero(is_open) / is_open.size
        if not (was_known := self._mottle.is_known):
            self._mottle.note(sizes[:, is_open].T, rows)

        found: Mask = np.zeros(is_open.shape, np.uint8)
        thresholds = self._thresholds
        if (sizes.max(axis=(1, 2)) > thresholds).any():
            over = sizes > thresholds[:, None, None]
            small, large = over.view(np.uint8).reshape(2, 3, *found.shape).max(axis=1)
            reach = self._sides[1] // 2 + 1
            is_on_it = sizes[:3].max(axis=0) > RIM_LEVELS
            found = grown(small, self._sides[0] // 2) & is_on_it
            if is_mottled:  # that makes its rim ragged, so a square stands in
                strength = sizes[3:].max(axis=0)
                peaks = large & (strength == grown(strength, reach))
                is_open &= grown(peaks, 2 * reach) == 0
                # The disc's weights favour its own size. A wider object shows better in the plain mean.
                clearest = np.maximum(strength, PLAIN_SHARE * grown(plain_grey, reach))
                is_plain = clearest > PLAIN_DEVIATIONS * self._mottle.deviation[3]
                is_plain |= over[4:].any(axis=0)  # it is tinted, and mottle is grey
                for row, column in np.argwhere(peaks & ~is_plain).tolist():
                    peaks[row, column] = has_rim(row, column, np.sign(large_means[0, row, column]))
                found |= grown(peaks, reach)
            else:
                found |= grown(large, reach) & is_on_it
            found &= planes[-1] > 0
            is_open &= grown(found, self._sides[1] // 2) == 0
        if was_known and self._mottle.is_due(fresh_rows):
            self._mottle.note(sizes[:, ::2, ::2][:, is_open[::2, ::2]].T, rows)
        return found

    def _has_rim(self, means: Floats, free: Mask, row: int, column: int, sign: float) -> bool:
        """Of the blotch round a tile. Chance makes a short piece of rim steeper than a whole one."""
        centre = TILE * (column + 0.5) - 0.5, TILE * (row + 0.5) - 0.5
        radii = range(*map(self._scene.cells, RIM_MM))
        step, in_view = rim_step(sign * means, free, centre, radii)
        return in_view < LEAST_RIM or step * math.sqrt(in_view) > RIM_DEVIATIONS * self._mottle.deviation[3]

    def _step(self, tiles: Floats, weights: Floats) -> Floats | None:
        """A sudden change of the whole belt, if there is one."""
        if max(map(abs, cv2.sumElems(tiles))) < STEP_LEVELS * cv2.sumElems(weights)[0]:
            return None
        totals = weights.sum(axis=0)
        is_seen = totals > 0.25 * len(weights)
        if is_seen.sum() * TILE < self._scene.cells(LEAST_STEP_MM):
            return None
        columns = tiles.sum(axis=0)[is_seen] / totals[is_seen, None]
        step: Floats = np.median(columns, axis=0)
        strongest = np.abs(step).argmax()
        # Objects leave belt between them, which has not changed at all.
        has_changed = columns[:, strongest] * np.sign(step[strongest]) > abs(step[strongest]) / 3
        return step if has_changed.mean() > STEP_SHARE else None

    def _streak(self, tiles: Floats, weights: Floats, found: Mask) -> Floats:
        """The levels of the columns that have been faint for so long that they are belt."""
        self._streaks = (self._streaks + len(tiles) * TILE) * (found.mean(axis=0) > 0.8)
        is_streak = self._streaks >= self._scene.cells(STREAK_MM)
        streak: Floats = tiles.sum(axis=0) * (is_streak / weights.sum(axis=0).clip(min=1))[:, None]
        return streak
