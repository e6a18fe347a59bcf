"""The whole line behind a GenTL camera, and behind a recording."""

import json
import signal
import subprocess
import sys

import pytest

from pillgate.core.scanning import Direction, Scan
from pillgate.rig.cutouts import canaries
from pillgate.rig.faults import Fault, Script
from pillgate.rig.layout import LINE_SCAN, TICKS_PER_S, WRAPS_AFTER_S, CameraView
from pillgate.rig.referee import Referee
from tests.gentl.producer import SOURCE_VARIABLE
from tests.kit import assert_good_tablets_pass, pillgate, refusal_of, report_of, wait_for
from tests.line.station import in_turn


def change_camera(station, **changes):
    station.change(camera=changes)


@pytest.fixture
def cutouts(taught_cutouts):
    return taught_cutouts + canaries(taught_cutouts[0])


@pytest.fixture
def gentl_station(station, view, producer, line_producer, monkeypatch):
    monkeypatch.setenv(SOURCE_VARIABLE, str(station.rig.camera))
    zero = int((station.rig.motion.started + WRAPS_AFTER_S) * TICKS_PER_S)
    change_camera(
        station,
        kind="gentl",
        path=None,
        producer=str(line_producer if view.is_line_sensor else producer),
        height=view.rows,
        trigger_source=None if view.frame_rate_hz else "Line0",
        max_delay_ms=3 if view.is_line_sensor else 4,
        # It wraps every second, and its latch reads the clock that stamps the rig's frames.
        features=[{"TestTickModulus": 2**26}, {"TestClockZero": zero}],
    )
    station.change(gate={"max_position_error_mm": 6})
    return station


@pytest.mark.parametrize(
    "view", [LINE_SCAN, CameraView(Scan.AREA, belt_runs=Direction.DOWN)], ids=["line", "area"]
)
def test_tablets_go_from_a_gentl_camera_to_the_gate_and_again_after_it_is_pulled(gentl_station):
    station = gentl_station
    report_of("calibrate", "belt", "--config", station.config)
    with station.start() as daemon:
        daemon.wait_until_running()
        before = station.judged(station.feed(44, seconds=3), 44)
        pulled = station.judged(station.feed(11, seconds=1, faults=[Fault.CAMERA_UNPLUG]), 11)
        wait_for(lambda: "camera_lost" in station.log.read_text())
        daemon.wait_until_running()
        after = station.judged(station.feed(44, seconds=3), 44)
    assert [report["unproven_passes"] for report in (before, pulled, after)] == [0, 0, 0]
    assert pulled["passed"] < 6
    assert_good_tablets_pass(before)
    assert_good_tablets_pass(after)
    assert all(json.loads(line)["event"] for line in station.log.read_text().splitlines())


@pytest.mark.parametrize("view", [CameraView(Scan.TRIGGERED)], ids=["triggered"])
def test_a_camera_that_repeats_good_tablets_passes_nothing_and_recovers(station):
    rig = station.rig
    report_of("calibrate", "belt", "--config", station.config)
    with station.start() as daemon:
        daemon.wait_until_running()
        start_mm = rig.feed_from(300)
        placements = [one.shifted(start_mm) for one in in_turn(station.cutouts, 90, 4, rig.view)]
        script = Script(placements, frozenset([Fault.CAMERA_FROZEN]), rig.motion.time_at(start_mm + 700))
        rig.play(script)
        truths = [cutout.truth for cutout in station.cutouts]
        report = station.judged(Referee(script, truths, rig.motion, rig.view), 90)
        status = daemon.status()
    assert report["unproven_passes"] == 0
    assert report["recovered_s"]["camera-frozen"] is not None
    assert status["lost_frames"]["repeated"] >= 5
    assert "camera_frozen" in station.log.read_text()


def test_a_setting_that_the_camera_refuses_stops_the_start(gentl_station):
    change_camera(gentl_station, features=None, width=2444)
    assert "refuses Width = 2444" in refusal_of("run", "--config", gentl_station.config)


@pytest.mark.parametrize("view", [CameraView(thin_window=True)], ids=["thin"])
def test_check_refuses_a_belt_too_fast_for_the_window(station):
    report_of("calibrate", "belt", "--config", station.config)
    change_camera(station, frame_rate_hz=100)
    result = pillgate("check", "--config", station.config)
    assert result.returncode == 1
    assert "too fast for the camera's window: it needs 134 frames a second" in result.stderr


@pytest.mark.parametrize("view", [CameraView(thin_window=True, belt_runs=Direction.DOWN)], ids=["thin"])
def test_tablets_are_captured_from_a_recording_by_its_own_positions(station, tmp_path):
    report_of("calibrate", "belt", "--config", station.config)
    options = "--config", station.config, "--out", tmp_path / "film", "--seconds", "60"
    with subprocess.Popen([sys.executable, "-m", "pillgate", "camera", "record", *options]) as recording:
        wait_for((tmp_path / "film").exists)
        station.judged(station.feed(20, seconds=1), 20)
        recording.send_signal(signal.SIGINT)
    change_camera(station, kind="files", path="film")
    assert (
        2
        <= report_of("capture", "--config", station.config, "--out", tmp_path / "captured")["captured"]
        <= 20
    )
    assert any(
        one["verdict"] == "pass"
        for one in report_of("inspect", tmp_path / "recipe", tmp_path / "captured")["tablets"]
    )
