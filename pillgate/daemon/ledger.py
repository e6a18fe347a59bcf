"""Every part, counted once: seen = passed + rejected + unconfirmed + those still on their way."""

from collections import Counter, deque
from dataclasses import replace
from typing import Any

from pillgate.core.time import HostTime
from pillgate.core.verdicts import Reason
from pillgate.daemon.ipc.recorder_client import RecorderClient
from pillgate.daemon.ipc.supervisor import Host
from pillgate.daemon.logs import log
from pillgate.records.batches import count_key
from pillgate.records.entries import Change, Event, Judged, Remembered, Row, Setup, ViewRow, worst_first
from pillgate.tracking.part import (
    Admitted,
    EmptyPockets,
    Moved,
    Outcome,
    Part,
    PartState,
    UnseenBelt,
    UnseenCycles,
    View,
)

RECENT_S = 10.0
MOST_RECENT = 2000
VERDICTS = {PartState.PASSED: "pass", PartState.REJECTED: "reject", PartState.UNCONFIRMED: "unconfirmed"}
# Their pictures say nothing, and they come in floods.
UNPICTURED = (
    *(Reason.LATE, Reason.NOT_READY, Reason.STOPPED, Reason.NO_BATCH),
    *(Reason.CHANGEOVER, Reason.CAPTURE, Reason.CALIBRATION, Reason.SORTING_TEST),
)


