"""Preset `paper`: latent diffusion on an autoencoder of pictures, compared as pictures."""

import warnings
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import torch
from diffusers import AutoencoderKL, UNet2DConditionModel
from diffusers.utils import logging as diffusers_logging
from torch import Tensor, nn
from torch.nn import functional as F

from pillgate.core.errors import BadInput
from pillgate.inference.engines.base import SIGNED
from pillgate.inference.engines.torch import CELL_PX, AnomalyNetwork
from pillgate.training.models.diffusion import blocks
from pillgate.training.models.layers import convolution, loading, smoothed

AUTOENCODER = "sd-vae-ft-mse"
LATENT_CHANNELS = 4
WIDTHS = 64, 128, 128, 256  # of AR's four encoding blocks, and of a denoiser trained from scratch
SF_WIDTHS = 48, 96, 128, 192
SAMPLING_TIMES = 400, 300, 200, 100

diffusers_logging.set_verbosity_error()


def load_autoencoder(weights: Path | None) -> Any:
    source = weights / AUTOENCODER if weights and weights.is_dir() else f"stabilityai/{AUTOENCODER}"
    cure = f"Download stabilityai/{AUTOENCODER} to FOLDER/{AUTOENCODER}, and give FOLDER to --weights."
    # The hub warns about how diffusers calls it, which no user can act on.
    with loading("The autoencoder", source, cure), warnings.catch_warnings(action="ignore"):
        local = isinstance(source, Path)
        return AutoencoderKL.from_pretrained(
            source, use_safetensors=True, local_files_only=local
        ).requires_grad_(False)


def load_denoiser(folder: Path | None) -> Any:
    if folder is None:
        return UNet2DConditionModel(
            block_out_channels=WIDTHS,
            layers_per_block=1,
            down_block_types=("DownBlock2D",) * 4,
            up_block_types=("UpBlock2D",) * 4,
            cross_attention_dim=64,
        )
    cure = "Name the `unet` folder of a Stable Diffusion 1 model, with safetensors weights."
    with loading("The denoiser", folder, cure):
        unet = UNet2DConditionModel.from_pretrained(folder, use_safetensors=True, local_files_only=True)
    config = unet.config
    channels = {config.in_channels, config.out_channels}
    if (
        len(config.block_out_channels) != len(WIDTHS)
        or channels != {LATENT_CHANNELS}
        or config.addition_embed_type
    ):
        raise BadInput(f"{folder} is not a denoiser of four scales for this autoencoder. {cure}")
    return unet


class SmallAutoencoder(nn.Module):
    """Takes the place of Stable Diffusion's, with a latent of the same shape. It is taught on the product."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            convolution(3, 16, stride=2),
            convolution(16, 48, stride=2),
            convolution(48, 96, stride=2),
            convolution(96, 96),
            nn.Conv2d(96, LATENT_CHANNELS, 1),
            nn.BatchNorm2d(LATENT_CHANNELS, affine=False),  # diffusion expects a deviation of 1
        )
        self.decoder = nn.Sequential(
            convolution(LATENT_CHANNELS, 96),
            convolution(96, 96),
            nn.Upsample(scale_factor=2),
            convolution(96, 64),
            convolution(64, 64),
            nn.Conv2d(64, 3 * 4 * 4, 3, padding=1),
            nn.PixelShuffle(4),
        )


class GuidedDenoiser(nn.Module):
    """The noise predictor of equation 12: Stable Diffusion's U-Net, with AR beside it."""

    def __init__(self, unet: Any) -> None:
        super().__init__()
        self.unet = unet
        self.prompt = nn.Parameter(torch.zeros(1, 1, unet.config.cross_attention_dim))  # there is no text
        self.hint = nn.Sequential(
            *(convolution(finer, coarser, stride=2) for finer, coarser in pairwise((3, 16, 32, 64))),
            nn.Conv2d(64, LATENT_CHANNELS, 3, padding=1),
        )
        self.assistant = blocks.AssistedReconstruction(LATENT_CHANNELS, WIDTHS, first_stride=1)
        theirs = unet.config.block_out_channels
        widths = zip((*WIDTHS, WIDTHS[-1]), (*theirs, theirs[-1]), strict=True)
        self.joins = nn.ModuleList(nn.Conv2d(*pair, 1) for pair in widths)
        for parameter in self.joins.parameters():
            nn.init.zeros_(parameter)  # so that a pretrained denoiser starts undisturbed

    def forward(self, noisy: Tensor, times: Tensor, hint: Tensor) -> Tensor:
        guidance = self.assistant(hint, noisy, blocks.time_features(times))
        *scales, middle = (
            join(each) for join, each in zip(self.joins, (*guidance.scales, guidance.middle), strict=True)
        )
        # At each scale the U-Net hands its decoder the input, then each layer's output. AR joins the last.
        nothing = [noisy.new_zeros(())] * self.unet.config.layers_per_block
        noise: Tensor = self.unet(
            noisy,
            times,
            self.prompt.expand(noisy.shape[0], -1, -1),
            down_block_additional_residuals=[each for scale in scales for each in (*nothing, scale)],
            mid_block_additional_residual=middle,
        ).sample
        return noise


