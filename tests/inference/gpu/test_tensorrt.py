"""From a recipe to scores in the daemon's process, on stand-ins for the card, pycuda and TensorRT."""

import fcntl
import math
import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from pillgate.core.band import Band
from pillgate.core.errors import CheckFailed
from pillgate.core.progress import silently
from pillgate.core.time import LONG_AGO
from pillgate.imaging.pixels import PixelFormat
from pillgate.inference.cascade import open_verifier
from pillgate.inference.detector import open_detector
from pillgate.inference.engines import selection as candidates
from pillgate.inference.engines.cache import cache_folder
from pillgate.inference.engines.gpu.cuda import open_cuda
from pillgate.inference.engines.gpu.engine import random_tablet
from pillgate.inference.engines.gpu.pipeline import GpuPipeline
from pillgate.inference.engines.gpu.tensorrt import BuildRequest, TensorRtRunner
from pillgate.inference.recipe import SampleKind, load_recipe
from pillgate.inference.stage import SCORE_TOLERANCE
from tests.daemon.kit import real_pool
from tests.kit import tablet


@pytest.fixture(scope="module")
def recipe(recipe_folder):
    """With few reference crops, since the stand-in is slow."""
    recipe = load_recipe(recipe_folder)
    whole = recipe.reference
    few = whole.of(SampleKind.GOOD)[:10] + whole.of(SampleKind.PLAIN)[:2]
    parts = {name: getattr(whole, name)[few] for name in ("crops", "kinds", "stage1_scores")}
    stage1, stage2 = (replace(network, maps=network.maps[few]) for network in (recipe.stage1, recipe.stage2))
    return replace(recipe, reference=replace(whole, **parts), stage1=stage1, stage2=stage2)


@pytest.fixture
def rtx(card, monkeypatch):
    import tensorrt

    monkeypatch.setattr(candidates, "GPU_BATCH_SIZES", (1, 4))
    for path in cache_folder().glob("*"):
        if not path.name.startswith("kernels"):
            path.unlink()
    return tensorrt


@pytest.fixture
def trt(rtx):
    del rtx.DynamicShapesKernelSpecializationStrategy, rtx.ComputeCapability
    return rtx


def test_auto_takes_tensorrt_in_fp16_for_both_stages(recipe, card, trt):
    detector, verifier = open_detector(recipe), open_verifier(recipe)
    for stage in (detector, verifier):
        assert (stage.choice.engine, stage.choice.passed_over) == ("tensorrt-fp16", {})
        assert stage.choice.device == "Stand-in (sm_90, CUDA 13.0)"
        assert stage.parity_error < SCORE_TOLERANCE / 2  # each CPU teaches slightly different weights
    assert (detector.engine.pipeline.batch_sizes, verifier.engine.pipeline.batch_sizes) == ((1, 4), (1,))

    good, plain = recipe.reference.crops[[0, -1]]
    [(low, no_map), (high, anomaly_map)] = detector.assess([good, plain], 1)
    assert (low, high, no_map) == (detector.score(good), detector.score(plain), None)
    assert anomaly_map.max() == high


def test_a_plan_is_built_once_and_again_when_it_is_stale(recipe, card, trt, strike, monkeypatch):
    def builds(**options):
        before = card.calls["build"]
        open_verifier(recipe, engine="tensorrt", **options)
        return card.calls["build"] - before

    assert [builds(), builds(), card.calls["timings reused"]] == [1, 0, 0]
    assert [builds(anew=True), card.calls["timings reused"]] == [1, 1]
    strike("stale plan")
    assert builds() == 1
    card.name = "Another"
    assert builds() == 1
    monkeypatch.setattr(trt, "__version__", "10.8.0")
    assert [builds(), card.calls["timings reused"]] == [1, 2]
    monkeypatch.setattr(trt, "__version__", "8.6.1")
    with pytest.raises(CheckFailed, match="too old"):
        builds()


