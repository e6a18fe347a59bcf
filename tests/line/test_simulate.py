"""The real daemon against the rig, on the wall clock. These assert safety and progress, never speed."""

from pillgate.imaging.files import read_picture
from pillgate.inference.recipe import load_recipe
from tests.kit import STEPS, assert_good_tablets_pass, pillgate, report_of


def simulate(work, *options):
    return report_of("simulate", work / "drawn", "--work", work, "--steps", STEPS, "--rate", 15, *options)


def test_the_line_sorts_tablets_and_the_daemons_count_is_the_rigs(work):
    recipe = load_recipe(work / "recipe")
    report = simulate(work, "--seconds", 6, "--defect-share", 0.3)
    assert (report["fed"], report["fed_good"], report["fed_defective"]) == (90, 62, 27)
    assert report["unproven_passes"] == 0
    assert report["escapes"] < report["fed_defective"] / 3  # a short lesson lets the faintest through
    assert report["passed"] > report["fed_good"] / 2
    assert_good_tablets_pass(report)
    tablets = report["daemon"]["tablets"]
    assert tablets["passed"] + tablets["unconfirmed"] >= report["passed"]
    assert tablets["seen"] == report["fed"] or tablets["unseen_spans"] > 1  # one is from start-up
    assert report["daemon"]["recipe"] == recipe.id  # reused, not taught again
    assert (recipe.settings.mm_per_px, recipe.settings.calibrations) == (
        0.06,
        [report["daemon"]["calibration"]],
    )


def test_a_log_of_it_has_the_pages_address(work):
    result = pillgate("simulate", work / "drawn", "--work", work, "--steps", STEPS, "--seconds", 1)
    assert "Watch it at http://127.0.0.1:" in result.stdout


def test_a_thin_window_on_a_belt_that_runs_down_sorts_tablets_through_faults(work):
    faults = "--fault=frame-loss", "--fault=belt-stop"
    report = simulate(work, "--seconds", 5, "--thin-window", "--belt-runs", "down", *faults)
    assert report["unproven_passes"] == 0 < report["false_rejects"]
    assert list(report["recovered_s"]) == ["belt-stop", "frame-loss"]
    assert None not in report["recovered_s"].values()


def test_the_demo_ends_with_a_picture_of_rejects(demo):
    folder, report = demo
    assert_good_tablets_pass(report)
    red, green, _ = read_picture(folder / "rejects.png").astype(int).transpose(2, 0, 1)
    assert (red > green + 100).sum() > 1000
