import numpy as np
import pytest

from pillgate.acquisition.camera import Frame, FrameClock
from pillgate.core.time import Moment


def stamps_of(ticks_at, period_s=0.008, count=600, waits_for_fit=True):
    """Each frame's true time and its stamp. Frames are held up at random, and some are found in a queue."""
    clock, rng = FrameClock(waits_for_fit=waits_for_fit), np.random.default_rng(0)
    for number in range(count):
        time = 100 + number * period_s
        found = time + rng.exponential(0.0005) + 0.005 * (number % 5 == 4)
        yield time, clock.stamp(Frame(None, number, ticks_at(time), Moment(time - 0.001, found)))


@pytest.mark.parametrize(
    ("rate", "modulus"), [(69.4e6, 2**64), (1e9, 2**32), (1e9, 10**9), (1e5, 2**16), (1e7, 2**24)]
)
def test_any_unit_and_any_wrap_is_placed_without_a_break(rate, modulus):
    for time, stamp in list(stamps_of(lambda time: int(time * rate) % modulus + 1))[150:]:
        assert stamp.due.middle == pytest.approx(time, abs=0.0005)


@pytest.mark.parametrize("ticks", [None, 7])
def test_without_timestamps_a_frame_is_placed_between_two_looks(ticks):
    for time, stamp in list(stamps_of(lambda _: ticks))[1:]:
        assert stamp.due.earliest <= time <= stamp.due.latest < time + 0.01


def test_a_reset_of_the_clock_is_no_wrap_and_places_nothing_wrongly():
    stamps = list(stamps_of(lambda time: int((time if time < 102 else time - 102) * 1e6) + 1))
    assert all(abs(stamp.due.middle - time) < 0.0005 for time, stamp in stamps if stamp)
    assert [bool(stamps[at][1]) for at in (249, 251, -1)] == [True, False, True]


def test_a_slow_machines_frames_are_placed_from_the_first_and_later_by_their_ticks():
    stamps = list(stamps_of(lambda time: int(time * 1e6), period_s=2, count=30, waits_for_fit=False))
    assert all(abs(stamp.due.middle - time) < 0.004 for time, stamp in stamps)
    assert stamps[0][1].ticks is None
    assert any(stamp.ticks for _, stamp in stamps)


@pytest.mark.parametrize(("delay_s", "is_placed"), [(0.003, True), (0.01, False)])
def test_no_frame_is_placed_while_the_latched_clock_shows_too_long_a_delay(delay_s, is_placed):
    clock, placed = FrameClock(waits_for_fit=True), []
    for number, time in enumerate(np.arange(100, 103, 1 / 30)):
        arrival = Moment(time + delay_s - 0.001, time + delay_s)
        placed.append(bool(clock.stamp(Frame(None, number, int(time * 69.4e6) % 2**26, arrival))))
        clock.bound(int(arrival.latest * 69.4e6) % 2**26, arrival.latest + 0.004)
    assert set(placed[40:]) == {is_placed}


def blocks_of(lasts_s, marks_first_row, held_from=None):
    """Each block's true end and its stamp, on a belt that changes its speed after 200 blocks."""
    clock, time = FrameClock(waits_for_fit=True, may_mark_first_row=True), 100
    for number, seconds in enumerate(np.interp(range(600), (200, 220), lasts_s)):
        first, time = time, time + seconds
        found = time + 0.01 * (number >= (held_from or np.inf))
        ticks = int(1e6 * (first if marks_first_row else time))
        yield time, clock.stamp(Frame(None, number, ticks, Moment(found - 0.001, found)))


@pytest.mark.parametrize("marks_first_row", [True, False])
@pytest.mark.parametrize("lasts_s", [(0.008, 0.03), (0.03, 0.008)], ids=["slows", "speeds up"])
def test_a_line_cameras_blocks_are_placed_through_a_change_of_speed(lasts_s, marks_first_row):
    for time, stamp in list(blocks_of(lasts_s, marks_first_row))[150:]:
        assert stamp.due.earliest == pytest.approx(time, abs=0.003)


@pytest.mark.parametrize("marks_first_row", [True, False])
def test_blocks_held_up_inside_a_line_camera_do_not_look_fresh(marks_first_row):
    for time, stamp in list(blocks_of((0.008, 0.012), marks_first_row, held_from=300))[300:400]:
        assert stamp.due.earliest < time + 0.001
