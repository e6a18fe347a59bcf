"""What became of a challenge: known defective tablets, run with every gate shut."""

import sqlite3
from collections import Counter
from collections.abc import Mapping
from typing import Any

from pillgate.records import audit
from pillgate.records.batches import DEFECT_REASONS, Batch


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
    """A tablet whose size or colour is wrong is caught, however well it scored."""
    if reason in DEFECT_REASONS:
        return "caught"
    return "missed" if score is not None and score <= 1 else "unjudged"


def _outcome(end: audit.AuditEntry | None, *, has_failed: bool) -> str:
    if end is None:
        return "failed" if has_failed else "running"
    return "all_caught" if is_all_caught(end.new) else "overridden"
