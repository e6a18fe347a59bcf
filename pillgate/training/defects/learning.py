"""The last part of `teach`: what a proved recipe learns about defects. None of it changes a verdict."""

from dataclasses import replace

import numpy as np

from pillgate.core.progress import Progress, phase
from pillgate.inference.cascade import Cascade
from pillgate.inference.recipe import Recipe
from pillgate.training.defects.kinds import fit_kinds
from pillgate.training.defects.smallest import SPOTS, measure_smallest

SLOW_FLOPS, SPOTS_IF_SLOW = 2e10, 10  # of stage 1, for one crop; and of each size and contrast


def with_defects_learnt(recipe: Recipe, rng: np.random.Generator, progress: Progress) -> Recipe:
    cascade = Cascade(recipe, engine="openvino")
    with phase(progress, "Learning the kinds of defect"):
        kinds = fit_kinds(recipe, lambda crop: cascade.judge(crop).anomaly_map, rng)
    with phase(progress, "Measuring the smallest defect"):
        spots = SPOTS_IF_SLOW if recipe.settings.sizes[0].flops > SLOW_FLOPS else SPOTS
        smallest = measure_smallest(recipe, cascade, rng, spots)
    cascade.finish()
    learnt = {"defect_kinds": kinds, "smallest_defect": smallest}
    return replace(recipe, settings=recipe.settings.model_copy(update=learnt))
