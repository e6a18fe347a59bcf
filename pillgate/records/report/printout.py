"""A batch's report as QA reads it: the result first, then its grounds, and the trail last."""

import json
import time
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any

from pillgate.core.alarms import Alarm
from pillgate.core.roles import Meaning
from pillgate.core.verdicts import Reason
from pillgate.records import audit
from pillgate.records.database import RecordsSnapshot
from pillgate.records.documents.model import (
    AnyBlock,
    Cell,
    Facts,
    Figure,
    Gallery,
    Grid,
    Heading,
    Marked,
    Notice,
    Paragraph,
    Printout,
    SignatureLines,
)
from pillgate.records.queries.alarms import AlarmHistory, alarm_history
from pillgate.records.queries.breakdown import kind_in_words
from pillgate.records.report.checks import FAIL, PASS, Report, counted
from pillgate.records.report.figures import examples, trend_charts
from pillgate.records.report.head import decision_on, head_rows, result_in_words
from pillgate.records.report.quality import LIMITED
from pillgate.records.report.station import station_of
from pillgate.records.report.summary import MOST_LISTED
from pillgate.records.times import iso, to_the_second

MOST_CHANGES = 2000
_RESULTS: dict[str | None, Cell] = {PASS: Marked("PASS", "good"), FAIL: Marked("FAIL", "bad"), None: "n/a"}
_SEVERITIES: dict[str, Cell] = {"critical": Marked("critical", "bad"), "major": Marked("major", "warning")}
_OF_VIEWS = {
    Reason.MISSING_VIEW: "a camera gave no view of the tablet.",
    Reason.EXTRA_VIEW: "a camera saw an object that an earlier one had not seen in that place.",
    Reason.AMBIGUOUS_VIEW: "a view could have been of more than one tablet.",
    Reason.WRONG_FACES: "the views did not show one of each of the tablet's two faces.",
}
Blocks = Iterator[AnyBlock]


def batch_printout(database: RecordsSnapshot, report: Report) -> Printout:
    name = report["batch"]
    batch = audit.stored_batch(database, name)
    charts = trend_charts(report["trends"], station_of(database, batch))
    blocks: list[AnyBlock] = [
        *_first_page(report),
        *_signatures(report),
        *_limits(report),
        *_tablets(report),
        *_defects(report, examples(database, batch)),
        *([Heading("Trends")] if charts else []),
        *charts,
        *_challenges(report),
        *_plc(report),
        *_engines(report),
        *_alarms(alarm_history(database, name, limit=MOST_LISTED)),
        *_trail(report),
        *_events(report),
    ]
    made = f"Made on {to_the_second(iso(time.time()))} by pillgate {version('pillgate')}. All times are UTC."
    footer = f"Batch {name}, seal {report['seal'][:16] if report['seal'] else 'none yet'}\n{made}"
    return Printout(f"Batch {name}", "Inspection report", blocks, footer)


def _words(name: str) -> str:
    return name.replace("_", " ")


def _share(count: int, total: int) -> str:
    """With as many places as it takes to tell it from none and from all."""
    if not total:
        return ""
    places = next(
        one for one in range(2, 20) if count in (0, total) or 0 < round(100 * count / total, one) < 100
    )
    return f"{100 * count / total:.{places}f}%"


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_value(part) or 'none'}" for key, part in value.items())
    if isinstance(value, float):
        return f"{value:.10g}"
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _first_page(report: Report) -> Blocks:
    result, decision = report["result"], decision_on(report)
    is_bad = result == FAIL or (decision and decision["meaning"] == Meaning.REJECTED)
    yield Notice(result_in_words(report), "bad" if is_bad else "good" if result == PASS else "warning")
    yield Facts([*head_rows(report), ("Seal", report["seal"] or "none yet")])
    yield Heading("Checks")
    rows = [(one["name"], _RESULTS[one["result"]], one["detail"]) for one in report["checks"]]
    yield Grid(("Check", "Result", "Found"), rows, "llw")
    if report["alarms"].get(Alarm.BATCH_DISTURBED):
        yield Notice(
            "The daemon was restarted under other settings, and passed nothing under them.", "warning"
        )
    for warning in report["warnings"]:
        yield Notice(warning["message"], "warning")


