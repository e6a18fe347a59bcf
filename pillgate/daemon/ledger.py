"""Every tablet, counted once: seen = passed + rejected + unconfirmed + those still on their way."""

import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from pillgate.acquisition.blobs import Box
from pillgate.core.clock import now
from pillgate.core.position import Span
from pillgate.core.time import LONG_AGO, HostTime
from pillgate.core.verdicts import Reason
from pillgate.daemon.ipc.messages import Detection
from pillgate.daemon.logs import log
from pillgate.daemon.yield_watch import YieldWatch
from pillgate.records.batches import count_key
from pillgate.records.entries import Entry, Event, Judged, Row, Setup

RECENT_S = 10.0
MOST_RECENT = 2000
# Their pictures say nothing, and they come in floods.
UNPICTURED = (
    Reason.LATE,
    Reason.NOT_READY,
    Reason.STOPPED,
    Reason.NO_BATCH,
    Reason.CHANGEOVER,
    Reason.CAPTURE,
    Reason.CALIBRATION,
    Reason.SORTING_TEST,
)


class PartState(Enum):
    QUEUED = auto()
    SCORING = auto()
    DOUBTFUL = auto()  # waiting for stage 2
    VERIFYING = auto()
    SCORED = auto()  # good, and waiting for proof of the belt around it
    SENT = auto()
    PASSED = auto()  # the PLC holds its pass
    CLOSED = auto()  # rejected or unconfirmed, or passed so that the PLC may have dropped it


@dataclass(eq=False)
class Part:
    number: int
    box: Box
    lanes: range
    exposed: HostTime
    image_id: int
    stage: PartState = PartState.QUEUED
    score: float | None = None
    stage1_score: float | None = None
    verifier_score: float | None = None
    position_mm: float | None = None
    part: int | None = None  # on an indexed machine
    deadline: HostTime = LONG_AGO
    sent: HostTime | None = None  # its pass
    obstacle: Reason = Reason.LATE  # why it is rejected if the deadline comes now


