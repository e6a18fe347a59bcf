"""Unbroken streams, with jets and with diverters, on the virtual line."""

from dataclasses import replace

import pytest

from pillgate.plc.protocol import COUNTER_BITS, LATCH_FLAGS, State, wrapped
from pillgate.plc.reference.gate import GateController
from pillgate.rig.cutouts import Truth
from pillgate.rig.description import LineDescription, RigPlc
from pillgate.rig.faults import Fault, Script
from pillgate.rig.gates import AIR_RESERVE_S, Gates
from pillgate.rig.layout import MM_PER_COUNT, Motion
from pillgate.rig.plc import Wiring
from pillgate.rig.referee import GateOpened
from tests.traffic import lying, stream
from tests.virtual_line import VirtualLine, station_on


def dense(kind="jet", **gate):
    gate = {"kind": kind, "distance_mm": 300, "valve_ms": 3, **gate}
    return LineDescription(lanes=2, speed_mm_s=400, gap_mm=(3, 5), gate=gate)


def run(line, placements=None, **more):
    placements = placements or stream(line, 2.5, bad_share=0.1)
    virtual = VirtualLine(placements, station_on(line), line=line, **more)
    virtual.run_out_mm = 330
    return virtual.run()


@pytest.mark.parametrize("kind", ["jet", "diverter"])
def test_only_the_neighbours_of_rejects_are_lost_and_the_beams_agree(kind):
    line = run(dense(kind), wiring=Wiring(gate_sensors=True))
    report = line.report
    assert report["unproven_passes"] == report["escapes"] == report["neighbours_beyond_reach"] == 0
    assert 0 < report["false_rejects"] == report["good_lost"]["neighbour"] < report["fed_good"] / 3
    assert not line.plc_client.state & LATCH_FLAGS
    assert line.daemon.counters.totals.sensed == report["fed"]
    assert 0.1 < report["jet_duty"] < 0.4 if kind == "jet" else report["jet_duty"] is None


@pytest.mark.parametrize("kind", ["jet", "diverter"])
@pytest.mark.parametrize("shift_mm", [-8, 20])
def test_shifted_windows_are_caught(kind, shift_mm):
    def shifted(verdict):
        return replace(verdict, start=wrapped(verdict.start + round(shift_mm / MM_PER_COUNT), COUNTER_BITS))

    assert run(dense(kind), bend_verdict=shifted).report["unproven_passes"] > 0


def missing_from(seconds):
    class Missing(GateController):
        def scan(self, inputs, time):
            return [blows and not seconds[0] <= time < seconds[1] for blows in super().scan(inputs, time)]

    return Missing


ONE_BAD = [lying(300 + 22 * at, Truth.DEFECTIVE if at == 3 else Truth.GOOD, lanes=2) for at in range(7)]


def test_a_jet_that_misses_one_scan_of_a_reject_is_caught():
    report = run(dense(), ONE_BAD, wiring=Wiring(program=missing_from((1.683, 1.688)))).report
    assert report["escapes"] == report["unproven_passes"] == 1


def test_a_missed_jet_shows_in_the_chute():
    line = run(dense(), ONE_BAD, wiring=Wiring(gate_sensors=True, program=missing_from((1.5, 2))))
    assert line.report["escapes"] == 1
    assert State.REJECT_NOT_CONFIRMED in line.plc_client.state


@pytest.mark.parametrize("blows_unpowered", [True, False])
def test_with_the_plc_off_only_a_valve_that_blows_unpowered_is_safe(blows_unpowered):
    line = run(dense(blows_unpowered=blows_unpowered), faults=frozenset([Fault.PLC_RESTART]))
    assert (line.report["unproven_passes"] == 0) == blows_unpowered


def test_jets_fail_once_the_air_in_reserve_is_spent():
    gates, motion = Gates(dense(), Motion(0)), Motion(0)
    gates.play(Script(low_air_from=1), motion)
    for seconds, lanes_open in ((0.9, 0), (1.1, 2)):
        time = AIR_RESERVE_S + seconds
        seen = gates.hold([True, True], time, time + 0.005)
        assert sum(isinstance(one, GateOpened) for one in seen) == lanes_open


def test_the_plc_drops_its_windows_when_something_slides_and_then_passes_again():
    def slide(line):
        if 1.5 < line.time < 1.51:
            line.tracker.needs_recall = True

    line = run(dense(), stream(dense(), 3, bad_share=0), meddle=slide)
    assert line.daemon.counters.totals.dropped > 0
    assert "object_slid" in [getattr(entry, "kind", None) for entry in line.entries]
    assert line.passed[-1] and line.report["unproven_passes"] == 0


def test_a_quick_diverter_is_open_in_time_behind_a_slow_scan():
    line = dense("diverter").model_copy(update={"plc": RigPlc(scan_ms=10)})
    assert all(run(line, stream(line, 1.5, bad_share=0)).passed)


def test_a_reject_that_stops_in_front_of_its_jet_is_blown_all_the_time():
    rejects = [lying(1020 + 18.5 * at, Truth.DEFECTIVE, lanes=2) for at in range(4)]
    line = run(
        dense(), [*rejects, lying(1500, lanes=2)], faults=frozenset([Fault.BELT_STOP]), faults_begin=3.25
    )
    at_gate_mm = line.motion.travel_at(4) - 300
    assert any(one.span.start < at_gate_mm < one.span.end for one in rejects)
    assert line.passed == [False] * 4 + [True]
