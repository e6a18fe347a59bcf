"""Judges a batch's saved pictures under a recipe, and finds the verdicts that would change."""

from functools import cache
from pathlib import Path
from typing import Any

from pillgate.core.errors import BadInput
from pillgate.core.progress import Progress
from pillgate.core.verdicts import Reason, judge_score
from pillgate.imaging.files import read_picture
from pillgate.imaging.fragments import DUST_MM
from pillgate.imaging.origin import SCALE_TOLERANCE
from pillgate.inference.cascade import Cascade
from pillgate.inference.choice import EngineName
from pillgate.inference.inspection import PictureInspector
from pillgate.inference.recipe import Recipe
from pillgate.records.audit import stored_batch
from pillgate.records.database import reading
from pillgate.records.pictures import PICTURE, pictures_of


def replay(
    records: Path, name: str, recipe: Recipe, progress: Progress, engine: EngineName, dust_mm: float = DUST_MM
) -> dict[str, Any]:
    """Compares what the picture alone decides. Neighbours, seams and deadlines are not replayed."""
    query = (
        "SELECT score, reason, mm_per_px FROM tablets JOIN setups ON setups.id = setup WHERE tablets.id = ?"
    )
    with reading(records) as database:
        batch = stored_batch(database, name)
        saved = [
            (number, path, score, reason, scale)
            for number, path in pictures_of(records, *batch.ids, PICTURE)
            for score, reason, scale in database.execute(query, (number,))
            if score is not None or Reason(reason).is_defect
        ]
    for *_, scale in saved:
        if abs((recipe.settings.mm_per_px or 0) / scale - 1) > SCALE_TOLERANCE:
            raise BadInput(
                f"Batch {name} was seen at {scale} mm a pixel. Name a recipe taught at that scale."
            )
    cascade = Cascade(recipe, engine=engine)
    changes = []
    unreadable = 0
    inspector_at = cache(
        lambda scale: PictureInspector(recipe, cascade, dust_mm / scale, names_defects=False)
    )
    for number, path, score, reason, scale in progress(saved, "Judging again"):
        try:
            picture = read_picture(path)
        except (BadInput, FileNotFoundError):  # a power cut, or the quota
            unreadable += 1
            continue
        # A tablet of the wrong size or colour may have a good score.
        before = Reason(reason) if score is None or Reason(reason).is_defect else judge_score(score)
        finding, *others = inspector_at(scale).inspect(picture)
        after = Reason.TOUCHING if others else finding.reason
        if (before is Reason.GOOD) != (after is Reason.GOOD):
            changes.append(
                {
                    "tablet": number,
                    "picture": str(path),
                    "was": before,
                    "would_be": after,
                    "old_score": score,
                    "new_score": finding.judgement.score if finding.judgement else None,
                }
            )
    cascade.finish()
    return {
        "batch": name,
        "recipe": recipe.id,
        "tablets": batch.tablets,
        "replayed": len(saved) - unreadable,
        "unreadable": unreadable,
        "changes": changes,
    }
