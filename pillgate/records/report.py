"""What happened in a batch, counted from its rows and reconciled with the PLC's; as a page, and as CSV."""

import csv
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import accumulate
from typing import Any, TextIO

import jinja2
from pydantic import StrictStr

from pillgate.core.verdicts import Reason
from pillgate.records import audit
from pillgate.records.audit import stored_batch as stored_batch
from pillgate.records.batches import TABLET_COLUMNS, Batch, count_key, stored_events
from pillgate.records.database import Number, Time, Whole, check_cell, having, parse_cell
from pillgate.records.entries import Setup
from pillgate.records.times import iso as iso

MOST_LISTED = 200
_CAUGHT_FOR = {reason for reason in Reason if reason.is_defect}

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

# A spreadsheet splits a line at its own list separator, which need not be the comma.
_SEPARATOR = re.compile(r"[,;|\t]")
_FORMULA_AFTER_SEPARATOR = re.compile(rf"""({_SEPARATOR.pattern})(?=[ "]*[-=+@])""")


def report(database: sqlite3.Connection, name: str) -> dict[str, Any]:
    batch = stored_batch(database, name)
    changes = list(audit.entries(database, "WHERE id > ? AND id <= ?", *_audit_ids(database, batch)))
    tablets = _tablets(database, batch, {one.new for one in changes if one.action == audit.CHALLENGE_STARTED})
    events = _events(database, batch)
    seal = audit.seals(database).get(name)
    return {
        "batch": name,
        "started": iso(batch.started),
        "started_by": batch.started_by,
        "ended": None if batch.ended is None else iso(batch.ended),
        "ended_by": batch.ended_by,
        "seal": seal.hash if seal else None,
        **tablets,
        **events,
        "plc": _reconciled(batch, tablets, events),
        "changes": [asdict(one) | {"time": iso(one.time)} for one in changes if one.action != audit.SEALED],
    }


def _audit_ids(database: sqlite3.Connection, batch: Batch) -> tuple[int, int]:
    """Between its seal and the one before: by order, as the wall clock may have been set meanwhile."""
    ids = {entry.new["id"]: entry.id for entry in audit.seals(database).values()}
    return ids.get(batch.id - 1, 0), ids.get(batch.id, 2**62)


