"""The count of unproven passes is only worth something if a wrong daemon makes it rise."""

from dataclasses import replace

import pytest

from pillgate.core.position import Span
from pillgate.plc.protocol import COUNTER_BITS, Code, wrapped
from pillgate.rig.cutouts import Truth
from pillgate.rig.description import LineDescription
from pillgate.rig.faults import Fault, Script
from pillgate.rig.layout import MM_PER_COUNT, CameraView, Motion
from pillgate.rig.referee import Delivered, GateOpened, JetsBlew, Loss, Referee, VerdictHeard
from tests.traffic import TRUTHS, lying, traffic
from tests.virtual_line import VirtualLine

PITCH = round(44 / MM_PER_COUNT)
BUSY = traffic(2, gaps_mm=(26, 120))


def unproven(placements=BUSY, **bent):
    return VirtualLine(placements, **bent).run().report["unproven_passes"]


def test_an_honest_daemon_has_none():
    assert unproven() == 0


def test_windows_shifted_by_one_tablet_raise_the_count():
    assert unproven(bend_verdict=lambda one: replace(one, start=wrapped(one.start + PITCH, COUNTER_BITS))) > 5


def test_a_shift_that_lands_exactly_on_the_next_tablet_is_caught_by_the_canary():
    row = [lying(500 + 44 * place, Truth.CANARY if place == 3 else Truth.GOOD) for place in range(4)]
    line = VirtualLine(row, bend_verdict=lambda one: replace(one, start=one.start + PITCH)).run()
    assert [fate.unproven for fate in line.referee.fates] == [False, False, False, True]


def test_widened_windows_raise_the_count():
    assert unproven(bend_verdict=lambda one: replace(one, length=one.length + PITCH)) > 5


def test_stale_frames_raise_the_count():
    assert unproven(stale_s=0.04) > 5


def fate_of(*observations):
    referee = Referee(Script([lying(500)]), TRUTHS, Motion(0.0))
    referee.note(observations)
    referee.settle(1000)
    return referee.fates[0]


SHOWN = Delivered(Span(0, 1000), 1.0)
OPENED = GateOpened(0, Span(483, 538))
PASS = VerdictHeard(0, Code.PASS, Span(483, 518), time=0.56, timely=True)


def test_one_timely_pass_for_a_tablet_that_was_shown_is_proof():
    fate = fate_of(SHOWN, OPENED, PASS)
    assert (fate.passed, fate.unproven, fate.late) == (True, False, False)
    assert 0.035 < fate.latency_s < 0.05


def test_a_tablet_partly_in_a_lost_frame_is_unproven():
    assert fate_of(Delivered(Span(0, 505), 0.5), Delivered(Span(512, 1000), 1.0), OPENED, PASS).unproven


def test_two_passes_for_one_tablet_are_no_proof():
    assert fate_of(SHOWN, OPENED, PASS, PASS).unproven


@pytest.mark.parametrize(
    ("passed", "unproven"), [((0, 1), [0, 0]), ((0, 0), [1, 1]), ((0,), [0, 1]), ((1,), [1, 0])]
)
def test_two_narrow_tablets_that_all_but_touch_each_need_a_pass_of_their_own(passed, unproven):
    pair = [lying(500, length_mm=7), lying(508, length_mm=7)]
    referee = Referee(Script(pair), TRUTHS, Motion(0.0))
    windows = [Span(one.span.start - 16, one.span.end + 1) for one in pair]
    referee.note([SHOWN, OPENED, *(replace(PASS, window=windows[which]) for which in passed)])
    referee.settle(1000)
    assert [fate.unproven for fate in referee.fates] == unproven


@pytest.mark.parametrize("lateness", [{"timely": False}, {"time": 0.645}])
def test_a_late_pass_is_no_proof(lateness):
    fate = fate_of(SHOWN, OPENED, replace(PASS, **lateness))
    assert (fate.unproven, fate.late) == (True, True)


def test_a_gate_still_closing_lets_a_tablet_through():
    assert fate_of(SHOWN, GateOpened(0, Span(450, 500.5))).unproven


def test_a_tablet_with_no_verdict_is_ejected_and_late():
    fate = fate_of(SHOWN)
    assert (fate.passed, fate.late, fate.latency_s) == (False, True, None)


