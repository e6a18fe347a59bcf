"""False rejects of one recipe before a lamp goes bad, under it, and after calibrating again.

python -m benchmarks.new_lamp DATASET WORK, where WORK is from `pillgate simulate`.
"""

import json
import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from pillgate.calibration.guide import Step
from pillgate.cli.calibrate.guided import CalibrationRequest, run
from pillgate.core.progress import silently
from pillgate.rig.cutouts import CutoutSet, Truth
from pillgate.rig.faults import Optics, Staging
from pillgate.rig.feeder import lay_out
from pillgate.rig.layout import LINE_SCAN
from pillgate.rig.plc import Wiring
from pillgate.rig.rig import running_rig
from pillgate.rig.runs.practice import Hands
from tests.line.station import Station

BAD_LAMP = Optics(level=0.75, tilt=-0.12, colour=(1.1, 1, 0.85))
TABLETS, RATE_PER_S = 1000, 40


def calibrate(station, optics):
    request = CalibrationRequest(
        station.config, [Step.LIGHT], "a benchmark", prompts=False, patience_s=2, as_json=False
    )
    with redirect_stdout(sys.stderr):
        run(request, Hands(station.rig, [], Staging(optics)))


def trial(station, daemon, count):
    before = daemon.status()["tablets"]["rejected"]
    report = station.judged(station.feed(count, count / RATE_PER_S), count)
    status = daemon.status()
    reasons = {name: total - before.get(name, 0) for name, total in status["tablets"]["rejected"].items()}
    return {
        **{key: report[key] for key in ("fed_good", "false_rejects", "unproven_passes")},
        "reasons": {name: count for name, count in reasons.items() if count},
        "alarms": [alarm["alarm"] for alarm in status["alarms"]],
        "drift": {kind: one["drift"] for kind, one in status["drift"].items()},
    }


def main(dataset, work):
    stock = CutoutSet(dataset)
    cutouts = [one for one in stock.for_testing(silently) if one.truth is Truth.GOOD]
    order, rng = np.arange(TABLETS) % len(cutouts), np.random.default_rng(0)
    planned = lay_out(cutouts, order, 1000 * TABLETS / RATE_PER_S, LINE_SCAN, rng)
    with (
        tempfile.TemporaryDirectory() as folder,
        running_rig(cutouts, stock.belt, Wiring(), 0, planned=planned) as rig,
    ):
        shutil.copytree(work / "recipe", Path(folder) / "recipe")
        station = Station(rig, cutouts, Path(folder))
        station.change(limits={"warm_up_watch_s": 2})
        calibrate(station, Optics())
        with station.start() as daemon:
            daemon.wait_until_running()
            results = {"before": trial(station, daemon, TABLETS)}
            rig.stage(Staging(BAD_LAMP))
            results["under the bad lamp"] = trial(station, daemon, 2 * RATE_PER_S)
            calibrate(station, BAD_LAMP)
            daemon.wait_until_running()
            results["calibrated again"] = trial(station, daemon, TABLETS)
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
