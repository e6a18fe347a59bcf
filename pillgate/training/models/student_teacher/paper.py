"""Preset `paper`: a student and two teachers, built from PDNs and the published autoencoder."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pillgate.inference.engines.torch import CELL_PX, AnomalyNetwork, as_input
from pillgate.training.models.layers import Normaliser, smoothed
from pillgate.training.models.student_teacher import pdn
from pillgate.training.models.student_teacher.losses import PAPER
from pillgate.training.models.student_teacher.maps import greater
from pillgate.training.models.student_teacher.pdn import BORDER_CELLS, BORDER_PX, STRIDE_PX, PatchNetwork
from pillgate.training.models.trainer import Schedule, Trainer, one_cycle

SIDE_PX = 256
STEPS, LEARNING_RATE = 70_000, 1e-4
HIGHEST_LEARNING_RATE = 2e-3
AUGMENTATION = 0.2


def autoencoder(channels: int, width: int, cells: tuple[int, int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((3, width // 2, width // 2, width, width, width)):
        layers += [nn.Conv2d(inputs, outputs, 4, stride=2, padding=1), nn.ReLU()]
    layers.append(nn.Conv2d(width, width, 8))
    for side in (3, 8, 15, 32, 63, 127):
        layers += [nn.Upsample(side, mode="bilinear"), nn.Conv2d(width, width, 4, padding=2)]
        layers += [nn.ReLU(), nn.Dropout(0.2)]
    layers += [nn.Upsample(cells, mode="bilinear"), nn.Conv2d(width, width, 3, padding=1), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(width, channels, 3, padding=1))


def squared(pictures: Tensor) -> Tensor:
    return F.interpolate(pictures, SIDE_PX, mode="bilinear")


def padded(pictures: Tensor) -> Tensor:
    """With more belt all round, so that a PDN describes every place of the crop, out to the tablet's tips."""
    return F.pad(pictures, (BORDER_PX,) * 4, mode="replicate")


def augmented(pictures: Tensor) -> Tensor:
    """Brightness, contrast or saturation, by up to 20% either way."""
    grey = (pictures * pictures.new_tensor([0.299, 0.587, 0.114])).sum(dim=3, keepdim=True)
    anchor = (grey.new_zeros(()), grey.mean(), grey)[int(torch.randint(3, ()))]
    return (anchor + (pictures - anchor) * (1 + AUGMENTATION * (2 * float(torch.rand(())) - 1))).clamp(0, 255)