def test_under_overload_only_timely_passes_and_defects_count_as_judged():
    row = [lying(500 + 50 * place) for place in range(6)]
    motion = Motion(0.0)
    referee = Referee(Script(row, frozenset([Fault.OVERLOAD]), 0.4), TRUTHS, motion)
    answers = [(Code.PASS, 0.05), (Code.DEFECT, 0.05), (Code.LATE, 0.05), (Code.PASS, 0.2)]
    for one, (code, delay_s) in zip(row, answers, strict=False):
        window, shown = Span(one.span.start - 15, one.span.end), motion.time_at(one.span.end)
        referee.note([VerdictHeard(one.lane, code, window, shown + delay_s, timely=True)])
    referee.settle(2000)
    assert referee.report()["overload"] == {"could_score": 3, "judged_in_time": 2}


NOTICE = replace(PASS, code=Code.NEIGHBOUR)
JETS = CameraView(line=LineDescription(speed_mm_s=400, gate={"kind": "jet", "valve_ms": 3}))


def refereed(placements, *observations, view=JETS):
    referee = Referee(Script(placements), TRUTHS, Motion(0.0, speed_mm_s=view.line.speed_mm_s), view)
    referee.note([SHOWN, *observations])
    referee.settle(2000)
    return referee


def heard(code, start, end):
    return VerdictHeard(0, code, Span(start, end), time=0.5, timely=True)


def test_a_neighbour_that_may_be_in_either_bin_is_proven_but_lost():
    fate = fate_of(SHOWN, GateOpened(0, Span(450, 505)), NOTICE)
    assert (fate.passed, fate.unproven, fate.loss) == (False, False, Loss.NEIGHBOUR)


def test_a_neighbours_notice_does_not_count_against_its_own_pass():
    fate = fate_of(SHOWN, OPENED, NOTICE, PASS)
    assert (fate.passed, fate.unproven, fate.loss) == (True, False, None)


@pytest.mark.parametrize(
    "heard", [[replace(NOTICE, timely=False)], [NOTICE, PASS, PASS], [replace(PASS, code=Code.EMPTY)]]
)
def test_a_refused_notice_a_second_pass_or_a_window_for_empty_belt_is_no_proof(heard):
    assert fate_of(SHOWN, OPENED, *heard).unproven


@pytest.mark.parametrize(("truth", "key"), [(Truth.DEFECTIVE, "escapes"), (Truth.CANARY, "unproven_passes")])
def test_a_bad_neighbour_that_the_jet_only_partly_meets_is_in_the_good_bin(truth, key):
    referee = refereed([lying(500, truth)], heard(Code.NEIGHBOUR, 498, 518), GateOpened(0, Span(450, 500.1)))
    assert referee.report()[key] == 1


@pytest.mark.parametrize(("goes_on", "passed"), [(True, True), (False, False)])
def test_a_puff_too_short_to_eject_a_good_tablet_still_loses_it(goes_on, passed):
    rests = GateOpened(0, Span(490, 509)), GateOpened(0, Span(508.5, 521), goes_on)
    [fate] = refereed([lying(500)], heard(Code.PASS, 498, 518), *rests).fates
    assert (fate.passed, fate.unproven) == (passed, False)


def test_a_jets_long_pass_is_proof_only_for_the_tablet_at_its_end():
    row = [lying(500 + 7 * place, length_mm=6) for place in range(3)]
    referee = refereed(row, heard(Code.PASS, 300, 513), GateOpened(0, Span(300, 516)))
    assert [fate.unproven for fate in referee.fates] == [True, False, True]


def test_a_pass_that_ends_further_from_its_tablet_than_the_station_allows_is_no_proof():
    assert refereed([lying(500)], heard(Code.PASS, 498, 525), OPENED).fates[0].unproven


def test_neighbours_lost_beyond_the_reach_of_any_reject_are_counted():
    row = [lying(500 + 22 * place, Truth.DEFECTIVE if place == 2 else Truth.GOOD) for place in range(6)]
    codes = dict.fromkeys((0, 1, 3, 4), Code.NEIGHBOUR) | {2: Code.DEFECT, 5: Code.LATE}
    verdicts = [heard(codes[place], one.span.start - 2, one.span.end) for place, one in enumerate(row)]
    report = refereed(row, *verdicts).report()
    assert report["good_lost"] == {"judged_defective": 0, "neighbour": 4, "late": 1, "other": 0}
    assert report["neighbours_beyond_reach"] == 1


def test_the_jets_duty_is_measured_over_the_feed_alone():
    blasts = JetsBlew(400, 5, 1), JetsBlew(505, 1, 0.5), JetsBlew(515, 3, 0), JetsBlew(600, 5, 1)
    assert refereed([lying(500)], *blasts).report()["jet_duty"] == 0.125
