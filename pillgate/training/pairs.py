"""Training pairs: augmented good crops, and the same crops with synthetic defects."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pillgate.core.progress import Progress
from pillgate.imaging.pixels import Floats, Picture, to_bytes
from pillgate.inference.engines.torch import CELL_PX
from pillgate.training.synthetic_defects import FAINTEST_LEVELS, Rng, add_marks, softened, square, tablet_mask

MARKS = 4
MOST_PAIRS = 2400  # these and their features take about 1.3 GB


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
    lit = crop * (1 + rng.normal(0, 0.025) * body[..., None])
    # Dust on the belt shows in the margin that a crop keeps, and is no fault of the tablet's.
    margin = np.argwhere(cv2.dilate(body, square(7)) > cv2.dilate(body, square(3)))
    dust = np.zeros_like(body)
    for row, column in margin[rng.integers(len(margin), size=rng.integers(4))]:
        cv2.circle(dust, (int(column), int(row)), 1, (int(rng.integers(60, 220)),), -1, cv2.LINE_AA)
    lit += softened(dust, 0.7)[..., None] * ((30 if crop[0, 0].mean() > 128 else 160) - lit)
    places = from_x.astype(np.float32), from_y.astype(np.float32)
    return cv2.remap(to_bytes(lit), *places, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def augmented_crops(crops: Floats, steps: int, rng: np.random.Generator) -> Floats:
    """Enough good crops for so many steps: each tablet in turn, augmented."""
    count = int(np.clip(len(crops), _count(steps) // 3, _count(steps)))
    return np.stack([augment(crops[at], rng) for at in np.resize(rng.permutation(len(crops)), count)])


def make_pairs(good: Floats, steps: int, rng: np.random.Generator, progress: Progress) -> TrainingPairs:
    defective = np.empty((_count(steps), *good.shape[1:]), np.uint8)
    masks = []
    for index in progress(range(len(defective)), "Painting synthetic defects"):
        source = good[index % len(good)]
        defective[index] = add_marks(source, MARKS, rng)
        changed = (np.abs(defective[index] - source.astype(np.int16)) >= FAINTEST_LEVELS - 1).any(axis=2)
        masks.append(F.avg_pool2d(torch.from_numpy(changed).float()[None], CELL_PX))
    return TrainingPairs(torch.from_numpy(good), torch.from_numpy(defective), torch.stack(masks))


def _count(steps: int) -> int:
    return min(MOST_PAIRS, round(0.9 * steps))
