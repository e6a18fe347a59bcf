import numpy as np
import pytest

from pillgate.core.position import Odometer


def following(position_at, seconds=1.0):
    odometer, rng = Odometer(), np.random.default_rng(0)
    for time in np.arange(0, seconds, 0.01):
        odometer.add(time + rng.uniform(-0.001, 0.001), 2e8 + position_at(time))
    return odometer


@pytest.mark.parametrize("acceleration", [0, -800, 3000])
def test_the_speed_is_within_its_doubt(acceleration):
    fix = following(lambda time: 1000 * time + acceleration * time**2 / 2).at(0.99)
    assert (
        abs(fix.speed_mm_s - (1000 + 0.99 * acceleration)) < fix.doubt_mm_s < 0.04 * abs(acceleration) + 100
    )


def test_a_jump_of_the_counter_is_a_great_doubt():
    assert following(lambda time: 1000 * time - 5000 * (time > 0.9)).at(0.99).doubt_mm_s > 1000


def test_few_or_old_readings_say_nothing():
    assert following(lambda time: time, seconds=0.04).at(0.04) is None
    assert following(lambda time: time).at(1.5) is None
