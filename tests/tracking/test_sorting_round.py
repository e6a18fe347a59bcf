"""What a round of the sorting test asks for, and how each tracker serves it."""

import pytest

from pillgate.core.position import Span
from pillgate.core.verdicts import Reason
from pillgate.plc.protocol import Code, Counts, GateCommand
from pillgate.tracking.sorting import Goal, Opening, RoundState, Side, SortingRound, beside, openings_for
from tests.tracking.kit import GOOD, TIMING, Belt, Machine, held, lying

BEFORE = Counts(opened=10, dropped=20, sensed=30)
TABLET = lying(96)  # its own window would be 1248.5 to 1273


def window_to(end):
    return GateCommand(0, Code.PASS, Span(end - 20, end))


def fed_round():
    sorting = SortingRound(Goal.PASS, 1, set(), BEFORE)
    for end in 200, 100:
        sorting.sent(Opening(0, 0), window_to(end))
    return sorting


def test_the_first_round_opens_each_lanes_own_gate():
    assert openings_for(Goal.PASS, 2, set(Side)) == [Opening(0, 0), Opening(1, 1)]


def test_the_second_round_opens_a_tablets_own_gate_before_and_after_it_and_every_other_beside_it():
    assert [one[1:] for one in openings_for(Goal.EJECT, 3, set(Side)) if one.lane == 1] == [
        (None, Side.ABREAST),
        (1, Side.AHEAD),
        (0, Side.ABREAST),
        (2, Side.ABREAST),
        (1, Side.BEHIND),
    ]
    assert openings_for(Goal.EJECT, 2, set()) == [Opening(0, None), Opening(1, None)]


@pytest.mark.parametrize("share", [1, 0.25])
def test_an_imagined_neighbours_pass_only_just_misses_the_tablet(share):
    tablet = Span(100, 116)
    ahead, abreast, behind = (beside(TIMING, tablet, side, share, 3) for side in Side)
    assert TIMING.admitted(ahead, 3).end == pytest.approx(99.99)
    assert TIMING.admitted(behind, 3).start == pytest.approx(116.01)
    assert abreast == Span(100, 100 + 16 * share)


def test_a_round_can_be_counted_once_each_lane_is_fed_twice_and_the_plc_has_used_every_window():
    sorting = SortingRound(Goal.PASS, 2, set(), BEFORE)
    assert (sorting.sensed, sorting.trouble, sorting.decoys_for(0)) == (0, "", [])
    for lane, shares in (0, [0.5, 0]), (0, [1, 0]), (0, [1, 0]), (1, [1, 0.5]), (1, [1, 1]):
        assert (sorting.progress, sorting.passes_tablets) == (RoundState.FEEDING, True)
        sorting.sent(Opening(lane, lane), window_to(100))
        assert sorting.shares_done() == shares
    assert (sorting.passes_tablets, sorting.expected) == (False, 5)
    for opened, progress in (14, RoundState.CLEARING), (25, RoundState.CLEARING), (15, RoundState.COUNTABLE):
        sorting.follow(Counts(opened, 20, 97), 100, restarted=False)
        assert sorting.progress is progress
    assert sorting.sensed == 67


def test_the_second_round_expects_an_empty_bin_and_asks_only_for_what_is_missing():
    sorting = SortingRound(Goal.EJECT, 3, {Side.ABREAST}, BEFORE)
    assert sorting.decoys_for(1) == [Opening(1, 0), Opening(1, 2)]
    for _ in range(2):
        sorting.sent(Opening(1, 0), window_to(100))
    assert sorting.shares_done() == [0, 0.5, 0]
    assert sorting.decoys_for(1) == [Opening(1, 2)]
    assert (sorting.expected, sorting.passes_tablets) == (0, False)


@pytest.mark.parametrize(
    ("counts", "position", "restarted", "progress"),
    [
        (Counts(11, 20), 202, False, RoundState.CLEARING),
        (Counts(11, 20), 202.1, False, RoundState.SPOILED),
        (Counts(11, 20), 0, True, RoundState.SPOILED),
        (Counts(12, 21), 0, False, RoundState.SPOILED),
        (Counts(12, 20), 900, True, RoundState.COUNTABLE),
    ],
)
def test_a_window_that_the_plc_never_used_spoils_the_round(counts, position, restarted, progress):
    sorting = fed_round()
    sorting.follow(counts, position, restarted=restarted)
    assert sorting.progress is progress
    assert ("did not open" in sorting.trouble) == (progress is RoundState.SPOILED)


def test_a_spoiled_round_stays_so_and_keeps_its_first_trouble():
    sorting = fed_round()
    sorting.spoil("First.")
    sorting.spoil("Second.")
    sorting.follow(Counts(12, 20), 0, restarted=False)
    assert (sorting.progress, sorting.trouble) == (RoundState.SPOILED, "First.")


