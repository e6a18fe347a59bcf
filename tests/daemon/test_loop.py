"""The real main loop on a virtual clock: its alarms, its pool of workers and its commands."""

from dataclasses import replace

import pytest

from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.verdicts import Reason
from pillgate.daemon.control.context import CommandContext
from pillgate.daemon.ipc.messages import CameraFrozen, CameraRecovered, Failed, FramesLost
from pillgate.records.entries import Change, Event, Judged
from pillgate.rig.cutouts import Truth
from tests.traffic import LANE_MM, lying
from tests.virtual_line import VirtualLine
from tests.virtual_processes import VirtualInspector, VirtualLineCamera


def alarm_events(line):
    events = [one for one in line.entries if isinstance(one, Event) and one.kind.startswith("alarm_")]
    return [(one.kind, one.detail["alarm"]) for one in events]


def once(time, action):
    done = []

    def meddle(line):
        if line.time >= time and not done:
            done.append(action(line))

    return meddle


def processes(line, kind):
    return [one for one in line.processes if isinstance(one, kind)]


def test_a_sound_start_raises_no_alarm():
    line = VirtualLine([lying(500)]).run()
    assert (line.passed, alarm_events(line), line.daemon.status["state"]) == ([True], [], "running")


def test_the_passes_are_recalled_when_the_fit_of_the_cameras_clock_fails():
    def fail(line):
        assert line.daemon.ledger.totals()["passed"] == 1
        processes(line, VirtualLineCamera)[0].says += [FramesLost({"unplaced": 1})] * 2

    line = VirtualLine([lying(500), lying(1400)], meddle=once(0.6, fail)).run()
    assert line.passed == [False, True]
    assert [getattr(entry, "kind", None) for entry in line.entries].count("frames_mistimed") == 1


def test_an_alarm_stands_with_its_cause_and_each_change_is_recorded_once():
    line = VirtualLine([lying(500), lying(1400), lying(2600)], loses_reply=lambda time: 1 < time < 2).run()
    assert line.passed == [True, False, True]
    changes = [kind for kind, alarm in alarm_events(line) if alarm == "plc_lost"]
    assert (changes, line.daemon.status["alarms"]) == (["alarm_raised", "alarm_cleared"], [])
    [raised] = [one for one in line.entries if isinstance(one, Event) and one.kind == "alarm_raised"]
    assert raised.detail["cause"].startswith("Nothing came; check the cable")


def test_a_camera_process_that_dies_is_replaced_and_its_silence_is_an_alarm():
    line = VirtualLine([lying(500), lying(2500)])
    line.meddle = once(1, lambda _: processes(line, VirtualLineCamera)[0].kill())
    assert line.run().passed == [True, True]
    assert ("alarm_raised", "camera_lost") in alarm_events(line)


@pytest.mark.parametrize("reason", [Reason.TOO_SMALL, Reason.TOUCHING, Reason.NO_TABLET])
def test_an_object_that_a_worker_cannot_crop_is_rejected_and_takes_its_neighbour_along(reason):
    line = VirtualLine([lying(500), lying(530), lying(900)], misshapen={0: reason}).run()
    assert line.passed == [False, False, True]
    assert line.totals["rejected"] == {reason: 1, "neighbour": 1}


def test_each_row_carries_its_view():
    line = VirtualLine([lying(500)]).run()
    [judged] = [one for one in line.entries if isinstance(one, Judged)]
    assert [(view.reason, view.stage1_score) for view in judged.views] == [("good", 0.5)]


def test_nothing_passes_from_the_start_of_a_challenge_and_its_tablets_are_marked():
    line = VirtualLine([lying(500), lying(2500)], commands=[(1, "start_challenge", {})]).run()
    assert (line.passed, line.answers[0].result()) == ([True, False], {"challenge": 1})
    assert [one.row.challenge for one in line.entries if isinstance(one, Judged)] == [None, 1]


def test_commands_take_turns_and_a_refused_one_changes_nothing():
    commands = [(1, "start_challenge", {}), (1.01, "borrow_camera", {"reason": "New lamp"})]
    line = VirtualLine([lying(2500)], commands=commands).run()
    with pytest.raises(BadInput, match="A challenge is running"):
        line.answers[1].result()
    assert "camera_lent" not in [one.action for one in line.entries if isinstance(one, Change)]


def test_a_capture_whose_caller_falls_silent_gives_the_line_back():
    line = VirtualLine([lying(2500), lying(5500)], commands=[(0.5, "capture", {})]).run()
    assert (line.passed, line.totals["rejected"]) == ([False, True], {"capture": 1})


def test_a_short_freeze_that_the_scanner_bridges_does_not_make_the_tracker_forget_a_reject():
    line = VirtualLine([lying(500, Truth.DEFECTIVE), lying(530)])
    tracker_parts = []

    def freeze(_):
        processes(line, VirtualLineCamera)[0].says += [CameraFrozen(), CameraRecovered()]
        line.daemon.step()
        tracker_parts.extend(line.tracker.sights[0].stretch.parts)

    line.meddle = once(0.545, freeze)
    assert line.run().passed == [False, False]
    assert [part.reason for part in tracker_parts] == [Reason.DEFECT]


@pytest.mark.parametrize("is_faulty", [False, True])
def test_a_lost_worker_is_a_warning_and_a_faulty_one_stops_the_line_for_a_while(is_faulty):
    def strike(line):
        worker = processes(line, VirtualInspector)[0]
        if is_faulty:
            worker.says.append(Failed(CheckFailed("The probe has failed.")))
        else:
            worker.kill()

    line = VirtualLine([lying(1400), lying(2600)], workers=2, meddle=once(1, strike)).run()
    assert line.passed == [not is_faulty, True]
    assert (("alarm_raised", "inference_down") in alarm_events(line)) == is_faulty
    warned = [one.detail["warning"] for one in line.entries if getattr(one, "kind", "") == "warning_raised"]
    assert (warned, line.daemon.status["warnings"]) == (["worker_down"], [])


def test_a_tablet_across_two_lanes_keeps_its_reason_when_no_worker_reaches_it():
    line = VirtualLine([lying(1500, off_centre_mm=LANE_MM / 2)], seconds_per_crop=0.2).run()
    assert line.totals["rejected"] == {"across_lanes": 1}


def test_after_a_failed_rollback_commands_see_the_accepted_station_and_the_loop_reopens_it():
    line = VirtualLine([lying(500)])

    def fail_half_way(_):
        daemon, accepted = line.daemon, line.daemon.station
        daemon.reopen(replace(accepted))
        daemon.pipeline.close()
        assert CommandContext(daemon).station is accepted

    line.meddle = once(1, fail_half_way)
    daemon = line.run().daemon
    assert daemon.pipeline.station is daemon.station


@pytest.mark.parametrize("batch", [None, "open at the start"])
def test_within_a_batch_even_the_moment_before_the_plcs_first_answer_is_on_record(batch):
    class Restarted(VirtualLine):
        def start(self, folder, stack):
            super().start(folder, stack)
            self.daemon.production.batch = batch

    kinds = [getattr(one, "kind", None) for one in Restarted([lying(100)]).run().entries]
    assert kinds.count("uncounted_belt") == bool(batch)
