"""What each camera saw of a tablet. A row has only the camera's number; the station's events name it."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import StrictStr

from pillgate.records.batches import DEFECT_REASONS
from pillgate.records.database import Number, RecordsSnapshot, Whole, check_cell
from pillgate.records.entries import DefectRow, Row, Setup, ViewRow
from pillgate.records.pictures import HEAT_MAP, PICTURE, picture_path, pictures_of
from pillgate.records.report.station import StatedCamera, StationRecord, stations_in

MEASURES = "length_mm", "width_mm", "colour_delta_e"
_Figure = Number | None
_VIEW = tuple[Whole, StrictStr | None, _Figure, _Figure, _Figure, _Figure, _Figure]
_DEFECT = tuple[Whole, StrictStr | None, _Figure, _Figure, _Figure, _Figure]


class CameraIndex:
    """The cameras that saw the tablets from `first` to `last`. They may change between batches."""

    def __init__(self, database: sqlite3.Connection, first: int, last: int) -> None:
        clause = "batch IN (SELECT id FROM batches WHERE first_tablet <= ? AND first_tablet + tablets > ?)"
        stations = stations_in(database, "The station's event", clause, last, first)
        self._stations = {one.calibration_id: one for one in stations}

    def station(self, calibration: str) -> StationRecord:
        return self._stations.get(calibration) or StationRecord()

    @property
    def names(self) -> list[str]:
        """Only a station with several cameras tells them apart."""
        return list(dict.fromkeys(name for one in self._stations.values() for name in one.camera_names))


@dataclass(frozen=True)
class ViewRecord:
    camera: str  # its name; empty on a station with one camera
    number: int
    sees: str | None
    mm_per_px: float
    reason: str | None  # None if it got no result
    score: float | None
    stage1_score: float | None
    verifier_score: float | None
    length_mm: float | None
    width_mm: float | None
    colour_delta_e: float | None
    defects: list[dict[str, Any]] = field(default_factory=list)  # worst first: camera, and as `DefectRow`
    picture: str | None = None  # the paths of those that are on disk
    outlined: str | None = None


def view_records(
    database: sqlite3.Connection, records: Path, tablet: int, row: Row, setup: Setup, station: StationRecord
) -> list[ViewRecord]:
    """The one that decided the tablet comes first. A row with no views, as in format 1, stands for one."""
    columns = ", ".join(name for name in ViewRow._fields if name != "defects")
    query = f"SELECT {columns} FROM views WHERE tablet = ? ORDER BY rank"
    views = database.execute(query, (tablet,)).fetchall()
    query = f"SELECT camera, {', '.join(DefectRow._fields)} FROM defects WHERE tablet = ? ORDER BY rank"
    defects = database.execute(query, (tablet,)).fetchall()
    check_cell((views, defects), tuple[list[_VIEW], list[_DEFECT]], f"Tablet {tablet}")
    found = [dict(zip(("camera", *DefectRow._fields), one, strict=True)) for one in defects]

    def record(view: ViewRow, camera: StatedCamera) -> ViewRecord:
        paths = (picture_path(records, tablet, kind, view.camera) for kind in (PICTURE, HEAT_MAP))
        picture, outlined = (str(path) if path.is_file() else None for path in paths)
        return ViewRecord(
            camera=camera.name,
            number=view.camera,
            sees=camera.sees,
            mm_per_px=camera.mm_per_px or setup.mm_per_px,
            reason=view.reason,
            score=view.score if camera.name else row.score,
            stage1_score=view.stage1_score,
            verifier_score=view.stage2_score,
            length_mm=view.length_mm,
            width_mm=view.width_mm,
            colour_delta_e=view.colour_delta_e,
            defects=[one for one in found if one["camera"] == view.camera],
            picture=picture,
            outlined=outlined,
        )

    seen = [ViewRow(*one) for one in views] or [ViewRow(0, None, row.stage1_score, row.verifier_score)]
    return [record(view, station.camera(view.camera)) for view in seen]


def row_of(database: sqlite3.Connection, tablet: int) -> tuple[Row, Setup] | None:
    columns = ", ".join([*Row._fields, *Setup._fields])
    query = f"SELECT {columns} FROM tablets JOIN setups ON setups.id = setup WHERE tablets.id = ?"
    if not (cells := database.execute(query, (tablet,)).fetchone()):
        return None
    return Row(*cells[: len(Row._fields)]), Setup(*cells[len(Row._fields) :])


class SavedView(NamedTuple):
    tablet: int
    camera: str  # its name; empty on a station with one camera
    path: Path
    reason: str
    score: float | None
    recipe: str
    mm_per_px: float


def saved_views(database: RecordsSnapshot, first: int, last: int) -> Iterator[SavedView]:
    """Newest first, those with a picture that can be judged again: it has a score, or shows a defect."""
    index = CameraIndex(database, first, last)
    pictured = dict.fromkeys(tablet for tablet, _ in pictures_of(database.folder, first, last, PICTURE))
    for tablet in reversed(pictured):
        if not (stored := row_of(database, tablet)):
            continue
        row, setup = stored
        station = index.station(setup.calibration)
        for view in view_records(database, database.folder, tablet, row, setup, station):
            reason = view.reason if view.camera else row.reason
            if view.picture and reason and (view.score is not None or reason in DEFECT_REASONS):
                path = Path(view.picture)
                yield SavedView(tablet, view.camera, path, reason, view.score, setup.recipe, view.mm_per_px)
