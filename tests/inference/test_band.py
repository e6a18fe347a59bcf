import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pillgate.core.band import Band, Scores
from pillgate.core.verdicts import Reason
from pillgate.inference.recipe import Size
from pillgate.training.validation import ScoreTable, affordable_share, fit_band

BAND = Band(low=0.8, high=1.5, verifier_weight=0.6, limit=0.9)
NONE = ScoreTable(np.empty(0), np.empty(0))
doubtful = st.floats(BAND.low, BAND.high, exclude_min=True)
scores = st.floats(1e-3, 1e3)


@given(stage1=scores, verifier=st.none() | st.floats())
def test_the_verifier_has_no_say_outside_the_band(stage1, verifier):
    if not Scores(BAND, stage1).needs_stage2:
        assert Scores(BAND, stage1, verifier).score == stage1
        assert (Scores(BAND, stage1).reason is Reason.GOOD) == (stage1 <= 1)


@given(stage1=doubtful, verifier=scores)
def test_the_verifier_moves_a_tablet_only_within_the_band(stage1, verifier):
    score = Scores(BAND, stage1, verifier).score
    assert BAND.low < score < Scores(BAND, stage1, 1.1 * verifier).score < BAND.high
    assert (score <= 1) == (stage1**0.4 * verifier**0.6 <= 0.9)


@pytest.mark.parametrize("verifier", [None, math.nan, math.inf, 0, -1])
def test_a_doubtful_tablet_without_a_sound_second_look_is_rejected(verifier):
    assert Scores(BAND, 0.81, verifier).reason is not Reason.GOOD


@pytest.mark.parametrize("band", [BAND, None])
@pytest.mark.parametrize("stage1", [math.nan, math.inf, 0, -1])
def test_a_broken_first_score_is_a_reject(band, stage1):
    assert not Scores(band, stage1).needs_stage2
    assert Scores(band, stage1, 0.1).reason is Reason.BAD_SCORE


def test_without_a_band_nothing_is_doubtful():
    alone = [Scores(None, score) for score in (0.99, 1, 1.01)]
    assert not any(one.needs_stage2 for one in alone)
    assert [one.reason for one in alone] == [Reason.GOOD, Reason.GOOD, Reason.DEFECT]


@given(stage1=doubtful, verifier=st.floats())
def test_a_doubtful_tablet_gets_one_second_look(stage1, verifier):
    assert Scores(BAND, stage1).needs_stage2
    assert not Scores(BAND, stage1, verifier).needs_stage2


@pytest.mark.parametrize("stage1", [0.5, 0.9, 2])
@pytest.mark.parametrize("verifier", [math.nan, math.inf, 0, -1])
def test_a_broken_second_score_is_a_reject(stage1, verifier):
    assert Scores(BAND, stage1, verifier).reason is Reason.BAD_SCORE


def drawn(count, stage1, stage2, seed):
    """With `stage1` and `stage2` at 1, good tablets: 2% of them score above 1 in each stage."""
    return ScoreTable(*np.random.default_rng(seed).gumbel(0.61, 0.1, (2, count)) * [[stage1], [stage2]])


def test_the_band_keeps_to_the_rates_asked_for():
    band, caught = fit_band(drawn(2000, 1, 1, 0), drawn(500, 1.7, 3, 1), NONE, 0.02, 0.2)
    line = drawn(20_000, 1, 1, 2)
    assert 0.005 < (line.cascade(band) > 1).mean() < 0.025
    assert 1 - caught.cascade < (1 - caught.stage1) / 4


def test_a_verifier_that_lets_defects_through_gets_no_band():
    assert fit_band(drawn(200, 1, 1, 0), drawn(500, 2, 0.2, 1), NONE, 0.02, 0.06)[0] is None


def test_a_known_defect_that_the_verifier_likes_is_still_caught():
    good, faint, known = (
        drawn(200, 1, 1, 0),
        drawn(500, 1.7, 3, 1),
        ScoreTable(np.array([1.1]), np.array([0.55])),
    )
    assert known.cascade(fit_band(good, faint, NONE, 0.02, 0.06)[0]) < 1
    assert known.cascade(fit_band(good, faint, known, 0.02, 0.06)[0]) > 1


def test_a_few_specked_good_tablets_hardly_loosen_the_band():
    clean = 0.6 + 0.05 * np.random.default_rng(0).gumbel(size=60)
    specked = np.where(np.arange(60) < 3, 1.4, clean)
    faint = ScoreTable(np.full(5, 3.0), np.full(5, 3.0))
    tight, loose = (fit_band(ScoreTable(one, one), faint, NONE, 0.01, 0.06)[0] for one in (clean, specked))
    assert loose.limit < 1.15 * tight.limit < 1.4


@pytest.mark.parametrize(
    ("budget_ms", "flops", "has_int8", "share"),
    [(1, 6e9, True, 0.1), (3, 6e9, True, 0.3), (3, 12e9, True, 0.15), (3, 6e9, False, 0.11)],
)
def test_the_band_is_as_wide_as_the_time_budget_allows(budget_ms, flops, has_int8, share):
    doubted = affordable_share(Size(parameters=1, flops=flops), budget_ms, has_int8=has_int8)
    band, _ = fit_band(drawn(2000, 1, 1, 0), drawn(500, 1.7, 3, 1), NONE, 0.01, doubted)
    line = drawn(5000, 1, 1, 2)
    assert np.mean([Scores(band, score).doubtful for score in line.stage1]) == pytest.approx(share, rel=0.2)


def test_a_verifier_that_is_one_defect_worse_by_chance_keeps_its_band():
    good, faint = drawn(200, 1, 1, 0), drawn(112, 1.7, 3, 1)
    good, faint = ScoreTable(good.stage1, good.stage1), ScoreTable(faint.stage1.copy(), faint.stage1.copy())
    faint.stage1[0], faint.stage2[0] = 1.2, 1e-3
    band, caught = fit_band(good, faint, NONE, 0.02, 0.2)
    assert band and caught.cascade < caught.stage1
    faint.stage1[:3], faint.stage2[:3] = 1.2, 1e-3
    assert fit_band(good, faint, NONE, 0.02, 0.2)[0] is None
