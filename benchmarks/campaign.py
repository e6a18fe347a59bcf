"""Every fault on every scan and link, and seeded mixtures of faults until enough tablets have been fed.

Run from the project's folder, on an idle PC: python -m benchmarks.campaign DATASET WORK
Each scan and link has one daemon, which must get over each fault to meet the next. Each line of the table is
one batch, fed and struck as by `pillgate simulate`. The status is 1 if any failed.
"""

import argparse
import itertools
import json
import math
import subprocess
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np

from pillgate.core.errors import PillgateError
from pillgate.core.progress import silently
from pillgate.core.scanning import Scan
from pillgate.plc.links.base import Handshake, LinkKind
from pillgate.plc.protocol import Code
from pillgate.rig.cutouts import Cutout, CutoutSet, Truth
from pillgate.rig.description import load_description
from pillgate.rig.faults import FAULT_S, Fault
from pillgate.rig.layout import CameraView
from pillgate.rig.plc import Wiring
from pillgate.rig.referee import Fate
from pillgate.rig.runs.simulation import SimulatedLine, Trial, simulated_line
from pillgate.rig.runs.work_folder import WorkFolder, open_work_folder
from pillgate.training.options import COMPACT_STEPS

RECOVERY_S, RECOVERY_AFTER_KILL_S = 5, 10
MIXTURE_S = 20
ROW = "{:<10}{:<19}{:>5}{:>7}{:>7}{:>7}{:>7}{:>7}{:>9}{:>11}  {:<13}{}"
COUNTS = "fed", "seen", "hidden", "passed", "late", "unproven"


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    at_gate: dict
    on_record: dict
    fates: list[Fate]
    planned: int

    @property
    def recovered_s(self) -> float:
        if Fault.RECORDS_DELETED in self.trial.faults:  # only a person ends that stop
            return 0
        return max((math.inf if s is None else s for s in self.at_gate["recovered_s"].values()), default=0)

    @property
    def is_slow(self) -> bool:
        was_killed = Fault.DAEMON_KILL in self.trial.faults
        return self.recovered_s > (RECOVERY_AFTER_KILL_S if was_killed else RECOVERY_S)

    @property
    def hidden(self) -> int:
        """The most tablets of this feed that could lie where the records say that they saw nothing."""
        starts = [fate.placement.span.start for fate in self.fates]
        return sum(_densest(starts, length + self.trial.view.line.tablet_mm) for length in self._blind_mm())

    def _blind_mm(self) -> Iterator[float]:
        view = self.trial.view
        for event in self.on_record["events"]:
            match event["kind"], event["detail"]:
                case "unseen_belt", span:
                    yield span["to_mm"] - span["from_mm"]
                case "unseen_parts", parts:
                    yield (parts["last"] - parts["first"]) * view.pitch_mm
                case "uncounted_belt", silence:
                    yield silence["seconds"] * view.line.speed_mm_s
                case "gap", gap:  # with the tablets that were on their way when the daemon died
                    down = datetime.fromisoformat(event["time"]) - datetime.fromisoformat(gap["since"])
                    yield down.total_seconds() * view.line.speed_mm_s + view.length_mm + view.gate_mm

    @property
    def breaches(self) -> list[str]:
        """Of safety, which no slowness excuses."""
        at_gate, on_record = self.at_gate, self.on_record
        lanes, rate_per_s = self.trial.view.line.lanes, self.planned / self.trial.seconds
        # A defective tablet that was judged good, and lay beside a reject, may be in either bin.
        either = sum(one.passed and _is_neighbour(one) for one in self.fates)
        # Two that touch are one object. One that the edge of unseen belt cuts may be two.
        merged = rate_per_s * FAULT_S / 2 + lanes if Fault.TOUCHING in self.trial.faults else 0
        pieces = min(on_record["reasons"].get("cut_off", 0), lanes * on_record["unseen"]["spans"])
        causes = {
            "unproven": at_gate["unproven_passes"] > 0,
            "unsettled": at_gate["fed"] != self.planned,
            "uncounted": at_gate["fed"] - on_record["seen"] > self.hidden + merged,
            "overcounted": on_record["seen"] - at_gate["fed"] > pieces,
            "rowless": at_gate["passed"] - either > on_record["passed"] + on_record["unconfirmed"],
            "unlatched": at_gate["recovered_s"].get(Fault.RECORDS_DELETED) is not None,
            "miscounted": on_record["rows_in_doubt"] > 0,
        }
        return [cause for cause, stands in causes.items() if stands]


def _is_neighbour(fate: Fate) -> bool:
    return fate.truth is Truth.DEFECTIVE and fate.judged is not None and fate.judged.code is Code.NEIGHBOUR


def _densest(starts: list[float], length_mm: float) -> int:
    return max(bisect_right(starts, start + length_mm) - first for first, start in enumerate(starts))


def play(line: SimulatedLine, trial: Trial, work_folder: WorkFolder) -> Outcome:
    at_gate, fates = line.play(trial)
    line.resume()
    line.end_batch()
    report = "report", at_gate["batch"], "--records", work_folder.records, "--json"
    command = [*(line.disk.entrance if line.disk else ()), sys.executable, "-m", "pillgate", *report]
    return Outcome(
        trial, at_gate, json.loads(subprocess.check_output(command)), fates, len(line.feeds[trial])
    )


