"""A qualification is its entries in the audit trail, so it can be resumed, and the chain's hash covers it."""

import sqlite3
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from pillgate.core.errors import BadInput
from pillgate.records import audit
from pillgate.records.audit import AuditEntry
from pillgate.records.database import Altered
from pillgate.records.qualification.plan import StudyPlan, Tray

# In each, `old` is the qualification's name.
STARTED = "qualification_started"
CABLE_TESTED = "qualification_cable_tested"
FEED_STARTED = "qualification_feed_started"
FEED_COUNTED = "qualification_feed_counted"
RECONCILED = "qualification_reconciled"
ENDED = "qualification_ended"
SORTING_PASSED, SORTING_FAILED = "sorting_test_passed", "sorting_test_failed"
STUDY_KEY = "study"  # in the records' state: the number of the challenge that holds the gates for a study


class Cable(StrEnum):
    CAMERA = "camera"
    PLC = "plc"


class Pull(NamedTuple):
    """One test of a cable."""

    cable: Cable
    camera: str = ""

    @property
    def words(self) -> str:
        if self.camera:
            return f"Cable of camera {self.camera} pulled"
        return "Camera's cable pulled" if self.cable is Cable.CAMERA else "PLC's cable pulled"


class Observed(BaseModel):
    """The audit entry's own fields are added when it is read."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    who: str = ""
    time: float = 0.0
    why: str = ""

    def as_audited(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=set(Observed.model_fields))


class SortingResult(Observed):
    has_passed: bool
    rounds: list[dict[str, Any]]
    gate_sensors: bool


class CableResult(Observed):
    cable: Cable
    camera: str = ""  # the name of the one whose cable it is, on a station with several
    fault: str | None  # None if it passed
    passed_before: int = 0
    out_s: float | None = None  # for how long its alarm stood
    passed_while_out: int = 0
    rejected_while_out: int = 0
    passed_after: int = 0
    allowed_in_tray: int = 0  # all that the station knew might get there
    in_tray: int | None = None


class Inspection(NamedTuple):
    """Of one tablet, once."""

    result: Literal["rejected", "accepted", "unjudged"]
    reason: str
    score: float | None
    length_mm: float | None
    width_mm: float | None


class TrayFeed(Observed):
    tray: Tray
    run: int
    seen: int
    void: str | None  # why its objects cannot be matched to the set's tablets
    accepted: int
    inspections: list[Inspection]  # in the set's order; none if it is void


class Reconciliation(Observed):
    """The count before the gates work again."""

    defective_back: int
    in_good_bin: int
    has_released: bool = True  # a tablet in the good bin is recorded even while the gates stay shut


class Ending(Observed):
    outcome: Literal["passed", "failed", "abandoned"]


@dataclass
class Qualification:
    name: str
    start: AuditEntry
    plan: StudyPlan
    installation: dict[str, Any]
    cameras: list[str]  # their names; a lone camera's is empty
    sorting: SortingResult | None = None
    cables: dict[Pull, CableResult] = field(default_factory=dict)
    feeds: list[TrayFeed] = field(default_factory=list)
    reconciliations: list[Reconciliation] = field(default_factory=list)
    feeding: int | None = None  # the challenge of a feed that has not been counted
    holds_gates: bool = False
    ending: Ending | None = None
    seal: str | None = None  # the hash of its last entry

    @property
    def has_failed_safety(self) -> bool:
        is_missorting = self.sorting is not None and not self.sorting.has_passed
        return is_missorting or any(one.fault for one in self.cables.values())

    @property
    def pulls(self) -> list[Pull]:
        """Each camera's cable in turn, and then the PLC's."""
        return [*(Pull(Cable.CAMERA, name) for name in self.cameras), Pull(Cable.PLC)]

    @property
    def next_cable(self) -> Pull | None:
        return next((pull for pull in self.pulls if pull not in self.cables), None)

    @property
    def next_feed(self) -> tuple[Tray, int] | None:
        """With its run, from 1."""
        run, tray = divmod(sum(not feed.void for feed in self.feeds), len(Tray))
        return (list(Tray)[tray], run + 1) if run < self.plan.runs else None

    @property
    def step(self) -> Literal["sorting", "cable", "feed", "reconcile", "end", "ended"]:
        """No known defect is fed to a station that has failed a safety test, or lost one to the good bin."""
        if self.ending:
            return "ended"
        if self.has_failed_safety or any(one.in_good_bin for one in self.reconciliations):
            return "reconcile" if self.holds_gates else "end"
        if not self.sorting:
            return "sorting"
        if self.next_cable:
            return "cable"
        if self.next_feed:
            return "feed"
        return "reconcile" if self.holds_gates else "end"

    def take(self, entry: AuditEntry) -> None:
        def observed() -> dict[str, Any]:
            return dict(entry.new, who=entry.who, time=entry.time, why=entry.why)

        if entry.action in (SORTING_PASSED, SORTING_FAILED):
            result = SortingResult(**observed(), has_passed=entry.action == SORTING_PASSED)
            if not self.sorting or not result.has_passed:  # a failure stands, whatever follows it
                self.sorting = result
        elif entry.action == CABLE_TESTED:
            tested = CableResult(**observed())
            self.cables[Pull(tested.cable, tested.camera)] = tested
        elif entry.action == FEED_STARTED:
            self.feeding, self.holds_gates = int(entry.new["challenge"]), True
        elif entry.action == FEED_COUNTED:
            self.feeding = None
            self.feeds.append(TrayFeed(**observed()))
        elif entry.action == RECONCILED:
            self.reconciliations.append(count := Reconciliation(**observed()))
            self.holds_gates = not count.has_released
        elif entry.action == ENDED:
            self.ending, self.seal = Ending(**observed()), entry.hash


def qualifications(database: sqlite3.Connection) -> list[Qualification]:
    """Oldest first. Only the last can be open."""
    found: list[Qualification] = []
    clause = "WHERE action GLOB 'qualification_*' OR action IN (?, ?)"
    for entry in audit.entries(database, clause, SORTING_PASSED, SORTING_FAILED):
        try:
            if entry.action == STARTED:
                plan, installation = StudyPlan(**entry.new["plan"]), dict(entry.new["installation"])
                cameras = [str(one["name"]) for one in installation["cameras"]]
                found.append(Qualification(str(entry.old), entry, plan, installation, cameras))
            elif found and not found[-1].ending:
                found[-1].take(entry)
        except (ValueError, LookupError, TypeError):
            raise Altered(f"Audit entry {entry.id}") from None
    return found


def find_qualification(database: sqlite3.Connection, name: str | None) -> Qualification:
    """With no name, the latest."""
    known = qualifications(database)
    if not known:
        raise BadInput("This station has had no qualification. Start one with `pillgate qualify --set FILE`.")
    if found := [one for one in known if name is None or one.name == name.strip().upper()]:
        return found[-1]
    raise BadInput(
        f"There is no qualification {name!r}. Choose from: {', '.join(one.name for one in known)}."
    )
