"""From the student's two anomaly maps, one for each teacher, to the detector's one."""

from typing import Protocol

import torch
from torch import Tensor

from pillgate.training.models.layers import levelling_of
from pillgate.training.models.trainer import Trainer

RARE = 0.01
TRAINABLE_WEIGHT = 0.7


class TwoMapDetector(Protocol):
    levelling: Tensor
    map_weights: Tensor

    def both_maps(self, crops: Tensor) -> Tensor: ...


def greater(both_maps: Tensor, weights: Tensor) -> Tensor:
    """An engine's own maximum may skip a NaN, and arithmetic cannot."""
    static, trainable = (both_maps * weights[:, None, None]).unbind(dim=1)
    return (static + trainable + (static - trainable).abs()) / 2


def level_maps(detector: TwoMapDetector, crops: Tensor, trainer: Trainer) -> None:
    detector.levelling.copy_(levelling_of(trainer.run(detector.both_maps, crops[:512])))


def weigh_maps(detector: TwoMapDetector, held_out: Tensor, trainer: Trainer) -> None:
    """Scales each map by its own rare high on good tablets; the detector then takes the greater.

    The trainable teacher sees what is missing or misplaced, such as a whole imprint, but its map is the
    noisier. In a sum it would blur the other, so it counts only when it is well past its own range.
    """
    from pillgate.inference.stage import fit_threshold  # not above: the GPU check runs without pydantic

    scores = trainer.run(detector.both_maps, held_out).float().amax(dim=(2, 3)).T.numpy()
    static, trainable = (fit_threshold(each, RARE) for each in scores)
    detector.map_weights.copy_(torch.tensor([1 / static, TRAINABLE_WEIGHT / trainable]))
