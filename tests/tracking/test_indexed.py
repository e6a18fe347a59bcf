"""An indexed machine, on the virtual line."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pillgate.core.alarms import Alarm
from pillgate.plc.links.base import LinkKind
from pillgate.rig.cutouts import Truth
from pillgate.rig.faults import Fault
from pillgate.rig.plc import Wiring
from tests.traffic import LANE_MM, TRUTHS, held
from tests.virtual_line import VirtualMachine

# A frame given to the cycle before or after its own would pass a bad tablet.
CHEQUERED = [held(part, lane, TRUTHS[(part + lane) % 2]) for part in range(2, 18) for lane in range(4)]


class Machine(VirtualMachine):
    def run(self):
        super().run()
        assert self.report["unproven_passes"] == self.report["escapes"] == 0
        return self


@pytest.mark.parametrize("link", LinkKind)
def test_each_pocket_gets_its_own_verdict_and_an_empty_one_no_pass(link):
    machine = Machine(CHEQUERED, wiring=Wiring(link)).run()
    assert machine.passed == [fate.truth is Truth.GOOD for fate in machine.referee.fates]
    opened = [seen for seen in machine.plc.observations if hasattr(seen, "belt")]
    assert len(opened) == machine.totals["passed"] == len(CHEQUERED) / 2
    assert machine.totals["empty_pockets"] >= 3 * 16
    assert machine.report["late"] == machine.totals["unseen_parts"] == 0


def test_a_pocket_passes_only_with_one_object_that_is_all_its_own():
    crowded = [held(3, 0, length_mm=6), held(3, 0, length_mm=6).shifted(10)]
    astride = [held(4, 0, off_centre_mm=LANE_MM / 2), held(4, 1), held(4, 2)]
    machine = Machine(crowded + astride).run()
    assert machine.passed == [False] * 4 + [True]
    assert machine.totals["rejected"] == {"neighbour": 3, "across_lanes": 1}


def test_a_slow_detector_passes_the_pockets_that_it_reached_within_the_cycle():
    machine = Machine([held(3, lane) for lane in range(7)], seconds_per_crop=0.045).run()
    assert 0 < sum(machine.passed) < 4
    assert machine.report["late"] == machine.totals["rejected"]["late"] == 7 - sum(machine.passed)


def test_a_lost_frame_costs_its_own_part_and_raises_the_alarm():
    machine = Machine([held(3), held(4), held(5)], camera=lambda part, frame: [frame] * (part != 4)).run()
    assert machine.passed == [True, False, True]
    assert (machine.alarms, machine.totals["unseen_parts"], machine.flushes) == ({Alarm.FRAMES_OVERDUE}, 1, 0)


def one_behind(from_part):
    held = []

    def camera(part, frame):
        if part < from_part:
            return [frame]
        held[:] = [one for one in held if one.frame == part - 1] + [frame]
        return [replace(one, exposed=frame.exposed) for one in held[:-1]]

    return camera


def test_a_camera_that_falls_one_frame_behind_is_flushed_before_any_verdict_slips():
    machine = Machine(CHEQUERED, camera=one_behind(6)).run()
    assert (machine.flushes, machine.report["passed"]) == (1, 2 * 13)


@pytest.mark.parametrize("faults", [[], [Fault.PLC_RESTART]])
def test_a_camera_that_is_always_one_frame_behind_passes_nothing(faults):
    machine = Machine(CHEQUERED, faults=frozenset(faults), camera=one_behind(0), reopened=None).run()
    assert machine.report["passed"] == 0 < machine.flushes


def test_frames_that_come_before_a_flush_is_done_prove_nothing():
    class NeverFlushed(Machine):
        def frames(self, part):
            self.opens = None
            return super().frames(part)

    machine = NeverFlushed([held(3), held(4)], opens=1e9).run()
    assert machine.totals["rejected"] == {"position_unsure": 2}


def test_a_frame_exposed_between_triggers_is_no_parts():
    def early(part, frame):
        return [replace(frame, exposed=frame.exposed.moved(-0.08, -0.08)) if part == 4 else frame]

    machine = Machine([held(3), held(4), held(5)], camera=early).run()
    assert machine.passed == [True, False, True]
    assert machine.totals["rejected"] == {"position_unsure": 1}


@settings(max_examples=25)
@given(
    wiring=st.builds(Wiring, st.sampled_from(LinkKind)),
    faults=st.frozensets(st.sampled_from([Fault.PLC_RESTART, Fault.LINE_NOISE, Fault.BELT_STOP])),
    faults_begin=st.floats(0, 0.8),
    seconds_per_crop=st.floats(0.001, 0.06),
    copies=st.dictionaries(st.integers(1, 9), st.sampled_from([0, 2]), max_size=4),
)
def test_no_fault_passes_a_wrong_pocket_and_passing_resumes(copies, **trouble):
    machine = Machine(CHEQUERED, camera=lambda part, frame: [frame] * copies.get(part, 1), **trouble).run()
    assert any(machine.passed[-12:])
