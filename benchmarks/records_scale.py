"""The records on a small batch and on one of a million: the recorder, the reports and the queries.

Run from the project's folder: python -m benchmarks.records_scale WORK [OLDER_TREE]
The records in WORK are made once, and used again. Given the source tree of an older pillgate, it times that
one too, on records of its own making. All figures but those of the queries are processor time.
"""

import os
import random
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from pillgate.records import entries, writer
from pillgate.records.database import open_for_writing, reading

SIZES = 1000, 1_000_000
BATCH, START = "M", 1.8e9
FLUSH_S, RATES = 0.15, (60, 280)
SETUP = entries.Setup("0123456789ab", "ba9876543210", "openvino-bf16", 0.06)
IS_OLDER = not hasattr(entries, "ViewRow")  # parts of this file run in the older tree too


def tablets(count: int) -> list[entries.Judged]:
    """6% are rejects. Each has a view, with its measurements and defects, if this pillgate has views."""
    rng, made = random.Random(0), []
    for number in range(count):
        score = round(rng.lognormvariate(-0.55, 0.35), 6)
        second = round(score * 1.01, 6) if 0.9 < score < 1.1 else None
        verdict = ("pass", "good") if score <= 1 else ("reject", "defect")
        place = round(START + number / 280, 3), rng.randrange(7), round(rng.uniform(0, 2e8), 1), None
        row = entries.Row(*place, score, score, second, *verdict, round(rng.uniform(20, 90), 1), None)
        if IS_OLDER:
            made.append(entries.Judged(row, SETUP))
            continue
        defect = entries.DefectRow(
            rng.choice(["chip", "crack", "spot"]), round(rng.random(), 2), 12.5, 40.5, 30.25
        )
        sizes = round(rng.gauss(12, 0.05), 3), round(rng.gauss(6, 0.05), 3), round(rng.random() * 2, 2)
        defects = (defect,) * rng.choice([1, 1, 2]) * (score > 1)
        made.append(
            entries.Judged(
                row, SETUP, views=(entries.ViewRow(0, row.reason, score, second, *sizes, defects),)
            )
        )
    return made


def fill(folder: str, count: str) -> None:
    bundle, written = tablets(min(int(count), 10_000)), 0
    start, end = ([entries.BatchChange(START, "benchmark", name)] for name in (BATCH, None))
    with closing(open_for_writing(Path(folder))) as database:
        for one in [start, *[bundle] * (int(count) // len(bundle)), end]:
            writer.write(database, "fill", written, one)
            written += len(one)


def recorder(folder: Path, stack: ExitStack):
    """What the recorder's process does with each bundle."""
    run = str(time.time())
    if IS_OLDER:  # the older one did not check its files
        database = stack.enter_context(closing(open_for_writing(folder)))
        return lambda first, bundle: writer.write(database, run, first, bundle)
    from pillgate.records.store import Store, begin_run, claim

    reserve = claim(folder, stack)
    open_for_writing(folder).close()
    store = stack.enter_context(closing(Store(folder, begin_run(folder, run, reserve), lambda: None)))
    return lambda first, bundle: (store.checked(), store.write(first, bundle))


def time_recorder(work: str) -> None:
    for rate in RATES:
        bundle, bundles = tablets(round(rate * FLUSH_S)), 200
        with TemporaryDirectory(dir=work) as folder, ExitStack() as stack:
            write = recorder(Path(folder), stack)
            write(0, bundle)
            began = time.process_time()
            for number in range(1, bundles + 1):
                write(number * len(bundle), bundle)
            each = (time.process_time() - began) / bundles / len(bundle)
        print(f"  recorder at {rate} a second: {each * 1e6:.0f} us a row")


def keep_recording(folder: str) -> None:
    """At the highest rate, for a few seconds."""
    bundle, slowest = tablets(round(RATES[-1] * FLUSH_S)), 0.0
    with ExitStack() as stack:
        write = recorder(Path(folder), stack)
        write(0, bundle)
        print(flush=True)
        for number in range(1, 30):
            time.sleep(FLUSH_S)
            began = time.monotonic()
            write(number * len(bundle), bundle)
            slowest = max(slowest, time.monotonic() - began)
    print(f"  the recorder's slowest commit meanwhile: {slowest * 1000:.0f} ms", file=sys.stderr)


def time_queries(folder: Path) -> None:
    from pillgate.records.queries.alarms import alarm_history
    from pillgate.records.queries.breakdown import breakdown
    from pillgate.records.queries.rejects import RejectFilter, RejectOrder, find_rejects
    from pillgate.records.queries.trends import trends

    queries = {
        "alarm history": lambda database: alarm_history(database, BATCH),
        "trends": lambda database: trends(database, BATCH),
        "rejects by lane and kind": lambda database: breakdown(database, BATCH),
        "rejects, newest": lambda database: find_rejects(database, RejectFilter(BATCH)),
        "rejects, by score": lambda d: find_rejects(d, RejectFilter(BATCH), order=RejectOrder.HIGHEST_SCORE),
        "rejects, none matching": lambda d: find_rejects(d, RejectFilter(BATCH, kind="fibre", lane=3)),
    }
    with subprocess.Popen(
        [sys.executable, __file__, "keep_recording", folder], stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        for name, query in queries.items():
            began = time.monotonic()
            with reading(folder) as database:
                query(database)
            print(f"  {name}: {time.monotonic() - began:.2f} s", flush=True)


def run_in(tree: Path, *arguments: object, stdout: int | None = None) -> str:
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(
        command, cwd=tree, env=os.environ | {"PYTHONPATH": str(tree)}, stdout=stdout
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed.")
    return f"{usage.ru_utime + usage.ru_stime:.2f} s, {usage.ru_maxrss / 1000:.0f} MB"


def time_commands(tree: Path, folder: Path, commands: list[str]) -> None:
    for command in commands:
        words = [folder.parent / word if word.startswith("out.") else word for word in command.split()]
        took = run_in(tree, "-m", "pillgate", *words, "--records", folder, stdout=subprocess.DEVNULL)
        print(f"  {folder.name}, {command}: {took}", flush=True)


def main(work: Path, older: Path | None = None) -> None:
    this, report = Path.cwd(), f"report {BATCH} --html out.html"
    shared = ["audit verify", report, f"{report} --csv out.csv"]
    work.mkdir(parents=True, exist_ok=True)
    os.environ["PYTHONPATH"] = str(this)
    for name, tree in {**({"older": older} if older else {}), "this": this}.items():
        print(name, flush=True)
        run_in(tree, __file__, "time_recorder", work)
        for size in SIZES:
            if not (folder := work / f"{name}-{size}").exists():
                run_in(tree, __file__, "fill", folder, size)
            newer = [f"{report} --no-verify", f"report {BATCH} --pdf out.pdf"] if tree == this else []
            time_commands(tree, folder, shared + newer)
    print("this, on the older one's records, and then its queries by the clock", flush=True)
    if older:
        time_commands(this, work / f"older-{SIZES[-1]}", ["audit verify"])
    time_queries(work / f"this-{SIZES[-1]}")


if __name__ == "__main__":
    if part := {one.__name__: one for one in (fill, time_recorder, keep_recording)}.get(sys.argv[1]):
        part(*sys.argv[2:])
    else:
        main(*(Path(one).absolute() for one in sys.argv[1:]))
