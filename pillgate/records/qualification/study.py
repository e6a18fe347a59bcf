"""The figures of the performance study.

Repeats of one tablet are not independent: a faint defect that is missed once is likely to be missed again.
So every share is a mean over tablets, and every bound counts a tablet once, however often it was fed.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Any

from pillgate.records.qualification.evidence import Inspection, Qualification
from pillgate.records.qualification.plan import GOOD, Tray

CONFIDENCE = 0.95  # one-sided
ACCEPT_ZONE, REJECT_ZONE = 0.3, 0.7  # Knapp's, of the share of runs that reject a tablet


def upper_bound(failures: float, count: int) -> float:
    """Clopper and Pearson's, on the real rate. Part of a failure counts as a whole one."""
    failed = math.ceil(round(failures, 9))
    if failed >= count:
        return 1.0
    ways = [math.log(math.comb(count, some)) for some in range(failed + 1)]
    low, high = 0.0, 1.0
    for _ in range(40):
        rate = (low + high) / 2
        chance_of_so_few = sum(
            math.exp(log_ways + some * math.log(rate) + (count - some) * math.log1p(-rate))
            for some, log_ways in enumerate(ways)
        )
        low, high = (rate, high) if chance_of_so_few > 1 - CONFIDENCE else (low, rate)
    return high


@dataclass(frozen=True)
class StudiedTablet:
    label: str
    kind: str
    inspections: list[Inspection]  # one for each run so far

    def count(self, result: str) -> int:
        return sum(one.result == result for one in self.inspections)

    @property
    def judged(self) -> int:
        return len(self.inspections) - self.count("unjudged")

    @property
    def wrong_share(self) -> float:
        """A tablet that never got a verdict has shown nothing, and counts against the station."""
        return self.count("rejected" if self.kind == GOOD else "accepted") / self.judged if self.judged else 1

    @property
    def is_repeatable(self) -> bool:
        return self.judged > 1 and self.count("rejected") in (0, self.judged)

    @property
    def zone(self) -> str:
        if not self.judged:
            return "unjudged"
        share = self.count("rejected") / self.judged
        return "reject" if share >= REJECT_ZONE else "accept" if share < ACCEPT_ZONE else "grey"


def studied_tablets(qualification: Qualification) -> list[StudiedTablet]:
    """Those that have been fed."""
    tablets = []
    for tray in Tray:
        runs = [feed.inspections for feed in qualification.feeds if feed.tray is tray and not feed.void]
        for (label, kind), *inspections in zip(qualification.plan.on_tray(tray), *runs, strict=True):
            tablets += [StudiedTablet(label, kind, inspections)] if inspections else []
    return tablets


def _rates(tablets: Sequence[StudiedTablet], *, of_errors: bool) -> dict[str, Any]:
    """`share` is of wrong verdicts or of right ones, and `bound` lies on its worse side."""
    wrong = sum(one.wrong_share for one in tablets)
    share, bound = wrong / len(tablets), upper_bound(wrong, len(tablets))
    return {
        "tablets": len(tablets),
        "ever_wrong": sum(one.wrong_share > 0 for one in tablets),
        **{
            result: sum(one.count(result) for one in tablets)
            for result in ("rejected", "accepted", "unjudged")
        },
        "share": round(share if of_errors else 1 - share, 9),
        "bound": round(bound if of_errors else 1 - bound, 9),
    }


def _spread(tablets: Sequence[StudiedTablet], measure: str) -> float | None:
    """The standard deviation between the runs of one tablet, pooled."""
    series = [[getattr(one, measure) for one in tablet.inspections] for tablet in tablets]
    known = [[value for value in values if value is not None] for values in series]
    variances = [variance(values) for values in known if len(values) > 1]
    return round(math.sqrt(fmean(variances)), 4) if variances else None


def study_figures(qualification: Qualification) -> dict[str, Any] | None:
    """None until a whole run has been fed."""
    tablets = studied_tablets(qualification)
    good, defective = (
        [one for one in tablets if one.kind == GOOD],
        [one for one in tablets if one.kind != GOOD],
    )
    if not good:
        return None
    detection, unsteady = _rates(defective, of_errors=False), sum(not one.is_repeatable for one in tablets)
    inspections = sum(len(one.inspections) for one in tablets)
    return {
        "runs": len(good[0].inspections),
        "confidence": CONFIDENCE,
        "detection": detection,
        "detection_by_kind": {
            kind: _rates([one for one in defective if one.kind == kind], of_errors=False)
            for kind in sorted({one.kind for one in defective})
        },
        "detection_with_void_feeds": _with_void_feeds(qualification, detection),
        "false_rejects": _rates(good, of_errors=True),
        "repeatability": {
            "tablets": len(tablets),
            "repeatable": len(tablets) - unsteady,
            "share": round(1 - unsteady / len(tablets), 9),
            "bound": round(1 - upper_bound(unsteady, len(tablets)), 9),
            **{f"{measure}_sd": _spread(good, measure) for measure in ("score", "length_mm", "width_mm")},
        },
        "zones": {
            "defective": Counter(one.zone for one in defective),
            "good": Counter(one.zone for one in good),
        },
        "unjudged_share": round(1 - sum(one.judged for one in tablets) / inspections, 9),
        "tablets": [
            {
                "tablet": one.label,
                "kind": one.kind,
                "zone": one.zone,
                "wrong_share": round(one.wrong_share, 4),
            }
            | {"inspections": [each._asdict() for each in one.inspections]}
            for one in tablets
        ],
    }


def _with_void_feeds(qualification: Qualification, detection: dict[str, Any]) -> float | None:
    """Spoiling a feed must not hide its misses. Only its surplus objects can have been good tablets."""
    size = detection["tablets"]
    void = [feed for feed in qualification.feeds if feed.void and feed.tray is Tray.DEFECTIVE]
    missed = sum(max(0, feed.accepted - max(0, feed.seen - size)) for feed in void)
    if not missed:
        return None
    return round(float(detection["rejected"] / (detection["rejected"] + detection["accepted"] + missed)), 9)
