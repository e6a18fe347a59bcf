"""Matches the objects of one feed to the tablets of the set, by their order on the belt."""

import sqlite3
from functools import cmp_to_key
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from pillgate.records.batches import check_tablets, last_batch
from pillgate.records.qualification.evidence import Inspection, Qualification, TrayFeed
from pillgate.records.report.challenges import challenge_result

SAME_FRAME_S = 0.005
ABREAST_MM = 5.0
_RESULTS: dict[str, Literal["rejected", "accepted", "unjudged"]] = {
    "caught": "rejected",
    "missed": "accepted",
    "unjudged": "unjudged",
}


class _Seen(NamedTuple):
    time: float
    position_mm: float | None
    part: int | None
    inspection: Inspection


def read_feed(database: sqlite3.Connection, qualification: Qualification) -> TrayFeed:
    """The feed that is under way. No batch can begin during it, so its rows are in the last."""
    batch = last_batch(database)
    assert batch and qualification.feeding and qualification.next_feed
    check_tablets(database, batch)
    tray, run = qualification.next_feed
    tablets = challenge_result(database, batch, qualification.feeding)["tablets"]
    seen = sorted((_seen(database, one) for one in tablets), key=cmp_to_key(_ahead))
    due, void = len(qualification.plan.on_tray(tray)), None
    if len(seen) != due:
        void = f"The station saw {len(seen)} objects, and the tray has {due} tablets."
    elif any(_are_abreast(*pair) for pair in pairwise(seen)):
        void = "Two tablets came side by side, so their order is not known."
    inspections = [one.inspection for one in seen]
    accepted = sum(one.result == "accepted" for one in inspections)
    return TrayFeed(
        tray=tray,
        run=run,
        seen=len(seen),
        void=void,
        accepted=accepted,
        inspections=[] if void else inspections,
    )


def _seen(database: sqlite3.Connection, tablet: dict[str, Any]) -> _Seen:
    time, position_mm, part, *size = database.execute(
        "SELECT time, position_mm, part, length_mm, width_mm FROM tablets "
        "LEFT JOIN views ON tablet = id AND camera = 0 WHERE id = ?",
        (tablet["tablet"],),
    ).fetchone()
    score, length_mm, width_mm = (None if one is None else round(one, 4) for one in (tablet["score"], *size))
    inspection = Inspection(_RESULTS[tablet["result"]], tablet["reason"], score, length_mm, width_mm)
    return _Seen(time, position_mm, part, inspection)


def _ahead(one: _Seen, other: _Seen) -> int:
    """Rows are in the order of their verdicts. Positions begin anew with the PLC, so time comes first."""
    lead = one.time - other.time
    if abs(lead) < SAME_FRAME_S and one.position_mm is not None and other.position_mm is not None:
        lead = one.position_mm - other.position_mm
    return (lead > 0) - (lead < 0)


def _are_abreast(one: _Seen, other: _Seen) -> bool:
    if one.part is not None:
        return one.part == other.part
    if one.position_mm is None or other.position_mm is None:
        return abs(one.time - other.time) < SAME_FRAME_S
    return abs(one.position_mm - other.position_mm) < ABREAST_MM
