"""One stage of the cascade: an engine, its threshold, and the checks that it still scores as it should.

At the start, the engine's anomaly maps of the recipe's reference crops are compared with the trained
network's. While the line runs, a probe scores known defects again: a checksum cannot see into the network,
so it misses damaged weights and a layer that has stopped.
"""

import json
import math
import random
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import cast

import numpy as np

from pillgate.imaging.crop import CropSource, RawCrop
from pillgate.imaging.pixels import Floats, Picture
from pillgate.inference.choice import Choice, EngineFault
from pillgate.inference.engines.base import CURE, Engine, RawPatchEngine, Scored, checked_maps, row_sums
from pillgate.inference.recipe import Network, Recipe, Reference, SampleKind
from pillgate.inference.tuning import MapTuner

SAME_SHARE = 1e-5  # of a score

PROBE_CROPS = 2  # they take turns, so that no engine can pass by repeating itself
REMEMBERED = 64  # results; twice what the GPU's buffers hold

Run = Callable[[Sequence[CropSource], float], list[Scored]]  # given the score above which maps are wanted

LOWEST_SHARE_IGNORED, HIGHEST_SHARE_IGNORED = 0.2, 0.06
# A real defect must score this far past a threshold, for another engine to catch it too.
KNOWN_DEFECT_MARGIN = 1.05

# Shares of the threshold, or of the crop's own score where that is higher.
SCORE_TOLERANCE = 0.06
MAP_TOLERANCE = 0.15


@dataclass
class ReferenceScores:
    """Raw measurements, made when first asked for. Thresholds and verdicts are always worked out anew."""

    scores: dict[int, float] = field(default_factory=dict)  # by the crop's place in the reference
    map_gaps: list[float] = field(default_factory=list)  # from each of the trained network's maps

    def compare(self, engine: Engine, network: Network, reference: Reference) -> tuple[Floats, Floats]:
        """The scores of the crops that the network has maps of, and the widest gap from each map."""
        indices = range(0, len(reference.crops), reference.stride)
        if not self.map_gaps:
            maps = checked_maps(engine, reference.crops[:: reference.stride])
            self.scores |= zip(indices, scores_of(maps).tolist(), strict=True)
            self.map_gaps = scores_of(np.abs(maps - network.maps)).tolist()
        return self.score(engine, reference, indices), np.array(self.map_gaps)

    def score(self, engine: Engine, reference: Reference, indices: Iterable[int]) -> Floats:
        wanted = list(indices)
        for index in set(wanted) - set(self.scores):
            self.scores[index] = float(checked_maps(engine, reference.crops[index][None]).max())
        return np.array([self.scores[index] for index in wanted], float)

    def still_holds(self, engine: Engine, reference: Reference) -> bool:
        """Tries the good crop that weighs most on the threshold, the worst defect, and two at random."""
        known, good = list(self.scores), reference.of(SampleKind.GOOD)
        worst = (max(among, key=self.scores.__getitem__) for among in (good, known))
        tried = sorted({*worst, *random.sample(known, 2)})
        scores = scores_of(checked_maps(engine, reference.crops[tried]))
        return bool(np.allclose(scores, [self.scores[index] for index in tried], SAME_SHARE, atol=0))

    def to_bytes(self) -> bytes:
        return json.dumps({"scores": list(self.scores.items()), "map_gaps": self.map_gaps}).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> "ReferenceScores":
        stored = json.loads(content)
        return cls(dict(stored["scores"]), stored["map_gaps"])


def scores_of(maps: Floats) -> Floats:
    """A NaN anywhere in a map makes its score NaN."""
    scores: Floats = maps.max(axis=(1, 2))
    return scores


@dataclass(frozen=True)
class _Result:
    sums: bytes  # of the tablet's rows
    score: float
    anomaly_map: Floats | None

    def has_values_of(self, other: "_Result") -> bool:
        if self.score != other.score:
            return False
        if self.anomaly_map is None or other.anomaly_map is None:
            return True
        return np.array_equal(self.anomaly_map, other.anomaly_map)


