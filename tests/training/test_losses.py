import pytest
import torch

from pillgate.training.models.student_teacher.losses import COMPACT, PAPER


@pytest.mark.parametrize("losses", [COMPACT, PAPER], ids=["compact", "paper"])
def test_the_soft_hard_loss_is_the_mean_of_its_two_parts(losses):
    errors = torch.rand(4, 192, 8, 8, generator=torch.Generator().manual_seed(0)) ** 4
    hard = errors[errors >= errors.quantile(0.99)].mean()
    weights = (errors - errors.min()) / (errors.max() - errors.min())
    soft = (weights * errors).mean() / weights.mean()
    assert float(losses.soft_hard(errors)) == pytest.approx(float(hard + soft) / 2, rel=0.01)


def test_every_error_pulls_and_the_worst_pull_hardest():
    errors = torch.linspace(0, 1, 192 * 16).reshape(1, 192, 4, 4).requires_grad_()
    COMPACT.soft_hard(errors).backward()
    pull = errors.grad.flatten()
    assert (pull[1:] > 0).all()
    assert pull[-1] > 20 * pull[len(pull) // 2]


def test_the_student_heeds_the_trainable_teacher_more_as_that_teacher_improves():
    def weights(teacher_loss):
        parts = torch.tensor([1.0, 1.0, teacher_loss], requires_grad=True)
        PAPER.total(*parts).backward()
        return parts.grad.tolist()

    (static, trainable, teacher), (_, early, _) = weights(0.1), weights(4.0)
    assert trainable > 10 * early > 0
    assert (static + trainable, teacher) == pytest.approx((1, 1))
