"""Preset `compact`: the latent is pretrained features, and one step redraws it. Nothing is decoded."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pillgate.inference.engines.torch import CELL_PX, AnomalyNetwork, as_input
from pillgate.training.models.diffusion import blocks
from pillgate.training.models.layers import Features, Projection, convolution, levelling_of, smoothed
from pillgate.training.models.trainer import Trainer, one_cycle
from pillgate.training.pairs import TrainingPairs

CHANNELS = 160
NARROW, WIDE = 64, 96
TIME = 250
TRAINING_TIMES = 50, 450
BATCH_SIZE = 4
LEARNING_RATE = 3e-3
LEAST_VARIANCE_SHARE = 0.02  # of the mean, so that rounding is not whitened too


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


class FusionVerifier(AnomalyNetwork):
    """Judges by SF alone, as recipes of formats 1 and 2 do. The noise is drawn once, and is in the recipe."""

    noise: Tensor

    def __init__(self, features: Features, height: int, width: int) -> None:
        super().__init__()
        self.features, self.projection, self.redrawer = features, Projection(CHANNELS), Redrawer()
        self.fusion = blocks.ScaleFusion(
            nn.Sequential(nn.Conv2d(CHANNELS, NARROW, 1), nn.GELU()), (NARROW,) * 4
        )
        self.register_buffer("noise", torch.randn(1, CHANNELS, height // CELL_PX, width // CELL_PX))

    def redraw(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """The latents as seen, and as redrawn."""
        latents = self.projection(self.features.of(pictures))
        return latents, self.redrawer(latents, self.noise, blocks.at_time(TIME, latents))

    def maps_of(self, pictures: Tensor) -> Tensor:
        return smoothed(self.fusion(*self.redraw(pictures)))[:, 0]

    def blueprint(self) -> dict[str, Any]:
        return {"network": "compact verifier"}


class CompactVerifier(FusionVerifier):
    """SF knows only what marks look like. So its distance is joined with one that knows only good tablets."""

    levelling: Tensor

    def __init__(self, features: Features, height: int, width: int) -> None:
        super().__init__(features, height, width)
        self.whitening = nn.Conv2d(CHANNELS, CHANNELS, 1, bias=False).requires_grad_(False)
        self.register_buffer("levelling", torch.zeros(1, height // CELL_PX, width // CELL_PX))

    def strangeness(self, gaps: Tensor) -> Tensor:
        """The squared Mahalanobis distance of the gaps, by how those of good tablets vary."""
        whitened: Tensor = self.whitening(smoothed(gaps))
        return (whitened * whitened).mean(dim=1, keepdim=True)

    def maps_of(self, pictures: Tensor) -> Tensor:
        seen, redrawn = self.redraw(pictures)
        fused = smoothed(self.fusion(seen, redrawn))
        return (fused * (self.strangeness(seen - redrawn) + self.levelling)).sqrt()[:, 0]

    def blueprint(self) -> dict[str, Any]:
        return {"network": "compact verifier 2"}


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


def level_maps(verifier: CompactVerifier, crops: Tensor, trainer: Trainer) -> None:
    gaps = trainer.run(lambda some: torch.sub(*verifier.redraw(as_input(some))), crops[:256])
    places = smoothed(gaps[::2].float()).permute(0, 2, 3, 1).flatten(0, 2)
    variances, directions = torch.linalg.eigh(places.T.cov())
    whitening = directions / (variances + LEAST_VARIANCE_SHARE * variances.mean()).sqrt()
    verifier.whitening.weight.copy_(whitening.T[..., None, None])
    verifier.levelling.copy_(levelling_of(trainer.run(verifier.strangeness, gaps)))
