"""Teaches preset compact again with one part changed at a time, and measures that stage alone."""

from pathlib import Path

import torch
import typer
from torch import nn

from benchmarks.measuring import Bench
from pillgate.training.models.diffusion import compact as stage2
from pillgate.training.models.diffusion.blocks import EUCLIDEAN_SHARE, Guidance, mixed_distance
from pillgate.training.models.student_teacher import thin
from pillgate.training.models.student_teacher.losses import COMPACT, Losses
from pillgate.training.models.student_teacher.maps import weigh_maps
from pillgate.training.options import COMPACT_STEPS
from pillgate.training.train import VERIFIER_SHARE, compact_pairs, train_student


class PlainMean(Losses):
    def soft_hard(self, errors):
        return errors.mean()


class EqualWeights(Losses):
    def total(self, static_loss, trainable_loss, teacher_loss):
        return (static_loss + trainable_loss) / 2 + teacher_loss


class Silent(nn.Module):
    def forward(self, hint, noisy, time):
        sizes = [(stage2.NARROW, noisy[..., ::2, ::2]), (stage2.WIDE, noisy[..., ::4, ::4])]
        scales = [noisy.new_zeros(len(noisy), width, *grid.shape[2:]) for width, grid in sizes]
        return Guidance(scales, scales[-1])


class Direct(nn.Module):
    def forward(self, seen, redrawn):
        return mixed_distance(seen, redrawn, EUCLIDEAN_SHARE)


LOSSES = {
    "stage 1": COMPACT,
    "no soft-hard loss": PlainMean(**vars(COMPACT)),
    "no dynamic weights": EqualWeights(**vars(COMPACT)),
}
CHANGES = {
    "stage 2": lambda verifier: None,
    "no AR": lambda verifier: setattr(verifier.redrawer, "assistant", Silent()),
    "no SELA": lambda verifier: setattr(verifier.redrawer.assistant, "sela", nn.Identity()),
    "mix 0": lambda verifier: setattr(verifier.fusion, "euclidean_share", 0.0),
    "mix 1": lambda verifier: setattr(verifier.fusion, "euclidean_share", 1.0),
}


def main(dataset: Path, steps: int = COMPACT_STEPS, seed: int = 0) -> None:
    bench = Bench(dataset, seed)
    data, trainer = bench.data, bench.trainer
    crops, features = compact_pairs(data, steps, bench.rng, trainer)

    def report(title, network):
        def anomaly_maps(crops):
            return (
                trainer.run(lambda some: network(some)[:, None], torch.from_numpy(crops))
                .float()
                .numpy()[:, 0]
            )

        bench.report(title, anomaly_maps)

    teacher = thin.distil(crops, features, steps, trainer)
    for title, losses in LOSSES.items():
        detector = train_student(teacher, crops, data, steps, trainer, losses)
        report(title, detector)
        if title == "stage 1":
            nn.init.zeros_(detector.head.layers[-1].weight)
            weigh_maps(detector, torch.from_numpy(data.held_out), trainer)
            report("no head", detector)
    for title, change in CHANGES.items():
        verifier = stage2.CompactVerifier(data.features, *bench.size)
        change(verifier)
        stage2.train(verifier, features, round(VERIFIER_SHARE * steps), trainer)
        stage2.level_maps(verifier, torch.from_numpy(data.train), trainer)
        report(title, verifier)
        if title == "stage 2":  # SF sends the redrawer no gradient, so it can simply be taken away
            verifier.fusion = Direct()
            report("no SF", verifier)


if __name__ == "__main__":
    typer.run(main)
