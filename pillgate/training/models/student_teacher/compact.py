"""Preset `compact`: three small networks on pretrained features, and how they are trained."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pillgate.inference.engines.torch import CELL_PX, AnomalyNetwork, as_input
from pillgate.training.models.layers import FINE_CHANNELS, Features, convolution, smoothed
from pillgate.training.models.student_teacher.losses import COMPACT, Losses
from pillgate.training.models.student_teacher.maps import greater
from pillgate.training.models.trainer import Trainer, one_cycle
from pillgate.training.pairs import TrainingPairs

BATCH_SIZE = 4
LEARNING_RATE = 2e-3


class TrainableTeacher(nn.Module):
    """A: redraws T's features from 64 numbers, too few to carry a defect."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        grid = (height // 16, width // 16)
        cells = grid[0] * grid[1]
        self.layers = nn.Sequential(
            nn.AvgPool2d(2),
            convolution(3, 16, stride=2),
            convolution(16, 32, stride=2),
            convolution(32, 16, stride=2),
            nn.Flatten(),
            nn.Linear(16 * cells, 64),
            nn.LayerNorm(64),
            nn.Linear(64, 16 * cells),
            nn.Unflatten(1, (16, *grid)),
            convolution(16, 64),
            nn.Upsample(scale_factor=2),
            convolution(64, 64),
            nn.Conv2d(64, FINE_CHANNELS, 1),
        )

    def forward(self, pictures: Tensor) -> Tensor:
        features: Tensor = self.layers(pictures)
        return features


class Student(nn.Module):
    """S: reads T's features through a bottleneck, and answers once for each teacher."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            convolution(FINE_CHANNELS, width, kernel=1),
            convolution(width, width, stride=2),
            nn.Dropout(0.2),
            convolution(width, width),
            convolution(width, width),
            nn.Upsample(scale_factor=2),
            convolution(width, width),
        )
        self.like_static = nn.Conv2d(width, FINE_CHANNELS, 1)
        self.like_trainable = nn.Conv2d(width, FINE_CHANNELS, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        shared = self.trunk(features)
        return self.like_static(shared), self.like_trainable(shared)


class CompactDetector(AnomalyNetwork):
    """A tablet's raw score is its map's maximum."""

    levelling: Tensor
    map_weights: Tensor

    def __init__(self, features: Features, height: int, width: int) -> None:
        super().__init__()
        self.features = features  # smoothed, they are the static teacher T
        self.trainable = TrainableTeacher(height, width)
        self.student = Student()
        self.register_buffer("levelling", torch.zeros(2, height // CELL_PX, width // CELL_PX))
        self.register_buffer("map_weights", torch.tensor([1.0, 0.0]))

    def both_maps(self, crops: Tensor) -> Tensor:
        return self._both_maps(as_input(crops))

    def _both_maps(self, pictures: Tensor) -> Tensor:
        """N x 2 x H x W: the student against the static teacher, then against the trainable one."""
        features = smoothed(self.features.of(pictures))
        like_static, like_trainable = self.student(features)
        gaps = features - like_static, self.trainable(pictures).float() - like_trainable
        # A speck of dust lights one cell, and a defect several: smoothing favours the defect.
        return smoothed(torch.stack([(gap * gap).mean(dim=1) for gap in gaps], dim=1)) + self.levelling

    def maps_of(self, pictures: Tensor) -> Tensor:
        return greater(self._both_maps(pictures), self.map_weights)

    def blueprint(self) -> dict[str, Any]:
        return {"network": "compact detector"}


def train(
    detector: CompactDetector,
    crops: TrainingPairs,
    features: TrainingPairs,
    steps: int,
    trainer: Trainer,
    losses: Losses = COMPACT,
) -> None:
    """In half of each mini-batch the student sees a defective tablet, and must answer for the good one."""
    learners = nn.ModuleList([trainer.adopt(detector).student, detector.trainable])
    half = BATCH_SIZE // 2

    def loss() -> Tensor:
        chosen = torch.randint(len(features.defective), (BATCH_SIZE,))
        source = chosen % len(features.good)
        static = smoothed(trainer.take(features.good[source]))
        shown = torch.cat([static[:half], smoothed(trainer.take(features.defective[chosen[half:]]))])
        with trainer.autocast():
            trainable = detector.trainable(as_input(trainer.take(crops.good[source]))).float()
            like_static, like_trainable = detector.student(shown)
        return losses.total(
            losses.soft_hard((static - like_static).float().square()),
            F.mse_loss(like_trainable[:half].float(), trainable[:half]),
            F.mse_loss(trainable, static.float()),
        )

    optimiser = torch.optim.AdamW(learners.parameters(), fused=True)
    trainer.fit("Teaching the student", learners, optimiser, one_cycle(LEARNING_RATE), steps, loss)
