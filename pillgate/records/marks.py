"""Marks: a technician's word that a stored tablet is really good, or really defective.

The audit trail is their only list. Each names its picture by hash, and a copy of that picture lies in a
folder of its own, which neither the quota nor an archive empties.
"""

import sqlite3
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.files import write_whole
from pillgate.core.marks import Label, Mark
from pillgate.core.severity import kind_named
from pillgate.records import audit
from pillgate.records.batches import batches
from pillgate.records.database import Altered
from pillgate.records.pictures import LAST_NUMBER, digest_of, picture_path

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
    return {mark.picture for _, mark in _history(database) if mark}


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
    return records / "marks" / f"{mark.picture}.png"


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
    database: sqlite3.Connection, records: Path, tablet: int, label: Label, kind: str | None = None
) -> MarkChange:
    """Keeps the tablet's picture."""
    if label is Label.GOOD and kind:
        raise BadInput("A good tablet has no kind of defect. Leave the kind out, or mark it as defective.")
    kind = kind_named(kind or "other") if label is Label.DEFECTIVE else None
    if old := standing_marks(database).get(tablet):  # its row and its first picture may have gone
        read_mark_picture(records, old)
        return MarkChange(
            MARKED, _stated(old), _stated(old.model_copy(update={"label": label, "kind": kind}))
        )

    query = "SELECT recipe FROM tablets JOIN setups ON setups.id = setup WHERE tablets.id = ?"
    found = database.execute(query, (tablet,)).fetchone() if 0 < tablet < LAST_NUMBER else None
    if not found:
        raise BadInput(f"The records have no tablet {tablet}. See `pillgate rejects list`.")
    content = _stored_picture(records, tablet)
    batch = next((one.name for one in batches(database) if one.ids[0] <= tablet <= one.ids[1]), None)
    new = Mark(
        label=label, kind=kind, picture=digest_of(content), tablet=tablet, batch=batch, recipe=found[0]
    )
    write_whole(mark_picture(records, new), content)
    return MarkChange(MARKED, None, _stated(new))


def withdrawal(database: sqlite3.Connection, tablet: int) -> MarkChange:
    """The picture stays, as the trail still names it."""
    if not (old := standing_marks(database).get(tablet)):
        raise BadInput(f"Tablet {tablet} has no mark. See `pillgate rejects marks`.")
    return MarkChange(WITHDRAWN, _stated(old), None)


def _stored_picture(records: Path, tablet: int) -> bytes:
    from pillgate.imaging.files import decode_picture  # it loads OpenCV, which reading marks does not need

    try:
        content = picture_path(records, tablet).read_bytes()
        decode_picture(content, f"tablet {tablet}")  # a power cut may have left half of it
    except (FileNotFoundError, BadInput):
        raise BadInput(
            f"Tablet {tablet} has no picture, so nothing can be learnt from it. Mark a newer one; "
            "records.picture_quota_mb sets how long pictures stay."
        ) from None
    return content


def _stated(mark: Mark) -> dict[str, Any]:
    """The entry has columns of its own for the rest."""
    return mark.model_dump(mode="json", exclude={"who", "time", "why", "file"})
