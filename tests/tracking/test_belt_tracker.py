"""The proof that a part on a belt needs, one piece at a time.

The usual tablet lies from 48 to 64 mm. Its place is known to 1 mm, so its pass admits 38.5 to 77 mm.
"""

import pytest

from pillgate.core.alarms import Alarm
from pillgate.core.position import Span
from pillgate.core.verdicts import Reason
from pillgate.plc.protocol import Code, GateCommand
from pillgate.tracking.belt import MOST_INSPECTING, MOST_UNSENT_REJECTS
from pillgate.tracking.part import Result, UnseenBelt
from tests.tracking.kit import BAD, BAND, DOUBTFUL, GOOD, TOP_SPEED, Belt, Machine, lying

TABLET = lying(48)
WINDOW = Span(1200.5, 1225)
DEADLINE = 182.5 / TOP_SPEED


def test_a_good_tablet_gets_one_pass_for_its_own_lane_and_place():
    belt = Belt(lying(48, lane=2)).run_to(80).score(GOOD)
    assert belt.send() == [GateCommand(2, Code.PASS, WINDOW)]
    (part,) = (window.part for window in belt.sent)
    assert (belt.fates, part.position_mm, part.exposed, part.sent) == (["sent"], 1057, 0.5, belt.time)
    assert belt.run_out() == []


def test_a_passed_tablet_is_recorded_where_both_its_ends_put_it():
    belt = Belt(TABLET).run_to(72).run_to(80, stamp_off_s=(-1 / TOP_SPEED, -1 / TOP_SPEED))
    assert (len(belt.score(GOOD).passes()), belt.parts[0].position_mm) == (1, 1056.5)


def test_a_defect_is_announced_in_its_place():
    belt = Belt(TABLET, mm_per_count=3).run_to(80).score(BAD)
    assert (belt.send(), belt.sent) == ([GateCommand(0, Code.DEFECT, Span(1200.75, 1225.5))], [])
    assert belt.parts[0].position_mm == 1057.5


def test_an_object_with_no_whole_picture_is_rejected_at_once_in_every_lane_under_it():
    belt = Belt(lying(48, lane=1, lanes=2, fault=Reason.CUT_OFF)).run_to(64)
    assert belt.fates == ["cut_off"]
    assert belt.send() == [GateCommand(lane, Code.UNPROVEN, WINDOW) for lane in (1, 2)]


def test_an_unscored_tablet_is_late_from_the_last_moment_at_which_its_pass_could_leave():
    belt = Belt(TABLET).run_to(176)
    assert belt.parts[0].deadline == DEADLINE
    belt.time = DEADLINE - 0.001
    assert belt.send() == []
    belt.time = DEADLINE
    assert (belt.send(), belt.fates) == ([GateCommand(0, Code.LATE, WINDOW)], ["late"])


def test_a_good_score_is_of_no_use_after_the_deadline():
    belt = Belt(TABLET).run_to(184).score(GOOD)
    assert (belt.passes(), belt.fates) == ([], ["late"])


@pytest.mark.parametrize("after_s", [0, 0.1])
def test_a_slow_belt_pushes_the_deadline_back(after_s):
    belt = Belt(TABLET, speed=TOP_SPEED / 2).run_to(120).score(GOOD)
    belt.time = belt.parts[0].deadline + after_s
    assert len(belt.passes()) == 1


def test_a_doubtful_tablet_with_no_second_look_is_unverified():
    belt = Belt(TABLET, band=BAND).run_to(80).score(DOUBTFUL)
    assert ([command.code for command in belt.run_out()], belt.fates) == ([Code.LATE], ["unverified"])


def test_work_is_given_out_only_with_time_for_the_verdict_to_reach_the_plc():
    tracker = Belt(TABLET).run_to(80).tracker
    assert [len(tracker.next_jobs(1, DEADLINE - left_s, 0, 1)) for left_s in (0.124, 0.125)] == [0, 1]


@pytest.mark.parametrize(("end_mm", "passes"), [(66.9, 1), (67, 0), (68, 0)])
def test_a_pass_waits_until_all_the_belt_that_it_admits_has_been_seen(end_mm, passes):
    belt = Belt(lying(48, end_mm - 48)).run_to(80).score(GOOD)
    assert len(belt.passes()) == passes
    assert belt.parts[0].obstacle is Reason.LATE
    assert len(belt.run_to(88).passes()) == 1 - passes


