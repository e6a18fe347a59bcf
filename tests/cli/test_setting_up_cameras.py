"""A technician's commands on a station of two cameras, which are played from files."""

import json
import shutil
from importlib.resources import files

import cv2
import pytest
import yaml

from pillgate.cli.calibrate.terminal import TerminalGuide
from pillgate.imaging.files import read_picture
from pillgate.imaging.origin import read_origin
from tests.acquisition.scenery import LEAD_IN, LENGTH, MM_PER_PX, Film, belt_with_tablets, is_mirrored
from tests.kit import STATION, refusal_of, report_of

ROWS, EMPTY_BLOCKS = 256, 22
EXAMPLE = files("pillgate") / "examples/both-faces.yaml"


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder, (picture, _) = tmp_path_factory.mktemp("recordings"), belt_with_tablets(0)
    for name, seen in {"top": picture, "bottom": cv2.flip(picture, 1)}.items():
        (folder / name).mkdir()
        for block in range(-EMPTY_BLOCKS, LENGTH // ROWS + 2):
            raw = Film(seen, ROWS).pixels(LEAD_IN + ROWS * block)
            cv2.imwrite(folder / name / f"{EMPTY_BLOCKS + block}.bmp", raw)
    return folder


@pytest.fixture
def station(recordings, tmp_path, pillgate):
    """The options that name it."""
    values = yaml.safe_load(STATION) | {"control_socket": "control"}
    values["camera"] = {"kind": "files", "mm_per_px": MM_PER_PX, "pixel_format": "BayerRG8"}
    values["cameras"] = {
        "top": {"path": str(recordings / "top")},
        "bottom": {"path": str(recordings / "bottom"), "at_mm": 50, "sees": "underside", "mirrored": True},
    }
    (tmp_path / "station.yaml").write_text(yaml.safe_dump(values, sort_keys=False))
    return "--config", tmp_path / "station.yaml"


def calibrated(station, *options):
    return report_of("calibrate", "belt", *station, *options)


@pytest.fixture(autouse=True)
def _no_settling(monkeypatch):
    """A recording shows each setup at once."""
    monkeypatch.setattr(TerminalGuide, "settle_s", property(lambda _: 0, lambda *_: None), raising=False)


def active_versions(station):
    cameras = report_of("calibrate", "history", *station)["cameras"]
    return {one["name"]: [each["version"] for each in one["versions"] if each["active"]] for one in cameras}


def test_each_camera_has_its_own_calibration_and_history(station):
    both = calibrated(station)
    assert [(one["name"], one["version"]) for one in both["cameras"]] == [("top", 1), ("bottom", 1)]
    assert calibrated(station, "--camera", "bottom")["version"] == 2
    assert active_versions(station) == {"top": [1], "bottom": [2]}
    assert "--camera: top, bottom" in refusal_of("calibrate", "rollback", *station)
    assert report_of("calibrate", "rollback", *station, "--camera", "bottom")["version"] == 1
    assert active_versions(station) == {"top": [1], "bottom": [1]}


def test_a_run_that_fails_at_a_later_camera_says_what_it_has_saved(station, recordings, tmp_path, pillgate):
    (tmp_path / "short").mkdir()
    shutil.copy(recordings / "bottom/0.bmp", tmp_path / "short")
    station[1].write_text(station[1].read_text().replace(str(recordings / "bottom"), "short"))
    result = pillgate("calibrate", "belt", *station, "--json")
    assert (result.returncode, json.loads(result.stdout)["passed"]) == (1, False)
    assert "changed for bottom. The calibration of top is saved. Go on with --camera bottom" in result.stderr
    assert active_versions(station) == {"top": [1], "bottom": []}


@pytest.mark.parametrize(
    ("command", "refusal"),
    [
        (("calibrate", "gate", "--camera", "bottom"), "from the first camera, top"),
        (("calibrate", "place", "--camera", "top"), "only a later one"),
        (("calibrate", "--camera", "side"), "no camera 'side'"),
        (("camera", "record", "--out", "unmade"), "--camera: top, bottom"),
    ],
)
def test_a_camera_that_does_not_suit_the_command_is_refused(station, command, refusal):
    assert refusal in refusal_of(*command, *station)


def test_grab_takes_each_camera_in_turn(station, tmp_path):
    report = report_of("camera", "grab", *station, "--out", tmp_path / "first", "--pictures", 1)
    assert [one["name"] for one in report["cameras"]] == ["top", "bottom"]
    assert {path.parent.name for path in (tmp_path / "first").rglob("*.png")} == {"top", "bottom"}


def test_capture_gives_each_camera_a_folder_and_flips_a_mirrored_one_back(station, tmp_path):
    ids = {one["name"]: one["calibration"] for one in calibrated(station)["cameras"]}
    report = report_of("capture", *station, "--out", tmp_path / "out", "--count", 3)
    assert [(one["name"], one["captured"]) for one in report["cameras"]] == [("top", 3), ("bottom", 3)]
    for number, (name, sees) in enumerate([("top", "top"), ("bottom", "underside")]):
        origin = read_origin(folder := tmp_path / "out" / name)
        assert (origin.camera_number, origin.sees, origin.calibration) == (number, sees, ids[name])
        assert [is_mirrored(read_picture(path)) for path in folder.glob("*.png")] == [False] * 3

    calibrated(station, "--camera", "bottom")
    assert "bottom holds files" in refusal_of("capture", *station, "--out", tmp_path / "out")
    assert len(list((tmp_path / "out/top").glob("*.png"))) == 3


def test_a_plan_gives_a_later_camera_less_time_and_each_tablet_two_views(tmp_path, pillgate):
    plan = report_of("check", "--plan", "--config", EXAMPLE)
    top, bottom = (one["budget"] for one in plan["cameras"])
    assert (top["available_ms"], bottom["available_ms"]) == pytest.approx((350 / 1.03, 230 / 1.03))
    assert plan["budget"] == bottom
    alone = report_of("check", "--plan", "--config", EXAMPLE.with_name("line-scan-encoder.yaml"))["budget"]
    assert bottom["steps_ms"] == alone["steps_ms"]
    assert bottom["capacity_per_s"]["detector"] == pytest.approx(alone["capacity_per_s"]["detector"] / 2)

    (tmp_path / "near.yaml").write_text(EXAMPLE.read_text().replace("at_mm: 120", "at_mm: 300"))
    assert (
        "Camera bottom: No verdict can"
        in pillgate("check", "--plan", "--config", tmp_path / "near.yaml").stderr
    )
