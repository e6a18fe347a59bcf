"""The score above which a tablet is rejected, from a few good tablets and a stated false-reject rate.

A score is a maximum over many places, so its logarithm is fitted with a Gumbel distribution. The fit
is a line through the ordered scores that leaves out the highest, so one bad picture cannot lift it.
"""

import numpy as np

from pillgate.imaging.pixels import Floats

LOWEST_SHARE_IGNORED = 0.25
HIGHEST_SHARE_IGNORED = 0.04


def fit_threshold(good_scores: Floats, false_reject_rate: float) -> float:
    return float(np.exp(_tail_point(np.log(good_scores), false_reject_rate)))


def likely_rates(count: int, false_reject_rate: float) -> tuple[float, float]:
    """Where the real false-reject rate falls 9 times in 10, when the fit has only `count` tablets."""
    trials = np.random.default_rng(0).gumbel(size=(count, 2000))
    real_rates = 1 - np.exp(-np.exp(-_tail_point(trials, false_reject_rate)))
    low, high = np.quantile(real_rates, (0.05, 0.95))
    return float(low), float(high)


def _tail_point(samples: Floats, rate: float) -> Floats:
    count = len(samples)
    expected = _gumbel_quantile((np.arange(count) + 0.56) / (count + 0.12))  # Gringorten's positions
    used = slice(int(count * LOWEST_SHARE_IGNORED), -max(1, round(count * HIGHEST_SHARE_IGNORED)))
    slope, offset = np.polyfit(expected[used], np.sort(samples, axis=0)[used], 1)
    point: Floats = offset + slope * _gumbel_quantile(np.asarray(1 - rate))
    return point


def _gumbel_quantile(probability: Floats) -> Floats:
    quantile: Floats = -np.log(-np.log(probability))
    return quantile
