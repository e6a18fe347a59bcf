"""What judged a batch: the station, software, recipe, cameras and calibrations, and the limits that held.

The daemon writes this into each batch as an event, so it is under the seal and needs no other file.
"""

import sqlite3
from dataclasses import asdict
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pillgate.core.roles import Subject
from pillgate.core.scanning import Sees
from pillgate.core.severity import Severities
from pillgate.records import audit
from pillgate.records.batches import Batch
from pillgate.records.database import Altered, Number, parse_cell
from pillgate.records.signatures import approval_of, read_signatures, signature_in

STATION_EVENT = "station"
_SETTINGS_CHANGED = (
    "first_settings", "edited_by_hand", "settings_changed", "recipe_changed", "calibration_changed",
)  # fmt: skip
Bounds = tuple[Number | None, Number | None]


class _Stated(BaseModel):
    """What is None was not recorded."""

    model_config = ConfigDict(frozen=True)


class StatedRecipe(_Stated):
    id: str | None = None
    digest: str | None = None
    name: str | None = None
    product: str | None = None
    version: int | None = None
    author: str | None = None
    date: str | None = None
    parent: str | None = None
    needs_approval: bool = False


class StatedCalibration(_Stated):
    id: str | None = None
    version: int | None = None
    taken: str | None = None
    who: str | None = None


class StatedCamera(_Stated):
    name: str = ""  # empty on a station with one camera
    sees: Sees | None = None
    device: str | None = None
    mm_per_px: Number | None = None
    calibration: StatedCalibration = StatedCalibration()
    limits: dict[str, Bounds] = {}  # on what it measures, by the names in `quality.LIMITED`


class StationRecord(_Stated):
    name: str | None = None
    host: str | None = None
    software: str | None = None
    recipe: StatedRecipe = StatedRecipe()
    cameras: list[StatedCamera] = Field(default=[StatedCamera()], min_length=1)  # by number
    limits: dict[str, Bounds] = {}  # on the batch as a whole: the lowest and the highest
    severities: Severities = Severities()

    @property
    def calibration_id(self) -> str | None:
        """As the tablets' setup has it."""
        return "+".join(filter(None, (one.calibration.id for one in self.cameras))) or None

    @property
    def camera_names(self) -> list[str]:
        return [one.name for one in self.cameras if one.name]

    def camera(self, number: int) -> StatedCamera:
        """One that it does not state goes by its number."""
        return self.cameras[number] if 0 <= number < len(self.cameras) else StatedCamera(name=str(number))


def stations_in(database: sqlite3.Connection, what: str, clause: str, *values: int) -> list[StationRecord]:
    """Those of the events that meet the clause, oldest first. `what` names such an event, if it is bad."""
    query = f"SELECT detail FROM events WHERE {clause} AND kind = ? ORDER BY id"
    try:
        return [
            StationRecord.model_validate(parse_cell(text, dict, what))
            for (text,) in database.execute(query, (*values, STATION_EVENT))
        ]
    except ValidationError:
        raise Altered(what) from None


def station_of(database: sqlite3.Connection, batch: Batch) -> StationRecord:
    """A named batch passes tablets only under its first settings. Between batches, the last ones count."""
    records = stations_in(database, f"An event of batch {batch.name}", "batch = ?", batch.id)
    audited = _from_the_trail(database, batch)
    if records and batch.is_named and audited.software and _key(records[0]) != _key(audited):
        return audited  # an older pillgate began the batch
    return records[0 if batch.is_named else -1] if records else audited


def _key(station: StationRecord) -> tuple[str | None, ...]:
    return station.software, station.recipe.id, station.calibration_id


def settings_in(database: sqlite3.Connection, last_entry: int) -> list[dict[str, Any]]:
    """The station's settings by dotted key, after each change up to that entry of the audit trail."""
    settings: list[dict[str, Any]] = []
    for entry in audit.entries(database, f"WHERE id <= ? AND action IN {_SETTINGS_CHANGED}", last_entry):
        if isinstance(entry.new, dict):
            settings.append((settings[-1] if settings else {}) | entry.new)
    return settings


def _from_the_trail(database: sqlite3.Connection, batch: Batch) -> StationRecord:
    """An older pillgate wrote no such event. Its audit trail has the version, and the recipe's folder."""
    before, own = audit.ids_within(database, batch)
    settings = settings_in(database, before if batch.is_named else own)
    stated = {
        key: value for key, value in (settings[-1] if settings else {}).items() if isinstance(value, str)
    }
    path = stated.get("recipe.path")
    return StationRecord(
        software=stated.get("version"),
        recipe=StatedRecipe(id=stated.get("recipe.id"), name=PurePath(path).name if path else None),
        cameras=[StatedCamera(calibration=StatedCalibration(id=stated.get("calibration.id")))],
    )


def identity(database: sqlite3.Connection, batch: Batch, station: StationRecord) -> dict[str, Any]:
    """The report's keys for all that. The approval is the one that stood when the batch ended."""
    recipe, first = station.recipe, station.cameras[0]
    _, seal = audit.ids_within(database, batch)
    then = map(signature_in, audit.entries(database, "WHERE action = ? AND id <= ?", audit.SIGNED, seal))
    signatures = read_signatures(database, Subject.RECIPE)
    key = recipe.name or "", recipe.digest or ""
    approval = approval_of(then, *key)
    signed = {
        "approval": asdict(approval) if approval else None,
        "is_still_approved": approval_of(signatures, *key) is not None,
        "signatures": [asdict(one) for one in signatures if recipe.id and one.hash.startswith(recipe.id)],
    }
    return {
        "recipe": recipe.model_dump() | signed,
        "calibration": first.calibration.model_dump() | {"id": station.calibration_id},
        "station": station.model_dump(include={"name", "host"}) | {"camera": first.device},
        "cameras": [one.model_dump(mode="json", exclude={"limits"}) for one in station.cameras],
        "software": station.software,
    }
