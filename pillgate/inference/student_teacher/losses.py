"""The soft-hard feature loss and the dynamic loss weights."""

import torch
from torch import Tensor

HARD_QUANTILE = 0.99
HARD_SHARE = 0.5  # the paper's alpha
_QUANTILE_STRIDE = 13  # shares no factor with the channel count, so every channel is sampled


def soft_hard(errors: Tensor) -> Tensor:
    """The worst squared errors in full, and the others in proportion to their size."""
    with torch.no_grad():
        # Sorting every error would cost more than the networks do.
        sample = errors.permute(0, 2, 3, 1).reshape(-1)[::_QUANTILE_STRIDE]
        worst = sample.topk(max(1, round(len(sample) * (1 - HARD_QUANTILE))), sorted=False).values
        hard = (errors >= worst.min()).float()
        soft = errors - errors.min()  # min-max weights; their range cancels in the weighted mean
        weights = hard * (HARD_SHARE / hard.sum()) + soft * ((1 - HARD_SHARE) / (soft.sum() + 1e-12))
    return (weights * errors).sum()


def total_loss(static: Tensor, trainable: Tensor, like_static: Tensor, like_trainable: Tensor) -> Tensor:
    """The student heeds the trainable teacher only as far as that teacher has become reliable."""
    teacher_loss = (trainable - static).square().mean()
    trust = 0.5 * torch.exp(-teacher_loss.detach())
    static_loss = soft_hard((static - like_static).square())
    trainable_loss = (trainable - like_trainable).square().mean()
    return (1 - trust) * static_loss + trust * trainable_loss + teacher_loss
