"""A station on the rig, with the recipe that `pillgate simulate DATASET --work WORK` taught."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pillgate.core.progress import silently
from pillgate.rig.cutouts import CutoutSet, Truth
from pillgate.rig.layout import LINE_SCAN
from pillgate.rig.plc import Wiring
from pillgate.rig.rig import running_rig
from pillgate.rig.runs.simulation import Trial
from tests.line.station import Station


@contextmanager
def station_from(
    dataset: Path,
    work: Path,
    before: Callable[[Path], None] = lambda _: None,
    rehearsed: Trial | None = None,
) -> Iterator[Station]:
    """It feeds good test tablets, with one defective in ten.

    A `rehearsed` trial gives the line instead, and its feed is drawn beforehand.
    """
    view = rehearsed.view if rehearsed else LINE_SCAN
    stock = CutoutSet(dataset, view.line.tablet_mm)
    tested = stock.for_testing(silently)
    good, bad = ([one for one in tested if one.truth is truth] for truth in (Truth.GOOD, Truth.DEFECTIVE))
    one_in_ten = [bad[at % len(bad)] if at % 10 == 9 else good[at % len(good)] for at in range(100)]
    cutouts, planned = (tested, rehearsed.placements(tested)) if rehearsed else (one_in_ten, ())
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(work / "recipe", (folder := Path(name)) / "recipe")
        for calibration in work.glob("calibration*.json"):
            shutil.copy(calibration, folder)
        before(folder)
        with running_rig(cutouts, stock.belt, Wiring(), 0, view, planned) as rig:
            station = Station(rig, cutouts, folder)
            station.vouch()
            yield station
