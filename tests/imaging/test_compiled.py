import ast
import inspect
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import pillgate
from pillgate.imaging.compiled import KERNELS
from pillgate.imaging.crop import CropTransform
from pillgate.imaging.pixels import plain
from pillgate.imaging.resampling import shrunk
from pillgate.imaging.silhouette.model import smoothed

PROGRAM = """
import numpy as np
from pillgate.imaging.compiled import Bytes1, kernel

@kernel
def first(values: Bytes1) -> int:
    return values[0]

assert first(np.arange(9, dtype=np.uint8)[7::-2]) == 7
print(int(not first.machine_code.stats.cache_misses))
"""


def test_compiled_code_names_nothing_of_another_file():
    """Or a change to that file would leave the old value in numba's cache."""
    checked = set()
    for path in Path(pillgate.__file__).parent.rglob("*.py"):
        if "imaging.compiled import" not in (source := path.read_text()):
            continue
        tree = ast.parse(source)
        ours = (node for node in tree.body if isinstance(node, ast.ImportFrom) and "pillgate" in node.module)
        imported = {alias.asname or alias.name for node in ours for alias in node.names}
        for function in (node for node in tree.body if isinstance(node, ast.FunctionDef)):
            if {"kernel", "helper", "intrinsic"} & set(map(ast.unparse, function.decorator_list)):
                nodes = (node for statement in function.body for node in ast.walk(statement))
                assert not imported & {node.id for node in nodes if isinstance(node, ast.Name)}, function.name
                checked.add(function.name)
    assert checked >= {inspect.unwrap(one).__name__ for one in KERNELS}


@pytest.mark.slow
def test_a_kernel_is_loaded_from_its_cache_and_survives_a_damaged_or_unwritable_one(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)

    def was_cached(**variables):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        environment |= {"PYTHONPATH": str(Path(pillgate.__file__).parents[1]), **variables}
        return int(subprocess.check_output([sys.executable, program], env=environment))

    (tmp_path / "__pycache__").touch()  # as a read-only installation, even for root
    assert not was_cached(XDG_CACHE_HOME=f"{os.devnull}/cache")
    home = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    assert not was_cached(**home)
    [stored] = (tmp_path / "cache").rglob("*.nbc")
    stored.write_bytes(stored.read_bytes()[:100])
    assert not was_cached(**home)
    assert was_cached(**home)


def test_a_kernel_refuses_what_it_would_misread():
    with pytest.raises(TypeError):
        shrunk(np.zeros((9, 9, 3)), 3)


@pytest.mark.parametrize("step", [3, 4, 6, 7, 20])
def test_a_shrunk_picture_is_opencvs_whatever_is_left_over(step):
    rng = np.random.default_rng(0)
    for spare in range(step):
        picture = rng.integers(256, size=(3 * step + spare, 5 * step - spare, 3), dtype=np.uint8)
        expected = cv2.resize(picture, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
        assert cv2.absdiff(shrunk(picture, step), expected).max() <= 1


@pytest.mark.parametrize("scale", [1.3, 0.75, 0.3])
@pytest.mark.parametrize("centre", [(70, 60), (3, 118), (-400, 500)])
def test_a_crop_is_opencvs_even_past_the_pictures_edge(scale, centre):
    rng = np.random.default_rng(0)
    picture, weight = rng.integers(256, size=(120, 141, 3), dtype=np.uint8), np.zeros((32, 48), np.uint8)
    weight[2:, 5:] = rng.choice([0, 90, 255, 255], (30, 43))
    matrix = cv2.getRotationMatrix2D(centre, 31, scale)
    matrix[:, 2] += np.subtract((24, 16), centre)
    cut = CropTransform(matrix, weight, (9, 200, 30))

    smooth = cv2.GaussianBlur(picture, (0, 0), cut.blur_px) if cut.blur_px else picture
    warped = cv2.warpAffine(smooth, matrix, (48, 32), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    share = weight / np.float32(255)
    gaps = cv2.absdiff(
        cut.of(picture), cv2.blendLinear(warped, plain(cut.backdrop, 32, 48), share, 1 - share)
    )
    assert gaps.max() <= 1
    assert gaps.mean() < 0.01


@pytest.mark.parametrize("length", [1, 4, 40])
def test_a_running_mean_goes_round_its_curve_however_short(length):
    values = np.random.default_rng(0).random((length, 2))
    expected = np.mean([np.roll(values, shift, axis=0) for shift in range(-6, 7)], axis=0)
    assert np.allclose(smoothed(values, 13), expected, atol=1e-6)
