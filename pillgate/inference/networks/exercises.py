"""What the networks practise on: defective crops, each with the good crop that it was made from."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pillgate.core.progress import Progress
from pillgate.imaging.marring import FAINTEST_LEVELS, mar, vary
from pillgate.imaging.pixels import Floats
from pillgate.inference.networks.layers import CELL_PX

MARKS = 4
MOST_PAIRS = 2400  # these and their features take about 1.3 GB


@dataclass(frozen=True)
class TrainingPairs:
    """`good` and `defective` hold crops, or a network's features of them."""

    good: Tensor
    marred: Tensor
    marked: Tensor  # for each defective crop, the share of each cell that a mark has changed

    def draw(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Good, defective and marked, for some at random."""
        chosen = torch.randint(len(self.marred), (count,))
        return self.good[chosen % len(self.good)], self.marred[chosen], self.marked[chosen]


def varied(crops: Floats, steps: int, rng: np.random.Generator) -> Floats:
    """Enough good crops for so many steps: each tablet in turn, as it might also have looked."""
    count = int(np.clip(len(crops), _count(steps) // 3, _count(steps)))
    return np.stack([vary(crops[at], rng) for at in np.resize(rng.permutation(len(crops)), count)])


def make_pairs(good: Floats, steps: int, rng: np.random.Generator, progress: Progress) -> TrainingPairs:
    marred = np.empty((_count(steps), *good.shape[1:]), np.uint8)
    marked = []
    for index in progress(range(len(marred)), "Painting synthetic defects"):
        source = good[index % len(good)]
        marred[index] = mar(source, MARKS, rng)
        changed = (np.abs(marred[index] - source.astype(np.int16)) >= FAINTEST_LEVELS - 1).any(axis=2)
        marked.append(F.avg_pool2d(torch.from_numpy(changed).float()[None], CELL_PX))
    return TrainingPairs(torch.from_numpy(good), torch.from_numpy(marred), torch.stack(marked))


def _count(steps: int) -> int:
    return min(MOST_PAIRS, round(0.9 * steps))