class Probe:
    """`defects` are crops that scored above the threshold at the start. `run` scores tablets."""

    def __init__(self, defects: Sequence[Picture], run: Run) -> None:
        self._defects, self._run = defects, run
        self._recent: deque[_Result] = deque(maxlen=REMEMBERED)
        self._turn = 0
        self._expected = [self._result_of(defect) for defect in defects]
        self._recent.extend(self._expected)
        for result in self._expected:
            if not 1 < result.score < math.inf:
                raise EngineFault(
                    f"The engine gives a known defect a score of {result.score:.3g}, so it would pass. {CURE}"
                )

    def check(self) -> None:
        """Scores the next defect, whose score and map must be the same as at the start, bit for bit."""
        if not self._defects:  # only a verifier that decides nothing, since it has no doubt band
            return
        result, expected = self._result_of(self._defects[self._turn]), self._expected[self._turn]
        self._turn = (self._turn + 1) % len(self._defects)
        if not result.has_values_of(expected):
            raise EngineFault(
                f"The engine's result for a known defect has changed: its score was {expected.score:.6g}, "
                f"and is {result.score:.6g}. {CURE}"
            )
        self._recent.append(result)

    def watch(self, tablet: CropSource, assessed: Scored) -> None:
        """Rechecks a result that another tablet just had. Nearly equal crops can share one in int8."""
        result = _Result(_sums_of(tablet), *assessed)
        twins = [other for other in self._recent if other.score == result.score]
        if any(result.sums != other.sums and result.has_values_of(other) for other in twins):
            for _ in self._defects:
                self.check()
            if not self._result_of(tablet).has_values_of(result):
                raise EngineFault(f"The engine gave one tablet the result of another. {CURE}")
        self._recent.append(result)

    def _result_of(self, tablet: CropSource) -> _Result:
        [assessed] = self._run([tablet], -math.inf)
        return _Result(_sums_of(tablet), *assessed)


def _sums_of(tablet: CropSource) -> bytes:
    return row_sums(tablet.raw if isinstance(tablet, RawCrop) else tablet).tobytes()


def fit_threshold(good_scores: Floats, false_reject_rate: float) -> float:
    """A score is a maximum over many places, so a Gumbel distribution is fitted to the ranked scores.

    The highest few are left out. Some good pictures have dust or a missed defect, and a threshold that made
    room for them would let real defects through.
    """
    count = len(good_scores)
    expected = _gumbel_quantile((np.arange(count) + 0.56) / (count + 0.12))  # Gringorten's positions
    fitted = slice(int(count * LOWEST_SHARE_IGNORED), -max(1, int(count * HIGHEST_SHARE_IGNORED)))
    slope, offset = np.polyfit(expected[fitted], np.sort(good_scores)[fitted], 1)
    return float(offset + slope * _gumbel_quantile(np.asarray(1 - false_reject_rate)))


def _gumbel_quantile(probability: Floats) -> Floats:
    quantile: Floats = -np.log(-np.log(probability))
    return quantile


