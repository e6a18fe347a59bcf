"""Training pairs: augmented good crops, and the same crops with synthetic defects."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pillgate.core.progress import Progress
from pillgate.imaging.pixels import Floats, Mask, Picture, is_colour, to_bytes
from pillgate.inference.engines.torch import CELL_PX
from pillgate.training.defects.known import KnownDefect, paste
from pillgate.training.synthetic_defects import (
    FAINTEST_LEVELS,
    Rng,
    add_marks,
    softened,
    square,
    tablet_mask,
    up_to_the_rim,
)

MARKS = 4
DISTILLED_MARKS = 10  # a teacher that learns from small views must find a mark in most of them
KNOWN_SHARE = 0.2  # of the pairs
MOST_GRAINS, POWDER_LEVEL = 4, 240
TINT_LEVELS, NOISE_LEVELS = 2.5, 2.5
DUST_INK = 300  # pixels x levels
MOST_PAIRS = 2400
MOST_PIXELS = 250e6  # of all the defective crops, which bounds the memory that the pairs take


@dataclass(frozen=True)
class TrainingPairs:
    """`good` and `defective` hold crops, or a network's features of them."""

    good: Tensor
    defective: Tensor
    masks: Tensor  # for each defective crop, the share of each cell that a mark has changed

    def draw(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Good crops, defective crops and masks of some pairs at random."""
        chosen = torch.randint(len(self.defective), (count,))
        return self.good[chosen % len(self.good)], self.defective[chosen], self.masks[chosen]


def augment(crop: Picture, rng: Rng) -> Picture:
    """Another good tablet: aligned a little off, printed a little to one side, a little darker or paler."""
    height, width = crop.shape[:2]
    body = tablet_mask(crop)
    depth = cv2.distanceTransform(body, cv2.DIST_L2, 3)
    inner = np.minimum(depth / (0.6 * depth.max()), 1)
    y, x = np.mgrid[:height, :width].astype(np.float32)
    turn = rng.normal(0, 0.004)
    (right, down), (print_right, print_down) = rng.normal(0, [[0.7], [3.5]], (2, 2))
    from_x = x + right + inner * print_right - turn * (y - height / 2)
    from_y = y + down + inner * print_down + turn * (x - width / 2)
    lit = crop + up_to_the_rim(body) * _another_lot(crop, rng)
    lit = _on_another_belt(_dusted(lit, body, rng), body, rng)
    lit = lit + _sensor_noise(crop, rng)
    places = from_x.astype(np.float32), from_y.astype(np.float32)
    return cv2.remap(to_bytes(lit), *places, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def _another_lot(crop: Picture, rng: Rng) -> Floats:
    """The change to its levels. Colour is measured, so the networks need not judge it."""
    tint = rng.normal(0, TINT_LEVELS, 3) if is_colour(crop) else np.zeros(3)
    return np.asarray(crop * rng.normal(0, 0.025) + tint - tint.mean(), np.float32)


def _sensor_noise(crop: Picture, rng: Rng) -> Floats:
    """A warmer camera, or more gain. The backdrop is painted, and has none."""
    grain = rng.standard_normal(crop.shape if is_colour(crop) else (*crop.shape[:2], 1), np.float32)
    seen = (crop != crop[0, 0]).any(axis=2, keepdims=True)
    return np.asarray(rng.choice((0, 1)) * rng.uniform(0, NOISE_LEVELS) * grain * seen, np.float32)


def _dusted(crop: Floats, body: Mask, rng: Rng) -> Floats:
    """A grain of dust is pale, and smaller and fainter than any mark."""
    ink = np.zeros(body.shape, np.float32)
    for row, column in rng.choice(np.argwhere(body), rng.integers(MOST_GRAINS + 1)).tolist():
        ink[row, column] = rng.uniform(0.2, 1) * DUST_INK
    return np.asarray(crop + cv2.GaussianBlur(ink, (0, 0), rng.uniform(0.6, 1))[..., None])


def _on_another_belt(crop: Floats, body: Mask, rng: Rng) -> Floats:
    """The pixels of the rim are part belt, so a shadow or a grain of powder there tints them."""
    rim = cv2.dilate(body, square(5)) - cv2.dilate(body, square(3))  # `body` ends inside the true edge
    belt_share = softened(255 * rim, 0.6)
    shift = np.column_stack([np.eye(2), rng.normal(0, 4, 2)])
    side = cv2.warpAffine(softened(255 * body, 2), shift, body.shape[::-1])
    # Below zero, it lifts a shadow that was there in teaching.
    shadow = rng.choice((0, 1)) * rng.uniform(-0.2, 0.4) * side * belt_share
    grains = np.zeros_like(body)
    for row, column in rng.choice(np.argwhere(rim), rng.integers(MOST_GRAINS + 1)).tolist():
        cv2.circle(grains, (column, row), int(rng.integers(1, 3)), (255,), cv2.FILLED, cv2.LINE_AA)
    powder = softened(grains, 0.6) * belt_share
    return np.asarray(crop - shadow[..., None] * crop[0, 0] + powder[..., None] * (POWDER_LEVEL - crop))


def augmented_crops(crops: Floats, steps: int, rng: np.random.Generator) -> Floats:
    """Enough good crops for so many steps: each tablet in turn, augmented."""
    pairs = _count(steps, crops)
    count = int(np.clip(len(crops), pairs // 3, pairs))
    return np.stack([augment(crops[at], rng) for at in np.resize(rng.permutation(len(crops)), count)])


def make_pairs(
    good: Floats,
    steps: int,
    rng: np.random.Generator,
    progress: Progress,
    known: Sequence[KnownDefect] = (),
    marks: int = MARKS,
) -> TrainingPairs:
    """Some of the defective crops also get one of the user's real defects."""
    defective = np.empty((_count(steps, good), *good.shape[1:]), np.uint8)
    masks = []
    for index in progress(range(len(defective)), "Painting synthetic defects"):
        source = good[index % len(good)]
        marked = source
        if known and rng.random() < KNOWN_SHARE:
            marked, _ = paste(known[int(rng.integers(len(known)))], source, rng)
        defective[index] = add_marks(marked, marks, rng)
        changed = (np.abs(defective[index] - source.astype(np.int16)) >= FAINTEST_LEVELS - 1).any(axis=2)
        masks.append(F.avg_pool2d(torch.from_numpy(changed).float()[None], CELL_PX))
    return TrainingPairs(torch.from_numpy(good), torch.from_numpy(defective), torch.stack(masks))


def _count(steps: int, crops: Floats) -> int:
    return min(MOST_PAIRS, round(0.9 * steps), round(MOST_PIXELS / crops[0, ..., 0].size))
