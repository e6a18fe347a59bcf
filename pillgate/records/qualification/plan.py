"""What a qualification is to show. It is recorded at the start, so no limit can follow the result."""

import json
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from pillgate.core.errors import BadInput
from pillgate.core.files import read_table

GOOD = "good"
RUNS = 10  # as in a Knapp study
MOST_TABLETS = 1000
LONGEST_LABEL = 32
MOST_BYTES = 32_000  # of a set, which goes to the daemon and on to the recorder in one message
_FORM = f"Give the columns tablet and kind: each tablet's number, and `{GOOD}` or its kind of defect."
Share = Annotated[float, Field(ge=0, le=1)]


class Tray(StrEnum):
    """The set is fed in two parts, so that no slip in the order takes a defect for a good tablet."""

    DEFECTIVE = "defective"
    GOOD = "good"


class Acceptance(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    min_detection: Share = 0.99  # of all defects, and of each kind
    max_false_rejects: Share = 0.05
    min_repeatability: Share = 0.9
    on_bounds: bool = False  # the confidence bounds must keep to these, and not only the measured shares


class StudyPlan(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    tablets: list[tuple[str, str]]  # each one's label and its kind, in the order of feeding
    runs: int = Field(default=RUNS, ge=2, le=30)
    acceptance: Acceptance = Acceptance()

    def on_tray(self, tray: Tray) -> list[tuple[str, str]]:
        return [one for one in self.tablets if (one[1] == GOOD) == (tray is Tray.GOOD)]

    @model_validator(mode="after")
    def _is_a_set(self) -> Self:
        if len(self.tablets) > MOST_TABLETS or len(json.dumps(self.tablets)) > MOST_BYTES:
            raise ValueError(
                f"is too long. List at most {MOST_TABLETS} tablets, with short numbers and kinds"
            )
        for label, kind in self.tablets:
            if not all(0 < len(text) <= LONGEST_LABEL and text.isprintable() for text in (label, kind)):
                raise ValueError(
                    f"has the row {label[:40]!r}, {kind[:40]!r}. Give each a number and a kind, "
                    f"of 1 to {LONGEST_LABEL} characters"
                )
        if twice := [label for label, count in Counter(one[0] for one in self.tablets).items() if count > 1]:
            raise ValueError(f"lists tablet {twice[0]} twice. Give each tablet its own number")
        for tray in Tray:
            if not self.on_tray(tray):
                raise ValueError(f"has no {tray} tablet. List both sorts, and call the good ones `{GOOD}`")
        return self


def read_plan(known_set: Path, runs: int | None, limits: dict[str, Any]) -> StudyPlan:
    """What is not given takes its default."""
    rows = read_table(known_set, {"tablet", "kind"}, _FORM)
    tablets = [(row.get("tablet", ""), " ".join(row.get("kind", "").casefold().split())) for row in rows]
    try:
        return StudyPlan(tablets=tablets, runs=runs or RUNS, acceptance=Acceptance(**limits))
    except ValidationError as error:
        raise BadInput(f"{known_set} {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from None
