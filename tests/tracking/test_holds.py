"""The table of alarms and holds, and the watch on the yield. Neither needs a daemon."""

import pytest

from pillgate.core.alarms import DRIFTS, HOLDS, RULES, Alarm, Role, advice
from pillgate.core.verdicts import Reason
from pillgate.daemon.health import YieldWatch
from pillgate.daemon.pipeline import PLC_LATCHES
from pillgate.tracking.holds import Interlocks, Production, may_end

LATCHES = {*PLC_LATCHES, Alarm.RECORDS_LOST}


def standing(alarm):
    interlocks = Interlocks({})
    interlocks.follow({alarm: "why"})
    return interlocks


@pytest.mark.parametrize("alarm", Alarm)
def test_evidence_ends_all_but_the_latched(alarm):
    interlocks = standing(alarm)
    interlocks.follow({})
    assert (alarm in interlocks.alarms) == (alarm in LATCHES)
    assert advice(alarm, "Why.").endswith(". Why.")


@pytest.mark.parametrize("role", Role)
def test_a_person_ends_only_what_the_role_allows(role):
    interlocks = Interlocks(dict.fromkeys(Alarm, ""))
    interlocks.end(Alarm, role)
    overridable = {Alarm.SCORE_DRIFT} if role is Role.TECHNICIAN else set()
    assert set(Alarm) - interlocks.alarms.keys() == LATCHES | overridable
    assert [hold for hold in HOLDS if may_end(hold, role)] == [Reason.CHALLENGE] * (role is Role.TECHNICIAN)


@pytest.mark.parametrize("alarm", Alarm)
def test_a_restart_keeps_what_it_could_not_find_again(alarm):
    restarted = Interlocks(standing(alarm).stored)
    assert restarted.alarms == ({alarm: "why"} if alarm in {*LATCHES, *DRIFTS, Alarm.BELT_ROUGH} else {})


def test_everything_can_be_ended_somehow():
    assert all(rule.by_evidence or rule.by_person for rule in RULES.values())


def test_a_challenge_or_a_changeover_shuts_the_gates_of_a_sorting_test():
    assert Production(batch="A").hold(0, needs_batch=True) is Production().hold(0, needs_batch=False) is None
    for state, hold in [
        ({}, Reason.SORTING_TEST),
        ({"is_lent": True}, Reason.CALIBRATION),
        ({"challenge": 1}, Reason.CHALLENGE),
        ({"captures_until": 1}, Reason.CAPTURE),
        ({"is_changing": True}, Reason.CHANGEOVER),
    ]:
        production = Production(sorts_until=1, **state)
        assert production.hold(0.9, needs_batch=True) is hold
        is_timed = hold in (Reason.SORTING_TEST, Reason.CAPTURE)
        assert production.hold(1, needs_batch=True) is (Reason.NO_BATCH if is_timed else hold)


def warnings_after(*outcomes):
    watch = YieldWatch()
    for outcome in outcomes:
        watch.note_tablet(outcome)
    return watch.warnings(0)


def test_no_yield_names_the_commonest_cause_and_ends_with_a_pass():
    dead = [Reason.GOOD] * 500 + [Reason.LATE, Reason.LATE, Reason.NEIGHBOUR] * 7
    assert "`late`" in warnings_after(*dead)[Alarm.NO_YIELD]
    assert warnings_after(*dead[:519]) == warnings_after(*dead, Reason.GOOD) == {}


def test_a_trickle_of_passes_is_low_yield_and_crumbs_are_no_loss():
    assert (
        "`touching`" in warnings_after(*[Reason.TOUCHING, Reason.TOUCHING, Reason.GOOD] * 20)[Alarm.LOW_YIELD]
    )
    assert warnings_after(*[Reason.GOOD, *[Reason.NO_TABLET] * 30] * 50) == {}


@pytest.mark.parametrize(("every_s", "is_dead"), [(0.1, True), (60, False)])
def test_belt_that_keeps_going_unseen_is_no_yield_but_a_rare_lost_frame_is_not(every_s, is_dead):
    watch = YieldWatch()
    for count in range(50):
        watch.note_unseen(count * every_s)
    assert ("`unseen_belt`" in watch.warnings(50 * every_s).get(Alarm.NO_YIELD, "")) == is_dead
