"""Why the line is not passing. Only evidence or a person ends a stop, each as `RULES` allows."""

from collections.abc import Iterable, Mapping

from pillgate.core.alarms import HOLDS, RULES, Alarm, Cause, Role
from pillgate.core.verdicts import Reason

STORED = [alarm for alarm in Alarm if RULES[alarm].is_stored]


def may_end(cause: Cause, role: Role) -> bool:
    """Without evidence that the cause has gone."""
    least = RULES[cause].by_person
    return least is not None and role >= least


def first_hold(standing: Mapping[Reason, object]) -> Reason | None:
    return next((hold for hold in HOLDS if standing[hold]), None)


class Interlocks:
    """The alarms that stand, each with any detail of its cause. It has no clock and no I/O."""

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
