"""The soft-hard feature loss and the dynamic loss weights, reconstructed from the paper's prose."""

from dataclasses import dataclass

import torch
from torch import Tensor

HARD_SHARE = 0.5  # the paper's alpha, which it does not give
_QUANTILE_STRIDE = 13  # shares no factor with the channel count, so every channel is sampled


@dataclass(frozen=True)
class Losses:
    hard_quantile: float
    most_trust: float

    def soft_hard(self, errors: Tensor) -> Tensor:
        """The worst squared errors in full, and the others in proportion to their size."""
        with torch.no_grad():
            # Sorting every error would cost more than the networks do.
            sample = errors.permute(0, 2, 3, 1).reshape(-1)[::_QUANTILE_STRIDE]
            worst = sample.topk(max(1, round(len(sample) * (1 - self.hard_quantile))), sorted=False).values
            hard = (errors >= worst.min()).float()
            soft = errors - errors.min()
            weights = hard * (HARD_SHARE / hard.sum()) + soft * ((1 - HARD_SHARE) / (soft.sum() + 1e-12))
        return (weights * errors).sum()

    def total(self, static_loss: Tensor, trainable_loss: Tensor, teacher_loss: Tensor) -> Tensor:
        """The student follows the trainable teacher only as far as that teacher has become reliable."""
        trust = self.most_trust * torch.exp(-teacher_loss.detach())
        return (1 - trust) * static_loss + trust * trainable_loss + teacher_loss


PAPER = Losses(hard_quantile=0.99, most_trust=1)
COMPACT = Losses(hard_quantile=0.99, most_trust=0.5)
