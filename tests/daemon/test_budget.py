"""What `check` foretells of close tablets, held against what the tracker does with them."""

from dataclasses import replace

import pytest
import yaml

from pillgate.config.model import InferenceConfig, parse_config
from pillgate.core.errors import CheckFailed
from pillgate.daemon.budget import Effort, check_cameras, cycle_budget, cycle_timing
from pillgate.plc.links.base import LinkKind, TextTiming
from pillgate.plc.protocol import WINDOWS_PER_LANE
from pillgate.rig.description import LineDescription
from pillgate.rig.plc import Wiring
from tests.kit import STATION
from tests.tracking.kit import Belt, lying
from tests.traffic import lying as placed
from tests.virtual_line import VirtualLine, station_on


def budget_of(tablet_mm=18, **sections):
    values = yaml.safe_load(STATION)
    for name, keys in sections.items():
        values[name] |= keys
    config = parse_config(values)
    return cycle_budget(config, tablet_mm / config.camera.mm_per_px, 128)


@pytest.mark.parametrize(("tablet_mm", "gap_mm"), [(18, 40), (18, 22), (18, 4), (6, 2), (6, 10)])
def test_a_reject_costs_as_many_good_tablets_as_foretold(tablet_mm, gap_mm):
    budget = budget_of(tablet_mm, belt={"min_gap_mm": gap_mm})
    starts = [100 + number * (tablet_mm + gap_mm) for number in range(15)]
    timing = {"opening_mm": 15.45, "closing_mm": 20.6, "max_error_mm": 5, "distance_mm": 400, "batch": 8}
    belt = Belt(
        *(lying(start, tablet_mm) for start in starts), speed_error_mm=budget.position_error_mm - 1, **timing
    )
    belt.work_to(starts[-1] + 500, bad=[starts[7]])
    assert belt.fates.count("neighbour") == budget.spacing.lost_per_reject
    assert (gap_mm > budget.spacing.least_gap_mm) == (belt.fates.count("passed") == 14)


def test_a_gate_that_is_far_enough_for_lone_tablets_may_be_too_near_for_a_stream():
    near = {"distance_mm": 133}
    budget_of(gate=near).check()
    budget_of(gate=near, belt={"min_gap_mm": 30}).check()
    with pytest.raises(CheckFailed, match="Move the gate back"):
        budget_of(gate=near, belt={"min_gap_mm": 4}).check()


def test_a_stream_takes_twice_as_much_of_the_link():
    budget_of(belt={"max_rate_per_s": 250}).check()
    with pytest.raises(CheckFailed, match="The link can take"):
        budget_of(belt={"max_rate_per_s": 250, "min_gap_mm": 20}).check()


def test_tiny_close_tablets_on_a_fast_belt_need_more_windows_than_the_plc_has():
    with pytest.raises(CheckFailed, match="windows a lane"):
        budget_of(5, belt={"min_gap_mm": 2}).check()


def test_a_card_scores_a_batch_in_the_time_of_one_tablet_and_is_shared_by_the_workers():
    config = parse_config(yaml.safe_load(STATION) | {"inference": {"workers": 1}})
    cpu, card = (cycle_budget(config, 300, 128, Effort(0.001, 0.004, batch)) for batch in (0, 4))
    assert cpu.steps_ms == card.steps_ms and "card" not in cpu.capacity_per_s
    assert cpu.capacity_per_s["detector"] == pytest.approx(200)
    assert (card.capacity_per_s["detector"], card.capacity_per_s["card"]) == pytest.approx((500, 1000))


def test_the_budget_leaves_no_more_time_for_an_answer_than_the_daemon_does():
    plc = {"link": "s7", "handshake": "simple", "address": "127.0.0.1", "db": 7, "scan_ms": 5}
    values = yaml.safe_load(STATION) | {"belt": {"lanes": 4, "cycle_ms": 100}, "plc": plc}
    values["camera"]["scan"] = "triggered"
    del values["gate"]
    config = parse_config(values)
    budget = cycle_budget(config, 300, 128)
    answer_ms = budget.spare_ms + budget.steps_ms["exposure"] + budget.steps_ms["transfer"]
    assert answer_ms == pytest.approx(1000 * cycle_timing(config).answer_s)


@pytest.mark.parametrize("link", [LinkKind.SERIAL, LinkKind.MODBUS_RTU])
def test_the_closest_stream_that_the_budget_accepts_loses_nothing(link):
    line = LineDescription(lanes=1, speed_mm_s=400, gap_mm=1, gate={"distance_mm": 300, "valve_ms": 15})

    def run(tablet_mm, count):
        placements = [placed(400 + at * (tablet_mm + 1), length_mm=tablet_mm, lanes=1) for at in range(count)]
        return VirtualLine(
            placements, station_on(line), line=line, wiring=Wiring(link), seconds_per_crop=0.001
        ).run()

    config = run(18, 1).daemon.station.config
    fitting = (
        mm for mm in range(4, 20) if cycle_budget(config, mm / 0.06, 128).spacing.windows <= WINDOWS_PER_LANE
    )
    assert all(run(next(fitting), 80).passed)


def test_more_cores_lift_every_ceiling_but_the_serial_ones(monkeypatch):
    effort = Effort(0.001, 0.001, grabber_s=0.0005, main_loop_s=0.0004, recorder_s=0.0001, stage2_s=0.001)

    def ceilings(cores, effort=effort):
        for name in ("fast_cores", "allowed_cores"):
            monkeypatch.setattr(f"pillgate.daemon.ipc.pool.{name}", lambda: frozenset(range(cores)))
        found = effort.ceilings_per_s(InferenceConfig(), TextTiming(scan_s=0.005, batch=8))
        return [round(found[part]) for part in ("grabber", "main loop", "detector", "stage 2", "processor")]

    assert ceilings(2) == [2000, 2500, 1000, 1000, 500]
    assert ceilings(8) == [2000, 2500, 4000, 2000, 2000]
    assert ceilings(2, replace(effort, card_batch=4, inference_s=0.001)) == [2000, 2500, 1600, 1000, 1000]


def test_a_stream_is_refused_if_two_cameras_could_not_tell_its_tablets_apart():
    def two_cameras(**belt):
        budget = budget_of(18, belt={"max_speed_mm_s": 400, **belt})
        budget = replace(budget, position_error_mm=9, allowed_error_mm=10)
        return {"top": budget, "bottom": budget}

    check_cameras(two_cameras())
    check_cameras(two_cameras(min_gap_mm=2))
    check_cameras({"": two_cameras(min_gap_mm=0)["top"]})
    with pytest.raises(CheckFailed, match="could not be paired"):
        check_cameras(two_cameras(min_gap_mm=0))


def test_views_share_the_workers_but_each_has_its_own_grabber():
    effort = Effort.of_views([Effort(0.001, 0.002, grabber_s=0.001), Effort(0.001, 0.004, grabber_s=0.004)])
    ceilings = effort.ceilings_per_s(
        InferenceConfig(workers=1), parse_config(yaml.safe_load(STATION)).plc.timing
    )
    assert (ceilings["grabber"], ceilings["detector"]) == pytest.approx((250, 125))
