"""The short fault campaign: every fault, scan and link. It asserts safety and progress, never speed."""

import json
from dataclasses import replace

import pytest

from benchmarks.campaign import play
from pillgate.core.progress import silently
from pillgate.core.scanning import Scan
from pillgate.plc.links.base import LinkKind
from pillgate.rig.faults import Fault
from pillgate.rig.layout import CameraView
from pillgate.rig.plc import Wiring
from pillgate.rig.runs.simulation import Trial, simulated_line
from pillgate.rig.runs.work_folder import open_work_folder
from tests.kit import STEPS, assert_good_tablets_pass

RATE = 20
MIXTURES = {
    (Scan.LINE, LinkKind.SERIAL): [
        {Fault.FRAME_LOSS, Fault.TOUCHING, Fault.LINE_NOISE, Fault.BELT_STOP, Fault.OVERLOAD},
        {Fault.INFERENCE_HANG, Fault.LAMP_FADE},
        {Fault.DAEMON_KILL, Fault.DISK_FULL},
        {Fault.DISK_FULL},
    ],
    (Scan.AREA, LinkKind.MODBUS_RTU): [
        {Fault.FRAME_LOSS, Fault.TOUCHING, Fault.LINE_NOISE},
        {Fault.CAMERA_UNPLUG, Fault.PLC_UNPLUG},
    ],
    (Scan.TRIGGERED, LinkKind.MODBUS_TCP): [
        {Fault.FRAME_LOSS, Fault.TOUCHING},
        {Fault.PLC_UNPLUG, Fault.PLC_RESTART},
        {Fault.RECORDS_DELETED},
    ],
}
ALARMS = {
    Fault.LAMP_FADE: "light_drift",
    Fault.CAMERA_UNPLUG: "camera_lost",
    Fault.PLC_UNPLUG: "plc_lost",
    Fault.RECORDS_DELETED: "records_lost",
}


@pytest.fixture(scope="module")
def cutouts(stock):
    return stock.for_testing(silently)


@pytest.mark.parametrize(("scan", "link"), MIXTURES)
def test_faults_pass_nothing_unproven_and_lose_no_count_and_passing_resumes(work, stock, cutouts, scan, link):
    calm = Trial(RATE, 1.5, 0.1, frozenset(), 0, Wiring(link), CameraView(scan).paced(RATE))
    struck = [
        replace(calm, seconds=2.5, faults=frozenset(faults), seed=seed)
        for seed, faults in enumerate(MIXTURES[scan, link], start=1)
    ]
    with open_work_folder(work) as work_folder:
        work_folder.equip(stock, calm.view, 0, STEPS, True, silently)
        with simulated_line([*struck, calm], cutouts, stock.belt, work_folder) as line:
            outcomes = [play(line, trial, work_folder) for trial in (*struck, calm)]
    for outcome in outcomes:
        faults = outcome.trial.faults
        assert outcome.breaches == [], faults
        assert not faults or outcome.at_gate["false_rejects"] > 0, faults
        assert {ALARMS[fault] for fault in faults & set(ALARMS)} <= set(outcome.on_record["alarms"])
    last = outcomes[-1]
    assert_good_tablets_pass(last.at_gate)
    assert "rowless" in replace(last, on_record=last.on_record | {"passed": 0, "unconfirmed": 0}).breaches
    assert all(json.loads(line)["event"] for line in work_folder.log.read_text().splitlines())
