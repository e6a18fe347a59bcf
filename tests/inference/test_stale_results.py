"""No result but a crop's own may judge it, in either stage, on any CPU engine."""

import gc
import weakref
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from pillgate.core.errors import CheckFailed
from pillgate.inference.cascade import Cascade, open_verifier
from pillgate.inference.detector import open_detector
from pillgate.inference.engines import selection as candidates
from pillgate.inference.engines.openvino import cpu_precisions
from pillgate.inference.recipe import SampleKind, load_recipe
from tests.inference import faults
from tests.inference.kit import DOUBT_ALL, assert_the_checksum_sees_one_level, blotted, with_band

BOTH_STAGES = pytest.mark.parametrize("opened", [open_detector, open_verifier])


@pytest.fixture(scope="module")
def recipe(recipe_folder):
    return load_recipe(recipe_folder)


@pytest.fixture(scope="module")
def good(recipe):
    return recipe.reference.crops[recipe.reference.of(SampleKind.GOOD)]


@pytest.fixture(scope="module")
def sound_stage(recipe):
    """Each is opened once, and mended of the last test's fault whenever it is asked for."""

    @cache
    def opened_once(opened, engine):
        stage = opened(recipe, 1, engine)
        return stage, dict(vars(stage.engine))

    def mended(opened, engine="openvino"):
        stage, sound = opened_once(opened, engine)
        stage.engine.__dict__ = dict(sound)
        stage.start_probing()
        return stage

    return mended


def assert_the_first_stale_result_is_refused(stage, fault, crop):
    switch = []
    fault(stage.engine, lambda: switch)
    assert stage.score(blotted(crop)) > 1
    stage.score(crop)
    switch.append("on")
    with pytest.raises(CheckFailed, match="The engine"):
        stage.assess([blotted(crop)], 1)


@BOTH_STAGES
@pytest.mark.parametrize("fault", faults.STALE)
def test_the_first_stale_result_is_refused(sound_stage, good, opened, fault):
    assert_the_first_stale_result_is_refused(sound_stage(opened), fault, good[0])


@pytest.mark.parametrize("fault", [faults.last_map, faults.stale_map, faults.stopped_layer])
def test_and_so_it_is_on_torch(sound_stage, good, fault):
    assert_the_first_stale_result_is_refused(sound_stage(open_detector, "torch-cpu"), fault, good[0])


def test_the_checksum_is_exact_and_sees_one_level_of_one_pixel(recipe, good, monkeypatch):
    for tolerance in "SCORE_TOLERANCE", "MAP_TOLERANCE":  # the proof refuses stage 1 in bf16
        monkeypatch.setattr(f"pillgate.inference.stage.{tolerance}", 1)
    for precision in cpu_precisions(recipe.stage1):
        monkeypatch.setattr(candidates, "cpu_precisions", lambda network, only=precision: [only])
        assert_the_checksum_sees_one_level(open_detector(recipe, 1, "openvino"), good[0].shape)


def test_a_layer_that_stops_only_once_is_found_out(sound_stage, good):
    stage, switch = sound_stage(open_detector), []
    faults.stopped_layer(stage.engine, lambda: switch and switch.pop())
    stage.score(good[0])
    switch.append("once")
    with pytest.raises(CheckFailed, match="the result of another"):
        stage.score(blotted(good[0]))


def test_a_sound_engine_may_give_two_crops_the_same_map(sound_stage, good):
    stage = sound_stage(open_detector)
    sound, nearly = stage.engine.anomaly_maps, good[0].copy()
    nearly[0, 0, 0] ^= 1
    shared = sound(good[:1])

    def coarse(crops):
        maps = sound(crops)
        return faults.with_own_maximum(stage.engine, shared) if np.array_equal(crops[0], nearly) else maps

    stage.engine.anomaly_maps = coarse
    assert stage.score(good[0]) == stage.score(nearly) == stage.score(good[0])


@BOTH_STAGES
@pytest.mark.parametrize("fault", [*faults.STALE, faults.blind])
def test_a_probe_finds_the_fault_with_no_tablet_in_between(sound_stage, opened, fault):
    stage, switch = sound_stage(opened), []
    fault(stage.engine, lambda: switch)
    for _ in range(3):
        stage.probe()
    switch.append("on")
    with pytest.raises(CheckFailed, match="The engine"):
        stage.probe()


@BOTH_STAGES
def test_the_probes_are_defects_that_the_stage_rejects_whatever_comes_first(recipe, opened):
    kinds = recipe.reference.kinds.copy()
    kinds[recipe.reference.stage1_scores.argmin()] = SampleKind.PLAIN  # a defect that is missed
    stage = opened(with_band(replace(recipe, reference=replace(recipe.reference, kinds=kinds)), None))
    assert [stage.score(crop) > 1 for crop in stage.probe_crops] == [True, True]


def test_a_verifier_that_rejects_no_defect_may_decide_nothing(recipe):
    crops, maps = recipe.reference.crops.copy(), recipe.stage2.maps.copy()
    plain, calmest = recipe.reference.of(SampleKind.PLAIN), maps.max(axis=(1, 2)).argmin()
    crops[plain], maps[plain] = crops[calmest], maps[calmest]
    reference = replace(recipe.reference, crops=crops)
    blind = replace(recipe, reference=reference, stage2=replace(recipe.stage2, maps=maps))
    with pytest.raises(CheckFailed, match="too few of the recipe's defects"):
        open_verifier(with_band(blind, DOUBT_ALL.model_copy(update={"high": 1.001})), 1, "openvino")


@pytest.mark.parametrize("stage", ["detector", "verifier"])
@pytest.mark.parametrize(("fault", "most_judged"), [(faults.last_map, 1), (faults.blind, 5)])
def test_judging_pictures_ends_with_an_error_when_an_engine_fails(
    recipe, good, stage, fault, most_judged, monkeypatch
):
    """`inspect`, `evaluate` and `replay` all judge through the cascade."""
    monkeypatch.setattr("pillgate.inference.cascade.CROPS_A_PROBE", 5)
    cascade, switch = Cascade(recipe, verify_all=True), []
    fault(getattr(cascade, stage).engine, lambda: switch)
    cascade.judge(good[0])
    switch.append("on")
    with pytest.raises(CheckFailed, match="The engine"):
        for _ in range(most_judged):
            cascade.judge(blotted(good[0]))


def test_a_dropped_stage_frees_its_engine_at_once(recipe):
    gc.disable()
    try:
        engine = weakref.ref(open_detector(recipe, 1, "openvino").engine)
        assert engine() is None
    finally:
        gc.enable()
