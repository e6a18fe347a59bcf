"""Tablets within each other's reach. They are 16 mm long and 6 mm apart, and a pass reaches 9.5 and 13 mm."""

import pytest

from pillgate.core.position import Span
from pillgate.core.verdicts import Reason
from pillgate.plc.protocol import WINDOWS_PER_LANE, Answer, Code, Counts, GateCommand, State
from pillgate.tracking.part import Admitted
from tests.tracking.kit import (
    BAD,
    BAND,
    DOUBTFUL,
    GOOD,
    OLD_PLC,
    OLD_PLC_WITH_SENSORS,
    TODAYS_PLC,
    Belt,
    lying,
)

WINDOW = Span(1200.5, 1225)
PITCH_MM = 22


def stream(count, length_mm=16, pitch_mm=PITCH_MM):
    return [lying(48 + pitch_mm * number, length_mm) for number in range(count)]


def window_of(number, code=Code.PASS):
    return GateCommand(0, code, WINDOW.shifted(PITCH_MM * number))


def test_a_pass_waits_for_the_proof_of_the_tablet_behind_but_not_for_its_pass():
    belt = Belt(*stream(3)).run_to(96).score(GOOD)
    assert belt.exchange() == [window_of(0, Code.NEIGHBOUR)]
    assert belt.score(GOOD).exchange() == [window_of(0), window_of(1, Code.NEIGHBOUR)]
    assert belt.fates == ["passed", "good"]
    assert belt.outcomes(Admitted) == [Admitted(belt.parts[1])]


def test_tablets_that_are_ready_together_need_no_notice_of_each_other():
    belt = Belt(*stream(3)).run_to(128).score(GOOD, GOOD, GOOD)
    assert belt.send() == [window_of(number) for number in range(3)]
    assert belt.outcomes(Admitted) == []


@pytest.mark.parametrize("plc", [TODAYS_PLC, OLD_PLC])
@pytest.mark.parametrize("batch", [1, 4])
def test_one_bad_tablet_costs_an_endless_stream_only_the_two_beside_it(plc, batch):
    belt = Belt(*stream(40), plc=plc, batch=batch)
    commands = belt.work_to(1200, bad=[48 + 20 * PITCH_MM])
    assert belt.fates == ["passed"] * 19 + ["neighbour", "defect", "neighbour"] + ["passed"] * 18
    assert any(command.code is Code.NEIGHBOUR for command in commands) == (plc is TODAYS_PLC)


@pytest.mark.parametrize("score", [BAD, DOUBTFUL, None])
def test_no_pass_admits_a_tablet_that_is_not_proven(score):
    belt = Belt(*stream(3), band=BAND).run_to(128).score(GOOD, score, GOOD)
    assert Code.PASS not in [command.code for command in belt.run_out()]
    assert belt.fates[::2] == ["neighbour", "neighbour"]


def test_a_neighbour_that_the_plc_knows_of_is_not_announced_as_a_reject_too():
    belt = Belt(*stream(2))
    assert sorted(command.code for command in belt.work_to(320, bad=[70])) == [Code.DEFECT, Code.NEIGHBOUR]


@pytest.mark.parametrize(("taken", "notices"), [(True, 0), (False, 1), (None, 1)])
def test_the_plc_is_told_of_a_neighbour_again_unless_it_took_its_window(taken, notices):
    belt = Belt(*stream(2), closing_mm=0).run_to(96).score(GOOD)
    assert belt.exchange(taken) == [window_of(0)]
    commands = belt.score(GOOD).send()
    if taken is False:  # its record says that it was ejected, so no window may admit it
        assert commands == [window_of(1, Code.NEIGHBOUR)]
    else:
        assert commands == [window_of(1), *[window_of(0, Code.NEIGHBOUR)] * notices]


def test_no_pass_admits_a_neighbour_of_which_the_plc_cannot_be_told_in_time():
    belt = Belt(*stream(2), closing_mm=0).run_to(96).score(GOOD)
    belt.exchange(taken=None)
    assert belt.run_to(184).score(GOOD).passes() == []


def test_a_stall_that_costs_one_tablet_costs_only_the_next_as_well():
    belt = Belt(*stream(20), distance_mm=100).run_to(128)
    belt.work_to(800)
    assert belt.fates == ["late", "neighbour"] + ["passed"] * 18


def test_what_was_proven_before_the_line_stopped_vouches_for_nothing():
    belt = Belt(*stream(2), closing_mm=0).run_to(96).score(GOOD)
    belt.exchange()
    belt.tracker.distrust_passes()
    belt.score(GOOD).run_out()
    assert belt.fates == ["passed", "neighbour"]


def test_a_tablet_whose_engine_failed_vouches_for_nothing():
    belt = Belt(*stream(2)).run_to(112).score(GOOD, GOOD)
    belt.tracker.withdraw(belt.parts[1])
    belt.run_out()
    assert belt.fates == ["neighbour", "inference_lost"]


@pytest.mark.parametrize("end", ["hold", "refusal"])
def test_a_reject_that_a_window_could_admit_is_a_neighbour_whatever_ends_it(end):
    belt = Belt(*stream(2)).run_to(96).score(GOOD, GOOD)
    belt.exchange()
    if end == "hold":
        belt.tracker.reject_all(Reason.NO_BATCH)
    else:
        belt.run_to(112).exchange(taken=False)
    assert belt.fates == ["passed", "neighbour"]


