"""The rules for jets, empty belt and neighbours, at their edges, in the reference and in both programs."""

from functools import partial

import pytest

from pillgate.plc.protocol import Code, Command, Counts, State
from tests.plc.comparing import Shadowed, c_gate, st_gate
from tests.plc.test_gate import SENSORS, Gate, window

empty = partial(window, code=Code.EMPTY)
neighbour = partial(window, code=Code.NEIGHBOUR)
ALL = [0, 1, 2]


@pytest.fixture(params=["structured text", pytest.param("c", marks=pytest.mark.toolchain)])
def new_gate(request):
    make = partial(c_gate, request.getfixturevalue("library")) if request.param == "c" else st_gate
    return partial(Gate, make=partial(Shadowed, make))


def stand(gate, counter, ms, **inputs):
    """The outputs at the end of a stand with the drive stopped."""
    return [gate.scan(counter, 10, drive_stopped=True, **inputs) for _ in range(ms // 10)][-1]


@pytest.mark.parametrize(("code", "opens"), [(Code.PASS, True), (Code.EMPTY, True), (Code.NEIGHBOUR, False)])
def test_a_jet_blows_except_in_a_window_that_opens(new_gate, code, opens):
    gate, inside = new_gate(window(code=code), jet=True), [0, 2] if opens else ALL
    assert [gate.scan(counter) for counter in (99, 100, 200, 201)] == [ALL, inside, inside, ALL]


def test_only_passes_are_counted(new_gate):
    gate = new_gate(*(make(start) for make in (window, empty, neighbour) for start in (100, 400)))
    gate.scan(250)
    gate.scan(0)
    assert gate.counts == Counts(opened=1, dropped=1)


@pytest.mark.parametrize("make", [empty, neighbour])
def test_all_windows_share_the_slots_and_must_come_in_time(new_gate, make):
    gate = new_gate(*[window()] * 5, *[empty()] * 5, *[neighbour()] * 5)
    gate.scan(50)
    assert [gate.tell(*some) for some in ([make(49)], [make(), make()], [make(50)])] == [False, False, True]


def test_a_jet_blows_when_the_pc_falls_silent_or_the_encoder_dies(new_gate):
    silent, dead = (new_gate(empty(250, 5000), jet=True, most_step=10**4).run_up() for _ in range(2))
    assert (silent.scan(400, ms=10), silent.scan(500, ms=251)) == ([0, 2], ALL)
    assert (dead.scan(300, ms=20), dead.scan(300, ms=1)) == ([0, 2], ALL)


@pytest.mark.parametrize(("jet", "alarm"), [(True, State.LOW_AIR), (False, State.NONE)])
def test_jets_are_not_ready_without_their_air_switch(new_gate, jet, alarm):
    gate = new_gate(jet=jet)
    gate.scan(0, air_ok=False)
    gate.tell(command=Command.ACKNOWLEDGE)
    assert (gate.alarms, gate.tell(window())) == (alarm, not jet)


def test_jets_blow_on_a_standing_belt_but_for_a_pass_of_no_length(new_gate):
    gate = new_gate(jet=True)
    gate.scan(1)
    assert stand(gate, 1, 600) == ALL
    assert gate.tell(window(1, 0), empty(1, 0, lane=0))
    assert stand(gate, 1, 10) == [0, 2]


@pytest.mark.parametrize(("jet", "alarm"), [(True, State.NONE), (False, State.BELT_SLIP)])
def test_a_tablet_that_stops_in_front_of_a_jet_may_be_blown_off(new_gate, jet, alarm):
    gate = new_gate(window(), jet=jet, **SENSORS)
    gate.scan(120, gate_beams=0b10)
    stand(gate, 120, 30, gate_beams=0b10)
    stand(gate, 120, 10)
    assert gate.carry(to=300) == alarm


@pytest.mark.parametrize(
    ("windows", "objects", "alarm"),
    [
        ([empty()], [], State.NONE),
        ([empty()], [(150, 160)], State.PASS_MET_TWO),
        ([empty()], [(220, 230)], State.PASS_MET_TWO),
        ([empty()], [(221, 230)], State.NONE),
        ([empty(), neighbour(195)], [(205, 295)], State.NONE),
        ([empty(), neighbour(195)], [(190, 295)], State.NONE),
        ([empty(), neighbour(195)], [(189, 295)], State.PASS_MET_TWO),
        ([empty(), neighbour(195)], [(200, 210), (215, 295)], State.PASS_MET_TWO),
        ([neighbour()], [], State.NONE),
        ([neighbour()], [(120, 250)], State.NONE),
        ([neighbour(), window()], [], State.PASS_MET_NOTHING),
        ([neighbour(), window()], [(120, 211)], State.BELT_SLIP),
        ([neighbour(), window()], [(120, 192), (195, 205)], State.PASS_MET_TWO),
        ([window(0, 300)], [(250, 300)], State.NONE),
        ([window(0, 300)], [(50, 100), (250, 300)], State.BELT_SLIP),
    ],
)
def test_each_object_in_a_windows_reach_needs_a_pass_or_to_be_a_neighbour(new_gate, windows, objects, alarm):
    assert new_gate(*windows, jet=True, most_step=400, slip=10, closing=20).carry(*objects, to=350) == alarm


def unbroken(gate, start, end):
    for counter in range(start, end, 6):
        gate.scan(counter, gate_beams=0b10)
    gate.scan(end)
    return gate.carry(to=end + 45)


@pytest.mark.parametrize(
    ("windows", "alarm"),
    [
        ([window(), window(190, 110)], State.NONE),
        ([window(), window(205, 95)], State.NONE),
        ([window(), window(206, 94)], State.BELT_SLIP),
        ([window(), neighbour(190, 110)], State.NONE),
        ([window(), neighbour(190, 210)], State.PASS_MET_TWO),
        ([neighbour(), empty(205)], State.PASS_MET_TWO),
        ([neighbour()], State.REJECT_NOT_CONFIRMED),
        ([neighbour(190, 110)], State.REJECT_NOT_CONFIRMED),
        ([neighbour(190, 110), window(190, 110)], State.PASS_MET_TWO),
    ],
)
def test_two_objects_that_touch_are_each_held_to_their_own_verdict(new_gate, windows, alarm):
    confirm = 0 if State.PASS_MET_TWO in alarm else 50
    assert unbroken(new_gate(*windows, slip=10, closing=20, confirm=confirm), 110, 300) == alarm


@pytest.mark.parametrize(("chute", "alarm"), [(0b10, State.NONE), (0, State.REJECT_NOT_CONFIRMED)])
def test_a_reject_in_a_slow_neighbours_window_may_reach_the_chute_before_its_tail_is_seen(
    new_gate, chute, alarm
):
    gate = new_gate(neighbour(100, 200), **SENSORS)
    gate.scan(110, gate_beams=0b10)
    gate.scan(130, gate_beams=0b10, chute_beams=chute)
    gate.scan(150)
    assert gate.carry((200, 300), to=400) == alarm


@pytest.mark.parametrize(
    ("gap", "broken_until", "alarm"),
    [(10, 170, State.NONE), (10, 169, State.REJECT_NOT_CONFIRMED), (11, 170, State.REJECT_NOT_CONFIRMED)],
)
def test_close_rejects_may_break_the_chutes_beam_only_once_if_for_long_enough(
    new_gate, gap, broken_until, alarm
):
    gate = new_gate(**SENSORS)
    gate.carry((100, 130 - gap), (130, 135), to=135)
    for counter in 140, broken_until:
        gate.scan(counter, chute_beams=0b10)
    assert gate.carry(to=200) == alarm


def test_a_jammed_chute_confirms_no_reject(new_gate):
    gate = new_gate(**SENSORS)
    for counter, beam in (0, 0), (100, 1), (120, 0), (125, 1), (140, 0):
        gate.scan(counter, gate_beams=beam << 1, chute_beams=0b10)
    for counter in 151, 176:
        gate.scan(counter, chute_beams=0b10)
        assert gate.alarms == State.REJECT_NOT_CONFIRMED
        gate.tell(command=Command.ACKNOWLEDGE)


@pytest.mark.parametrize(("tablets", "alarm"), [(64, State.NONE), (65, State.BELT_SLIP)])
def test_a_beam_that_never_clears_in_an_unbroken_stream_latches(new_gate, tablets, alarm):
    gate = new_gate(window(90, 110, lane=0), lanes=1, slip=10, closing=20)
    for tail in range(200, 100 * tablets + 200, 100):
        gate.scan(tail - 50, gate_beams=1)
        gate.tell(window(tail - 10, 110, lane=0))
    gate.scan(tail)
    assert gate.alarms == alarm


def test_a_pass_that_comes_after_its_tablet_has_met_the_beam_still_holds_it_to_its_place(new_gate):
    gate = new_gate(neighbour(), **SENSORS)
    gate.scan(96, gate_beams=0b10)
    assert gate.tell(window())
    gate.scan(120, gate_beams=0b10)
    assert gate.carry(to=211) == State.BELT_SLIP
