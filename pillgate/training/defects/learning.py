"""The last part of `teach`: what a proved recipe learns about defects. None of it changes a verdict."""

from dataclasses import replace

import numpy as np

from pillgate.core.progress import Progress, phase
from pillgate.inference.cascade import Cascade
from pillgate.inference.recipe import Recipe
from pillgate.training.defects.kinds import fit_kinds
from pillgate.training.defects.smallest import SPOTS, measure_smallest
from pillgate.training.options import COMPACT_STEPS

SLOW_FLOPS = 2e10  # of stage 1, for one crop
LEAST_EFFORT = 0.25


def with_defects_learnt(
    recipe: Recipe, steps: int | None, rng: np.random.Generator, progress: Progress
) -> Recipe:
    """A teaching of few steps is a quick trial, so it paints fewer defects too."""
    effort = float(np.clip((steps or COMPACT_STEPS) / COMPACT_STEPS, LEAST_EFFORT, 1))
    cascade = Cascade(recipe, engine="openvino")
    with phase(progress, "Learning the kinds of defect"):
        kinds = fit_kinds(recipe, lambda crop: cascade.judge(crop).anomaly_map, rng, effort)
    with phase(progress, "Measuring the smallest defect"):
        is_slow = recipe.settings.sizes[0].flops > SLOW_FLOPS
        smallest = measure_smallest(
            recipe, cascade, rng, round(SPOTS * (LEAST_EFFORT if is_slow else effort))
        )
    cascade.finish()
    learnt = {"defect_kinds": kinds, "smallest_defect": smallest}
    return replace(recipe, settings=recipe.settings.model_copy(update=learnt))
