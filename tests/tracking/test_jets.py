"""A jet blows wherever no window is open. Places are known to 1 mm, and a window reaches 3.5 and 5 mm."""

import numpy as np
import pytest

from pillgate.core.position import Span
from pillgate.core.verdicts import Reason
from pillgate.plc.protocol import WINDOWS_PER_LANE, Code
from pillgate.tracking.sorting import Goal
from tests.tracking.kit import GOOD, OLD_PLC, OLD_PLC_WITH_SENSORS, Belt, lying

GATE_MM = 320
TO_COUNTER_MM = 1001 + GATE_MM


def jets(*coming, **changes):
    settings = {"distance_mm": GATE_MM, "opening_mm": 2, "closing_mm": 4, "jet_lanes": 2} | changes
    return Belt(*coming, **{"run_in_mm": 2 * GATE_MM} | settings)


def pulses(commands, lane=0, within=(40, 600)):
    """Where on the belt the lane's output is on."""
    windows = [one.window for one in commands if one.lane == lane and one.code in (Code.PASS, Code.EMPTY)]
    found, (start, end) = [], within
    for window in sorted(windows, key=lambda window: window.start):
        window = window.shifted(-TO_COUNTER_MM)
        if start < min(window.start, end):
            found.append((round(start, 1), round(min(window.start, end), 1)))
        start = max(start, window.end)
    return found + [(round(start, 1), end)] * (start < end)


def test_a_jet_rests_over_empty_belt_and_good_tablets():
    commands = jets(lying(100), lying(119), lying(140), lying(400)).work_to(1000)
    assert pulses(commands) == pulses(commands, lane=1) == []
    assert len([command for command in commands if command.lane == 1]) <= 8


def test_a_pass_takes_the_empty_belt_ahead_along_and_still_ends_at_its_tablets_tail():
    commands = jets(lying(100), lying(150), jet_lanes=1).work_to(200)
    windows = [command.window.shifted(-TO_COUNTER_MM) for command in commands]
    assert [command.code for command in commands] == [Code.PASS] * 2
    assert windows[1] == Span(116 - 4 - 2.5, 166)


@pytest.mark.parametrize("reject", [lying(200), lying(200, fault=Reason.CUT_OFF)])
def test_a_reject_gets_one_pulse_that_covers_the_valve_and_the_error(reject):
    commands = jets(lying(100), reject, lying(300)).work_to(1000, bad=[200])
    assert (pulses(commands), pulses(commands, lane=1)) == ([(195.0, 217.0)], [])


def test_an_object_across_two_lanes_is_blown_in_both():
    commands = jets(lying(200, lanes=2)).work_to(1000)
    assert pulses(commands) == pulses(commands, lane=1) == [(195.0, 217.0)]


def test_an_object_that_never_ends_is_blown_all_the_way():
    assert pulses(jets(lying(200, 5000)).work_to(1000)) == [(195.0, 600)]


def test_the_neighbours_of_a_reject_are_blown_whole():
    belt = jets(*(lying(100 + 19 * number) for number in range(7)))
    assert pulses(belt.work_to(1000, bad=[157])) == [(135.0, 192.5)]
    assert belt.fates == ["passed"] * 2 + ["neighbour", "defect", "neighbour"] + ["passed"] * 2


@pytest.mark.parametrize("length_mm", [16, 5000])
def test_belt_that_is_proposed_as_empty_is_still_proved(length_mm, monkeypatch):
    monkeypatch.setattr("pillgate.tracking.jets._walls", lambda *_: [])
    blown = pulses(jets(lying(200, length_mm)).work_to(1000, bad=[200]))
    assert any(start <= 195 and end >= 217 for start, end in blown)


def test_unseen_belt_is_blown():
    belt = jets()
    commands = belt.work_to(304)
    commands += belt.run_to(344, sees=False).begin_stretch().work_to(1000)
    ((start, end),) = pulses(commands)
    assert 304 - GATE_MM / 2 - 16 < start < 304 - 5
    assert end == 345.0


def test_belt_that_may_have_been_lost_unnoticed_is_blown():
    belt = jets()
    commands = belt.work_to(304) + belt.lose_a_frame_unnoticed().work_to(1000)
    assert any(start < 304 and end > 312 for start, end in pulses(commands))


@pytest.mark.parametrize("trouble", [{"speed_error_mm": 3.1}, {"overstated": None}])
def test_belt_whose_place_is_unsure_is_blown(trouble):
    assert jets(**trouble).work_to(1000) == []


