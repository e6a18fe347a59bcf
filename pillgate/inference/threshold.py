"""The score above which a tablet is rejected, from a few good tablets and a stated false-reject rate.

A score is a maximum over many places, so its tail is fitted with a Gumbel distribution. The fit is a line
through the higher scores, near where it will be read. It leaves out the very highest, so that one bad
picture cannot lift it.
"""

import numpy as np

from pillgate.imaging.pixels import Floats

TAIL_SHARE = 0.4
FEWEST_IN_TAIL = 15
HIGHEST_SHARE_IGNORED = 0.02
# A real defect must score this far past a threshold, for another engine to catch it too.
KNOWN_DEFECT_MARGIN = 1.05


def fit_threshold(good_scores: Floats, false_reject_rate: float) -> float:
    count = len(good_scores)
    expected = _gumbel_quantile((np.arange(count) + 0.56) / (count + 0.12))  # Gringorten's positions
    tail = slice(-max(FEWEST_IN_TAIL, round(count * TAIL_SHARE)), -max(1, int(count * HIGHEST_SHARE_IGNORED)))
    slope, offset = np.polyfit(expected[tail], np.sort(good_scores)[tail], 1)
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