def test_decoys_go_all_round_on_a_belt_without_gate_sensors_and_only_abreast_in_pockets():
    belt, machine = Belt().tracker, Machine().tracker
    assert [belt.decoy_sides(has_sensors=has) for has in (False, True)] == [set(Side), set()]
    assert machine.decoy_sides(has_sensors=True) == {Side.ABREAST}


def belt_in(goal, *coming, lanes=2, sides=frozenset(Side), **timing):
    belt = Belt(*coming, **timing)
    belt.begin_round(goal, lanes, sides)
    return belt


def test_the_first_round_passes_lone_tablets_until_it_is_fed():
    belt = belt_in(Goal.PASS, lying(48), lying(96), lying(144), lanes=1)
    assert [len(belt.run_to(travel_mm).score(GOOD).passes()) for travel_mm in (80, 128, 176)] == [1, 1, 0]
    assert (belt.fates, belt.tracker.sorting.expected) == (["sent", "sent", "sorting_test"], 2)
    assert belt.passes() == []


@pytest.mark.parametrize("other", [lying(50, lane=1), lying(50, lane=15), lying(70)])
def test_the_first_round_passes_no_tablet_with_another_near_it_in_any_lane(other):
    belt = belt_in(Goal.PASS, lying(48), other).run_to(104).score(GOOD, GOOD)
    belt.run_out()
    assert belt.fates == ["neighbour"] * 2


def test_the_second_round_ejects_the_tablet_and_opens_the_gates_on_the_empty_belt_round_it():
    belt = belt_in(Goal.EJECT, TABLET).run_to(160).score(GOOD)
    decoys = belt.passes()
    assert [one.lane for one in decoys] == [0, 1, 0]
    assert [one.window.end for one in decoys] == pytest.approx([1243.99, 1273, 1298.51])
    assert [one.window.length for one in decoys] == pytest.approx([24.5] * 3)
    assert (belt.sent, belt.fates, belt.passes()) == ([], ["sorting_test"], [])
    assert belt.tracker.sorting.shares_done() == [0.5, 0]


@pytest.mark.parametrize(
    ("other", "lanes"),
    [
        (lying(70), [1, 0]),
        (lying(100, lane=1), [0, 0]),
        (lying(120, lane=1), [0, 0]),
        (lying(140, 500), [0, 1]),
        (lying(100, lane=2), [0, 1, 0]),
    ],
)
def test_no_decoy_opens_a_gate_on_any_object(other, lanes):
    belt = belt_in(Goal.EJECT, TABLET, other).run_to(160)
    for job in belt.tracker.waiting_for(1):
        if job.part.place != TABLET.place:
            belt.tracker.withdraw(job.part)
    assert [one.lane for one in belt.score(GOOD).passes()] == lanes


def test_the_decoy_behind_waits_until_its_belt_has_been_seen():
    belt = belt_in(Goal.EJECT, TABLET, sides={Side.BEHIND}).run_to(144).score(GOOD)
    assert [len(belt.run_to(travel_mm).passes()) for travel_mm in (144, 152)] == [0, 1]


@pytest.mark.parametrize(("travel_mm", "lengths"), [(200, [16]), (208, [8]), (212, [4]), (213.5, [])])
def test_the_decoy_ahead_is_shortened_if_time_is_short(travel_mm, lengths):
    belt = belt_in(Goal.EJECT, TABLET, sides={Side.AHEAD}).run_to(200).score(GOOD)
    belt.time = travel_mm / belt.speed
    assert [one.window.length - 8.5 for one in belt.passes()] == pytest.approx(lengths)


def test_no_decoy_is_sent_at_or_after_its_last_moment():
    belt = belt_in(Goal.EJECT, TABLET, sides={Side.ABREAST}).run_to(200).score(GOOD)
    belt.time = 230.5 / belt.speed
    assert belt.passes() == []


def test_no_decoy_is_sent_where_the_position_is_unsure():
    assert belt_in(Goal.EJECT, TABLET, overstated=None).run_to(160).score(GOOD).passes() == []


@pytest.mark.parametrize(("start_mm", "decoys"), [(101, 0), (103, 1)])
def test_no_decoy_is_sent_if_belt_was_lost_within_its_reach(start_mm, decoys):
    belt = belt_in(Goal.EJECT, lying(start_mm), sides={Side.BEHIND}).run_to(112).lose_a_frame_unnoticed()
    assert len(belt.run_to(184).score(GOOD).passes()) == decoys


def test_decoys_wait_for_room_in_a_request_and_for_a_stop_to_end():
    belt = belt_in(Goal.EJECT, TABLET, batch=2).run_to(160).score(GOOD)
    assert belt.passes(Reason.NOT_READY) == []
    assert [len(belt.send()) for _ in range(3)] == [2, 1, 0]


