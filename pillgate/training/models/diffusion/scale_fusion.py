"""The Scale Fusion (SF) network, which compares a tablet with its redrawing at four scales."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

EUCLIDEAN_SHARE = 0.85  # the paper's lambda
MARKED_SHARE = 0.12  # of a cell
WORST_CELLS = 6


class Block(nn.Module):
    """Equations 16 to 19 share one form: step down, mix each channel over space, and mix the channels."""

    def __init__(self, step_down: nn.Module, spatial: nn.Module, width: int) -> None:
        super().__init__()
        self.step_down, self.spatial = step_down, spatial
        self.norm = nn.LayerNorm(width)
        self.pointwise = nn.Linear(width, width)

    def forward(self, finer: Tensor) -> Tensor:
        features: Tensor = self.step_down(finer)
        mixed: Tensor = self.pointwise(F.gelu(self.norm(self.spatial(features).permute(0, 2, 3, 1))))
        return features + mixed.permute(0, 3, 1, 2)


def _depthwise(width: int, kernel: int) -> nn.Conv2d:
    return nn.Conv2d(width, width, kernel, padding=kernel // 2, groups=width)


def _merge(finer: int, coarser: int) -> nn.Module:
    """Patch merging. The padding lets an odd side keep its last row."""
    return nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(finer, coarser, 2, stride=2))


def mixed_distance(seen: Tensor, redrawn: Tensor, euclidean_share: float) -> Tensor:
    """Equations 20 to 22, at each place. The Euclidean distance is per channel, so widths do not weigh."""
    seen, redrawn = seen.float(), redrawn.float()
    euclidean = ((seen - redrawn).square().mean(dim=1, keepdim=True) + 1e-8).sqrt()
    # Equal to 1 - cosine, which bf16 would round to nothing.
    cosine = (F.normalize(seen) - F.normalize(redrawn)).square().sum(dim=1, keepdim=True) / 2
    return euclidean_share * euclidean + (1 - euclidean_share) * cosine


class ScaleFusion(nn.Module):
    def __init__(self, patchify: nn.Module, widths: Sequence[int]) -> None:
        super().__init__()
        first, second, third, fourth = widths
        spatial = (
            _depthwise(first, 7),
            nn.Sequential(*(_depthwise(second, 3) for _ in range(3))),
            nn.Conv2d(third, third, 3, padding=2, dilation=2),
            _depthwise(fourth, 7),
        )
        steps_down = patchify, *(_merge(*pair) for pair in pairwise(widths))
        self.blocks = nn.ModuleList(map(Block, steps_down, spatial, widths))
        self.scale_logits = nn.Parameter(torch.zeros(len(widths)))
        self.euclidean_share = EUCLIDEAN_SHARE

    def features(self, inputs: Tensor) -> list[Tensor]:
        """F1 to F4."""
        scales = []
        for block in self.blocks:
            inputs = block(inputs)
            scales.append(inputs)
        return [*scales[:-1], scales[-1].mean((2, 3), keepdim=True)]

    def forward(self, seen: Tensor, redrawn: Tensor) -> Tensor:
        """Equation 23: N x 1 x H x W, at the finest scale."""
        pairs = (scale.unflatten(0, (2, -1)).unbind() for scale in self.features(torch.cat([seen, redrawn])))
        maps = [mixed_distance(ours, theirs, self.euclidean_share) for ours, theirs in pairs]
        enlarged = torch.cat(
            [F.interpolate(each, maps[0].shape[2:], mode="bilinear") for each in maps], dim=1
        )
        return (enlarged * self.scale_logits.softmax(dim=0)[:, None, None]).sum(dim=1, keepdim=True)


class Contrast(nn.Module):
    """The loss that teaches SF and its scale weights, which the paper leaves out.

    A tablet and its redrawing should be far apart under a synthetic mark, and close everywhere else.
    """

    def __init__(self) -> None:
        super().__init__()
        self.slope, self.offset = nn.Parameter(torch.tensor(3.0)), nn.Parameter(torch.tensor(2.0))

    def forward(self, maps: Tensor, marked: Tensor) -> Tensor:
        odds = self.slope * maps.float().log() + self.offset
        under = marked > MARKED_SHARE
        clear = F.max_pool2d(marked, 3, 1, 1) == 0  # the cells beside a mark may go either way
        missed = (F.softplus(-odds) * under).sum() / under.sum().clamp(min=1)
        false = F.softplus(odds) * clear
        # A tablet's score is its worst cell, so the worst clear cells count for more.
        worst = false.flatten(1).topk(WORST_CELLS).values
        return 0.5 * missed + 2 * false.mean() + 0.5 * worst.mean()