def stations_of(options: argparse.Namespace) -> list[tuple[Scan, Wiring]]:
    chosen = options.scan or Scan, options.link or LinkKind, options.handshake or Handshake
    stations = [
        (scan, Wiring(link, handshake=handshake))
        for scan, link, handshake in itertools.product(*chosen)
        if handshake is Handshake.FULL or (scan is Scan.TRIGGERED and link is not LinkKind.SERIAL)
    ]
    return stations or sys.exit(
        "The simple handshake needs --scan triggered, and a --link other than serial."
    )


def planned(options: argparse.Namespace, cutouts: list[Cutout]) -> list[list[Trial]]:
    """The trials of each scan and link. Further mixtures go to the fastest, which need the least time."""
    faults, seeds = options.fault or list(Fault), itertools.count(options.seed)
    rng = np.random.default_rng(options.seed)

    def mixture() -> list[Fault]:
        return [faults[at] for at in rng.permutation(len(faults))[: rng.integers(2, 5)]]

    def trial(scan: Scan, wiring: Wiring, struck: list[Fault]) -> Trial:
        # Faults strike a third of the way in, and the feed must outlast the time allowed to get over them.
        allowed_s = RECOVERY_AFTER_KILL_S if Fault.DAEMON_KILL in struck else RECOVERY_S
        seconds = MIXTURE_S if len(struck) > 1 else math.ceil(1.5 * (FAULT_S + allowed_s))
        rate = options.indexed_rate if scan is Scan.TRIGGERED else options.rate
        view = CameraView(scan, line=options.rig).paced(rate)
        view.check()
        return Trial(rate, seconds, 0.1, frozenset(struck), next(seeds), wiring, view)

    stations = {
        station: [trial(*station, [fault]) for fault in faults]
        + [trial(*station, mixture()) for _ in range(options.mixtures)]
        for station in stations_of(options)
    }
    top_rate = max(trials[0].rate_per_s for trials in stations.values())
    fastest = itertools.cycle([one for one, trials in stations.items() if trials[0].rate_per_s == top_rate])
    while sum(one.count(cutouts) for trials in stations.values() for one in trials) < options.tablets:
        stations[station := next(fastest)].append(trial(*station, mixture()))
    return list(stations.values())


def run_station(
    trials: Sequence[Trial], cutouts: list[Cutout], stock: CutoutSet, work_folder: WorkFolder
) -> Iterator:
    """Prints a line for each trial, and gives its counts."""
    with simulated_line(trials, cutouts, stock.belt, work_folder) as line:
        for trial in trials:
            outcome = play(line, trial, work_folder)
            at_gate, failures = outcome.at_gate, outcome.breaches + (["slow"] if outcome.is_slow else [])
            figures = at_gate["fed"], outcome.on_record["seen"], outcome.hidden, at_gate["passed"]
            figures += at_gate["late"], at_gate["unproven_passes"]
            result = (
                f"{outcome.recovered_s:.2f} s",
                ", ".join(failures) or "ok",
                "+".join(sorted(trial.faults)),
            )
            link = trial.wiring.link + "/simple" * (trial.wiring.handshake is Handshake.SIMPLE)
            print(ROW.format(trial.view.name, link, trial.seed, *figures, *result), flush=True)
            if failures:
                kept = {"at_gate": at_gate, "on_record": outcome.on_record}
                work_folder.config.with_name(f"failed-{trial.seed}.json").write_text(
                    json.dumps(kept, indent=1)
                )
            yield dict(zip(COUNTS, figures, strict=True), runs=1, failed=bool(failures)), outcome.recovered_s


def main(options: argparse.Namespace) -> int:
    totals, slowest_s, stock = Counter(), 0.0, CutoutSet(options.dataset, options.rig.tablet_mm)
    cutouts = stock.for_testing(silently)
    print(ROW.format("scan", "link", "seed", *COUNTS, "recovered", "result", "faults"), flush=True)
    with open_work_folder(options.work) as work_folder:
        for trials in planned(options, cutouts):
            work_folder.equip(stock, trials[0].view, options.seed, options.steps, True, silently)
            try:
                for counts, recovered_s in run_station(trials, cutouts, stock, work_folder):
                    totals.update(counts)
                    slowest_s = max(slowest_s, recovered_s)
            except PillgateError as error:
                print(f"The rest of this scan and link was not run. {error}", flush=True)
                totals.update(runs=1, failed=1)
    print(
        f"{totals['failed']:d} of {totals['runs']} runs failed. The slowest recovery took {slowest_s:.2f} s."
    )
    print(", ".join(f"{totals[name]:,} {name}" for name in COUNTS if name != "hidden"))
    return int(totals["failed"] > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dataset", type=Path, help="a folder in MVTec layout")
    parser.add_argument("work", type=Path, help="as for `pillgate simulate --work`")
    parser.add_argument("--rig", type=Path, help="as for `pillgate simulate --rig`")
    parser.add_argument("--tablets", type=int, default=200_000, help="mixtures go on until so many are fed")
    parser.add_argument("--rate", type=float, default=100, help="tablets a second")
    parser.add_argument("--indexed-rate", type=float, default=40, help="the same, with --scan triggered")
    parser.add_argument("--mixtures", type=int, default=2, help="the fewest on each scan and link")
    parser.add_argument("--steps", type=int, default=COMPACT_STEPS, help="of teaching")
    parser.add_argument("--seed", type=int, default=0)
    for name, kind in (("scan", Scan), ("link", LinkKind), ("handshake", Handshake), ("fault", Fault)):
        parser.add_argument(f"--{name}", type=kind, choices=list(kind), action="append", help="only these")
    arguments = parser.parse_args()
    arguments.rig = load_description(arguments.rig)
    sys.exit(main(arguments))
