"""The line's speed beside that of another checkout, on an idle PC. It takes about 20 minutes.

    python -m benchmarks.side_by_side DATASET WORK OTHER_CHECKOUT OTHER_WORK [--only PART ...]

Each checkout runs its own `simulate` and `bench`, in this Python, with the work folder that it taught itself.
The exit status is 1 if a goal is missed.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

PARTS = "cpu", "bench", "steady", "highest", "overload"
CPU_RATE, STEADY_RATE, AIM_RATE, TOP_RATE = 60, 140, 280, 450
SHORT_S, LONG_S, RUNS = 15, 60, 3
STEP = 1.15
MOST_LATE, MOST_ESCAPES, MOST_FALSE_REJECTS = 0.002, 0.04, 0.05
MOST_SERIAL_MS, MOST_MB = 0.5, 1000
SAMPLE_S = 0.5
WINDING_UP_S = 4  # at most, from the end of the feed to the end of the daemon
NAMES = {"acquisition": "grabber", "inspection": "workers", "recorder": "recorder", "page": "page"}


@dataclass
class Run:
    rate: int
    report: dict
    cores: dict[str, float]  # of the daemon's parts, while tablets came
    megabytes: float

    @property
    def late(self) -> float:
        return self.report["late"] / self.report["fed"]

    @property
    def escapes(self) -> float:
        return self.report["escapes"] / self.report["fed_defective"]

    @property
    def false_rejects(self) -> float:
        return self.report["false_rejects"] / self.report["fed_good"]

    @property
    def judged_per_s(self) -> float:
        report = self.report
        return self.rate * (report["fed"] - report["late"] - report["good_lost"]["other"]) / report["fed"]

    @property
    def is_in_time(self) -> bool:
        return self.late <= MOST_LATE and not self.report["unproven_passes"]

    @property
    def holds(self) -> bool:
        return self.is_in_time and self.escapes <= MOST_ESCAPES and self.false_rejects <= MOST_FALSE_REJECTS

    def __str__(self) -> str:
        report, timing = self.report, self.report["daemon"].get("timing", {})
        cores = ", ".join(f"{part} {used:.3f}" for part, used in self.cores.items())
        why = f" {timing['late_by_cause']} {timing['late_by_step']}" if timing.get("late_by_cause") else ""
        return (
            f"{self.rate}/s: {self.late:.2%} late{why}, {self.escapes:.1%} escapes, {self.false_rejects:.1%} "
            f"false rejects, {report['unproven_passes']} unproven, p99 {report['latency_ms']['p99']} ms\n"
            f"      {sum(self.cores.values()):.3f} cores: {cores}"
        )


@dataclass
class Checkout:
    name: str
    folder: Path
    work: Path
    dataset: Path

    def start(self, *arguments: object, output, errors) -> psutil.Popen:
        environment = {key: value for key, value in os.environ.items() if "NUM_THREADS" not in key}
        command = [sys.executable, "-m", "pillgate", *map(str, arguments), "--json"]
        environment["PYTHONPATH"] = str(self.folder)
        return psutil.Popen(command, cwd=self.folder, env=environment, stdout=output, stderr=errors)

    def report_of(self, *arguments: object, meanwhile=lambda process: None) -> dict:
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            process = self.start(*arguments, output=output, errors=errors)
            while process.poll() is None:
                with suppress(psutil.Error, OSError, IndexError):  # a starting process has no arguments yet
                    meanwhile(process)
                time.sleep(SAMPLE_S)
            output.seek(0)
            errors.seek(0)
            return json.loads(output.read() or sys.exit(f"{self.name}: {errors.read()[-2000:]}"))

    def simulate(self, rate: int, seconds: int, seed: int = 0, *, weighs: bool = False) -> Run:
        """Reading a process's memory stalls it, so only a run that `weighs` does that."""
        meter = Meter(weighs)
        options = "--work", self.work, "--rate", rate, "--seconds", seconds, "--seed", seed
        report = self.report_of("simulate", self.dataset, *options, meanwhile=meter.sample)
        run = Run(rate, report, meter.cores(seconds), meter.megabytes)
        print(f"  {self.name} at {run}", flush=True)
        return run

    def bench(self) -> dict:
        report = self.report_of("bench", self.work / "recipe")
        print(
            f"  {self.name} holds {report['max_rate_per_s']}/s; ms a tablet: {report['steps_ms']}", flush=True
        )
        return report


@dataclass
class Meter:
    weighs: bool
    samples: list[tuple[float, Counter]] = field(default_factory=list)
    megabytes: float = 0
    parts: dict[psutil.Process, str] = field(default_factory=dict)

    def sample(self, simulate: psutil.Process) -> None:
        """Looking for processes takes time from the line, so that is done seldom."""
        is_whole = len(self.parts) > len(NAMES) and all(process.is_running() for process in self.parts)
        if len(self.samples) % 10 == 0 or not is_whole:
            self.parts = {}
            for daemon in (child for child in simulate.children() if "run" in child.cmdline()):
                modules = {child: child.cmdline()[3].rpartition(".")[2] for child in daemon.children()}
                self.parts = {daemon: "main loop"} | {
                    one: NAMES.get(name, name) for one, name in modules.items()
                }
            if self.weighs:
                self.megabytes = max(self.megabytes, megabytes_of(list(self.parts)))
        if self.parts:
            seconds = Counter()
            for process, part in self.parts.items():
                seconds[part] += sum(process.cpu_times()[:2])
            self.samples.append((time.monotonic(), seconds))

    def cores(self, fed_s: float) -> dict[str, float]:
        samples = [one for one in self.samples if "recorder" in one[1]]  # not before it, or after
        ended = samples[-1][0]
        (began, before), *_, (last, after) = (
            one for one in samples if ended - fed_s < one[0] < ended - WINDING_UP_S
        )
        return {part: (after[part] - before[part]) / (last - began) for part in after}