def _tablets(database: sqlite3.Connection, batch: Batch, challenges: set[int]) -> dict[str, Any]:
    verdicts, reasons, setups, latencies = Counter[str](), Counter[str](), Counter[int](), Counter[int]()
    lanes: dict[int, Counter[str]] = {}
    groups = database.execute(
        "SELECT lane, verdict, reason, setup, CAST(latency_ms AS INTEGER), challenge, count(*) FROM tablets "
        "WHERE id BETWEEN ? AND ? GROUP BY 5, 1, 2, 3, 4, 6",
        batch.ids,
    )
    stated, found = Counter(batch.counts), Counter[str]()
    for lane, verdict, reason, setup, ms, challenge, count in groups:
        found[count_key(verdict, reason, challenge)] += count
        if challenge:
            challenges.add(challenge)
            continue
        verdicts[verdict] += count
        lanes.setdefault(lane, Counter())[verdict] += count
        setups[setup] += count
        if verdict == "reject":
            reasons[reason] += count
        elif verdict == "pass":
            latencies[ms] += count
    known = {row[0]: Setup(*row[1:])._asdict() for row in database.execute("SELECT * FROM setups")}
    return {
        **_counted(verdicts),
        "yield": round(verdicts["pass"] / verdicts.total(), 5) if verdicts else None,
        "reasons": dict(reasons.most_common()),
        "lanes": [{"lane": lane, **_counted(counts)} for lane, counts in sorted(lanes.items())],
        "latency_ms": _percentiles(latencies),
        "setups": [known.get(setup, {}) | {"tablets": count} for setup, count in setups.items()],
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


def is_all_caught(counts: Mapping[str, Any]) -> bool:
    if counts["missed"] or counts["unjudged"] or not counts["caught"]:
        return False
    return counts["fed"] in (None, counts["caught"])


def challenge_result(database: sqlite3.Connection, batch: Batch | None, number: int) -> dict[str, Any]:
    query = "SELECT id, lane, score, reason FROM tablets WHERE id BETWEEN ? AND ? AND challenge = ?"
    rows = database.execute(query, (*batch.ids, number)) if batch else []
    tablets = [
        {"tablet": tablet, "lane": lane, "score": score, "reason": reason, "result": _result(score, reason)}
        for tablet, lane, score, reason in rows
    ]
    results = Counter(tablet["result"] for tablet in tablets)
    attempts = _attempts(database, number)
    return {
        "challenge": number,
        "fed": attempts[-1].new["fed"] if attempts else None,
        **{one: results[one] for one in ("caught", "missed", "unjudged")},
        **_ending(attempts),
        "tablets": tablets,
    }


def past_challenges(database: sqlite3.Connection, limit: int = 20) -> list[dict[str, Any]]:
    """The latest, newest first, as the trail has them. One that is still running has no counts yet."""
    started = "id IN (SELECT id FROM audit WHERE action = ? ORDER BY id DESC LIMIT ?)"
    listed = []
    for start in audit.entries(database, f"WHERE {started}", audit.CHALLENGE_STARTED, limit):
        attempts = _attempts(database, start.new)
        counts = attempts[-1].new if attempts else dict.fromkeys(("fed", "caught", "missed", "unjudged"))
        began = {"challenge": start.new, "started": iso(start.time), "started_by": start.who}
        listed.append(began | counts | _ending(attempts))
    return listed[::-1]


def _attempts(database: sqlite3.Connection, number: int) -> list[audit.AuditEntry]:
    actions = audit.CHALLENGE_FAILED, audit.CHALLENGE_ENDED
    return list(audit.entries(database, "WHERE action IN (?, ?) AND old = ?", *actions, str(number)))


def _ending(attempts: list[audit.AuditEntry]) -> dict[str, Any]:
    end = next((entry for entry in attempts if entry.action == audit.CHALLENGE_ENDED), None)
    return {
        "failed_attempts": sum(entry.action == audit.CHALLENGE_FAILED for entry in attempts),
        "outcome": _outcome(end, has_failed=bool(attempts)),
        "ended_by": end.who if end else None,
        "why": end.why if end else None,
    }


def _result(score: float | None, reason: str) -> str:
    """A tablet is caught if it was found defective, and missed if it scored as good."""
    if score is not None and score <= 1:
        return "missed"
    return "caught" if reason in _CAUGHT_FOR else "unjudged"


def _outcome(end: audit.AuditEntry | None, *, has_failed: bool) -> str:
    if end is None:
        return "failed" if has_failed else "running"
    return "all_caught" if is_all_caught(end.new) else "overridden"


def as_html(report: dict[str, Any]) -> str:
    pages = jinja2.Environment(loader=jinja2.PackageLoader("pillgate.records", "."), autoescape=True)
    return pages.get_template("report.html").render(report=report, **report)


def write_csv(database: sqlite3.Connection, batch: Batch, file: TextIO) -> None:
    """SQLite does all the shaping, as a batch may have millions of rows."""
    database.create_function("as_text", 1, as_text)
    shaped = {"id": "tablets.id", "time": "strftime('%Y-%m-%dT%H:%M:%fZ', time, 'unixepoch')"}
    columns = ", ".join(shaped.get(column, column) for column in TABLET_COLUMNS)
    csv.writer(file).writerow(["batch", "tablet", *TABLET_COLUMNS[1:]])
    writer = csv.writer(file, quoting=csv.QUOTE_ALL if _SEPARATOR.search(batch.name) else csv.QUOTE_MINIMAL)
    query = (
        "WITH named AS MATERIALIZED (SELECT id, as_text(recipe) AS recipe, as_text(calibration) AS "
        "calibration, as_text(engine) AS engine, CAST(mm_per_px AS TEXT) AS mm_per_px FROM setups) "
        f"SELECT ?, {columns} FROM tablets LEFT JOIN named ON named.id = setup "
        "WHERE tablets.id BETWEEN ? AND ? ORDER BY tablets.id"
    )
    writer.writerows(database.execute(query, (as_text(batch.name), *batch.ids)))


def as_text(text: str) -> str:
    """A spreadsheet takes what does not begin with a letter for a formula, a number or a date."""
    text = _FORMULA_AFTER_SEPARATOR.sub(r"\1'", text)  # not every spreadsheet heeds the quotes
    return text if text[:1].isalpha() else f"'{text}"
