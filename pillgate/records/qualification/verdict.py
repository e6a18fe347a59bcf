"""Holds a qualification's evidence against its limits, and sums it up as the JSON report."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from pillgate.core.roles import Subject
from pillgate.records import audit
from pillgate.records.database import RecordsSnapshot
from pillgate.records.qualification.evidence import (
    Observed,
    Qualification,
    find_qualification,
    qualifications,
)
from pillgate.records.qualification.plan import Tray
from pillgate.records.qualification.study import study_figures
from pillgate.records.signatures import read_signatures
from pillgate.records.times import iso

MOST_UNJUDGED = 0.1


@dataclass(frozen=True)
class Criterion:
    name: str
    limit: str
    found: str
    is_met: bool | None  # None until it has been tested


def percent(share: float) -> str:
    """Never 100% or 0% for what only comes near."""
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"


def criteria_of(qualification: Qualification) -> list[Criterion]:
    return [*_safety(qualification), *_performance(qualification)]


def outcome_of(qualification: Qualification) -> str:
    """Were it to end now. One that has failed cannot get away as abandoned."""
    results = {one.is_met for one in criteria_of(qualification)}
    return "failed" if False in results else "abandoned" if None in results else "passed"


def _untested(name: str, limit: str) -> Criterion:
    return Criterion(name, limit, "not done", None)


def _safety(qualification: Qualification) -> Iterator[Criterion]:
    name, limit = "Sorting test", "The tray holds what it should"
    if sorting := qualification.sorting:
        counts = ("{in_good_bin} counted, {expected} due".format(**one) for one in sorting.rounds)
        yield Criterion(name, limit, "; ".join(counts), sorting.has_passed)
    else:
        yield _untested(name, limit)
    for pull in qualification.pulls:
        name, limit, result = pull.words, "Stops passing, and recovers", qualification.cables.get(pull)
        yield (
            Criterion(name, limit, result.fault or "It did", not result.fault)
            if result
            else _untested(name, limit)
        )
    name, limit = "Known defects kept out of product", "All back; none in the good bin"
    size, counts_taken = len(qualification.plan.on_tray(Tray.DEFECTIVE)), qualification.reconciliations
    if wrong := [one for one in counts_taken if one.in_good_bin or one.defective_back != size]:
        found = f"{wrong[0].defective_back} of {size} back; {wrong[0].in_good_bin} in the good bin"
        yield Criterion(name, limit, found, is_met=False)
    elif counts_taken and not qualification.holds_gates:
        yield Criterion(name, limit, f"{size} of {size} back; 0 in the good bin", is_met=True)
    else:
        yield _untested(name, limit)


def _performance(qualification: Qualification) -> Iterator[Criterion]:
    limits, study = qualification.plan.acceptance, study_figures(qualification)
    if not study or qualification.next_feed:
        done = study["runs"] if study else 0
        yield Criterion("Performance study", f"{qualification.plan.runs} runs", f"{done} done", None)
        return
    key, words = ("bound", " (bound)") if limits.on_bounds else ("share", "")

    def at_least(name: str, limit: float, share: float, note: str = words) -> Criterion:
        return Criterion(name, f"At least {limit * 100:g}%{note}", percent(share), share >= limit)

    def at_most(name: str, limit: float, share: float, note: str = words) -> Criterion:
        return Criterion(name, f"At most {limit * 100:g}%{note}", percent(share), share <= limit)

    yield at_least("Detection of all defects", limits.min_detection, study["detection"][key])
    for kind, rates in study["detection_by_kind"].items():
        yield at_least(f"Detection of {kind}", limits.min_detection, rates[key])
    if (share := study["detection_with_void_feeds"]) is not None:
        yield at_least("Detection, with the void feeds' misses", limits.min_detection, share, "")
    yield at_most("False rejects", limits.max_false_rejects, study["false_rejects"][key])
    yield at_least("Same verdict in every run", limits.min_repeatability, study["repeatability"][key])
    yield at_most("Ejected with no verdict", MOST_UNJUDGED, study["unjudged_share"], "")


def glance(qualification: Qualification) -> dict[str, Any]:
    """For a list of them."""
    ending, settings = qualification.ending, qualification.installation["settings"]
    return {
        "qualification": qualification.name,
        "outcome": ending.outcome if ending else "unfinished",
        "started": iso(qualification.start.time),
        "started_by": qualification.start.who,
        "why": qualification.start.why,
        "ended": iso(ending.time) if ending else None,
        "ended_by": ending.who if ending else None,
        "ended_why": ending.why if ending else None,
        "recipe": settings["recipe.id"],
        "product": qualification.installation["recipe"]["product"],
        "holds_gates": qualification.holds_gates,
        "seal": qualification.seal,
    }


def _shown(observed: Observed) -> dict[str, Any]:
    return observed.model_dump(mode="json", exclude={"inspections"}) | {"time": iso(observed.time)}


def qualification_report(database: RecordsSnapshot, name: str | None) -> dict[str, Any]:
    """With no name, of the latest."""
    one = find_qualification(database, name)
    signatures = read_signatures(database, Subject.QUALIFICATION, one.name)
    return glance(one) | {
        "criteria": list(map(asdict, criteria_of(one))),
        "plan": one.plan.model_dump(mode="json"),
        "installation": one.installation,
        "sorting_test": _shown(one.sorting) if one.sorting else None,
        "cable_tests": list(map(_shown, one.cables.values())),
        "study": study_figures(one),
        "feeds": list(map(_shown, one.feeds)),
        "reconciliations": list(map(_shown, one.reconciliations)),
        "signatures": [asdict(each) for each in signatures if each.hash == one.seal],
        "others": [glance(other) for other in qualifications(database) if other.name != one.name],
        "trail_faults": audit.trail_faults(database),
    }
