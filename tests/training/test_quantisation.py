import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from pillgate.inference.detector import open_detector
from pillgate.inference.engines import openvino as on_openvino
from pillgate.inference.engines.openvino import cpu_precisions, has_exact_int8
from pillgate.inference.recipe import SampleKind, load_recipe, save_recipe
from pillgate.training import quantisation as quantising
from tests.inference.kit import assert_the_checksum_sees_one_level

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def recipe(recipe_folder):
    recipe = load_recipe(recipe_folder)
    return replace(recipe, stage1=replace(recipe.stage1, int8_graph=b"", int8_data=b""))


def tried(recipe):
    reference = recipe.reference
    plain = reference.crops[reference.of(SampleKind.PLAIN)][:6]
    return quantising.with_int8(recipe.stage1, reference.crops[::5], reference, plain)


def test_int8_is_kept_saved_and_run_only_while_it_gives_the_maps_that_it_was_tried_on(recipe, tmp_path):
    stage1 = tried(recipe)
    if not has_exact_int8():  # all that a CPU without VNNI can show
        assert open_detector(replace(recipe, stage1=stage1), engine="openvino").engine.name != "openvino-int8"
        return
    good = recipe.reference.of(SampleKind.GOOD)
    assert 0 < np.abs(stage1.int8_maps - stage1.maps)[good].max() < 0.3 * stage1.maps[good].max()
    save_recipe(replace(recipe, stage1=stage1), tmp_path)
    detector = open_detector(load_recipe(tmp_path), engine="openvino")
    assert detector.engine.name == "openvino-int8"
    assert_the_checksum_sees_one_level(detector, recipe.reference.crops.shape[1:])
    bent = replace(recipe, stage1=replace(stage1, int8_maps=1.2 * stage1.int8_maps))
    assert "differs" in open_detector(bent, engine="openvino").choice.passed_over["openvino-int8"]


def test_a_cpu_whose_int8_overflows_is_not_offered_it(recipe, monkeypatch):
    monkeypatch.setattr(on_openvino, "has_exact_int8", lambda: False)
    assert "int8" not in cpu_precisions(replace(recipe.stage1, int8_graph=b"graph"))


def test_nncf_finds_no_telemetry_to_start():
    wrapper = sys.modules["nncf.telemetry.wrapper"]
    assert hasattr(wrapper, "NNCFTelemetry") and not hasattr(wrapper, "Telemetry")


def test_int8_that_cannot_tell_defects_from_good_tablets_is_left_out(recipe, monkeypatch):
    blind = np.zeros_like(recipe.reference.crops[:1])  # as ranges, they leave no room for a tablet
    quantised = quantising.quantised
    monkeypatch.setattr(quantising, "quantised", lambda model, _, spared: quantised(model, blind, spared))
    assert not tried(recipe).int8_graph


def test_enlarging_by_convolution_gives_the_pixels_that_the_network_was_trained_on():
    openvino, ops = on_openvino.openvino, on_openvino.openvino.opset13
    crops = np.random.default_rng(0).uniform(0, 255, (1, 3, 16, 32)).astype(np.float32)
    picture = ops.parameter(crops.shape, np.float32)
    model = openvino.Model(ops.interpolate(picture, [1, 3, 24, 48], "linear_onnx", "sizes"), [picture])
    quantising._enlarge_by_convolution(model)
    assert "Interpolate" not in {node.get_type_name() for node in model.get_ordered_ops()}
    compiled = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    trained_on = torch.nn.functional.interpolate(torch.from_numpy(crops), scale_factor=1.5, mode="bilinear")
    assert compiled(crops)[0] == pytest.approx(trained_on.numpy(), abs=1e-3)
