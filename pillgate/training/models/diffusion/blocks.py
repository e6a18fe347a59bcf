"""Stable Diffusion's noise schedule, the denoiser's layers, and the Assisted Reconstruction (AR) network."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pillgate.training.models.layers import convolution

TIMES = 1000
_KEPT = torch.cumprod(1 - torch.linspace(0.00085**0.5, 0.012**0.5, TIMES) ** 2, dim=0)  # alpha-bar

TIME_FEATURES = 32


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
        heard: Tensor = self.out(F.scaled_dot_product_attention(query, key, value)[:, 0])
        return features + heard.transpose(1, 2).reshape(features.shape)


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