def _signatures(report: Report) -> Blocks:
    yield Heading("Signatures")
    rows = [
        (
            f"{one['subject'].capitalize()} {one['meaning']}",
            f"{one['full_name']}\n{one['account']}, {one['role']}",
            to_the_second(one["time"]),
            one["comment"] if one.get("fits_seal", True) else Marked("Given to another seal", "bad"),
        )
        for one in [*report["recipe"]["signatures"], *report["signatures"]]
    ]
    if rows:
        yield Grid(("Meaning", "Signed by", "Time", "Comment"), rows, "lwlw")
    if not decision_on(report):
        yield SignatureLines(("Prepared by, date", "Reviewed by, date"))


def _limits(report: Report) -> Blocks:
    def limit(one: dict[str, Any]) -> str:
        if one["low"] is None:
            return "none set" if one["high"] is None else f"at most {one['high']:g}"
        return f"at least {one['low']:g}" if one["high"] is None else f"{one['low']:g} to {one['high']:g}"

    def found(one: dict[str, Any]) -> str:
        if one["name"].endswith("_percent"):
            kind = one["name"].removesuffix("_percent")
            return _share(report["defects"]["by_severity"].get(kind, report["passed"]), report["seen"])
        if one["mean"] is None:
            return "not measured"
        lacking = f"; {one['unmeasured']:,} not measured" if one["unmeasured"] else ""
        return f"{one['lowest']:.3f} to {one['highest']:.3f}, mean {one['mean']:.3f}{lacking}"

    def quantity(one: dict[str, Any]) -> str:
        return ", ".join(filter(None, (one["quantity"], LIMITED[one["name"]][1])))

    rows = [(quantity(one), limit(one), found(one), _RESULTS[one["result"]]) for one in report["limits"]]
    yield Heading("Limits")
    yield Grid(("Quantity", "Limit", "Found", "Result"), rows, "wwwl")
    yield Paragraph(
        "Size, colour and score are those of every passed tablet. Percentages are of all that were seen."
    )


def _tablets(report: Report) -> Blocks:
    keys = "seen", "passed", "rejected", "unconfirmed"
    rows = [
        (str(one.get("lane", "All")), *(f"{one[key]:,}" for key in keys), _share(one["passed"], one["seen"]))
        for one in [*report["lanes"], report]
    ]
    yield Heading("Tablets")
    yield Grid(("Lane", *map(str.capitalize, keys), "Yield"), rows, "lrrrrr", total=True)
    unseen, latency = report["unseen"], report["latency_ms"]
    missed = counted(unseen["parts"], "part") if unseen["parts"] else f"{unseen['mm']:,.0f} mm of belt"
    sentences = [f"{missed} went by unseen, with the gates shut."]
    if report["uncounted_s"]:
        sentences.append(f"For {report['uncounted_s']} s the PLC's counter was silent, so more may have.")
    if report["passed"]:
        sentences.append(f"A pass took {latency['p50']} ms in the median, and {latency['max']} ms at most.")
    yield Paragraph(" ".join(sentences))
    if reasons := report["reasons"]:
        listed = [
            (_words(one), f"{count:,}", _share(count, report["seen"])) for one, count in reasons.items()
        ]
        yield Grid(("Reason for the reject", "Tablets", "Of all seen"), listed, "lrr")
    if neighbours := reasons.get(Reason.NEIGHBOUR):
        yield Paragraph(
            f"The {neighbours:,} counted as neighbour were judged good, but lay too near a reject to get a "
            "pass. On a belt, each may be in either bin."
        )
    if explained := [
        f"{_words(one).capitalize()}: {why}" for one, why in _OF_VIEWS.items() if one in reasons
    ]:
        yield Paragraph(" ".join(explained))
    if cameras := report["rejects_by_camera"]:
        counts = [
            (one["camera"], *(f"{one[key]:,}" for key in ("defective", "decided", "missed")))
            for one in cameras
        ]
        yield Grid(("Camera", "Found defective", "As the worst view", "Gave no view"), counts, "lrrr")


