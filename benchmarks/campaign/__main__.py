"""Every fault on every kind of line and link, and seeded mixtures of faults until enough tablets are fed.

Run from the project's folder, on an idle PC: python -m benchmarks.campaign DATASET WORK
Each part is one station, and each line of the table one batch, fed and struck as by `pillgate simulate`.
Every tablet is then looked up in the records. The status is 1 if any run failed.
"""

import argparse
import sys
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from benchmarks.campaign import plan
from benchmarks.campaign.plan import Part
from benchmarks.campaign.results import Results
from benchmarks.campaign.running import play, verify
from pillgate.core.errors import BadInput, PillgateError
from pillgate.core.progress import silently
from pillgate.core.scanning import Scan
from pillgate.plc.links.base import Handshake, LinkKind
from pillgate.rig.cutouts import Cutout, CutoutSet
from pillgate.rig.description import load_description
from pillgate.rig.faults import Fault
from pillgate.rig.runs.simulation import simulated_line
from pillgate.rig.runs.work_folder import WorkFolder, open_work_folder


def stations_of(options: argparse.Namespace) -> list[Part]:
    if not (options.rig or options.scan or options.link or options.handshake):
        return plan.covering_parts()
    line = load_description(options.rig)
    needs_pockets = options.handshake == [Handshake.SIMPLE]
    scans = options.scan or [Scan.TRIGGERED if needs_pockets else Scan.LINE]
    links, handshakes = options.link or list(LinkKind), options.handshake or list(Handshake)
    return plan.chosen_parts(line, scans, links, handshakes, (options.rate, options.indexed_rate))


def named(parts: list[Part], names: list[str] | None) -> list[Part]:
    known = [part.name for part in parts]
    if unknown := sorted(set(names or ()) - set(known)):
        raise BadInput(f"There is no part {unknown[0]}. Choose from {', '.join(known)}.")
    return [part for part in parts if not names or part.name in names]


def show_plan(parts: Sequence[Part], cutouts: Sequence[Cutout]) -> None:
    row = "{:<20}{:<13}{:<13}{:<11}{:>8}{:>7}{:>10}{:>10}{:>9}"
    print(
        row.format("part", "scan", "link", "handshake", "cameras", "single", "mixtures", "tablets", "minutes")
    )
    for part in parts:
        single = sum(len(trial.faults) == 1 for trial in part.trials)
        station = part.view.name, part.wiring.link, part.wiring.handshake, len(part.view.cameras)
        size = single, len(part.trials) - single, f"{part.tablets(cutouts):,}", f"{part.seconds / 60:.1f}"
        print(row.format(part.name, *station, *size))
    runs, tablets = sum(len(part.trials) for part in parts), sum(part.tablets(cutouts) for part in parts)
    minutes = sum(part.seconds for part in parts) / 60
    print(
        f"{runs} runs feed {tablets:,} tablets in about {minutes:.0f} minutes, apart from teaching.\n",
        flush=True,
    )


def run_part(
    part: Part, stock: CutoutSet, cutouts: Sequence[Cutout], work_folder: WorkFolder, results: Results
) -> None:
    """A line that stops for good costs the run that it was in, and is started anew for the others."""
    waiting = deque(part.trials)
    while waiting:
        before = len(waiting)
        try:
            with simulated_line(list(waiting), cutouts, stock.belt, work_folder) as line:
                while waiting:
                    results.add(part, play(line, waiting.popleft(), work_folder))
                verify(line, work_folder)
        except PillgateError as error:
            results.add_failure(part, str(error), work_folder.log)
            if len(waiting) == before:  # it did not even start
                return


def main(options: argparse.Namespace) -> int:
    parts, results = stations_of(options), Results(options.work)
    chosen = named(parts, options.part)
    stock = CutoutSet(options.dataset, parts[0].view.line.tablet_mm)
    cutouts = stock.for_testing(silently)
    sizes = {"tablets": options.tablets, "mixtures": options.mixtures, "seed": options.seed}
    plan.fill(parts, options.fault or list(Fault), cutouts, **sizes)
    chosen = [part for part in chosen if part.trials]
    if options.sum:
        return int(not results.show_sum(chosen))
    show_plan(chosen, cutouts)
    if options.plan:
        return 0
    for part in chosen:
        with open_work_folder(options.work / part.folder) as work_folder:
            work_folder.equip(stock, part.view, options.seed, options.steps or part.steps, True, silently)
    if options.prepare:
        return 0
    results.begin(chosen)
    for part in chosen:
        with open_work_folder(options.work / part.folder) as work_folder:
            run_part(part, stock, cutouts, work_folder, results)
    return int(not results.show_sum(chosen))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dataset", type=Path, help="a folder in MVTec layout")
    parser.add_argument("work", type=Path, help="keeps the recipes and the results")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--plan", action="store_true", help="only print the plan")
    instead.add_argument("--prepare", action="store_true", help="only calibrate and teach")
    instead.add_argument("--sum", action="store_true", help="only add up the results that WORK holds")
    parser.add_argument("--part", action="append", help="only these parts of the plan")
    parser.add_argument("--fault", type=Fault, choices=list(Fault), action="append", help="only these")
    parser.add_argument("--tablets", type=int, default=200_000, help="mixtures go on until so many are fed")
    parser.add_argument("--mixtures", type=int, default=1, help="the fewest on each kind of line")
    parser.add_argument("--steps", type=int, help="of teaching")
    parser.add_argument("--seed", type=int, default=0)
    own = parser.add_argument_group("your own stations, in place of the plan's")
    own.add_argument("--rig", type=Path, help="as for `pillgate simulate --rig`")
    for name, kind, usual in (
        ("scan", Scan, "line"),
        ("link", LinkKind, "all"),
        ("handshake", Handshake, "all"),
    ):
        own.add_argument(
            f"--{name}", type=kind, choices=list(kind), action="append", help=f"otherwise {usual}"
        )
    own.add_argument("--rate", type=float, default=100, help="tablets a second")
    own.add_argument("--indexed-rate", type=float, default=40, help="the same, with --scan triggered")
    return parser.parse_args()


if __name__ == "__main__":
    try:
        sys.exit(main(arguments()))
    except PillgateError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
