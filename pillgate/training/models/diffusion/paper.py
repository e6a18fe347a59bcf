"""Preset `paper`: latent diffusion on Stable Diffusion's autoencoder, compared as pictures."""

import warnings
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKL, UNet2DConditionModel
from diffusers.utils import logging as diffusers_logging
from torch import Tensor, nn
from torch.nn import functional as F

from pillgate.core.errors import BadInput
from pillgate.imaging.pixels import Floats
from pillgate.inference.engines.base import SIGNED
from pillgate.inference.engines.torch import CELL_PX, AnomalyNetwork, as_input
from pillgate.training.models.diffusion import blocks
from pillgate.training.models.layers import FINE_BACKBONE, convolution, load_backbone, loading, smoothed
from pillgate.training.models.trainer import Trainer, one_cycle
from pillgate.training.pairs import TrainingPairs, make_pairs

AUTOENCODER = "sd-vae-ft-mse"
LATENT_CHANNELS = 4
WIDTHS = 64, 128, 128, 256  # of AR's four encoding blocks, and of a denoiser trained from scratch
SF_WIDTHS = 48, 96, 128, 192
SAMPLING_TIMES = 400, 300, 200, 100
EPOCHS, BATCH_SIZE = 500, 16
SF_BATCH_SIZE = 4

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

    def __init__(self, autoencoder: Any, unet: Any, height: int, width: int) -> None:
        super().__init__()
        self.autoencoder, self.denoiser = autoencoder, GuidedDenoiser(unet)
        self.fusion = blocks.ScaleFusion(nn.Conv2d(3, SF_WIDTHS[0], 4, stride=4), SF_WIDTHS)
        self.register_buffer("noise", torch.randn(1, LATENT_CHANNELS, height // CELL_PX, width // CELL_PX))

    def encode(self, pictures: Tensor) -> Tensor:
        posterior = self.autoencoder.encode(pictures).latent_dist
        latents: Tensor = posterior.mean * self.autoencoder.config.scaling_factor
        return latents

    def redraw(self, pictures: Tensor, latents: Tensor) -> Tensor:
        """Deterministic steps (DDIM), in place of the sampler that the paper leaves out."""
        hint, noise = self.denoiser.hint(pictures), self.noise
        for time in SAMPLING_TIMES:
            times = blocks.at_time(time, latents)
            noisy = blocks.noised(latents.float(), noise.float(), times)
            noise = self.denoiser(noisy, times, hint)
            latents = blocks.denoised(noisy, noise, times)
        redrawn: Tensor = self.autoencoder.decode(latents / self.autoencoder.config.scaling_factor).sample
        return redrawn

    def compare(self, pictures: Tensor, redrawn: Tensor) -> Tensor:
        return F.avg_pool2d(self.fusion(pictures, redrawn.float()), 2)

    def maps_of(self, pictures: Tensor) -> Tensor:
        return smoothed(self.compare(pictures, self.redraw(pictures, self.encode(pictures))))[:, 0]

    def blueprint(self) -> dict[str, Any]:
        parts = {"autoencoder": self.autoencoder, "unet": self.denoiser.unet}
        # Keys with an underscore are paths of the training PC, and the like.
        return {"network": "paper verifier"} | {
            name: {key: value for key, value in part.config.items() if not key.startswith("_")}
            for name, part in parts.items()
        }


def signed(crops: Tensor) -> Tensor:
    return as_input(crops, SIGNED)


def train(
    verifier: PaperVerifier,
    crops: Floats,
    steps: int | None,
    weights: Path | None,
    rng: np.random.Generator,
    trainer: Trainer,
) -> None:
    steps = steps or EPOCHS * len(crops) // BATCH_SIZE
    pairs = make_pairs(crops, steps, rng, trainer.progress)
    trainer.adopt(verifier)
    latents = trainer.run(lambda some: verifier.encode(signed(some)), pairs.good, "Encoding", 1)
    _train_denoiser(verifier.denoiser, pairs, latents, steps, trainer)
    backbone = load_backbone(FINE_BACKBONE, (1, 2, 3, 4), weights)
    _distil_fusion(verifier.fusion, backbone, pairs, steps, trainer)

    # Decoding is the costliest step here, so a short schedule redraws few tablets.
    few = torch.arange(min(len(crops), max(SF_BATCH_SIZE, steps // 16)))

    def redraw(at: Tensor) -> Tensor:
        return verifier.redraw(signed(trainer.take(pairs.good[at.cpu()])), trainer.take(latents[at.cpu()]))

    redrawn = trainer.run(redraw, few, "Redrawing", 1)
    made = make_pairs(crops[: len(few)], steps, rng, trainer.progress)
    _train_fusion(verifier, TrainingPairs(redrawn, made.defective, made.masks), steps, trainer)


def _train_denoiser(
    denoiser: GuidedDenoiser, pairs: TrainingPairs, latents: Tensor, steps: int, trainer: Trainer
) -> None:
    """Equation 12. AR is shown defective pictures half of the time, or it would learn to copy defects."""

    def loss() -> Tensor:
        chosen = torch.randint(len(pairs.defective), (BATCH_SIZE,))
        half = BATCH_SIZE // 2
        source = torch.cat([torch.randint(len(latents), (half,)), chosen[half:] % len(latents)])
        shown = torch.cat([pairs.good[source[:half]], pairs.defective[chosen[half:]]])
        good = trainer.take(latents[source]).float()
        noise = torch.randn_like(good)
        times = trainer.take(torch.randint(max(SAMPLING_TIMES) + 100, (BATCH_SIZE,)))
        with trainer.autocast():
            guessed = denoiser(
                blocks.noised(good, noise, times), times, denoiser.hint(signed(trainer.take(shown)))
            )
        return F.mse_loss(guessed.float(), noise)

    peak_rate = 5e-5 if "_name_or_path" in denoiser.unet.config else 1e-3  # lower if it is pretrained
    optimiser = torch.optim.AdamW(denoiser.parameters(), fused=True)
    trainer.fit("Teaching the denoiser", denoiser, optimiser, one_cycle(peak_rate), steps, loss)


def _distil_fusion(
    fusion: blocks.ScaleFusion, source: nn.Module, pairs: TrainingPairs, steps: int, trainer: Trainer
) -> None:
    """Each block learns to predict what the ResNet's layer of its scale sees."""
    heads = nn.ModuleList(nn.Conv2d(ours, 64 * 2**scale, 1) for scale, ours in enumerate(SF_WIDTHS))
    learners, source = trainer.adopt(nn.ModuleList([fusion, heads])), trainer.adopt(source)

    def loss() -> Tensor:
        crops = trainer.take(pairs.draw(SF_BATCH_SIZE)[1])
        with trainer.autocast():
            features = fusion.features(signed(crops))
            predicted = [head(each).float() for head, each in zip(heads, features, strict=True)]
            *fine, coarsest = source(as_input(crops))
        seen = [each.float() for each in (*fine, coarsest.mean((2, 3), keepdim=True))]
        return torch.stack(
            [F.mse_loss(ours, theirs) / theirs.var() for ours, theirs in zip(predicted, seen, strict=True)]
        ).sum()

    optimiser = torch.optim.AdamW(learners.parameters(), fused=True)
    trainer.fit("Distilling SF", learners, optimiser, one_cycle(2e-3), steps, loss)


def _train_fusion(verifier: PaperVerifier, pairs: TrainingPairs, steps: int, trainer: Trainer) -> None:
    contrast = blocks.Contrast()
    learners = trainer.adopt(nn.ModuleList([verifier.fusion, contrast]))

    def loss() -> Tensor:
        redrawn, defective, masks = map(trainer.take, pairs.draw(SF_BATCH_SIZE))
        with trainer.autocast():
            maps = verifier.compare(signed(defective), redrawn)
        total: Tensor = contrast(maps, masks)
        return total

    optimiser = torch.optim.AdamW(learners.parameters(), fused=True)
    trainer.fit("Teaching SF", learners, optimiser, one_cycle(1e-3), steps, loss)