def test_tablets_that_are_refused_together_are_no_neighbours():
    belt = Belt(*stream(2)).run_to(112).score(GOOD, GOOD)
    belt.exchange(taken=False)
    assert belt.fates == ["plc_refused"] * 2


def test_passes_wait_until_the_plc_has_room_for_them():
    belt, held = Belt(*stream(60, length_mm=6, pitch_mm=14), distance_mm=600), []
    for travel_mm in range(8, 1600, 8):
        held += [command for command in belt.work_to(travel_mm) if command.code.is_window]
        held = [command for command in held if command.window.end + 12 >= 1000 + travel_mm]
        assert len(held) <= WINDOWS_PER_LANE
    assert belt.fates == ["passed"] * 60


def test_a_restarted_plc_has_all_its_room_again():
    belt = Belt(*stream(WINDOWS_PER_LANE, pitch_mm=40), distance_mm=2000)
    belt.work_to(720)
    belt.read(restarted=True)
    belt.coming = [lying(800)]
    belt.work_to(880)
    assert belt.fates == ["passed"] * (WINDOWS_PER_LANE + 1)


def test_sensors_that_know_no_neighbours_get_close_tablets_in_one_request_once_the_last_is_proven():
    belt = Belt(*stream(3), plc=OLD_PLC_WITH_SENSORS).run_to(112).score(GOOD, GOOD, GOOD)
    assert belt.send() == []
    assert [part.obstacle for part in belt.parts] == [Reason.NEIGHBOUR, Reason.NEIGHBOUR, Reason.LATE]
    assert belt.run_to(128).send() == [window_of(number) for number in range(3)]


@pytest.mark.parametrize(("last", "batch"), [(BAD, 4), (GOOD, 2)])
def test_sensors_that_know_no_neighbours_get_a_whole_group_or_none(last, batch):
    belt = Belt(*stream(3), plc=OLD_PLC_WITH_SENSORS, batch=batch).run_to(128).score(GOOD, GOOD, last)
    assert Code.PASS not in [command.code for command in belt.run_out()]
    assert belt.fates[:2] == ["neighbour"] * 2


@pytest.mark.parametrize(("taken", "passes"), [(True, 1), (False, 0), (None, 0)])
def test_sensors_that_know_no_neighbours_must_hold_the_pass_of_each(taken, passes):
    belt = Belt(*stream(2), plc=OLD_PLC_WITH_SENSORS, closing_mm=0).run_to(96).score(GOOD)
    belt.exchange(taken)
    assert len(belt.score(GOOD).passes()) == passes


def test_proven_tablets_that_wait_for_a_far_gate_are_no_flood():
    rows = [lying(48 + 14 * number, 6, lane) for number in range(70) for lane in range(5)]
    belt = Belt(*rows, distance_mm=1200, batch=32)
    belt.work_to(2300)
    assert belt.fates == ["passed"] * 350


@pytest.mark.parametrize(("sensed", "passes"), [(0, True), (1, False)])
def test_an_old_program_is_taken_to_have_sensors_until_a_tablet_has_gone_by_unsensed(sensed, passes):
    belt = Belt(*stream(30), plc=(State.NONE, Counts()))
    belt.work_to(232)
    belt.tracker.learn_plc(Answer(0, State.NONE, Counts(), 1232, restarted=False))
    belt.work_to(248)
    assert "passed" not in belt.fates
    belt.tracker.learn_plc(Answer(0, State.NONE, Counts(sensed=sensed), 1248, restarted=False))
    belt.work_to(320)
    assert ("passed" in belt.fates) == passes


def test_a_restarted_counter_does_not_show_that_a_tablet_has_gone_by():
    belt = Belt(*stream(30), plc=(State.NONE, Counts()))
    belt.work_to(96)
    belt.tracker.learn_plc(Answer(0, State.NONE, Counts(), 9000, restarted=True))
    assert belt.tracker.plc.has_sensors is None


@pytest.mark.parametrize("plc", [TODAYS_PLC, OLD_PLC])
def test_no_pass_admits_a_tablet_that_began_before_the_stretch(plc):
    belt = Belt(lying(0), lying(22), plc=plc)
    belt.work_to(240)
    assert belt.fates == ["unseen_belt", "neighbour"]


@pytest.mark.parametrize("plc", [TODAYS_PLC, OLD_PLC])
def test_no_pass_admits_a_tablet_of_which_a_frame_was_lost_unnoticed(plc):
    belt = Belt(lying(48), lying(70, 60), plc=plc).run_to(112).lose_a_frame_unnoticed()
    belt.work_to(320)
    assert belt.fates == ["neighbour", "position_unsure"]


def test_a_neighbour_gets_its_notice_though_passes_wait_for_room():
    belt = Belt(*stream(40), distance_mm=600)
    commands = belt.work_to(1700, bad=[48 + PITCH_MM * number for number in (20, 22)])
    assert GateCommand(0, Code.NEIGHBOUR, WINDOW.shifted(440 + 21 * PITCH_MM)) in commands
