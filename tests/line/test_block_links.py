"""The whole station, and its commands, on the links whose client has a process of its own."""

import json
import multiprocessing
import os
import signal
from pathlib import Path

import pytest

from pillgate.core.scanning import Scan
from pillgate.plc.links.base import Handshake, LinkKind
from pillgate.rig.layout import CameraView
from pillgate.rig.plc import Wiring
from pillgate.rig.referee import GateOpened
from pillgate.rig.runs.processes import alarms_of
from tests.kit import pillgate, wait_for
from tests.line.test_daemon import is_gone


def client_of(daemon):
    pid = daemon.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    [client] = (one for one in children if b"client_process" in Path(f"/proc/{one}/cmdline").read_bytes())
    return client


@pytest.mark.parametrize("wiring", [Wiring(LinkKind.S7), Wiring(LinkKind.ETHERNET_IP)], ids=["s7", "logix"])
def test_the_daemon_ends_cleanly_while_the_plcs_server_is_frozen(station):
    [server] = (child for child in multiprocessing.active_children() if child.name == "plc")
    with station.start() as daemon:
        daemon.wait_until_running()
        client = client_of(daemon)
        os.kill(server.pid, signal.SIGSTOP)
        wait_for(lambda: "plc_lost" in alarms_of(daemon.status()))
    assert daemon.process.returncode == 0  # one that lingers is killed
    assert is_gone(client)


@pytest.mark.parametrize("view", [CameraView(Scan.TRIGGERED)], ids=["triggered"])
@pytest.mark.parametrize("wiring", [Wiring(LinkKind.S7, handshake=Handshake.SIMPLE)], ids=["s7"])
def test_the_simple_handshake_is_commissioned_from_the_command_line(station):
    def run(*command):
        return pillgate(*command, "--config", station.config).stdout

    station.change(plc={"batch": 32})
    lanes = station.rig.view.line.lanes
    tested = json.loads(run("plc", "test", "--seconds", 1, "--json"))
    assert tested["verdicts_per_s"] == tested["answered"] * lanes > 0
    assert station.ask("check", "--plan")["spare_ms"] > 0
    station.ask("calibrate", "belt")
    checked = json.loads(run("check", "--json"))
    assert checked["link_measurement"]["turnaround_ms"] == tested["turnaround_ms"]
    watched = dict(line.split(maxsplit=1) for line in run("plc", "watch", "--seconds", 1).splitlines())
    assert int(watched["part"]) > 0 and "position_mm" not in watched and "ready" not in watched["state"]
    assert "moves its own gates" in station.refusal("plc", "fire", "--lane", 0)
    assert not any(isinstance(seen, GateOpened) for seen in station.rig.observe(0.2))
