"""Judges a batch's saved pictures under a recipe, and finds the verdicts that would change."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from pillgate.core.errors import BadInput, naming_camera
from pillgate.core.progress import Progress
from pillgate.core.verdicts import Reason, judge_score
from pillgate.imaging.files import read_picture
from pillgate.imaging.fragments import DUST_MM
from pillgate.imaging.origin import SCALE_TOLERANCE
from pillgate.inference.cascade import Cascade
from pillgate.inference.choice import EngineName
from pillgate.inference.inspection import Finding, PictureInspector
from pillgate.inference.recipe import Recipe
from pillgate.records.audit import stored_batch
from pillgate.records.database import reading
from pillgate.records.queries.views import SavedView, saved_views

Replayed = dict[str, Any]


def replay(
    records: Path, name: str, recipe: Recipe, progress: Progress, engine: EngineName, dust_mm: float = DUST_MM
) -> dict[str, Any]:
    """Compares what the pictures alone decide. Neighbours, seams and deadlines are not replayed."""
    with reading(records) as database:
        batch = stored_batch(database, name)
        saved = list(saved_views(database, *batch.ids))[::-1]
    _check_fits(name, recipe, saved)
    cascades = {model.camera: Cascade(model, engine=engine) for model in recipe.per_camera}

    @cache
    def inspector_of(camera: str, scale: float) -> PictureInspector:
        return PictureInspector(
            recipe.for_camera(camera), cascades[camera], dust_mm / scale, names_defects=False
        )

    tablets: defaultdict[int, list[Replayed]] = defaultdict(list)
    unreadable = 0
    for view in progress(saved, "Judging again"):
        try:
            picture = read_picture(view.path)
        except (BadInput, FileNotFoundError):  # a power cut, or the quota
            unreadable += 1
            continue
        tablets[view.tablet].append(
            _compared(view, inspector_of(view.camera, view.mm_per_px).inspect(picture))
        )
    for cascade in cascades.values():
        cascade.finish()
    return {
        "batch": name,
        "recipe": recipe.id,
        "tablets": batch.tablets,
        "replayed": len(saved) - unreadable,
        "unreadable": unreadable,
        "changes": list(filter(None, map(_change_of, tablets.values()))),
    }


def _check_fits(batch: str, recipe: Recipe, saved: Sequence[SavedView]) -> None:
    for camera, scale in {(view.camera, view.mm_per_px) for view in saved}:
        if camera not in (recipe.camera_names or [""]):
            seen_by = f"the camera {camera}" if camera else "a single camera"
            raise BadInput(f"Batch {batch} was seen by {seen_by}. Name a recipe taught for its cameras.")
        with naming_camera(camera):
            if abs((recipe.for_camera(camera).settings.mm_per_px or 0) / scale - 1) > SCALE_TOLERANCE:
                raise BadInput(
                    f"Batch {batch} was seen at {scale} mm a pixel. Name a recipe taught at that scale."
                )


def _compared(view: SavedView, findings: Sequence[Finding]) -> Replayed:
    finding, *others = findings
    reason, score = Reason(view.reason), view.score
    return {
        "tablet": view.tablet,
        **({"camera": view.camera} if view.camera else {}),
        "picture": str(view.path),
        # A tablet of the wrong size or colour may have a good score.
        "was": reason if score is None or reason.is_defect else judge_score(score),
        "would_be": Reason.TOUCHING if others else finding.reason,
        "old_score": score,
        "new_score": finding.judgement.score if finding.judgement else None,
    }


def _change_of(views: Sequence[Replayed]) -> Replayed | None:
    """The view that would change its tablet's verdict. One bad view is enough for a reject.

    Faces are judged across views, so that reject stands.
    """
    were_bad, would_be_bad = (
        [one for one in views if one[key] is not Reason.GOOD] for key in ("was", "would_be")
    )
    if (were_bad and would_be_bad) or any(one["was"] is Reason.WRONG_FACES for one in views):
        return None
    return next(iter(were_bad + would_be_bad), None)
