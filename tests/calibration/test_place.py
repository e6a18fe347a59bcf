"""Distances along the belt, from tablets: to a later camera, and to the gate."""

from contextlib import nullcontext
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from pillgate.acquisition.frame_processor import FrameProcessor
from pillgate.calibration.guide import Refused, Step
from pillgate.calibration.report import report_page
from pillgate.calibration.session import FirstCamera, Front
from pillgate.calibration.steps.gate import distance_of
from pillgate.calibration.steps.place import fronts_seen, place_of
from pillgate.config.model import parse_config
from pillgate.core.time import Moment
from pillgate.daemon.devices import lanes_of, scene_of
from pillgate.daemon.station import fitted
from pillgate.plc.commissioning import CounterLog, CounterReading
from pillgate.rig.description import MM_PER_PX
from pillgate.rig.feeder import spread
from tests.calibration.workbench import Workbench, checks, failures

LANES, SPEED_MM_S = 5, 100
RNG = np.random.default_rng(0)
UNEVEN_MM = 50 + np.cumsum(RNG.uniform(8, 30, 30))
EVEN_MM = 50 + 20.0 * np.arange(30)
IN_LANES = RNG.integers(LANES, size=30)


def fronts(at_mm, lanes=0):
    times = at_mm / SPEED_MM_S
    return [Front(Moment(time, time + 0.002), lane) for time, lane in np.broadcast(times, lanes)]


def readings(sensed_mm=(), to_mm=1500):
    return [
        CounterReading(Moment(mm / SPEED_MM_S, mm / SPEED_MM_S), mm, int(np.searchsorted(sensed_mm, mm)))
        for mm in np.arange(0, to_mm, 0.5)
    ]


@pytest.mark.parametrize("at_mm", [120, 0, -40])
def test_the_distance_is_found_though_each_camera_misses_a_tablet(at_mm):
    seen, arrived = fronts(UNEVEN_MM, IN_LANES), fronts(UNEVEN_MM + at_mm, IN_LANES)
    del seen[3], arrived[9]
    distance = place_of(seen, arrived, readings(), LANES)
    assert (distance.mm, distance.doubt_mm) == pytest.approx((at_mm, 0.2), abs=0.01)
    assert len(distance.each_mm) == 28


def test_tablets_at_even_gaps_are_told_apart_by_their_lanes():
    distance = place_of(fronts(EVEN_MM, IN_LANES), fronts(EVEN_MM + 120, IN_LANES), readings(), LANES)
    assert distance.mm == pytest.approx(120)


@pytest.mark.parametrize(
    ("seen", "arrived", "refusal"),
    [
        ((EVEN_MM, 0), (EVEN_MM + 120, 0), "taken for one another"),
        ((UNEVEN_MM, IN_LANES), (UNEVEN_MM + 120, LANES - 1 - IN_LANES), "`mirrored`.*`lane_order`"),
        ((UNEVEN_MM, 2), (UNEVEN_MM + 120, 2), "which way the lanes run"),
        ((UNEVEN_MM, IN_LANES), (UNEVEN_MM + 120, (IN_LANES + 1) % LANES), "other lanes"),
        ((UNEVEN_MM, IN_LANES), (UNEVEN_MM + 120 + RNG.uniform(0, 5, 30), IN_LANES), "slide"),
    ],
    ids=["even gaps", "mirrored", "middle lane", "shifted lanes", "sliding"],
)
def test_tablets_that_prove_no_place_are_refused(seen, arrived, refusal):
    with pytest.raises(Refused, match=refusal):
        place_of(fronts(*seen), fronts(*arrived), readings(), LANES)


def test_an_even_stream_that_already_runs_gives_no_gate_distance():
    assert distance_of(fronts(UNEVEN_MM), readings(UNEVEN_MM + 150)).mm == pytest.approx(150, abs=0.1)
    # Only the shortest of the distances that fit has had time for all twenty.
    with pytest.raises(Refused, match="taken for one another"):
        distance_of(fronts(EVEN_MM[:20]), readings(EVEN_MM - 5, to_mm=EVEN_MM[19] + 20))


class LaterCamera(Workbench):
    """It sees the first camera's tablets in a mirror, further along the belt."""

    def __init__(self, at_mm):
        super().__init__()
        self.station["camera"]["max_delay_ms"] = 0.5
        self.first, self.at_mm, self.counter = Workbench(), at_mm, CounterLog()
        self.first.station = self.station.copy()
        self.calibration = self.first.calibrate(Step.BELT).calibration
        self.station["cameras"] = {"top": {}, "bottom": {"path": "other", "at_mm": 100, "mirrored": True}}

    @property
    def config(self):
        return parse_config(self.station).of_camera("bottom")

    @property
    def site(self):
        return replace(
            super().site, follow_counter=lambda: nullcontext(self.counter), watch_first=self.watch_first
        )

    def read(self, timeout_s):
        frame = super().read(timeout_s)
        self.counter.add(CounterReading(frame.arrival, 1000 * frame.arrival.middle, 0))
        return frame

    def watch_first(self, counter):
        def so_far():
            while first.number < self.number:
                found.extend(next(looks))
            return found

        first, found = self.first, []
        first.number = self.number
        processor = FrameProcessor(
            first.config.camera, scene_of(first.config, self.calibration), 1030, counter.odometer
        )
        frames = (first.read(0) for _ in count())
        looks = fronts_seen(lanes_of(first.config, self.calibration), processor, frames)
        return nullcontext(FirstCamera(0, 150, so_far))

    def watching(self):
        width_mm = self.identity.width * MM_PER_PX
        placements = [
            one.shifted(self.ahead_mm)
            for one in spread(self.cutouts, [0] * 28, 250, np.random.default_rng(0))
        ]
        self.first.studio.sensor.load(placements)
        self.studio.sensor.load(
            replace(one, centre_mm=(width_mm - one.centre_mm[0], one.centre_mm[1])).shifted(self.at_mm)
            for one in placements
        )


def test_a_mirrored_cameras_place_is_measured_and_kept():
    bench = LaterCamera(at_mm=62.5)
    run = bench.calibrate(Step.PLACE, active=bench.calibration)
    assert not failures(run)
    assert fitted(bench.config, run.calibration).camera.at_mm == pytest.approx(62.5, abs=0.3)
    assert 0.5 < checks(run)["Its doubt"].value < 0.9
    assert b"Distance from the first camera" in report_page(run, "line")
