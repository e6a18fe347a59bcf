"""What became of a challenge: each tablet's result from the rows, and how it ended from the audit trail."""

import json
import sqlite3
from collections import Counter
from collections.abc import Mapping
from typing import Any

from pillgate.core.verdicts import Reason
from pillgate.records import audit
from pillgate.records.batches import Batch

STARTED, FAILED, ENDED = "challenge_started", "challenge_failed", "challenge_ended"
_CAUGHT_FOR = {reason for reason in Reason if reason.is_defect}


def is_all_caught(counts: Mapping[str, Any]) -> bool:
    caught = counts["caught"]
    return (
        bool(caught) and not counts["missed"] and not counts["unjudged"] and counts["fed"] in (None, caught)
    )


def challenge_result(database: sqlite3.Connection, batch: Batch | None, number: int) -> dict[str, Any]:
    query = "SELECT id, lane, score, reason FROM tablets WHERE id BETWEEN ? AND ? AND challenge = ?"
    rows = database.execute(query, (*batch.ids, number)) if batch else []
    tablets = [
        {"tablet": tablet, "lane": lane, "score": score, "reason": reason, "result": _result(score, reason)}
        for tablet, lane, score, reason in rows
    ]
    results = Counter(tablet["result"] for tablet in tablets)
    attempts = list(
        audit.entries(database, "WHERE action IN (?, ?) AND old = ?", FAILED, ENDED, json.dumps(number))
    )
    end = next((entry for entry in attempts if entry.action == ENDED), None)
    return {
        "challenge": number,
        "fed": attempts[-1].new["fed"] if attempts else None,
        **{one: results[one] for one in ("caught", "missed", "unjudged")},
        "failed_attempts": sum(entry.action == FAILED for entry in attempts),
        "outcome": _outcome(end, has_failed=bool(attempts)),
        "ended_by": end and end.who,
        "why": end and end.why,
        "tablets": tablets,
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
