"""Teaches the student and the trainable teacher, then weighs their two maps."""

from collections.abc import Callable

import torch
from torch import Tensor

from pillgate.core.progress import Track
from pillgate.inference.student_teacher.losses import total_loss
from pillgate.inference.student_teacher.networks import Detector, StaticTeacher, as_input, smoothed

BATCH = 4
LEARNING_RATE = 2e-3
USUAL_QUANTILE = 0.97
TRAINABLE_SHARES = (0.05, 0.1, 0.25, 0.5)


@torch.no_grad()
def in_batches(network: Callable[[Tensor], Tensor], crops: Tensor) -> Tensor:
    return torch.cat([network(batch) for batch in crops.split(16)])


def features_of(teacher: StaticTeacher, crops: Tensor) -> Tensor:
    return in_batches(lambda batch: teacher(as_input(batch)).half(), crops)


def normalise(teacher: StaticTeacher, crops: Tensor) -> None:
    """For a teacher that has not been normalised yet."""
    deviation, teacher.mean = torch.std_mean(
        features_of(teacher, crops[:256]).float(), (0, 2, 3), keepdim=True
    )
    # A channel that good tablets never excite must not turn rounding into a defect.
    teacher.deviation = deviation.clamp(min=0.1 * float(deviation.median()))


def train(detector: Detector, crops: Tensor, steps: int, track: Track) -> None:
    features = features_of(detector.static, crops)
    learners = torch.nn.ModuleList([detector.student, detector.trainable]).train()
    learners.to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(learners.parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, total_steps=steps)
    # Without the instructions for it, bf16 is many times slower than FP32.
    use_bf16 = torch.cpu._is_avx512_bf16_supported()
    epochs = steps * BATCH // len(crops) + 1
    order = torch.cat([torch.randperm(len(crops)) for _ in range(epochs)])
    for chosen in track(order.split(BATCH)[:steps], "Teaching the student"):
        static = features[chosen].float()
        with torch.autocast("cpu", torch.bfloat16, enabled=use_bf16):
            outputs = detector.trainable(as_input(crops[chosen])), *detector.student(static)
        loss = total_loss(static, *(output.float() for output in outputs))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    detector.eval()


def level_maps(detector: Detector, crops: Tensor) -> None:
    """Lifts each place to the level of the busiest, so that an imprint does not set the bar for a plain face."""
    usual = smoothed(in_batches(detector.both_maps, crops[:512]).quantile(USUAL_QUANTILE, dim=0))
    detector.levelling = usual.amax(dim=(1, 2), keepdim=True) - usual


def weigh_maps(detector: Detector, good: Tensor, blemished: Tensor) -> float:
    """Scales both maps by held-out good tablets, and mixes them as suits synthetic defects best.

    Returns the trainable teacher's share.
    """
    good_maps = in_batches(detector.both_maps, good)
    blemished_maps = in_batches(detector.both_maps, blemished)
    levels = good_maps.amax(dim=(2, 3)).median(dim=0).values

    def weights(share: float) -> Tensor:
        return torch.tensor([1 - share, share]) / levels

    def separation(share: float) -> float:
        good_scores, blemished_scores = (
            torch.einsum("nmhw,m->nhw", maps, weights(share)).amax(dim=(1, 2))
            for maps in (good_maps, blemished_maps)
        )
        return float((blemished_scores[:, None] > good_scores).float().mean())

    best = max(TRAINABLE_SHARES, key=separation)
    detector.map_weights = weights(best)
    return best
