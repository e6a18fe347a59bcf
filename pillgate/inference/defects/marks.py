"""Finds the pixels of a crop that no good tablet explains. An anomaly map only says where to look."""

from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.inference.defects.appearance import Appearance, Levelled, Window, detail_of, widely
from pillgate.inference.defects.defect import grown

MOST_MARKS = 5
HOT_SHARE = 0.6  # from a map's median to its peak, which may be too low to leave an area above the threshold
LESSER_SHARE = 0.25  # of the map's peak; a strong defect warms the whole map
MARGIN_PX = 16
LEAST_EXCESS, NOISE_MARGIN = 5.0, 2.5  # in levels; and over the median excess
BRIDGE_PX = 3  # the pieces of one mark lie within twice this of each other
EDGE_SHARE = 0.5  # of its contrast: where a blurred edge truly lies
FAINT_SHARE = 0.2  # of its contrast; less is no part of it
PLAIN_MARGIN = 2  # over the noise
LEAST_PIECE_SHARE = 0.12  # of the weight of a mark's heaviest piece
LEAST_MARK_SHARE = 0.3  # of the weight of the heaviest mark, for another that shares its hot area
WARMTH_POWER = 4  # so that the map, and not its size, says which mark is the worst
BARE_SHARE, LEAST_BARE_PX = 0.3, 200  # of the usual detail; and the area that has no more
CHROMA_WEIGHT = 1.5
_SQUARES = np.array([[1, CHROMA_WEIGHT**2, CHROMA_WEIGHT**2]], np.float32)
_NEIGHBOURS = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Mismatch:
    """A window of a crop, beside what it should show."""

    window: Window
    seen: Picture
    expected: Picture
    difference: Floats
    excess: Floats  # the difference that a shift of one pixel does not explain
    noise: float  # an excess up to this is ordinary


@dataclass(frozen=True)
class Blemish:
    """One mark on a crop."""

    mismatch: Mismatch
    mask: Mask  # of the window
    weight: float  # its area times its contrast, and more for a colour that the product never has
    anomaly: float  # the map's peak on it
    is_located: bool = True  # if not, no pixel stands out, and the mask is the map's hottest area

    @property
    def corner(self) -> tuple[int, int]:
        """Of its window in the crop, as (x, y)."""
        rows, columns = self.mismatch.window
        return columns.start, rows.start

    def in_crop(self, shape: tuple[int, ...]) -> Mask:
        mask = np.zeros(shape[:2], np.uint8)
        mask[self.mismatch.window] = self.mask
        return mask


def at_full_size(anomaly_map: Floats, shape: tuple[int, ...]) -> Floats:
    positive = np.nan_to_num(anomaly_map.astype(np.float32), posinf=0).clip(1e-3)
    return cv2.resize(positive, (shape[1], shape[0]))


def hottest(anomaly: Floats) -> Mask:
    return np.asarray(anomaly >= _hot_level(anomaly), np.uint8)


def _hot_level(anomaly: Floats) -> float:
    floor = float(np.median(anomaly[::4, ::4]))
    return min(floor + HOT_SHARE * (float(anomaly.max()) - floor), 0.99 * float(anomaly.max()))


def find_marks(
    appearance: Appearance, crop: Levelled, anomaly_map: Floats | None, without: int | None = None
) -> list[Blemish]:
    """Worst first. With a map there is always one; with none, the heaviest may be an ordinary speckle."""
    if anomaly_map is None:
        mismatch = compare(appearance, crop, appearance.whole, without)
        return _marks_in(appearance, mismatch, np.ones(appearance.shape, np.float32), 0)

    anomaly = at_full_size(anomaly_map, appearance.shape)
    peak = float(anomaly.max())
    level = min(max(1, LESSER_SHARE * peak), _hot_level(anomaly))
    window = _round((anomaly >= level).astype(np.uint8), MARGIN_PX)
    mismatch = compare(appearance, crop, window, without)
    marks = _marks_in(appearance, mismatch, anomaly[window], level)
    if marks and _runs_out(marks[0], appearance.shape):  # as a hair does, of which the map shows a part
        window = _round(marks[0].in_crop(appearance.shape) | (anomaly >= level), 4 * MARGIN_PX)
        mismatch = compare(appearance, crop, window, without)
        marks = _marks_in(appearance, mismatch, anomaly[window], level)
    if bare := _bare_place(appearance, mismatch, anomaly[window], level):
        beside = [mark for mark in marks if not (mark.mask & grown(bare.mask, BRIDGE_PX)).any()]
        marks = sorted([bare, *beside], key=lambda mark: -mark.anomaly)
    return marks or [Blemish(mismatch, hottest(anomaly)[window], 0, peak, is_located=False)]


def _round(mask: Mask, margin: int) -> Window:
    left, top, width, height = cv2.boundingRect(mask)
    rows, columns = mask.shape
    return (
        slice(max(0, top - margin), min(rows, top + height + margin)),
        slice(max(0, left - margin), min(columns, left + width + margin)),
    )


