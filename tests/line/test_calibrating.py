"""`calibrate` as a process: on the practice rig, and beside a running daemon."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from pillgate.config.loader import load_config
from pillgate.daemon.devices import open_link
from pillgate.plc.commissioning import Conversation
from pillgate.plc.protocol import State
from pillgate.rig.description import MM_PER_PX, STANDARD_LINE
from pillgate.rig.faults import Optics, Staging
from tests.kit import report_of, wait_for


def test_practice_finds_the_rigs_scale_and_gate(tmp_path):
    report = report_of(
        "calibrate", "--rig", "--work", tmp_path, "--skip", "light", "--skip", "flat", "--skip", "lanes"
    )
    assert [step["step"] for step in report["steps"]] == ["focus", "belt", "geometry", "gate"]
    guessed = load_config(tmp_path / "station.yaml")
    assert (
        abs(report["settings"]["gate.distance_mm"] - STANDARD_LINE.gate.distance_mm)
        <= 1
        < abs(guessed.gate.distance_mm - STANDARD_LINE.gate.distance_mm)
    )
    assert report["settings"]["camera.mm_per_px"] == pytest.approx(MM_PER_PX, rel=0.005)
    assert "Distance to the gate" in Path(report["report"]).read_text()


def alarms(daemon):
    return [alarm["alarm"] for alarm in daemon.status()["alarms"]]


def test_the_daemon_lends_its_camera_and_takes_it_back(station):
    with station.start() as daemon:
        daemon.wait_until_running()
        first = daemon.status()["calibration"]
        station.ask("batch", "start", "open")
        assert "Batch open is open" in station.refusal("calibrate", "belt")
        station.ask("batch", "end")

        terminal, its_end = pty.openpty()
        command = [sys.executable, "-m", "pillgate", "calibrate", "--config", station.config]
        with subprocess.Popen(command, stdin=its_end, stderr=subprocess.PIPE, text=True) as technician:
            try:
                assert any("white card" in line for line in technician.stderr)
                assert (daemon.status()["held"], alarms(daemon)) == ("calibration", [])
                assert "being calibrated" in station.refusal("batch", "start", "too soon")
                link = open_link(load_config(station.config))
                assert State.READY not in Conversation(link, 1).first_answer().state
                link.port.close()
                station.rig.stage(Staging(Optics(level=0.8)))
            finally:
                technician.kill()
        os.close(terminal), os.close(its_end)

        wait_for(lambda: alarms(daemon) == ["light_drift"])
        assert (daemon.status()["held"], daemon.status()["calibration"]) == (None, first)
        report = station.ask("calibrate", "belt", "--reason", "a dimmer lamp")
        daemon.wait_until_running()
        assert daemon.status()["calibration"] == report["calibration"] != first
        assert daemon.process.poll() is None
    actions = [entry["action"] for entry in station.ask("audit", "list")["entries"]]
    assert actions.count("camera_lent") == actions.count("camera_taken_back") == 2
    assert "calibration_changed" in actions
