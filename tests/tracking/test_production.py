"""What people have asked of the line, and the run of defects."""

import pytest

from pillgate.core.alarms import DRIFTS, Alarm, Role
from pillgate.core.band import Scores
from pillgate.core.verdicts import Reason
from pillgate.tracking.holds import STORED, DefectRun, Interlocks, Production
from pillgate.tracking.part import Part, View
from tests.tracking.kit import lying

FACTS, PLACEMENT = {"recipe": "a"}, {"distance": 150}


def part_with(reason, score=None):
    return Part(lying(0).place, [View(1, score and Scores(None, score))], 0, reason=reason)


def run_after(*parts, is_passing=True):
    run = DefectRun()
    for part in parts:
        run.note(part, is_passing=is_passing)
    return run.length, run.longest


DEFECT = part_with(Reason.DEFECT, 1.5)


@pytest.mark.parametrize("good", [part_with(Reason.GOOD, 1), part_with(Reason.NEIGHBOUR, 0.5)])
def test_a_good_score_ends_a_run_of_defects_but_the_longest_is_remembered(good):
    assert run_after(DEFECT, part_with(Reason.TOO_SMALL), DEFECT, good, DEFECT) == (1, 3)


def test_an_unscored_part_neither_adds_to_a_run_nor_ends_it():
    assert run_after(DEFECT, part_with(Reason.LATE), DEFECT) == (2, 2)


def test_a_defect_while_nothing_passes_neither_adds_to_a_run_nor_ends_it():
    assert run_after(DEFECT, is_passing=False) == (0, 0)
    run = DefectRun(2, 2)
    run.note(DEFECT, is_passing=False)
    assert run.length == 2


def test_an_alarm_stands_with_its_latest_detail_for_as_long_as_it_is_found():
    interlocks = Interlocks({Alarm.BIN_FULL: "", Alarm.CAMERA_LOST: ""})
    for detail in "old", "new":
        interlocks.follow({Alarm.PLC_LOST: detail, Alarm.BIN_FULL: ""})
    assert interlocks.alarms == {Alarm.BIN_FULL: "", Alarm.PLC_LOST: "new"}


def test_ending_an_alarm_that_does_not_stand_does_nothing():
    interlocks = Interlocks({})
    interlocks.disprove([Alarm.PLC_LOST])
    interlocks.end([Alarm.BIN_FULL], Role.OPERATOR)
    assert interlocks.alarms == {}


def test_the_records_are_asked_for_the_alarms_that_a_restart_could_not_find():
    assert {Alarm.BIN_FULL, *DRIFTS} <= set(STORED)
    assert Alarm.PLC_LOST not in STORED


def test_a_new_line_is_unproven_and_held_for_nothing_but_its_batch():
    production = Production()
    assert production.alarms(0, FACTS, PLACEMENT) == {Alarm.SORTING_UNPROVEN: ""}
    assert (production.proved, production.batch_facts) == (None, {})
    assert (production.hold(0, needs_batch=True), production.challenges) == (Reason.NO_BATCH, 0)


def test_a_setting_that_was_read_again_has_not_changed():
    production = Production(proved={"distance": 150, "gates": [1, 2]})
    alarms = production.alarms(0, FACTS, {"distance": 140, "gates": [1, 2]})
    assert alarms == {Alarm.SORTING_UNPROVEN: "Changed since: distance."}


def test_a_timed_hold_is_over_after_its_time():
    assert Production(captures_until=5, sorts_until=5).hold(6, needs_batch=False) is None


def test_a_refused_calibration_is_an_alarm_that_says_why():
    production = Production(proved=dict(PLACEMENT), calibration_refusal="It is damaged.")
    assert production.alarms(0, FACTS, PLACEMENT) == {Alarm.CALIBRATION_REFUSED: "It is damaged."}


@pytest.mark.parametrize(
    ("facts", "changed"),
    [
        ({"recipe": "a"}, None),
        ({"recipe": "b"}, "recipe"),
        ({"lanes": 2}, "recipe, lanes"),
        (dict.fromkeys("abc", 1), "recipe, a, b, c"),
        (dict.fromkeys("abcd", 1), "recipe, a, b, c and 1 more"),
        (FACTS | dict.fromkeys("abcdefghi", 1), "a, b, c, d and 5 more"),
    ],
)
def test_a_change_of_settings_disturbs_an_open_batch_and_is_named(facts, changed):
    production = Production("A", FACTS, proved=PLACEMENT)
    expected = {Alarm.BATCH_DISTURBED: f"Changed since: {changed}."} if changed else {}
    assert production.alarms(0, facts, PLACEMENT) == expected


@pytest.mark.parametrize(("time", "stands"), [(4.9, False), (5, True), (6, True)])
def test_a_moved_gate_is_unproven_except_while_the_sorting_test_runs(time, stands):
    alarms = Production(proved=PLACEMENT, sorts_until=5).alarms(time, FACTS, {"distance": 140})
    assert alarms == ({Alarm.SORTING_UNPROVEN: "Changed since: distance."} if stands else {})
