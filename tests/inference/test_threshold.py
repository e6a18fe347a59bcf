import numpy as np
import pytest

from pillgate.inference.threshold import fit_threshold, likely_rates


def good_scores(count, seed):
    return np.exp(np.random.default_rng(seed).gumbel(0, 0.15, count))


@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_the_threshold_gives_the_rate_asked_for_within_the_stated_range(rate):
    line = good_scores(200_000, seed=1000)
    real = np.array([(line > fit_threshold(good_scores(44, seed), rate)).mean() for seed in range(300)])
    low, high = likely_rates(44, rate)
    assert np.median(real) == pytest.approx(rate, rel=0.25)
    assert ((low <= real) & (real <= high)).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("count", [10, 44])
def test_it_does_not_matter_how_bad_the_worst_picture_is(count):
    scores = np.sort(good_scores(count, seed=0))
    assert fit_threshold(np.append(scores[:-1], 1e6), 0.01) == fit_threshold(scores, 0.01)


def test_more_tablets_narrow_the_range():
    (few_low, few_high), (many_low, many_high) = likely_rates(10, 0.01), likely_rates(200, 0.01)
    assert few_low < many_low < 0.01 < many_high < few_high
