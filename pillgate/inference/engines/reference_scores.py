"""What an engine makes of a recipe's reference crops. It is kept in the cache, but never taken on trust."""

import json
import random
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from pillgate.imaging.pixels import Floats
from pillgate.inference.engines.base import Engine, checked_maps
from pillgate.inference.recipe import Network, Reference, SampleKind

SAME_SHARE = 1e-5  # of a score


@dataclass
class ReferenceScores:
    """Raw measurements, made when first asked for. Thresholds and verdicts are always worked out anew."""

    scores: dict[int, float] = field(default_factory=dict)  # by the crop's place in the reference
    map_gaps: list[float] = field(default_factory=list)  # from each of the taught network's maps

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
        """Tries the good crop that weighs most on the threshold, the worst defect, and two by lot."""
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
