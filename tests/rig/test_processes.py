"""The rig's faults strike every inference worker, and no other process."""

import subprocess
import time
from pathlib import Path

import pytest

from pillgate.core.errors import CheckFailed
from pillgate.rig.runs.processes import DaemonProcess

POOL = {"inference", "inference2", "inference3"}


@pytest.fixture
def pids():
    processes = {name: subprocess.Popen(["sleep", "60"]) for name in [*POOL, "acquisition"]}
    yield {name: process.pid for name, process in processes.items()}
    for process in processes.values():
        process.kill()
        process.wait()


@pytest.fixture
def daemon(pids, tmp_path, monkeypatch):
    monkeypatch.setattr(DaemonProcess, "start", lambda _: None)
    monkeypatch.setattr(DaemonProcess, "status", lambda _: {"pids": pids})
    return DaemonProcess(tmp_path / "station.yaml", tmp_path / "control", tmp_path / "log")


def wait_until_stopped(pids, names):
    give_up = time.monotonic() + 10
    while {name for name, pid in pids.items() if ") T " in Path(f"/proc/{pid}/stat").read_text()} != names:
        assert time.monotonic() < give_up
        time.sleep(0.01)


def test_a_hang_stops_the_whole_pool(daemon, pids):
    daemon.freeze_inference()
    wait_until_stopped(pids, POOL)
    daemon.thaw_inference()
    wait_until_stopped(pids, set())


def test_an_overload_throttles_the_whole_pool(daemon, pids, monkeypatch):
    monkeypatch.setattr(time, "clock_gettime", lambda _: time.monotonic())  # each seems always busy
    throttles = daemon.throttle_inference(0)
    for throttle in throttles:
        throttle.watch()
        throttle.tighten()
    try:
        wait_until_stopped(pids, POOL)
    finally:
        for throttle in throttles:
            throttle.release()
    wait_until_stopped(pids, set())


def test_a_worker_that_cannot_be_struck_fails_the_run(daemon, pids):
    pids["inference2"] = None
    with pytest.raises(CheckFailed, match="no inference process"):
        daemon.freeze_inference()