def test_an_opening_is_not_tried_more_often_than_it_is_needed():
    belt = belt_in(Goal.EJECT, lying(48), lying(72), lying(96), sides={Side.ABREAST})
    assert len(belt.run_to(128).score(GOOD, GOOD, GOOD).passes()) == 2


@pytest.mark.parametrize(
    "event",
    [
        lambda belt: belt.begin_round(Goal.EJECT),
        lambda belt: belt.tracker.lose_sight(),
        lambda belt: belt.read(restarted=True),
    ],
    ids=["new round", "camera lost", "counter restarted"],
)
def test_decoys_end_with_their_round_their_stretch_and_their_counter(event):
    belt = belt_in(Goal.EJECT, TABLET).run_to(112).score(GOOD)
    event(belt)
    assert [command for command in belt.run_out() if command.code is Code.PASS] == []


@pytest.mark.parametrize(("found", "score"), [(TABLET, None), (lying(96, lanes=2), GOOD)])
def test_only_a_whole_tablet_in_one_lane_proves_anything_on_a_belt(found, score):
    belt = belt_in(Goal.EJECT, found).run_to(160).score(score)
    assert (belt.passes(), belt.tracker.sorting.shares_done()) == ([], [0, 0])


def machine_in(goal, lanes=3):
    machine = Machine()
    machine.begin_round(goal, lanes, {Side.ABREAST})
    return machine


def test_the_first_round_passes_lone_pockets_until_it_is_fed():
    machine = machine_in(Goal.PASS, lanes=1)
    assert [machine.cycle(n, held(0)).score(GOOD).answer() for n in (1, 2, 3)] == ["PUU", "PUU", "UUU"]
    assert (machine.fates[2], machine.tracker.sorting.expected) == ("sorting_test", 2)


def test_the_second_round_passes_the_empty_pockets_beside_a_tablet():
    machine = machine_in(Goal.EJECT)
    assert [machine.cycle(n, held(1)).score(GOOD).answer() for n in (1, 2, 3)] == ["PUP", "PUP", "UUU"]
    assert (machine.sent, machine.tracker.sorting.shares_done()) == ([], [0, 1, 0])


@pytest.mark.parametrize("goal", Goal)
@pytest.mark.parametrize("objects", [[held(0), held(2)], [held(0, pockets=2)]])
def test_no_pocket_opens_in_the_sorting_test_unless_one_tablet_is_alone_in_the_frame(goal, objects):
    machine = machine_in(goal).cycle(1, *objects).score(*[GOOD] * len(objects))
    assert (machine.answer(), machine.tracker.sorting.shares_done()) == ("UUU", [0, 0, 0])


def test_no_empty_pocket_opens_for_a_crumb_during_a_stop_or_after_the_round():
    machine = machine_in(Goal.EJECT)
    assert machine.cycle(1, held(1)).score(None).answer() == "UUU"
    assert machine.cycle(2, held(1, fault=Reason.TOO_SMALL)).answer() == "UDU"
    assert machine.cycle(3, held(1)).score(GOOD).answer(Reason.NOT_READY) == "UUU"
    machine.cycle(4, held(1)).score(GOOD)
    machine.tracker.sorting = None
    assert machine.answer() == "UUU"


def test_between_rounds_a_good_tablet_is_ejected_and_no_gate_opens():
    belt, machine = Belt(TABLET).run_to(232).score(GOOD), Machine().cycle(1, held(1)).score(GOOD)
    machine.time = 1.5
    assert belt.passes(Reason.SORTING_TEST) == machine.passes(Reason.SORTING_TEST) == []
    assert belt.fates == machine.fates == ["sorting_test"]


def test_an_object_that_a_stop_kept_from_inspection_proves_nothing_on_a_belt():
    belt = belt_in(Goal.EJECT, TABLET)
    belt.run_to(232).send(Reason.SORTING_TEST)
    assert (belt.fates, belt.passes(), belt.tracker.sorting.shares_done()) == (["sorting_test"], [], [0, 0])


def test_an_object_that_a_stop_kept_from_inspection_proves_nothing_in_a_pocket():
    machine = machine_in(Goal.EJECT).cycle(1, held(1))
    machine.time = 1.5
    assert (machine.answer(Reason.SORTING_TEST), machine.tracker.sorting.shares_done()) == ("ULU", [0, 0, 0])


def test_the_decoys_of_one_round_are_not_sent_in_the_next():
    machine = Machine()
    machine.begin_round(Goal.EJECT, 3, {Side.ABREAST})
    machine.cycle(1, held(1)).score(GOOD)
    machine.begin_round(Goal.PASS, 3, {Side.ABREAST})
    assert machine.answer() == "UUU"
