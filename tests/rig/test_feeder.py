from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from pillgate.core.errors import BadInput
from pillgate.imaging.pixels import PixelFormat
from pillgate.rig.cutouts import Truth, canaries
from pillgate.rig.feeder import mixture, spread
from pillgate.rig.layout import CLEAR_MM, LANE_MM, LANES, MM_PER_PX
from tests.kit import OVAL, cutout_of, sensor_and_flat

CUTOUTS = [cutout_of()] * 3 + [cutout_of(truth=Truth.DEFECTIVE)] * 5 + canaries(cutout_of())


def test_the_mixture_has_its_shares_and_gives_every_tablet_its_go():
    order = mixture(CUTOUTS, 1000, 0.1, np.random.default_rng(0))
    assert Counter(CUTOUTS[index].truth for index in order) == {"good": 890, "defective": 100, "canary": 10}
    assert [order.count(index) for index in range(3, 8)] == [20] * 5


def test_tablets_keep_their_distance_in_every_lane():
    placements = spread(CUTOUTS, [0] * 280, 2000, np.random.default_rng(0))
    for lane in range(LANES):
        spans = [placement.span for placement in placements if placement.lane == lane]
        assert min(after.start - before.end for before, after in pairwise(spans)) >= CLEAR_MM
        assert 0 <= spans[0].start < spans[-1].end <= 2000


def test_a_rate_that_the_belt_cannot_carry_is_refused():
    with pytest.raises(BadInput, match="--rate"):
        spread(CUTOUTS, [0] * 200, 1000, np.random.default_rng(0))


@pytest.mark.parametrize("seed", range(4))
def test_the_sensor_draws_a_tablet_where_the_ground_truth_has_it(seed):
    sensor, _ = sensor_and_flat(OVAL, PixelFormat.MONO8)
    [placement] = spread(CUTOUTS, [0], 25, np.random.default_rng(seed))
    sensor.load([placement.shifted(2)])
    rows, columns = np.nonzero(sensor.block(0, 512) > 80)
    drawn = rows.min() * MM_PER_PX - 2, rows.max() * MM_PER_PX - 2
    assert drawn == pytest.approx((placement.span.start, placement.span.end), abs=0.3)
    assert 0 < columns.min() < columns.max() < LANE_MM / MM_PER_PX
