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
from tests.line.station import Station, in_turn


@contextmanager
def station_from(
    dataset: Path,
    work: Path,
    before: Callable[[Path], None] = lambda _: None,
    rehearsed: tuple[int, float] | None = None,
) -> Iterator[Station]:
    """It feeds good test tablets, with one defective in ten. A `rehearsed` feed is drawn beforehand."""
    stock = CutoutSet(dataset)
    tested = stock.for_testing(silently)
    good, bad = ([one for one in tested if one.truth is truth] for truth in (Truth.GOOD, Truth.DEFECTIVE))
    cutouts = [bad[at % len(bad)] if at % 10 == 9 else good[at % len(good)] for at in range(100)]
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(work / "recipe", (folder := Path(name)) / "recipe")
        shutil.copy(work / "calibration.json", folder)
        before(folder)
        planned = in_turn(cutouts, *rehearsed, LINE_SCAN) if rehearsed else ()
        with running_rig(cutouts, stock.belt, Wiring(), 0, planned=planned) as rig:
            station = Station(rig, cutouts, folder)
            station.vouch()
            yield station
