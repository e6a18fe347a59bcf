"""Teaches the student and the trainable teacher, then weighs their two maps."""

from collections.abc import Callable

import torch
from torch import Tensor

from pillgate.core.progress import Track
from pillgate.inference.student_teacher.losses import total_loss
from pillgate.inference.student_teacher.networks import Detector, StaticTeacher, as_input, smoothed
from pillgate.inference.threshold import fit_threshold

BATCH = 4
LEARNING_RATE = 2e-3
USUAL_QUANTILE = 0.97
RARE = 0.01
TRAINABLE_WEIGHT = 0.7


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
    """Lifts each place to the level of the busiest, so that an imprint sets no bar for the rest."""
    usual = smoothed(in_batches(detector.both_maps, crops[:512]).quantile(USUAL_QUANTILE, dim=0))
    detector.levelling = usual.amax(dim=(1, 2), keepdim=True) - usual


def weigh_maps(detector: Detector, held_out: Tensor) -> None:
    """Scales each map by its own rare high on good tablets; the detector then takes the greater.

    The trainable teacher sees what is missing or misplaced, such as a whole imprint, but its map is the
    noisier. In a sum it would blur the other, so it speaks only when it is well past its own range.
    """
    scores = in_batches(detector.both_maps, held_out).amax(dim=(2, 3)).T.numpy()
    static, trainable = (fit_threshold(each, RARE) for each in scores)
    detector.map_weights = torch.tensor([1 / static, TRAINABLE_WEIGHT / trainable])
