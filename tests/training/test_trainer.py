import warnings

import pytest
import torch
from torch import nn

from pillgate.core.errors import CheckFailed
from pillgate.core.progress import silently
from pillgate.training.models import trainer as trainers
from pillgate.training.models.trainer import Trainer, choose_device, one_cycle

STEPS = 12


@pytest.fixture(autouse=True)
def checkpoint_every_step(monkeypatch):
    monkeypatch.setattr(trainers, "CHECKPOINT_EVERY_S", -1)


def trained(folder, fingerprint="a", interrupt_at=None):
    """The weights, and the number of steps that this call took."""
    trainer = Trainer(0, silently, folder, fingerprint, "cpu")
    network = trainer.adopt(
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Conv2d(4, 2, 3))
    )
    taken = []

    def loss():
        if len(taken) == interrupt_at:
            raise KeyboardInterrupt
        taken.append(1)
        return (network(trainer.take(torch.randn(2, 3, 8, 8))) - 1).square().mean()

    trainer.fit(
        "Teaching", network, torch.optim.AdamW(network.parameters(), fused=True), one_cycle(0.1), STEPS, loss
    )
    return torch.cat([each.flatten().float() for each in network.state_dict().values()]), len(taken)


@pytest.fixture
def interrupted(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path / "checkpoints", interrupt_at=5)
    return tmp_path / "checkpoints"


def test_resuming_ends_where_unbroken_training_does(interrupted):
    resumed, steps = trained(interrupted)
    assert steps == STEPS - 5
    assert torch.allclose(resumed, trained(None)[0], atol=1e-4)


def test_a_checkpoint_of_another_run_is_not_resumed(interrupted):
    assert trained(interrupted, fingerprint="b")[1] == STEPS


def test_a_damaged_checkpoint_is_not_resumed(interrupted):
    [path] = interrupted.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert trained(interrupted)[1] == STEPS


def test_only_checkpoints_are_cleared_away(interrupted):
    (interrupted / "notes.txt").touch()
    Trainer(0, silently, interrupted).forget_checkpoints()
    assert [path.name for path in interrupted.iterdir()] == ["notes.txt"]


def no_kernels():
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for it")


def old_driver():
    warnings.warn("The NVIDIA driver on your system is too old (found 12020). Please update it", stacklevel=1)
    return False


@pytest.mark.parametrize(
    ("is_available", "cause"),
    [(lambda: True, "no kernel image"), (old_driver, "driver on your system is too old")],
)
def test_a_card_that_torch_cannot_use_gives_way_to_the_cpu_unless_it_was_asked_for(
    monkeypatch, is_available, cause
):
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr(trainers, "_try_a_step", no_kernels)
    device, name = choose_device("auto")
    assert device.type == "cpu" and cause in name and "\n" not in name
    with pytest.raises(CheckFailed, match=cause):
        choose_device("cuda")


def test_the_cpu_can_be_asked_for_and_then_no_card_is_touched(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", no_kernels)
    assert choose_device("cpu") == (torch.device("cpu"), "the CPU")