@pytest.mark.parametrize(("start_mm", "fate"), [(5, "unseen_belt"), (9.5, "unseen_belt"), (9.6, "sent")])
def test_no_pass_admits_belt_from_before_the_stretch_began(start_mm, fate):
    belt = Belt(lying(start_mm)).run_to(48).score(GOOD)
    belt.run_out()
    assert belt.fates == [fate]


@pytest.mark.parametrize(
    ("other", "fate"),
    [
        (lying(22.4), "sent"),
        (lying(22.5), "neighbour"),
        (lying(77), "neighbour"),
        (lying(77.1), "sent"),
        (lying(50, lane=1), "sent"),
        (lying(70, lanes=2), "neighbour"),
    ],
)
@pytest.mark.parametrize("score", [BAD, None, "none yet"])
def test_a_tablet_is_ejected_if_its_gate_could_let_an_unproven_one_through(other, fate, score):
    belt = Belt(TABLET, other).run_to(96)
    for job in belt.tracker.waiting_for(1):
        if job.part.place == TABLET.place:
            tablet = job.part
            belt.tracker.take_result(job, Result(GOOD))
        elif score != "none yet":
            belt.tracker.take_result(job, Result(score))
    belt.run_out()
    assert belt.fates[belt.parts.index(tablet)] == fate


@pytest.mark.parametrize(("lane", "fate"), [(0, "neighbour"), (1, "sent")])
def test_an_object_still_coming_into_view_blocks_its_own_lane(lane, fate):
    belt = Belt(TABLET, lying(70, 500, lane)).run_to(80).score(GOOD)
    belt.run_out()
    assert belt.fates == [fate]


def test_a_request_takes_passes_first_and_rejects_only_in_the_room_left():
    belt = Belt(*(lying(40, lane=lane) for lane in range(5)), batch=3).run_to(104)
    belt.score(BAD, GOOD, GOOD, GOOD, GOOD)
    requests = [[(command.lane, command.code) for command in belt.send()] for _ in range(2)]
    assert requests == [[(1, "P"), (2, "P"), (3, "P")], [(4, "P"), (0, "D")]]


def test_rejects_that_do_not_fit_a_request_go_in_the_next():
    belt = Belt(lying(48, lanes=5, fault=Reason.TOO_LARGE), batch=3).run_to(64)
    assert [[command.lane for command in belt.send()] for _ in range(2)] == [[0, 1, 2], [3, 4]]


def test_a_tablet_that_found_no_room_in_time_is_late():
    belt = Belt(TABLET, lying(48, lane=1), batch=1).run_to(80).score(GOOD, GOOD)
    belt.send(Reason.NOT_READY)
    assert len(belt.send()) == 1
    belt.run_to(184).send()
    assert belt.fates == ["sent", "late"]


def test_nothing_passes_during_a_stop_and_the_rejects_bear_its_name():
    belt = Belt(TABLET, lying(48, lane=1), lying(48, lane=2)).run_to(80).score(GOOD, BAD)
    assert [command.code for command in belt.run_out(Reason.NO_BATCH)] == [Code.DEFECT, Code.LATE, Code.LATE]
    assert belt.fates == ["no_batch", "defect", "no_batch"]


def test_a_stop_that_has_just_ended_is_blamed_only_for_tablets_that_were_ready():
    belt = Belt(TABLET, lying(48, lane=1)).run_to(176).score(GOOD)
    belt.send(Reason.NOT_READY)
    belt.run_to(184).send()
    assert belt.fates == ["not_ready", "late"]


@pytest.mark.parametrize(
    ("trouble", "error_mm"),
    [
        ({"speed_error_mm": 3}, 4),
        ({"mm_per_count": 6}, 3),
        ({"overstated": 1 / 64}, 3.5),
        ({"overstated": -1 / 64}, 3.5),
        ({"overstated": 1 / 128, "speed_error_mm": 1}, 3.25),
    ],
)
def test_every_doubt_of_the_position_widens_the_window(trouble, error_mm):
    (command,) = Belt(TABLET, **trouble).run_to(88).score(GOOD).send()
    assert command.window.length == pytest.approx(16 + 8 + error_mm / 2)