class Ledger:
    """It tells both the log and the records, and outlives a change of recipe."""

    def __init__(
        self,
        post: Callable[[Entry], None] = lambda _: None,
        foresee: Callable[[Judged], None] = lambda _: None,
    ) -> None:
        self._post, self._foresee = post, foresee
        self._seen = self._passed = self._unconfirmed = self._unseen_spans = self._unseen_parts = 0
        self._unseen_mm = 0.0
        self._rejected: Counter[str] = Counter()
        self.empty_pockets = self.doubtful = 0
        self.longest_defect_run = 0  # until the PLC client resets it
        self.defects_in_a_row = 0  # a tablet that was never scored neither adds to a run nor ends it
        self.is_passing = False  # otherwise good tablets may go unscored, and stray defects would add up
        self.yield_watch = YieldWatch()
        self.batch_counts: Counter[str] = Counter()
        # When each verdict fell, and for a pass the time that it took and the time that it had.
        self._recent: deque[tuple[HostTime, float | None, float]] = deque(maxlen=MOST_RECENT)

        self.setup = Setup("", "", "", 0.0)
        self.pass_sample = 0  # the pictures of one pass in so many are kept
        self.held: Reason | None = None  # why nothing passes, though no alarm need stand
        self.challenge: int | None = None
        self.note_good_score: Callable[[float], None] = lambda _: None

    def open(self, detection: Detection, lanes: range, exposed: HostTime) -> Part:
        self._seen += 1
        image_id = detection.picture if isinstance(detection.crop, Reason) else detection.crop
        return Part(self._seen, detection.box, lanes, exposed, image_id)

    def sending(self, tablet: Part, time: HostTime) -> None:
        """Call it before the pass leaves: if the daemon then dies, the tablet still gets a row."""
        tablet.sent = time
        self._foresee(Judged(self._row(tablet, "unconfirmed", Reason.GOOD), self.setup, 0, tablet.number))

    def passed(self, tablet: Part) -> None:
        self._passed += 1
        tablet.stage = PartState.PASSED
        is_sample = self.pass_sample and self._passed % self.pass_sample == 0
        row = self._record(tablet, "pass", Reason.GOOD, bool(is_sample) or tablet.verifier_score is not None)
        log.debug("passed", **_particulars(tablet, row))

    def rejected(self, tablet: Part, reason: Reason) -> None:
        if reason is Reason.NOT_READY:
            reason = self.held or reason
        self._rejected[reason] += 1
        self.defects_in_a_row += reason.is_defect and self.is_passing
        self.longest_defect_run = max(self.longest_defect_run, self.defects_in_a_row)
        tablet.stage = PartState.CLOSED
        row = self._record(tablet, "reject", reason, reason not in UNPICTURED)
        log.info("rejected", reason=reason.value, **_particulars(tablet, row))

    def unconfirmed(self, tablet: Part) -> None:
        self._unconfirmed += 1
        tablet.stage = PartState.CLOSED
        log.warning(
            "unconfirmed", **_particulars(tablet, self._record(tablet, "unconfirmed", Reason.GOOD, True))
        )

    def _row(self, tablet: Part, verdict: str, reason: Reason) -> Row:
        return Row(
            time=round(time.time() - (now() - tablet.exposed), 3),
            lane=tablet.lanes[0],
            position_mm=_rounded(tablet.position_mm, 1),
            part=tablet.part,
            score=_rounded(tablet.score, 6),
            stage1_score=_rounded(tablet.stage1_score, 6),
            verifier_score=_rounded(tablet.verifier_score, 6),
            verdict=verdict,
            reason=reason.value,
            latency_ms=_rounded(1000 * ((tablet.sent or now()) - tablet.exposed), 1),
            challenge=self.challenge,
        )

    def _record(self, tablet: Part, verdict: str, reason: Reason, keeps_pictures: bool) -> Row:
        row = self._row(tablet, verdict, reason)
        if tablet.stage1_score and tablet.score and tablet.score <= 1 and not self.challenge:
            self.defects_in_a_row = 0
            self.note_good_score(tablet.stage1_score)
        self._post(Judged(row, self.setup, tablet.image_id * keeps_pictures, tablet.number))
        self.batch_counts[count_key(verdict, reason.value, self.challenge)] += 1
        if self.is_passing and not self.held:
            self.yield_watch.note_tablet(count_key(verdict, reason.value, None))
        took = tablet.sent - tablet.exposed if tablet.sent and verdict == "pass" else None
        self._recent.append((now(), took, tablet.deadline - tablet.exposed))
        return row

    def unseen(self, span: Span) -> None:
        self._unseen_spans += 1
        self._unseen_mm += span.length
        self._note_unseen()
        self.note("warning", "unseen_belt", from_mm=round(span.start, 1), to_mm=round(span.end, 1))

    def unseen_parts(self, first: int, last: int) -> None:
        self._unseen_parts += last - first + 1
        self._note_unseen()
        self.note("warning", "unseen_parts", first=first, last=last)

    def _note_unseen(self) -> None:
        if self.is_passing and not self.held:
            self.yield_watch.note_unseen(now())

    def note(self, level: str, kind: str, **detail: Any) -> None:
        getattr(log, level)(kind, **detail)
        self._post(Event(time.time(), kind, {key: value for key, value in detail.items() if key != "advice"}))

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
            "doubtful": self.doubtful,
            "empty_pockets": self.empty_pockets,
        }

    def recent(self, time: HostTime) -> dict[str, Any]:
        recent = self._recent
        while recent and time - recent[0][0] > RECENT_S:
            recent.popleft()
        latencies = sorted(took for _, took, _ in recent if took is not None)
        budgets = sorted(had for _, took, had in recent if took is not None)
        return {
            "rate_per_s": round(len(recent) / max(1, time - recent[0][0]), 1) if recent else 0.0,
            "latency_ms": {
                name: round(1000 * values[int(share * len(values))], 1) if values else None
                for name, values, share in (
                    ("p50", latencies, 0.5),
                    ("p99", latencies, 0.99),
                    ("budget", budgets, 0.5),
                )
            },
        }


def _rounded(value: float | None, digits: int) -> float | None:
    """As SQLite will give it back, which a hash depends on: a float, and never -0.0."""
    return None if value is None else round(float(value), digits) + 0.0


def _particulars(tablet: Part, row: Row) -> dict[str, Any]:
    place = {"position_mm": row.position_mm} if row.part is None else {"part": row.part}
    return {"tablet": tablet.number, "lane": row.lane, **place, "score": _rounded(row.score, 3)}
