"""A whole station under the simple handshake, on the virtual line."""

import pytest

from pillgate.core.alarms import Alarm
from pillgate.plc.links.base import Handshake, LinkKind
from pillgate.plc.protocol import Counts
from pillgate.rig.cutouts import Truth
from pillgate.rig.faults import Fault
from pillgate.rig.plc import Wiring
from pillgate.tracking.sorting import Goal, RoundState, Side, SortingRound
from tests.tracking.test_sorting import during
from tests.traffic import LANES, TRUTHS, held
from tests.virtual_line import INDEXED, VirtualMachine

LINKS = [kind for kind in LinkKind if kind is not LinkKind.SERIAL]


def simple(link=LinkKind.MODBUS_TCP, **wiring):
    return Wiring(link, handshake=Handshake.SIMPLE, **wiring)


def chequered(parts):
    """An answer that is given to the part before or after its own passes a bad tablet."""
    return [held(part, lane, TRUTHS[(part + lane) % 2]) for part in range(2, 2 + parts) for lane in range(4)]


@pytest.mark.parametrize("link", LINKS)
def test_each_pocket_gets_its_own_bit_and_the_counts_of_both_ends_agree(link):
    machine = VirtualMachine(chequered(6), wiring=simple(link)).run()
    assert machine.passed == [fate.truth is Truth.GOOD for fate in machine.referee.fates]
    assert machine.daemon.counters.totals.opened == machine.totals["passed"] == 12
    assert machine.plc_client.link.errors == machine.report["unproven_passes"] == 0


@pytest.mark.parametrize(
    ("link", "fault"),
    [
        (LinkKind.S7, Fault.PLC_RESTART),
        (LinkKind.MODBUS_TCP, Fault.PLC_RESTART),
        (LinkKind.MODBUS_RTU, Fault.LINE_NOISE),
    ],
)
def test_trouble_at_the_plc_passes_nothing_unproven_and_passing_resumes(link, fault):
    machine = VirtualMachine(chequered(26), wiring=simple(link), faults=frozenset([fault])).run()
    assert machine.report["unproven_passes"] == machine.report["escapes"] == 0
    assert machine.report["false_rejects"] > 0
    assert machine.report["recovered_s"][fault] < 1.5
    assert machine.daemon.counters.power_ups == (fault is Fault.PLC_RESTART)


@pytest.mark.parametrize(
    ("goal", "is_reversed"), [(Goal.PASS, False), (Goal.EJECT, False), (Goal.EJECT, True)]
)
def test_the_sorting_test_proves_the_machines_own_gates(goal, is_reversed):
    sorting = SortingRound(goal, LANES, {Side.ABREAST}, Counts())
    tablets = [held(part, part % LANES) for part in range(3, 3 + 2 * LANES)]
    machine = VirtualMachine(
        tablets, meddle=during(sorting), wiring=simple(valves_reversed=is_reversed)
    ).run()
    assert sorting.progress is RoundState.COUNTABLE
    assert (sum(machine.passed) == sorting.expected) != is_reversed


def test_a_run_of_defects_is_stored_and_outlasts_the_plcs_restart_until_it_is_acknowledged():
    station = INDEXED.replace("{lanes", "{max_defects_in_a_row: 3, lanes")
    tablets = [*(held(part, 0, Truth.DEFECTIVE) for part in (2, 3, 4)), held(6, 0), held(18, 0), held(23, 0)]
    stored = set()
    machine = VirtualMachine(
        tablets,
        station,
        simple(),
        frozenset([Fault.PLC_RESTART]),
        commands=[(4.1, "acknowledge", {})],  # at part 20
        meddle=lambda line: stored.update(line.daemon.health.interlocks.stored),
    ).run()
    assert machine.passed == [False] * 5 + [True]
    assert Alarm.DEFECT_RUN in stored and machine.daemon.counters.power_ups == 1
