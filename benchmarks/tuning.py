"""Marks ten false rejects on the rig, tunes, and counts the false rejects and escapes of a new run.

python -m benchmarks.tuning DATASET WORK, where WORK is from `pillgate simulate` with the same --rig.
The new run is fed twice, under the old recipe and under the draft. WORK is left as it is.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from pillgate.core.progress import silently
from pillgate.records.batches import find_batch
from pillgate.records.database import reading
from pillgate.rig.cutouts import CutoutSet, Truth
from pillgate.rig.description import load_description
from pillgate.rig.layout import CameraView
from pillgate.rig.plc import Wiring
from pillgate.rig.referee import Loss
from pillgate.rig.runs.simulation import Trial, simulated_line
from pillgate.rig.runs.work_folder import WorkFolder
from tests.kit import report_of

MARKS, DEFECT_SHARE = 10, 0.25


def fates_by_tablet(records, batch, fates):
    """Pairs rows with the rig's tablets by their order in each lane. A lane that lacks a row is left out."""
    query = "SELECT id FROM tablets WHERE id BETWEEN ? AND ? AND lane = ? ORDER BY position_mm"
    paired = {}
    with reading(records) as database:
        ids = find_batch(database, batch).ids
        for lane in {fate.placement.lane for fate in fates}:
            fed = sorted(
                (one for one in fates if one.placement.lane == lane), key=lambda one: one.placement.span.start
            )
            rows = [number for (number,) in database.execute(query, (*ids, lane))]
            if len(rows) == len(fed):
                paired |= zip(rows, fed, strict=True)
    return paired


def figures(report, fates, marked):
    """`marked` are the photographs of the tablets that were marked. The rig feeds each many times."""
    judged = [one for one in fates if one.truth is Truth.GOOD and one.loss is Loss.JUDGED_DEFECTIVE]
    again = sum(one.placement.cutout in marked for one in judged)
    keys = "fed_good", "false_rejects", "good_lost", "fed_defective", "escapes", "unproven_passes"
    return {key: report[key] for key in keys} | {
        "judged_defective": {"marked photographs": again, "other photographs": len(judged) - again}
    }


def played(line, trial):
    report, fates = line.play(trial)
    line.end_batch()
    return report, fates


def measure(arguments, work):
    view = CameraView(line=load_description(arguments.rig)).paced(arguments.rate)
    stock = CutoutSet(arguments.dataset, view.line.tablet_mm)
    cutouts = stock.for_testing(silently)
    first = Trial(
        arguments.rate, arguments.seconds, DEFECT_SHARE, frozenset(), arguments.seed, Wiring(), view
    )
    new = replace(first, seed=arguments.seed + 1)

    def run(*command):
        return report_of(*command, "--config", work.config)

    def use(draft):
        run("recipe", "use", Path(draft["path"]).name, "--reason", "a benchmark")
        line.daemon.wait_until_running()

    with simulated_line([first, new], cutouts, stock.belt, work) as line:
        if arguments.sensitivity:
            use(run("recipe", "tune", "--sensitivity", arguments.sensitivity))
        report, fates = played(line, first)
        truth = fates_by_tablet(line.records, report["batch"], fates)
        before = played(line, new)
        truth |= fates_by_tablet(line.records, before[0]["batch"], before[1])

        began = time.monotonic()
        listed = run("rejects", "list", "--batch", report["batch"], "--reason", "defect", "--limit", 1000)
        shown = (one["tablet"] for one in listed["tablets"] if one["picture"])
        good = [number for number in shown if number in truth and truth[number].truth is Truth.GOOD][:MARKS]
        if not good:
            sys.exit("The run had no false reject to mark. Raise --seconds, or give --sensitivity 1.15.")
        run("rejects", "mark", *good, "--good")
        tuning_began = time.monotonic()
        draft = run("recipe", "tune")
        tuned = time.monotonic()
        use(draft)
        running = time.monotonic()
        after = played(line, new)

    marked = {truth[number].placement.cutout for number in good}
    # Two runs differ in their noise, and so by a few escapes. These are the very same pictures.
    freed = Counter(truth[one["tablet"]].truth for one in draft["now_passes"] if one["tablet"] in truth)
    return {
        "marks": len(good),
        "marked photographs": sorted(cutouts[index].name for index in marked),
        "marks still wrong": len(draft["still_wrong"]),
        "stored pictures that now pass": {"good": freed.pop(Truth.GOOD, 0), "defective": freed.total()},
        "tuning_s": round(tuned - tuning_began, 1),
        "first command to running_s": round(running - began, 1),
        "before": figures(*before, marked),
        "after": figures(*after, marked),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--rig", type=Path)
    parser.add_argument("--rate", type=float, default=60)
    parser.add_argument("--seconds", type=float, default=20, help="of each of the three runs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--sensitivity", type=float, help="to start from, for a recipe with few false rejects"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        copied = shutil.ignore_patterns("records", "captured", "recipe-v*")
        shutil.copytree(arguments.work, folder, ignore=copied, dirs_exist_ok=True)
        result = measure(arguments, WorkFolder(Path(folder)))
    before, after = result["before"], result["after"]
    result["halved"] = {
        "all false rejects": 2 * after["false_rejects"] <= before["false_rejects"],
        "those judged defective": 2 * sum(after["judged_defective"].values())
        <= sum(before["judged_defective"].values()),
    }
    result["more escapes, points"] = round(
        100 * (after["escapes"] - before["escapes"]) / after["fed_defective"], 2
    )
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