@pytest.mark.parametrize(
    "trouble",
    [{"speed_error_mm": 3.1}, {"mm_per_count": 9}, {"overstated": 0.02}, {"overstated": None}],
)
def test_a_tablet_whose_position_is_too_doubtful_is_ejected(trouble):
    belt = Belt(TABLET, **trouble).run_to(88).score(GOOD)
    belt.run_out()
    assert belt.fates == ["position_unsure"]


def test_a_wider_error_makes_a_neighbour_of_a_tablet_further_off():
    assert Belt(TABLET, lying(80), speed_error_mm=3).run_to(96).score(GOOD, BAD).passes() == []


@pytest.mark.parametrize("lost_after_mm", [40, 56, 72])
def test_belt_lost_unnoticed_within_reach_of_the_pass_stops_it(lost_after_mm):
    belt = Belt(TABLET).run_to(lost_after_mm).lose_a_frame_unnoticed()
    belt.run_to(112).score(GOOD).run_out()
    assert belt.fates == ["position_unsure"]


def test_ends_that_disagree_get_no_closer_look_that_might_explain_it_away():
    belt = Belt(TABLET).run_to(72).run_to(80, stamp_off_s=(-0.0401, -0.04))
    belt.run_to(96).score(GOOD).run_out()
    assert belt.fates == ["position_unsure"]


def test_a_frame_that_the_counter_cannot_place_does_not_count_as_belt_seen():
    belt = Belt(TABLET).run_to(168, stamp_off_s=(-9, -9))
    assert (belt.fates, belt.tracker.alarms(belt.time)) == (["position_unsure"], {Alarm.FRAMES_OVERDUE})


def test_a_missed_reading_of_the_counter_costs_no_tablet():
    belt = Belt(TABLET, speed=TOP_SPEED / 2).run_to(32)
    read, belt.read = belt.read, lambda: None
    belt.run_to(40)
    belt.read = read
    assert belt.run_to(96).score(GOOD).send() == [GateCommand(0, Code.PASS, WINDOW)]


def test_a_break_in_sight_rejects_what_is_undecided_and_records_the_belt_between():
    belt = Belt(TABLET, lying(70, 500, lane=1)).run_to(80).score(GOOD)
    belt.run_to(120, sees=False).begin_stretch()
    belt.coming = [TABLET]
    belt.run_to(200).score(GOOD)
    assert belt.passes() == [GateCommand(0, Code.PASS, WINDOW.shifted(120))]
    assert belt.fates == ["unseen_belt", "sent"]
    assert belt.outcomes(UnseenBelt)[1:] == [UnseenBelt(Span(1070, 1122))]


def test_closing_records_the_belt_since_the_last_frame():
    belt = Belt().run_to(40).run_to(80, sees=False)
    belt.tracker.close()
    assert belt.outcomes(UnseenBelt)[1:] == [UnseenBelt(Span(1040, 1080))]


@pytest.mark.parametrize(("jump_mm", "restarted"), [(0, True), (-500, True), (-1, False), (3, False)])
def test_nothing_placed_by_a_counter_holds_after_it_restarts_or_jumps(jump_mm, restarted):
    belt = Belt(TABLET, lying(48, lane=1), lying(48, lane=2), lying(70, lane=3)).run_to(80).score(GOOD)
    belt.send()
    belt.tracker.confirm(belt.sent, taken=True)
    belt.score(BAD, GOOD)
    belt.zero += jump_mm
    belt.read(restarted=restarted)
    assert belt.tracker.alarms(belt.time) == (set() if restarted else {Alarm.BELT_MOTION})
    assert belt.fates == ["passed", "defect", "position_unsure"]
    assert belt.run_to(88).fates[3:] == ["position_unsure"]
    assert belt.run_out() == []


def test_belt_not_yet_judged_when_the_counter_restarts_is_unseen():
    belt = Belt(TABLET).run_to(56)
    belt.read(restarted=True)
    assert belt.outcomes(UnseenBelt)[1:] == [UnseenBelt(Span(1048, 1056))]


def test_the_motion_alarm_stands_for_a_second():
    belt = Belt().run_to(80)
    belt.zero = 0
    belt.read()
    assert [bool(belt.tracker.alarms(belt.time + after)) for after in (0.99, 1, 1.5)] == [True, False, False]


