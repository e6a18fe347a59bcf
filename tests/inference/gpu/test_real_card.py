"""A taught recipe in torch-cuda, on a real card."""

from functools import partial

import numpy as np
import pytest
import torch

from pillgate.imaging.pixels import PixelFormat
from pillgate.inference.cascade import open_verifier
from pillgate.inference.choice import EngineFault
from pillgate.inference.detector import open_detector
from pillgate.inference.engines.gpu.engine import random_tablet
from pillgate.inference.recipe import load_recipe

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs an NVIDIA card"),
]


@pytest.fixture(scope="module")
def recipe(recipe_folder):
    return load_recipe(recipe_folder)


@pytest.fixture
def detector(recipe):
    return open_detector(recipe, engine="torch-cuda")


def scores(stage, tablets):
    return [score for score, _ in stage.assess(list(tablets), np.inf)]


def test_both_stages_share_one_process_and_score_as_the_cpu_does(recipe):
    crops = recipe.reference.crops[::4]
    opened = [partial(open_stage, recipe) for open_stage in (open_detector, open_verifier)]
    on_card = [open_stage(engine="torch-cuda") for open_stage in opened]
    for stage, open_stage in zip(on_card, opened, strict=True):
        assert scores(stage, crops) == pytest.approx(scores(open_stage(engine="torch-cpu"), crops), rel=0.06)
        stage.probe()


def test_a_score_depends_on_no_other_tablet(recipe, detector):
    rng, shape = np.random.default_rng(0), recipe.reference.crops.shape[1:]
    tablets = [random_tablet(pixel_format, shape, 1.1, rng) for pixel_format in [*PixelFormat] * 3]
    together = scores(detector, tablets)
    assert together == [scores(detector, [tablet])[0] for tablet in tablets]
    assert together == pytest.approx(scores(detector, [tablet.crop() for tablet in tablets]), rel=0.02)


def test_a_graph_that_is_not_replayed_gives_no_score(recipe, detector, monkeypatch):
    scores(detector, recipe.reference.crops[:1])
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda _: None)
    with pytest.raises(EngineFault, match="not that of the crop"):
        scores(detector, recipe.reference.crops[1:2])


def test_the_probe_finds_weights_that_were_damaged_on_the_card(recipe, monkeypatch):
    from pillgate.training.models import serialisation

    networks, rebuild = [], serialisation.rebuild
    monkeypatch.setattr(
        serialisation, "rebuild", lambda *given: networks.append(rebuild(*given)) or networks[-1]
    )
    detector = open_detector(recipe, engine="torch-cuda")
    detector.probe()
    networks[-1].student.like_static.weight.mul_(1.01)
    torch.cuda.synchronize()
    with pytest.raises(EngineFault, match="has changed"):
        detector.probe()
