"""The history of alarms and warnings: when each came and went, and who acknowledged it."""

import sqlite3
from dataclasses import dataclass

from pydantic import StrictStr

from pillgate.records import audit
from pillgate.records.database import Time, check_cell, having, parse_cell
from pillgate.records.times import iso

_RAISED = "alarm_raised", "warning_raised"
_DETAILS = {
    **dict.fromkeys(("alarm_raised", "alarm_cleared"), having(alarm=StrictStr)),
    **dict.fromkeys(("warning_raised", "warning_cleared"), having(warning=StrictStr)),
    **dict.fromkeys(("pause", "gap"), having(since=Time)),
}
_WHAT = "An alarm's event"


@dataclass
class AlarmSpan:
    id: int  # of its event
    batch: str
    alarm: str
    is_warning: bool
    cause: str
    raised: str
    ended: str | None = None  # None if it stood when the records were last written
    seconds: float | None = None
    ended_by: str | None = None  # "cleared", or "restart": one that outlasts a restart is raised anew
    acknowledged: str | None = None
    acknowledged_by: str | None = None
    why: str = ""

    @property
    def lasted(self) -> str:
        if self.seconds is None:
            return "still on"
        return f"{self.seconds:,.1f} s" + (", to a restart" if self.ended_by == "restart" else "")


@dataclass(frozen=True)
class AlarmHistory:
    alarms: list[AlarmSpan]  # newest first
    next: int | None  # give it as `after` for the next page


def alarm_history(
    database: sqlite3.Connection, batch: str | None = None, *, limit: int = 50, after: int | None = None
) -> AlarmHistory:
    """Those that were raised in the batch, or in any."""
    where, values = ["kind IN (?, ?)", "events.id < ?"], [*_RAISED, min(after or 2**62, 2**62)]
    if batch is not None:
        where.append("batch = ?")
        values.append(audit.stored_batch(database, batch).id)
    rows = database.execute(
        "SELECT events.id, name, time, kind, detail FROM events JOIN batches ON batches.id = batch "
        f"WHERE {' AND '.join(where)} ORDER BY events.id DESC LIMIT ?",
        (*values, limit + 1),
    ).fetchall()
    spans, raised = {}, {}
    for number, name, time, kind, text in rows[:limit]:
        check_cell((name, time), tuple[StrictStr, Time], _WHAT)
        detail, level = parse_cell(text, _DETAILS[kind], _WHAT), kind.removesuffix("_raised")
        cause = str(detail.get("cause", ""))
        spans[number] = AlarmSpan(number, name, detail[level], level == "warning", cause, iso(time))
        raised[number] = time
    if spans:
        _find_ends(database, spans, raised)
        _find_acknowledgements(database, list(spans.values()), min(raised.values()))
    return AlarmHistory(list(spans.values()), min(spans) if len(rows) > limit else None)


def _find_ends(database: sqlite3.Connection, spans: dict[int, AlarmSpan], raised: dict[int, float]) -> None:
    standing: dict[tuple[str, str], AlarmSpan] = {}
    newest = max(spans)
    events = database.execute(
        f"SELECT id, time, kind, detail FROM events WHERE id >= ? AND kind IN {tuple(_DETAILS)} ORDER BY id",
        (min(spans),),
    )
    for number, time, kind, text in events:
        level, _, change = kind.partition("_")
        if change == "raised":
            if number in spans:
                standing[level, spans[number].alarm] = spans[number]
            continue
        check_cell(time, Time, _WHAT)
        detail = parse_cell(text, _DETAILS[kind], _WHAT)
        end = time if change else detail["since"]
        for key in [(level, detail[level])] if change else list(standing):
            if span := standing.pop(key, None):
                span.ended, span.ended_by = iso(end), change or "restart"
                span.seconds = round(max(0, end - raised[span.id]), 1)
        if number > newest and not standing:
            break


def _find_acknowledgements(database: sqlite3.Connection, spans: list[AlarmSpan], since: float) -> None:
    """Of several, the last is the one that ended it."""
    for entry in audit.entries(database, "WHERE action = ? AND time >= ?", audit.ACKNOWLEDGED, since):
        time = iso(entry.time)
        for span in spans:
            if span.alarm in entry.old and span.raised <= time <= (span.ended or time):
                span.acknowledged, span.acknowledged_by, span.why = time, entry.who, entry.why
