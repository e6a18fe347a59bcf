import pytest
import torch

from pillgate.inference.student_teacher.losses import soft_hard, total_loss


def test_the_soft_hard_loss_is_the_mean_of_its_two_parts():
    errors = torch.rand(4, 192, 8, 8, generator=torch.Generator().manual_seed(0)) ** 4
    hard = errors[errors >= errors.quantile(0.99)].mean()
    weights = (errors - errors.min()) / (errors.max() - errors.min())
    soft = (weights * errors).sum() / weights.sum()
    assert float(soft_hard(errors)) == pytest.approx(float(hard + soft) / 2, rel=0.01)


def test_every_error_pulls_and_the_worst_pull_hardest():
    errors = torch.linspace(0, 1, 192 * 16).reshape(1, 192, 4, 4).requires_grad_()
    soft_hard(errors).backward()
    pull = errors.grad.flatten()
    assert (pull[1:] > 0).all()
    assert pull[-1] > 20 * pull[len(pull) // 2]


def test_the_student_heeds_the_trainable_teacher_more_as_that_teacher_improves():
    def pull_towards_trainable(teacher_error):
        static = torch.zeros(1, 192, 4, 4)
        like_trainable = (static + teacher_error + 1).requires_grad_()
        total_loss(static, static + teacher_error, static + 1, like_trainable).backward()
        return float(like_trainable.grad.sum())

    assert pull_towards_trainable(0.1) > 10 * pull_towards_trainable(2.0) > 0
