"""An engine that has proved itself on a recipe's reference crops, with a threshold of its own."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import cast

import numpy as np

from pillgate.imaging.cutting import CropSource
from pillgate.imaging.pixels import Floats, Picture
from pillgate.inference.choice import Choice, EngineFault
from pillgate.inference.engines.checksums import checked_maps
from pillgate.inference.engines.engine import BatchEngine, Engine
from pillgate.inference.engines.evidence import ReferenceScores, scores_of
from pillgate.inference.probe import PROBE_CROPS, Assessed, Probe, Run
from pillgate.inference.recipe import Network, Recipe, SampleKind
from pillgate.inference.threshold import fit_threshold

# Shares of the threshold, or of the crop's own score where that is higher.
SCORE_TOLERANCE = 0.06
MAP_TOLERANCE = 0.15


class Stage:
    """Gives maps and scores in units of the threshold: alone, this stage would reject above 1."""

    def __init__(
        self, engine: Engine, network: Network, recipe: Recipe, evidence: ReferenceScores | None = None
    ) -> None:
        self.engine = engine
        self._probe: Probe | None = None
        network = network.as_run_by(engine.name)
        self._reference, self._evidence = recipe.reference, evidence or ReferenceScores()
        scores, map_gaps = self._evidence.compare(engine, network, self._reference)
        expected = scores_of(network.maps)

        good = self._evidence.score(engine, self._reference, self._reference.of(SampleKind.GOOD))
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

    @cached_property
    def probe_crops(self) -> list[Picture]:
        """The first few of the reference's defects that this stage would reject by itself."""
        defects = self._reference.of(SampleKind.KNOWN) + self._reference.of(SampleKind.PLAIN)
        caught = (index for index in defects if self.reference_scores([index])[0] > 1)
        return [self._reference.crops[index] for index in islice(caught, PROBE_CROPS)]

    def start_probing(self) -> None:
        """Notes the results that every later probe must reproduce."""
        self._probe = Probe(self.probe_crops, self._run)

    def probe(self) -> None:
        """Raises EngineFault unless the engine still rejects a known defect exactly as it did."""
        assert self._probe, "an opened stage has started probing"
        self._probe.check()

    def heat_maps(self, crops: Floats) -> Floats:
        return np.array([heat_map for _, heat_map in self.assess(list(crops), -np.inf)])

    def score(self, crop: Picture) -> float:
        return self.assess([crop], np.inf)[0][0]

    @cached_property
    def takes_raw(self) -> bool:
        return isinstance(self.engine, BatchEngine)

    @property
    def _run(self) -> Run:
        """It does not refer to the stage, or the probe would keep a dropped stage's memory on the card."""
        return partial(_run_batch if self.takes_raw else _run_each, self.engine, self.threshold)

    def assess(self, tablets: Sequence[CropSource], maps_above: float) -> list[Assessed]:
        """Each tablet's score, with its map at least where the score is above `maps_above`.

        Raises EngineFault, and gives no result at all, if any of them is not its tablet's own.
        """
        results = self._run(tablets, maps_above)
        if self._probe:
            for tablet, result in zip(tablets, results, strict=True):
                self._probe.watch(tablet, result)
        return results

    def reference_scores(self, indices: Iterable[int]) -> Floats:
        return self._evidence.score(self.engine, self._reference, indices) / self.threshold


def _run_each(
    engine: Engine, threshold: float, tablets: Sequence[CropSource], maps_above: float
) -> list[Assessed]:
    maps = (checked_maps(engine, cast(Picture, crop)[None])[0] / threshold for crop in tablets)
    return [(float(heat_map.max()), heat_map) for heat_map in maps]


def _run_batch(
    engine: Engine, threshold: float, tablets: Sequence[CropSource], maps_above: float
) -> list[Assessed]:
    return [
        (float(np.float32(score) / threshold), None if heat_map is None else heat_map / threshold)
        for score, heat_map in cast(BatchEngine, engine).score(tablets, maps_above * threshold)
    ]
