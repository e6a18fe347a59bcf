"""Both ends, in both wire formats, under loss, repeats, delay, corruption, restarts and wrap."""

from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pillgate.core.position import Span
from pillgate.plc.links import text
from pillgate.plc.links.registers import MAP_WORDS, RegisterMap
from pillgate.plc.protocol import Code, GateCommand, ProtocolSession, State
from pillgate.plc.reference.gate import GateController, GateSettings, Inputs

LANES, MAP = 2, RegisterMap()
FORMATS = {
    "text": (
        lambda request: list(text.encode_request(request)[:-1]),
        lambda units: text.decode_request(bytes(units)),
        lambda reply: list(text.encode_reply(reply)[:-1]),
        lambda units: text.decode_reply(bytes(units)),
    ),
    "registers": (
        MAP.encode_request,
        lambda units: MAP.decode_request(units + [0] * MAP_WORDS),
        MAP.encode_reply,
        MAP.decode_reply,
    ),
}
picks = st.integers(0, 50)


@dataclass
class Granted:
    lane: int
    belt: Span  # in true travel, which no restart changes
    power_up: int
    pc: ProtocolSession
    is_void: bool = False


class Wire(RuleBasedStateMachine):
    def __init__(self, wire_format, openings):
        super().__init__()
        self.encode_request, self.decode_request, self.encode_reply, self.decode_reply = FORMATS[wire_format]
        self.openings, self.granted, self.requests, self.replies = openings, [], [], []
        self.time, self.travel, self.power_up = 0.0, 0, 0
        self.restart_plc(before_wrap=40)
        self.restart_pc()

    def counter(self):
        return (self.travel - self.zero) % 2**32

    @rule(before_wrap=st.integers(0, 80))
    def restart_plc(self, before_wrap):
        self.power_up, self.zero = self.power_up + 1, self.travel + before_wrap
        self.plc = GateController(
            GateSettings(LANES, most_step=20, stall_ms=2000), self.power_up << 16, self.counter()
        )

    @rule()
    def restart_pc(self):
        self.pc, self.known = ProtocolSession(1), None

    @rule(
        lane=st.integers(0, LANES - 1),
        code=st.sampled_from([Code.PASS, Code.PASS, Code.DEFECT]),
        lead=st.integers(0, 20),
    )
    def send(self, lane, code, lead):
        orders = []
        if self.known and self.pc.can_pass(self.time):
            position, travel, power_up = self.known
            orders = [GateCommand(lane, code, Span(lead, lead + 20).shifted(position))]
            if code is Code.PASS:
                self.granted.append(Granted(lane, Span(lead, lead + 20).shifted(travel), power_up, self.pc))
        self.requests.append((self.encode_request(self.pc.request(orders, self.time, healthy=True)), self.pc))

    @precondition(lambda self: self.requests)
    @rule(pick=picks)
    def deliver_any_request(self, pick):
        units, sender = self.requests[-1 - pick % len(self.requests)]
        self.plc.scan(Inputs(self.counter()), self.time)
        if (request := self.decode_request(units)) and self.plc.hear(request):
            self.replies.append((self.encode_reply(self.plc.reply()), (self.travel, self.power_up)))
            for granted in self.granted:  # once the PLC has met another PC, this one's passes are void
                granted.is_void |= granted.pc is not sender and granted.pc is not self.pc

    @precondition(lambda self: self.replies)
    @rule(pick=picks)
    def deliver_any_reply(self, pick):
        units, truth = self.replies[-1 - pick % len(self.replies)]
        if (reply := self.decode_reply(units)) and (answer := self.pc.accept(reply, self.time)):
            self.known = answer.position_mm, *truth
            assert State.TAKEN not in answer.state or State.READY in answer.state

    @rule(lane=st.integers(0, LANES - 1), lead=st.integers(0, 20))
    def exchange_cleanly(self, lane, lead):
        for _ in range(2):
            self.send(lane, Code.PASS, lead)
            self.deliver_any_request(0)
            if self.replies:
                self.deliver_any_reply(0)

    @rule(is_request=st.booleans(), at=st.integers(0, 200), flips=st.integers(1, 255))
    def corrupt_the_latest(self, is_request, at, flips):
        for units, _ in (self.requests if is_request else self.replies)[-1:]:
            units[at % len(units)] ^= flips

    @rule(distance=st.integers(0, 15), seconds=st.sampled_from([0.005, 0.02, 0.02, 0.3, 1.2]))
    def run_belt(self, distance, seconds):
        self.travel, self.time = self.travel + distance, self.time + seconds

    @invariant()
    def a_gate_opens_only_for_belt_that_was_passed(self):
        for lane, energised in enumerate(self.plc.scan(Inputs(self.counter()), self.time)):
            if energised:
                self.openings.append(self.travel)
                assert any(
                    (one.lane, one.power_up, one.is_void) == (lane, self.power_up, False)
                    and one.belt.start <= self.travel <= one.belt.end
                    for one in self.granted
                )


@pytest.mark.parametrize("wire_format", FORMATS)
def test_no_wrong_pass(wire_format):
    openings = []
    run_state_machine_as_test(
        lambda: Wire(wire_format, openings), settings=settings(max_examples=125, stateful_step_count=60)
    )
    assert len(openings) > 100