class _PatchDetector(AnomalyNetwork):
    map_weights: Tensor

    def __init__(self, teacher: PatchNetwork, cells: tuple[int, int]) -> None:
        super().__init__()
        self.teacher, self.normaliser = teacher, Normaliser(teacher.channels)
        self.trainable = autoencoder(teacher.channels, teacher.width // 4, cells)
        self.student = PatchNetwork(2 * teacher.channels, teacher.width, teacher.small)
        self.register_buffer("map_weights", torch.ones(2))

    def static(self, pictures: Tensor) -> Tensor:
        features: Tensor = self.normaliser(self.teacher(pictures))
        return features

    def errors(self, pictures: Tensor, square: Tensor) -> Tensor:
        """N x 2 x H x W: the student against the static teacher, then against the trainable one."""
        like_static, like_trainable = self.student(pictures).unflatten(1, (2, -1)).unbind(dim=1)
        gaps = self.static(pictures) - like_static, self.trainable(square).float() - like_trainable
        return torch.stack([(gap * gap).mean(dim=1) for gap in gaps], dim=1)


class PaperDetector(_PatchDetector):
    """The PDNs read the crop as it is. Only the autoencoder, whose layers fix its input, reads a square."""

    levelling: Tensor

    def __init__(self, teacher: PatchNetwork, height: int, width: int) -> None:
        super().__init__(teacher, (height // STRIDE_PX, width // STRIDE_PX))
        self.register_buffer("levelling", torch.zeros(2, height // CELL_PX, width // CELL_PX))
        pdn.initialise(self.student)
        pdn.initialise(self.trainable)

    def both_maps(self, crops: Tensor) -> Tensor:
        return self._both_maps(as_input(crops))

    def _both_maps(self, pictures: Tensor) -> Tensor:
        errors = self.errors(padded(pictures), squared(pictures))
        return smoothed(F.avg_pool2d(errors, CELL_PX // STRIDE_PX)) + self.levelling

    def maps_of(self, pictures: Tensor) -> Tensor:
        return greater(self._both_maps(pictures), self.map_weights)

    def blueprint(self) -> dict[str, Any]:
        shape = {"channels": self.teacher.channels, "width": self.teacher.width, "small": self.teacher.small}
        return {"network": "paper detector 2", **shape}


class SquaredDetector(_PatchDetector):
    """Runs the recipes of version 0.1.0, whose PDNs read a square too. Nothing teaches it any more."""

    def __init__(self, teacher: PatchNetwork) -> None:
        cells = SIDE_PX // STRIDE_PX - 2 * BORDER_CELLS
        super().__init__(teacher, (cells, cells))

    def maps_of(self, pictures: Tensor) -> Tensor:
        square = squared(pictures)
        weighted = self.errors(square, square) * self.map_weights[:, None, None]
        mixed = F.pad(weighted.mean(dim=1, keepdim=True), (BORDER_CELLS,) * 4)
        grid = pictures.shape[2] // CELL_PX, pictures.shape[3] // CELL_PX
        return F.avg_pool2d(F.interpolate(mixed, (2 * grid[0], 2 * grid[1]), mode="bilinear"), 2)[:, 0]


def peak_rate(steps: int, width: int) -> float:
    """The paper's at its steps and width. A shorter run or a narrower network takes a higher one."""
    shortfall = max(1, STEPS / steps) * max(1, pdn.WIDTH / width)
    return float(min(HIGHEST_LEARNING_RATE, LEARNING_RATE * shortfall**0.5))


def learning_rate(steps: int, width: int) -> Schedule:
    rate = peak_rate(steps, width)
    if steps < STEPS:
        return one_cycle(rate)
    return lambda done: rate if done < 0.95 else rate / 10


def random_window(cells: int, most: int) -> slice:
    """Drawn as if it could hang over either end, so that the outline is visited as often as the middle."""
    size = min(cells, most)
    first = min(max(0, int(torch.randint(1 - size, cells, ()))), cells - size)
    return slice(first, first + size)


def train(
    detector: PaperDetector,
    crops: Tensor,
    unrelated: Callable[[], Tensor],
    steps: int,
    window_px: int | None,
    trainer: Trainer,
) -> None:
    """One tablet a step, or `window_px` of it. `unrelated` draws a picture for the penalty."""
    trainer.adopt(detector)
    sample = crops[: min(64, 1 + steps // 10)]
    detector.normaliser.fit(
        trainer.run(lambda some: detector.teacher(padded(as_input(some))), sample, "Normalising", 1)
    )
    learners = nn.ModuleList([detector.student, detector.trainable])
    grid = [side // STRIDE_PX for side in crops.shape[1:3]]
    most = window_px // STRIDE_PX - 2 * BORDER_CELLS if window_px else max(grid)

    def loss() -> Tensor:
        tablet = trainer.take(crops[torch.randint(len(crops), (1,))]).float()
        pictures = as_input(torch.cat([tablet, augmented(tablet)]))
        other = as_input(trainer.take(unrelated()))
        cells = [random_window(side, most) for side in grid]
        rows, columns = (slice(STRIDE_PX * at.start, STRIDE_PX * at.stop + 2 * BORDER_PX) for at in cells)
        windows = padded(pictures)[..., rows, columns]
        with trainer.autocast():
            static, static_altered = detector.static(windows).float()
            trainable = detector.trainable(squared(pictures[1:]))[0, :, cells[0], cells[1]].float()
            like_static, like_trainable = detector.student(windows).float().chunk(2, dim=1)
            penalty = detector.student(other)[:, : detector.teacher.channels].float().square().mean()
        return PAPER.total(
            PAPER.soft_hard((static - like_static[:1]).square()) + penalty,
            F.mse_loss(like_trainable[1], trainable),
            F.mse_loss(trainable, static_altered),
        )

    optimiser = torch.optim.Adam(learners.parameters(), weight_decay=1e-5, fused=True)
    schedule = learning_rate(steps, detector.teacher.width)
    trainer.fit("Teaching the student", learners, optimiser, schedule, steps, loss)
