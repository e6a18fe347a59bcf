"""Distils the static teacher of preset `paper` from a large pretrained network, on natural pictures."""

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
from pillgate.training.models.layers import Normaliser, load_backbone, smoothed
from pillgate.training.models.student_teacher import paper
from pillgate.training.models.trainer import Trainer, checkpoints_beside, one_cycle, packed

FEWEST_PICTURES = 5
HELD_OUT_EVERY = 5
VIEWS_MEASURED = 48


@dataclass(frozen=True)
class DistilOptions:
    source: str
    steps: int
    batch: int
    side_px: int
    learning_rate: float
    seed: int
    width: int = paper.WIDTH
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
        cells = pictures.shape[1] // paper.STRIDE_PX
        # At twice the size, layer 2 has one cell for each of the teacher's.
        layers = self.backbone(F.interpolate(as_input(pictures), scale_factor=2, mode="bilinear"))
        pooled = (
            F.interpolate(_fewer_channels(smoothed(layer), self._channels), cells, mode="bilinear")
            for layer in layers
        )
        inside = slice(paper.BORDER_CELLS, -paper.BORDER_CELLS)
        features: Tensor = self.normaliser(torch.cat(list(pooled), dim=1)[..., inside, inside])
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
    teacher = trainer.adopt(paper.PatchNetwork(paper.CHANNELS * options.width // paper.WIDTH, options.width))
    source = trainer.adopt(Source(options.source, teacher.channels, options.weights))
    for layer in teacher.modules():
        if isinstance(layer, nn.Conv2d):  # torch's default would leave almost no signal after six layers
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    nn.init.normal_(teacher.get_parameter("12.weight"), std=0.005)  # so that its first outputs are small

    def views(pictures: list[Path], count: int) -> Tensor:
        return torch.cat([paper.random_view(pictures, options.side_px) for _ in range(count)])

    measured = min(VIEWS_MEASURED, options.steps)
    source.normaliser.fit(trainer.run(source, views(train, measured), "Normalising the source"))
    unseen = views(held_out, measured)
    expected = trainer.run(source, unseen)

    def correlation() -> float:
        got = trainer.run(lambda some: teacher(as_input(some)), unseen)
        ours, theirs = (each.float().transpose(0, 1).flatten(1) for each in (got, expected))
        return float(F.cosine_similarity(ours - ours.mean(1, True), theirs - theirs.mean(1, True)).mean())

    def loss() -> Tensor:
        pictures = trainer.take(views(train, options.batch))
        with trainer.autocast():
            return F.mse_loss(teacher(as_input(pictures)).float(), source(pictures).float())

    before = correlation()
    optimiser = torch.optim.Adam(teacher.parameters(), weight_decay=1e-5, fused=True)
    trainer.fit("Distilling", teacher, optimiser, one_cycle(options.learning_rate), options.steps, loss)
    write_whole(out, packed(teacher.state_dict(), {"source": options.source}))
    trainer.forget_checkpoints()
    return Distilled(len(train), len(held_out), before, correlation())


def _check_destination(out: Path) -> None:
    if out.is_dir() or not can_create(out):
        raise BadInput(f"Cannot write {out}. Name a file, such as teacher.safetensors.")
    if out.exists():
        try:
            paper.load_teacher(out)
        except BadInput:
            raise BadInput(f"{out} exists and is not a teacher. Name a new file.") from None


def _fewer_channels(features: Tensor, channels: int) -> Tensor:
    places = features.permute(0, 2, 3, 1)
    pooled = F.adaptive_avg_pool1d(places.flatten(1, 2), channels)
    return pooled.reshape(*places.shape[:3], -1).permute(0, 3, 1, 2)
