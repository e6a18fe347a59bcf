"""`status`, `report` and `audit verify` with ten million tablets stored, in batches of a million.

Run from the project's folder, with a work folder that `pillgate simulate DATASET` has left:
python -m benchmarks.records_scale DATASET WORK
"""

import os
import random
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from benchmarks.stations import station_from
from pillgate.records.database import DATABASE, open_for_writing
from pillgate.records.entries import BatchChange, Judged, Row, Setup, ViewRow
from pillgate.records.writer import write

BATCHES, TABLETS, BUNDLE = 10, 1_000_000, 10_000
SETUP = Setup("0123456789ab", "ba9876543210", "openvino-bf16", 0.06)


def tablet(rng: random.Random) -> Judged:
    score, latency_ms = round(rng.lognormvariate(-0.5, 0.35), 6), round(rng.uniform(20, 90), 1)
    verdict = ("pass", "good") if score <= 1 else ("reject", "defect")
    place = rng.randrange(7), round(rng.uniform(0, 2e8), 1), None
    row = Row(round(time.time(), 3), *place, score, score, None, *verdict, latency_ms, None)
    return Judged(row, SETUP, views=(ViewRow(0, row.reason, score),))


def fill(folder: Path) -> None:
    rng, written = random.Random(0), 0
    tablets = [tablet(rng) for _ in range(BUNDLE)]
    with closing(open_for_writing(folder)) as database:
        for name in [*map(str, range(BATCHES)), None]:
            for bundle in [
                [BatchChange(time.time(), "benchmark", name)],
                *[tablets] * (TABLETS // BUNDLE) * bool(name),
            ]:
                write(database, "benchmark", written, bundle)
                written += len(bundle)


def timed(*command: object) -> None:
    began = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, "-m", "pillgate", *map(str, command)], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    words = " ".join(word for word in command if isinstance(word, str) and word != "--config")
    print(
        f"{words}: {time.monotonic() - began:.2f} s, {usage.ru_maxrss / 1000:.0f} MB, status {status >> 8}",
        flush=True,
    )


def main(dataset: Path, work: Path) -> None:
    with (
        station_from(dataset, work, before=lambda folder: fill(folder / "records")) as station,
        station.start() as daemon,
    ):
        folder, config = station.config.parent, ("--config", station.config)
        print(f"{(folder / 'records' / DATABASE).stat().st_size / 1e6:.0f} MB")
        daemon.wait_until_running()
        timed("status", *config)
        timed("report", "5", "--html", folder / "report.html", *config)
        timed("report", "5", "--html", folder / "report.html", "--csv", folder / "report.csv", *config)
        timed("audit", "verify", *config)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