def test_frames_are_overdue_once_the_belt_has_gone_further_than_the_gate_is():
    belt = Belt(mm_per_count=0).run_to(40)
    assert belt.run_to(200, sees=False).tracker.alarms(belt.time) == set()
    assert belt.run_to(208, sees=False).tracker.alarms(belt.time) == {Alarm.FRAMES_OVERDUE}


@pytest.mark.parametrize(
    ("error", "stands"), [(None, False), (1 / 64, False), (0.0157, True), (-0.0157, True)]
)
def test_the_scale_alarm_stands_once_the_scale_uses_half_the_error_allowed(error, stands):
    tracker = Belt(max_error_mm=5).tracker
    tracker.sights[0].scale.error = error
    assert (tracker.alarms(0) == {Alarm.BELT_SCALE}) == stands


@pytest.mark.parametrize(("frames_overlap", "needed_mm"), [(True, 32), (False, 176)])
def test_the_scale_is_known_after_a_little_matched_belt_or_a_gates_distance_of_rows(
    frames_overlap, needed_mm
):
    belt = Belt(frames_overlap=frames_overlap)
    assert belt.run_to(needed_mm - 8).tracker.sights[0].scale.error is None
    assert belt.run_to(needed_mm).tracker.sights[0].scale.error == 0


@pytest.mark.parametrize(("frames_overlap", "error"), [(True, 0.1), (False, 0.01)])
def test_matched_frames_are_believed_at_once_and_rows_only_slowly(frames_overlap, error):
    scale = Belt(frames_overlap=frames_overlap).run_to(176).tracker.sights[0].scale
    scale.compare(100, 110)
    assert scale.error == pytest.approx(error)


@pytest.mark.parametrize("is_counters", [False, True])
def test_a_break_in_the_rows_or_in_the_counter_is_not_taken_for_a_wrong_scale(is_counters):
    belt = Belt(frames_overlap=False).run_to(80)
    if is_counters:
        belt.zero = 0
        belt.read(restarted=True)
    else:
        belt.begin_stretch()
    assert belt.run_to(240).tracker.sights[0].scale.error == 0


def test_the_belts_speed_is_the_counters():
    assert Belt(speed=64).run_to(40).tracker.speed_mm_s == 64


def test_a_part_is_remembered_for_twice_the_gates_distance():
    for travel_mm, commands in (384, 1), (392, 0):
        assert len(Belt(TABLET).run_to(travel_mm).send()) == commands


def test_a_flood_of_objects_is_rejected_as_late_and_only_the_newest_rejects_are_announced():
    extra = MOST_UNSENT_REJECTS + 1
    belt = Belt(*[lying(48, lane=1)] * MOST_INSPECTING, lying(48, lane=2), *[TABLET] * (extra - 1), batch=999)
    assert belt.run_to(64).fates == ["inspecting"] * MOST_INSPECTING + ["late"] * extra
    assert belt.send() == [GateCommand(0, Code.LATE, WINDOW)] * MOST_UNSENT_REJECTS


def test_frames_are_urgent_only_while_an_object_is_in_view_or_undecided():
    belt = Belt(lying(100))
    urgent = [belt.run_to(travel_mm).tracker.awaits_detection for travel_mm in (96, 104, 120)]
    belt.score(GOOD).run_out()
    assert [*urgent, belt.tracker.awaits_detection] == [False, True, True, False]
    assert Machine().tracker.awaits_detection


def test_mistimed_frames_recall_the_windows_and_prove_nothing_more():
    belt = Belt(lying(100)).run_to(120).score(GOOD)
    belt.tracker.distrust_frame_times()
    assert (belt.tracker.needs_recall, belt.tracker.recall_cause) == (True, "frames_mistimed")
    assert belt.fates == ["unseen_belt"]
    machine = Machine()
    machine.tracker.distrust_frame_times()
    assert not machine.tracker.needs_recall  # it holds no pass from one cycle to the next


def test_a_defect_is_announced_before_tablets_that_are_late_anyway():
    belt = Belt(lying(100), lying(100, lane=1), lying(230), batch=1).run_to(256)
    belt.send()
    belt.score(BAD)
    assert [belt.send()[0].code for _ in range(2)] == [Code.DEFECT, Code.LATE]