def megabytes_of(processes: list[psutil.Process]) -> float:
    """Shared pages count once. The files that hold the children's jobs count whole, mapped or not."""
    maps = [one for process in processes for one in process.memory_maps() if "pillgate-job" not in one.path]
    descriptors = [path for process in processes[:1] for path in Path(f"/proc/{process.pid}/fd").iterdir()]
    jobs = {
        path.stat().st_ino: path.stat().st_size
        for path in descriptors
        if "pillgate-job" in str(path.readlink())
    }
    return (sum(one.pss for one in maps) + sum(jobs.values())) / 1e6


class Comparison:
    def __init__(self, ours: Checkout, other: Checkout, held: int | None) -> None:
        self.ours, self.other, self.held = ours, other, held
        self.goals: list[tuple[bool, str]] = []
        self.ms_a_tablet: dict[str, float] = {}  # as `bench` gives them

    def cpu(self) -> None:
        theirs, ours = (
            sum(one.simulate(CPU_RATE, SHORT_S).cores.values()) for one in (self.other, self.ours)
        )
        self.goals.append(
            (ours <= theirs / 2, f"at {CPU_RATE}/s, {ours / theirs:.0%} of the other's processor time")
        )

    def bench(self) -> None:
        theirs, ours = self.other.bench(), self.ours.bench()
        print(f"  ceilings: {ours['ceilings_per_s']}\n  ms a tablet: {ours['ms_a_tablet']}")
        self.ms_a_tablet = ours["ms_a_tablet"]
        times = (ours["max_rate_per_s"] or 0) / (theirs["max_rate_per_s"] or 1)
        self.goals.append((times >= 3, f"bench holds {times:.1f} times the other's rate"))

    def steady(self) -> None:
        self.other.simulate(STEADY_RATE, SHORT_S)
        runs = [self.ours.simulate(STEADY_RATE, LONG_S, seed) for seed in range(RUNS)]
        held = sum(run.holds for run in runs)
        self.goals.append((held == RUNS, f"{STEADY_RATE}/s held in {held} of {RUNS} runs"))

    def highest(self) -> None:
        """Short runs find the rate, and long ones must bear it out. Only lateness depends on the rate."""
        rate = self.held or AIM_RATE
        if not self.held and self.ours.simulate(rate, SHORT_S).is_in_time:
            while (faster := round(rate * STEP)) <= TOP_RATE and self.ours.simulate(
                faster, SHORT_S
            ).is_in_time:
                rate = faster
        runs: list[Run] = []
        while len(runs) < RUNS and rate > STEADY_RATE:
            runs.append(self.ours.simulate(rate, LONG_S, seed=len(runs)))
            if not runs[-1].is_in_time:
                runs, rate = [], round(rate / STEP)
        self.held = max(rate, STEADY_RATE)
        if not runs:
            self.goals.append((False, f"no rate over {STEADY_RATE}/s was in time"))
            return
        held = sum(run.holds for run in runs)
        words = f"{rate}/s was in time in {RUNS} runs in a row, and accurate enough in {held}"
        self.goals.append((rate >= AIM_RATE and held == RUNS, words))
        ms = {part: 1000 * sum(run.cores[part] for run in runs) / RUNS / rate for part in runs[0].cores}
        for part in ("grabber", "main loop"):
            self.goals.append((ms[part] <= MOST_SERIAL_MS, f"the {part} takes {ms[part]:.2f} ms a tablet"))
        self.project(ms)

    def project(self, ms: dict[str, float]) -> None:
        serial_per_s = 1000 / max(ms["grabber"], ms["main loop"], ms["recorder"])
        costs = {"8 cores": (8, sum(ms.values()))}
        if self.ms_a_tablet:
            rest_ms = sum(ms.values()) - self.ms_a_tablet["stage 1"] - self.ms_a_tablet["stage 2"]
            costs |= {f"{cores} cores and a GPU": (cores, rest_ms) for cores in (2, 8)}
        for machine, (cores, each_ms) in costs.items():
            rate = min(serial_per_s, 1000 * cores / each_ms)
            print(f"  projected, not measured: {machine} are full at {rate:.0f}/s")

    def overload(self) -> None:
        held = self.held or AIM_RATE
        run = self.ours.simulate(2 * held, SHORT_S, weighs=True)
        share, unproven = run.judged_per_s / held, run.report["unproven_passes"]
        words = f"fed {run.rate}/s, it judged {run.judged_per_s:.0f}/s in time: {share:.0%} of {held}"
        self.goals.append((share >= 0.8 and not unproven, f"{words}, with {unproven} unproven"))
        self.goals.append((run.megabytes < MOST_MB, f"the daemon takes {run.megabytes:.0f} MB"))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("dataset", "work", "other_checkout", "other_work"):
        parser.add_argument(name, type=lambda given: Path(given).absolute())
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--held", type=int, help="the rate that it holds, if known: `highest` begins there")
    given = parser.parse_args()
    comparison = Comparison(
        Checkout("this", Path(__file__).parents[1], given.work, given.dataset),
        Checkout("other", given.other_checkout, given.other_work, given.dataset),
        given.held,
    )
    for part in (part for part in PARTS if part in given.only):
        print(part, flush=True)
        getattr(comparison, part)()
    for is_met, words in comparison.goals:
        print("met   " if is_met else "MISSED", words)
    sys.exit(not all(is_met for is_met, _ in comparison.goals))


if __name__ == "__main__":
    main()