class PaperVerifier(AnomalyNetwork):
    """The noise is drawn once, and is part of the recipe."""

    levels = SIGNED
    noise: Tensor
    levelling: Tensor

    def __init__(self, autoencoder: Any, unet: Any, height: int, width: int, levelled: bool = True) -> None:
        """The recipes of version 0.1.0 are not `levelled`."""
        super().__init__()
        self.autoencoder, self.denoiser = autoencoder, GuidedDenoiser(unet)
        self.fusion = blocks.ScaleFusion(nn.Conv2d(3, SF_WIDTHS[0], 4, stride=4), SF_WIDTHS)
        self.register_buffer("noise", torch.randn(1, LATENT_CHANNELS, height // CELL_PX, width // CELL_PX))
        self.register_buffer("levelling", torch.zeros(1, *self.noise.shape[2:]), persistent=levelled)

    def encode(self, pictures: Tensor) -> Tensor:
        coder = self.autoencoder
        if isinstance(coder, SmallAutoencoder):
            return cast(Tensor, coder.encoder(pictures))
        return cast(Tensor, coder.encode(pictures).latent_dist.mean * coder.config.scaling_factor)

    def decode(self, latents: Tensor) -> Tensor:
        coder = self.autoencoder
        if isinstance(coder, SmallAutoencoder):
            return cast(Tensor, coder.decoder(latents))
        return cast(Tensor, coder.decode(latents / coder.config.scaling_factor).sample)

    def redraw(self, pictures: Tensor) -> Tensor:
        """Deterministic steps (DDIM), in place of the sampler that the paper leaves out."""
        latents, hint, noise = self.encode(pictures), self.denoiser.hint(pictures), self.noise
        for time in SAMPLING_TIMES:
            times = blocks.at_time(time, latents)
            noisy = blocks.noised(latents.float(), noise.float(), times)
            noise = self.denoiser(noisy, times, hint)
            latents = blocks.denoised(noisy, noise, times)
        return self.decode(latents)

    def compare(self, pictures: Tensor, redrawn: Tensor) -> Tensor:
        return F.avg_pool2d(self.fusion(pictures, redrawn.float()), 2)

    def maps_of(self, pictures: Tensor) -> Tensor:
        return smoothed(self.compare(pictures, self.redraw(pictures)))[:, 0] + self.levelling

    def blueprint(self) -> dict[str, Any]:
        parts = {"autoencoder": self.autoencoder, "unet": self.denoiser.unet}
        # Keys with an underscore are paths of the training PC, and the like.
        return {"network": "paper verifier 2"} | {
            name: {key: value for key, value in part.config.items() if not key.startswith("_")}
            for name, part in parts.items()
            if not isinstance(part, SmallAutoencoder)
        }
