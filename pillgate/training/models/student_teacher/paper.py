"""Preset `paper`: PDN-M and its autoencoder as published, and how they are trained."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pillgate.imaging.pixels import Picture
from pillgate.inference.engines.torch import CELL_PX, AnomalyNetwork, as_input
from pillgate.training.models.layers import Normaliser, loading
from pillgate.training.models.student_teacher.losses import PAPER
from pillgate.training.models.trainer import Schedule, Trainer

LONGEST_SIDE_PX = 1024
GREY_SHARE = 0.1

SIDE_PX = 256
STRIDE_PX = 4
BORDER_CELLS = 4  # unpadded convolutions lose this many on each side
CELLS = SIDE_PX // STRIDE_PX - 2 * BORDER_CELLS
WIDTH, CHANNELS = 256, 384
STEPS = 70_000
AUGMENTATION = 0.2


@lru_cache(maxsize=64)
def _picture(path: Path) -> Picture:
    from pillgate.imaging.files import read_picture  # not above: the GPU check runs without pydantic

    picture = read_picture(path)
    scale = LONGEST_SIDE_PX / max(picture.shape)
    size = max(1, round(scale * picture.shape[1])), max(1, round(scale * picture.shape[0]))
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA) if scale < 1 else picture


def random_view(paths: Sequence[Path], side_px: int) -> Tensor:
    """1 x side x side x RGB: some part of some picture, zoomed, turned, mirrored and tinted."""
    rng = np.random.default_rng(int(torch.randint(2**62, ())))
    picture = _picture(paths[int(rng.integers(len(paths)))])
    shortest = min(picture.shape[:2])
    span = max(1, round(min(shortest, shortest * side_px / 256 * rng.uniform(0.3, 1.2))))
    top, left = (rng.integers(side - span + 1) for side in picture.shape[:2])
    view = cv2.resize(
        picture[top : top + span, left : left + span], (side_px, side_px), interpolation=cv2.INTER_AREA
    )
    tinted = np.rot90(view[:, :: rng.choice((-1, 1))], int(rng.integers(4))) * rng.uniform(0.6, 1.2, 3)
    if rng.random() < GREY_SHARE:
        tinted[:] = tinted.mean(axis=2, keepdims=True)
    return torch.from_numpy(np.ascontiguousarray(tinted.clip(0, 255), np.float32))[None]


class PatchNetwork(nn.Sequential):
    """PDN-M. Each output describes one patch of 33 x 33 pixels."""

    def __init__(self, channels: int = CHANNELS, width: int = WIDTH) -> None:
        super().__init__(
            *(nn.Conv2d(3, width, 4), nn.ReLU(), nn.AvgPool2d(2)),
            *(nn.Conv2d(width, 2 * width, 4), nn.ReLU(), nn.AvgPool2d(2)),
            *(nn.Conv2d(2 * width, 2 * width, 1), nn.ReLU()),
            *(nn.Conv2d(2 * width, 2 * width, 3), nn.ReLU()),
            *(nn.Conv2d(2 * width, channels, 4), nn.ReLU()),
            nn.Conv2d(channels, channels, 1),
        )
        self.channels, self.width = channels, width


def load_teacher(path: Path) -> PatchNetwork:
    with loading("The static teacher", path, "Make one with `pillgate distil`."):
        weights = safetensors.torch.load_file(path)
        teacher = PatchNetwork(channels=len(weights["12.bias"]), width=len(weights["0.bias"]))
        teacher.load_state_dict(weights)
    return teacher.requires_grad_(False)


def autoencoder(channels: int, width: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((3, width // 2, width // 2, width, width, width)):
        layers += [nn.Conv2d(inputs, outputs, 4, stride=2, padding=1), nn.ReLU()]
    layers.append(nn.Conv2d(width, width, 8))
    for side in (3, 8, 15, 32, 63, 127):
        layers += [nn.Upsample(side, mode="bilinear"), nn.Conv2d(width, width, 4, padding=2)]
        layers += [nn.ReLU(), nn.Dropout(0.2)]
    layers += [nn.Upsample(CELLS, mode="bilinear"), nn.Conv2d(width, width, 3, padding=1), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(width, channels, 3, padding=1))


def squared(crops: Tensor) -> Tensor:
    """Crops resized to the published input; still N x H x W x RGB, in levels."""
    return F.interpolate(crops.permute(0, 3, 1, 2).float(), SIDE_PX, mode="bilinear").permute(0, 2, 3, 1)


def augmented(pictures: Tensor) -> Tensor:
    """Brightness, contrast or saturation, by up to 20% either way."""
    grey = (pictures * pictures.new_tensor([0.299, 0.587, 0.114])).sum(dim=3, keepdim=True)
    anchor = (grey.new_zeros(()), grey.mean(), grey)[int(torch.randint(3, ()))]
    return (anchor + (pictures - anchor) * (1 + AUGMENTATION * (2 * float(torch.rand(())) - 1))).clamp(0, 255)


class PaperDetector(AnomalyNetwork):
    map_weights: Tensor

    def __init__(self, teacher: PatchNetwork) -> None:
        super().__init__()
        self.teacher, self.normaliser = teacher, Normaliser(teacher.channels)
        self.trainable = autoencoder(teacher.channels, teacher.width // 4)
        self.student = PatchNetwork(2 * teacher.channels, teacher.width)
        self.register_buffer("map_weights", torch.ones(2))

    def static(self, pictures: Tensor) -> Tensor:
        features: Tensor = self.normaliser(self.teacher(pictures))
        return features

    def both_maps(self, crops: Tensor) -> Tensor:
        return self._both_maps(as_input(crops))

    def _both_maps(self, pictures: Tensor) -> Tensor:
        pictures = F.interpolate(pictures, SIDE_PX, mode="bilinear")
        like_static, like_trainable = self.student(pictures).unflatten(1, (2, -1)).unbind(dim=1)
        gaps = self.static(pictures) - like_static, self.trainable(pictures).float() - like_trainable
        return torch.stack([(gap * gap).mean(dim=1) for gap in gaps], dim=1)

    def maps_of(self, pictures: Tensor) -> Tensor:
        mixed = (self._both_maps(pictures) * self.map_weights[:, None, None]).mean(dim=1, keepdim=True)
        grid = pictures.shape[2] // CELL_PX, pictures.shape[3] // CELL_PX
        fine = F.interpolate(F.pad(mixed, (BORDER_CELLS,) * 4), (2 * grid[0], 2 * grid[1]), mode="bilinear")
        return F.avg_pool2d(fine, 2)[:, 0]

    def blueprint(self) -> dict[str, Any]:
        return {"network": "paper detector", "channels": self.teacher.channels, "width": self.teacher.width}


def learning_rate(steps: int) -> Schedule:
    """The paper's at its 70,000 steps. A shorter run takes longer strides."""
    rate = 1e-4 * min(10, max(1, STEPS / steps) ** 0.5)
    return lambda done: rate if done < 0.95 else rate / 10


