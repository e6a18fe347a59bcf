"""Why the line is not passing. Only evidence or a person ends a stop, each as `core.alarms.RULES` allows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pillgate.core.alarms import HOLDS, RULES, Alarm, Cause, Role
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.core.verdicts import Reason
from pillgate.tracking.part import Part

STORED = [alarm for alarm in Alarm if RULES[alarm].is_stored]
KEYS_NAMED = 4


def may_end(cause: Cause, role: Role) -> bool:
    """Without evidence that the cause has gone."""
    least = RULES[cause].by_person
    return least is not None and role >= least


class Interlocks:
    """The alarms that stand, each with any detail of its cause."""

    def __init__(self, stored: Mapping[Alarm, str]) -> None:
        self.alarms = dict(stored)

    @property
    def stored(self) -> dict[Alarm, str]:
        """What the next start must be given."""
        return {alarm: detail for alarm, detail in self.alarms.items() if RULES[alarm].is_stored}

    def follow(self, found: Mapping[Alarm, str]) -> None:
        """Takes all the causes that are there now. That any other is not among them is evidence."""
        self.disprove(self.alarms.keys() - found.keys())
        self.alarms |= found

    def disprove(self, alarms: Iterable[Alarm]) -> None:
        for alarm in alarms:
            if RULES[alarm].by_evidence:
                self.alarms.pop(alarm, None)

    def end(self, alarms: Iterable[Alarm], role: Role) -> None:
        for alarm in alarms:
            if may_end(alarm, role):
                self.alarms.pop(alarm, None)


@dataclass
class DefectRun:
    """Defects with no good score between them. An unscored part neither adds to a run nor ends it."""

    length: int = 0
    longest: int = 0  # since the last acknowledgement

    def note(self, part: Part, *, is_passing: bool) -> None:
        """While nothing passes, good parts may go unscored, and stray defects would add up."""
        if part.reason.is_defect and is_passing:
            self.length += 1
            self.longest = max(self.longest, self.length)
        elif part.score is not None and part.score <= 1:
            self.length = 0


@dataclass
class Production:
    """What people have asked of the line, and what they have proved. Only the main loop changes it."""

    batch: str | None = None
    batch_facts: dict[str, Any] = field(default_factory=dict)  # the station's, as the batch began
    proved: dict[str, Any] | None = None  # the placement that passed the sorting test
    challenge: int | None = None
    challenges: int = 0  # so far
    calibration_refusal: str | None = None
    is_changing: bool = False
    is_lent: bool = False
    captures_until: HostTime = LONG_AGO
    sorts_until: HostTime = LONG_AGO

    def hold(self, time: HostTime, *, needs_batch: bool) -> Reason | None:
        """Why nothing passes on purpose."""
        stands = {
            Reason.CALIBRATION: self.is_lent,
            Reason.CHALLENGE: self.challenge is not None,
            Reason.CAPTURE: time < self.captures_until,
            Reason.CHANGEOVER: self.is_changing,
            Reason.SORTING_TEST: time < self.sorts_until,
            Reason.NO_BATCH: needs_batch and self.batch is None,
        }
        return next((hold for hold in HOLDS if stands[hold]), None)

    def alarms(self, time: HostTime, facts: dict[str, Any], placement: dict[str, Any]) -> dict[Alarm, str]:
        """For a station with these settings."""
        alarms = {}
        if self.calibration_refusal:
            alarms[Alarm.CALIBRATION_REFUSED] = self.calibration_refusal
        if self.batch and self.batch_facts != facts:
            alarms[Alarm.BATCH_DISTURBED] = _changed(self.batch_facts, facts)
        if self.proved != placement and time >= self.sorts_until:
            alarms[Alarm.SORTING_UNPROVEN] = _changed(self.proved, placement)
        return alarms


def _changed(old: dict[str, Any] | None, new: dict[str, Any]) -> str:
    if not old:
        return ""
    keys = [key for key in old | new if old.get(key) != new.get(key)]
    more = f" and {len(keys) - KEYS_NAMED} more" if len(keys) > KEYS_NAMED else ""
    return f"Changed since: {', '.join(keys[:KEYS_NAMED])}{more}."
