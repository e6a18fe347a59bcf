"""Stage 1 as recipes of formats 1 and 2 hold it, with ResNet-18 itself as the static teacher.

Nothing teaches it. The torch engines rebuild it from a recipe's weights.
"""

from typing import Any

import torch
from torch import Tensor, nn

from pillgate.inference.engines.torch import CELL_PX, AnomalyNetwork
from pillgate.training.models.layers import FINE_CHANNELS, Features, convolution, smoothed
from pillgate.training.models.student_teacher.maps import greater


class _Autoencoder(nn.Module):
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


class _WideStudent(nn.Module):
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


class ResNetDetector(AnomalyNetwork):
    """A tablet's raw score is its map's maximum."""

    levelling: Tensor
    map_weights: Tensor

    def __init__(self, features: Features, height: int, width: int) -> None:
        super().__init__()
        self.features = features  # smoothed, they are the static teacher T
        self.trainable = _Autoencoder(height, width)
        self.student = _WideStudent()
        self.register_buffer("levelling", torch.zeros(2, height // CELL_PX, width // CELL_PX))
        self.register_buffer("map_weights", torch.tensor([1.0, 0.0]))

    def maps_of(self, pictures: Tensor) -> Tensor:
        features = smoothed(self.features.of(pictures))
        like_static, like_trainable = self.student(features)
        gaps = features - like_static, self.trainable(pictures).float() - like_trainable
        both = smoothed(torch.stack([(gap * gap).mean(dim=1) for gap in gaps], dim=1)) + self.levelling
        return greater(both, self.map_weights)

    def blueprint(self) -> dict[str, Any]:
        return {"network": "compact detector"}
