"""The figures of one detector on labelled pictures. Areas, shares and their intervals are percentages."""

from collections import Counter
from dataclasses import dataclass

import cv2
import numpy as np
from sklearn.metrics import average_precision_score, precision_recall_curve

from pillgate.imaging.pixels import Floats, Mask
from pillgate.training.labelled import Sample

PRO_FALSE_POSITIVE_LIMIT = 0.3
UNSCORED = 1e9  # an object rejected without a score ranks above every scored one
_Z = 1.96  # intervals are of 95%
_RESAMPLES = 2000
_LEVEL_BITS = 10  # of a float's mantissa: pixels within 0.1% of each other count as equal
_LEVELS = 1 << (8 + _LEVEL_BITS)


@dataclass(frozen=True)
class Count:
    count: int
    of: int
    interval: tuple[float, float]

    @classmethod
    def among(cls, count: int, of: int) -> "Count":
        """With Wilson's interval, which stays sound at none and at all."""
        middle = count + _Z**2 / 2
        reach = _Z * (count * (of - count) / of + _Z**2 / 4) ** 0.5
        low, high = (100 * (middle + side * reach) / (of + _Z**2) for side in (-1, 1))
        return cls(count, of, (max(0.0, low), min(100.0, high)))


@dataclass(frozen=True)
class Figures:
    image_auroc: float
    image_auroc_interval: tuple[float, float]
    average_precision: float
    f1: float  # at the recipe's threshold
    best_f1: float  # at the threshold that suits these pictures best, as papers give it
    pixel_auroc: float | None
    au_pro: float | None
    escapes: Count
    false_rejects: Count
    escapes_by_kind: dict[str, Count]


class PixelCollector:
    """Counts pixels by their level, so that memory does not grow with the pictures' size or number."""

    def __init__(self) -> None:
        self._clean, self._marked, self._by_region = np.zeros((3, _LEVELS))

    def add(self, anomaly: Floats, mask: Mask) -> None:
        # Positive floats sort as their bits do.
        levels = np.abs(anomaly, dtype=np.float32).view(np.int32) >> (23 - _LEVEL_BITS)
        marked = mask > 0
        clean = levels[(levels > 0) & ~marked]  # most of a photograph lies beyond the crop, at 0
        np.add.at(self._clean, clean, 1.0)
        self._clean[0] += marked.size - np.count_nonzero(marked) - len(clean)
        if marked.any():
            regions = cv2.connectedComponents(mask)[1][marked].astype(int)
            np.add.at(self._marked, levels[marked], 1.0)
            np.add.at(self._by_region, levels[marked], 1 / np.bincount(regions)[regions])

    def auroc(self) -> float | None:
        return self._area(self._marked, 1.0)

    def au_pro(self) -> float | None:
        """Mean overlap per defect region, against false positives up to the limit (Bergmann et al., 2019)."""
        return self._area(self._by_region, PRO_FALSE_POSITIVE_LIMIT)

    def _area(self, found: Floats, limit: float) -> float | None:
        if not (found.any() and self._clean.any()):
            return None
        false, true = (np.append(0, each[::-1].cumsum() / each.sum()) for each in (self._clean, found))
        within = false < limit
        curve = np.append(true[within], np.interp(limit, false, true)), np.append(false[within], limit)
        return 100 * float(np.trapezoid(*curve)) / limit


class ScoreCollector:
    """Scores are in units of the threshold."""

    def __init__(self) -> None:
        self.samples: list[Sample] = []
        self.scores: list[float] = []
        self.pixels = PixelCollector()

    def add(self, sample: Sample, score: float) -> None:
        self.samples.append(sample)
        self.scores.append(score if 0 < score < UNSCORED else UNSCORED)

    def split(self) -> tuple[Floats, Floats]:
        """The scores of the good pictures, and of the defective."""
        scores, defective = np.array(self.scores), np.array([sample.defective for sample in self.samples])
        return scores[~defective], scores[defective]

    def escapes_when_rejecting(self, false_rejects: int) -> int:
        """At the strictest threshold that rejects no more good tablets than that."""
        good, defective = self.split()
        return int((defective <= np.append(np.sort(good)[::-1], 0)[false_rejects]).sum())

    def figures(self) -> Figures:
        good, defective = self.split()
        labels = [sample.defective for sample in self.samples]
        wins = (1 + np.sign(defective[:, None] - good)) / 2
        precision, recall, _ = precision_recall_curve(labels, self.scores)
        escapes = int((defective <= 1).sum())
        false_rejects = int((good > 1).sum())
        caught = len(defective) - escapes
        kinds = Counter(sample.kind for sample in self.samples if sample.defective)
        passed = Counter(
            sample.kind for sample, score in zip(self.samples, self.scores, strict=True) if score <= 1
        )
        return Figures(
            image_auroc=100 * float(wins.mean()),
            image_auroc_interval=_resampled(wins),
            average_precision=100 * float(average_precision_score(labels, self.scores)),
            f1=100 * 2 * caught / (2 * caught + escapes + false_rejects),
            best_f1=100 * float((2 * precision * recall / np.maximum(precision + recall, 1e-12)).max()),
            pixel_auroc=self.pixels.auroc(),
            au_pro=self.pixels.au_pro(),
            escapes=Count.among(escapes, len(defective)),
            false_rejects=Count.among(false_rejects, len(good)),
            escapes_by_kind={kind: Count.among(passed[kind], count) for kind, count in kinds.items()},
        )


def _resampled(wins: Floats) -> tuple[float, float]:
    """The bootstrap interval of AUROC, good and defective pictures being drawn apart."""
    rng = np.random.default_rng(0)
    rows, columns = (
        rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES) / count for count in wins.shape
    )
    low, high = 100 * np.quantile(((rows @ wins) * columns).sum(axis=1), (0.025, 0.975))
    return float(low), min(100.0, float(high))
