"""What the daemon gives the records to keep. Times are seconds since 1970."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pillgate.core.verdicts import Reason

CLOSE_CALL = 0.75  # of stage 1's threshold. Stage 2 also sees many tablets under it, which are of no interest


class Setup(NamedTuple):
    """What judged a tablet."""

    recipe: str
    calibration: str  # each camera's id, joined by "+"
    engine: str
    mm_per_px: float  # the first camera's


class Row(NamedTuple):
    time: float
    lane: int
    position_mm: float | None
    part: int | None
    score: float | None
    stage1_score: float | None
    verifier_score: float | None
    verdict: str  # pass, reject or unconfirmed
    reason: str
    latency_ms: float | None
    challenge: int | None

    @property
    def was_close_call(self) -> bool:
        return self.verifier_score is not None and (self.stage1_score or 0) > CLOSE_CALL


class DefectRow(NamedTuple):
    kind: str | None
    size_mm: float | None = None
    size_px: float | None = None
    x_px: float | None = None  # its centre in the picture
    y_px: float | None = None


class ViewRow(NamedTuple):
    """What one camera saw of a tablet."""

    camera: int  # its index; a tablet has at most one view for each
    reason: str | None = None
    stage1_score: float | None = None
    stage2_score: float | None = None
    length_mm: float | None = None
    width_mm: float | None = None
    colour_delta_e: float | None = None
    defects: tuple[DefectRow, ...] = ()  # worst first

    @property
    def score(self) -> float | None:
        """The final one."""
        if self.reason == Reason.UNVERIFIED:
            return None
        return self.stage1_score if self.stage2_score is None else self.stage2_score

    @property
    def was_close_call(self) -> bool:
        return self.stage2_score is not None and (self.stage1_score or 0) > CLOSE_CALL


def worst_first(reason: str, views: Iterable[ViewRow]) -> list[ViewRow]:
    """The first decided the tablet, which has that reason.

    It is one with the same fault, or with any fault, or with no result, or else with the highest score.
    """

    def blame(view: ViewRow) -> tuple[bool, bool, bool, float]:
        is_faulty = view.reason not in (None, Reason.GOOD)
        return is_faulty and view.reason == reason, is_faulty, view.reason is None, view.score or 0

    return sorted(views, key=blame, reverse=True)


@dataclass(frozen=True)
class Judged:
    row: Row
    setup: Setup
    image_ids: tuple[int, ...] = ()  # one for each view, or none; 0 for a picture that is not to be kept
    tablet: int = 0  # its number in this run of the daemon
    views: tuple[ViewRow, ...] = ()

    @property
    def pictured(self) -> dict[int, ViewRow]:
        """The views whose pictures are to be kept, by image id."""
        pairs = zip(self.image_ids, self.views, strict=bool(self.image_ids))
        return {image_id: view for image_id, view in pairs if image_id}


@dataclass(frozen=True)
class Event:
    time: float
    kind: str
    detail: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Change:
    """An entry of the audit trail."""

    time: float
    who: str
    action: str
    old: Any = None
    new: Any = None
    why: str = ""
    remember: dict[str, Any] = field(default_factory=dict)  # state that the next start needs


@dataclass(frozen=True)
class Remembered:
    """State that the next start needs, and that no person changed."""

    time: float
    values: dict[str, Any]


@dataclass(frozen=True)
class BatchChange:
    """Ends the batch and starts another. Tablets between batches are kept as one with no name of its own."""

    time: float
    who: str
    name: str | None
    facts: dict[str, Any] | None = None  # what must stay the same while it is open


@dataclass(frozen=True)
class Alive:
    """The daemon has run until now, and the PLC has counted this much more."""

    time: float
    plc_counts: dict[str, int]
    plc_reading: list[int] | None
    is_stopping: bool = False


@dataclass(frozen=True)
class Salvaged:
    """The daemon has ended, and every pass that it sent has its row."""

    time: float


Entry = Judged | Event | Change | Remembered | BatchChange | Alive | Salvaged
