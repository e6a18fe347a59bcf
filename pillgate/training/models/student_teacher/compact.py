"""Preset `compact`: three small networks on a thin teacher's features, and how they are trained."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pillgate.inference.engines.torch import CELL_PX, AnomalyNetwork, as_input
from pillgate.training.models.layers import Places, convolution, levelling_of, marks_loss, smoothed
from pillgate.training.models.student_teacher.losses import COMPACT, Losses
from pillgate.training.models.student_teacher.maps import greater
from pillgate.training.models.student_teacher.thin import CHANNELS
from pillgate.training.models.trainer import Trainer, one_cycle
from pillgate.training.pairs import TrainingPairs

BATCH_SIZE = 4
LEARNING_RATE = 4e-3
STUDENT_WIDTH, HEAD_WIDTH, CODE = 64, 32, 64
HEAD_WEIGHT = 0.15  # the power of the head's odds, by which the student's distance is multiplied


class TrainableTeacher(nn.Module):
    """A: redraws T's features from a code that is too short to carry a defect. It works at 1/16 scale."""

    def __init__(self, grid: tuple[int, int]) -> None:
        super().__init__()
        cells = grid[0] * grid[1]
        self.layers = nn.Sequential(
            convolution(CHANNELS, 8, 1),
            nn.Flatten(),
            nn.Linear(8 * cells, CODE),
            nn.LayerNorm(CODE),
            nn.Linear(CODE, 16 * cells),
            nn.Unflatten(1, (16, *grid)),
            convolution(16, 48),
            nn.Conv2d(48, CHANNELS, 1),
        )

    def forward(self, coarse: Tensor) -> Tensor:
        features: Tensor = self.layers(coarse)
        return features


class Student(nn.Module):
    """S: reads T's features through a bottleneck, and answers once for each teacher."""

    def __init__(self, grid: tuple[int, int], width: int = STUDENT_WIDTH) -> None:
        super().__init__()
        self.entry = convolution(CHANNELS, width, stride=2)
        self.places = Places(width, grid)
        self.trunk = nn.Sequential(nn.Dropout(0.1), convolution(width, width), convolution(width, width))
        self.like_static = nn.Sequential(
            nn.Upsample(scale_factor=2), convolution(width, width), nn.Conv2d(width, CHANNELS, 1)
        )
        self.like_trainable = nn.Conv2d(width, CHANNELS, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        shared = self.trunk(self.places(self.entry(features)))
        return self.like_static(shared), self.like_trainable(shared)


class Head(nn.Module):
    """The log odds that the student's error at a place comes from a mark, and not from dust or texture."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            convolution(2 * CHANNELS, HEAD_WIDTH, 1),
            convolution(HEAD_WIDTH, HEAD_WIDTH),
            nn.Conv2d(HEAD_WIDTH, 1, 3, padding=1),
        )

    def forward(self, gap: Tensor) -> Tensor:
        odds: Tensor = self.layers(torch.cat([gap, gap.abs()], dim=1))
        return odds


class CompactDetector(AnomalyNetwork):
    """A tablet's raw score is its map's maximum."""

    levelling: Tensor
    map_weights: Tensor

    def __init__(self, teacher: nn.Module, height: int, width: int) -> None:
        super().__init__()
        grid = height // 16, width // 16
        self.static, self.trainable = teacher, TrainableTeacher(grid)
        self.student, self.head = Student(grid), Head()
        self.register_buffer("levelling", torch.zeros(2, height // CELL_PX, width // CELL_PX))
        self.register_buffer("map_weights", torch.tensor([1.0, 0.0]))

    def errors(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """The student's errors against the static and the trainable teacher, and the head's log odds."""
        features = self.static(pictures)
        like_static, like_trainable = self.student(features)
        gap, coarse_gap = features - like_static, self.trainable(F.avg_pool2d(features, 2)) - like_trainable
        static, trainable = ((each * each).mean(dim=1, keepdim=True) for each in (gap, coarse_gap))
        both = torch.cat([static, F.interpolate(trainable, scale_factor=2.0)], dim=1)
        return smoothed(both.float()), self.head(gap).float()

    def both_maps(self, crops: Tensor) -> Tensor:
        return self._both_maps(as_input(crops))

    def _both_maps(self, pictures: Tensor) -> Tensor:
        errors, odds = self.errors(pictures)
        static, trainable = (errors + self.levelling).split(1, dim=1)
        # Squared, the trainable teacher's map spreads as widely over good tablets as the other does.
        return torch.cat([static.sqrt() * torch.exp(HEAD_WEIGHT * odds), trainable * trainable], dim=1)

    def maps_of(self, pictures: Tensor) -> Tensor:
        return greater(self._both_maps(pictures), self.map_weights)

    def blueprint(self) -> dict[str, Any]:
        return {"network": "compact detector 2"}


def train(
    detector: CompactDetector, features: TrainingPairs, steps: int, trainer: Trainer, losses: Losses = COMPACT
) -> None:
    """The student sees a defective tablet, and must answer for the good one. `features` are the teacher's."""
    learners = nn.ModuleList([trainer.adopt(detector).student, detector.trainable, detector.head])

    def loss() -> Tensor:
        good, defective, masks = map(trainer.take, features.draw(BATCH_SIZE))
        coarse = F.avg_pool2d(good, 2)
        with trainer.autocast():
            trainable = detector.trainable(coarse).float()
            like_static, like_trainable = detector.student(defective)
            odds = detector.head(defective - like_static.detach())
        # Under a mark, the student's answer for the trainable teacher is left free, so that it strays there.
        clear = F.max_pool2d(masks, 2) == 0
        following = losses.total(
            losses.soft_hard((good - like_static).float().square()),
            ((like_trainable.float() - trainable).square() * clear).mean(),
            F.mse_loss(trainable, coarse.float()),
        )
        return following + marks_loss(odds.float(), masks)

    optimiser = torch.optim.AdamW(learners.parameters(), weight_decay=0.05, fused=True)
    trainer.fit("Teaching the student", learners, optimiser, one_cycle(LEARNING_RATE), steps, loss)


def level_maps(detector: CompactDetector, crops: Tensor, trainer: Trainer) -> None:
    errors = trainer.run(lambda some: detector.errors(as_input(some))[0], crops[:512], exact=True)
    detector.levelling.copy_(levelling_of(errors))
