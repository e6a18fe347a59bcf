"""What the camera proves of the belt, and the gate's geometry."""

import pytest

from pillgate.core.position import EncoderHistory, Span
from pillgate.core.time import Moment
from pillgate.tracking.part import Part
from pillgate.tracking.stretch import BeltSeen, Coverage, RowSteps, ScaleWatch, Stretch
from tests.tracking.kit import TIMING, at, lying


def steady_encoder(until=100):
    """One millimetre a second, from 1000."""
    encoder = EncoderHistory(max_speed_mm_s=1, resolution_mm=0)
    for time in range(0, until + 1, 10):
        encoder.add(at(time), 1000 + time)
    return encoder


def block(end_mm, doubt=0, lost_mm=0, unfinished=()):
    exposed = at(end_mm + lost_mm).moved(-doubt, doubt)
    return BeltSeen(0, end_mm, exposed, end_mm - 1, [], [one.place for one in unfinished])


def stretch_of(*blocks, memory_mm=1000, encoder=None):
    stretch = Stretch(encoder or steady_encoder())
    for one in blocks:
        stretch.extend(one, memory_mm)
    return stretch


def test_a_window_leads_by_the_gates_opening_and_half_the_error():
    assert TIMING.window(Span(100, 116), error_mm=3) == Span(250.5, 276)


def test_a_window_admits_the_error_at_both_ends_and_the_belt_that_goes_by_as_the_gate_closes():
    assert TIMING.admitted(Span(100, 116), error_mm=3) == Span(87.5, 131)


def test_a_new_stretch_has_settled_nothing():
    assert (stretch_of().settled, stretch_of().judged_mm) == (Span(0, 0), 0)


def test_the_origin_allows_for_all_that_either_end_allows():
    stretch = stretch_of(block(10, doubt=2), block(20, doubt=2, lost_mm=3))
    assert stretch.origin(Span(5, 15)) == Span(998, 1005)


def test_ends_that_disagree_give_no_origin_though_each_side_has_its_own():
    stretch = stretch_of(block(10), block(20), block(30, lost_mm=5), block(40, lost_mm=5))
    assert stretch.origin(Span(15, 25)) is None
    assert stretch.origin(Span(5, 20)) == Span(1000, 1000)
    assert stretch.origin(Span(25, 90)) == Span(1005, 1005)


@pytest.mark.parametrize("closely", [False, True])
def test_belt_has_no_origin_if_either_end_is_from_before_the_counter_was_read(closely):
    for blocks in (block(10, lost_mm=-30), block(20)), (block(10), block(20, lost_mm=-30)):
        assert stretch_of(*blocks).origin(Span(5, 15), closely=closely) is None


@pytest.mark.parametrize(
    ("sharp", "doubt"), [((20, 70), 1), ((30, 60), 1), ((40, 50), 1), ((10, 70), 3), ((20, 80), 3)]
)
def test_a_better_timed_block_is_asked_if_it_is_within_two_beyond_each_end(sharp, doubt):
    stretch = stretch_of(*(block(end, doubt=1 if end in sharp else 3) for end in range(10, 91, 10)))
    assert stretch.origin(Span(35, 45)) == Span(1000 - doubt, 1000 + doubt)


def test_the_first_block_of_a_stretch_is_asked_too():
    assert stretch_of(block(10), block(20, doubt=3), block(30)).origin(Span(15, 25)) == Span(1000, 1000)


@pytest.mark.parametrize(("better_by_s", "middle"), [(0.0002, 1000), (0.002, 1000.25)])
def test_the_nearest_block_is_asked_unless_another_is_timed_a_millisecond_better(better_by_s, middle):
    other = {"doubt": 1 - better_by_s / 2, "lost_mm": 0.25}
    stretch = stretch_of(block(10, **other), block(20, doubt=1), block(30, **other))
    assert stretch.origin(Span(15, 15)).middle == pytest.approx(middle)


def test_a_close_look_sees_past_a_block_near_which_the_counter_was_not_read():
    encoder = EncoderHistory(max_speed_mm_s=2, resolution_mm=0)
    for time in (0, 10, 30):
        encoder.add(at(time), 1000 + time)
    stretch = stretch_of(block(10), block(20), block(30), encoder=encoder)
    assert stretch.origin(Span(15, 15)) == Span(990, 1010)
    assert stretch.origin(Span(15, 15), closely=True) == Span(1000, 1000)


def test_rows_seen_again_are_placed_by_their_latest_frame():
    assert stretch_of(block(10), block(10, lost_mm=4)).origin(Span(5, 5)) == Span(1004, 1004)


def test_belt_beyond_the_memory_is_forgotten_with_its_parts_and_blocks():
    stretch = stretch_of(block(10), block(20, doubt=3))
    assert stretch.settled == Span(0, 19)
    parts = [Part(lying(0, length_mm).place, [], 0) for length_mm in (14.9, 15, 16)]
    stretch.parts = {part: part.place for part in parts}
    stretch.extend(block(40, doubt=3), memory_mm=25)
    assert (stretch.settled, list(stretch.parts)) == (Span(15, 39), parts[1:])
    assert stretch.origin(Span(10, 10)) == Span(997, 1003)


def test_the_belt_is_judged_up_to_the_first_object_that_is_not_whole_yet():
    assert stretch_of(block(40)).judged_mm == 39
    assert stretch_of(block(40, unfinished=[lying(30), lying(25, lane=1)])).judged_mm == 25


