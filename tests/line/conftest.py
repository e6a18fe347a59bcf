import shutil

import pytest

from pillgate.core.progress import silently
from pillgate.rig.cutouts import CutoutSet
from pillgate.rig.layout import LINE_SCAN
from pillgate.rig.plc import Wiring
from pillgate.rig.rig import running_rig
from tests.line.station import Station


@pytest.fixture(autouse=True)
def on_the_wall_clock(wall_clock):
    """Every test in this folder runs the rig."""


@pytest.fixture
def wiring():
    return Wiring()


@pytest.fixture
def view():
    return LINE_SCAN


@pytest.fixture(scope="session")
def stock(work):
    return CutoutSet(work / "drawn")


@pytest.fixture(scope="session")
def taught_cutouts(stock):
    """Many, and the very ones that were taught: any one tablet may score near the threshold."""
    return stock.for_teaching(silently)[:20]


@pytest.fixture
def cutouts(taught_cutouts):
    return taught_cutouts


@pytest.fixture
def station(work, wiring, view, stock, cutouts, tmp_path):
    shutil.copytree(work / "recipe", tmp_path / "recipe")
    shutil.copy(work / "calibration.json", tmp_path)
    with running_rig(cutouts, stock.belt, wiring, 0, view) as rig:
        yield Station(rig, cutouts, tmp_path)
