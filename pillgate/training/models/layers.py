"""What the networks of both stages share: small layers, and the pairs of crops that they train on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pillgate.core.progress import Progress
from pillgate.imaging.pixels import Floats
from pillgate.inference.engines.base import IMAGENET, Levels
from pillgate.training.augment import FAINTEST_LEVELS, mar, vary

CELL_PX = 8  # of a heat map, in the crop's pixels

MARKS = 4
MOST_PAIRS = 2400  # these and their features take about 1.3 GB


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def smoothed(maps: Tensor) -> Tensor:
    return F.avg_pool2d(maps, 3, 1, 1)


def as_input(crops: Tensor, levels: Levels = IMAGENET) -> Tensor:
    """From bytes, N x H x W x RGB, to normalised pictures, N x RGB x H x W."""
    mean, deviation = (torch.tensor(each, device=crops.device) for each in levels)
    return ((crops.float() - mean) / deviation).permute(0, 3, 1, 2)


class HeatNetwork(nn.Module):
    """From crops to heat maps at 1/8 scale. A GPU's kernel normalises the crops, and enters at `maps_of`."""

    levels = IMAGENET

    def forward(self, crops: Tensor) -> Tensor:
        return self.maps_of(as_input(crops, self.levels))

    def maps_of(self, pictures: Tensor) -> Tensor:
        """It may copy nothing from the host, or it could not be part of a CUDA graph."""
        raise NotImplementedError

    def blueprint(self) -> dict[str, Any]:
        """What `rebuilding` needs beside the weights, as JSON."""
        raise NotImplementedError


class Normaliser(nn.Module):
    """Gives each channel a mean of 0 and a deviation of 1 over the features that it was fitted to."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(1, channels, 1, 1))
        self.register_buffer("deviation", torch.ones(1, channels, 1, 1))

    def fit(self, features: Tensor) -> None:
        deviation, mean = torch.std_mean(features.float(), (0, 2, 3), keepdim=True)
        self.mean.copy_(mean)
        # A channel that good tablets never excite must not turn rounding into a defect.
        self.deviation.copy_(deviation.clamp(min=max(0.1 * float(deviation.median()), 1e-6)))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.deviation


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
