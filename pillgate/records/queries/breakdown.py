"""A batch's rejects by lane, reason, kind and camera, and a warning for a lane or kind that stands out."""

import math
import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from pydantic import StrictStr

from pillgate.core.verdicts import Reason
from pillgate.records import audit
from pillgate.records.batches import DEFECT_REASONS, IS_DEFECTIVE, Batch
from pillgate.records.database import Whole, check_cell
from pillgate.records.report.station import station_of

RECENT = 5000  # tablets; a fault that has just begun would be lost in a long batch's totals
TIMES_AS_OFTEN = 1.5  # a smaller difference is real in any batch that is long enough, and nothing to act on
CHANCE = 0.001  # of a false warning from one look, shared among all the comparisons
# The other reasons, such as lateness and holds, befall all lanes at once.
FEEDING_REASONS = Reason.TOUCHING.value, Reason.CUT_OFF.value, Reason.ACROSS_LANES.value
UNMATCHED_REASONS = Reason.MISSING_VIEW.value, Reason.EXTRA_VIEW.value, Reason.AMBIGUOUS_VIEW.value
_COUNTS = tuple[
    list[tuple[Whole, int]], list[tuple[Whole, StrictStr, int]], list[tuple[StrictStr, StrictStr, int]]
]


@dataclass
class LaneRejects:
    lane: int
    seen: int = 0
    rejected: int = 0
    defective: int = 0
    badly_fed: int = 0  # touching, cut off or across lanes
    unmatched: int = 0  # the cameras' views of it were too few, too many or in doubt


@dataclass
class CameraRejects:
    camera: str
    defective: int = 0  # in its view
    decided: int = 0  # those of them whose worst view it had, so that each tablet counts once
    missed: int = 0  # tablets of which only other cameras gave a view


@dataclass(frozen=True)
class StandOut:
    lane: int | None
    kind: str | None
    message: str


@dataclass
class Breakdown:
    """The tablets of a challenge are left out."""

    batch: str
    seen: int
    lanes: list[LaneRejects]
    reasons: dict[str, int]  # the most common first
    kinds: dict[str, int]  # of the defective tablets; likewise
    cameras: list[CameraRejects] = field(default_factory=list)  # none on a station with one
    warnings: list[StandOut] = field(default_factory=list)


def breakdown(database: sqlite3.Connection, name: str | None = None) -> Breakdown:
    """Of the named batch, or the latest."""
    batch = audit.stored_batch(database, name)
    first, last = batch.ids
    whole = _counted(database, batch.name, first, last)
    recent = _counted(database, batch.name, last - RECENT + 1, last) if batch.tablets > RECENT else None
    whole.warnings = stand_outs(whole, recent)
    whole.cameras = _by_camera(database, batch, whole.reasons.get(Reason.MISSING_VIEW, 0))
    return whole


def _by_camera(database: sqlite3.Connection, batch: Batch, missing: int) -> list[CameraRejects]:
    """`missing` counts the tablets that lack a view."""
    names = station_of(database, batch).camera_names
    cameras = [CameraRejects(name, missed=missing) for name in names]
    is_found = f"{IS_DEFECTIVE} AND views.reason IN {DEFECT_REASONS}"
    query = (
        f"SELECT camera, sum({is_found}), sum({is_found} AND rank = 1), sum(tablets.reason = :missing) "
        "FROM tablets CROSS JOIN views ON tablet = id WHERE id BETWEEN :first AND :last "
        f"AND challenge IS NULL AND ({IS_DEFECTIVE} OR tablets.reason = :missing) GROUP BY 1"
    )
    values = {"missing": Reason.MISSING_VIEW.value, "first": batch.ids[0], "last": batch.ids[1]}
    for number, defective, decided, seen in database.execute(query, values) if names else ():
        if number in range(len(names)):
            cameras[number] = CameraRejects(names[number], defective or 0, decided or 0, missing - seen)
    return cameras


def _counted(database: sqlite3.Connection, name: str, first: int, last: int) -> Breakdown:
    """Sorting takes the time, so each query sorts as few rows and columns as it can."""
    within = f"id BETWEEN {first} AND {last} AND challenge IS NULL"
    others, rejects, named = (
        database.execute(query).fetchall()
        for query in (
            f"SELECT lane, count(*) FROM tablets WHERE verdict != 'reject' AND {within} GROUP BY 1",
            f"SELECT lane, reason, count(*) FROM tablets WHERE verdict = 'reject' AND {within} GROUP BY 1, 2",
            "SELECT kind, reason, count(*) FROM defects CROSS JOIN tablets ON id = tablet "
            f"WHERE tablet BETWEEN {first} AND {last} AND rank = 1 AND kind NOT NULL "
            f"AND {IS_DEFECTIVE} AND challenge IS NULL GROUP BY 1, 2",
        )
    )
    check_cell((others, rejects, named), _COUNTS, f"A tablet of batch {name}")

    lanes = {lane: LaneRejects(lane, seen) for lane, seen in others}
    reasons, kinds = Counter[str](), Counter[str]()
    for number, reason, count in rejects:
        lane = lanes.setdefault(number, LaneRejects(number))
        lane.seen += count
        lane.rejected += count
        reasons[reason] += count
        if reason in DEFECT_REASONS:
            lane.defective += count
            kinds[reason] += count
        elif reason in FEEDING_REASONS:
            lane.badly_fed += count
        elif reason in UNMATCHED_REASONS:
            lane.unmatched += count
    for kind, reason, count in named:  # the reason stands in only where no defect was named
        kinds[reason] -= count
        kinds[kind] += count
    seen = sum(lane.seen for lane in lanes.values())
    by_lane = [lanes[number] for number in sorted(lanes)]
    return Breakdown(name, seen, by_lane, dict(reasons.most_common()), dict((+kinds).most_common()))


