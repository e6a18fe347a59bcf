"""The reject browser: rejected and doubtful tablets, with their measurements, defects and pictures."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from pydantic import StrictStr

from pillgate.core.errors import BadInput
from pillgate.core.verdicts import Reason
from pillgate.records import audit
from pillgate.records.batches import batches, check_tablet_ids
from pillgate.records.database import Number, RecordsSnapshot, Whole, check_cell
from pillgate.records.entries import CLOSE_CALL, DefectRow, Row, Setup
from pillgate.records.pictures import HEAT_MAP, LAST_NUMBER, PICTURE, picture_path
from pillgate.records.times import iso

MOST_COUNTED = 10_000
LONGEST_PAGE = 1000
MEASURES = "length_mm", "width_mm", "colour_delta_e"


def of_worst_defect(column: str) -> str:
    """In SQL, for a row of `tablets`."""
    return f"(SELECT {column} FROM defects WHERE tablet = tablets.id ORDER BY rank, camera)"


KIND = f"coalesce({of_worst_defect('kind')}, reason)"  # if no defect was named, the reason stands in
_HAS_KIND = (
    "(id IN (SELECT tablet FROM defects WHERE tablet BETWEEN :first AND :last AND kind = :kind) "
    f"OR reason = :kind AND {KIND} = :kind)"
)
_HAD_DOUBT = f"(verifier_score IS NOT NULL AND (verdict = 'reject' OR stage1_score > {CLOSE_CALL}))"
_IS_DOUBTFUL = f"({_HAD_DOUBT} OR reason = '{Reason.UNVERIFIED}')"
_VIEW = tuple[Whole, Number | None, Number | None, Number | None]
_DEFECT = tuple[Whole, StrictStr | None, Number | None, Number | None, Number | None, Number | None]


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
    mm_per_px: float
    length_mm: float | None = None  # these three are from the first camera
    width_mm: float | None = None
    colour_delta_e: float | None = None
    defects: list[dict[str, Any]] = field(default_factory=list)  # worst first: camera, and as `DefectRow`
    picture: str | None = None  # the paths of those that are on disk
    outlined: str | None = None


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
    if order is not RejectOrder.NEWEST:
        where.append("score IS NOT NULL")
    query = f"SELECT id FROM tablets WHERE {' AND '.join(where)} ORDER BY {sorting} LIMIT {MOST_COUNTED}"
    found = [number for (number,) in database.execute(query, values)]
    page = found[:limit]
    return RejectPage(tablet_records(database, page), len(found), page[-1] if len(found) > limit else None)


def filter_choices(database: RecordsSnapshot, name: str | None = None) -> dict[str, list[Any]]:
    """The `batches` that are here, newest first, and the `reasons`, `kinds` and `lanes` of one or of all."""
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
    records, batch = [], None
    for number in numbers:
        if batch is None or not batch.ids[0] <= number <= batch.ids[1]:
            clause = "WHERE first_tablet <= ? AND tablets > 0 ORDER BY id DESC LIMIT 1"
            batch = next(batches(database, clause, number), None)
        records.append(_tablet_record(database, number, batch.name if batch else ""))
    return records


def _tablet_record(database: RecordsSnapshot, number: int, batch: str) -> TabletRecord:
    columns = ", ".join([_IS_DOUBTFUL, *Row._fields, *Setup._fields])
    query = f"SELECT {columns} FROM tablets JOIN setups ON setups.id = setup WHERE tablets.id = ?"
    is_doubtful, *cells = database.execute(query, (number,)).fetchone()
    row, setup = Row(*cells[: len(Row._fields)]), Setup(*cells[len(Row._fields) :])

    query = f"SELECT camera, {', '.join(MEASURES)} FROM views WHERE tablet = ? ORDER BY camera"
    view = database.execute(query, (number,)).fetchone() or (0, None, None, None)
    query = (
        f"SELECT camera, {', '.join(DefectRow._fields)} FROM defects WHERE tablet = ? ORDER BY rank, camera"
    )
    defects = database.execute(query, (number,)).fetchall()
    check_cell((view, defects), tuple[_VIEW, list[_DEFECT]], f"Tablet {number}")
    _, length_mm, width_mm, colour_delta_e = view
    picture, outlined = (picture_path(database.folder, number, kind) for kind in (PICTURE, HEAT_MAP))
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
        setup.mm_per_px,
        length_mm,
        width_mm,
        colour_delta_e,
        defects=[dict(zip(("camera", *DefectRow._fields), one, strict=True)) for one in defects],
        picture=str(picture) if picture.is_file() else None,
        outlined=str(outlined) if outlined.is_file() else None,
    )
