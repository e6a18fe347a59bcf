"""Which frame is a cycle's own, and what each pocket is told."""

import pytest

from pillgate.core.alarms import Alarm
from pillgate.core.position import Span
from pillgate.core.time import Moment
from pillgate.core.verdicts import Reason
from pillgate.plc.protocol import Code, GateCommand
from pillgate.tracking.indexed import ARMING_S, CycleSeen, IndexedTracker
from pillgate.tracking.part import EmptyPockets, Result, UnseenCycles
from tests.tracking.kit import BAD, BAND, CYCLE, DOUBTFUL, GOOD, Belt, Machine, at, held

DEADLINE = 1 - 1 / 16 + 0.5  # of the first cycle


def is_own(machine, number, exposed=None):
    """Whether a tablet in this frame is taken for inspection."""
    return bool(machine.frame(number, held(0), exposed=exposed).tracker.waiting_for(1))


def test_a_cycle_is_answered_once_for_every_pocket_when_its_last_part_is_decided():
    machine = Machine().cycle(1, held(2), held(0)).score(GOOD)
    assert machine.send() == machine.sent == []
    codes = Code.DEFECT, Code.UNPROVEN, Code.PASS
    assert machine.score(BAD).send() == [GateCommand(n, code, Span(101, 101)) for n, code in enumerate(codes)]
    (part,) = (window.part for window in machine.sent)
    assert (part.cycle, part.deadline, part.exposed, part.sent) == (101, DEADLINE, 1, machine.time)
    assert (machine.send(), machine.fates) == ([], ["sent", "defect"])
    assert machine.outcomes(EmptyPockets | UnseenCycles) == [EmptyPockets(1)]
    assert machine.tracker.alarms(machine.time) == set()


def test_a_good_part_waits_for_an_earlier_one_that_is_still_with_a_worker():
    machine = Machine(pockets=4).cycle(1, held(0), held(3))
    (job,) = machine.tracker.next_jobs(1, machine.time, 0, most=1)
    assert machine.score(GOOD).answer() == ""
    machine.tracker.take_result(job, Result(GOOD))
    assert (machine.answer(), machine.outcomes(EmptyPockets)) == ("PUUP", [EmptyPockets(2)])


def test_there_is_nothing_to_say_or_to_flush_before_the_plc_has_been_heard():
    tracker = IndexedTracker(CYCLE, [None], pockets=3)
    tracker.gain_sight(0)
    tracker.see(CycleSeen(1, at(0), [held(0)]))
    assert (tracker.next_message(0, None), tracker.alarms(0), tracker.needs_flush()) == (
        ([], []),
        set(),
        False,
    )
    assert tracker.sorting is None


def test_an_empty_cycle_is_answered_at_once_with_no_pass():
    machine = Machine().cycle(1)
    assert (machine.answer(), machine.outcomes(EmptyPockets)) == ("UUU", [EmptyPockets(3)])


@pytest.mark.parametrize("after_s", [0, 0.1])
def test_at_the_deadline_the_pockets_that_are_proven_pass_and_the_rest_are_late(after_s):
    machine = Machine(band=BAND).cycle(1, held(0), held(1), held(2)).score(GOOD, DOUBTFUL)
    machine.time = DEADLINE - 0.001
    assert machine.answer() == ""
    machine.time = DEADLINE + after_s
    assert (machine.answer(), machine.fates) == ("PLL", ["sent", "unverified", "late"])


def test_work_is_given_out_only_with_time_for_the_answer_to_reach_the_plc():
    tracker = Machine().cycle(1, held(0)).tracker
    assert [len(tracker.next_jobs(1, DEADLINE - left_s, 0, 1)) for left_s in (0.06, 0.0625)] == [0, 1]


def test_nothing_passes_during_a_stop():
    machine = Machine().cycle(1, held(0)).score(GOOD)
    machine.time = DEADLINE
    assert (machine.answer(Reason.NO_BATCH), machine.fates) == ("LUU", ["no_batch"])