def kind_in_words(kind: str) -> str:
    """A tablet with no named defect goes by its reason."""
    if kind == Reason.DEFECT:
        return "not named"
    return kind.replace("_", " ") if kind in DEFECT_REASONS else kind


def stand_outs(whole: Breakdown, recent: Breakdown | None) -> list[StandOut]:
    """`recent` is the end of `whole`. A lane or a kind gets one warning, the most recent that applies."""
    candidates = [*_lanes(whole, "in this batch"), *_leading_kind(whole)]
    if recent:
        candidates += [*_lanes(recent, f"in the last {recent.seen:,} tablets"), *_rising_kinds(whole, recent)]
    found = {
        (one.lane, one.kind, cause): one
        for chance, cause, one in candidates
        if chance < CHANCE / len(candidates)
    }
    return list(found.values())


Comparison = tuple[float, str, StandOut]  # with the chance of seeing this much with no cause, and that cause


def _lanes(counts: Breakdown, when: str) -> Iterator[Comparison]:
    # Tablets that touch are rejected in pairs, so those counts hold half as many independent events.
    for key, together, words, cure in (
        ("defective", 1, "defective", "Check its chute, and the light and the belt in that lane."),
        ("badly_fed", 2, "touching or out of place", "Check its feeder and guide rails."),
        ("unmatched", 2, "not matched between the cameras", "Check whether they roll or slide there."),
    ):
        total = sum(getattr(lane, key) for lane in counts.lanes)
        for lane in counts.lanes:
            own, others = getattr(lane, key), counts.seen - lane.seen
            if others and total:
                chance = chance_of_excess(own // together, lane.seen, (total - own) // together, others)
                message = (
                    f"Lane {lane.lane} stands out {when}: {own / lane.seen:.1%} of its tablets were {words}, "
                    f"against {(total - own) / others:.1%} in the other lanes. {cure}"
                )
                yield chance, key, StandOut(lane.lane, None, message)


def _leading_kind(counts: Breakdown) -> Iterator[Comparison]:
    """`defect` only says that no kind was named."""
    total = sum(counts.kinds.values())
    for kind, own in counts.kinds.items():
        if kind != Reason.DEFECT:
            message = (
                f'The kind "{kind_in_words(kind)}" stands out in this batch: {own:,} of the {total:,} '
                "defective tablets have it. Look at those rejects for one cause."
            )
            yield chance_of_excess(own, 1, total - own, 1), "", StandOut(None, kind, message)


def _rising_kinds(whole: Breakdown, recent: Breakdown) -> Iterator[Comparison]:
    earlier = whole.seen - recent.seen
    for kind, own in recent.kinds.items() if earlier else ():
        before = whole.kinds[kind] - own
        message = (
            f'The kind "{kind_in_words(kind)}" is rising: {own / recent.seen:.1%} of the last '
            f"{recent.seen:,} tablets have it, against {before / earlier:.1%} before. "
            "Look at the latest rejects for what changed."
        )
        yield chance_of_excess(own, recent.seen, before, earlier), "", StandOut(None, kind, message)


def chance_of_excess(own: int, own_tablets: int, others: int, other_tablets: int) -> float:
    """The p-value for "this group's rate is at most TIMES_AS_OFTEN the others' rate".

    It is the exact conditional test of two Poisson rates: given their sum, `own` is binomial.
    Counts of tablets vary less than Poisson counts, so it errs towards silence.
    """
    total = own + others
    share = TIMES_AS_OFTEN * own_tablets / (TIMES_AS_OFTEN * own_tablets + other_tablets)
    if own <= share * total:
        return 1.0
    ways = math.lgamma(total + 1) - math.lgamma(own + 1) - math.lgamma(others + 1)
    term = math.exp(ways + own * math.log(share) + others * math.log1p(-share))
    chance = 0.0
    for count in range(own, total + 1):  # beyond the mean, each term is smaller than the last
        chance += term
        term *= (total - count) / (count + 1) * share / (1 - share)
        if term <= chance * 1e-12:
            break
    return chance
