"""Ties the stand-ins to the real libraries."""

import importlib
import inspect
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from pillgate.inference.engines.gpu.tensorrt import load_tensorrt
from tests.inference.gpu.names import found, members

RTX_ALONE = r"IRuntimeC|DynamicShapes|.*[Cc]ompute_?[Cc]apab|.*create_(runtime_config|execution_context)"
# pycuda compiles for minutes and links to NVIDIA's driver, so it is tried only where it is installed.
BINDINGS = ["cuda-bindings", *["pycuda"] * bool(find_spec("pycuda"))]


def test_the_tensorrt_stand_in_has_only_real_names_and_parameters():
    real, checked = load_tensorrt(), 0
    for name, value in members(importlib.import_module("tests.inference.gpu.stand_ins.tensorrt")):
        if real.__name__ == "tensorrt" and re.match(RTX_ALONE, name):
            continue
        theirs = found(real, name)
        if inspect.isfunction(value):
            ours = list(inspect.signature(value).parameters)
            overloads = re.findall(rf"{value.__name__}\((self.*)\) ->", theirs.__doc__)
            signatures = [re.findall(r"(\w+): ((?:[^,=]|, (?!\w+: ))*)(=?)", each) for each in overloads]
            assert any(
                [name for name, *_ in each[: len(ours)]] == ours
                and all(optional for *_, optional in each[len(ours) :])
                for each in signatures
            ), f"{name}{ours} is not among {overloads}"
            checked += 1
    assert checked > 15


@pytest.mark.parametrize("bindings", BINDINGS)
def test_the_real_bindings_drive_the_stand_in_card(bindings, stand_in_folder, tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "tests.inference.gpu.libcuda", tmp_path, bindings],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"STAND_IN_FOLDER": str(stand_in_folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    *sound, failure = done.stdout.splitlines()
    assert sound == ["Stand-in (sm_90, CUDA 13.0)", "gap True", "left 0 0 []"]
    assert re.match(r"CUDA failed \(.*illegal", failure, re.IGNORECASE)
