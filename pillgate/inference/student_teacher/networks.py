"""The three networks of preset `compact`, and the detector that joins them."""

from pathlib import Path

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pillgate.core.errors import BadInput

BACKBONE = "resnet18.a1_in1k"
CHANNELS = 192


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def smoothed(maps: Tensor) -> Tensor:
    return F.avg_pool2d(maps, 3, 1, 1)


def as_input(crops: Tensor) -> Tensor:
    """From bytes, N x H x W x RGB, to what ImageNet networks expect."""
    mean = torch.tensor([123.675, 116.28, 103.53])
    deviation = torch.tensor([58.395, 57.12, 57.375])
    return ((crops.float() - mean) / deviation).permute(0, 3, 1, 2)


def load_backbone(weights: Path | None) -> nn.Module:
    """Layers 1 and 2 of a ResNet-18, from a safetensors file or else from Hugging Face."""
    try:
        return timm.create_model(
            BACKBONE,
            pretrained=True,
            pretrained_cfg_overlay={"file": str(weights)} if weights else None,
            features_only=True,
            out_indices=(1, 2),
        )
    except Exception as error:  # the hub, safetensors and torch each raise their own kinds
        raise BadInput(
            f"The teacher's weights did not load from {weights or 'huggingface.co'} "
            f"({type(error).__name__}). Download model.safetensors of timm/{BACKBONE} "
            "and name it with --weights."
        ) from error


class StaticTeacher(nn.Module):
    """T: frozen fine features, normalised per channel over the good tablets."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone.eval().requires_grad_(False)
        self.register_buffer("mean", torch.zeros(1, CHANNELS, 1, 1))
        self.register_buffer("deviation", torch.ones(1, CHANNELS, 1, 1))

    def forward(self, pictures: Tensor) -> Tensor:
        fine, coarse = self.backbone(pictures)
        features = torch.cat([F.max_pool2d(fine, 2), coarse], dim=1)
        return smoothed((features - self.mean) / self.deviation)


class TrainableTeacher(nn.Module):
    """A: redraws T's features from 64 numbers, too few to carry a defect."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        grid = (height // 16, width // 16)
        cells = grid[0] * grid[1]
        self.layers = nn.Sequential(
            nn.AvgPool2d(2),
            _conv(3, 16, stride=2),
            _conv(16, 32, stride=2),
            _conv(32, 16, stride=2),
            nn.Flatten(),
            nn.Linear(16 * cells, 64),
            nn.LayerNorm(64),
            nn.Linear(64, 16 * cells),
            nn.Unflatten(1, (16, *grid)),
            _conv(16, 64),
            nn.Upsample(scale_factor=2),
            _conv(64, 64),
            nn.Conv2d(64, CHANNELS, 1),
        )

    def forward(self, pictures: Tensor) -> Tensor:
        features: Tensor = self.layers(pictures)
        return features


class Student(nn.Module):
    """S: reads T's features through a bottleneck, and answers once for each teacher."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            _conv(CHANNELS, width, kernel=1),
            _conv(width, width, stride=2),
            nn.Dropout(0.2),
            _conv(width, width),
            _conv(width, width),
            nn.Upsample(scale_factor=2),
            _conv(width, width),
        )
        self.like_static = nn.Conv2d(width, CHANNELS, 1)
        self.like_trainable = nn.Conv2d(width, CHANNELS, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        shared = self.trunk(features)
        return self.like_static(shared), self.like_trainable(shared)


class Detector(nn.Module):
    """From crops to heat maps at 1/8 scale. A tablet's raw score is its map's maximum."""

    levelling: Tensor
    map_weights: Tensor

    def __init__(self, backbone: nn.Module, height: int, width: int) -> None:
        super().__init__()
        self.static = StaticTeacher(backbone)
        self.trainable = TrainableTeacher(height, width)
        self.student = Student()
        self.register_buffer("levelling", torch.zeros(2, height // 8, width // 8))
        self.register_buffer("map_weights", torch.tensor([1.0, 0.0]))

    def both_maps(self, crops: Tensor) -> Tensor:
        """N x 2 x H x W: the student against the static teacher, then against the trainable one."""
        pictures = as_input(crops)
        features = self.static(pictures)
        like_static, like_trainable = self.student(features)
        gaps = features - like_static, self.trainable(pictures) - like_trainable
        # A speck of dust lights one cell, and a defect several: smoothing favours the defect.
        return smoothed(torch.stack([(gap * gap).mean(dim=1) for gap in gaps], dim=1)) + self.levelling

    def forward(self, crops: Tensor) -> Tensor:
        return (self.both_maps(crops) * self.map_weights[:, None, None]).amax(dim=1)
