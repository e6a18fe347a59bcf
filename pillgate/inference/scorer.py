"""An engine that has proved itself on a recipe's reference crops, with a threshold of its own."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from pillgate.core.errors import CheckFailed
from pillgate.imaging.pixels import Floats, Picture
from pillgate.inference.engines import Engine, OpenVinoEngine, cpu_precisions
from pillgate.inference.recipe import Kind, Network, Recipe, Reference
from pillgate.inference.threshold import KNOWN_DEFECT_MARGIN, fit_threshold

# Shares of the threshold, or of the crop's own score where that is higher.
SCORE_TOLERANCE = 0.06
MAP_TOLERANCE = 0.15
LEAST_PLAIN_DEFECTS_CAUGHT = 0.95
MOST_GOOD_GIVEN_UP = 0.25  # to catch a known defect

T = TypeVar("T")


class Stage:
    """Gives maps and scores in units of the threshold: alone, this stage would reject above 1."""

    def __init__(self, engine: Engine, network: Network, recipe: Recipe) -> None:
        self.engine = engine
        self._reference = reference = recipe.reference
        maps = engine.heat_maps(reference.crops[:: reference.stride])
        scores, expected = scores_of(maps), scores_of(network.maps)
        self._raw_scores = dict(zip(range(0, len(reference.crops), reference.stride), scores, strict=True))

        good = self._raw(reference.of(Kind.GOOD))
        sane = ((good > 0) & (good < np.inf)).all()
        self.threshold = fit_threshold(good, recipe.settings.false_reject_rate) if sane else np.nan

        yardstick = np.maximum(expected, self.threshold)
        self.parity_error = float((np.abs(scores - expected) / yardstick).max())
        map_error = float((scores_of(np.abs(maps - network.maps)) / yardstick).max())
        if not (self.parity_error <= SCORE_TOLERANCE and map_error <= MAP_TOLERANCE):
            raise CheckFailed(
                f"{engine.name} differs from the recipe's reference by {self.parity_error:.1%} in scores and "
                f"{map_error:.1%} in maps. Reinstall OpenVINO, or teach the recipe again."
            )

    def heat_maps(self, crops: Floats) -> Floats:
        return self.engine.heat_maps(crops) / self.threshold

    def score(self, crop: Picture) -> float:
        return float(self.heat_maps(crop[None]).max())

    def reference_scores(self, indices: Iterable[int]) -> Floats:
        return self._raw(indices) / self.threshold

    def _raw(self, indices: Iterable[int]) -> Floats:
        wanted = list(indices)
        for index in set(wanted) - set(self._raw_scores):
            self._raw_scores[index] = self.engine.heat_maps(self._reference.crops[index][None]).max()
        return np.array([self._raw_scores[index] for index in wanted], float)


class Scorer(Stage):
    """Stage 1. It must catch the recipe's defects by itself, since it may have to run alone."""

    def __init__(self, engine: Engine, recipe: Recipe) -> None:
        super().__init__(engine, recipe.stage1, recipe)
        reference = recipe.reference
        known = self.reference_scores(reference.of(Kind.KNOWN)) / KNOWN_DEFECT_MARGIN
        if known.min(initial=1) < 1:
            given_up = (self.reference_scores(reference.of(Kind.GOOD)) > known.min()).mean()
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


def check_catches(scores: Floats, reference: Reference) -> float:
    """Returns the share of the plain defects that these scores of the reference crops reject."""
    caught = float((scores[reference.of(Kind.PLAIN)] > 1).mean())
    if caught < LEAST_PLAIN_DEFECTS_CAUGHT:
        raise CheckFailed(
            f"The recipe catches only {caught:.0%} of plain synthetic defects, and "
            f"{LEAST_PLAIN_DEFECTS_CAUGHT:.0%} are needed. The good tablets vary too much: "
            "teach for more steps, from more pictures, of one product, sharp and evenly lit."
        )
    for name, score in zip(reference.known_names, scores[reference.of(Kind.KNOWN)], strict=True):
        if not score > 1:
            raise CheckFailed(
                f"On this PC the recipe would pass its known defect {name}. Teach it again here."
            )
    return caught


def scores_of(maps: Floats) -> Floats:
    """A NaN anywhere in a map makes its score NaN."""
    scores: Floats = maps.max(axis=(1, 2))
    return scores


def open_scorer(recipe: Recipe, threads: int = 0) -> Scorer:
    return fastest_proven(recipe.stage1, recipe, threads, lambda engine: Scorer(engine, recipe))


def fastest_proven(network: Network, recipe: Recipe, threads: int, prove: Callable[[Engine], T]) -> T:
    """Tries each precision until one is not refused. With 0 threads, OpenVINO takes every core."""

    def at(precision: str) -> T:
        shape = recipe.settings.geometry.crop_shape
        return prove(OpenVinoEngine(network.onnx, shape, precision, threads, network.onnx_data))

    *faster, exact = cpu_precisions()
    for precision in faster:
        try:
            return at(precision)
        except CheckFailed:
            continue
    return at(exact)
