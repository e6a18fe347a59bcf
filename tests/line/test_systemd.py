"""The shipped unit, under a real systemd."""

import json
import shutil

import pytest
import yaml

from pillgate.daemon.installing import install
from tests.kit import assert_good_tablets_pass, wait_for
from tests.line.private_systemd import prepare, private_systemd
from tests.needs import program

PILLGATE = "/opt/pillgate/bin/python", "-m", "pillgate"


@pytest.mark.toolchain
def test_the_unit_gets_ready_reloads_is_restarted_after_a_hang_and_stops_cleanly(station, tmp_path):
    def status():
        return json.loads(inside(*PILLGATE, "status", "--json").stdout or "{}")

    def unit(fact):
        return inside("systemctl", "show", "--value", "-p", fact, "pillgate").stdout.strip()

    def as_user(groups, *command):
        return inside("setpriv", "--reuid=5000", "--regid=5000", f"--groups={groups}", *PILLGATE, *command)

    program("systemd-sysusers")
    install(root := tmp_path / "root", "station")
    prepare(root)
    etc, ports = root / "etc/pillgate", station.rig.camera.parent
    station.change(control_socket=None, records={"path": "/var/lib/pillgate/station"})
    station.config = shutil.copy(station.config, etc / "station.yaml")
    shutil.copytree(tmp_path / "recipe", etc / "recipe")
    shutil.copy(tmp_path / "calibration.json", etc)
    (root / "etc/systemd/system/pillgate.service.d").mkdir()
    (root / "etc/systemd/system/pillgate.service.d/sooner.conf").write_text(
        "[Service]\nWatchdogSec=4\nRestartSec=0\n"
    )
    for path, mode in ((ports, 0o755), (station.rig.camera, 0o666), (station.rig.port, 0o666)):
        path.chmod(mode)
    station.vouch(records := tmp_path / "proved")

    with private_systemd(root, ports, records) as inside:
        inside("mkdir", "-p", "/var/lib/pillgate")
        assert inside("cp", "-r", str(records), "/var/lib/pillgate/station").returncode == 0
        assert inside("systemctl", "start", "pillgate").returncode == 0
        wait_for(lambda: unit("StatusText") == "running", seconds=120)  # its first start compiles the kernels
        assert_good_tablets_pass(station.judged(station.feed(14, seconds=1), 14))
        wait_for(lambda: status()["page"])

        assert "not open to this user" in as_user("5000", "status").stderr
        assert "not in the group" in as_user("pillgate", "reload", "--reason", "why").stderr
        assert as_user("pillgate,pillgate-technicians", "reload", "--reason", "why").returncode == 0
        assert "not in the group" in as_user("pillgate", "sorting-test").stderr
        assert as_user("pillgate", "batch", "start", "007").returncode == 0
        assert as_user("pillgate", "challenge", "start").returncode == 0
        assert "gates stay shut" in as_user("pillgate", "challenge", "end", "--reason", "hurry").stderr
        overridden = as_user("pillgate,pillgate-technicians", "challenge", "end", "--reason", "none fed")
        assert "passes again" in overridden.stderr
        assert as_user("pillgate", "batch", "end").returncode == 0

        station.change(records={"require_batch": True})
        assert inside("systemctl", "reload", "pillgate").returncode == 0
        wait_for(lambda: unit("StatusText") == "held no_batch")
        station.change(camera={"gain_db": 3})
        assert inside("systemctl", "reload", "pillgate").returncode != 0
        station.change(camera={"gain_db": 0})
        assert (unit("NRestarts"), unit("ActiveState")) == ("0", "active")

        inside("systemctl", "kill", "--kill-who=main", "--signal=STOP", "pillgate")
        wait_for(lambda: (unit("NRestarts"), unit("ActiveState")) == ("1", "active"), seconds=60)
        assert inside("systemctl", "stop", "pillgate").returncode == 0
        assert (unit("Result"), unit("ExecMainStatus")) == ("success", "0")

        report = json.loads(as_user("pillgate", "report", "007", "--json").stdout)
        assert (report["batch"], report["started_by"].endswith("user 5000")) == ("007", True)
        errors = inside("journalctl", "-t", "pillgate", "-p", "err", "-o", "cat").stdout.splitlines()
        assert "reload_refused" in [json.loads(line)["event"] for line in errors if line.startswith("{")]

        # Nothing listens in this namespace. Only a client that runs, and may open a socket, can be refused.
        settings = yaml.safe_load(station.config.read_text())
        settings["plc"] = {key: settings["plc"][key] for key in ("scan_ms", "mm_per_count")}
        settings["plc"] |= {"link": "s7", "address": "127.0.0.1", "db": 7, "turnaround_ms": 2}
        station.config.write_text(yaml.safe_dump(settings))
        assert inside("systemctl", "start", "pillgate").returncode == 0
        wait_for(lambda: "connection was refused" in json.dumps(status()))
        assert inside("systemctl", "stop", "pillgate").returncode == 0
        assert (unit("Result"), unit("ExecMainStatus")) == ("success", "0")
