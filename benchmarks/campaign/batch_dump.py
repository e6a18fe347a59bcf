"""Prints a batch's rows and events as JSON: python batch_dump.py DATABASE BATCH

It is a program, as only a process in the small disk's namespace can open the records there. It imports
nothing of pillgate's, so that it starts at once.
"""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

ROWS = """
    SELECT tablets.id, time, lane, position_mm, part, score, verdict, reason,
        coalesce((SELECT min(camera) FROM views WHERE tablet = tablets.id), 0)
    FROM tablets JOIN batches ON tablets.id BETWEEN first_tablet AND first_tablet + batches.tablets - 1
    WHERE name = ?
"""
EVENTS = "SELECT time, kind, detail FROM events JOIN batches ON batches.id = batch WHERE name = ?"


def dump(path: Path, batch: str) -> dict[str, list]:
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&readonly_shm=1", uri=True)) as database:
        events = [(time, kind, json.loads(text)) for time, kind, text in database.execute(EVENTS, [batch])]
        return {"rows": database.execute(ROWS, [batch]).fetchall(), "events": events}


if __name__ == "__main__":
    print(json.dumps(dump(Path(sys.argv[1]), sys.argv[2])))
