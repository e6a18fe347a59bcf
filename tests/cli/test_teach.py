"""`teach`, in the ways that the shared recipe does not show."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from pillgate.imaging.files import write_picture
from pillgate.imaging.pixels import to_bytes
from pillgate.inference.recipe import MANIFEST, Manifest
from pillgate.training import train
from tests.kit import refusal_of, report_of, tablet

pytestmark = pytest.mark.usefixtures("pillgate")


@pytest.fixture(autouse=True)
def no_int8(monkeypatch):
    """It takes seconds, and has tests of its own."""
    monkeypatch.setattr(train, "with_int8", lambda network, *_: network)


@pytest.fixture
def old_recipe(tmp_path):
    (folder := tmp_path / "recipes/old").mkdir(parents=True)
    (folder / MANIFEST).write_bytes(Manifest(sha256={}).to_bytes())
    (folder / "stage1.onnx").write_text("as it was")
    return folder


def is_untouched(old_recipe):
    names = sorted(path.name for path in old_recipe.parent.rglob("*"))
    return (
        names == [MANIFEST, "old", "stage1.onnx"] and (old_recipe / "stage1.onnx").read_text() == "as it was"
    )


@pytest.mark.slow
def test_a_stage_1_recipe_keeps_its_real_defects(pillgate, dataset, tmp_path):
    out, defects = tmp_path / "recipe", dataset / "test/scratch"
    printed = pillgate(
        "teach", dataset / "train/good", "--out", out, "--steps", 100, "--no-verifier", "--defects", defects
    ).stdout
    assert "3 pictures kept" in printed
    assert {path.name for path in out.glob("[ds]*")} == {
        "defects.zip",
        "settings.json",
        "stage1.onnx",
        "stage1.safetensors",
    }
    tablets = report_of("inspect", out, defects)["tablets"]
    assert [(entry["reason"], entry["verifier_score"]) for entry in tablets] == [("defect", None)] * 3
    assert "needs a verifier" in refusal_of("inspect", out, defects, "--verify-all")


def test_teach_refuses_an_empty_folder_too_few_pictures_and_a_broken_one(dataset, tmp_path):
    good, out = tmp_path / "good", tmp_path / "recipe"
    good.mkdir()
    assert "holds no pictures" in refusal_of("teach", good, "--out", out)
    write_picture(good / "one.png", tablet())
    assert "at least 30" in refusal_of("teach", good, "--out", out)
    shutil.copytree(dataset / "train/good", good, dirs_exist_ok=True)
    (good / "007.png").write_bytes((good / "007.png").read_bytes()[:5000])
    assert "007.png is broken" in refusal_of("teach", good, "--out", out)
    assert not out.exists()


def test_bad_input_is_refused_before_torch_is_loaded(tmp_path):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "pillgate",
        "teach",
        tmp_path,
        "--out",
        tmp_path / "r",
    ]
    told = subprocess.run(command, capture_output=True, text=True).stderr
    assert "holds no pictures" in told and " torch\n" not in told


def test_a_missing_extra_is_named_before_any_picture_is_read(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nncf", None)
    assert "needs nncf, from the extra `train`" in refusal_of("teach", tmp_path, "--out", tmp_path / "recipe")


@pytest.mark.slow
def test_a_recipe_that_misses_plain_defects_is_not_written(pillgate, old_recipe, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(42):  # "good" tablets, from spotless to heavily mottled
        picture = tablet().astype(float)
        mottle = np.kron(rng.normal(0, 1, (16, 32, 3)), np.ones((6, 6, 1)))
        picture[144:240, 96:288] += mottle * 150 * 0.88**number
        write_picture(tmp_path / "good" / f"{number}.png", to_bytes(picture))
    result = pillgate("teach", tmp_path / "good", "--out", old_recipe, "--steps", 20, "--no-verifier")
    assert result.returncode == 1 and "plain synthetic defects" in result.stderr
    assert is_untouched(old_recipe)


INTERRUPTED = """
import signal
from pillgate.cli import app, teaching

def interrupting(steps, description):
    if description.startswith("Teaching"):
        print("interrupted")
        signal.raise_signal(signal.SIGINT)
    return steps

teaching.track = interrupting
app.main()
"""


@pytest.mark.slow
def test_an_interrupted_teach_leaves_the_recipe_untouched(dataset, old_recipe):
    arguments = "teach", dataset / "train/good", "--out", old_recipe, "--steps", "20"
    result = subprocess.run([sys.executable, "-c", INTERRUPTED, *arguments], capture_output=True, text=True)
    assert result.stdout == "interrupted\n"
    assert result.returncode != 0 and "Traceback" not in result.stderr
    assert is_untouched(old_recipe)
