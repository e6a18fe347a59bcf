"""The daemon as a process, beside the rig's devices."""

import json
import os
import shutil
import signal
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest

from pillgate.core.band import Band
from pillgate.core.clock import now
from pillgate.core.position import Span
from pillgate.inference.recipe import load_recipe, save_recipe
from pillgate.plc.links.base import LinkKind
from pillgate.records.database import reading
from pillgate.rig.cutouts import Cutout, Truth
from pillgate.rig.feeder import Placement
from pillgate.rig.plc import Wiring
from pillgate.rig.referee import GateOpened
from tests.kit import assert_good_tablets_pass, pillgate, refusal_of, report_of, wait_for
from tests.line.station import in_turn
from tests.plc import c_gate
from tests.traffic import LANE_MM


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_check_passes_a_sound_station_and_status_finds_no_daemon(station):
    assert report_of("check", "--config", station.config)["spare_ms"] > 0
    status = pillgate("status", "--config", station.config)
    assert status.returncode == 1
    assert "No daemon answers" in status.stderr


def test_a_running_daemon_keeps_its_devices_and_its_records_to_itself(station):
    with station.start() as daemon:
        daemon.wait_until_running()
        assert "already runs" in refusal_of("run", "--config", station.config)
        assert "in use" in refusal_of("camera", "grab", "--config", station.config)
        assert "already runs" in refusal_of("plc", "fire", "--config", station.config, "--lane", 0)
        daemon.wait_until_running()
        status = json.loads(pillgate("status", "--config", station.config, "--json").stdout)
        assert status["pids"]["main"] == daemon.process.pid
        station.change(control_socket=str(station.rig.control_socket) + "2")
        assert "its own records.path" in pillgate("run", "--config", station.config).stderr


def test_sigterm_settles_every_tablet_and_leaves_nothing_behind(station):
    with station.start() as daemon:
        daemon.wait_until_running()
        pids = daemon.status()["pids"].values()
        station.feed(200, seconds=6)
        wait_for(lambda: daemon.status()["tablets"]["passed"] > 5)
        daemon.process.terminate()
        assert daemon.process.wait(10) == 0
    last = json.loads(station.log.read_text().splitlines()[-1])
    assert (last["event"], last["in_flight"]) == ("stopped", 0)
    assert all(map(is_gone, pids))
    assert not station.rig.control_socket.exists()


def test_dead_children_are_replaced_under_the_recipe_that_was_checked(station, tmp_path):
    with station.start() as daemon:
        daemon.wait_until_running()
        shutil.rmtree(tmp_path / "recipe")
        children = {pid for child, pid in daemon.status()["pids"].items() if child != "main"}
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not (children | {None}) & set(daemon.status()["pids"].values()))
        daemon.wait_until_running()
        report = station.judged(station.feed(20, seconds=2), 20)
        assert daemon.page(patience_s=30)
    assert_good_tablets_pass(report)
    assert "alarm_cleared" in station.log.read_text()


def test_doubtful_tablets_get_a_second_look_and_are_rejected_while_there_is_none(station, tmp_path):
    recipe, doubts_all = (
        load_recipe(tmp_path / "recipe"),
        Band(low=1e-3, high=1e3, verifier_weight=0.6, limit=1.2),
    )
    save_recipe(
        replace(recipe, settings=recipe.settings.model_copy(update={"band": doubts_all})), tmp_path / "recipe"
    )
    with station.start() as daemon:
        daemon.wait_until_running()
        assert_good_tablets_pass(station.judged(station.feed(14, seconds=2), 14))
        os.kill(daemon.status()["pids"]["verifier"], signal.SIGSTOP)
        assert station.judged(station.feed(7, seconds=0.3), 7)["passed"] == 0
        wait_for(lambda: station.log.read_text().count('"stage": 2, "engine"') == 2)
    with reading(tmp_path / "records") as database:
        rows = database.execute("SELECT reason, verifier_score > 0 FROM tablets GROUP BY 1, 2").fetchall()
    assert {("good", 1), ("unverified", None)} <= set(rows)
    assert ("good", None) not in rows
    assert '"warning": "verifier_down"' in station.log.read_text()


def test_frames_that_queued_up_during_a_stall_pass_nothing_unproven(station):
    with station.start() as daemon:
        for process in ("main", "acquisition"):
            pid = daemon.wait_until_running()["pids"][process]
            referee = station.feed(120, seconds=4)
            for stall_s in (0.03, 0.06, 0.2, 0.7):
                for action, seconds in ((signal.SIGSTOP, stall_s), (signal.SIGCONT, 0.4)):
                    os.kill(pid, action)
                    wait_for(lambda until=now() + seconds: now() > until)  # noqa: B008
            report = station.judged(referee, 120)
            assert report["unproven_passes"] == 0, process
            assert 120 / 8 < report["passed"] < 120, process  # a third are fed after the last stall
        daemon.wait_until_running()
        assert_good_tablets_pass(station.judged(station.feed(20, seconds=1), 20))


