import numpy as np
import pytest

from pillgate.inference.stage import fit_threshold
from pillgate.training.validation import likely_rates


def good_scores(count, seed):
    return np.random.default_rng(seed).gumbel(1, 0.15, count)


@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_the_threshold_gives_the_rate_asked_for(rate):
    line = good_scores(200_000, seed=1000)
    real = [(line > fit_threshold(good_scores(44, seed), rate)).mean() for seed in range(300)]
    assert np.median(real) == pytest.approx(rate, rel=0.25)


def test_the_stated_range_holds_even_if_the_tail_is_not_the_fitted_kind():
    def dusty(count, seed):
        return good_scores(count, seed) * np.where(
            np.random.default_rng(seed + 5000).random(count) < 0.04, 3, 1
        )

    line, held = dusty(100_000, seed=1000), []
    for scores in (dusty(55, seed) for seed in range(200)):
        threshold = fit_threshold(scores, 0.01)
        low, high = likely_rates(int((scores > threshold).sum()), len(scores))
        held.append(low <= (line > threshold).mean() <= high)
    assert np.mean(held) >= 0.9


@pytest.mark.parametrize(("count", "odd"), [(10, 1), (44, 2), (55, 3)])
def test_it_does_not_matter_how_bad_the_worst_pictures_are(count, odd):
    scores = np.sort(good_scores(count, seed=0))
    assert fit_threshold(np.append(scores[:-odd], [1e6] * odd), 0.01) == fit_threshold(scores, 0.01)


def test_more_tablets_narrow_the_range():
    (few_low, few_high), (many_low, many_high) = likely_rates(1, 50), likely_rates(4, 200)
    assert few_low < many_low < 0.02 < many_high < few_high
