"""The reject browser: rejected and doubtful tablets, with their measurements, defects and pictures."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from pillgate.core.errors import BadInput
from pillgate.core.verdicts import Reason
from pillgate.records import audit
from pillgate.records.batches import batches, check_tablet_ids
from pillgate.records.database import RecordsSnapshot
from pillgate.records.entries import CLOSE_CALL
from pillgate.records.pictures import LAST_NUMBER
from pillgate.records.queries.views import CameraIndex, ViewRecord, row_of, view_records
from pillgate.records.times import iso

MOST_COUNTED = 10_000
LONGEST_PAGE = 1000


def of_worst_defect(column: str) -> str:
    """In SQL, for a row of `tablets`."""
    return f"(SELECT {column} FROM defects WHERE tablet = tablets.id ORDER BY rank)"


KIND = f"coalesce({of_worst_defect('kind')}, reason)"  # if no defect was named, the reason stands in
_HAS_KIND = (
    "(id IN (SELECT tablet FROM defects WHERE tablet BETWEEN :first AND :last AND kind = :kind) "
    f"OR reason = :kind AND {KIND} = :kind)"
)
_HAD_DOUBT = f"(verifier_score IS NOT NULL AND (verdict = 'reject' OR stage1_score > {CLOSE_CALL}))"
_IS_DOUBTFUL = f"({_HAD_DOUBT} OR reason = '{Reason.UNVERIFIED}')"


class Shown(StrEnum):
    BOTH = "both"
    REJECTS = "rejects"
    DOUBTFUL = "doubtful"  # rejected within the doubt band, or a close call


class RejectOrder(StrEnum):
    NEWEST = "newest"
    LOWEST_SCORE = "lowest-score"  # these two leave out what has no score
    HIGHEST_SCORE = "highest-score"


_SHOWN = {
    Shown.BOTH: f"(verdict = 'reject' OR {_HAD_DOUBT})",
    Shown.REJECTS: "verdict = 'reject'",
    Shown.DOUBTFUL: _IS_DOUBTFUL,
}
# How each sorts, and what follows a tablet. Tablets with the same score are told apart by id.
_ORDERS = {
    RejectOrder.NEWEST: ("id DESC", "id < :after"),
    RejectOrder.LOWEST_SCORE: (
        "score, id",
        "(score, id) > (SELECT score, id FROM tablets WHERE id = :after)",
    ),
    RejectOrder.HIGHEST_SCORE: (
        "score DESC, id DESC",
        "(score, id) < (SELECT score, id FROM tablets WHERE id = :after)",
    ),
}


@dataclass(frozen=True)
class RejectFilter:
    """What is None matches all."""

    batch: str | None = None
    shown: Shown = Shown.BOTH
    lane: int | None = None
    reason: str | None = None
    kind: str | None = None  # of any of its defects
    camera: str | None = None  # the name of one that found a fault, had a doubt, or missed the tablet
    since: float | None = None
    until: float | None = None
    min_score: float | None = None
    max_score: float | None = None

    def __post_init__(self) -> None:
        if self.reason is not None and self.reason not in list(Reason):
            raise BadInput(f"There is no reason {self.reason!r}. Choose from: {', '.join(Reason)}.")
        if self.kind is not None and not self.kind.isprintable():
            raise BadInput(f"There is no kind of defect {self.kind!r}. See `pillgate batch rejects`.")
        if self.lane is not None and not 0 <= self.lane < LAST_NUMBER:
            raise BadInput(f"There is no lane {self.lane}. Lanes are numbered from 0.")
        for what, low, high in (("time", self.since, self.until), ("score", self.min_score, self.max_score)):
            ends = [end for end in (low, high) if end is not None]
            if not all(map(math.isfinite, ends)) or ends != sorted(ends):
                raise BadInput(f"No {what} lies in that range. Give finite ends, and the lower one first.")


@dataclass(frozen=True)
class TabletRecord:
    tablet: int
    batch: str
    time: str
    lane: int
    verdict: str
    reason: str
    is_doubtful: bool
    challenge: int | None
    score: float | None
    stage1_score: float | None
    verifier_score: float | None
    recipe: str
    calibration: str
    views: list[ViewRecord]  # the one that decided it comes first
    missed_by: list[str]  # the cameras that gave no view of it
    defects: list[dict[str, Any]]  # of all its views, worst first
    camera: str  # this and the rest are of the view that decided it
    mm_per_px: float
    length_mm: float | None
    width_mm: float | None
    colour_delta_e: float | None
    picture: str | None
    outlined: str | None


@dataclass(frozen=True)
class RejectPage:
    tablets: list[TabletRecord]
    matching: int  # from this page on, counted up to MOST_COUNTED
    next: int | None  # give it as `after` for the next page


def find_rejects(
    database: RecordsSnapshot,
    wanted: RejectFilter,
    *,
    order: RejectOrder = RejectOrder.NEWEST,
    limit: int = 24,
    after: int | None = None,
) -> RejectPage:
    """A page begins after a tablet and not at a count, so it stays the same while rows are added."""
    if not 1 <= limit <= LONGEST_PAGE:
        raise BadInput(f"A page holds 1 to {LONGEST_PAGE} tablets. Ask for the rest as further pages.")
    first, last = (1, LAST_NUMBER) if wanted.batch is None else audit.stored_batch(database, wanted.batch).ids
    sorting, is_after = _ORDERS[order]
    conditions = {
        "lane": "lane = :lane",
        "reason": "reason = :reason",
        "kind": _HAS_KIND,
        "since": "time >= :since",
        "until": "time <= :until",
        "min_score": "score >= :min_score",
        "max_score": "score <= :max_score",
        "after": is_after,
    }
    values = vars(wanted) | {"first": first, "last": last, "after": after and _as_id(after)}
    where = [
        "id BETWEEN :first AND :last",
        *(one for key, one in conditions.items() if values[key] is not None),
    ]
    where.append(_SHOWN[wanted.shown])
    if wanted.camera is not None:
        where.append(_is_due_to(database, CameraIndex(database, first, last), wanted.camera))
    if order is not RejectOrder.NEWEST:
        where.append("score IS NOT NULL")
    query = f"SELECT id FROM tablets WHERE {' AND '.join(where)} ORDER BY {sorting} LIMIT {MOST_COUNTED}"
    found = [number for (number,) in database.execute(query, values)]
    page = found[:limit]
    return RejectPage(tablet_records(database, page), len(found), page[-1] if len(found) > limit else None)


def _is_due_to(database: RecordsSnapshot, index: CameraIndex, camera: str) -> str:
    """In SQL, for a row of `tablets`."""
    if camera not in index.names:
        cure = f"Choose from: {', '.join(index.names)}" if index.names else "One camera saw them all"
        raise BadInput(f"No camera named {camera!r} saw those tablets. {cure}.")
    numbers = "".join(
        f"WHEN setup = {setup} THEN {names.index(camera)} "
        for setup, calibration in database.execute("SELECT id, calibration FROM setups")
        if camera in (names := index.station(calibration).camera_names)
    )
    number = f"CASE {numbers}END" if numbers else "NULL"
    is_suspect = f"views.reason != 'good' OR stage2_score NOT NULL AND views.stage1_score > {CLOSE_CALL}"
    view = f"(SELECT ifnull({is_suspect}, 0) FROM views WHERE tablet = tablets.id AND camera = {number})"
    return f"ifnull({view}, reason = '{Reason.MISSING_VIEW}' AND {number} NOT NULL)"


def filter_choices(database: RecordsSnapshot, name: str | None = None) -> dict[str, list[Any]]:
    """The `batches` that are here, newest first, and what else one or all of them can be filtered by."""
    elsewhere = audit.archived(database)
    here = [one for one in batches(database, "ORDER BY id DESC") if one.tablets and one.name not in elsewhere]
    chosen = here if name is None else [audit.stored_batch(database, name)]
    ids = (chosen[-1].ids[0], chosen[0].ids[1]) if chosen else (0, 0)
    counted = {key for batch in chosen for key in batch.counts}
    kinds = "SELECT DISTINCT kind FROM defects WHERE tablet BETWEEN ? AND ? AND typeof(kind) = 'text'"
    lanes = "SELECT DISTINCT lane FROM tablets WHERE id BETWEEN ? AND ? AND typeof(lane) = 'integer'"
    latest = max(ids[0], ids[1] - MOST_COUNTED), ids[1]  # every lane that is fed shows among so many
    return {
        "batches": [batch.name for batch in here],
        "reasons": [reason.value for reason in Reason if reason in counted and reason != Reason.GOOD],
        "kinds": sorted(kind for (kind,) in database.execute(kinds, ids)),
        "lanes": sorted(lane for (lane,) in database.execute(lanes, latest)),
        "cameras": CameraIndex(database, *ids).names,
    }


def _as_id(number: int) -> int:
    """SQLite takes no larger number."""
    return max(0, min(number, LAST_NUMBER))


def find_tablet(database: RecordsSnapshot, number: int) -> TabletRecord:
    """Any tablet, whatever its verdict."""
    if not database.execute("SELECT 1 FROM tablets WHERE id = ?", (_as_id(number),)).fetchone():
        raise BadInput(f"These records hold no tablet {number}. If its batch is archived, look there.")
    return tablet_records(database, [number])[0]


def tablet_records(database: RecordsSnapshot, numbers: list[int]) -> list[TabletRecord]:
    check_tablet_ids(database, numbers)
    index = CameraIndex(database, min(numbers, default=0), max(numbers, default=0))
    records, batch = [], None
    for number in numbers:
        if batch is None or not batch.ids[0] <= number <= batch.ids[1]:
            clause = "WHERE first_tablet <= ? AND tablets > 0 ORDER BY id DESC LIMIT 1"
            batch = next(batches(database, clause, number), None)
        records.append(_tablet_record(database, number, batch.name if batch else "", index))
    return records


def _tablet_record(database: RecordsSnapshot, number: int, batch: str, index: CameraIndex) -> TabletRecord:
    stored = row_of(database, number)
    assert stored
    row, setup = stored
    (is_doubtful,) = database.execute(
        f"SELECT {_IS_DOUBTFUL} FROM tablets WHERE id = ?", (number,)
    ).fetchone()
    station = index.station(setup.calibration)
    views = view_records(database, database.folder, number, row, setup, station)
    decider, seen_by = views[0], {view.camera for view in views}
    return TabletRecord(
        number,
        batch,
        iso(row.time),
        row.lane,
        row.verdict,
        row.reason,
        bool(is_doubtful),
        row.challenge,
        row.score,
        row.stage1_score,
        row.verifier_score,
        setup.recipe,
        setup.calibration,
        views=views,
        missed_by=[name for name in station.camera_names if name not in seen_by],
        defects=[defect for view in views for defect in view.defects],
        camera=decider.camera,
        mm_per_px=decider.mm_per_px,
        length_mm=decider.length_mm,
        width_mm=decider.width_mm,
        colour_delta_e=decider.colour_delta_e,
        picture=decider.picture,
        outlined=decider.outlined,
    )
