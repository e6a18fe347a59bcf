import gc
import sys
from pathlib import Path

import pytest

from pillgate.inference.engines.gpu.cuda import SOURCE
from tests.compilers import run_compiler
from tests.inference.gpu import card as stand_in

HERE = Path(__file__).parent
STAND_INS = "pycuda", "pycuda.driver", "tensorrt"


@pytest.fixture(scope="session")
def stand_in_folder(tmp_path_factory, toolchain):
    folder = tmp_path_factory.mktemp("stand-in")
    options = "-std=c++20", "-O2", "-ffp-contract=off", "-shared", "-fPIC", "-pthread", "-Wall", "-Werror"
    run_compiler(
        "g++", *options, f"-I{SOURCE.parent}", HERE / "host_kernels.cpp", "-o", folder / "kernels.so"
    )
    return folder


@pytest.fixture
def card(stand_in_folder, monkeypatch):
    """The stand-in card, behind stand-ins for pycuda and TensorRT, in this process and in its children."""
    monkeypatch.setenv("STAND_IN_FOLDER", str(stand_in_folder))
    monkeypatch.setenv("PYTHONPATH", f"{HERE / 'stand_ins'}:{HERE.parents[2]}")
    monkeypatch.syspath_prepend(HERE / "stand_ins")
    real = {name: sys.modules.pop(name) for name in STAND_INS if name in sys.modules}
    stand_in.card.__init__()
    yield stand_in.card
    gc.collect()
    for name in STAND_INS:
        sys.modules.pop(name, None)
    sys.modules |= real
    assert (stand_in.card.misuses, stand_in.card.pushed) == ([], 0)


@pytest.fixture
def strike(stand_in_folder):
    yield (stand_in_folder / "fault").write_text
    (stand_in_folder / "fault").unlink(missing_ok=True)
