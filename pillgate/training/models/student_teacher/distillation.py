"""Distils preset `paper`'s static teacher from a pretrained network, on natural pictures or the product."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pillgate.core.errors import BadInput
from pillgate.core.files import can_create, write_whole
from pillgate.core.progress import Progress
from pillgate.imaging.files import list_pictures
from pillgate.inference.engines.torch import as_input
from pillgate.training.models.layers import FINE_BACKBONE, FINE_STAGES, Normaliser, load_backbone, smoothed
from pillgate.training.models.student_teacher import pdn
from pillgate.training.models.student_teacher.paper import peak_rate
from pillgate.training.models.student_teacher.views import natural_view, product_view
from pillgate.training.models.trainer import Trainer, checkpoints_beside, one_cycle, packed

FEWEST_PICTURES = 5
HELD_OUT_EVERY = 5
VIEWS_MEASURED = 48
MOST_PRODUCT_VIEWS = 6000  # their features take 0.6 GB
PRODUCT_BATCH_SIZE = 4
_INSIDE = slice(pdn.BORDER_CELLS, -pdn.BORDER_CELLS)  # the places that a PDN describes


@dataclass(frozen=True)
class DistilOptions:
    source: str
    steps: int
    batch: int
    side_px: int
    learning_rate: float
    seed: int
    width: int = pdn.WIDTH
    weights: Path | None = None


@dataclass(frozen=True)
class Distilled:
    """How closely the teacher follows its source on pictures that it never saw: a mean over channels."""

    taught_on: int
    held_out: int
    correlation_before: float
    correlation: float


class Source(nn.Module):
    """Layers 2 and 3, pooled to the teacher's channels and cut to the places that it describes."""

    def __init__(self, name: str, channels: int, weights: Path | None) -> None:
        super().__init__()
        self.backbone, self.normaliser = load_backbone(name, (2, 3), weights), Normaliser(channels)
        self._channels = channels // 2  # from each layer

    def forward(self, pictures: Tensor) -> Tensor:
        cells = pictures.shape[1] // pdn.STRIDE_PX
        # At twice the size, layer 2 has one cell for each of the teacher's.
        layers = self.backbone(F.interpolate(as_input(pictures), scale_factor=2, mode="bilinear"))
        pooled = (
            F.interpolate(_fewer_channels(smoothed(layer), self._channels), cells, mode="bilinear")
            for layer in layers
        )
        features: Tensor = self.normaliser(torch.cat(list(pooled), dim=1)[..., _INSIDE, _INSIDE])
        return features


def distil(folder: Path, out: Path, options: DistilOptions, progress: Progress) -> Distilled:
    paths = list_pictures(folder)
    if len(paths) < FEWEST_PICTURES:
        raise BadInput(f"{folder} has too few pictures: {len(paths)}. Give at least {FEWEST_PICTURES}.")
    _check_destination(out)
    held_out = paths[::HELD_OUT_EVERY][:VIEWS_MEASURED]
    train = sorted(set(paths) - set(held_out))
    # Stored checkpoints know this class as `Options`.
    fingerprint = f"{options} {folder.resolve()} {len(paths)}".removeprefix("Distil")
    trainer = Trainer(options.seed, progress, checkpoints_beside(out), fingerprint)
    teacher = trainer.adopt(pdn.PatchNetwork(pdn.CHANNELS * options.width // pdn.WIDTH, options.width))
    source = trainer.adopt(Source(options.source, teacher.channels, options.weights))
    pdn.initialise(teacher)

    def views(pictures: list[Path], count: int) -> Tensor:
        return torch.cat([natural_view(pictures, options.side_px) for _ in range(count)])

    measured = min(VIEWS_MEASURED, options.steps)
    source.normaliser.fit(trainer.run(source, views(train, measured), "Normalising the source"))
    unseen = views(held_out, measured)
    expected = trainer.run(source, unseen)

    def correlation() -> float:
        got = trainer.run(lambda some: teacher(as_input(some)), unseen)
        ours, theirs = (each.float().transpose(0, 1).flatten(1) for each in (got, expected))
        return float(F.cosine_similarity(ours - ours.mean(1, True), theirs - theirs.mean(1, True)).mean())

    def draw() -> tuple[Tensor, Tensor]:
        pictures = trainer.take(views(train, options.batch))
        with trainer.autocast():
            return pictures, source(pictures)

    before = correlation()
    _fit(teacher, draw, options.learning_rate, options.steps, trainer)
    write_whole(out, packed(teacher.state_dict(), {pdn.SOURCE_NOTE: options.source}))
    trainer.forget_checkpoints()
    return Distilled(len(train), len(held_out), before, correlation())


def distil_on_product(
    crops: Tensor, width: int, steps: int, weights: Path | None, trainer: Trainer
) -> pdn.PatchNetwork:
    """A teacher for this product alone. `crops` have synthetic defects, so that it can describe a defect."""
    backbone = trainer.adopt(load_backbone(FINE_BACKBONE, FINE_STAGES, weights))

    def source(pictures: Tensor) -> Tensor:
        fine, coarse = backbone(as_input(pictures))
        features = torch.cat([fine, F.interpolate(coarse, fine.shape[2:], mode="bilinear")], dim=1)
        return smoothed(features)[..., _INSIDE, _INSIDE]

    views = torch.cat([product_view(crops) for _ in range(min(steps, MOST_PRODUCT_VIEWS))])
    wanted = trainer.run(source, views, "Describing views")
    normaliser = trainer.adopt(Normaliser(wanted.shape[1]))
    normaliser.fit(wanted[:512])
    teacher = pdn.PatchNetwork(wanted.shape[1], width)
    pdn.initialise(teacher)

    def draw() -> tuple[Tensor, Tensor]:
        chosen = torch.randint(len(views), (PRODUCT_BATCH_SIZE,))
        return trainer.take(views[chosen]), normaliser(trainer.take(wanted[chosen]))

    _fit(trainer.adopt(teacher), draw, 2 * peak_rate(steps, width), steps, trainer)
    return teacher.requires_grad_(False)


def _fit(
    teacher: nn.Module, draw: Callable[[], tuple[Tensor, Tensor]], rate: float, steps: int, trainer: Trainer
) -> None:
    def loss() -> Tensor:
        pictures, wanted = draw()
        with trainer.autocast():
            return F.mse_loss(teacher(as_input(pictures)).float(), wanted.float())

    optimiser = torch.optim.Adam(teacher.parameters(), weight_decay=1e-5, fused=True)
    trainer.fit("Distilling", teacher, optimiser, one_cycle(rate), steps, loss)


def _check_destination(out: Path) -> None:
    if out.is_dir() or not can_create(out):
        raise BadInput(f"Cannot write {out}. Name a file, such as teacher.safetensors.")
    if out.exists():
        try:
            pdn.load_teacher(out)
        except BadInput:
            raise BadInput(f"{out} exists and is not a teacher. Name a new file.") from None


def _fewer_channels(features: Tensor, channels: int) -> Tensor:
    places = features.permute(0, 2, 3, 1)
    pooled = F.adaptive_avg_pool1d(places.flatten(1, 2), channels)
    return pooled.reshape(*places.shape[:3], -1).permute(0, 3, 1, 2)