class TestALitteredBelt:
    @pytest.fixture
    def cutouts(self, taught_cutouts):
        whole = taught_cutouts[0]
        fragment = (cv2.resize(part, (30, 20)) for part in (whole.pixels, whole.alpha))
        return [*taught_cutouts, Cutout("fragment", Truth.CANARY, *fragment)]

    def test_it_is_ejected_and_the_line_runs_on(self, station, cutouts):
        places = np.random.default_rng(0).uniform((3, 0), (143, 1000), (1500, 2)).tolist()
        litter = [
            Placement(len(cutouts) - 1, int(x / LANE_MM), 0, (x, y), Span(y - 1, y + 1)) for x, y in places
        ]
        litter += in_turn(cutouts[:-1], 20, 1, station.rig.view)
        with station.start() as daemon:
            before = daemon.wait_until_running()
            referee = station.play(sorted(litter, key=lambda one: one.span.start))
            littered = station.judged(referee, len(litter))
            after = daemon.wait_until_running()
            clean = station.judged(station.feed(20, seconds=1), 20)
        assert littered["unproven_passes"] == 0
        assert_good_tablets_pass(clean)
        assert after["tablets"]["unseen_mm"] - before["tablets"]["unseen_mm"] > 500
        assert after["pids"] == before["pids"]


def test_the_rig_catches_a_real_daemon_whose_windows_are_one_tablet_off(station):
    station.config.write_text(station.config.read_text().replace("distance_mm: 150", "distance_mm: 194"))
    with station.start() as daemon:
        daemon.wait_until_running()
        report = station.judged(station.feed(150, seconds=4), 150)
        assert report["unproven_passes"] > 0, daemon.status()


@pytest.mark.parametrize("wiring", [Wiring(kind) for kind in LinkKind], ids=list(LinkKind))
def test_a_link_is_commissioned_from_the_command_line(station):
    tested = json.loads(pillgate("plc", "test", "--config", station.config, "--seconds", 1, "--json").stdout)
    assert tested["requests"] / 2 < tested["answered"] <= tested["requests"]
    checked = json.loads(pillgate("check", "--config", station.config, "--json").stdout)
    assert checked["link_measurement"]["turnaround_ms"] == tested["turnaround_ms"]
    watched = report_of("plc", "watch", "--config", station.config, "--seconds", 1)
    assert watched["speed_mm_s"] == pytest.approx(1000, rel=0.5)
    assert "ready" not in watched["state"]
    assert "Stop the belt" in pillgate("plc", "fire", "--config", station.config, "--lane", 0).stderr
    assert not any(isinstance(seen, GateOpened) for seen in station.rig.observe(0.2))


def test_check_refuses_a_rate_that_the_link_cannot_carry(station):
    station.change(belt={"max_rate_per_s": 200}, plc={"batch": 1})
    result = pillgate("check", "--config", station.config)
    assert (result.returncode, "the valve opens" in result.stdout) == (1, True)
    assert "Raise plc.batch" in result.stderr


@pytest.mark.parametrize("wiring", [Wiring(LinkKind.MODBUS_TCP, gate_sensors=True)])
def test_a_latched_alarm_outlives_the_daemon_until_it_is_acknowledged(station):
    def latched():
        return [
            one["alarm"]
            for one in report_of("alarms", "list", "--config", station.config)["alarms"]
            if one["latched"]
        ]

    right = station.config.read_text()
    station.config.write_text(right.replace("distance_mm: 150", "distance_mm: 200"))
    with station.start() as daemon:
        daemon.wait_until_running()
        station.judged(station.feed(7, seconds=1), 7)
        assert "pass_met_nothing" in wait_for(latched)
    station.config.write_text(right)
    with station.start() as daemon:
        wait_for(lambda: (daemon.status() or {}).get("engine"))
        assert "pass_met_nothing" in wait_for(latched)
        wait_for(lambda: pillgate("alarms", "ack", "--config", station.config).returncode == 0)
        daemon.wait_until_running()


class TestTheCController:
    @pytest.fixture
    def wiring(self, tmp_path, toolchain):
        return Wiring(program=partial(c_gate.CGate, c_gate.build(tmp_path)))

    def test_it_passes_for_the_daemon_and_ejects_once_that_is_dead_with_all_its_children(self, station):
        with station.start() as daemon:
            daemon.wait_until_running()
            report = station.judged(station.feed(40, seconds=2), 40)
            assert_good_tablets_pass(report)
            assert wait_for(lambda: daemon.status()["plc"]["opened"] > 0)
            pids = daemon.status()["pids"].values()
            daemon.kill()
            assert station.judged(station.feed(20, seconds=1), 20)["passed"] == 0
            assert wait_for(lambda: all(map(is_gone, pids)))
