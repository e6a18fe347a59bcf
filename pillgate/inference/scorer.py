"""An engine that has proved itself on a recipe's reference crops, with a threshold of its own."""

import numpy as np

from pillgate.core.errors import CheckFailed
from pillgate.imaging.pixels import Floats
from pillgate.inference.engines import Engine, OpenVinoEngine, cpu_precisions
from pillgate.inference.recipe import Recipe
from pillgate.inference.threshold import fit_threshold

# Shares of the threshold, or of the crop's own score where that is higher. bf16 uses about half of each.
SCORE_TOLERANCE = 0.06
MAP_TOLERANCE = 0.15
LEAST_PLAIN_DEFECTS_CAUGHT = 0.95


class Scorer:
    """Gives maps and scores in units of the threshold: above 1 is a reject."""

    def __init__(self, engine: Engine, recipe: Recipe) -> None:
        self.engine = engine
        reference, rate = recipe.reference, recipe.settings.false_reject_rate
        maps = engine.heat_maps(reference.crops)

        scores, expected = scores_of(maps), scores_of(reference.maps)
        yardstick = np.maximum(expected, fit_threshold(expected[reference.is_good], rate))
        self.parity_error = float((np.abs(scores - expected) / yardstick).max())
        map_error = float((scores_of(np.abs(maps - reference.maps)) / yardstick).max())
        if not (self.parity_error <= SCORE_TOLERANCE and map_error <= MAP_TOLERANCE):
            raise CheckFailed(
                f"{engine.name} differs from the recipe's reference by {self.parity_error:.1%} in scores and "
                f"{map_error:.1%} in maps. Reinstall OpenVINO, or teach the recipe again."
            )

        self.threshold = fit_threshold(scores[reference.is_good], rate)
        self.held_out_rejected = int((scores[reference.is_good] > self.threshold).sum())
        self.plain_defects_caught = float((scores[~reference.is_good] > self.threshold).mean())
        if self.plain_defects_caught < LEAST_PLAIN_DEFECTS_CAUGHT:
            raise CheckFailed(
                f"The recipe catches only {self.plain_defects_caught:.0%} of plain synthetic defects, and "
                f"{LEAST_PLAIN_DEFECTS_CAUGHT:.0%} are needed. The good tablets vary too much: "
                "teach from more pictures, of one product, sharp and evenly lit."
            )

    def heat_maps(self, crops: Floats) -> Floats:
        return self.engine.heat_maps(crops) / self.threshold


def scores_of(maps: Floats) -> Floats:
    """A NaN anywhere in a map makes its score NaN."""
    scores: Floats = maps.max(axis=(1, 2))
    return scores


def open_scorer(recipe: Recipe, threads: int = 0) -> Scorer:
    """The fastest precision that proves itself. With 0 threads, OpenVINO takes every core."""

    def at(precision: str) -> Scorer:
        shape = recipe.settings.geometry.crop_shape
        return Scorer(OpenVinoEngine(recipe.onnx, shape, precision, threads), recipe)

    *faster, exact = cpu_precisions()
    for precision in faster:
        try:
            return at(precision)
        except CheckFailed:
            continue
    return at(exact)
