"""An engine that has proved itself on a recipe's reference crops, with a threshold of its own."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import cast

import numpy as np

from pillgate.imaging.cutting import Tablet
from pillgate.imaging.pixels import Floats, Picture
from pillgate.inference.choice import Choice, EngineFault
from pillgate.inference.engines.engine import BatchEngine, Engine
from pillgate.inference.engines.evidence import Evidence, scores_of
from pillgate.inference.recipe import Kind, Network, Recipe
from pillgate.inference.threshold import fit_threshold

# Shares of the threshold, or of the crop's own score where that is higher.
SCORE_TOLERANCE = 0.06
MAP_TOLERANCE = 0.15


class Stage:
    """Gives maps and scores in units of the threshold: alone, this stage would reject above 1."""

    def __init__(
        self, engine: Engine, network: Network, recipe: Recipe, evidence: Evidence | None = None
    ) -> None:
        self.engine = engine
        network = network.as_run_by(engine.name)
        self._reference, self._evidence = recipe.reference, evidence or Evidence()
        scores, map_gaps = self._evidence.compare(engine, network, self._reference)
        expected = scores_of(network.maps)

        good = self._evidence.score(engine, self._reference, self._reference.of(Kind.GOOD))
        sane = ((good > 0) & (good < np.inf)).all()
        self.threshold = fit_threshold(good, recipe.settings.false_reject_rate) if sane else np.nan

        yardstick = np.maximum(expected, self.threshold)
        self.parity_error = float((np.abs(scores - expected) / yardstick).max())
        map_error = float((map_gaps / yardstick).max())
        if not (self.parity_error <= SCORE_TOLERANCE and map_error <= MAP_TOLERANCE):
            raise EngineFault(
                f"{engine.name} differs from the recipe's reference by {self.parity_error:.1%} in scores and "
                f"{map_error:.1%} in maps. Reinstall its library, or teach the recipe again."
            )

    @cached_property
    def choice(self) -> Choice:
        """Whoever chose the engine replaces this with all that it knows."""
        return Choice(self.engine.name, self.threshold)

    def heat_maps(self, crops: Floats) -> Floats:
        return self.engine.heat_maps(crops) / self.threshold

    def score(self, crop: Picture) -> float:
        return float(self.heat_maps(crop[None]).max())

    @cached_property
    def takes_raw(self) -> bool:
        return isinstance(self.engine, BatchEngine)

    def assess(self, tablets: Sequence[Tablet], maps_above: float) -> list[tuple[float, Floats | None]]:
        """Each tablet's score, with its map at least where the score is above `maps_above`."""
        if not self.takes_raw:
            maps = (self.heat_maps(cast(Picture, crop)[None])[0] for crop in tablets)
            return [(float(heat_map.max()), heat_map) for heat_map in maps]
        scored = cast(BatchEngine, self.engine).score(tablets, maps_above * self.threshold)
        return [
            (
                float(np.float32(score) / self.threshold),
                None if heat_map is None else heat_map / self.threshold,
            )
            for score, heat_map in scored
        ]

    def reference_scores(self, indices: Iterable[int]) -> Floats:
        return self._evidence.score(self.engine, self._reference, indices) / self.threshold
