"""Both ends, joined in memory."""

import pytest

from pillgate.core.position import Span
from pillgate.plc.protocol import (
    LATCH_FLAGS,
    WINDOWS_PER_LANE,
    Code,
    Command,
    Counts,
    GateCommand,
    ProtocolSession,
    State,
)
from pillgate.plc.reference.controller import HEARTBEAT_TIMEOUT_S, IndexedController
from pillgate.plc.reference.gate import GateController, GateSettings, Inputs

PASS = GateCommand(1, Code.PASS, Span(100, 200))
MOST_STEP = 300


def taken(answer):
    return State.TAKEN in answer.state


class Ends:
    def __init__(self, counter=0, plc=None, **settings):
        self.pc = ProtocolSession(mm_per_count=1)
        self.plc = plc or GateController(GateSettings(2, MOST_STEP, rollback=10, **settings), 7, counter)
        self.counter, self.time, self.inputs = counter, 0.0, {}
        self.exchange()
        self.exchange()

    def scan(self):
        return self.plc.scan(Inputs(self.counter % 2**32, **self.inputs), self.time)

    def deliver(self, request):
        self.scan()
        return self.plc.reply() if self.plc.hear(request) else None

    def exchange(self, *orders, healthy=True, command=Command.NONE):
        self.time += 0.01
        return self.pc.accept(
            self.deliver(self.pc.request(orders, self.time, healthy=healthy, command=command)), self.time
        )

    def gates(self, counter, **inputs):
        self.counter, self.inputs = counter, inputs
        return self.scan()


@pytest.fixture
def ends():
    return Ends()


def test_a_pass_opens_its_own_gate_within_its_window_and_only_once(ends):
    assert taken(ends.exchange(PASS))
    assert [ends.gates(counter) for counter in (99, 100, 199, 200, 150)] == [
        [False, False],
        [False, True],
        [False, True],
        [False, False],
        [False, False],
    ]


@pytest.mark.parametrize("code", [Code.DEFECT, Code.LATE, Code.UNPROVEN])
def test_a_reject_opens_nothing(ends, code):
    ends.exchange(GateCommand(1, code, PASS.window))
    assert not any(ends.gates(150))


def test_a_window_may_lie_across_the_counters_wrap():
    ends = Ends(counter=2**32 - 100)
    assert taken(ends.exchange(GateCommand(0, Code.PASS, Span(2**32 - 50, 2**32 + 50))))
    assert ends.gates(2**32 + 10) == [True, False]
    assert ends.exchange().position_mm == 2**32 + 10


@pytest.mark.parametrize(
    "other", [GateCommand(0, Code.PASS, Span(-5, 50)), GateCommand(2, Code.PASS, Span(100, 200))]
)
def test_one_late_or_misdirected_pass_voids_its_whole_request(ends, other):
    assert not taken(ends.exchange(PASS, other))
    assert not any(ends.gates(150))


def test_a_full_lane_takes_no_more(ends):
    assert [taken(ends.exchange(PASS)) for _ in range(WINDOWS_PER_LANE + 1)][-2:] == [True, False]


def test_requests_with_a_frozen_heartbeat_do_not_keep_the_gate_alive(ends):
    ends.exchange(PASS)
    for _ in range(int(HEARTBEAT_TIMEOUT_S / 0.01) + 2):
        answer = ends.exchange(healthy=False)
    assert not taken(answer)
    assert taken(ends.exchange())
    assert not any(ends.gates(150))


def test_silence_shuts_a_gate_that_is_open():
    ends = Ends(stall_ms=1000)  # or the stall would shut it first
    ends.exchange(PASS)
    assert any(ends.gates(150))
    ends.time += HEARTBEAT_TIMEOUT_S + 0.001
    assert not any(ends.gates(150))


def test_a_restart_of_the_pc_voids_its_passes_even_those_still_on_their_way(ends):
    ends.exchange(PASS)
    delayed = ends.pc.request([PASS], ends.time, healthy=True)
    ends.pc = ProtocolSession(1)
    ends.exchange()
    assert not any(ends.gates(150))
    assert not taken(ends.deliver(delayed))
    assert not any(ends.gates(150))


def test_a_restarted_plc_takes_no_pass_meant_for_its_old_counter(ends):
    ends.plc = GateController(GateSettings(2, MOST_STEP), 900, 0)
    answer = ends.exchange(PASS)
    assert (taken(answer), answer.restarted) == (False, True)
    assert taken(ends.exchange(PASS))


def test_repeated_and_overtaken_messages_are_ignored_at_both_ends(ends):
    first, second, third = (ends.pc.request([PASS], ends.time, healthy=True) for _ in range(3))
    replies = ends.deliver(first), ends.deliver(third)
    assert ends.deliver(second) is ends.deliver(third) is None
    assert ends.pc.accept(replies[1], ends.time)
    assert [ends.pc.accept(reply, ends.time) for reply in replies] == [None, None]


def test_the_link_comes_back_after_an_outage_longer_than_half_the_sequence_numbers(ends):
    for _ in range(40_000):
        ends.time += 0.04
        ends.pc.request([], ends.time, healthy=True)
    assert ends.exchange().restarted
    assert taken(ends.exchange(PASS))