def train(
    detector: PaperDetector,
    crops: Tensor,
    natural: Sequence[Path],
    steps: int,
    window_px: int,
    trainer: Trainer,
) -> None:
    """One tablet a step. The patch networks see `window_px` of it: the paper's is all of it, 256."""
    trainer.adopt(detector)
    sample = crops[:: 1 + len(crops) * 10 // steps]
    raw = trainer.run(lambda some: detector.teacher(as_input(squared(some))), sample[:64], "Normalising", 1)
    detector.normaliser.fit(raw)
    learners = nn.ModuleList([detector.student, detector.trainable])
    cells = window_px // STRIDE_PX - 2 * BORDER_CELLS

    def loss() -> Tensor:
        tablet = squared(trainer.take(crops[torch.randint(len(crops), (1,))]))
        plain, altered = as_input(tablet), as_input(augmented(tablet))
        unrelated = as_input(trainer.take(random_view(natural, window_px)))
        top, left = (int(corner) for corner in torch.randint(CELLS - cells + 1, (2,)))
        rows, columns = (slice(STRIDE_PX * at, STRIDE_PX * at + window_px) for at in (top, left))
        windows = torch.cat([plain, altered])[..., rows, columns]
        with trainer.autocast():
            static, static_altered = detector.static(windows).float()
            trainable = detector.trainable(altered)[0, :, top : top + cells, left : left + cells].float()
            answers = detector.student(torch.cat([windows, unrelated])).float()
        like_static, like_trainable = answers.chunk(2, dim=1)
        penalty = like_static[2].square().mean()
        return PAPER.total(
            PAPER.soft_hard((static - like_static[:1]).square()) + penalty,
            F.mse_loss(like_trainable[1], trainable),
            F.mse_loss(trainable, static_altered),
        )

    optimiser = torch.optim.Adam(learners.parameters(), weight_decay=1e-5, fused=True)
    trainer.fit("Teaching the student", learners, optimiser, learning_rate(steps), steps, loss)


def weigh_maps(detector: PaperDetector, held_out: Tensor, trainer: Trainer) -> None:
    """0.1 x (map - q90) / (q99.5 - q90), without the shift: it reorders nothing, and a score is positive."""
    maps = trainer.run(detector.both_maps, held_out, "Weighing the maps", 1).float()
    low, high = maps.transpose(0, 1).flatten(1).quantile(torch.tensor([0.9, 0.995]), dim=1)
    detector.map_weights.copy_(0.1 / (high - low).clamp(min=1e-9))
