"""Every fault on every scan and link, then seeded mixtures of faults until enough tablets have been fed.

Run from the project's folder, on an idle PC: python -m benchmarks.campaign DATASET WORK
Each run is one `pillgate simulate`, and one line of the table. The status is 1 if any run failed.
"""

import argparse
import itertools
import json
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pillgate.core.scanning import Scan
from pillgate.plc.link import LinkKind
from pillgate.rig.faults import FAULT_S, Fault
from pillgate.rig.layout import CLEAR_MM, LANES, SPEED_MM_S

RECOVERY_S, RECOVERY_AFTER_KILL_S = 5, 10
ROW = "{:<10}{:<11}{:>5}{:>8}{:>8}{:>8}{:>9}{:>11}  {:<24}{}"
HEADINGS = "scan", "link", "seed", "fed", "seen", "passed", "unproven", "recovered", "result", "faults"


@dataclass(frozen=True)
class Run:
    scan: Scan
    link: LinkKind
    faults: tuple[Fault, ...]
    seed: int
    seconds: float


def planned(options: argparse.Namespace) -> Iterator[Run]:
    scans, links, faults = (
        options.scan or list(Scan),
        options.link or list(LinkKind),
        options.fault or list(Fault),
    )
    seeds, rng = itertools.count(options.seed), np.random.default_rng(options.seed)
    fed = 0.0
    for scan, link, fault in itertools.product(scans, links, faults):
        yield Run(scan, link, (fault,), next(seeds), options.seconds)
        fed += options.rate * options.seconds
    while fed < options.tablets:
        mixture = {faults[at] for at in rng.permutation(len(faults))[: rng.integers(2, 5)]}
        if Fault.DAEMON_KILL in mixture:  # the small disk is not kept, and nor would the daemon's counts be
            mixture.discard(Fault.DISK_FULL)
        scan, link = scans[rng.integers(len(scans))], links[rng.integers(len(links))]
        yield Run(scan, link, tuple(sorted(mixture)), next(seeds), options.mixture_seconds)
        fed += options.rate * options.mixture_seconds


def report_of(*arguments: object) -> dict:
    """A run that passed something unproven has status 1, and a report too."""
    command = [sys.executable, "-m", "pillgate", *map(str, arguments), "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if not result.stdout:
        raise ChildProcessError(result.stderr.strip().rpartition("\n")[2])
    return json.loads(result.stdout)


def daemons_count(run: Run, at_gate: dict, work: Path) -> dict:
    """From the records, which outlive a kill; those of `disk-full` are not kept."""
    if Fault.DISK_FULL not in run.faults:
        return report_of("report", at_gate["batch"], "--records", work / "records")
    if not at_gate["daemon"]:
        raise ChildProcessError("The daemon did not answer at the end.")
    totals = at_gate["daemon"]["tablets"]
    unseen = {unit: totals[f"unseen_{unit}"] for unit in ("spans", "mm", "parts")}
    return totals | {"unseen": unseen, "gaps": [], "rows_in_doubt": totals["in_flight"]}


def is_accounted_for(run: Run, rate: float, at_gate: dict, counted: dict) -> bool:
    """The counts may differ by no more than could lie on the belt that is recorded as unseen."""
    unseen = counted["unseen"]
    gap_mm = len(counted["gaps"]) * (FAULT_S + RECOVERY_AFTER_KILL_S) * SPEED_MM_S
    could_hide = LANES * (unseen["parts"] + unseen["spans"] + (unseen["mm"] + gap_mm) / CLEAR_MM)
    merged = rate * FAULT_S if Fault.TOUCHING in run.faults else 0  # two that touch are one object
    passes_on_record = counted["passed"] + counted["unconfirmed"]
    return (
        at_gate["fed"] == round(rate * run.seconds)
        and abs(at_gate["fed"] - counted["seen"]) <= could_hide + merged
        and (at_gate["passed"] <= passes_on_record or bool(counted["gaps"]))
        and not counted["rows_in_doubt"]
    )


def play(run: Run, options: argparse.Namespace) -> tuple[dict, list[str]]:
    """Its figures, and what is wrong with them."""
    at_gate = report_of(
        *("simulate", options.dataset, "--work", options.work, "--scan", run.scan, "--link", run.link),
        *("--rate", options.rate, "--seconds", run.seconds, "--seed", run.seed),
        *(f"--fault={fault}" for fault in run.faults),
        *(["--steps", options.steps] if options.steps else []),
    )
    counted = daemons_count(run, at_gate, options.work)
    recoveries = at_gate["recovered_s"].values()
    recovered = np.inf if None in recoveries else max(recoveries)
    allowed_s = RECOVERY_AFTER_KILL_S if Fault.DAEMON_KILL in run.faults else RECOVERY_S
    failures = {
        "unproven": at_gate["unproven_passes"] > 0,
        "unaccounted": not is_accounted_for(run, options.rate, at_gate, counted),
        "slow": recovered > allowed_s,
    }
    figures = {
        "fed": at_gate["fed"],
        "seen": counted["seen"],
        "passed": at_gate["passed"],
        "unproven": at_gate["unproven_passes"],
        "recovered": recovered,
    }
    return figures, [name for name, stands in failures.items() if stands]


def main(options: argparse.Namespace) -> int:
    totals, slowest = Counter(), 0.0
    print(ROW.format(*HEADINGS), flush=True)
    for run in planned(options):
        faults = "+".join(run.faults)
        try:
            figures, failures = play(run, options)
        except ChildProcessError as error:
            totals.update(runs=1, failed=1)
            print(
                ROW.format(run.scan, run.link, run.seed, *"-----", "ended", f"{faults}: {error}"), flush=True
            )
            continue
        recovered = figures.pop("recovered")
        totals.update(figures, runs=1, failed=bool(failures))
        slowest = max(slowest, recovered)
        cells = *figures.values(), f"{recovered:.2f} s", ", ".join(failures) or "ok", faults
        print(ROW.format(run.scan, run.link, run.seed, *cells), flush=True)
    print(
        f"{totals['failed']} of {totals['runs']} runs failed. {totals['fed']:,} tablets were fed, and "
        f"{totals['unproven']} passed unproven. The slowest recovery took {slowest:.2f} s."
    )
    return int(totals["failed"] > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dataset", type=Path, help="a folder in MVTec layout")
    parser.add_argument("work", type=Path, help="as for `pillgate simulate --work`")
    parser.add_argument("--tablets", type=int, default=200_000, help="mixtures go on until so many are fed")
    parser.add_argument("--rate", type=float, default=30, help="tablets a second")
    parser.add_argument("--seconds", type=float, default=20, help="of a run with one fault")
    parser.add_argument("--mixture-seconds", type=float, default=60, help="of a run with several")
    parser.add_argument("--steps", type=int, help="those that WORK was taught with, if not the default")
    parser.add_argument("--seed", type=int, default=0)
    for name, kind in (("scan", Scan), ("link", LinkKind), ("fault", Fault)):
        parser.add_argument(f"--{name}", type=kind, choices=list(kind), action="append", help="only these")
    sys.exit(main(parser.parse_args()))
