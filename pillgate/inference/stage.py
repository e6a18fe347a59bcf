"""An engine that has proved itself on a recipe's reference crops, and the threshold that is fitted to it.

A score is a maximum over many places, so it is fitted with a Gumbel distribution, as a line through the
ranked scores. The highest few are left out: among good pictures are some with dust or a missed defect,
and a threshold that made room for them would let real defects through.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import cast

import numpy as np

from pillgate.imaging.crop import CropSource
from pillgate.imaging.pixels import Floats, Picture
from pillgate.inference.choice import Choice, EngineFault
from pillgate.inference.engines.base import BatchEngine, Engine, checked_maps
from pillgate.inference.engines.reference_scores import ReferenceScores, scores_of
from pillgate.inference.probe import PROBE_CROPS, Assessed, Probe, Run
from pillgate.inference.recipe import Network, Recipe, SampleKind

LOWEST_SHARE_IGNORED, HIGHEST_SHARE_IGNORED = 0.2, 0.06
# A real defect must score this far past a threshold, for another engine to catch it too.
KNOWN_DEFECT_MARGIN = 1.05

# Shares of the threshold, or of the crop's own score where that is higher.
SCORE_TOLERANCE = 0.06
MAP_TOLERANCE = 0.15


def fit_threshold(good_scores: Floats, false_reject_rate: float) -> float:
    count = len(good_scores)
    expected = _gumbel_quantile((np.arange(count) + 0.56) / (count + 0.12))  # Gringorten's positions
    fitted = slice(int(count * LOWEST_SHARE_IGNORED), -max(1, int(count * HIGHEST_SHARE_IGNORED)))
    slope, offset = np.polyfit(expected[fitted], np.sort(good_scores)[fitted], 1)
    return float(offset + slope * _gumbel_quantile(np.asarray(1 - false_reject_rate)))


def likely_rates(rejected: int, count: int) -> tuple[float, float]:
    """Where the real rate lies 9 times in 10, given the count on held-out tablets (Clopper and Pearson).

    The fitted tail would promise a narrower range, but real tablets keep to it too loosely.
    """
    rng = np.random.default_rng(0)
    low = np.quantile(rng.beta(rejected, count - rejected + 1, 20_000), 0.05) if rejected else 0
    high = np.quantile(rng.beta(rejected + 1, count - rejected, 20_000), 0.95) if rejected < count else 1
    return float(low), float(high)


def _gumbel_quantile(probability: Floats) -> Floats:
    quantile: Floats = -np.log(-np.log(probability))
    return quantile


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
