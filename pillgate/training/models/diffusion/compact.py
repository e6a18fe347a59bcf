"""Preset `compact`: the latent is pretrained features, and one step redraws it. Nothing is decoded."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pillgate.inference.engines.torch import CELL_PX, AnomalyNetwork
from pillgate.training.models.diffusion import blocks
from pillgate.training.models.layers import FINE_CHANNELS, Features, Normaliser, convolution, smoothed
from pillgate.training.models.trainer import Trainer, one_cycle
from pillgate.training.pairs import TrainingPairs

CHANNELS = 160
NARROW, WIDE = 64, 96
TIME = 250
TRAINING_TIMES = 50, 450
BATCH_SIZE = 4
LEARNING_RATE = 3e-3


class Projection(nn.Module):
    """From features to the latent: their principal components, the weak ones partly raised."""

    def __init__(self) -> None:
        super().__init__()
        self.normaliser = Normaliser(FINE_CHANNELS)
        self.components = nn.Conv2d(FINE_CHANNELS, CHANNELS, 1, bias=False).requires_grad_(False)

    def fit(self, features: Tensor) -> None:
        """Fit it to defective tablets, or it would drop the very directions that defects take."""
        self.normaliser.fit(features)
        places = self.normaliser(features.float()).permute(0, 2, 3, 1).flatten(0, 2)
        variances, directions = (each[..., -CHANNELS:] for each in torch.linalg.eigh(places.T.cov()))
        weights = directions / variances.clamp(min=1e-3) ** 0.25
        self.components.weight.copy_((weights / (places @ weights).std()).T[..., None, None])

    def forward(self, features: Tensor) -> Tensor:
        latents: Tensor = self.components(self.normaliser(features))
        return latents


class Denoiser(nn.Module):
    """A U-Net of three scales. AR joins the coarser two, through which a defect cannot be copied whole."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            [convolution(NARROW, NARROW, stride=2), convolution(NARROW, WIDE, stride=2)]
        )
        self.middle = blocks.Residual(WIDE)
        self.up = nn.ModuleList(
            [
                convolution(2 * WIDE, NARROW, 1),
                convolution(3 * NARROW, WIDE),
                convolution(WIDE + NARROW, WIDE, 1),
            ]
        )
        self.out = nn.Sequential(
            nn.Conv2d(WIDE, WIDE, 3, padding=1, groups=WIDE),
            convolution(WIDE, WIDE, 1),
            nn.Conv2d(WIDE, CHANNELS, 1),
        )

    def forward(self, fine: Tensor, time: Tensor, guidance: blocks.Guidance) -> Tensor:
        medium = self.down[0](fine)
        features = self.middle(self.down[1](medium), time) + guidance.middle
        skips = [guidance.scales[1]], [medium, guidance.scales[0]], [fine]
        for block, skip in zip(self.up, skips, strict=True):
            features = block(torch.cat([F.interpolate(features, skip[0].shape[2:]), *skip], dim=1))
        latents: Tensor = self.out(features)
        return latents


class Redrawer(nn.Module):
    """Answers with the good tablet's latent, not with the noise: one step is then enough."""

    def __init__(self) -> None:
        super().__init__()
        self.entry, self.hint = convolution(CHANNELS, NARROW, 1), convolution(CHANNELS, NARROW, 1)
        self.assistant = blocks.AssistedReconstruction(NARROW, (NARROW, WIDE), first_stride=2)
        self.denoiser = Denoiser()

    def forward(self, latents: Tensor, noise: Tensor, times: Tensor) -> Tensor:
        noisy, time = self.entry(blocks.noised(latents, noise, times)), blocks.time_features(times)
        redrawn: Tensor = self.denoiser(noisy, time, self.assistant(self.hint(latents), noisy, time))
        return redrawn


class CompactVerifier(AnomalyNetwork):
    """The noise is drawn once, and is part of the recipe."""

    noise: Tensor

    def __init__(self, features: Features, height: int, width: int) -> None:
        super().__init__()
        self.features, self.projection, self.redrawer = features, Projection(), Redrawer()
        self.fusion = blocks.ScaleFusion(
            nn.Sequential(nn.Conv2d(CHANNELS, NARROW, 1), nn.GELU()), (NARROW,) * 4
        )
        self.register_buffer("noise", torch.randn(1, CHANNELS, height // CELL_PX, width // CELL_PX))

    def maps_of(self, pictures: Tensor) -> Tensor:
        latents = self.projection(self.features.of(pictures))
        redrawn = self.redrawer(latents, self.noise, blocks.at_time(TIME, latents))
        return smoothed(self.fusion(latents, redrawn))[:, 0]

    def blueprint(self) -> dict[str, Any]:
        return {"network": "compact verifier"}


def train(verifier: CompactVerifier, features: TrainingPairs, steps: int, trainer: Trainer) -> None:
    """The redrawer learns to undo noise and marks alike, while SF learns where it had a mark to undo."""
    verifier.projection.fit(features.defective[:64])
    contrast = blocks.Contrast()
    learners = trainer.adopt(nn.ModuleList([trainer.adopt(verifier).redrawer, verifier.fusion, contrast]))
    # Drawing fresh noise would cost a tenth of each step.
    noises = torch.randn(64, *verifier.noise.shape[1:]).to(torch.bfloat16, memory_format=torch.channels_last)

    def loss() -> Tensor:
        good, defective, masks = map(trainer.take, features.draw(BATCH_SIZE))
        noise = trainer.take(noises[torch.randint(len(noises), (BATCH_SIZE,))])
        times = trainer.take(torch.randint(*TRAINING_TIMES, (BATCH_SIZE,)))
        with trainer.autocast():
            wanted, seen = verifier.projection(good), verifier.projection(defective)
            redrawn = verifier.redrawer(seen, noise, times)
            maps = verifier.fusion(seen, redrawn.detach())
        total: Tensor = (redrawn - wanted).float().square().mean() + contrast(maps, masks)
        return total

    optimiser = torch.optim.AdamW(learners.parameters(), weight_decay=0.05, fused=True)
    trainer.fit("Teaching the verifier", learners, optimiser, one_cycle(LEARNING_RATE), steps, loss)