def _defects(report: Report, pictures: dict[str, list[Figure]]) -> Blocks:
    defects, seen = report["defects"], report["seen"]
    yield Heading("Defects")
    if not defects["tablets"]:
        yield Paragraph("No tablet was rejected as defective.")
        return
    totals = {**defects["by_severity"], "All": defects["tablets"]}
    rows = [(_SEVERITIES.get(one, one), f"{count:,}", _share(count, seen)) for one, count in totals.items()]
    yield Grid(("Severity", "Tablets", "Of all seen"), rows, "lrr", total=True)
    kinds = [
        (
            kind_in_words(one["kind"]),
            _SEVERITIES.get(one["severity"], one["severity"]),
            f"{one['tablets']:,}",
            f"{one['also_on']:,}",
            "" if one["largest_mm"] is None else f"{one['largest_mm']:.2f}",
        )
        for one in defects["by_kind"]
    ]
    yield Grid(("Kind", "Severity", "As main defect", "Beside another", "Largest, mm"), kinds, "llrrr")
    if names := [one["camera"] for one in report["rejects_by_camera"]]:
        shown = [
            (kind_in_words(one["kind"]), *(f"{one['by_camera'][name]:,}" for name in names))
            for one in defects["by_kind"]
        ]
        yield Grid(("Kind, by the camera that saw it", *names), shown, "w" + "r" * len(names))
    yield Paragraph(
        "All these tablets were rejected. Each counts under the severity of its gravest defect. A kind that "
        "the recipe does not grade is critical. The software names the kinds, and may be mistaken. A "
        "defect is not named if the line had no time for it, or if an older pillgate recorded it."
    )
    for one in defects["by_kind"]:
        if figures := pictures.get(one["kind"]):
            title = f"{kind_in_words(one['kind'])} ({one['severity']}): {len(figures)} of {one['tablets']:,}"
            yield Gallery(figures, title[0].upper() + title[1:])
    if not any(pictures.values()):
        yield Paragraph("These records hold no picture of them.")


def _challenges(report: Report) -> Blocks:
    for one in report["challenges"]:
        fed = f", of {one['fed']} fed" if one["fed"] else ""
        counts = "{caught} caught, {missed} missed, {unjudged} not judged".format(**one)
        yield Heading(f"Challenge {one['challenge']}: {counts}{fed}")
        ending = f" {one['ended_by']} ended it." if one["ended_by"] else ""
        yield Paragraph(f"Its outcome: {_words(one['outcome'])}.{ending} {one['why'] or ''}".strip())
        tablets = sorted(one["tablets"], key=lambda tablet: tablet["result"] == "caught")[:MOST_LISTED]
        rows = [
            (
                str(tablet["tablet"]),
                str(tablet["lane"]),
                "" if tablet["score"] is None else f"{tablet['score']:.3f}",
                _words(tablet["reason"]),
                "caught" if tablet["result"] == "caught" else Marked(tablet["result"], "bad"),
            )
            for tablet in tablets
        ]
        if rows:
            yield Grid(("Tablet", "Lane", "Score", "Reason", "Result"), rows, "lllll")
        if left_out := len(one["tablets"]) - len(rows):
            yield Paragraph(f"The CSV file has the other {left_out:,}.")


