"""`make gpu-check`."""

import json
import subprocess
import sys

import pytest
import torch

from pillgate.training import gpu_check

BARE_MACHINE = """
import runpy, sys
sys.modules |= dict.fromkeys("diffusers openvino pycuda pydantic tensorrt tensorrt_rtx typer".split())
import pillgate.inference.engines.torch, pillgate.training.models.serialisation
runpy.run_module("pillgate.training.gpu_check", run_name="__main__")
"""


@pytest.mark.slow
def test_it_needs_no_more_than_torch_and_names_what_it_skips():
    done = subprocess.run(
        [sys.executable, "-c", BARE_MACHINE, "--json", "--preset", "compact"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    parts = {each["part"]: each for each in json.loads(done.stdout)["parts"]}
    assert parts["kernels compile"]["result"] == "passed"
    skipped = parts["TensorRT builds the compact verifier in fp16"]
    assert (skipped["result"], skipped["why"]) == ("skipped", "It needs tensorrt.")
    assert all(each["why"] for each in parts.values() if each["result"] == "skipped")


def test_it_passes_a_sound_engine_and_fails_a_bent_one(card, monkeypatch):
    import tensorrt

    tensorrt._bend = lambda maps, size, precision: maps * (1.1 if precision == "fp16" else 1)
    small = {"CROP_SHAPE": (32, 48, 3), "BATCH_SIZES": {"compact detector": (1, 2)}, "TIMING_S": 1e-6}
    for name, value in small.items():
        monkeypatch.setattr(gpu_check, name, value)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    outcomes = {each.part: each for each in gpu_check.check_all(["compact"])}
    assert [part for part, each in outcomes.items() if each.result == "failed"] == [
        "TensorRT runs the compact detector in fp16"
    ]
    assert outcomes["kernels run through pycuda"].figures["crops"] == 48
    assert outcomes["TensorRT runs the compact detector in f32"].figures["steady_batches"] == (1, 2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs an NVIDIA card")
@pytest.mark.gpu
def test_a_real_card_passes():
    outcomes = {each.part: each for each in gpu_check.check_all(["compact"])}
    assert [each for each in outcomes.values() if each.result == "failed"] == []
    assert outcomes["torch runs the compact detector in fp16"].result == "passed"
