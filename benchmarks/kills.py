"""Kills the daemon 20 times while tablets pass, then verifies and reconciles the one batch.

Run from the project's folder: python -m benchmarks.kills DATASET WORK
"""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.stations import station_from
from pillgate.records.database import DATABASE
from tests.line.station import kill_at_random

KILLS = 20


def main(dataset: Path, work: Path) -> None:
    with station_from(dataset, work) as station:
        report, at_gate = kill_at_random(station, KILLS, np.random.default_rng(0))
        with closing(sqlite3.connect(station.config.parent / "records" / DATABASE)) as database:
            print("integrity:", database.execute("PRAGMA integrity_check").fetchone()[0])
        print("audit faults:", station.ask("audit", "verify")["faults"])
    print("at the gate:", dict(at_gate))
    print(
        "rows:", {key: report[key] for key in ("seen", "passed", "unconfirmed")}, "gaps:", len(report["gaps"])
    )
    print("PLC:", report["plc"])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
