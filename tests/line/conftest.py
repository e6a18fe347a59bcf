"""A station: the daemon as a process, beside the rig's devices."""

import shutil
from contextlib import closing

import numpy as np
import pytest

from pillgate.core.progress import silently
from pillgate.rig.bench import running_rig
from pillgate.rig.commands import Daemon
from pillgate.rig.cutouts import Stock
from pillgate.rig.faults import Script
from pillgate.rig.feeder import lay_out
from pillgate.rig.plc import Wiring
from pillgate.rig.referee import Referee
from pillgate.rig.views import LINE_SCAN
from tests.kit import wait_for


class Station:
    def __init__(self, rig, cutouts, folder):
        self.rig, self.cutouts = rig, cutouts
        self.config, self.log = folder / "station.yaml", folder / "log"
        rig.write_config(self.config)

    def start(self):
        return closing(Daemon(self.config, self.rig.control_socket, self.log))

    def feed(self, count, seconds, faults=()):
        """Any faults begin with the feed."""
        rig, order = self.rig, np.arange(count) % len(self.cutouts)
        placements = lay_out(self.cutouts, order, 1000 * seconds, rig.view, np.random.default_rng(0))
        start_mm = rig.feed_from(300)
        script = Script(
            [one.shifted(start_mm) for one in placements], frozenset(faults), rig.motion.time_at(start_mm)
        )
        rig.play(script)
        return Referee(script, [cutout.truth for cutout in self.cutouts], rig.motion, rig.view)

    def judged(self, referee, count):
        def all_in():
            referee.note(self.rig.observe(0.05))
            referee.settle(self.rig.motion.travel_at(self.rig.complete_to))
            return len(referee.fates) == count

        wait_for(all_in)
        return referee.report()


@pytest.fixture
def wiring():
    return Wiring()


@pytest.fixture
def view():
    return LINE_SCAN


@pytest.fixture(scope="session")
def stock(dataset):
    return Stock(dataset)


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