@pytest.mark.parametrize("sign", ["stray", "seam", "arrival"])
def test_a_sliding_object_recalls_every_window_and_no_jet_rests_until_it_is_gone(sign):
    belt = jets(lying(500))
    belt.work_to(392)
    assert not belt.tracker.needs_recall
    belt.has_strays = sign == "stray"
    belt.coming += {"seam": [lying(380, fault=Reason.BAD_SEAM)], "arrival": [lying(300, lane=1)]}.get(
        sign, []
    )
    belt.run_to(400).has_strays = False
    assert belt.tracker.needs_recall
    belt.tracker.needs_recall, belt.zero = False, 1000
    belt.read(restarted=True)
    commands = belt.work_to(1400)
    (first, second) = pulses(commands, within=(0, 1200))
    assert (first, second[0]) == ((0, 497.5), 516.0)
    assert 400 + GATE_MM < second[1] < 400 + GATE_MM + 80


def test_after_a_start_no_jet_rests_until_whatever_slid_before_it_is_gone():
    """The belt stood meanwhile, with that object past the camera's view."""
    (first, second) = pulses(jets(lying(100), run_in_mm=0).work_to(1400), within=(0, 1200))
    assert (first, second[0]) == ((0, 97.5), 116.0)
    assert GATE_MM < second[1] < GATE_MM + 80


def test_an_object_that_slides_soon_after_the_start_still_recalls_the_passes():
    belt = jets(run_in_mm=0)
    belt.has_strays = True
    assert belt.run_to(8).tracker.needs_recall


def test_an_object_that_goes_on_sliding_recalls_the_windows_once():
    belt = jets()
    belt.has_strays = True
    belt.work_to(8)
    belt.tracker.needs_recall = False
    assert (belt.work_to(1000), belt.tracker.needs_recall) == ([], False)


def test_a_diverter_needs_no_recall():
    belt = jets(jet_lanes=0)
    belt.has_strays = True
    assert not belt.run_to(8).tracker.needs_recall


def test_no_jet_rests_during_a_stop_or_a_sorting_test():
    assert jets().run_to(200).run_out(Reason.NOT_READY) == []
    belt = jets(lying(100))
    belt.begin_round(Goal.PASS)
    assert pulses(belt.work_to(1000)) == [(40, 97.5), (116.0, 600)]


def test_a_tablet_that_is_proven_late_leaves_no_puff_on_either_side():
    belt, commands = jets(lying(100)), []
    while belt.travel < 320:
        commands += belt.run_to(belt.travel + 8).exchange()
    assert pulses(commands + belt.score(GOOD).work_to(1000)) == []


def test_empty_belt_that_the_plc_refused_is_offered_again():
    belt = jets().run_to(200)
    refused = belt.exchange(taken=False)
    assert belt.exchange() == refused != []


def test_after_a_stall_no_window_is_sent_too_late_for_the_plc():
    belt = jets().run_to(1000)
    assert [command.window.start for command in belt.send()] == [2000 + 2 + 128 * (0.125 + 0.25)] * 2


def test_an_old_plc_program_gets_only_passes():
    commands = jets(lying(100), lying(150), plc=OLD_PLC).work_to(1000)
    assert pulses(commands) == [(166.0, 600)]
    assert {command.code for command in commands} == {Code.PASS}


def test_old_sensors_get_no_window_that_could_admit_a_tablet_whose_pass_may_be_lost():
    belt = jets(lying(100), lying(150), plc=OLD_PLC_WITH_SENSORS).run_to(128).score(GOOD)
    belt.exchange(taken=None)
    assert pulses(belt.work_to(200), within=(100, 166)) == [(100, 147.5)]


@pytest.mark.parametrize("seed", range(20))
def test_no_window_ever_reaches_a_reject_or_overfills_the_plc(seed):
    rng = np.random.default_rng(seed)
    starts = (60 + np.cumsum(rng.choice([9, 10, 12, 16, 30, 200], 40))).tolist()
    bad = [start for start in starts if rng.random() < 0.2]
    belt, commands = jets(*(lying(start, 8) for start in starts), batch=int(rng.integers(2, 9))), []
    while belt.travel < starts[-1] + 2 * GATE_MM:
        commands += [one for one in belt.work_to(belt.travel + 8, bad) if one.code.is_window]
        held = [one for one in commands if one.lane == 0 and one.window.end + 4 >= 1000 + belt.travel]
        assert len(held) <= WINDOWS_PER_LANE
    blown = pulses(commands, within=(0, starts[-1] + 100))
    assert all(any(start <= at - 5 and at + 8 + 1 <= end for start, end in blown) for at in bad)
    assert belt.fates.count("passed") + belt.fates.count("neighbour") == len(starts) - len(bad)
