"""Where a tuning's marks and trial pictures come from: the recipe itself, the records, and folders."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from pillgate.core.errors import BadInput
from pillgate.core.files import legible, read_document
from pillgate.core.marks import Label, Mark
from pillgate.core.roles import this_person
from pillgate.core.severity import kind_named
from pillgate.imaging.files import check_picture
from pillgate.imaging.origin import captured_at, name_within
from pillgate.inference.recipe import MANIFEST, Manifest, Recipe, file_name
from pillgate.records import audit
from pillgate.records.database import RecordsSnapshot
from pillgate.records.marks import pictures_ever_marked, read_mark_picture, standing_marks
from pillgate.records.pictures import digest_of
from pillgate.records.queries.views import SavedView, saved_views

MOST_MARKS = {Label.GOOD: 100, Label.DEFECTIVE: 200}
MOST_MB = 200
RECENT_TABLETS = 200_000  # among which trial pictures are looked for
_NETWORK = "stage1.onnx"


@dataclass
class Wanted:
    """Which of the records' pictures are one model's."""

    recipes: set[str]
    batches: Sequence[str]
    camera: str  # empty for a recipe of one camera, which fits any
    _seen: set[str] = field(default_factory=set)

    def takes(self, camera: str) -> bool:
        """Ask only of a picture that is wanted otherwise."""
        if self.camera:
            return camera == self.camera
        self._seen |= {camera} - {""}
        if len(self._seen) > 1:
            raise BadInput(
                "That batch was seen by several cameras, and the recipe is for one. "
                f"Name it with --camera, such as {camera}."
            )
        return True


@dataclass
class MarkSet:
    """One camera's, by each picture's hash, so that a later word on a picture replaces an earlier one."""

    marks: dict[str, Mark] = field(default_factory=dict)
    pictures: dict[str, bytes] = field(default_factory=dict)
    left_out: set[int | None] = field(default_factory=set)  # marked tablets that other recipes judged

    @classmethod
    def kept_by(cls, recipe: Recipe) -> "MarkSet":
        if not (tuning := recipe.tuning):
            return cls()
        return cls({mark.picture: mark for mark in tuning.settings.marks}, dict(tuning.pictures))

    def take_from_records(self, database: RecordsSnapshot, wanted: Wanted) -> None:
        """The records overrule what the recipe has kept: a mark may have been changed or taken back."""
        standing = {one.picture: one for mark in standing_marks(database).values() for one in mark.per_view}
        for picture in pictures_ever_marked(database) - standing.keys():
            self.marks.pop(picture, None)
            self.pictures.pop(picture, None)
        for picture, mark in standing.items():
            if picture in self.marks:
                self.marks[picture] = mark
            elif not (mark.recipe in wanted.recipes or mark.batch in wanted.batches):
                self.left_out.add(mark.tablet)
            elif wanted.takes(mark.camera):
                self._add(mark, read_mark_picture(database.folder, mark))

    def take_from_folder(self, folder: Path, paths: list[Path], label: Label, model: Recipe) -> None:
        """A defect's kind is the name of its subfolder, as for `teach --defects`."""
        captured_at(model.settings.mm_per_px, paths)
        for path in paths:
            check_picture(path)
            name, content, kind = name_within(folder, path, model.camera), path.read_bytes(), None
            if label is Label.DEFECTIVE:
                kind = kind_named(name.parts[0]) if name.parent.parts else "other"
            file, digest = legible(name.as_posix()), digest_of(content)
            mark = Mark(
                label=label,
                kind=kind,
                picture=digest,
                camera=model.camera,
                file=file,
                who=this_person(),
                time=time.time(),
            )
            self._add(mark, content)

    def count(self, label: Label) -> int:
        return sum(mark.label is label for mark in self.marks.values())

    def _add(self, mark: Mark, picture: bytes) -> None:
        self.marks[mark.picture], self.pictures[mark.picture] = mark, picture
        if self.count(mark.label) > MOST_MARKS[mark.label]:
            cure = (
                "Teach it again, with such tablets" if mark.label is Label.GOOD else "Keep only the faintest"
            )
            raise BadInput(
                f"A recipe holds at most {MOST_MARKS[mark.label]} tablets marked as {mark.label}. {cure}; "
                "`pillgate rejects unmark` takes marks back."
            )
        if sum(map(len, self.pictures.values())) > MOST_MB * 1_000_000:
            raise BadInput(f"The marked pictures come to over {MOST_MB} MB. Mark fewer, or smaller ones.")


def relatives_of(recipe: Recipe, folder: Path, shelves: Iterable[Path]) -> set[str]:
    """Its id, its ancestors', and those of the recipes on these shelves that have the same networks."""
    ids = {recipe.id, *(recipe.tuning.settings.ancestors if recipe.tuning else ())}
    network = file_name(recipe.camera, _NETWORK)
    digest = read_document(Manifest, folder / MANIFEST, "").sha256[network]
    for shelf in shelves:
        for path in shelf.glob(f"[!.]*/{MANIFEST}"):
            with suppress(BadInput, OSError):  # it is no recipe, or not ours to read
                manifest = read_document(Manifest, path, "")
                if manifest.sha256.get(network) == digest:
                    ids.add(manifest.id)
    return ids


def stored_pictures(database: RecordsSnapshot, wanted: Wanted, most: int) -> list[SavedView]:
    """The newest of those batches, or else under those recipes. Their pictures alone decided them."""
    recipes, batches = wanted.recipes, wanted.batches
    setups = {
        number for number, recipe in database.execute("SELECT id, recipe FROM setups") if recipe in recipes
    }
    if batches:
        spans = sorted(audit.stored_batch(database, name).ids for name in batches)
    else:
        query = (
            f"SELECT id FROM tablets WHERE setup IN ({', '.join('?' * len(setups))}) ORDER BY id DESC LIMIT 1"
        )
        spans = [(1, last) for (last,) in database.execute(query, list(setups))] if setups else []
    found = (
        view
        for first, last in reversed(spans)
        for view in saved_views(database, max(first, last - RECENT_TABLETS), last)
        if (batches or view.recipe in recipes) and wanted.takes(view.camera)
    )
    return list(islice(found, most))
