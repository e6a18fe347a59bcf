"""Marks: a technician's word that a stored tablet is really good, or really defective.

The audit trail is their only list. Each names the picture of every view by hash, and a copy of each lies in a
folder of its own, which neither the quota nor an archive empties.
"""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.files import write_whole
from pillgate.core.marks import Label, Mark
from pillgate.core.severity import kind_named
from pillgate.core.verdicts import Reason
from pillgate.records import audit
from pillgate.records.batches import batches
from pillgate.records.database import Altered
from pillgate.records.pictures import LAST_NUMBER, digest_of
from pillgate.records.queries.views import CameraIndex, ViewRecord, row_of, view_records

MARKED, WITHDRAWN = "tablet_marked", "mark_withdrawn"


def standing_marks(database: sqlite3.Connection) -> dict[int, Mark]:
    """By tablet, oldest first. A later mark replaces an earlier one."""
    marks: dict[int, Mark] = {}
    for tablet, mark in _history(database):
        marks.pop(tablet, None)
        if mark:
            marks[tablet] = mark
    return marks


def pictures_ever_marked(database: sqlite3.Connection) -> set[str]:
    """Their hashes. One that has no standing mark had its mark taken back."""
    return {picture for _, mark in _history(database) if mark for picture in mark.pictures.values()}


def _history(database: sqlite3.Connection) -> list[tuple[int, Mark | None]]:
    history = []
    for entry in audit.entries(database, "WHERE action IN (?, ?)", MARKED, WITHDRAWN):
        try:
            stated = entry.new if entry.action == MARKED else entry.old
            mark = Mark.model_validate(stated | {"who": entry.who, "time": entry.time, "why": entry.why})
        except (ValidationError, TypeError):
            raise Altered(f"Audit entry {entry.id}") from None
        if mark.tablet is None:
            raise Altered(f"Audit entry {entry.id}")
        history.append((mark.tablet, mark if entry.action == MARKED else None))
    return history


def mark_picture(records: Path, mark: Mark) -> Path:
    return _copy_of(records, mark.picture)


def _copy_of(records: Path, digest: str) -> Path:
    return records / "marks" / f"{digest}.png"


def read_mark_picture(records: Path, mark: Mark) -> bytes:
    path = mark_picture(records, mark)
    if path.is_file() and digest_of(content := path.read_bytes()) == mark.picture:
        return content
    raise CheckFailed(
        f"The picture of marked tablet {mark.tablet} is lost or changed. Restore {path} from a backup, "
        f"or run `pillgate rejects unmark {mark.tablet}`."
    )


class MarkChange(NamedTuple):
    """It takes effect only once it is in the audit trail."""

    action: str
    old: dict[str, Any] | None
    new: dict[str, Any] | None


def marking(
    database: sqlite3.Connection,
    records: Path,
    tablet: int,
    label: Label,
    kind: str | None = None,
    camera: str | None = None,
) -> MarkChange:
    """Keeps the tablet's pictures. A defect is in that camera's view, or else in the worst one."""
    if label is Label.GOOD and kind:
        raise BadInput("A good tablet has no kind of defect. Leave the kind out, or mark it as defective.")
    if label is Label.GOOD and camera:
        raise BadInput("A good tablet is good in every view. Leave the camera out, or mark it as defective.")
    kind = kind_named(kind or "other") if label is Label.DEFECTIVE else None
    old = standing_marks(database).get(tablet)
    known = old or _first_mark(database, records, tablet, label, camera)  # its row and pictures may have gone
    if label is Label.DEFECTIVE and not camera and _shows_wrong_faces(database, tablet):
        raise BadInput(
            f"Each view of tablet {tablet} looks good; it is their faces that do not go together. "
            "If one does show a defect, name its camera."
        )
    others = known.pictures
    if (camera := camera or known.camera) not in others:
        raise _no_view(tablet, camera, others)
    seen = {"camera": camera, "picture": others.pop(camera), "other_views": others}
    new = known.model_copy(update={"label": label, "kind": kind} | seen)
    for view in new.per_view:
        read_mark_picture(records, view)
    return MarkChange(MARKED, _stated(old) if old else None, _stated(new))


def _first_mark(
    database: sqlite3.Connection, records: Path, tablet: int, label: Label, camera: str | None
) -> Mark:
    if not (stored := row_of(database, tablet) if 0 < tablet < LAST_NUMBER else None):
        raise BadInput(f"The records have no tablet {tablet}. See `pillgate rejects list`.")
    row, setup = stored
    station = CameraIndex(database, tablet, tablet).station(setup.calibration)
    views = view_records(database, records, tablet, row, setup, station)
    pictures = _stored_pictures(tablet, views)
    if (camera := camera or views[0].camera) not in pictures:  # no other view stands in for the worst
        raise _no_view(tablet, camera, pictures)
    digests = {name: digest_of(content) for name, content in pictures.items()}
    for name, content in pictures.items():
        write_whole(_copy_of(records, digests[name]), content)
    return Mark(
        label=label,
        picture=digests.pop(camera),
        camera=camera,
        other_views=digests,
        tablet=tablet,
        batch=next((one.name for one in batches(database) if one.ids[0] <= tablet <= one.ids[1]), None),
        recipe=setup.recipe,
    )


def _shows_wrong_faces(database: sqlite3.Connection, tablet: int) -> bool:
    stored = row_of(database, tablet)
    return bool(stored and stored[0].reason == Reason.WRONG_FACES)


def _no_view(tablet: int, camera: str, pictured: Iterable[str]) -> BadInput:
    if names := ", ".join(filter(None, pictured)):
        return BadInput(f"Tablet {tablet} has no picture from a camera {camera!r}. It has one from: {names}.")
    return BadInput(f"One camera saw tablet {tablet}. Leave the camera out.")


def withdrawal(database: sqlite3.Connection, tablet: int) -> MarkChange:
    """The picture stays, as the trail still names it."""
    if not (old := standing_marks(database).get(tablet)):
        raise BadInput(f"Tablet {tablet} has no mark. See `pillgate rejects marks`.")
    return MarkChange(WITHDRAWN, _stated(old), None)


def _stored_pictures(tablet: int, views: list[ViewRecord]) -> dict[str, bytes]:
    """By camera."""
    from pillgate.imaging.files import decode_picture  # it loads OpenCV, which reading marks does not need

    pictures = {}
    for view in views:
        with suppress(FileNotFoundError, BadInput):  # the quota may take it, or a power cut leave half of it
            if view.picture:
                decode_picture(content := Path(view.picture).read_bytes(), f"tablet {tablet}")
                pictures[view.camera] = content
    if not pictures:
        raise BadInput(
            f"Tablet {tablet} has no picture, so nothing can be learnt from it. Mark a newer one; "
            "records.picture_quota_mb sets how long pictures stay."
        )
    return pictures


def _stated(mark: Mark) -> dict[str, Any]:
    """The entry has columns of its own for the rest."""
    return mark.model_dump(mode="json", exclude={"who", "time", "why", "file"})
