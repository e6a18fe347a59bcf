"""The real daemon against the rig, on the wall clock. These assert safety and progress, never speed."""

import json

import pytest

from pillgate.imaging.files import read_picture
from pillgate.inference.recipe import load_recipe
from pillgate.rig.faults import Fault
from tests.kit import STEPS, report_of


def simulate(work, *options):
    return report_of("simulate", work / "drawn", "--work", work, "--steps", STEPS, "--rate", 15, *options)


def test_the_line_sorts_tablets_and_the_daemons_count_is_the_rigs(work):
    recipe = load_recipe(work / "recipe")
    report = simulate(work, "--seconds", 6, "--defect-share", 0.3)
    assert (report["fed"], report["fed_good"], report["fed_defective"]) == (90, 62, 27)
    assert report["unproven_passes"] == 0
    assert report["escapes"] < report["fed_defective"] / 3  # a short lesson lets the faintest through
    assert report["passed"] > report["fed_good"] / 2
    tablets = report["daemon"]["tablets"]
    assert tablets["passed"] + tablets["unconfirmed"] >= report["passed"]
    assert tablets["seen"] == report["fed"] or tablets["unseen_spans"] > 1  # one is from start-up
    assert report["daemon"]["recipe"] == recipe.id  # reused, not taught again
    assert (recipe.settings.mm_per_px, recipe.settings.calibrations) == (
        0.06,
        [report["daemon"]["calibration"]],
    )


@pytest.mark.parametrize(
    ("link", "faults"),
    [
        ("serial", [Fault.FRAME_LOSS, Fault.TOUCHING, Fault.LINE_NOISE, Fault.BELT_STOP, Fault.OVERLOAD]),
        ("serial", [Fault.INFERENCE_HANG, Fault.DISK_FULL]),
        ("serial", [Fault.DAEMON_KILL]),
        ("modbus-rtu", [Fault.PLC_UNPLUG, Fault.LAMP_FADE]),
        ("modbus-tcp", [Fault.PLC_UNPLUG, Fault.PLC_RESTART]),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_faults_pass_nothing_unproven_and_passing_resumes(work, link, faults):
    seconds = 15 if {Fault.DAEMON_KILL, Fault.INFERENCE_HANG} & set(faults) else 8
    report = simulate(work, "--seconds", seconds, "--link", link, *(f"--fault={fault}" for fault in faults))
    assert report["unproven_passes"] == 0
    assert report["false_rejects"] > 0
    assert None not in report["recovered_s"].values()
    assert Fault.DISK_FULL not in faults or "disk is full" in (work / "daemon.log").read_text()
    assert (Fault.LAMP_FADE in faults) == ('"alarm": "light_drift"' in (work / "daemon.log").read_text())
    assert all(json.loads(line)["event"] for line in (work / "daemon.log").read_text().splitlines())


@pytest.mark.parametrize(
    ("view", "faults"),
    [
        (["--scan", "area"], [Fault.FRAME_LOSS, Fault.TOUCHING]),
        (["--thin-window", "--belt-runs", "down"], [Fault.FRAME_LOSS, Fault.BELT_STOP]),
        (["--scan", "triggered"], [Fault.FRAME_LOSS, Fault.TOUCHING]),
    ],
    ids=["area", "thin", "triggered"],
)
def test_every_other_view_sorts_tablets_through_faults(work, view, faults):
    report = simulate(work, "--seconds", 7, *view, *(f"--fault={fault}" for fault in faults))
    assert report["unproven_passes"] == 0 < report["false_rejects"]
    assert None not in report["recovered_s"].values()


def test_the_demo_ends_with_a_picture_of_rejects(demo):
    folder, report = demo
    assert report["unproven_passes"] == 0 < report["passed"]
    red, green, _ = read_picture(folder / "rejects.png").astype(int).transpose(2, 0, 1)
    assert (red > green + 100).sum() > 1000