@pytest.mark.parametrize(
    ("along", "lanes", "is_in"),
    [
        (Span(0, 20), range(2, 3), True),
        (Span(36, 50), range(3, 4), True),
        (Span(0, 50), range(16), True),
        (Span(0, 19.9), range(16), False),
        (Span(36.1, 50), range(16), False),
        (Span(0, 50), range(1), False),
        (Span(0, 50), range(2), False),
        (Span(0, 50), range(4, 5), False),
        (Span(0, 50), range(5, 6), False),
    ],
)
def test_an_object_lies_in_any_belt_and_any_lane_that_it_touches(along, lanes, is_in):
    wide = lying(20, lane=2, lanes=2)
    stretch = stretch_of(block(30, unfinished=[wide]))
    stretch.parts[Part(wide.place, [], 0)] = wide.place
    assert stretch.has_unfinished_in(along, lanes) == bool(stretch.parts_in(along, lanes)) == is_in


def covered_to_1040():
    coverage = Coverage()
    coverage.belt_at(1000)
    assert coverage.saw(Span(998, 1000), judged_mm=42, seen_mm=50) == []
    return coverage


def test_no_belt_is_unseen_or_overdue_before_the_counter_is_read():
    coverage = Coverage()
    assert (coverage.behind_mm, coverage.lose_counter()) == (0, [])


def test_belt_that_went_by_before_the_first_frame_is_unseen():
    coverage = Coverage()
    coverage.belt_at(1000)
    coverage.belt_at(1030)
    assert coverage.behind_mm == 30
    assert coverage.saw(Span(1020, 1022), 5, 8) == [Span(1000, 1022)]
    assert coverage.behind_mm == 0


def test_belt_is_overdue_by_all_that_has_gone_by_since_the_last_frame():
    coverage = covered_to_1040()
    for position_mm, behind_mm in (1048, -2), (1060, 10), (9000, 7950):
        coverage.belt_at(position_mm)
        assert coverage.behind_mm == behind_mm


def test_only_a_break_in_sight_leaves_belt_unseen_and_it_begins_where_judging_ended():
    coverage = covered_to_1040()
    assert coverage.saw(Span(1050, 1052), 10, 20) == []
    coverage.is_blind = True
    assert coverage.saw(Span(1100, 1102), 10, 20) == [Span(1060, 1102)]


def test_stretches_whose_bounds_overlap_give_no_belt_twice():
    coverage, spans = covered_to_1040(), []
    for origin in Span(1000, 1100), Span(1000, 1090), Span(1000, 1100), Span(1000, 1120):
        coverage.is_blind = True
        spans += coverage.saw(origin, 10, 20)
    assert spans == [Span(1040, 1100), Span(1100, 1120)]


def test_a_lost_counter_closes_the_account_and_the_next_reading_opens_another():
    coverage = covered_to_1040()
    coverage.belt_at(1070)
    assert (coverage.lose_counter(), coverage.lose_counter()) == ([Span(1040, 1070)], [])
    coverage.belt_at(5)
    assert coverage.saw(Span(20, 22), 5, 8) == [Span(5, 22)]


def test_the_scale_is_unknown_until_enough_belt_has_been_measured():
    scale = ScaleWatch(least_mm=30, smoothing=0.1)
    for step in 10, 10, 9.5:
        scale.compare(step, 1.02 * step)
        assert scale.error is None
    scale.compare(0.5, 0.51)
    assert scale.error == pytest.approx(0.02)


@pytest.mark.parametrize(
    ("step_mm", "error"), [(25, 0.1 * 25 / 100), (50, 0.1 * 50 / 100), (100, 0.1), (250, 0.1)]
)
def test_new_belt_takes_its_share_of_the_scales_memory(step_mm, error):
    scale = ScaleWatch(least_mm=30, smoothing=1)
    scale.compare(100, 100)
    scale.compare(step_mm, 1.1 * step_mm)
    assert scale.error == pytest.approx(error)


def test_smoothing_moves_the_scale_only_part_of_the_way():
    scale = ScaleWatch(least_mm=30, smoothing=0.25)
    scale.compare(100, 102)
    scale.compare(100, 90)
    assert scale.error == pytest.approx(-0.01)


def steps_of(*blocks, encoder=None):
    steps = RowSteps(encoder or steady_encoder(), max_error_mm=3)
    return [step for one in (*blocks, block(100)) for step in steps.follow(one)]


def test_each_block_is_a_step_by_its_rows_and_by_the_counter():
    assert steps_of(block(10), block(30, lost_mm=1), block(70, lost_mm=3)) == [(20, 21), (40, 42)]


def test_a_counter_that_has_only_just_begun_measures_steps_too():
    encoder = EncoderHistory(max_speed_mm_s=1, resolution_mm=0)
    for time in (10, 50):
        encoder.add(at(time), time - 10)
    assert steps_of(block(10), block(50), encoder=encoder) == [(40, 40)]


@pytest.mark.parametrize(("doubt", "steps"), [(2, [10, 10]), (3, [10, 10]), (3.25, [20])])
def test_a_block_that_the_counter_places_too_roughly_is_stepped_over(doubt, steps):
    assert steps_of(block(10), block(20, doubt), block(30)) == [(mm, mm) for mm in steps]


def test_a_block_from_before_the_counter_was_read_is_no_step():
    assert steps_of(block(10, lost_mm=-20), block(20), block(30)) == [(10, 10)]


def test_a_creeping_belt_makes_a_step_of_each_half_millimetre():
    creep = [block(10 + quarters / 4, lost_mm=20) for quarters in range(5)]
    assert steps_of(*creep) == [(0.5, 0.5)] * 2


def test_a_block_waits_until_the_counter_has_been_read_after_it():
    encoder = steady_encoder(until=10)
    steps = RowSteps(encoder, max_error_mm=3)
    assert [list(steps.follow(block(end))) for end in (10, 20, 30)] == [[], [], []]
    encoder.add(Moment(30, 30), 1030)
    assert list(steps.follow(block(40))) == [(10, 10)]
