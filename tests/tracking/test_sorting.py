"""The sorting test on a virtual clock: it passes a sound station, and fails each that lets bad tablets by."""

import math
from dataclasses import replace

import pytest

from pillgate.plc.protocol import Code, Counts
from pillgate.rig.plc import Wiring
from pillgate.rig.referee import GateOpened
from pillgate.tracking.sorting import Goal, RoundState, Side, SortingRound
from tests.kit import STATION
from tests.traffic import LANES, held, lying
from tests.virtual_line import VirtualLine, VirtualMachine

BY_HAND = [lying(500 + 70 * number, lane=number % LANES) for number in range(3 * LANES)]


def during(sorting):
    def begin(line):
        if not line.tracker.sorting:
            line.daemon.production.sorts_until = math.inf
            line.daemon.pipeline.set_sorting(sorting)

    return begin


def taken(goal, placements=BY_HAND, **line):
    sorting = SortingRound(goal, LANES, set(Side), Counts())
    return sorting, VirtualLine(placements, meddle=during(sorting), **line).run()


def is_proved(**line):
    rounds = [taken(goal, **line) for goal in Goal]
    assert [sorting.progress for sorting, _ in rounds] == [RoundState.COUNTABLE] * 2
    return [sum(line.passed) == sorting.expected for sorting, line in rounds]


@pytest.mark.parametrize("station", [STATION, STATION + "  batch: 2\n"], ids=["usual", "small batches"])
def test_a_sound_station_passes_both_rounds(station):
    placements = [lying(500 + 70 * number, lane=number % LANES) for number in range(6 * LANES)]
    assert is_proved(station=station, placements=placements) == [True, True]


@pytest.mark.parametrize("distance_mm", [142, 158, 175, 195, 220])
def test_a_wrong_distance_fails_even_if_every_good_tablet_gets_through(distance_mm):
    rounds = is_proved(station=STATION.replace("150", str(distance_mm)))
    assert rounds == [True, False] if distance_mm < 180 else not all(rounds)


def test_a_valve_that_closes_more_slowly_than_stated_fails():
    assert is_proved(station=STATION.replace("close_ms: 15", "close_ms: 5")) == [True, False]


def test_reversed_valves_fail_both_rounds():
    assert is_proved(wiring=Wiring(valves_reversed=True)) == [False, False]


def test_an_output_that_also_drives_another_valve_is_caught_by_the_second_round():
    _, line = taken(Goal.EJECT)
    of_gate_2 = [one.belt for one in line.plc.observations if isinstance(one, GateOpened) and one.lane == 2]
    lanes_met = {one.lane for one in BY_HAND if any(one.span.overlaps(belt) for belt in of_gate_2)}
    assert lanes_met == set(range(LANES)) - {2}


def test_tablets_abreast_prove_nothing_as_either_gate_could_have_passed_them():
    rows = [lying(500 + 100 * row, lane=lane) for row in range(4) for lane in range(LANES)]
    sorting, line = taken(Goal.PASS, rows)
    assert (sorting.progress, any(line.passed)) == (RoundState.FEEDING, False)


def test_a_lane_that_was_not_fed_is_not_proved():
    sorting, _ = taken(Goal.PASS, [one for one in BY_HAND if one.lane != 4])
    assert (sorting.progress, sorting.shares_done()) == (RoundState.FEEDING, [1, 1, 1, 1, 0, 1, 1])


def test_a_round_whose_gates_did_not_all_open_cannot_be_counted():
    def lose_lane_3(verdict):
        return replace(verdict, code=Code.UNPROVEN) if verdict.lane == 3 else verdict

    assert taken(Goal.EJECT, bend_verdict=lose_lane_3)[0].progress is RoundState.SPOILED


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("goal", Goal)
def test_an_indexed_machines_pockets_are_proved_too(goal, is_reversed):
    sorting = SortingRound(goal, LANES, {Side.ABREAST}, Counts())
    tablets = [held(part, part % LANES) for part in range(3, 3 + 2 * LANES)]
    machine = VirtualMachine(
        tablets, meddle=during(sorting), wiring=Wiring(valves_reversed=is_reversed)
    ).run()
    assert sorting.progress is RoundState.COUNTABLE
    assert (sum(machine.passed) == sorting.expected) != is_reversed
