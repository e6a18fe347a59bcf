"""`inspect` and `evaluate`."""

import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from pillgate.imaging.files import read_picture, write_picture
from pillgate.imaging.pixels import plain
from tests.imaging.litter import BLUE, CRUMB, LUMP, with_fragment
from tests.kit import OVAL, ROUND, refusal_of, report_of, tablet, turned

pytestmark = pytest.mark.usefixtures("pillgate")


def test_inspect_gives_one_entry_for_each_object(pillgate, dataset, recipe_folder, tmp_path):
    usual = min(
        report_of("inspect", recipe_folder, dataset / "test/good")["tablets"],
        key=lambda entry: entry["score"],
    )
    good, cracked = read_picture(Path(usual["path"])), read_picture(dataset / "test/crack/000.png")
    pictures = {
        "1 two [red].png": np.hstack([good, cracked]),
        "2 empty.png": plain(OVAL.belt, 99, 99),
        "3 small.png": turned(good, 0, 0.7),
        "4 cut.png": good[:, 100:],
    }
    for name, picture in pictures.items():
        write_picture(tmp_path / "in" / name, picture)
    tablets = report_of("inspect", recipe_folder, tmp_path / "in", "--heatmaps", tmp_path / "why")["tablets"]

    passed, rejected = sorted(tablets[:2], key=lambda entry: entry["score"])
    assert (passed["verdict"], rejected["verdict"], rejected["reason"]) == ("pass", "reject", "defect")
    assert passed["score"] <= 1 < rejected["score"] == rejected["stage1_score"]
    assert [(entry["verdict"], entry["reason"], entry["score"]) for entry in tablets[2:]] == [
        ("reject", "no_tablet", None),
        ("reject", "too_small", None),
        ("reject", "cut_off", None),
    ]
    assert {entry["verifier_score"] for entry in [rejected, *tablets[2:]]} == {None}
    assert sorted(entry["heatmap"] for entry in tablets) == sorted(map(str, (tmp_path / "why").iterdir()))
    assert "1 two [red].png" in pillgate("inspect", recipe_folder, tmp_path / "in").stdout


def test_inspect_measures_each_tablet_and_places_its_defects(pillgate, recipe_folder, tmp_path):
    spotted = cv2.circle(tablet().copy(), (250, 150), 6, (20, 20, 20), -1)
    pictures = spotted, tablet(replace(OVAL, colour=(222, 211, 178))), tablet(replace(OVAL, length_px=240))
    for number, picture in enumerate(pictures):
        write_picture(tmp_path / f"{number}.png", picture)
    report = report_of("inspect", recipe_folder, tmp_path)
    spotted, green, short = report["tablets"]
    assert [entry["reason"] for entry in report["tablets"]] == ["defect", "wrong_colour", "too_small"]
    assert report["warnings"] == []

    worst = spotted["defects"][0]
    assert (worst["x_px"], worst["y_px"], worst["size_px"]) == pytest.approx((250, 150, 13), abs=4)
    assert (worst["size_mm"], spotted["length_mm"], spotted["width_mm"]) == (None, None, None)  # no scale
    assert (spotted["length_px"], short["length_px"]) == pytest.approx((300, 240), rel=0.02)
    assert spotted["colour_delta_e"] < 2 < 5 < green["colour_delta_e"]
    assert green["defects"][0]["kind"] == "colour"
    printed = pillgate("inspect", recipe_folder, tmp_path / "1.png").stdout
    assert f" px  delta E {green['colour_delta_e']:.1f}  colour" in printed


def test_pictures_unlike_the_taught_ones_get_a_warning(pillgate, recipe_folder, tmp_path):
    elsewhere = replace(OVAL, belt=(20, 70, 30))
    for name in ("good/0.png", "other/0.png"):
        write_picture(tmp_path / "test" / name, tablet(elsewhere))
    assert "Warning: These pictures are unlike" in pillgate("inspect", recipe_folder, tmp_path).stdout
    [warning] = report_of("evaluate", recipe_folder, tmp_path, "--report", tmp_path / "a.html")["warnings"]
    assert "background" in warning and "background" in (tmp_path / "a.html").read_text()


def test_evaluate_counts_a_wrong_colour_as_rejected_and_warns_if_the_good_all_fail(recipe_folder, tmp_path):
    for name in ("good/0.png", "good/1.png", "good/2.png", "tinted/0.png"):
        write_picture(tmp_path / "test" / name, tablet(replace(OVAL, colour=(222, 211, 178))))
    report = report_of("evaluate", recipe_folder, tmp_path)
    assert report["rejected_by_limits"] == 4
    assert {stage["escapes"]["count"] for stage in report["stages"].values()} == {0}
    assert report["kinds_given"] == {"good": {"colour": 3}, "tinted": {"colour": 1}}
    assert "rejects 3 of the 3 good" in report["warnings"][0]


