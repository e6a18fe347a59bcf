"""What `service install` writes, as systemd's own tools read it."""

import os
import re
import socket
import stat
import subprocess
import sys
from contextlib import closing

import pytest
from typer.testing import CliRunner

from pillgate.cli.app import app
from pillgate.config.loader import load_config
from pillgate.core.errors import BadInput
from pillgate.daemon.installing import PLACES, install
from pillgate.daemon.main import WATCHDOG_SIGNAL, Notifier
from tests.kit import refusal_of
from tests.needs import program

UNITS = "pillgate.service", "pillgate@.service"


@pytest.fixture
def root(tmp_path):
    install(tmp_path, "station")
    return tmp_path


def complaints(tool, *arguments):
    done = subprocess.run([program(tool), *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def settings(root, unit):
    return [line for line in (root / PLACES[unit]).read_text().splitlines() if not line.startswith("#")]


@pytest.mark.toolchain
def test_systemd_finds_nothing_wrong_and_little_exposed(root):
    paths = [root / PLACES[unit] for unit in UNITS]
    assert all(f'ExecStart="{sys.executable}"' in path.read_text() for path in paths)
    assert complaints("systemd-analyze", "verify", *paths) == ""
    complaints("systemd-analyze", "security", "--offline=true", "--threshold=30", *paths)


def test_the_template_is_the_unit_but_for_its_name(root):
    single, template = (settings(root, unit)[2:] for unit in UNITS)
    assert [line.replace("%i", "station") for line in template] == single


def test_technicians_cannot_set_the_environment_of_what_runs_as_root(root):
    files = [line for line in settings(root, UNITS[0]) if line.startswith("EnvironmentFile=")]
    assert files and not any("/etc/pillgate/" in line for line in files)


def test_every_udev_rule_for_a_device_also_runs_when_its_driver_binds(root):
    rules = [line for line in settings(root, "udev.rules") if line and 'SUBSYSTEM=="module"' not in line]
    assert {rule.partition(",")[0] for rule in rules} == {'ACTION!="remove"'}


@pytest.mark.toolchain
def test_what_one_technician_saves_the_others_can_change(root):
    if os.geteuid():
        pytest.skip("giving folders away needs root")
    (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
    complaints("systemd-sysusers", "--root", root)
    complaints("systemd-tmpfiles", "--create", "--root", root, "--prefix=/etc")
    etc = root / "etc/pillgate"
    made = etc / "history", etc / "recipes/aspirin", etc / "history/version"
    subprocess.run(["sh", "-c", 'umask 077; mkdir "$0" "$1"; touch "$2"', *made], check=True)
    assert [stat.S_IMODE(path.stat().st_mode) for path in made] == [0o2775, 0o2775, 0o664]
    assert {path.stat().st_gid for path in made} == {etc.stat().st_gid} != {0}


def test_install_keeps_a_configuration_and_gives_each_station_its_own_places(root):
    def places(station):
        config = load_config(root / f"etc/pillgate/{station}.yaml", is_measured=False)
        return {config.control_socket, config.records.path, config.page.port, config.calibration}

    first = places("station")
    (root / "etc/pillgate/station.yaml").write_text("mine")
    install(root, "station")
    assert (root / "etc/pillgate/station.yaml").read_text() == "mine"
    result = CliRunner().invoke(app, ["service", "install", "--root", str(root), "--station", "left"])
    assert "enable pillgate@left" in result.stdout
    assert not first & places("left")
    with pytest.raises(BadInput, match="cannot name a station"):
        install(root, "../up")


def test_the_first_configuration_guesses_nothing_that_places_a_pass(root):
    path = root / "etc/pillgate/station.yaml"
    empty = re.findall(r"([\w.]+) is empty", refusal_of("run", "--config", path))
    assert empty == ["camera.max_delay_ms", "gate.distance_mm", "gate.close_ms", "plc.scan_ms"]
    assert load_config(path, is_measured=False).camera.min_delay_ms == 0


def test_systemd_hears_that_it_is_ready_though_the_first_word_was_lost(monkeypatch):
    name, status = (
        f"pillgate-test-{os.getpid()}",
        {"state": "held", "held": "no_batch", "alarms": [], "warnings": []},
    )
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    with closing(Notifier()) as notifier, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        notifier.pulse(status)
        systemd.bind(f"\0{name}")
        notifier.pulse(status)
        assert systemd.recv(99, socket.MSG_DONTWAIT) == b"READY=1\nWATCHDOG=1\nSTATUS=held no_batch"


HUNG = """
import subprocess, threading
from pillgate.daemon.main import spare_children_the_watchdog
threading.Thread(target=threading.Event().wait).start()
spare_children_the_watchdog()
subprocess.run(["sed", "-u", "s/^/recorded /"])
"""


def test_the_watchdog_ends_the_main_process_and_not_its_children(root):
    def record(row):
        print(row, file=main.stdin, flush=True)
        return main.stdout.readline()

    assert f"WatchdogSignal={WATCHDOG_SIGNAL.name}" in settings(root, UNITS[0])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HUNG], process_group=0, **pipes) as main:
        try:
            assert record("first") == "recorded first\n"
            os.killpg(main.pid, WATCHDOG_SIGNAL)
            assert main.wait(30) == -WATCHDOG_SIGNAL
            assert record("last") == "recorded last\n"
        finally:
            main.kill()