@pytest.mark.parametrize(
    ("objects", "fates", "answer"),
    [
        ([held(0), held(0), held(2)], ["neighbour", "neighbour", "sent"], "UUP"),
        ([held(0, pockets=2), held(1), held(2)], ["across_lanes", "neighbour", "sent"], "UUP"),
        ([held(0, pockets=2), held(0)], ["across_lanes", "neighbour"], "UUU"),
        ([held(0, pockets=2, fault=Reason.TOO_LARGE), held(2)], ["too_large", "sent"], "DDP"),
        ([held(1, fault=Reason.CUT_OFF), held(1)], ["cut_off", "neighbour"], "UUU"),
    ],
)
def test_a_pocket_passes_only_with_one_whole_object_that_is_all_its_own(objects, fates, answer):
    machine = Machine().cycle(1, *objects)
    machine.score(*[GOOD for one in objects if not one.fault])
    assert (machine.answer(), machine.fates) == (answer, fates)


def test_a_frame_may_come_before_the_reading_that_shows_its_trigger():
    machine = Machine().read(1 - 1 / 16, 100).frame(1, held(1))
    assert machine.parts == []
    assert machine.read(1 + 1 / 16, 101).score(GOOD).answer() == "UPU"


@pytest.mark.parametrize(
    ("exposed", "fits"), [(0.906, False), (1 - 3 / 32, True), (1 + 7 / 64, True), (1.11, False)]
)
def test_a_frame_is_a_cycles_own_only_if_it_was_exposed_within_the_skew_of_its_trigger(exposed, fits):
    assert is_own(Machine().trigger(1), 1, at(exposed)) == fits


@pytest.mark.parametrize(("earliest", "fits"), [(1.1, False), (1 + 7 / 64, False), (1.11, True)])
def test_a_frame_that_could_as_well_be_the_last_cycles_is_not_used(earliest, fits):
    assert is_own(Machine().cycle(1).trigger(2), 2, Moment(earliest, 2)) == fits


def test_a_frame_that_could_be_older_than_the_first_reading_is_not_used():
    assert not is_own(Machine().trigger(1), 1, Moment(3 / 64, 1))


def test_a_frame_that_no_trigger_explains_is_given_up_once_a_reading_rules_one_out():
    machine = Machine().frame(1, held(0), held(1), exposed=Moment(0.9, 1))
    assert machine.read(1 + CYCLE.skew_s, 100).fates == []
    assert machine.read(1.04, 100).fates == ["position_unsure"] * 2
    assert machine.read(1.05, 100).fates == ["position_unsure"] * 2
    assert machine.send() == []


def test_a_second_frame_for_a_cycle_is_no_part_of_its_answer():
    machine = Machine().cycle(1, held(0)).score(BAD).frame(1, held(0), held(1)).read(1.25, 101)
    assert (machine.answer(), machine.fates) == ("DUU", ["defect", *["position_unsure"] * 2])


@pytest.mark.parametrize(
    "event",
    [
        lambda machine: machine.frame(2),
        lambda machine: machine.tracker.lose_sight(),
        lambda machine: machine.tracker.gain_sight(1),
        lambda machine: machine.tracker.close(),
    ],
    ids=["next frame", "camera lost", "camera opened", "closed"],
)
def test_a_frame_that_still_waits_for_its_trigger_is_rejected_and_not_forgotten(event):
    machine = Machine().frame(1, held(0))
    event(machine)
    assert machine.fates == ["position_unsure"]


def test_a_cycle_with_no_frame_is_answered_late_and_raises_the_alarm_for_a_second():
    machine = Machine().cycle(1).trigger(2)
    assert (machine.answer(), machine.tracker.alarms(machine.time)) == ("", set())
    machine.time = 2.5
    assert (machine.answer(), machine.outcomes(UnseenCycles)) == ("LLL", [UnseenCycles(102, 102)])
    assert [machine.tracker.alarms(time) for time in (3.49, 3.5, 5)] == [{Alarm.FRAMES_OVERDUE}, set(), set()]
    assert is_own(machine.trigger(3), 3)
    assert machine.tracker.alarms(3) == set()