def test_a_fragment_beside_a_good_tablet_is_rejected_and_not_taken_for_another_scale(
    dataset, recipe_folder, tmp_path
):
    good = read_picture(dataset / "test/good/000.png")
    write_picture(tmp_path / "test/fragment/000.png", with_fragment(good, LUMP, BLUE, 0.3, side=0.4))
    [entry] = report_of("inspect", recipe_folder, tmp_path / "test/fragment")["tablets"]
    assert (entry["verdict"], entry["reason"]) == ("reject", "touching")

    shutil.copytree(dataset / "test/good", tmp_path / "test/good")
    report = report_of("evaluate", recipe_folder, tmp_path)
    assert (report["rejected_unscored"], report["stages"]["cascade"]["escapes"]["count"]) == (1, 0)
    assert "with a scale" in refusal_of("inspect", recipe_folder, tmp_path, "--dust-mm", 1)


def test_inspect_sizes_a_fragment_by_the_recipes_scale_and_the_stations_dust(work, tmp_path):
    captured = read_picture(min((work / "captured").glob("*.png")))
    write_picture(tmp_path / "crumb.png", with_fragment(captured, CRUMB, BLUE, 0.2, side=0.4))
    [usual], [lenient] = (
        report_of("inspect", work / "recipe", tmp_path, *flags)["tablets"]
        for flags in ([], ["--dust-mm", 1.2])
    )
    assert (usual["reason"], usual["score"]) == ("touching", None)
    assert lenient["score"] > 0
    assert lenient["length_mm"] == pytest.approx(18, rel=0.03)


def test_the_demos_own_photographs_are_unlike_what_its_camera_took(work):
    [warning] = report_of("inspect", work / "recipe", work / "drawn/test/crack")["warnings"]
    assert "pillgate capture" in warning


def test_verifying_every_tablet_changes_no_verdict(dataset, recipe_folder):
    usual, verified = (
        report_of("inspect", recipe_folder, dataset / "test", *flags)["tablets"]
        for flags in ([], ["--verify-all"])
    )
    assert [entry["score"] for entry in usual] == [entry["score"] for entry in verified]
    assert all(entry["verifier_score"] for entry in verified if entry["score"])


def test_evaluate_finds_the_defects_where_the_masks_have_them(dataset, recipe_folder):
    report = report_of("evaluate", recipe_folder, dataset)
    assert (report["good"], report["defective"], list(report["stages"])) == (
        10,
        12,
        ["stage1", "stage2", "cascade"],
    )
    assert report["stages"]["cascade"]["escapes"]["count"] == 0
    assert report["stages"]["cascade"]["false_rejects"]["count"] <= 4
    assert all(
        figures["image_auroc"] > 95 and figures["au_pro"] > 85 for figures in report["stages"].values()
    )
    assert report["warnings"] == []
    assert sum(report["kinds_given"]["crack"].values()) == 3
    assert 2e8 < report["flops"]["stage1"] <= report["flops"]["cascade"] < 3e9


def test_evaluate_needs_no_masks_and_its_report_keeps_names_as_text(
    pillgate, dataset, recipe_folder, tmp_path
):
    shutil.copytree(dataset / "test", tmp_path / "test")
    (tmp_path / "test/chip").rename(tmp_path / "test/<script>[red]")
    write_picture(tmp_path / "test/good/<i>empty.png", plain(OVAL.belt, 99, 99))
    printed = pillgate("evaluate", recipe_folder, tmp_path, "--report", tmp_path / "report.html").stdout
    assert "needs masks" in printed and "<script>[red]" in printed
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;[red]" in page and "&lt;i&gt;empty.png" in page and "<script" not in page
    assert (page.count("<img"), page.count('class="chart"')) == (16, 3)


def test_inspect_refuses_a_missing_recipe_a_missing_picture_and_a_grey_one(recipe_folder, tmp_path):
    cv2.imwrite(str(tmp_path / "grey.png"), tablet(ROUND)[..., 1])
    assert "manifest.json is missing" in refusal_of("inspect", tmp_path, tmp_path / "grey.png")
    assert "gone.png does not exist" in refusal_of("inspect", recipe_folder, tmp_path / "gone.png")
    assert "grey.png is grey" in refusal_of("inspect", recipe_folder, tmp_path / "grey.png")
