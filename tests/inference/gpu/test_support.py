"""Cards and drivers that cannot run the GPU engines are named as what they are."""

import pytest

from pillgate.core.errors import CheckFailed
from pillgate.inference.choice import EngineFault
from pillgate.inference.engines import selection
from pillgate.inference.engines.gpu import support
from pillgate.inference.engines.gpu.cuda import Card


@pytest.fixture
def jetson(tmp_path, monkeypatch):
    (tmp_path / "nv_tegra_release").touch()
    monkeypatch.setattr(support, "TEGRA_RELEASE", tmp_path / "nv_tegra_release")


@pytest.mark.parametrize(
    ("card", "named"),
    [
        (Card("GTX 1080", (6, 1), 13000), "is a Pascal card"),
        (Card("GTX 1080", (6, 1), 12020), "is a Pascal card"),
        (Card("V100", (7, 0), 13000), "is a Volta card"),
        (Card("RTX 3060", (8, 6), 12020), r"CUDA 12.2\) is too old for CUDA 13. Install driver 580"),
    ],
)
def test_what_cuda_13_has_left_behind_is_named(card, named):
    with pytest.raises(EngineFault, match=named):
        support.check_support(card, 13)


def test_a_card_is_judged_by_the_cuda_that_is_installed():
    support.check_support(Card("GTX 1080", (6, 1), 12020), 12)
    support.check_support(Card("GTX 1650", (7, 5), 13000), 13)
    with pytest.raises(EngineFault, match="driver 525"):
        support.check_support(Card("GTX 1080", (6, 1), 11080), 12)


def test_a_jetson_is_sent_to_jetpack_and_not_to_pip_or_a_desktop_driver(jetson):
    orin = Card("Orin", (8, 7), 12060)
    support.check_support(orin, 12)
    with pytest.raises(EngineFault, match="This is a Jetson"):
        support.check_support(orin, 13)
    with (
        pytest.raises(CheckFailed, match=r"It needs tensorrt\. This is a Jetson"),
        selection._blaming_the_engine(),
    ):
        raise ModuleNotFoundError(name="tensorrt")
