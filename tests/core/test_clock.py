import numpy as np
import pytest

from pillgate.core.clock import ClockFit

FRAME_S = 0.008


def fed(seconds, rate=69.4e6, offset=10**15):
    fit, rng = ClockFit(), np.random.default_rng(0)
    for time in np.arange(0, seconds, FRAME_S):
        placed = fit.place(offset + int(time * rate), 100 + time + rng.exponential(0.002), queued=False)
    return fit, placed, 100 + time, lambda at: offset + int((at - 100) * rate)


def test_nothing_is_placed_while_the_fit_warms_up():
    assert fed(0.5)[1] is None


@pytest.mark.parametrize("rate", [1e4, 69.4e6, 1e9])
@pytest.mark.parametrize("seconds", [1.2, 20])
def test_the_fit_finds_any_unit_through_jitter(rate, seconds):
    _, placed, true, _ = fed(seconds, rate)
    assert placed == pytest.approx(true, abs=0.0005)


@pytest.mark.parametrize("queued", [True, False])
def test_frames_held_up_keep_their_true_age(queued):
    fit, _, last, ticks_at = fed(5)
    for true in last + FRAME_S * np.arange(1, 200):
        assert fit.place(ticks_at(true), true + 0.05, queued=queued) == pytest.approx(true, abs=0.0005)


@pytest.mark.parametrize("jump_s", [-3, 0.05])
def test_a_jump_of_the_cameras_clock_voids_the_fit(jump_s):
    fit, _, last, ticks_at = fed(5)
    assert fit.place(ticks_at(last + FRAME_S + jump_s), last + FRAME_S, queued=False) is None


def test_the_fit_outlives_a_pause_if_it_still_holds():
    fit, _, last, ticks_at = fed(5)
    assert fit.place(ticks_at(last + 4), last + 4.001, queued=False) == pytest.approx(last + 4, abs=0.001)
    assert fit.place(ticks_at(last + 8), last + 8.05, queued=False) is None


def test_a_camera_without_timestamps_is_never_placed():
    fit = ClockFit()
    assert {fit.place(0, time, queued=False) for time in np.arange(0, 3, FRAME_S)} == {None}
