"""Both ends, joined in memory."""

import pytest

from pillgate.core.position import Span
from pillgate.plc.gate import HEARTBEAT_TIMEOUT_S, WINDOWS_PER_LANE, GateController
from pillgate.plc.messages import Code
from pillgate.plc.session import Order, Session

PASS = Order(1, Code.PASS, Span(100, 200))


class Ends:
    def __init__(self, counter=0):
        self.pc, self.plc = Session(mm_per_count=1), GateController(lanes=2, run=7)
        self.counter, self.time = counter, 0.0
        self.exchange()
        self.exchange()

    def deliver(self, request):
        return self.plc.answer(request, self.counter % 2**32, self.time)

    def exchange(self, *orders, healthy=True):
        self.time += 0.01
        return self.pc.accept(self.deliver(self.pc.request(orders, self.time, healthy=healthy)), self.time)

    def gates(self, counter):
        return self.plc.outputs(counter % 2**32, self.time)


@pytest.fixture
def ends():
    return Ends()


def test_a_pass_opens_its_own_gate_within_its_window_and_only_once(ends):
    assert ends.exchange(PASS).taken
    assert [ends.gates(counter) for counter in (99, 100, 199, 200, 150)] == [
        [False, False],
        [False, True],
        [False, True],
        [False, False],
        [False, False],
    ]


@pytest.mark.parametrize("code", set(Code) - {Code.PASS})
def test_a_reject_opens_nothing(ends, code):
    ends.exchange(Order(1, code, PASS.window))
    assert not any(ends.gates(150))


def test_a_window_may_lie_across_the_counters_wrap():
    ends = Ends(counter=2**32 - 100)
    assert ends.exchange(Order(0, Code.PASS, Span(2**32 - 50, 2**32 + 50))).taken
    assert ends.gates(2**32 + 10) == [True, False]
    ends.counter += 300
    assert ends.exchange().position_mm == 2**32 + 200


@pytest.mark.parametrize("other", [Order(0, Code.PASS, Span(-5, 50)), Order(2, Code.PASS, Span(100, 200))])
def test_one_late_or_misdirected_pass_voids_its_whole_request(ends, other):
    assert not ends.exchange(PASS, other).taken
    assert not any(ends.gates(150))


def test_a_full_lane_takes_no_more(ends):
    assert [ends.exchange(PASS).taken for _ in range(WINDOWS_PER_LANE + 1)][-2:] == [True, False]


def test_requests_with_a_frozen_heartbeat_do_not_keep_the_gate_alive(ends):
    ends.exchange(PASS)
    for _ in range(int(HEARTBEAT_TIMEOUT_S / 0.01) + 2):
        answer = ends.exchange(healthy=False)
    assert not answer.taken
    assert ends.exchange().taken
    assert not any(ends.gates(150))


def test_silence_shuts_a_gate_that_is_open(ends):
    ends.exchange(PASS)
    assert any(ends.gates(150))
    ends.time += HEARTBEAT_TIMEOUT_S + 0.001
    assert not any(ends.gates(150))


def test_a_restart_of_the_pc_voids_its_passes_even_those_still_on_their_way(ends):
    ends.exchange(PASS)
    delayed = ends.pc.request([PASS], ends.time, healthy=True)
    ends.pc = Session(1)
    ends.exchange()
    assert not any(ends.gates(150))
    assert not ends.deliver(delayed).taken
    assert not any(ends.gates(150))


def test_a_restarted_plc_takes_no_pass_meant_for_its_old_counter(ends):
    ends.plc = GateController(lanes=2, run=900)
    answer = ends.exchange(PASS)
    assert (answer.taken, answer.restarted) == (False, True)
    assert ends.exchange(PASS).taken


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
    assert ends.exchange(PASS).taken