class Stage:
    """Gives maps and scores in units of the threshold: alone, this stage would reject above 1."""

    choice: Choice  # set by whoever chose the engine

    def __init__(
        self, engine: Engine, network: Network, recipe: Recipe, raw_scores: ReferenceScores | None = None
    ) -> None:
        self.engine = engine
        self._probe: Probe | None = None
        self._tuner = MapTuner(recipe.tuning, 1 if network is recipe.stage1 else 2, recipe.settings.band)
        network = network.as_run_by(engine.name)
        self._reference = recipe.reference
        self._raw_scores = raw_scores or ReferenceScores()
        scores, map_gaps = self._raw_scores.compare(engine, network, self._reference)
        expected = scores_of(network.maps)

        good = self._raw_scores.score(engine, self._reference, self._reference.of(SampleKind.GOOD))
        sane = ((good > 0) & (good < np.inf)).all()
        self.threshold = fit_threshold(good, recipe.settings.false_reject_rate) if sane else np.nan

        scale = np.maximum(expected, self.threshold)
        self.parity_error = float((np.abs(scores - expected) / scale).max())
        map_error = float((map_gaps / scale).max())
        if not (self.parity_error <= SCORE_TOLERANCE and map_error <= MAP_TOLERANCE):
            raise EngineFault(
                f"{engine.name} differs from the recipe's reference by {self.parity_error:.1%} in scores and "
                f"{map_error:.1%} in maps. Reinstall its library, or teach the recipe again."
            )

    @cached_property
    def probe_crops(self) -> list[Picture]:
        """The first few of the reference's defects that this stage would reject by itself."""
        defects = self._reference.of(SampleKind.KNOWN) + self._reference.of(SampleKind.PLAIN)
        caught = (index for index in defects if self.untuned_scores([index])[0] > 1)
        return [self._reference.crops[index].copy() for index in islice(caught, PROBE_CROPS)]

    def start_probing(self) -> None:
        """Notes the results that every later probe must reproduce."""
        self._probe = Probe(self.probe_crops, self._run)

    def forget_reference(self) -> None:
        """For a process that will only score and probe. The crops are most of a small model's memory."""
        self._reference = replace(self._reference, crops=np.empty(0))

    def probe(self) -> None:
        """Raises EngineFault unless the engine still rejects a known defect exactly as it did."""
        assert self._probe, "an opened stage has started probing"
        self._probe.check()

    def anomaly_maps(self, crops: Floats) -> Floats:
        return np.array([anomaly_map for _, anomaly_map in self.assess(list(crops), -np.inf)])

    def score(self, crop: Picture) -> float:
        return self.assess([crop], np.inf)[0][0]

    @property
    def takes_raw(self) -> bool:
        """Not cached: while a kept proof is checked, the engine is a stand-in that takes only crops."""
        return hasattr(self.engine, "score")  # as a `RawPatchEngine` has

    @property
    def _run(self) -> Run:
        """It does not refer to the stage, or the probe would keep a dropped stage's memory on the card."""
        return partial(_run_together if self.takes_raw else _run_each, self.engine, self.threshold)

    def assess(self, tablets: Sequence[CropSource], maps_above: float) -> list[Scored]:
        """Each tablet's score, with its map at least where the score is above `maps_above`.

        Raises EngineFault, and gives no result at all, if any of them is not its tablet's own.
        """
        results = self._run(tablets, self._tuner.maps_above(maps_above))
        if self._probe:
            for tablet, result in zip(tablets, results, strict=True):
                self._probe.watch(tablet, result)
        return list(map(self._tuner.tuned, tablets, results))

    def reference_scores(self, indices: Iterable[int]) -> Floats:
        """As the line would score those crops. Where a tuning reads the map, that is made anew."""
        wanted = list(indices)
        scores = self.untuned_scores(wanted)
        tuned = scores * self._tuner.sensitivity
        for at in np.flatnonzero(list(map(self._tuner.reads_map, scores))):
            tuned[at] = self.score(self._reference.crops[wanted[at]])
        return tuned

    def untuned_scores(self, indices: Iterable[int]) -> Floats:
        return self._raw_scores.score(self.engine, self._reference, indices) / self.threshold


def _run_each(
    engine: Engine, threshold: float, tablets: Sequence[CropSource], maps_above: float
) -> list[Scored]:
    maps = (checked_maps(engine, cast(Picture, crop)[None])[0] / threshold for crop in tablets)
    return [(float(anomaly_map.max()), anomaly_map) for anomaly_map in maps]


def _run_together(
    engine: Engine, threshold: float, tablets: Sequence[CropSource], maps_above: float
) -> list[Scored]:
    return [
        (float(np.float32(score) / threshold), None if anomaly_map is None else anomaly_map / threshold)
        for score, anomaly_map in cast(RawPatchEngine, engine).score(tablets, maps_above * threshold)
    ]
