"""The score above which a tablet is rejected, from a few good tablets and a stated false-reject rate.

A score is a maximum over many places, so it is fitted with a Gumbel distribution, as a line through the
ranked scores. The highest few are left out: among good pictures are some with dust or a missed defect,
and a threshold that made room for them would let real defects through.
"""

import numpy as np

from pillgate.imaging.pixels import Floats

LOWEST_SHARE_IGNORED, HIGHEST_SHARE_IGNORED = 0.2, 0.06
# A real defect must score this far past a threshold, for another engine to catch it too.
KNOWN_DEFECT_MARGIN = 1.05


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
