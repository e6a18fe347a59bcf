import pytest

from tests.plc.c_gate import build


@pytest.fixture(scope="session")
def library(tmp_path_factory, toolchain):
    return build(tmp_path_factory.mktemp("c_gate"))
