"""The PLC's acknowledge input: in the reference alone, and through the daemon to the audit trail."""

from dataclasses import replace

import pytest

from pillgate.plc.protocol import LATCH_FLAGS, Command, State
from pillgate.plc.reference.gate import GateController
from pillgate.records.entries import Change
from pillgate.rig.faults import Fault
from pillgate.rig.plc import Wiring
from tests.plc.test_gate import Gate, latched
from tests.traffic import lying
from tests.virtual_line import VirtualLine


def shows_press(gate):
    return State.ACK_PRESSED in gate.plc.reply().state


def test_a_press_is_shown_for_half_a_second_and_clears_nothing_by_itself():
    gate = Gate(make=latched(State.BELT_SLIP))
    for ms, is_shown in (0, True), (250, True), (250, True), (2, False):
        gate.scan(0, ms, acknowledge=True)
        assert (shows_press(gate), gate.alarms) == (is_shown, State.BELT_SLIP)


def test_a_press_ends_when_the_pc_has_acted_on_it():
    gate = Gate()
    gate.scan(0, acknowledge=True)
    gate.tell(command=Command.ACKNOWLEDGE)
    assert not shows_press(gate)


def test_a_press_does_not_cover_an_alarm_that_comes_after_it():
    gate = Gate(make=latched(State.BELT_SLIP))
    gate.scan(0, acknowledge=True)
    gate.scan(0, bin_full=True)
    assert not shows_press(gate)


def run_with(button, faults=()):
    """The bin is full for a moment, and the PLC keeps nothing over a power cut."""

    class Wired(GateController):
        def scan(self, inputs, time):
            return super().scan(replace(inputs, bin_full=0.4 < time < 0.5, acknowledge=button(time)), time)

    wiring = Wiring(program=lambda settings, run, counter, _: Wired(settings, run, counter))
    line = VirtualLine([lying(3500)], wiring=wiring, faults=frozenset(faults)).run()
    changes = [one for one in line.entries if isinstance(one, Change)]
    return line, [(one.who, one.old) for one in changes if one.action == "alarms_acknowledged"]


@pytest.mark.parametrize("faults", [[], [Fault.PLC_RESTART]])
def test_a_press_clears_the_latches_of_both_ends_and_is_audited_once(faults):
    line, audited = run_with(lambda time: time > 2.8, faults)
    assert audited == [("the PLC's acknowledge input", ["bin_full"])]
    assert (line.plc_client.state & LATCH_FLAGS, line.passed) == (State.NONE, [True])


def test_a_button_that_jammed_before_the_alarm_clears_nothing_even_after_a_power_cut():
    line, audited = run_with(lambda time: time > 0.3, [Fault.PLC_RESTART])
    assert (audited, line.plc_client.state & LATCH_FLAGS, line.passed) == ([], State.BIN_FULL, [False])
