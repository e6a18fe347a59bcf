import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pillgate.core.errors import BadInput, CheckFailed
from pillgate.inference import recipe as recipes
from pillgate.inference.detector import AnomalyDetector, open_detector
from pillgate.inference.engines.openvino import OpenVinoEngine
from pillgate.inference.recipe import load_recipe, save_recipe
from pillgate.inference.stage import Stage
from tests.inference.faults import Honest


@pytest.fixture(scope="module")
def recipe(recipe_folder):
    return load_recipe(recipe_folder)


@pytest.fixture
def copy(recipe_folder, tmp_path):
    return shutil.copytree(recipe_folder, tmp_path / "recipe")


@pytest.mark.parametrize(
    "name",
    ["settings.json", "arrays.npz", "stage1.onnx", "stage2.onnx", "stage2.safetensors"],
)
def test_a_changed_or_missing_file_is_named(copy, name):
    with (copy / name).open("ab") as file:
        file.write(b" ")
    with pytest.raises(BadInput, match=f"{name} has changed"):
        load_recipe(copy)
    (copy / name).unlink()
    with pytest.raises(BadInput, match=f"{name} is missing"):
        load_recipe(copy)


def test_saving_replaces_a_recipe_whole(recipe, copy):
    new_id = save_recipe(replace(recipe, defects={"a": b"new"}), copy)
    assert (load_recipe(copy).defects, load_recipe(copy).id) == ({"a": b"new"}, new_id)
    assert list(copy.parent.iterdir()) == [copy]


@pytest.mark.parametrize("failing", ["write", "rename"])
def test_a_save_that_fails_leaves_the_old_recipe(recipe, copy, monkeypatch, failing):
    write, rename = recipes.write_whole, Path.rename

    def write_until_full(path, content):
        if failing == "write" and path.suffix == ".npz":
            raise OSError("No space left on device")
        write(path, content)

    def rename_all_but_the_draft(path, target):
        if target == copy and path.suffix != ".old":
            raise OSError("Input/output error")
        rename(path, target)

    monkeypatch.setattr(recipes, "write_whole", write_until_full)
    monkeypatch.setattr(Path, "rename", rename_all_but_the_draft)
    with pytest.raises(OSError, match=r"space|error"):
        save_recipe(replace(recipe, defects={"a": b"new"}), copy)
    assert load_recipe(copy).id == recipe.id
    assert list(copy.parent.iterdir()) == [copy]


def test_a_folder_with_other_files_is_never_replaced(recipe, copy):
    (copy / "notes.txt").touch()
    with pytest.raises(BadInput, match=r"notes\.txt"):
        save_recipe(recipe, copy)


@pytest.mark.parametrize("name", ["settings.json", "manifest.json"])
def test_somebody_elses_file_of_a_recipes_name_is_never_replaced(recipe, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(BadInput, match="Name a new folder"):
        save_recipe(recipe, tmp_path)


class Bent(Honest):
    name = "bent"

    def __init__(self, recipe, bend):
        self.maps_of = lambda crops: bend(recipe.stage1.maps)


@pytest.mark.parametrize(
    "bend",
    [lambda maps: 0.8 * maps, lambda maps: maps[:, ::-1], lambda maps: maps * np.nan, np.zeros_like],
    ids=["low", "right scores in wrong places", "NaN", "dead"],
)
def test_an_engine_that_disagrees_with_the_reference_may_not_run(recipe, bend):
    with pytest.raises(CheckFailed, match="differs"):
        AnomalyDetector(Bent(recipe, bend), recipe)


def test_the_threshold_is_set_on_the_engines_own_scores(recipe):
    exact, high = (AnomalyDetector(Bent(recipe, lambda maps, by=by: by * maps), recipe) for by in (1, 1.03))
    assert high.threshold == pytest.approx(1.03 * exact.threshold, rel=1e-4)


@pytest.mark.parametrize("stage", ["stage1", "stage2"])
def test_the_export_matches_the_taught_network(recipe, stage):
    network = getattr(recipe, stage)
    engine = OpenVinoEngine(network, recipe.settings.geometry.crop_shape, "f32", threads=1)
    assert Stage(engine, network, recipe).parity_error < 2e-3


def test_neither_batching_nor_threads_change_a_score(recipe):
    crops = recipe.reference.crops[:5]
    alone = open_detector(recipe, threads=1)
    assert np.array_equal(
        open_detector(recipe, threads=2).anomaly_maps(crops)[3], alone.anomaly_maps(crops[3:4])[0]
    )


@pytest.mark.slow
def test_scoring_loads_neither_torch_nor_telemetry(recipe_folder):
    program = f"""
import pathlib, sys
import pillgate.daemon.pipeline
from pillgate.inference import cascade
from pillgate.inference import recipe
cascade.Cascade(recipe.load_recipe(pathlib.Path({str(recipe_folder)!r}))).verifier
print([name for name in ("openvino", "torch", "openvino_telemetry") if sys.modules.get(name)])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "['openvino']"
