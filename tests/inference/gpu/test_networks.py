"""Preset `compact` on the GPU's libraries, as far as they go with no card."""

from dataclasses import replace

import onnx
import pytest
import torch

from pillgate.core.errors import CheckFailed
from pillgate.inference.detector import open_detector
from pillgate.inference.recipe import load_recipe
from pillgate.training.models.serialisation import rebuild
from pillgate.training.models.trainer import packed
from tests.inference.gpu.networks import (
    assert_tensorrt_rtx_builds,
    assert_the_fp16_graph_is_sound,
    assert_torch_runs_it,
)


@pytest.fixture(scope="module")
def recipe(recipe_folder):
    return load_recipe(recipe_folder)


@pytest.mark.parametrize(("precision", "capability"), [("fp16", (7, 5)), ("f32", (12, 0))])
@pytest.mark.parametrize(("stage", "batch_sizes"), [("stage1", (1, 4, 16)), ("stage2", (1,))])
@pytest.mark.toolchain
def test_tensorrt_rtx_builds_it(recipe, stage, batch_sizes, precision, capability):
    assert_tensorrt_rtx_builds(getattr(recipe, stage), batch_sizes, precision, capability)


@pytest.mark.toolchain
def test_a_graph_that_tensorrt_cannot_read_is_refused_with_its_reason(recipe):
    model = onnx.load_from_string(recipe.stage1.onnx)
    model.graph.node[-1].op_type = "Unheard"
    with pytest.raises(CheckFailed, match=r"TensorRT could not read the network \(.*Plugin not found"):
        assert_tensorrt_rtx_builds(replace(recipe.stage1, onnx=model.SerializeToString()), (1,))


@pytest.mark.parametrize("stage", ["stage1", "stage2"])
@pytest.mark.parametrize("check", [assert_the_fp16_graph_is_sound, assert_torch_runs_it])
def test_it_keeps_its_maps(recipe, stage, check):
    check(getattr(recipe, stage), recipe.reference.crops)


def test_the_torch_engine_is_the_reference(recipe):
    detector = open_detector(recipe, engine="torch-cpu")
    assert (detector.choice.engine, detector.parity_error < 1e-4) == ("torch-cpu-f32", True)


def test_a_nan_in_either_teachers_map_reaches_the_score(recipe):
    crop = recipe.reference.crops[:1]
    for which in (0, 1):
        detector = rebuild(recipe.stage1.weights, *crop.shape[1:3])
        detector.levelling[which, 2, 3] = torch.nan
        assert detector(torch.tensor(crop)).isnan().sum() == 1
    assert not {"Max", "ReduceMax"} & {
        node.op_type for node in onnx.load_from_string(recipe.stage1.onnx).graph.node
    }


def test_weights_of_an_unknown_network_are_refused():
    with pytest.raises(CheckFailed, match="does not know"):
        rebuild(packed({"weight": torch.ones(1)}), 64, 64)
