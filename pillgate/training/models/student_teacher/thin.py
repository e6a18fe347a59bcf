"""The static teacher of preset `compact`: six plain convolutions, distilled from ResNet-18 on the product."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize

from pillgate.inference.engines.torch import as_input
from pillgate.training.models.layers import Projection, convolution, marks_loss
from pillgate.training.models.trainer import Trainer, one_cycle
from pillgate.training.pairs import TrainingPairs

CHANNELS = 96
WIDTHS = 32, 48, 96  # at a half, a quarter and an eighth of the crop's size
BATCH_SIZE = 4
LEARNING_RATE = 6e-3
MARKED_WEIGHT = 2.0  # a marked cell's error counts this much more
MARKS_SHARE = 0.25  # more makes it blind to defects that are unlike the synthetic ones
NOISE_VARIANCE = 2e-3  # of a normalised pixel; about 2.5 levels


def thin_teacher() -> nn.Sequential:
    half, quarter, eighth = WIDTHS
    return nn.Sequential(
        convolution(3, half, stride=2),
        convolution(half, quarter, stride=2),
        convolution(quarter, quarter),
        convolution(quarter, eighth, stride=2),
        convolution(eighth, eighth),
        nn.Conv2d(eighth, CHANNELS, 1),
    )


class Whitening(nn.Module):
    """The first filters learn on whitened patches, where a faint line or hue weighs as much as an edge."""

    matrix: Tensor

    def __init__(self, pictures: Tensor) -> None:
        super().__init__()
        patches = F.unfold(pictures, 3, stride=3).transpose(1, 2).flatten(0, 1)
        variances, directions = torch.linalg.eigh(patches.double().T.cov())
        self.register_buffer("matrix", (directions / (variances + NOISE_VARIANCE).sqrt()).T.float())

    def forward(self, filters: Tensor) -> Tensor:
        return (filters.flatten(1)[..., None] * self.matrix).sum(dim=1).reshape(filters.shape)


def distil(crops: TrainingPairs, features: TrainingPairs, steps: int, trainer: Trainer) -> nn.Sequential:
    """It learns ResNet's principal components on defective tablets, and to keep what shows their marks."""
    projection = Projection(CHANNELS)
    projection.fit(features.defective[:64])
    targets = trainer.run(trainer.adopt(projection), features.defective)
    teacher = thin_teacher()
    first = teacher.get_submodule("0.0")
    parametrize.register_parametrization(first, "weight", Whitening(as_input(crops.good[:32])))
    finder = nn.Sequential(convolution(CHANNELS, 32, 1), nn.Conv2d(32, 1, 1))
    learners = trainer.adopt(nn.ModuleList([teacher, finder]))

    def loss() -> Tensor:
        chosen = torch.randint(len(targets), (BATCH_SIZE,))
        pictures, wanted, masks = (
            trainer.take(each[chosen]) for each in (crops.defective, targets, crops.masks)
        )
        with trainer.autocast():
            given = teacher(as_input(pictures))
            odds = finder(given)
        errors = (given.float() - wanted).square().mean(dim=1, keepdim=True)
        copying: Tensor = (errors * (1 + MARKED_WEIGHT * (masks > 0))).mean()
        return copying + MARKS_SHARE * marks_loss(odds.float(), masks)

    optimiser = torch.optim.AdamW(learners.parameters(), fused=True)
    trainer.fit("Distilling the teacher", learners, optimiser, one_cycle(LEARNING_RATE), steps, loss)
    parametrize.remove_parametrizations(first, "weight")
    return teacher.requires_grad_(False)
