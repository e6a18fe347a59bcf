"""How much each kind of defect matters to a batch. It changes no verdict: every defect is rejected."""

import re
from collections.abc import Mapping
from enum import StrEnum

from pydantic import BaseModel, ConfigDict

from pillgate.core.errors import BadInput

LONGEST_KIND = 40


class Severity(StrEnum):
    """Worst first."""

    CRITICAL = "critical"  # may harm a patient: foreign matter, or another product
    MAJOR = "major"  # may change the dose
    MINOR = "minor"  # only the look


DEFAULT_SEVERITIES = {
    "chip": Severity.MAJOR,
    "crack": Severity.MAJOR,
    "scratch": Severity.MINOR,
    "spot": Severity.CRITICAL,
    "fibre": Severity.CRITICAL,
    "print": Severity.CRITICAL,
    "colour": Severity.CRITICAL,
    "other": Severity.CRITICAL,
}


class Severities(BaseModel):
    """A recipe holds every kind's severity, so a later change of the defaults leaves its reports alone."""

    model_config = ConfigDict(frozen=True)

    kinds: dict[str, Severity] = DEFAULT_SEVERITIES

    def of(self, kind: str | None) -> Severity:
        """A defect that nobody has graded is critical."""
        return self.kinds.get(kind or "", Severity.CRITICAL)

    def changed(self, kinds: Mapping[str, Severity]) -> "Severities":
        return Severities(kinds={**self.kinds, **kinds})


def kind_named(text: str) -> str:
    """A kind of defect as a person typed it. It also names a folder of known defects."""
    kind = " ".join(text.lower().split())
    if len(kind) > LONGEST_KIND or not re.fullmatch(r"\w[\w -]*", kind):
        raise BadInput(
            f"A kind of defect has at most {LONGEST_KIND} letters, digits, spaces and hyphens. "
            f"Use one of {', '.join(DEFAULT_SEVERITIES)}, or a short name of your own."
        )
    return kind