def test_a_plan_that_another_process_is_building_is_waited_for_and_taken(recipe, card, trt):
    open_verifier(recipe, engine="tensorrt")
    [path] = cache_folder().glob("plan-*.cached")
    plan, builds, announced = path.read_bytes(), card.calls["build"], []
    path.unlink()

    def finish_building(steps, work):
        announced.append(work)
        path.write_bytes(plan)
        lock.close()
        return steps

    with path.with_suffix(".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        open_verifier(recipe, engine="tensorrt", progress=finish_building)
    assert announced == ["Waiting for another process to prepare tensorrt-fp16"]
    assert card.calls["build"] == builds


def test_rtx_builds_for_turing_compiles_once_and_a_refused_run_is_an_error(recipe, card, rtx, strike):
    card.capability = 7, 5
    open_verifier(recipe)
    verifier = open_verifier(recipe)
    assert (verifier.choice.cached, card.calls["kernels reused"]) == (True, 1)
    strike("refusal")
    with pytest.raises(CheckFailed, match="TensorRT could not run"):
        verifier.score(recipe.reference.crops[0])


def test_a_batch_is_never_padded_past_max_batch_and_each_limit_has_its_own_proof(recipe, card, trt):
    trt._bend = lambda maps, size, precision: maps * (1 + 1e-6 * size)
    small, large = (open_detector(recipe, max_batch=most) for most in (3, 4))
    assert (small.engine.pipeline.batch_sizes, large.engine.pipeline.batch_sizes) == ((1,), (4,))
    assert not large.choice.cached


def test_fp16_that_overflows_gives_way_to_fp32_and_a_size_that_rounds_otherwise_is_dropped(recipe, card, trt):
    trt._bend = lambda maps, size, precision: maps * (np.nan if precision == "fp16" else 1 + 1e-6 * size)
    detector = open_detector(recipe)
    assert (detector.choice.engine, list(detector.choice.passed_over)) == ("tensorrt-f32", ["tensorrt-fp16"])
    crops = recipe.reference.crops[:4]
    assert detector.engine.pipeline.batch_sizes == (4,)
    assert np.array_equal(detector.anomaly_maps(crops)[2], detector.anomaly_maps(crops[2:3])[0])


STEPS = ["upload", "cut_crops", "network", "checksums", "score_maps", "scores", "sums", "map", "second map"]


@pytest.mark.parametrize("fault", [*STEPS, "stale maps", "swapped"])
def test_whatever_is_lost_on_the_card_raw_tablets_get_no_result_of_others(recipe, card, trt, strike, fault):
    shape, rng, cuda = recipe.settings.geometry.crop_shape, np.random.default_rng(0), open_cuda()
    order = BuildRequest(recipe.stage1.onnx, b"", "fp16", (2,))
    pipeline = GpuPipeline(cuda, partial(TensorRtRunner.of, trt, order, silently, False), shape, 400)
    tablets = [random_tablet(PixelFormat.BAYER_RG8, shape, 1.08, rng) for _ in range(6)]
    assert all(score > 0 for score, _ in pipeline.score(tablets[:4], 0))  # which fills every buffer
    if fault in STEPS:
        steps = iter(STEPS)
        card.drops = lambda name: next(steps) == fault
    else:
        strike(fault)
    try:
        scores = [score for score, _ in pipeline.score(tablets[4:], 0)]
    except CheckFailed as error:
        assert re.match("The (card|engine)", str(error))
    else:
        assert (fault, np.isnan(scores).all()) == ("scores", True)


@pytest.mark.wall_clock
def test_an_error_a_nan_a_hang_and_a_skipped_run_each_lose_their_tablets_and_the_process(
    recipe, card, trt, strike, memfd
):
    band = recipe.settings.band or Band(low=0.8, high=1.3, verifier_weight=0.5, limit=1)
    doubting = replace(recipe, settings=recipe.settings.model_copy(update={"band": band}))
    with real_pool(doubting, 2, "tensorrt", most=2) as real:
        scored = partial(real.scores_of, [tablet(), tablet(seed=1)])
        sound = scored()
        assert real.pool.choice.engine == "tensorrt-fp16" and min(sound) > 0
        for fault in ("error", "nan", "hang", "no run"):
            struck = real.pid
            strike(fault)
            first, second = scored()
            assert second is None and (math.isnan(first) if fault == "nan" else first is None)
            assert real.pool.answered == LONG_AGO  # which raises the alarm
            real.until(lambda: real.pool.answered > LONG_AGO)
            assert real.pid != struck
        assert scored() == sound