def _runs_out(mark: Blemish, shape: tuple[int, int]) -> bool:
    return any(
        (near.start == 0 and window.start > 0)
        or (near.stop == window.stop - window.start and window.stop < side)
        for near, window, side in zip(_round(mark.mask, BRIDGE_PX), mark.mismatch.window, shape, strict=True)
    )


def compare(appearance: Appearance, crop: Levelled, window: Window, without: int | None) -> Mismatch:
    seen, (expected, likest) = crop.lab[window], appearance.expected(crop, window, without)
    above = cv2.subtract(seen, cv2.dilate(cv2.max(expected, likest), _NEIGHBOURS))
    below = cv2.subtract(cv2.erode(cv2.min(expected, likest), _NEIGHBOURS), seen)
    difference = _length(cv2.absdiff(seen, expected))
    excess = cv2.GaussianBlur(_length(cv2.max(above, below)), (3, 3), 0.6)
    on_tablet = np.sort(excess[::3, ::3][appearance.depth[window][::3, ::3] > 0])
    usual = float(on_tablet[len(on_tablet) // 2]) if len(on_tablet) else 0
    return Mismatch(window, seen, expected, difference, excess, LEAST_EXCESS + NOISE_MARGIN * usual)


def _length(colours: Picture) -> Floats:
    return cv2.sqrt(cv2.transform(cv2.multiply(colours, colours, dtype=cv2.CV_32F), _SQUARES))


def _marks_in(appearance: Appearance, mismatch: Mismatch, anomaly: Floats, level: float) -> list[Blemish]:
    """The heaviest group of unexplained pixels in each hot area, and those that come near its weight."""
    odd = mismatch.excess > mismatch.noise
    count, groups = cv2.connectedComponents(grown(odd, BRIDGE_PX))
    _, areas = cv2.connectedComponents(grown(anomaly >= level, BRIDGE_PX))
    places = np.nonzero(odd)
    group_of, area_of, warmth = groups[places], areas[places], anomaly[places]
    weights = (mismatch.excess[places] - mismatch.noise / 2) * (
        1 + 2 * appearance.strangeness(mismatch.seen[places])
    )
    warm = weights * (warmth / max(float(anomaly.max()), 1e-6)) ** WARMTH_POWER

    chosen: dict[int, float] = {}
    for area in np.unique(area_of[area_of > 0]):
        totals = np.bincount(group_of, warm * (area_of == area), count)
        for group in np.flatnonzero(totals >= LEAST_MARK_SHARE * totals.max()).tolist():
            chosen[group] = chosen.get(group, 0) + totals[group]
    marks = []
    for group in sorted(chosen, key=chosen.__getitem__, reverse=True)[:MOST_MARKS]:
        own = group_of == group
        mask = _tight(mismatch, (places[0][own], places[1][own]), warm[own])
        marks.append(Blemish(mismatch, mask, float(weights[own].sum()), float(warmth[own].max())))
    return marks


def _bare_place(appearance: Appearance, mismatch: Mismatch, anomaly: Floats, level: float) -> Blemish | None:
    """Where print should be and none is. Tiles miss most of that, as they match the coat beside the print."""
    printed = appearance.printed[mismatch.window] & (anomaly >= level)
    if np.count_nonzero(printed) < LEAST_BARE_PX:
        return None
    usual, seen = (widely(one) for one in (appearance.detail[mismatch.window], detail_of(mismatch.seen)))
    bare = (printed & (seen < BARE_SHARE * usual)).astype(np.uint8)
    if np.count_nonzero(bare) < LEAST_BARE_PX:
        return None
    return Blemish(mismatch, bare, float(usual[bare > 0].sum()), float(anomaly[bare > 0].max()))


def _tight(mismatch: Mismatch, places: tuple[Floats, Floats], weights: Floats) -> Mask:
    """Cut at half the mark's contrast, without the light pieces that have come along with it."""
    order = np.argsort(mismatch.difference[places])
    shares = weights[order].cumsum()
    contrast = mismatch.difference[places][order[shares.searchsorted(0.75 * shares[-1])]]
    seeds = np.zeros(mismatch.excess.shape, np.uint8)
    seeds[places] = mismatch.excess[places] >= min(FAINT_SHARE * contrast, mismatch.excess[places].max())
    strong = cv2.dilate(seeds, _NEIGHBOURS) & (mismatch.difference >= EDGE_SHARE * contrast)
    # A crack's tail is fainter than its gape, and lies farther out than any blur.
    is_plain = np.zeros_like(seeds)
    is_plain[places] = mismatch.excess[places] > max(PLAIN_MARGIN * mismatch.noise, FAINT_SHARE * contrast)
    strong |= grown(is_plain > grown(strong, 3), 3) & is_plain
    count, pieces = cv2.connectedComponents(strong if strong.any() else seeds)
    totals = np.bincount(pieces[places], weights, count)
    totals[0] = -1
    mask: Mask = (totals >= LEAST_PIECE_SHARE * totals.max()).astype(np.uint8)[pieces]
    return mask
