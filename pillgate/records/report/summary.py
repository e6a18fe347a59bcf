"""What happened in a batch, counted from its rows and reconciled with the PLC's counts."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import accumulate
from typing import Any

from pydantic import StrictStr

from pillgate.core.roles import Subject
from pillgate.records import audit
from pillgate.records.batches import Batch, check_tablets, count_key, stored_events
from pillgate.records.database import Number, RecordsSnapshot, Time, Whole, check_cell, having, parse_cell
from pillgate.records.entries import Setup
from pillgate.records.queries.breakdown import breakdown
from pillgate.records.queries.trends import trends
from pillgate.records.report.challenges import challenge_result
from pillgate.records.report.checks import checks, result_of
from pillgate.records.report.quality import defects, limits, marked_tablets
from pillgate.records.report.station import STATION_EVENT, identity, station_of
from pillgate.records.signatures import read_signatures
from pillgate.records.times import iso

MOST_LISTED = 200

_STAGE = {n: having(**{f"stage{n}.engine": StrictStr, f"stage{n}.threshold": Number}) for n in (1, 2)}
# What the report takes from an event of each kind. Any other kind may hold any object.
_DETAILS = {
    "alarm_raised": having(alarm=StrictStr),
    "engines": _STAGE[1],
    "gap": having(since=Time),
    "pause": having(since=Time),
    "uncounted_belt": having(seconds=Number),
    "unseen_belt": having(from_mm=Number, to_mm=Number),
    "unseen_parts": having(first=Whole, last=Whole),
}


def report(database: RecordsSnapshot, name: str, *, verifies: bool = False) -> dict[str, Any]:
    """With `verifies`, it checks the audit trail and the very rows that it counts against their hashes."""
    batch = audit.stored_batch(database, name)
    check_tablets(database, batch)
    changes = list(audit.entries(database, "WHERE id > ? AND id <= ?", *audit.ids_within(database, batch)))
    tablets = _tablets(database, batch, {one.new for one in changes if one.action == audit.CHALLENGE_STARTED})
    events = _events(database, batch)
    seal = audit.seals(database).get(name)
    station = station_of(database, batch)
    found = defects(database, batch, station)
    rejects = breakdown(database, name)
    signatures = read_signatures(database, Subject.BATCH, name)
    verified = audit.verify_batch(database, name) if verifies else None
    summary = {
        "batch": name,
        **audit.description(database, name),
        "started": iso(batch.started),
        "started_by": batch.started_by,
        "ended": None if batch.ended is None else iso(batch.ended),
        "ended_by": batch.ended_by,
        "seal": seal.hash if seal else None,
        "verification": {"tablets": verified.tablets, "faults": verified.faults} if verified else None,
        **identity(database, batch, station),
        **tablets,
        "limits": limits(database, batch, station, tablets, found["by_severity"]),
        "defects": found,
        "marked": marked_tablets(database, batch),
        "rejects_by_camera": [asdict(one) for one in rejects.cameras],
        "warnings": [asdict(one) for one in rejects.warnings],
        "trends": asdict(trends(database, name)),
        **events,
        "plc": _reconciled(batch, tablets, events),
        "signatures": [
            asdict(one) | {"fits_seal": bool(seal and one.hash == seal.hash)} for one in signatures
        ],
        "changes": [asdict(one) | {"time": iso(one.time)} for one in changes if one.action != audit.SEALED],
    }
    summary["checks"] = [asdict(check) for check in checks(summary)]
    return summary | {"result": result_of(summary)}


def _tablets(database: sqlite3.Connection, batch: Batch, challenges: set[int]) -> dict[str, Any]:
    verdicts, reasons, setups, latencies = Counter[str](), Counter[str](), Counter[int](), Counter[int]()
    lanes: dict[int, Counter[str]] = {}
    # Python counts the many plain passes in half the time that SQLite takes to sort them.
    rows = "SELECT lane, setup, CAST(latency_ms AS INTEGER){} FROM tablets WHERE id BETWEEN ? AND ? AND {}"
    is_plain = "verdict = 'pass' AND reason = 'good' AND challenge IS NULL"
    passes = Counter(database.execute(rows.format("", is_plain), batch.ids))
    groups = Counter(
        database.execute(rows.format(", verdict, reason, challenge", f"NOT ({is_plain})"), batch.ids)
    )
    groups.update({(*key, "pass", "good", None): count for key, count in passes.items()})
    stated, found = Counter(batch.counts), Counter[str]()
    for (lane, setup, ms, verdict, reason, challenge), count in groups.items():
        found[count_key(verdict, reason, challenge)] += count
        if challenge:
            challenges.add(challenge)
            continue
        verdicts[verdict] += count
        lanes.setdefault(lane, Counter())[verdict] += count
        setups[setup] += count
        if verdict == "reject":
            reasons[reason] += count
        elif verdict == "pass" and ms is not None:
            latencies[ms] += count
    known = {row[0]: Setup(*row[1:])._asdict() for row in database.execute("SELECT * FROM setups")}
    return {
        **_counted(verdicts),
        "yield": round(verdicts["pass"] / verdicts.total(), 5) if verdicts else None,
        "reasons": dict(reasons.most_common()),
        "lanes": [{"lane": lane, **_counted(counts)} for lane, counts in sorted(lanes.items())],
        "latency_ms": _percentiles(latencies),
        "setups": [known.get(setup, {}) | {"tablets": count} for setup, count in sorted(setups.items())],
        "challenges": [challenge_result(database, batch, number) for number in sorted(challenges)],
        "rows_in_doubt": max((stated - found).total(), (found - stated).total()),
    }


def _counted(verdicts: Counter[str]) -> dict[str, int]:
    passed, rejected, unconfirmed = (verdicts[one] for one in ("pass", "reject", "unconfirmed"))
    return {"seen": verdicts.total(), "passed": passed, "rejected": rejected, "unconfirmed": unconfirmed}


def _percentiles(histogram: Counter[int]) -> dict[str, int | None]:
    values = sorted(histogram)
    reached = list(zip(values, accumulate(histogram[value] for value in values), strict=True))
    return {
        name: next((value for value, count in reached if count >= share * histogram.total()), None)
        for name, share in (("p50", 0.5), ("p99", 0.99), ("max", 1))
    }


def _checked_events(database: sqlite3.Connection, batch: Batch) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each event's time, kind and detail, with times as text."""
    what = f"An event of batch {batch.name}"
    for time, kind, text in stored_events(database, batch):
        check_cell((time, kind), tuple[Time, StrictStr], what)
        detail = parse_cell(text, _DETAILS.get(kind, dict), what)
        if kind == "engines" and "stage2.engine" in detail:
            check_cell(detail, _STAGE[2], what)
        elif kind in ("gap", "pause"):
            detail["since"] = iso(detail["since"])
        yield iso(time), kind, detail


