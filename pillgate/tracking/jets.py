"""A jet blows wherever no window is open. This finds the proven empty belt over which it may rest.

It only proposes that belt. The draft proves it, as it does a tablet's.
"""

from collections.abc import Iterator

from pillgate.core.position import Span
from pillgate.core.verdicts import Reason
from pillgate.tracking.draft import Draft
from pillgate.tracking.stretch import BeltSeen
from pillgate.tracking.survey import BeltSurvey, Sight
from pillgate.tracking.timing import GateTiming
from pillgate.tracking.windows import SentWindow, SentWindows

KEPT_FOR_PASSES = 4  # of the PLC's windows in a lane
PATIENCE = 2 / 3  # of the belt that may go by before a window must leave
LONGEST_WAY = 2  # gate distances; what slides at half the belt's speed has arrived by then
LEAST_SHARE = 1 / 8  # of the gate's distance, so that empty belt never fills the PLC's memory


class Jets:
    """An object that slides meets the gate in another place, which may be belt that was proven empty.

    So once one has been seen, the PLC must drop its windows, and no jet rests until that object is gone.
    One may have slid before the start too, and still lie between the camera and the gate.
    """

    def __init__(self, timing: GateTiming) -> None:
        self._timing = timing
        self._doubted_mm = LONGEST_WAY * timing.distance_mm  # of travel still to come
        self._has_recalled = False
        self._position_mm: float | None = None

    def must_recall(self) -> bool:
        """Call it when an object has slid."""
        if not self._timing.jet_lanes:
            return False
        is_news = self._doubted_mm <= 0 or not self._has_recalled
        self._doubted_mm, self._has_recalled = LONGEST_WAY * self._timing.distance_mm, True
        return is_news

    def belt_at(self, position_mm: float, *, is_new_count: bool) -> None:
        if self._position_mm is not None and not is_new_count:
            self._doubted_mm -= position_mm - self._position_mm
        self._position_mm = position_mm

    def rest(self, draft: Draft) -> None:
        """Call it when the draft has its passes."""
        if self._timing.jet_lanes and self._doubted_mm <= 0 and (settled := draft.survey.settled):
            _rest_jets(draft, settled)

    def shows_sliding(self, seen: BeltSeen, survey: BeltSurvey, sight: Sight, sent: SentWindows) -> bool:
        if not self._timing.jet_lanes:
            return False
        if seen.has_strays or any(one.fault is Reason.BAD_SEAM for one in seen.detections):
            return True
        if not seen.detections or (shift_mm := survey.shifts_mm.get(sight)) is None:
            return False
        doubt_mm = 0 if sight.stretch is survey.stretch else self._timing.max_error_mm  # of the shift
        # Nothing but a jump or a fall puts a new object on belt for which a window has left.
        return any(
            window.opens_for
            and self._timing.admitted(window.opens_for, 0)
            .widened(-doubt_mm)
            .overlaps(one.place.span.shifted(shift_mm))
            for one in seen.detections
            for lane in one.place.lanes
            for window in sent.in_lane(lane)
        )


def _rest_jets(draft: Draft, settled: Span) -> None:
    timing = draft.survey.timing
    due_mm, gate_mm = settled.end - _patience_mm(timing), settled.end - timing.distance_mm
    for lane in range(timing.jet_lanes):
        windows = [window for window in draft.in_lane(lane) if window.opens_for]
        quiet = [window.opens_for for window in windows if window.opens_for]
        fronts = {one.part.place.span.start: one for one in draft.windows if one in windows and one.part}
        for run in _between(_walls(draft, lane, windows), settled):
            for gap in _between(quiet, run):
                leads_to = fronts.get(gap.end)
                is_due = gap.start < due_mm and draft.room(lane) > KEPT_FOR_PASSES
                if leads_to or (is_due and gap.end > gate_mm):
                    _rest_over(draft, lane, gap, run, leads_to, gate_mm)


def _patience_mm(timing: GateTiming) -> float:
    """Empty belt waits this long for a tablet whose pass can take it along. That spares the link."""
    slack_mm = timing.distance_mm - timing.opening_mm - timing.on_the_link_mm
    return max(PATIENCE * slack_mm, LEAST_SHARE * timing.distance_mm + timing.closing_mm)


def _walls(draft: Draft, lane: int, windows: list[SentWindow]) -> list[Span]:
    """All in this lane that the jet must still blow on."""
    passed = {window.part for window in windows}
    objects = draft.survey.objects(lane)
    return [span for part, span in objects if not (part and part.is_proven and part in passed)]


def _between(spans: list[Span], within: Span) -> Iterator[Span]:
    start = within.start
    for span in sorted(spans, key=lambda span: span.start):
        if start < min(span.start, within.end):
            yield Span(start, min(span.start, within.end))
        start = max(start, span.end)
    if start < within.end:
        yield Span(start, within.end)


def _rest_over(
    draft: Draft, lane: int, gap: Span, run: Span, leads_to: SentWindow | None, gate_mm: float
) -> None:
    """`run` is the belt between two walls that holds the gap. The belt before `gate_mm` is past the gate."""
    survey, timing = draft.survey, draft.survey.timing
    # It overlaps the windows on either side, so that no puff comes between them.
    earliest = max(gap.start - timing.closing_mm, gate_mm)
    wanted = Span(earliest, gap.end if leads_to else gap.end + timing.closing_mm)
    if not (placed := survey.place(wanted)):
        return
    late_s = draft.time + timing.exchange_s - survey.last_moment_for(survey.window(wanted, placed))
    clear = timing.admitting_only(run, placed.error_mm)
    start = max(wanted.start + max(0, late_s) * timing.max_speed_mm_s, clear.start)
    span = Span(start, min(wanted.end, clear.end))
    gained_mm = min(span.end, gap.end) - max(span.start, gap.start)
    if gained_mm > 0 and (leads_to or gained_mm >= min(gap.length, timing.closing_mm)):
        draft.add_empty(lane, span, placed, leads_to)
