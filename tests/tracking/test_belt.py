import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pillgate.core.alarms import Alarm
from pillgate.plc.links.base import LinkKind
from pillgate.rig.cutouts import Truth
from pillgate.rig.description import LineDescription
from pillgate.rig.faults import Fault
from pillgate.rig.layout import BLOCK_MM
from pillgate.rig.plc import Wiring
from tests.kit import STATION
from tests.traffic import LANE_MM, lying, stream, traffic
from tests.virtual_line import VirtualLine, station_on

BAD = Truth.DEFECTIVE


def test_good_tablets_pass_and_bad_ones_do_not_at_the_closest_spacing():
    line = VirtualLine(traffic(3, gaps_mm=(26, 60)), seconds_per_crop=0.002).run()
    assert line.passed == [fate.truth is Truth.GOOD for fate in line.referee.fates]
    assert line.report["unproven_passes"] == line.report["late"] == 0
    assert line.totals["seen"] == line.report["fed"]
    assert line.totals["passed"] == line.report["passed"]


def test_passing_goes_on_across_the_wrap_of_the_counter():
    assert all(VirtualLine([lying(start) for start in range(14_700, 15_100, 45)]).run().passed)


@pytest.mark.parametrize("bad_at", [470, 530])
def test_a_good_tablet_close_to_a_bad_one_is_ejected_with_it(bad_at):
    line = VirtualLine([lying(500), lying(bad_at, BAD)]).run()
    assert line.passed == [False, False]
    assert line.totals["rejected"] == {"defect": 1, "neighbour": 1}


def test_a_bad_tablet_in_the_next_lane_is_no_neighbour():
    assert VirtualLine([lying(500), lying(501, BAD, lane=1)]).run().passed == [True, False]


def test_two_good_tablets_close_together_pass_together():
    line = VirtualLine([lying(500, length_mm=8), lying(515, length_mm=8)]).run()
    assert line.passed == [True, True]
    assert line.report["unproven_passes"] == 0


def test_a_good_tablet_passes_though_the_next_is_too_near_a_bad_one():
    line = VirtualLine([lying(500, length_mm=6), lying(520, length_mm=6), lying(540, BAD, length_mm=6)]).run()
    assert line.passed == [True, False, False]
    assert line.totals["rejected"] == {"defect": 1, "neighbour": 1}
    assert line.report["unproven_passes"] == 0


def test_a_neighbour_still_coming_into_view_at_the_deadline_counts_as_a_reject():
    line = VirtualLine([lying(500), lying(525, length_mm=110)]).run()
    assert line.passed == [False, False]
    assert line.totals["rejected"]["neighbour"] == 1


def test_an_object_across_two_lanes_blocks_both():
    line = VirtualLine([lying(500, off_centre_mm=LANE_MM / 2), lying(525), lying(525, lane=1)]).run()
    assert line.passed == [False] * 3
    assert line.totals["rejected"] == {"across_lanes": 1, "neighbour": 2}


@pytest.mark.parametrize("lost_mm", [490, 530])
def test_unseen_belt_beside_a_tablet_stops_its_pass_and_is_recorded(lost_mm):
    line = VirtualLine([lying(500), lying(900)], lost_blocks={int(lost_mm / BLOCK_MM) + 1}).run()
    assert line.passed == [False, True]
    assert line.totals["rejected"] == {"unseen_belt": 1}
    assert line.totals["unseen_spans"] == 1
    assert BLOCK_MM <= line.totals["unseen_mm"] < 5 * BLOCK_MM


def test_a_loss_that_the_frame_numbers_hide_shows_in_the_position():
    line = VirtualLine(
        [lying(500), lying(900)], lost_blocks={int(530 / BLOCK_MM) + 1}, hides_losses=True
    ).run()
    assert line.passed == [False, True]
    assert line.totals["rejected"] == {"not_ready": 1}
    assert [one.detail["alarm"] for one in line.entries if getattr(one, "kind", "") == "alarm_raised"] == [
        "belt_scale"
    ]


@pytest.mark.parametrize(
    ("score", "reason"),
    [(math.nan, "bad_score"), (-math.inf, "bad_score"), (0.0, "bad_score"), (None, "inference_lost")],
)
def test_a_score_that_is_no_score_is_a_reject(score, reason):
    line = VirtualLine([lying(500)], bend_score=lambda _: score).run()
    assert line.passed == [False]
    assert line.totals["rejected"] == {reason: 1}


@pytest.mark.parametrize("mm_per_count", ["0.046", "0.047", "0.048", "0.049"])
def test_a_wrong_encoder_scale_is_measured_and_passes_nothing_unproven(mm_per_count):
    line = VirtualLine(traffic(2, gaps_mm=(26, 60)), STATION.replace("0.05", mm_per_count)).run()
    assert 150 * line.tracker.sights[0].scale.error == pytest.approx(
        150 * (float(mm_per_count) / 0.05 - 1), abs=1
    )
    assert Alarm.BELT_SCALE in line.tracker.alarms(line.time)
    assert line.report["unproven_passes"] == 0


@pytest.mark.parametrize(("scale_error", "passes"), [(None, False), (0.05, False), (0.001, True)])
def test_where_frames_overlap_only_matched_travel_proves_the_scale(scale_error, passes):
    station = STATION.replace("  path", "  thin_window: true\n  frame_rate_hz: 300\n  path").replace(
        "150", "142.3"
    )
    assert VirtualLine([lying(500)], station, scale_error=scale_error).run().passed == [passes]


