from collections import Counter
from itertools import pairwise, repeat

import cv2
import numpy as np
import pytest

from pillgate.core.errors import BadInput
from pillgate.core.position import Span
from pillgate.core.scanning import Scan
from pillgate.imaging.pixels import PixelFormat
from pillgate.rig.cutouts import Truth, canaries
from pillgate.rig.description import MM_PER_PX, LineDescription
from pillgate.rig.feeder import Stream, crowd, mixture, spread
from pillgate.rig.layout import CLEAR_MM, CameraView
from pillgate.rig.plc import Wiring
from pillgate.rig.runs.live import FEEDS, Hopper
from pillgate.rig.runs.simulation import Trial
from pillgate.rig.runs.steering import Action
from tests.kit import OVAL, cutout_of, sensor_and_flat
from tests.traffic import LANE_MM, LANES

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


DENSE = LineDescription(lanes=2, speed_mm_s=400, gap_mm=(3, 5))


def test_a_stream_keeps_its_gaps_from_one_helping_to_the_next_and_they_set_its_rate():
    stream = Stream(CUTOUTS, DENSE, 1, np.random.default_rng(0))
    placements = [one for mm in range(0, 4000, 200) for one in stream.fill(repeat(0), Span(mm, mm + 200))]
    for lane in range(2):
        spans = [placement.span for placement in placements if placement.lane == lane]
        gaps = [after.start - before.end for before, after in pairwise(spans)]
        assert (min(gaps), max(gaps)) == pytest.approx((3, 5), abs=0.1)
    assert len(placements) / 10 == pytest.approx(stream.rate_per_s, rel=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_crowded_tablets_really_touch_and_neither_hides_the_other(seed):
    line = LineDescription(lanes=1, gap_mm=(3, 5))
    pair = Stream(CUTOUTS, line, 1, np.random.default_rng(seed)).fill(iter([0, 0]), Span(2, 100))

    def seen(placements):
        sensor, _ = sensor_and_flat(OVAL, PixelFormat.MONO8)
        sensor.load(placements)
        mask = (sensor.block(0, 1024) > 80).astype(np.uint8)
        return cv2.connectedComponents(mask)[0] - 1, int(mask.sum())

    (apart, area), (together, touching_area) = (
        seen(pair),
        seen(crowd(CUTOUTS, pair, Span(0, 100), CameraView(line=line))),
    )
    assert (apart, together) == (2, 1)
    assert touching_area == pytest.approx(area, rel=0.003)


@pytest.mark.parametrize(
    ("scan", "feed"),
    [
        *((Scan.LINE, feed) for feed in FEEDS),
        (Scan.TRIGGERED, Action.MIXED),
        (Scan.TRIGGERED, Action.ONE_BY_ONE),
    ],
)
def test_an_endless_feed_holds_what_was_asked_for_and_keeps_its_tablets_apart(scan, feed):
    view = CameraView(scan).paced(30)
    hopper = Hopper(CUTOUTS, Trial(30, 1, 0.2, frozenset(), 0, Wiring(), view), view)
    hopper.load(feed)
    placements, start_mm = [], 0
    while start_mm < 10_000:
        more, start_mm = hopper.helping(start_mm)
        placements += more
    defective = np.mean([CUTOUTS[one.cutout].truth is Truth.DEFECTIVE for one in placements])
    assert defective == pytest.approx({"mixed": 0.2, "defects": 1}.get(feed, 0), abs=0.07)
    if feed != "one-by-one":
        assert len(placements) / start_mm * 1000 == pytest.approx(30, rel=0.1)
    for lane in range(LANES):
        spans = [one.span for one in placements if feed == "one-by-one" or one.lane == lane]
        assert min(after.start - before.end for before, after in pairwise(spans)) >= CLEAR_MM
    if view.is_indexed:
        assert {round(one.span.middle % view.pitch_mm) for one in placements} == {15}