def test_a_good_part_whose_cycle_is_over_does_not_pass_in_the_next():
    machine = Machine().cycle(1, held(0)).score(GOOD).cycle(2)
    assert (machine.answer(), machine.fates) == ("UUU", ["late"])


@pytest.mark.parametrize("last", [103, 110])
def test_cycles_that_went_by_between_two_readings_are_unseen_and_get_no_answer(last):
    machine = Machine().cycle(1).read(2, last)
    assert not is_own(machine, last - 100, at(2))
    machine.time = 9
    assert (machine.send(), machine.outcomes(UnseenCycles)) == ([], [UnseenCycles(102, last)])


@pytest.mark.parametrize(("cycle", "restarted"), [(101, True), (102, True), (100, False)])
def test_a_counter_that_restarts_or_runs_backwards_voids_the_cycle(cycle, restarted):
    machine = Machine().cycle(1, held(0)).score(GOOD).read(1.25, cycle, restarted=restarted)
    machine.time = 9
    assert (machine.send(), machine.fates, machine.tracker.needs_flush()) == ([], ["position_unsure"], True)


def test_closing_rejects_the_cycle():
    machine = Machine().cycle(1, held(0)).score(GOOD)
    machine.tracker.close()
    assert (machine.send(), machine.fates) == ([], ["stopped"])


@pytest.mark.parametrize("number", [1, 3])
def test_a_camera_whose_count_slips_passes_nothing_until_it_has_been_flushed(number):
    machine = Machine().cycle(1)
    assert not is_own(machine.trigger(2), number, at(2))
    assert not is_own(machine.trigger(3), 3)
    assert machine.tracker.needs_flush()
    machine.tracker.lose_sight()
    assert not machine.tracker.needs_flush()
    assert not is_own(machine.trigger(4), 4)
    machine.read(4.5, 104).send()
    assert not machine.tracker.needs_flush()
    machine.tracker.gain_sight(4.75)
    assert is_own(machine.trigger(5), 0, at(5))


def test_frames_and_cycles_keep_in_step_whatever_they_count_from():
    machine = Machine().read(0.25, 70_000.0)
    for second in range(1, 6):
        assert is_own(machine.trigger(second, 70_000.0 + second), 1003 + second, at(second))
    assert machine.outcomes(UnseenCycles) == [UnseenCycles(101, 70_000)]


def test_no_frame_counts_before_the_camera_is_known_to_have_been_emptied():
    machine = Machine(opened=None)
    assert not is_own(machine.trigger(1), 1)
    assert not machine.tracker.needs_flush()


@pytest.mark.parametrize("miss", [lambda machine: machine.trigger(1), lambda machine: machine.read(1, 102)])
def test_a_camera_that_misses_its_first_trigger_may_be_a_frame_behind_and_is_flushed(miss):
    machine = miss(Machine()).read(2, 102).read(2.5, 102)
    machine.send()
    assert machine.tracker.needs_flush()
    assert not is_own(machine.trigger(3), 3)


@pytest.mark.parametrize(
    ("after_s", "needs_flush"), [(-1, True), (0.009, True), (ARMING_S, False), (0.011, False)]
)
@pytest.mark.parametrize("is_heard_first", [False, True])
def test_a_trigger_just_before_the_camera_opened_may_have_left_a_frame_in_it(
    is_heard_first, after_s, needs_flush
):
    tracker = IndexedTracker(CYCLE, [None], pockets=3)
    events = [lambda: tracker.gain_sight(after_s), lambda: tracker.follow_counter(at(0), 5, restarted=False)]
    for event in reversed(events) if is_heard_first else events:
        event()
    assert tracker.needs_flush() == needs_flush


def test_only_an_indexed_machine_may_stand_and_wait_for_ready():
    belt, machine = Belt().tracker, Machine().tracker
    assert (belt.waits_for_ready, belt.needs_flush()) == (False, False)
    assert (machine.waits_for_ready, machine.speed_mm_s) == (True, 0)