def _events(database: sqlite3.Connection, batch: Batch) -> dict[str, Any]:
    kinds, alarms = Counter[str](), Counter[str]()
    unseen_mm, unseen_parts, uncounted_s = 0.0, 0, 0.0
    gaps, engines = [], []
    listed: list[dict[str, Any]] = []
    for time, kind, detail in _checked_events(database, batch):
        if kind == STATION_EVENT:  # the report's head gives it
            continue
        kinds[kind] += 1
        if kind == "unseen_belt":
            unseen_mm += detail["to_mm"] - detail["from_mm"]
        elif kind == "unseen_parts":
            unseen_parts += detail["last"] - detail["first"] + 1
        elif kind == "uncounted_belt":
            uncounted_s += detail["seconds"]
        elif kind == "alarm_raised":
            alarms[detail["alarm"]] += 1
        elif kind == "engines":
            engines.append({"from": time, **detail})
        elif kind == "gap":
            gap = {"from": detail["since"], "to": time, "passes_kept": bool(detail.get("passes_kept"))}
            gaps.append(gap | {"cause": detail["cause"]} if "cause" in detail else gap)
        if len(listed) < MOST_LISTED:
            listed.append({"time": time, "kind": kind, "detail": detail})
    return {
        "engines": engines,
        "gaps": gaps,
        "unseen": {"spans": kinds["unseen_belt"], "mm": round(unseen_mm, 1), "parts": unseen_parts},
        "uncounted_s": round(uncounted_s, 1),
        "alarms": dict(alarms),
        "event_counts": dict(kinds),
        "events": listed,
    }


def _reconciled(batch: Batch, tablets: dict[str, Any], events: dict[str, Any]) -> dict[str, Any]:
    """Each pass that the PLC took, it later used or dropped. Those it took unconfirmed show as a surplus."""
    used, dropped, sensed = (batch.plc_counts.get(name, 0) for name in ("opened", "dropped", "sensed"))
    surplus, unconfirmed = used + dropped - tablets["passed"], tablets["unconfirmed"]
    passes_kept = [gap["passes_kept"] for gap in events["gaps"]]
    causes = {
        "the batch is open, and passes are on their way to the gate": batch.ended is None,
        "the records have a gap, in which rows were lost": not all(passes_kept),
        "the PLC restarted, and lost the passes that it held": "plc_restarted" in events["event_counts"],
        "the PLC could not be asked when the batch began or ended": "plc_unheard" in events["event_counts"],
        "a sorting test opened gates on empty belt": "sorting_round" in events["event_counts"],
    }
    doubts = [cause for cause, stands in causes.items() if stands]
    can_settle = not doubts and 0 <= surplus <= unconfirmed
    return {
        "used": used,
        "dropped": dropped,
        "sensed": sensed,
        "unconfirmed_taken": surplus if can_settle else None,
        "difference": 0 if can_settle else surplus,
        "doubts": doubts,
    }
