"""What both presets share: the noise schedule, Assisted Reconstruction (AR) and Scale Fusion (SF)."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pillgate.training.models.layers import convolution, marks_loss

TIMES = 1000
_KEPT = torch.cumprod(1 - torch.linspace(0.00085**0.5, 0.012**0.5, TIMES) ** 2, dim=0)  # alpha-bar

TIME_FEATURES = 32

EUCLIDEAN_SHARE = 0.85  # the paper's lambda


@cache
def _kept_on(device: torch.device) -> Tensor:
    """Copied once, since a CUDA graph cannot copy from the host."""
    return _KEPT.to(device)


def shares(times: Tensor) -> tuple[Tensor, Tensor]:
    """Of the latent and of the noise, at each time."""
    kept = (_KEPT if times.is_cpu else _kept_on(times.device))[times][:, None, None, None]
    return kept.sqrt(), (1 - kept).sqrt()


def noised(latents: Tensor, noise: Tensor, times: Tensor) -> Tensor:
    """Equation 11."""
    of_latent, of_noise = shares(times)
    return of_latent.to(latents.dtype) * latents + of_noise.to(noise.dtype) * noise


def denoised(noisy: Tensor, noise: Tensor, times: Tensor) -> Tensor:
    """Equation 11, solved for the latent."""
    of_latent, of_noise = shares(times)
    return (noisy - of_noise * noise) / of_latent


def at_time(time: int, latents: Tensor) -> Tensor:
    return torch.full((latents.shape[0],), time, device=latents.device)


def time_features(times: Tensor) -> Tensor:
    angles = times[:, None].float() * 1000 ** -torch.linspace(0.3, 1, TIME_FEATURES // 2, device=times.device)
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class Residual(nn.Module):
    """Two convolutions, told the diffusion time between them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width))
        self.time = nn.Linear(TIME_FEATURES, width)
        self.second = nn.Sequential(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width))

    def forward(self, features: Tensor, time: Tensor) -> Tensor:
        inner = F.relu(self.first(features) + self.time(time)[..., None, None])
        return F.relu(features + self.second(inner))


class SelfAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, features: Tensor) -> Tensor:
        places = features.flatten(2).transpose(1, 2)
        query, key, value = self.project(self.norm(places))[:, None].chunk(3, dim=3)
        attended: Tensor = self.out(F.scaled_dot_product_attention(query, key, value)[:, 0])
        return features + attended.transpose(1, 2).reshape(features.shape)


class Sela(nn.Module):
    """Semantic-enhanced lightweight attention: which channels matter (13), and where (14), fused (15)."""

    def __init__(self, width: int, compression: int = 4, groups: int = 4) -> None:
        super().__init__()
        self.semantic_channel = nn.Sequential(
            nn.Conv2d(2 * width, width // compression, 1),
            nn.ReLU(),
            nn.Conv2d(width // compression, width, 1),
            nn.Sigmoid(),
        )
        self.spatial_detail = nn.Sequential(
            nn.Conv2d(width, width, 1, groups=groups),
            nn.Conv2d(width, width, 3, padding=1, groups=width),
            nn.Conv2d(width, width, 1),
            nn.Sigmoid(),
        )
        self.fuse = nn.Conv2d(2 * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        pooled = torch.cat([features.amax((2, 3), keepdim=True), features.mean((2, 3), keepdim=True)], dim=1)
        branches = features * self.semantic_channel(pooled), features * self.spatial_detail(features)
        fused: Tensor = self.fuse(torch.cat(branches, dim=1))
        return fused


class Guidance(NamedTuple):
    """c_ARN of equation 12."""

    scales: list[Tensor]  # from the encoding blocks, finest first
    middle: Tensor


class AssistedReconstruction(nn.Module):
    """Section 3.2: an encoding block for each width, then the middle block (ARM)."""

    def __init__(self, channels: int, widths: Sequence[int], first_stride: int) -> None:
        super().__init__()
        self.entries = nn.ModuleList(
            [convolution(channels, widths[0], stride=first_stride)]
            + [convolution(finer, coarser, stride=2) for finer, coarser in pairwise(widths)]
        )
        self.residuals = nn.ModuleList(Residual(width) for width in widths)
        self.attentions = nn.ModuleList(SelfAttention(width) for width in widths)
        self.before = Residual(widths[-1])
        self.sela = Sela(widths[-1])
        self.after = Residual(widths[-1])

    def forward(self, hint: Tensor, noisy: Tensor, time: Tensor) -> Guidance:
        """`hint` is the tablet's picture, reduced to the shape of the noisy latent."""
        features, scales = hint + noisy, []
        for entry, residual, attention in zip(self.entries, self.residuals, self.attentions, strict=True):
            features = attention(residual(entry(features), time))
            scales.append(features)
        return Guidance(scales, self.after(self.sela(self.before(features, time)), time))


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
    """The loss that trains SF and its scale weights, which the paper leaves out.

    A tablet and its redrawing should be far apart under a synthetic mark, and close everywhere else.
    """

    def __init__(self) -> None:
        super().__init__()
        self.slope, self.offset = nn.Parameter(torch.tensor(3.0)), nn.Parameter(torch.tensor(2.0))

    def forward(self, maps: Tensor, masks: Tensor) -> Tensor:
        return marks_loss(self.slope * maps.float().log() + self.offset, masks)
