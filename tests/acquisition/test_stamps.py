import numpy as np
import pytest

from pillgate.acquisition.camera import Frame
from pillgate.acquisition.stamps import FrameClock
from pillgate.core.clock import Moment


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