def _plc(report: Report) -> Blocks:
    plc = report["plc"]
    arrived = plc["unconfirmed_taken"] if report["unconfirmed"] else 0
    rows = [
        ("Passes that opened a gate", f"{plc['used']:,}"),
        ("Passes dropped before their tablets had gone through", f"{plc['dropped']:,}"),
        ("Less the passed tablets", f"{report['passed']:,}"),
        ("Less the unconfirmed passes that did arrive", "not known" if arrived is None else f"{arrived:,}"),
        ("Difference", f"{plc['difference']:,}"),
    ]
    yield Heading("The PLC's count")
    yield Grid(("", "Passes"), rows, "wr", total=True)


def _thresholds(engines: dict[str, Any], key: str) -> str:
    """Each of several cameras has its own."""
    named = [
        f"{name.removeprefix(f'{key}.')}: {value:.6g}"
        for name, value in engines.items()
        if name.startswith(f"{key}.") and isinstance(value, float)
    ]
    return "\n".join(named) or f"{engines[key]:.6g}"


def _engines(report: Report) -> Blocks:
    scales = {one["calibration"]["id"]: one["mm_per_px"] for one in report["cameras"]}
    setups = [
        (
            one["recipe"],
            one["calibration"].replace("+", "\n"),
            one["engine"],
            "\n".join(f"{scales.get(each) or one['mm_per_px']:g}" for each in one["calibration"].split("+")),
            f"{one['tablets']:,}",
        )
        for one in report["setups"]
    ]
    stages = [
        (
            to_the_second(one["from"]),
            str(stage),
            _thresholds(one, f"stage{stage}.threshold"),
            ", ".join(_value(one.get(f"stage{stage}.{key}")) for key in ("engine", "library", "device")),
        )
        for one in report["engines"]
        for stage in (1, 2)
        if f"stage{stage}.engine" in one
    ]
    yield from _section(
        "What judged the tablets",
        Grid(("Recipe", "Calibration", "Engine", "mm a pixel", "Tablets"), setups, "llwrr"),
        Grid(("From", "Stage", "Threshold", "Engine, library and device"), stages, "lllw"),
    )


def _alarms(history: AlarmHistory) -> Blocks:
    rows = [
        (
            to_the_second(one.raised),
            _words(one.alarm) + (" (warning)" if one.is_warning else ""),
            one.lasted,
            one.cause,
            ": ".join(filter(None, (one.acknowledged_by, one.why))),
        )
        for one in reversed(history.alarms)
    ]
    title = f"Alarms and warnings: the last {len(rows)}" if history.next else "Alarms and warnings"
    yield from _section(title, Grid(("Raised", "Alarm", "Lasted", "Cause", "Acknowledged"), rows, "llrww"))


def _trail(report: Report) -> Blocks:
    def change(one: dict[str, Any]) -> str:
        old, new = _value(one["old"]), _value(one["new"])
        is_replaced = old and new and type(one["old"]) is type(one["new"])  # else `old` says what it is about
        parts = [f"From {old}", f"To {new}"] if is_replaced else [old, new]
        return "\n".join(filter(None, [*parts, one["why"] and f"Why: {one['why']}"]))

    rows = [
        (to_the_second(one["time"]), one["who"], _words(one["action"]), change(one))
        for one in report["changes"][:MOST_CHANGES]
    ]
    title = _first_of("Audit trail", rows, len(report["changes"]))
    yield from _section(title, Grid(("Time", "Who", "What", "Particulars"), rows, "lwww"))


def _events(report: Report) -> Blocks:
    rows = [
        (to_the_second(one["time"]), _words(one["kind"]), _value(one["detail"])) for one in report["events"]
    ]
    title = _first_of("Events", rows, sum(report["event_counts"].values()))
    yield from _section(title, Grid(("Time", "Event", "Particulars"), rows, "llw"))


def _first_of(title: str, rows: list[Any], total: int) -> str:
    return f"{title}: the first {len(rows):,} of {total:,}" if total > len(rows) else title


def _section(title: str, *grids: Grid) -> Iterable[AnyBlock]:
    """Nothing, if its tables are empty."""
    filled = [grid for grid in grids if grid.rows]
    return [Heading(title), *filled] if filled else []
