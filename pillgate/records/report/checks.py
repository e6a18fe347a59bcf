"""What QA looks at before it releases a batch. Each check reads the report, and says what it found."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pillgate.core.alarms import Alarm
from pillgate.records.times import to_the_second

Report = dict[str, Any]
PASS, FAIL = "pass", "fail"
# After any of these, the good bin may hold a tablet that had no pass.
GATE_ALARMS = Alarm.REJECT_NOT_CONFIRMED, Alarm.PASS_MET_NOTHING, Alarm.PASS_MET_TWO, Alarm.BELT_SLIP
MOST_NAMED = 5


@dataclass(frozen=True)
class BatchCheck:
    name: str
    result: str | None  # None if there was nothing to check
    detail: str


_Outcome = tuple[str | None, str]


def checks(report: Report) -> list[BatchCheck]:
    return [BatchCheck(name, *check(report)) for name, check in _CHECKS.items()]


def result_of(report: Report) -> str:
    """One of fail, open, unverified, empty and pass. Only a person's signature releases a batch."""
    if any(check["result"] == FAIL for check in report["checks"]):
        return FAIL
    if not report["seal"]:
        return "open"
    if not report["verification"]:
        return "unverified"
    return PASS if report["seen"] else "empty"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _named(sentences: list[str]) -> str:
    more = len(sentences) - MOST_NAMED
    return " ".join(sentences[:MOST_NAMED]) + (f" There are {more:,} more." if more > 0 else "")


def _seal(report: Report) -> _Outcome:
    verification = report["verification"]
    if verification and verification["faults"]:
        return FAIL, f"{_named(verification['faults'])} Keep the files as they are, and tell QA."
    if report["rows_in_doubt"]:
        rows = counted(report["rows_in_doubt"], "row")
        return (
            FAIL,
            f"The counts that were kept differ from the tablets in {rows}. Run `pillgate audit verify`.",
        )
    if not all(one["fits_seal"] for one in report["signatures"]):
        return FAIL, "A signature was given to a batch of this name with another seal."
    if not verification:
        return None, "It was not verified."
    checked = f"{counted(verification['tablets'], 'row')}, the events and the whole audit trail"
    if not report["seal"]:
        return None, f"The batch is open, and has no seal yet. So far, {checked} are as they were written."
    return PASS, f"Verified for this report: {checked} are as they were written."


def _records(report: Report) -> _Outcome:
    gaps = [_gap(gap) for gap in report["gaps"]]
    if report["alarms"].get(Alarm.RECORDS_LOST):
        return FAIL, _named(["The records' file was taken away. See the audit trail.", *gaps])
    if not gaps:
        return PASS, "The records have no gap."
    return PASS if all(gap["passes_kept"] for gap in report["gaps"]) else FAIL, _named(gaps)


def _gap(gap: dict[str, Any]) -> str:
    if gap["passes_kept"]:
        meaning = "Tablets that were ejected in it have no row; every pass has one."
    elif "cause" in gap:
        meaning = "The records' file was lost, and its rows could not be saved."
    else:
        meaning = "The PC stopped without warning, and up to a second of tablets before that may have no row."
    return f"There is a gap from {to_the_second(gap['from'])} to {to_the_second(gap['to'])}. {meaning}"


def _plc(report: Report) -> _Outcome:
    plc = report["plc"]
    if not plc["difference"]:
        return PASS, "The PLC's count of passes agrees with the rows."
    causes = "; ".join(plc["doubts"]) or "no cause is known"
    detail = f"The PLC's count of passes differs from the rows by {plc['difference']:+,}: {causes}."
    return FAIL if report["ended"] else None, detail


def _gates(report: Report) -> _Outcome:
    if raised := [alarm for alarm in GATE_ALARMS if alarm in report["alarms"]]:
        return FAIL, f"{', '.join(raised)} was raised, so the good bin may hold a tablet that had no pass."
    if not report["plc"]["sensed"]:
        return None, "No sensor at the gates counted a tablet. The line may have none."
    return PASS, "No gate or chute sensor raised an alarm."


def _challenges(report: Report) -> _Outcome:
    """One that only left tablets unjudged may be run again, with the gates still shut."""
    challenges = report["challenges"]
    faults = []
    for one in challenges:
        is_repeated = one is not challenges[-1] and not one["missed"] and one["outcome"] != "overridden"
        if one["missed"] or not (is_repeated or one["outcome"] in ("all_caught", "running")):
            what = f"missed {counted(one['missed'], 'tablet')}" if one["missed"] else "did not catch them all"
            then = "It did not open the gates."
            if one["outcome"] == "overridden":
                then = (
                    f"{one['ended_by']} opened the gates all the same: {one['why'] or 'no reason was given'}."
                )
            faults.append(f"Challenge {one['challenge']} {what}. {then}")
    if faults:
        return FAIL, _named(faults)
    if not challenges or challenges[-1]["outcome"] == "running":
        return None, "One is still running." if challenges else "None was run in this batch."
    caught = sum(one["caught"] for one in challenges)
    return (
        PASS,
        f"{counted(len(challenges), 'challenge')} caught {counted(caught, 'tablet')}, and missed none.",
    )


def _approval(report: Report) -> _Outcome:
    recipe = report["recipe"]
    if approval := recipe["approval"]:
        approved = f"{approval['full_name']} approved it on {to_the_second(approval['time'])}."
        if not recipe["is_still_approved"]:
            return FAIL, f"{approved} That approval has since been withdrawn."
        if approval["time"][:19] > report["started"][:19]:
            approved += " That was after the batch had begun."
        return PASS, approved
    if recipe["needs_approval"] and report["passed"]:
        return FAIL, "This station requires one, and none stood when the batch ended."
    if recipe["signatures"] and recipe["signatures"][-1]["meaning"] == "withdrawn":
        return FAIL, "The recipe's approval was withdrawn."
    return None, "The recipe ran with no approval." + (
        "" if recipe["needs_approval"] else " None was required."
    )


def _limits(report: Report) -> _Outcome:
    held = [limit for limit in report["limits"] if limit["result"]]
    if failed := [limit["quantity"].lower() for limit in held if limit["result"] == FAIL]:
        return FAIL, f"Not met: {'; '.join(failed)}."
    if not held:
        return None, "There is nothing to hold against them."
    unset = sum(limit["low"] is None and limit["high"] is None for limit in report["limits"])
    return PASS, f"{len(held)} of {len(held)} are met." + (
        f" For {unset} more, no limit is set." * bool(unset)
    )


def _marks(report: Report) -> _Outcome:
    escapes = [
        f"Tablet {one['tablet']} was not rejected, but {one['who']} marked it as defective."
        for one in report["marked"]
        if one["verdict"] != "reject" and one["label"] != "good"
    ]
    if escapes:
        return FAIL, _named(escapes)
    if not report["marked"]:
        return None, "No tablet's picture was marked."
    return (
        PASS,
        f"{counted(len(report['marked']), 'tablet')} marked. None that passed is marked as defective.",
    )


_CHECKS: dict[str, Callable[[Report], _Outcome]] = {
    "Seal": _seal,
    "Records": _records,
    "PLC's count": _plc,
    "Gates": _gates,
    "Limits": _limits,
    "Challenges": _challenges,
    "Recipe's approval": _approval,
    "Marked tablets": _marks,
}