def test_a_little_roll_back_changes_nothing_and_more_voids_the_passes(ends):
    ends.exchange(PASS)
    assert ends.gates(105)[1] and ends.gates(96)[1]
    assert (ends.exchange().position_mm, ends.exchange().restarted) == (105, False)
    assert not any(ends.gates(90) + ends.gates(150))
    assert ends.exchange().restarted
    assert ends.pc.counters.totals == Counts(dropped=1)


def test_a_forward_jump_voids_the_passes_even_those_still_on_their_way(ends):
    far = GateCommand(1, Code.PASS, Span(MOST_STEP + 10, MOST_STEP + 100))
    ends.exchange(far)
    on_its_way = ends.pc.request([far], ends.time, healthy=True)
    ends.gates(MOST_STEP + 1)
    assert not taken(ends.deliver(on_its_way))
    assert not any(ends.gates(MOST_STEP + 50))
    assert ends.exchange().restarted
    assert ends.pc.counters.totals == Counts(dropped=1)


def test_a_stall_shuts_an_open_gate_until_the_belt_moves(ends):
    ends.exchange(PASS)
    assert ends.gates(150, drive_stopped=True)[1]
    assert all(taken(ends.exchange()) for _ in range(50))
    assert not any(ends.gates(150, drive_stopped=True))
    assert ends.gates(151)[1]


def test_losing_belt_speed_voids_what_is_in_flight(ends):
    ends.exchange(PASS)
    on_its_way = ends.pc.request([PASS], ends.time, healthy=True)
    ends.gates(50, at_speed=False)
    assert State.AT_SPEED not in ends.plc.reply().state
    ends.gates(50, at_speed=True)
    assert not taken(ends.deliver(on_its_way))
    assert not any(ends.gates(150))


@pytest.mark.parametrize(
    ("beams", "alarm"),
    [
        ([(120, 198)], State.NONE),
        ([], State.PASS_MET_NOTHING),
        ([(105, 185)], State.BELT_SLIP),
        ([(135, 215)], State.BELT_SLIP),
        ([(120, 198), (210, 290)], State.PASS_MET_TWO),
        ([(120, 198), (230, 310)], State.REJECT_NOT_CONFIRMED),
    ],
)
def test_the_gates_sensor_latches_what_it_should(beams, alarm):
    ends = Ends(slip=10, closing=20, confirm=50)
    ends.exchange(PASS)
    for counter in range(400):
        ends.gates(counter, gate_beams=2 * any(start <= counter < end for start, end in beams))
    assert ends.plc.reply().state & LATCH_FLAGS == alarm


@pytest.mark.parametrize("cause", ["bin_full", "low_air"])
def test_a_latch_outlives_its_cause_and_the_pc_and_clears_only_when_acknowledged_without_it(ends, cause):
    ends.exchange(PASS)
    assert not any(ends.gates(150, **{cause: True}))
    assert ends.exchange(command=Command.ACKNOWLEDGE).state & LATCH_FLAGS == State[cause.upper()]
    ends.gates(150)
    ends.pc, later = ProtocolSession(1), GateCommand(0, Code.PASS, Span(300, 400))
    assert [taken(ends.exchange(later)) for _ in range(3)] == [False] * 3
    assert taken(ends.exchange(later, command=Command.ACKNOWLEDGE))


def test_the_plcs_counts_add_up_across_its_restart(ends):
    for run in (10**6, 10**7):
        ends.exchange(GateCommand(0, Code.PASS, PASS.window.shifted(ends.counter)))
        ends.gates(ends.counter + 300)
        ends.exchange()
        ends.plc = GateController(GateSettings(2, MOST_STEP), run, ends.counter)
        ends.exchange()
    assert ends.pc.counters.totals == Counts(opened=2)


class Machine(Ends):
    def __init__(self):
        super().__init__(plc=IndexedController(cycle_s=0.1, run=7))

    def scan(self, trigger=False, result_ack=False):
        return self.plc.scan(self.time, trigger=trigger, result_ack=result_ack)

    def answer(self, part):
        return self.exchange(
            GateCommand(0, Code.DEFECT, Span(part, part)), GateCommand(2, Code.PASS, Span(part, part))
        )


def test_an_indexed_machine_goes_through_ready_busy_valid_and_acknowledged():
    machine, handshake = Machine(), State.READY | State.BUSY | State.RESULT_VALID | State.OVERRUN
    assert machine.exchange().state & handshake == State.READY
    machine.scan(trigger=True)
    asked = machine.exchange()
    assert asked.state & handshake == State.READY | State.BUSY
    assert machine.answer(asked.position_mm).state & handshake == State.READY | State.RESULT_VALID
    assert machine.scan() == 0b100
    assert machine.scan(result_ack=True) == 0
    assert not taken(machine.answer(asked.position_mm))
    assert machine.exchange().state & handshake == State.READY


def test_an_indexed_result_that_is_late_or_for_another_part_passes_nothing():
    machine = Machine()
    machine.scan(trigger=True)
    assert not taken(machine.answer(0))
    machine.time += 0.1
    late = machine.answer(1)
    assert not taken(late)
    assert State.RESULT_VALID | State.OVERRUN in late.state
    assert machine.scan() == 0
