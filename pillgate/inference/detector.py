"""Stage 1 on the best engine that catches the recipe's defects."""

from functools import partial

from pillgate.core.errors import CheckFailed
from pillgate.core.progress import Progress, silently
from pillgate.imaging.pixels import Floats
from pillgate.inference.choice import EngineName
from pillgate.inference.engines.base import Engine
from pillgate.inference.engines.selection import MAX_BATCH, EngineRequest, open_best_engine
from pillgate.inference.recipe import Recipe, Reference, SampleKind
from pillgate.inference.stage import KNOWN_DEFECT_MARGIN, ReferenceScores, Stage
from pillgate.inference.tuning import check_marked_defects

LEAST_PLAIN_DEFECTS_CAUGHT = 0.95
MOST_GOOD_GIVEN_UP = 0.25  # to catch a known defect


class AnomalyDetector(Stage):
    """Stage 1. It must catch the recipe's defects by itself, since it may have to run alone."""

    def __init__(self, engine: Engine, recipe: Recipe, raw_scores: ReferenceScores | None = None) -> None:
        super().__init__(engine, recipe.stage1, recipe, raw_scores)
        reference = recipe.reference
        known = self.untuned_scores(reference.of(SampleKind.KNOWN)) / KNOWN_DEFECT_MARGIN
        if known.min(initial=1) < 1:
            given_up = (self.untuned_scores(reference.of(SampleKind.GOOD)) > known.min()).mean()
            if given_up > MOST_GOOD_GIVEN_UP:
                raise CheckFailed(
                    f"To catch {reference.known_names[known.argmin()]}, the recipe would reject "
                    f"{given_up:.0%} of good tablets. Light that defect better, or teach without it; "
                    "if the old recipe has kept it, add --forget-defects."
                )
            self.threshold *= float(known.min())
        self.plain_defects_caught = check_catches(
            self.reference_scores(range(len(reference.crops))), reference
        )
        check_marked_defects(recipe.tuning, 1, recipe.settings.band, self.score)


def check_catches(scores: Floats, reference: Reference) -> float:
    """Returns the share of the plain defects that these scores of the reference crops reject."""
    caught = float((scores[reference.of(SampleKind.PLAIN)] > 1).mean())
    if caught < LEAST_PLAIN_DEFECTS_CAUGHT:
        raise CheckFailed(
            f"The recipe catches only {caught:.0%} of plain synthetic defects, and "
            f"{LEAST_PLAIN_DEFECTS_CAUGHT:.0%} are needed. The good tablets vary too much: "
            "teach for more steps, from more pictures, of one product, sharp and evenly lit."
        )
    for name, score in zip(reference.known_names, scores[reference.of(SampleKind.KNOWN)], strict=True):
        if not score > 1:
            raise CheckFailed(
                f"On this PC the recipe would pass its known defect {name}. Teach it again here."
            )
    return caught


def validated_detector(recipe: Recipe, engine: Engine, raw_scores: ReferenceScores) -> AnomalyDetector:
    return AnomalyDetector(engine, recipe, raw_scores)


def open_detector(
    recipe: Recipe,
    threads: int = 0,
    engine: EngineName = "auto",
    progress: Progress = silently,
    *,
    anew: bool = False,
    max_batch: int = MAX_BATCH,
) -> AnomalyDetector:
    """With 0 threads, a CPU engine takes every core. `anew` builds and validates it, ignoring the cache."""
    request = EngineRequest(recipe.stage1, recipe, threads, progress, anew, max_batch)
    [detector] = open_best_engine(engine, [(request, partial(validated_detector, recipe))])
    return detector
