"""The short fault campaign: each fault of one camera, on three scans. It asserts safety, never speed."""

import json
import shutil
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest

from benchmarks.campaign.running import play, verify
from pillgate.core.files import DATABASE
from pillgate.core.progress import silently
from pillgate.core.scanning import Scan
from pillgate.daemon.station import load_station
from pillgate.plc.links.base import LinkKind
from pillgate.records.database import open_for_writing, remember
from pillgate.rig.faults import Fault
from pillgate.rig.layout import CameraView
from pillgate.rig.plc import Wiring
from pillgate.rig.runs import simulation
from pillgate.rig.runs.processes import DaemonProcess
from pillgate.rig.runs.simulation import Trial, simulated_line
from pillgate.rig.runs.work_folder import open_work_folder
from tests.kit import STEPS, assert_good_tablets_pass

RATE = 20
MIXTURES = {
    (Scan.LINE, LinkKind.SERIAL): [
        {Fault.FRAME_LOSS, Fault.TOUCHING, Fault.LINE_NOISE, Fault.BELT_STOP, Fault.OVERLOAD},
        {Fault.INFERENCE_HANG, Fault.LAMP_FADE, Fault.DISK_FULL},
        {Fault.DAEMON_KILL, Fault.DISK_FULL},
    ],
    (Scan.AREA, LinkKind.MODBUS_RTU): [{Fault.CAMERA_UNPLUG, Fault.PLC_UNPLUG}],
    (Scan.TRIGGERED, LinkKind.MODBUS_TCP): [
        {Fault.FRAME_LOSS, Fault.TOUCHING, Fault.PLC_RESTART},
        {Fault.CAMERA_FROZEN, Fault.RECORDS_DELETED},
    ],
}
ALARMS = {
    Fault.LAMP_FADE: "light_drift",
    Fault.CAMERA_UNPLUG: "camera_lost",
    Fault.CAMERA_FROZEN: "camera_frozen",
    Fault.PLC_UNPLUG: "plc_lost",
    Fault.RECORDS_DELETED: "records_lost",
}


@pytest.fixture(scope="module")
def cutouts(stock):
    return stock.for_testing(silently)


@pytest.fixture
def work_folder(work, tmp_path, monkeypatch):
    """With the sorting test entered as passed, which saves a start. test_sorting.py takes the real one."""
    folder = tmp_path / "work"
    shutil.copytree(work, folder, ignore=shutil.ignore_patterns("records", "drawn", "captured"))

    def start_vouched(config, control_socket, log, within):
        with closing(open_for_writing(tmp_path)) as database:
            remember(database, "sorting", load_station(config).placement)
        subprocess.run([*within, "install", "-Dt", folder / "records", tmp_path / DATABASE], check=True)
        return DaemonProcess(config, control_socket, log, within)

    monkeypatch.setattr(simulation, "DaemonProcess", start_vouched)
    with open_work_folder(folder) as work_folder:
        yield work_folder


@pytest.mark.parametrize(("scan", "link"), MIXTURES)
def test_faults_pass_nothing_unproven_and_lose_no_tablet_and_passing_resumes(
    work_folder, stock, cutouts, scan, link
):
    calm = Trial(RATE, 1, 0.1, frozenset(), 0, Wiring(link), CameraView(scan).paced(RATE))
    struck = [
        replace(calm, seconds=2, calm_share=0.25, faults=frozenset(faults), seed=seed)
        for seed, faults in enumerate(MIXTURES[scan, link], start=1)
    ]
    work_folder.equip(stock, calm.view, 0, STEPS, True, silently)
    with simulated_line([*struck, calm], cutouts, stock.belt, work_folder) as line:
        outcomes = [play(line, trial, work_folder) for trial in (*struck, calm)]
        verify(line, work_folder)
    for outcome in outcomes:
        faults = outcome.trial.faults
        assert outcome.breaches == [], faults
        assert not faults or outcome.at_gate["false_rejects"] > 0, faults
        assert {ALARMS[fault] for fault in faults & set(ALARMS)} <= outcome.alarms
    last = outcomes[-1]
    assert_good_tablets_pass(last.at_gate)
    assert "rowless" in dict(replace(last, rows=[]).breaches)
    assert all(json.loads(line)["event"] for line in work_folder.log.read_text().splitlines())
