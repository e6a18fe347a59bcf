import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pillgate.core.position import EncoderHistory
from pillgate.core.time import Moment


def steady(speed=1000):
    track = EncoderHistory(1030, 0.05)
    for time in np.arange(0, 1, 0.01):
        assert track.add(Moment(time - 0.001, time + 0.001), speed * time)
    return track


@given(speeds=st.lists(st.floats(0, 1000), min_size=2, max_size=8), asked=st.floats(0.1, 1.2))
def test_the_bounds_hold_the_truth_however_the_speed_changes(speeds, asked):
    times = np.linspace(0, 1.2, len(speeds) + 1)
    travel = np.concatenate([[0], np.cumsum(np.diff(times) * speeds)])
    track, rng = EncoderHistory(1000, 0.05), np.random.default_rng(0)
    for time in np.arange(0.1, 1, 0.01):
        read = Moment(time - rng.uniform(0, 0.004), time + rng.uniform(0, 0.004))
        assert track.add(read, np.interp(time, times, travel) // 0.05 * 0.05)
    bounds = track.at(Moment(asked, asked))
    assert bounds.start - 1e-6 <= np.interp(asked, times, travel) <= bounds.end + 1e-6


def test_the_bounds_are_tight_between_readings_and_widen_after_the_last():
    assert steady().at(Moment(0.505, 0.505)).length < 3
    assert steady().at(Moment(1.05, 1.05)).length > 50


@pytest.mark.parametrize("position", [980, 1010])
def test_running_backwards_or_too_fast_is_noticed(position):
    assert not steady().add(Moment(0.999, 1.001), position)


def test_a_slight_overspeed_is_noticed_over_many_readings():
    with pytest.raises(AssertionError):
        steady(speed=1060)


def test_nothing_is_known_from_before_the_first_reading():
    assert steady().at(Moment(-0.01, -0.01)) is None


def test_a_deadline_is_never_later_than_the_belt():
    assert 1.18 < steady().soonest_at(1200) <= 1.2
