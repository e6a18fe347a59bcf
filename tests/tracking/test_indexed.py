"""An indexed machine on a virtual clock: the real tracker, PLC client and link against the rig's PLC."""

from dataclasses import dataclass, field, replace

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from pillgate.config.model import parse_config
from pillgate.core.alarms import Alarm
from pillgate.core.position import Span
from pillgate.core.scanning import Scan
from pillgate.core.time import Moment
from pillgate.daemon.budget import cycle_timing
from pillgate.daemon.ipc.messages import CycleSeen, Detection
from pillgate.daemon.ledger import Ledger
from pillgate.plc.client import PlcClient
from pillgate.plc.links.base import LinkKind
from pillgate.plc.protocol import ProtocolSession
from pillgate.rig.cutouts import Truth
from pillgate.rig.faults import Fault, Script
from pillgate.rig.layout import LANE_MM, LANES, WIDTH_PX, CameraView, Motion
from pillgate.rig.plc import IndexedPlc, Wiring
from pillgate.rig.referee import Delivered, Referee
from pillgate.tracking.indexed import IndexedTracker
from tests.virtual_line import TICK_S, TRUTHS, VirtualPort, box_of, link_for, lying

VIEW = CameraView(Scan.TRIGGERED, pitch_mm=200)
STATION = """
calibration: calibration.json
camera: {kind: shared-memory, path: camera, scan: triggered, mm_per_px: 0.06, max_delay_ms: 2}
belt: {lanes: 7, cycle_ms: 180}
plc: {port: plc, address: 127.0.0.1, link: LINK, scan_ms: 5}
"""
BAD = Truth.DEFECTIVE


def held(part, lane=0, truth=Truth.GOOD, **place):
    return lying(part * VIEW.pitch_mm + 6, truth, lane, **place)


# A frame given to the part before or after its own would pass a bad tablet.
CHEQUERED = [held(part, lane, TRUTHS[(part + lane) % 2]) for part in range(2, 18) for lane in range(4)]


@dataclass
class Machine:
    placements: list
    link: LinkKind = LinkKind.SERIAL
    faults: frozenset = frozenset()
    faults_begin: float = 1.0
    seconds_per_crop: float = 0.005
    camera: object = staticmethod(lambda part, frame: [frame])  # the frames that come at this part's trigger
    alarms: set = field(default_factory=set)
    flushes: int = 0
    reopened: object = staticmethod(lambda part, frame: [frame])  # None if opening it anew mends nothing
    opens: float | None = 100  # at this travel
    sorting: object = None
    valves_reversed: bool = False

    def loses_reply(self, time):
        return False

    def run(self):
        config = parse_config(yaml.safe_load(STATION.replace("LINK", self.link)))
        script = Script(self.placements, self.faults, self.faults_begin)
        self.motion, self.time, ledger = script.disturb(Motion(0.0)), 0.0, Ledger()
        self.plc = IndexedPlc(self.motion, Wiring(self.link, valves_reversed=self.valves_reversed), 0, VIEW)
        self.plc.play(script)
        self.referee = Referee(script, TRUTHS, self.motion, VIEW)
        self.tracker = tracker = IndexedTracker(cycle_timing(config), ledger, LANES, WIDTH_PX / LANES)
        tracker.sorting = self.sorting
        link = link_for(config, VirtualPort(self), lambda: self.time)
        plc_client = PlcClient(link, ProtocolSession(1), tracker, ledger, max_defects_in_a_row=100)
        end = self.motion.time_at(self.placements[-1].span.end + 300)
        part, batch, batch_done = 0, [], 0.0
        while self.time < end:
            self.time += TICK_S
            plc_client.listen(self.time)
            if VIEW.number_at(self.motion, self.time - 0.002) > part:
                self.look(part := part + 1)
            if tracker.needs_flush:
                self.flushes, self.opens = self.flushes + 1, (part + 1.5) * VIEW.pitch_mm
                self.camera = self.reopened or self.camera
                tracker.lose_sight()
            if self.opens and self.motion.travel_at(self.time) > self.opens:
                self.opens = None
                tracker.gain_sight(self.time)
            if self.time >= batch_done:
                for tablet in batch:
                    tracker.scored(tablet, 0.5 if self.placements[tablet.image_id].cutout == 0 else 3.0)
                batch = tracker.next_batch(self.time, self.seconds_per_crop, most=4)
                batch_done = self.time + len(batch) * self.seconds_per_crop
            self.alarms |= tracker.alarms(self.time)
            plc_client.speak(self.time, healthy=not tracker.alarms(self.time))
        self.referee.note(self.plc.observations)
        self.referee.settle(self.motion.travel_at(self.time))
        self.report, self.totals = self.referee.report(), ledger.totals()
        self.passed = [fate.passed for fate in self.referee.fates]
        assert len(self.passed) == len(self.placements)
        assert self.totals["in_flight"] == self.report["unproven_passes"] == self.report["escapes"] == 0
        return self

    def look(self, part):
        if self.opens:
            return
        pockets = Span(0, VIEW.length_mm).shifted(part * VIEW.pitch_mm)
        detections = [
            Detection(box_of(one), at) for at, one in enumerate(self.placements) if one.span.overlaps(pockets)
        ]
        for frame in self.camera(
            part, CycleSeen(part, Moment(self.time - 0.003, self.time - 0.001), detections)
        ):
            self.referee.note([Delivered(pockets, self.time)])
            self.tracker.see(frame)


@pytest.mark.parametrize("link", LinkKind)
def test_each_pocket_gets_its_own_verdict_and_an_empty_one_no_pass(link):
    machine = Machine(CHEQUERED, link).run()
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
        def look(self, part):
            self.opens = None
            super().look(part)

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
    link=st.sampled_from(LinkKind),
    faults=st.frozensets(st.sampled_from([Fault.PLC_RESTART, Fault.LINE_NOISE, Fault.BELT_STOP])),
    faults_begin=st.floats(0, 0.8),
    seconds_per_crop=st.floats(0.001, 0.06),
    copies=st.dictionaries(st.integers(1, 9), st.sampled_from([0, 2]), max_size=4),
)
def test_no_fault_passes_a_wrong_pocket_and_passing_resumes(copies, **trouble):
    machine = Machine(CHEQUERED, camera=lambda part, frame: [frame] * copies.get(part, 1), **trouble).run()
    assert any(machine.passed[-12:])