class Ledger:
    """It counts what the trackers decide, and tells the log and the records. It decides nothing itself."""

    def __init__(self, host: Host, recorder: RecorderClient, batch_counts: dict[str, int]) -> None:
        self._host, self._recorder = host, recorder
        self.batch_counts = Counter(batch_counts)
        self._counts: Counter[str] = Counter()
        self._rejected: Counter[str] = Counter()
        self._unseen_mm = 0.0
        self._numbers: dict[Part, int] = {}  # of those on their way
        # When each verdict fell, and for a pass the time that it took and the time that it had.
        self._recent: deque[tuple[HostTime, tuple[float, float] | None]] = deque(maxlen=MOST_RECENT)

    def book(self, outcome: Outcome, setup: Setup, challenge: int | None, pass_sample: int) -> None:
        """The pictures of one pass in `pass_sample` are kept."""
        match outcome:
            case Moved(part, PartState.INSPECTING):
                self._counts["seen"] += 1
                self._numbers[part] = self._counts["seen"]
            case Moved(part, PartState.SENT):  # if the daemon now dies, the part still gets a row
                self._recorder.journal.foresee(self._judged(part, "unconfirmed", setup, challenge))
            case Admitted(part):
                judged = self._judged(part, "reject", setup, challenge)
                self._recorder.journal.foresee(
                    replace(judged, row=judged.row._replace(reason=Reason.NEIGHBOUR.value))
                )
            case Moved(part, state) if state in VERDICTS:
                self._decided(part, self._judged(part, VERDICTS[state], setup, challenge), pass_sample)
            case UnseenBelt(span):
                self._counts["unseen_spans"] += 1
                self._unseen_mm += span.length
                self.note("warning", "unseen_belt", from_mm=round(span.start, 1), to_mm=round(span.end, 1))
            case UnseenCycles(first, last):
                self._counts["unseen_parts"] += last - first + 1
                self.note("warning", "unseen_parts", first=first, last=last)
            case EmptyPockets(count):
                self._counts["empty_pockets"] += count

    def _decided(self, part: Part, judged: Judged, pass_sample: int) -> None:
        row, timing = judged.row, None
        del self._numbers[part]
        place = {"position_mm": row.position_mm} if row.part is None else {"part": row.part}
        particulars = {"tablet": judged.tablet, "lane": row.lane, **place, "score": _rounded(row.score, 3)}
        if row.verdict == "reject":
            self._rejected[row.reason] += 1
            keeps_pictures = part.reason not in UNPICTURED
            log.info("rejected", reason=row.reason, **particulars)
        elif row.verdict == "pass":
            self._counts["passed"] += 1
            is_sample = pass_sample > 0 and self._counts["passed"] % pass_sample == 0
            keeps_pictures = is_sample or row.was_close_call
            timing = (row.latency_ms or 0, 1000 * (part.deadline - part.exposed))
            log.debug("passed", **particulars)
        else:
            self._counts["unconfirmed"] += 1
            keeps_pictures = True
            log.warning("unconfirmed", **particulars)
        self._counts["doubtful"] += any(view.scores and view.scores.doubtful for view in part.views)
        self.batch_counts[count_key(row.verdict, row.reason, row.challenge)] += 1
        self._recent.append((self._host.now(), timing))
        image_ids = tuple(view.image_id or 0 for view in part.views) if keeps_pictures else ()
        self._recorder.post(replace(judged, image_ids=image_ids))

    def _judged(self, part: Part, verdict: str, setup: Setup, challenge: int | None) -> Judged:
        time, views = self._host.now(), tuple(map(_view_row, part.views))
        worst, *_ = worst_first(part.reason.value, views)
        row = Row(
            time=round(self._host.wall_time() - (time - part.exposed), 3),
            lane=part.lane,
            position_mm=_rounded(part.position_mm, 1),
            part=part.cycle,
            score=_rounded(part.score, 6),
            stage1_score=worst.stage1_score,
            verifier_score=worst.stage2_score,
            verdict=verdict,
            reason=part.reason.value,
            latency_ms=_rounded(1000 * ((part.sent or time) - part.exposed), 1),
            challenge=challenge,
        )
        return Judged(row, setup, tablet=self._numbers[part], views=views)

    def note(self, level: str, kind: str, **detail: Any) -> None:
        getattr(log, level)(kind, **detail)
        self.event(kind, {key: value for key, value in detail.items() if key != "advice"})

    def event(self, kind: str, detail: dict[str, Any]) -> None:
        self._recorder.post(Event(self._host.wall_time(), kind, detail))

    def remember(self, values: dict[str, Any]) -> None:
        self._recorder.post(Remembered(self._host.wall_time(), values))

    def audit(
        self, who: str, action: str, old: Any = None, new: Any = None, why: str = "", **remember: Any
    ) -> None:
        log.info(action, who=who, why=why)
        self._recorder.post(Change(self._host.wall_time(), who, action, old, new, why, remember))

    def totals(self) -> dict[str, Any]:
        counts = self._counts
        return {
            "seen": counts["seen"],
            "passed": counts["passed"],
            "rejected": dict(self._rejected),
            "unconfirmed": counts["unconfirmed"],
            "in_flight": len(self._numbers),
            "unseen_mm": round(self._unseen_mm, 1),
            **{key: counts[key] for key in ("unseen_spans", "unseen_parts", "doubtful", "empty_pockets")},
        }

    def recent(self) -> dict[str, Any]:
        time, recent = self._host.now(), self._recent
        while recent and time - recent[0][0] > RECENT_S:
            recent.popleft()
        latencies = sorted(timing[0] for _, timing in recent if timing)
        budgets = sorted(timing[1] for _, timing in recent if timing)
        return {
            "rate_per_s": round(len(recent) / max(1, time - recent[0][0]), 1) if recent else 0.0,
            "latency_ms": {
                "p50": _at(latencies, 0.5),
                "p99": _at(latencies, 0.99),
                "budget": _at(budgets, 0.5),
            },
        }


def _view_row(view: View) -> ViewRow:
    scores, measured = view.scores, view.measurement
    reason = view.fault or (measured.fault if measured else None)
    stage1 = stage2 = None
    if scores:
        reason = reason or (Reason.UNVERIFIED if scores.needs_stage2 else scores.reason)
        stage1, stage2 = _rounded(scores.stage1, 6), _rounded(scores.stage2, 6)
    figures = (measured.length_mm, measured.width_mm, measured.colour_delta_e) if measured else (None,) * 3
    return ViewRow(view.camera, reason.value if reason else None, stage1, stage2, *figures)


def _at(ordered: list[float], share: float) -> float | None:
    return round(ordered[int(share * len(ordered))], 1) if ordered else None


def _rounded(value: float | None, digits: int) -> float | None:
    """As SQLite will give it back, which a hash depends on: a float, and never -0.0."""
    return None if value is None else round(float(value), digits) + 0.0
