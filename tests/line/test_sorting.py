"""The sorting test on the running line, from the command line and by the rig's own technician."""

import os
import subprocess
import sys
import time

import pytest

from pillgate.core.control import ask
from pillgate.core.errors import CheckFailed
from pillgate.rig.plc import Wiring
from pillgate.rig.runs.processes import alarms_of
from pillgate.rig.runs.work_folder import Technician, take_sorting_test
from tests.kit import assert_good_tablets_pass, pillgate, wait_for
from tests.traffic import LANES


def guided_test(station):
    """Follows the command's prompts as a person would, and gives its exit status and its last words."""
    command = [sys.executable, "-m", "pillgate", "sorting-test", "--config", station.config]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    technician, words, in_tray = Technician(station.rig, station.cutouts), "", 0
    with subprocess.Popen(command, **pipes, text=True, bufsize=1) as guide:
        os.set_blocking(guide.stdout.fileno(), False)
        for _ in range(1200):
            has_ended = guide.poll() is not None
            words += (guide.stdout.buffer.read() or b"").decode()
            if has_ended:
                break
            if "Press Enter" in words or "How many" in words:
                print(in_tray if "How many" in words else "", file=guide.stdin)
                in_tray, words = 0, ""
            elif "Feed good tablets" in words:
                in_tray += technician.feed(list(range(LANES)) * 2)
            time.sleep(0.05)
        guide.kill()
    return guide.returncode, words


@pytest.mark.parametrize("wiring", [Wiring(valves_reversed=True)])
def test_reversed_valves_pass_nothing_until_the_lanes_order_is_set_and_proved(station):
    assert "passes nothing until" in pillgate("check", "--config", station.config).stdout
    with station.start(vouched=False) as daemon:
        assert alarms_of(daemon.wait_until_sound()) == {"sorting_unproven"}
        assert station.judged(station.feed(14, seconds=1), 14)["passed"] == 0
        status, words = guided_test(station)
        assert (status, "belt.lane_order" in words) == (1, True)

        station.change(belt={"lane_order": "right-to-left"})
        station.ask("reload", "--reason", "the valves are numbered from the right")
        assert alarms_of(daemon.wait_until_sound()) == {"sorting_unproven"}
        assert take_sorting_test(station.rig, station.cutouts)["proved"]
        daemon.wait_until_running()
        report = station.judged(station.feed(28, seconds=1.5), 28)
        assert_good_tablets_pass(report)
        assert report["passed"] > 14

        station.change(gate={"close_ms": 16})
        station.ask("reload", "--reason", "other valves")
        [alarm] = daemon.wait_until_sound()["alarms"]
        assert (alarm["alarm"], "gate.close_ms" in alarm["advice"]) == ("sorting_unproven", True)
    tests = [one["action"] for one in station.ask("audit", "list")["entries"] if "sorting" in one["action"]]
    assert tests == [f"sorting_test_{step}" for step in ("started", "failed", "started", "passed")]


@pytest.mark.parametrize("wiring", [Wiring(gate_sensors=True)])
def test_with_gate_sensors_it_latches_nothing_and_one_given_up_leaves_no_proof(station):
    socket = station.rig.control_socket
    with station.start(vouched=False) as daemon:
        daemon.wait_until_sound()
        status, words = guided_test(station)
        assert (status, "sort as they should" in words) == (0, True)
        daemon.wait_until_running()

        token = ask(socket, "start_sorting_test", reason="again")["token"]
        ask(socket, "start_sorting_round", token=token)
        assert "sorting test is running" in station.refusal("batch", "start", "A")
        wait_for(lambda: alarms_of(daemon.status()) == {"sorting_unproven"})
        assert station.judged(station.feed(7, seconds=1), 7)["passed"] == 0
        with pytest.raises(CheckFailed, match="lapsed"):
            ask(socket, "count_sorting_round", token=token, in_good_bin=0)