def test_no_belt_is_recorded_as_unseen_twice_while_the_plc_is_silent():
    lost = set(range(140, 300, 4))
    line = VirtualLine([lying(3500)], faults=frozenset([Fault.PLC_RESTART]), lost_blocks=lost).run()
    assert len(lost) * BLOCK_MM < line.totals["unseen_mm"] < 1600  # all that went by meanwhile


def test_unseen_belt_is_recorded_on_both_sides_of_a_plc_restart():
    blind = set(range(int(500 / BLOCK_MM), int(3500 / BLOCK_MM)))
    line = VirtualLine([lying(4000)], lost_blocks=blind, faults=frozenset([Fault.PLC_RESTART])).run()
    assert line.passed == [True]
    assert line.totals["unseen_spans"] == 2
    assert line.totals["unseen_mm"] == pytest.approx(1500, abs=100)  # the counter was off for the rest


@pytest.mark.parametrize(("silent_s", "recorded"), [(0, []), (0.6, [0.6])])
def test_belt_that_goes_by_before_the_plcs_first_answer_is_on_record(silent_s, recorded):
    line = VirtualLine([lying(1500)], loses_reply=lambda time: time < silent_s).run()
    events = [one for one in line.entries if getattr(one, "kind", "") == "uncounted_belt"]
    assert [one.detail["seconds"] for one in events] == pytest.approx(recorded, abs=0.08)


def test_frames_are_overdue_once_the_belt_has_gone_the_gates_distance_without_one():
    overdue = []
    blind = set(range(int(500 / BLOCK_MM), int(800 / BLOCK_MM)))
    line = VirtualLine([lying(1000)], lost_blocks=blind)
    line.meddle = lambda _: line.tracker.alarms(line.time) and overdue.append(line.time)
    assert line.run().passed == [True]
    assert (overdue[0], overdue[-1]) == pytest.approx((0.65, 0.8), abs=0.02)


def test_nothing_passes_while_an_alarm_stands():
    def refuse(line):
        line.daemon.production.calibration_refusal = "It is damaged." if line.time < 1 else None

    line = VirtualLine([lying(500), lying(1200)], meddle=refuse).run()
    assert line.passed == [False, True]
    assert line.totals["rejected"] == {"not_ready": 1}


def test_under_overload_the_detector_is_spent_on_tablets_that_can_still_make_it():
    seconds_per_crop = 0.02
    line = VirtualLine(traffic(3, gaps_mm=(26, 60), bad_share=0), seconds_per_crop=seconds_per_crop).run()
    assert line.report["passed"] >= 0.8 * 2.7 / seconds_per_crop
    assert line.report["late"] == line.totals["rejected"]["late"] > 100
    assert line.report["unproven_passes"] == 0


def test_under_overload_an_unsteady_detector_wastes_little_on_tablets_that_then_miss():
    waver = partial(np.random.default_rng(0).uniform, -0.015, 0.015)
    line = VirtualLine(traffic(6, gaps_mm=(26, 60), bad_share=0), seconds_per_crop=0.02, waver=waver).run()
    assert line.report["passed"] >= 0.92 * 5.7 / 0.02
    assert line.daemon.status["timing"]["late_by_step"].get("worker", 0) <= 3


def test_a_stream_of_twice_what_the_detector_holds_still_passes_most_of_that():
    """Shed here and there, every tablet would lack the proof of a neighbour."""
    dense = LineDescription(speed_mm_s=400, gap_mm=(3, 5), gate={"distance_mm": 150, "valve_ms": 3})
    placements = stream(dense, 3, bad_share=0)
    seconds_per_crop = 2 * 2.5 / len(placements)
    line = VirtualLine(placements, station_on(dense), line=dense, seconds_per_crop=seconds_per_crop).run()
    assert line.report["passed"] >= 0.8 * len(placements) / 2
    assert line.report["unproven_passes"] == 0


def test_a_pass_whose_acknowledgement_is_lost_is_counted_as_unconfirmed():
    line = VirtualLine([lying(500)])
    line.loses_reply = lambda _: (
        any(hasattr(seen, "window") for seen in line.plc.observations) and line.time < 0.7
    )
    line.run()
    assert line.passed == [True]
    assert (line.totals["passed"], line.totals["unconfirmed"]) == (0, 1)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 1000),
    closest_mm=st.floats(1, 26),
    seconds_per_crop=st.floats(0.001, 0.03),
    workers=st.integers(1, 3),
    lost_blocks=st.sets(st.integers(40, 260), max_size=6),
    faults=st.frozensets(st.sampled_from([Fault.PLC_RESTART, Fault.LINE_NOISE, Fault.BELT_STOP])),
    wiring=st.builds(Wiring, st.sampled_from(LinkKind)),
    faults_begin=st.floats(0, 2),
)
def test_no_crowding_load_or_fault_lets_anything_pass_unproven(seed, closest_mm, **trouble):
    line = VirtualLine(traffic(2, seed, gaps_mm=(closest_mm, 80)), **trouble).run()
    assert line.report["unproven_passes"] == line.report["escapes"] == 0
