import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from typer.main import get_command
from typer.testing import CliRunner

from pillgate.cli.app import app
from pillgate.imaging.files import read_picture, write_picture
from pillgate.imaging.pixels import plain
from tests.kit import OVAL, ROUND, STATION, pillgate, refusal_of, report_of, tablet, turned


def commands_of(group):
    for name, command in getattr(group, "commands", {}).items():
        yield name
        yield from (f"{name} {below}" for below in commands_of(command))


@pytest.mark.parametrize("command", list(commands_of(get_command(app))))
def test_every_help_has_an_example(command):
    assert f"Example: pillgate {command}" in CliRunner().invoke(app, [*command.split(), "--help"]).output


def test_inspect_gives_one_entry_for_each_object(dataset, recipe_folder, tmp_path):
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
    assert 1e9 < report["flops"]["stage1"] <= report["flops"]["cascade"] < 1e10


def test_evaluate_needs_no_masks_and_its_report_keeps_names_as_text(dataset, recipe_folder, tmp_path):
    shutil.copytree(dataset / "test", tmp_path / "test")
    (tmp_path / "test/chip").rename(tmp_path / "test/<script>[red]")
    write_picture(tmp_path / "test/good/<i>empty.png", plain(OVAL.belt, 99, 99))
    printed = pillgate("evaluate", recipe_folder, tmp_path, "--report", tmp_path / "report.html").stdout
    assert "needs masks" in printed and "<script>[red]" in printed
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;[red]" in page and "&lt;i&gt;empty.png" in page and "<script" not in page
    assert (page.count("<img"), page.count('class="chart"')) == (16, 3)


def test_a_stage_1_recipe_keeps_its_real_defects(dataset, tmp_path):
    out, defects = tmp_path / "recipe", dataset / "test/scratch"
    printed = pillgate(
        "teach", dataset / "train/good", "--out", out, "--steps", 100, "--no-verifier", "--defects", defects
    ).stdout
    assert "3 pictures kept" in printed
    assert {path.name for path in out.glob("[ds]*")} == {
        "defects.zip",
        "settings.json",
        "stage1.onnx",
        "stage1.safetensors",
    }
    tablets = report_of("inspect", out, defects)["tablets"]
    assert [(entry["reason"], entry["verifier_score"]) for entry in tablets] == [("defect", None)] * 3
    assert "needs a verifier" in refusal_of("inspect", out, defects, "--verify-all")


def test_teach_refuses_an_empty_folder_too_few_pictures_and_a_broken_one(dataset, tmp_path):
    good, out = tmp_path / "good", tmp_path / "recipe"
    good.mkdir()
    assert "holds no pictures" in refusal_of("teach", good, "--out", out)
    write_picture(good / "one.png", tablet())
    assert "at least 30" in refusal_of("teach", good, "--out", out)
    shutil.copytree(dataset / "train/good", good, dirs_exist_ok=True)
    (good / "007.png").write_bytes((good / "007.png").read_bytes()[:5000])
    assert "007.png is broken" in refusal_of("teach", good, "--out", out)
    assert not out.exists()


def test_inspect_refuses_a_missing_recipe_a_missing_picture_and_a_grey_one(recipe_folder, tmp_path):
    cv2.imwrite(str(tmp_path / "grey.png"), tablet(ROUND)[..., 1])
    assert "manifest.json is missing" in refusal_of("inspect", tmp_path, tmp_path / "grey.png")
    assert "gone.png does not exist" in refusal_of("inspect", recipe_folder, tmp_path / "gone.png")
    assert "grey.png is grey" in refusal_of("inspect", recipe_folder, tmp_path / "grey.png")


@pytest.mark.parametrize("command", ["run", "check"])
def test_the_daemon_refuses_a_station_that_does_not_fit(command, work, recipe_folder, tmp_path):
    def refusal(station):
        (tmp_path / "station.yaml").write_text(station + "control_socket: control\n")
        return refusal_of(command, "--config", tmp_path / "station.yaml")

    station = STATION + f"recipe: {work}/recipe\n"
    assert "No such file" in refusal_of(command, "--config", tmp_path / "gone.yaml")
    assert "colour is not a known key" in refusal(station + "colour: red\n")
    assert "recipe is missing" in refusal(STATION)
    assert "pillgate calibrate" in refusal(station)
    shutil.copy(work / "calibration.json", tmp_path)
    assert "unknown scale" in refusal(STATION + f"recipe: {recipe_folder}\n")
    assert "taught at 0.06 mm" in refusal(station.replace("0.06", "0.07"))
    if command == "check":  # the daemon itself waits for its devices
        assert f"{tmp_path}/plc does not exist" in refusal(station)


@pytest.mark.parametrize(
    ("station", "cure"),
    [
        (STATION.replace("150", "60"), "gate.distance_mm"),
        (STATION + "  scan_ms: 9\n", "gate.max_position_error_mm"),
        (STATION.replace("1030", "100") + "  baud: 9600\n", "heartbeat"),
    ],
    ids=["near gate", "slow scan", "slow wire"],
)
def test_a_station_that_cannot_make_its_gate_does_not_run(work, tmp_path, station, cure):
    shutil.copy(work / "calibration.json", tmp_path)
    (tmp_path / "station.yaml").write_text(station + f"recipe: {work}/recipe\n")
    result = pillgate("run", "--config", tmp_path / "station.yaml")
    assert result.returncode == 1
    assert cure in result.stderr


def test_simulate_keeps_out_of_a_folder_that_is_not_its_own(dataset, tmp_path):
    (tmp_path / "station.yaml").write_text(STATION)
    assert "did not make" in refusal_of("simulate", dataset, "--work", tmp_path)
