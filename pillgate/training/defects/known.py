"""The user's own defective tablets: where each one's defect lies, and that defect on other tablets."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, Mask, Picture, to_bytes
from pillgate.inference.defects.appearance import MOST_CROPS, Appearance, Levelled
from pillgate.inference.defects.defect import grown
from pillgate.inference.defects.marks import compare, find_marks

ORDINARY_CROPS = 40
ORDINARY_REACH_PX = 25  # what is ordinary at one place is so within this square
LEAST_ORDINARY = 2.0  # levels
MOST_GOOD_MARKED = 0.1
LEAST_WEIGHT_SHARE = 0.3  # of the heaviest mark, for another on the same tablet

MOST_SHIFT_PX, SHIFTS_TRIED = 12, 16
MOST_LEVEL_MATCH = 15  # levels; surroundings that differ by more are not the same coat in another light
LEAST_CHANGE = 6  # levels


@dataclass(frozen=True)
class KnownDefect:
    crop: Picture
    mask: Mask  # 1 on the defect. All 0 if nothing stands out, as when only the tablet's colour is wrong

    @property
    def is_located(self) -> bool:
        return bool(self.mask.any())


def locate_known(defective: Sequence[Picture], good: Floats) -> list[KnownDefect]:
    """One for each defective crop. It needs no network: the good crops say what is ordinary at each place."""
    if not len(defective):
        return []
    good = good[np.linspace(0, len(good) - 1, min(len(good), 2 * MOST_CROPS)).astype(int)]
    appearance = Appearance(good, most_crops=len(good))
    ordinary = [
        _oddness(appearance, appearance.levelled(crop), index)
        for index, crop in list(enumerate(good))[:: max(1, len(good) // ORDINARY_CROPS)]
    ]
    limit = _limit(np.array(ordinary))

    found = []
    for crop in defective:
        levelled, mask = appearance.levelled(crop), np.zeros(appearance.shape, np.uint8)
        anomaly_map = _oddness(appearance, levelled) / limit
        marks = find_marks(appearance, levelled, anomaly_map) if anomaly_map.max() > 1 else []
        for mark in marks:
            if mark.is_located and mark.anomaly > 1 and mark.weight >= LEAST_WEIGHT_SHARE * marks[0].weight:
                mask |= mark.in_crop(mask.shape)
        found.append(KnownDefect(crop, mask))
    return found


def _limit(ordinary: Floats) -> Floats:
    """For each place, the oddness that few good tablets pass anywhere: a wrong mask teaches good as bad."""
    near = np.array([cv2.dilate(one, np.ones((ORDINARY_REACH_PX,) * 2)) for one in ordinary]) + LEAST_ORDINARY
    second, most = np.sort(near, axis=0)[-2:]
    of_the_others = np.where(near < most, most, second)
    peaks = (ordinary / of_the_others).max(axis=(1, 2))
    limit: Floats = most * max(1, float(np.quantile(peaks, 1 - MOST_GOOD_MARKED)))
    return limit


def _oddness(appearance: Appearance, crop: Levelled, without: int | None = None) -> Floats:
    mismatch = compare(appearance, crop, appearance.whole, without)
    strangeness = appearance.strangeness(crop.lab.reshape(-1, 3)).reshape(appearance.shape)
    weighted: Floats = mismatch.excess * (1 + 2 * strangeness * (appearance.depth > 2))
    return cv2.GaussianBlur(weighted, (0, 0), 2.5)


def paste(defect: KnownDefect, good: Picture, rng: np.random.Generator) -> tuple[Picture, Mask]:
    """The good crop with this defect, and the pixels that it has changed.

    It moves only to where its surroundings are much the same, so a chip stays on the rim.
    """
    if not defect.is_located:
        return good.copy(), defect.mask
    cover = grown(defect.mask, 2)
    rows, columns = np.nonzero(grown(defect.mask, 5) > cover)
    shifts = rng.integers(-MOST_SHIFT_PX, MOST_SHIFT_PX + 1, (SHIFTS_TRIED, 2))
    shifts[:4] //= MOST_SHIFT_PX // 2
    shifts[4:8, 0] = 0  # along a straight side
    there = good[
        (rows + shifts[:, :1]).clip(0, good.shape[0] - 1),
        (columns + shifts[:, 1:]).clip(0, good.shape[1] - 1),
    ]
    gaps = there - defect.crop[rows, columns].astype(np.float32)
    levels = np.median(gaps, axis=1).clip(-MOST_LEVEL_MATCH, MOST_LEVEL_MATCH)
    misfits = np.abs(gaps - levels[:, None]).mean(axis=(1, 2))
    chosen = rng.choice(np.flatnonzero(misfits <= 1.3 * misfits.min()))

    down, right = shifts[chosen]
    shift, size = np.array([(1, 0, right), (0, 1, down)], np.float32), good.shape[1::-1]
    source = cv2.warpAffine(defect.crop, shift, size, borderMode=cv2.BORDER_REPLICATE)
    is_backdrop = (source == defect.crop[0, 0]).all(axis=2, keepdims=True)
    lit = np.where(is_backdrop, source, source + levels[chosen])
    weight = cv2.GaussianBlur(cv2.warpAffine(cover, shift, size).astype(np.float32), (0, 0), 0.8)
    pasted = to_bytes(good + weight[..., None] * (lit - good))
    pasted[0, 0] = good[0, 0]  # it tells the backdrop's colour
    changed = cv2.absdiff(pasted, good).max(axis=2) >= LEAST_CHANGE
    return pasted, changed.astype(np.uint8)
