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


def errors_of(held_up_s, seed, latch=False):
    """Of each frame of an area camera, or NaN if it is not placed."""
    fit, rng, errors = ClockFit(), np.random.default_rng(seed), []
    for time in np.arange(0, 6, 1 / 30):
        ticks = int(time * 69.4e6)
        if latch:
            fit.bound(ticks, 100 + time + 0.003)
        placed = fit.place(ticks, 100 + time + rng.uniform(0, 0.002) + held_up_s(time, rng), queued=False)
        errors.append(np.nan if placed is None else placed - 100 - time)
    return np.abs(errors)


@pytest.mark.parametrize("busy", [(0, 0.7), (0.6, 2)])
@pytest.mark.parametrize("seed", range(4))
def test_a_busy_start_does_not_tilt_the_fit(busy, seed):
    errors = errors_of(lambda time, rng: rng.uniform(0.005, 0.015) * (busy[0] <= time < busy[1]), seed)
    assert np.nanmax(errors) < 0.003
    assert errors[-30:].max() < 0.001


def test_a_line_that_frames_no_longer_keep_to_is_given_up():
    """A backlog that drains evenly lies on a straight line too."""
    errors = errors_of(lambda time, rng: 0.01 * max(0, 1 - time), seed=0)
    assert np.nanmax(errors) < 0.007
    assert errors[-30:].max() < 0.001


def test_only_the_cameras_own_clock_shows_frames_that_are_all_held_up_alike():
    blind, latched = (errors_of(lambda time, rng: 0.01 * (time < 2), 0, latch) for latch in (False, True))
    assert np.nanmax(blind) > 0.009
    assert np.isnan(blind[60])  # the first prompt frame, which has the windows recalled
    assert np.nanmax(latched) < 0.001
    assert latched[-30:].max() < 0.001


def test_a_latched_clock_that_is_another_clock_is_passed_over():
    fit, _, last, ticks_at = fed(2)
    fit.bound(ticks_at(last + 50), last)
    assert fit.at(ticks_at(last)) == pytest.approx(last, abs=0.001)
