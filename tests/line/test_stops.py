"""What stops the running line, and what does and does not end that."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import cv2
import pytest

from pillgate.calibration.store import read_calibration
from pillgate.core.control import ask
from pillgate.rig.faults import Optics, Staging
from pillgate.rig.runs.processes import alarms_of
from tests.kit import assert_good_tablets_pass, pillgate, wait_for
from tests.line.station import fetch, in_turn

GOOD, BLURRED, SMALL = list(range(10)), list(range(10, 20)), [20]


@pytest.fixture
def cutouts(taught_cutouts):
    good = taught_cutouts[:10]
    blurred = [replace(one, pixels=cv2.GaussianBlur(one.pixels, (0, 0), 4)) for one in good]
    blurred = [replace(one, alpha=cv2.GaussianBlur(one.alpha, (0, 0), 2)) for one in blurred]
    small = cv2.resize(good[0].pixels, None, fx=0.7, fy=0.7), cv2.resize(good[0].alpha, None, fx=0.7, fy=0.7)
    return [*good, *blurred, replace(good[0], pixels=small[0], alpha=small[1])]


def feed(station, chosen, count, seconds):
    return station.judged(
        station.play(in_turn(station.cutouts, count, seconds, station.rig.view, chosen)), count
    )


def test_a_restart_with_another_distance_holds_an_open_batch(station):
    with station.start() as daemon:
        daemon.wait_until_running()
        station.ask("batch", "start", "A")
    station.change(gate={"distance_mm": 195})
    with station.start() as daemon:
        [alarm] = daemon.wait_until_sound()["alarms"]
        assert (alarm["alarm"], "gate.distance_mm" in alarm["advice"]) == ("batch_disturbed", True)
        assert feed(station, GOOD, 28, 1)["passed"] == 0
    assert "batch_disturbed" in pillgate("report", "A", "--config", station.config).stdout


def test_drift_outlasts_a_restart_and_a_failed_check_and_ends_on_evidence(station):
    station.change(belt={"max_defects_in_a_row": 1000})
    with station.start() as daemon:
        daemon.wait_until_running()
        wait_for(lambda: feed(station, BLURRED, 14, 1) and "focus_drift" in alarms_of(daemon.status()))
        daemon.kill()
        daemon.start()
        wait_for(lambda: (status := daemon.status()) and alarms_of(status) == {"focus_drift"}, 60)
        station.rig.stage(Staging(Optics(level=0.92)))
        checked = pillgate("calibrate", "check", "--yes", "--skip", "geometry", "--config", station.config)
        assert "no longer holds" in checked.stderr
        station.rig.stage(Staging())
        wait_for(lambda: alarms_of(daemon.status()) == {"focus_drift"})
        assert feed(station, GOOD, 7, 0.5)["passed"] == 0
        wait_for(lambda: feed(station, GOOD, 14, 1) and not daemon.status()["alarms"])


def test_nothing_passes_under_the_old_calibration_when_the_new_cannot_be_read(station, tmp_path):
    path, socket = tmp_path / "calibration.json", station.rig.control_socket
    whole = read_calibration(path).to_bytes()
    damages = {
        "is damaged": lambda: path.write_bytes(whole[:999]),
        "Upgrade pillgate": lambda: path.write_bytes(whole.replace(b'"format": 1', b'"format": 2')),
        "is missing": path.unlink,
        "cannot use": path.mkdir,  # as root, who could read any file
    }
    with station.start() as daemon:
        daemon.wait_until_running()
        for words, damage in damages.items():
            token = ask(socket, "borrow_camera", reason="new lamp")["token"]
            damage()
            assert words in ask(socket, "return_camera", token=token)["trouble"]
        wait_for(lambda: alarms_of(daemon.status()) == {"calibration_refused"})
        assert feed(station, GOOD, 7, 0.5)["passed"] == 0
        path.rmdir()
        path.write_bytes(whole)
        station.ask("reload", "--reason", "put back")
        daemon.wait_until_running()


def test_deleted_records_stop_the_line_until_a_person_has_looked(station, tmp_path):
    with station.start() as daemon:
        daemon.wait_until_running()
        station.ask("batch", "start", "A")
        daemon.wait_until_running()
        before = feed(station, GOOD, 14, 1)
        shutil.rmtree(tmp_path / "records")
        wait_for(lambda: alarms_of(daemon.status()) == {"records_lost"})
        wait_for(lambda: fetch(daemon.page(patience_s=30), "/health")[0] == 503)
        daemon.restart()
        assert alarms_of(daemon.wait_until_sound()) == {"records_lost"}
        assert feed(station, GOOD, 7, 0.5)["passed"] == 0
        station.ask("alarms", "ack", "--reason", "QA has been told")
        daemon.wait_until_running()
    assert_good_tablets_pass(before)
    assert station.ask("report", "A")["passed"] >= before["passed"] > 7
    assert station.ask("audit", "verify")["faults"] == []


def test_a_line_that_passes_nothing_says_so_and_why(station):
    station.change(belt={"max_defects_in_a_row": 1000})
    with station.start() as daemon:
        daemon.wait_until_running()
        url = daemon.page(patience_s=30)
        feed(station, SMALL, 35, 1.5)
        wait_for(lambda: fetch(url, "/health")[0] == 503)
        [warning] = [
            one for one in json.loads(fetch(url, "/health")[1])["warnings"] if "yield" in one["warning"]
        ]
        assert (warning["warning"], "`too_small`" in warning["advice"]) == ("no_yield", True)
        assert pillgate("status", "--config", station.config).returncode == 1
        wait_for(lambda: b"Passing nothing" in fetch(url, "/panel")[1])
        feed(station, GOOD, 7, 0.5)
        wait_for(lambda: fetch(url, "/health")[0] == 200)


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


@pytest.mark.parametrize("moment", ["importing", "starting its children"])
def test_a_stop_as_systemd_makes_it_is_clean_at_any_moment(station, moment):
    def has_come():
        if moment == "importing":
            return "cv2" in Path(f"/proc/{daemon.pid}/maps").read_text()
        return len(children_of(daemon.pid)) >= 5

    command = [sys.executable, "-m", "pillgate", "run", "--config", station.config]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
        wait_for(has_come)
        for child in children_of(daemon.pid):
            os.kill(child, signal.SIGTERM)
        time.sleep(0.05 * (moment != "importing"))  # the main process may hear of a child's end first
        daemon.terminate()
        assert daemon.wait(30) == 0, daemon.stderr.read()
