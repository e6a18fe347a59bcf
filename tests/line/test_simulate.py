"""The real daemon against the rig, on the wall clock. These assert safety and progress, never speed."""

import json

import pytest

from pillgate.imaging.files import read_picture
from pillgate.inference.recipe import load_recipe
from pillgate.rig.faults import Fault
from tests.kit import STEPS, report_of


def simulate(dataset, work, *options):
    return report_of("simulate", dataset, "--work", work, "--steps", STEPS, "--rate", 15, *options)


def test_the_line_sorts_tablets_and_the_daemons_count_is_the_rigs(dataset, work):
    recipe = load_recipe(work / "recipe")
    report = simulate(dataset, work, "--seconds", 6, "--defect-share", 0.3)
    assert (report["fed"], report["fed_good"], report["fed_defective"]) == (90, 62, 27)
    assert report["unproven_passes"] == report["escapes"] == 0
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
    ("link", "fault"),
    [
        *(("serial", fault) for fault in Fault),
        ("modbus-rtu", Fault.PLC_UNPLUG),
        ("modbus-tcp", Fault.PLC_UNPLUG),
    ],
)
def test_a_fault_passes_nothing_unproven_and_passing_resumes(dataset, work, link, fault):
    seconds = 15 if fault in (Fault.DAEMON_KILL, Fault.INFERENCE_HANG) else 8
    report = simulate(dataset, work, "--seconds", seconds, "--link", link, "--fault", fault)
    assert report["unproven_passes"] == report["escapes"] == 0
    assert report["false_rejects"] > 0 or fault is Fault.BELT_STOP
    assert report["recovered_s"][fault] is not None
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
def test_every_other_view_sorts_tablets_through_faults(dataset, work, view, faults):
    report = simulate(dataset, work, "--seconds", 7, *view, *(f"--fault={fault}" for fault in faults))
    assert report["unproven_passes"] == 0 < report["false_rejects"]
    assert None not in report["recovered_s"].values()


def test_the_demo_ends_with_a_picture_of_rejects(tmp_path):
    report = report_of("demo", "--work", tmp_path, "--steps", STEPS, "--seconds", 4, "--rate", 15)
    assert report["unproven_passes"] == 0 < report["passed"]
    red, green, _ = read_picture(tmp_path / "rejects.png").astype(int).transpose(2, 0, 1)
    assert (red > green + 100).sum() > 1000
