"""Every tablet, counted once: seen = passed + rejected + unconfirmed + those still on their way."""

from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from pillgate.acquisition.blobs import Box
from pillgate.core.clock import LONG_AGO, HostTime
from pillgate.core.position import Span
from pillgate.core.verdicts import Reason
from pillgate.daemon.logs import log


class Stage(Enum):
    QUEUED = auto()
    SCORING = auto()
    SCORED = auto()  # good, and waiting for proof of the belt around it
    SENT = auto()
    PASSED = auto()  # the PLC holds its pass
    CLOSED = auto()  # rejected or unconfirmed, or passed so that the PLC may have dropped it


@dataclass(eq=False)
class Tablet:
    number: int
    box: Box
    lanes: range
    ticket: int = 0
    stage: Stage = Stage.QUEUED
    score: float | None = None
    position_mm: float | None = None
    part: int | None = None  # on an indexed machine
    deadline: HostTime = LONG_AGO
    obstacle: Reason = Reason.LATE  # why it is rejected if the deadline comes now


class Ledger:
    def __init__(self) -> None:
        self._seen = self._passed = self._unconfirmed = self._unseen_spans = 0
        self._unseen_mm = 0.0
        self._unseen_parts = self.empty_pockets = 0
        self.longest_defect_run = 0  # until the courier resets it
        self.defects_in_a_row = 0  # a reject for lack of proof neither adds to a run nor ends it
        self._rejected: Counter[str] = Counter()

    def open(self, box: Box, lanes: range) -> Tablet:
        self._seen += 1
        return Tablet(self._seen, box, lanes)

    def passed(self, tablet: Tablet) -> None:
        self._passed += 1
        self.defects_in_a_row = 0
        tablet.stage = Stage.PASSED
        log.debug("passed", **_particulars(tablet))

    def rejected(self, tablet: Tablet, reason: Reason) -> None:
        self._rejected[reason] += 1
        self.defects_in_a_row += reason.is_defect
        self.longest_defect_run = max(self.longest_defect_run, self.defects_in_a_row)
        tablet.stage = Stage.CLOSED
        log.info("rejected", reason=reason.value, **_particulars(tablet))

    def unconfirmed(self, tablet: Tablet) -> None:
        self._unconfirmed += 1
        tablet.stage = Stage.CLOSED
        log.warning("unconfirmed", **_particulars(tablet))

    def unseen(self, span: Span) -> None:
        self._unseen_spans += 1
        self._unseen_mm += span.length
        log.warning("unseen_belt", from_mm=round(span.start, 1), to_mm=round(span.end, 1))

    def unseen_parts(self, first: int, last: int) -> None:
        self._unseen_parts += last - first + 1
        log.warning("unseen_parts", first=first, last=last)

    def totals(self) -> dict[str, Any]:
        return {
            "seen": self._seen,
            "passed": self._passed,
            "rejected": dict(self._rejected),
            "unconfirmed": self._unconfirmed,
            "in_flight": self._seen - self._passed - self._rejected.total() - self._unconfirmed,
            "unseen_spans": self._unseen_spans,
            "unseen_mm": round(self._unseen_mm, 1),
            "unseen_parts": self._unseen_parts,
            "empty_pockets": self.empty_pockets,
        }


def _particulars(tablet: Tablet) -> dict[str, Any]:
    position_mm = tablet.position_mm and round(tablet.position_mm, 1)
    return {
        "tablet": tablet.number,
        "lane": tablet.lanes[0],
        **({"position_mm": position_mm} if tablet.part is None else {"part": tablet.part}),
        "score": tablet.score and round(tablet.score, 3),
    }
