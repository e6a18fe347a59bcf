"""Teaches the verifier of preset `paper`: a small autoencoder if it has one, the denoiser, then SF."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pillgate.inference.engines.base import SIGNED
from pillgate.inference.engines.torch import as_input
from pillgate.training.models.diffusion import blocks
from pillgate.training.models.diffusion.paper import (
    SAMPLING_TIMES,
    SF_WIDTHS,
    GuidedDenoiser,
    PaperVerifier,
    SmallAutoencoder,
)
from pillgate.training.models.layers import FINE_CHANNELS, Features, levelling_of
from pillgate.training.models.trainer import Trainer, one_cycle
from pillgate.training.pairs import TrainingPairs

EPOCHS, BATCH_SIZE = 500, 16
SMALL_BATCH_SIZE = 4  # of all but the denoiser
# For each step of the denoiser, which costs several times as much.
AUTOENCODER_STEPS, DISTILLING_STEPS, SF_STEPS = 2, 2, 6
LATENT_NOISE = 0.1  # so that the decoder bears the denoiser's errors
SF_RATE = 2e-3


def signed(crops: Tensor) -> Tensor:
    return as_input(crops, SIGNED)


def published_steps(tablets: int) -> int:
    return EPOCHS * tablets // BATCH_SIZE


def train(
    verifier: PaperVerifier, pairs: TrainingPairs, features: Features, steps: int, trainer: Trainer
) -> None:
    """`steps` are the denoiser's."""
    trainer.adopt(verifier)
    if isinstance(verifier.autoencoder, SmallAutoencoder):
        _train_autoencoder(verifier.autoencoder, pairs.good, AUTOENCODER_STEPS * steps, trainer)
    latents = trainer.run(lambda some: verifier.encode(signed(some)), pairs.good, "Encoding", 4)
    _train_denoiser(verifier.denoiser, pairs, latents, steps, trainer)
    _distil_fusion(verifier.fusion, features, pairs, DISTILLING_STEPS * steps, trainer)
    # From the defective crops, as on the line: SF must learn what the denoiser leaves of a defect.
    redrawn = trainer.run(lambda some: verifier.redraw(signed(some)), pairs.defective, "Redrawing", 8)
    _train_fusion(verifier, replace(pairs, good=redrawn), SF_STEPS * steps, trainer)


def level_maps(verifier: PaperVerifier, crops: Tensor, trainer: Trainer) -> None:
    maps = trainer.run(lambda some: verifier(some)[:, None], crops[:512], "Levelling", 4)
    verifier.levelling.copy_(levelling_of(maps))


def _train_autoencoder(autoencoder: SmallAutoencoder, good: Tensor, steps: int, trainer: Trainer) -> None:
    def loss() -> Tensor:
        pictures = signed(trainer.take(good[torch.randint(len(good), (SMALL_BATCH_SIZE,))]))
        with trainer.autocast():
            latents = autoencoder.encoder(pictures)
            redrawn = autoencoder.decoder(latents + LATENT_NOISE * torch.randn_like(latents))
        return F.smooth_l1_loss(redrawn.float(), pictures, beta=0.05)

    optimiser = torch.optim.AdamW(autoencoder.parameters(), fused=True)
    trainer.fit("Teaching the autoencoder", autoencoder, optimiser, one_cycle(3e-3), steps, loss)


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
    fusion: blocks.ScaleFusion, source: Features, pairs: TrainingPairs, steps: int, trainer: Trainer
) -> None:
    """Each block learns to predict the pretrained features, at its own scale or at theirs."""
    heads = nn.ModuleList(nn.Conv2d(width, FINE_CHANNELS, 1) for width in SF_WIDTHS)
    learners = trainer.adopt(nn.ModuleList([fusion, heads]))

    def gap(ours: Tensor, theirs: Tensor) -> Tensor:
        rows, columns = min(ours.shape[2:], theirs.shape[2:])
        ours, theirs = (F.adaptive_avg_pool2d(each.float(), (rows, columns)) for each in (ours, theirs))
        return F.mse_loss(ours, theirs)

    def loss() -> Tensor:
        crops = trainer.take(pairs.draw(SMALL_BATCH_SIZE)[1])
        with trainer.autocast():
            scales, seen = fusion.features(signed(crops)), source(crops)
            predicted = [head(scale) for head, scale in zip(heads, scales, strict=True)]
        return torch.stack([gap(each, seen) for each in predicted]).sum()

    optimiser = torch.optim.AdamW(learners.parameters(), fused=True)
    trainer.fit("Distilling SF", learners, optimiser, one_cycle(2e-3), steps, loss)


def _train_fusion(verifier: PaperVerifier, pairs: TrainingPairs, steps: int, trainer: Trainer) -> None:
    """`pairs.good` are the redrawings of the defective crops."""
    contrast = blocks.Contrast()
    learners = trainer.adopt(nn.ModuleList([verifier.fusion, contrast]))

    def loss() -> Tensor:
        redrawn, defective, masks = map(trainer.take, pairs.draw(SMALL_BATCH_SIZE))
        axes = [axis for axis in (2, 3) if torch.rand(()) < 0.5]  # mirrored, so that no pair is memorised
        redrawn, pictures, masks = (each.flip(axes) for each in (redrawn, signed(defective), masks))
        with trainer.autocast():
            maps = verifier.compare(pictures, redrawn)
        total: Tensor = contrast(maps, masks)
        return total

    optimiser = torch.optim.AdamW(learners.parameters(), fused=True)
    trainer.fit("Teaching SF", learners, optimiser, one_cycle(SF_RATE), steps, loss)
