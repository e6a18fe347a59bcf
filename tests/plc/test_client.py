"""Every link, and what the PLC reports back, on the virtual line."""

import math
from dataclasses import replace

import pytest

from pillgate.core.verdicts import Reason
from pillgate.plc.links.base import LinkKind
from pillgate.plc.protocol import LATCH_FLAGS, Counts, State
from pillgate.plc.reference.gate import GateController
from pillgate.rig.cutouts import Truth
from pillgate.rig.faults import Fault
from pillgate.rig.layout import MM_PER_COUNT, Motion
from pillgate.rig.plc import Wiring
from tests.kit import STATION, assert_good_tablets_pass
from tests.traffic import lying, traffic
from tests.virtual_line import VirtualLine

LINKS = [
    *((kind, "") for kind in LinkKind),
    *((kind, "  function_23: false\n") for kind in (LinkKind.MODBUS_RTU, LinkKind.MODBUS_TCP)),
]


@pytest.mark.parametrize(("kind", "setting"), LINKS)
def test_every_link_sorts_tablets_and_the_counts_of_both_ends_agree(kind, setting):
    line = VirtualLine(
        traffic(3, gaps_mm=(35, 200)), STATION + setting, Wiring(kind, gate_sensors=True)
    ).run()
    assert line.passed == [fate.truth is Truth.GOOD for fate in line.referee.fates]
    assert line.daemon.counters.totals == Counts(opened=line.totals["passed"], sensed=line.totals["seen"])
    assert not line.plc_client.state & LATCH_FLAGS
    assert line.plc_client.link.errors == 0


@pytest.mark.parametrize("kind", LinkKind)
@pytest.mark.parametrize("fault", [Fault.PLC_RESTART, Fault.LINE_NOISE, Fault.BELT_STOP])
def test_trouble_at_the_plc_passes_nothing_unproven_and_passing_resumes(kind, fault):
    line = VirtualLine(traffic(4), wiring=Wiring(kind), faults=frozenset([fault])).run()
    assert line.report["unproven_passes"] == line.report["escapes"] == 0
    assert line.report["recovered_s"][fault] < 1


def test_tablets_in_flight_when_the_belt_stops_and_rolls_back_still_pass():
    in_flight = [lying(1000 + 18 * lane, lane=lane) for lane in range(7)]
    line = VirtualLine(in_flight, wiring=Wiring(gate_sensors=True), faults=frozenset([Fault.BELT_STOP])).run()
    assert all(line.passed)
    assert not line.plc_client.state & LATCH_FLAGS


@pytest.mark.parametrize("distance_mm", [135, 165])
def test_the_gates_sensor_stops_the_line_at_the_first_tablet_out_of_place(distance_mm):
    row = [lying(500 + 100 * place) for place in range(8)]
    line = VirtualLine(row, STATION.replace("150", str(distance_mm)), Wiring(gate_sensors=True)).run()
    assert State.BELT_SLIP in line.plc_client.state
    assert not any(line.passed[1:])


def test_a_run_of_defects_latches_until_it_is_acknowledged():
    station = STATION.replace("  lanes", "  max_defects_in_a_row: 3\n  lanes")
    bad = [lying(start, Truth.DEFECTIVE) for start in (300, 400, 700, 800, 1000)]
    unproven = lying(900, off_centre_mm=10.5)
    line = VirtualLine(
        [*bad, unproven, lying(550), lying(1200), lying(1800)], station, commands=[(1.4, "acknowledge", {})]
    ).run()
    assert [fate.placement.span.start for fate in line.referee.fates if fate.passed] == [550, 1800]
    assert line.totals["rejected"][Reason.NOT_READY] == 1


@pytest.mark.parametrize("faults", [[], [Fault.LINE_NOISE]])
def test_defects_with_good_tablets_between_them_are_no_run_even_if_those_are_ejected(faults):
    station = STATION.replace("  lanes", "  max_defects_in_a_row: 3\n  lanes")
    pairs = [
        one
        for start in range(300, 1500, 150)
        for one in (lying(start, Truth.DEFECTIVE), lying(start + 25))  # too close for the good one to pass
    ]
    line = VirtualLine([*pairs, lying(3500)], station, faults=frozenset(faults)).run()
    assert line.passed == [False] * len(pairs) + [True]


def test_with_no_encoder_losing_speed_voids_what_is_in_flight():
    class ByClock(GateController):
        def scan(self, inputs, time):
            return super().scan(
                replace(inputs, counter=int(time * 20_000), at_speed=not 1 <= time < 2.5), time
            )

    row = [lying(start) for start in (500, 900, 1000, 1100, 1290, 1800)]
    wiring = Wiring(program=lambda settings, run, *_: ByClock(settings, run, 0))
    station = STATION.replace("  lanes", "  speed_tolerance: 0.002\n  lanes") + "  counter: clock\n"
    line = VirtualLine(row, station, wiring, frozenset([Fault.BELT_STOP])).run()
    assert line.passed == [True, False, False, False, False, True]
    assert line.report["unproven_passes"] == 0


def bent_encoder(bend):
    class Bent(GateController):
        def scan(self, inputs, time):
            return super().scan(replace(inputs, counter=bend(inputs.counter, time) % 2**32), time)

    return Wiring(program=Bent)


GOOD_AND_BAD = [lying(500 + 50 * place, [Truth.GOOD, Truth.DEFECTIVE][place % 2]) for place in range(20)]


@pytest.mark.parametrize("at_s", [0.9, 0.925, 0.95, 0.975])
def test_a_jump_of_the_counter_moves_no_pass_on_to_the_next_tablet(at_s):
    line = VirtualLine(
        GOOD_AND_BAD, wiring=bent_encoder(lambda counter, time: counter + 1000 * (time > at_s))
    ).run()
    assert line.report["escapes"] == 0
    assert_good_tablets_pass(line.report)


CLOSE_BEHIND = [lying(500), lying(544, Truth.DEFECTIVE), lying(588), lying(632, Truth.DEFECTIVE)]


@pytest.mark.parametrize("dies_ms", range(655, 672, 2))
@pytest.mark.parametrize("dead_ms", [25, 10_000])
def test_an_encoder_that_dies_while_a_gate_is_open_lets_no_follower_through(dies_ms, dead_ms):
    def missing(counter, time):
        dies, wakes = dies_ms / 1000, (dies_ms + dead_ms) / 1000
        missed_mm = Motion(0).travel_at(min(max(time, dies), wakes)) - Motion(0).travel_at(dies)
        return counter - math.ceil(missed_mm / MM_PER_COUNT)

    line = VirtualLine(CLOSE_BEHIND, wiring=bent_encoder(missing)).run()
    assert line.passed[0]
    assert line.report["escapes"] == 0


def test_a_cold_start_of_the_plc_clears_no_latch():
    wiring = Wiring(
        gate_sensors=True, program=lambda settings, run, counter, _: GateController(settings, run, counter)
    )
    station, faults = STATION.replace("150", "165"), frozenset([Fault.PLC_RESTART])
    line = VirtualLine([lying(500), lying(3500)], station, wiring, faults).run()
    assert State.BELT_SLIP in line.plc_client.state
    assert line.passed == [True, False]
