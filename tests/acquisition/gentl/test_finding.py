"""`camera list`, `info` and `grab`, and what they say when there is no camera."""

import json
import os
import shutil

import pytest

from pillgate.acquisition.drivers.gentl.discovery import usb_troubles
from pillgate.config.loader import load_config
from pillgate.imaging.files import read_picture
from tests.gentl.producer import VIKY
from tests.gentl.source import DELAY_S
from tests.kit import STATION, pillgate, refusal_of, report_of


def test_the_search_path_finds_every_producers_cameras_past_one_that_does_not_load(
    producer, source, tmp_path, monkeypatch
):
    shutil.copy(VIKY, tmp_path)
    (tmp_path / "broken.cti").write_text("no library")
    monkeypatch.setenv("GENICAM_GENTL64_PATH", f":{producer.parent}:{tmp_path}:{tmp_path / 'gone'}")
    result = pillgate("camera", "list", "--json")
    report = json.loads(result.stdout)
    assert sorted(camera["serial"] for camera in report["cameras"]) == ["0", "00420", "1", "2"]
    assert "broken.cti does not load" in report["troubles"][0]
    assert (result.returncode, result.stderr) == (0, "")
    assert "several cameras" in refusal_of("camera", "info")
    assert "No camera has the serial number 420" in refusal_of("camera", "info", "--serial", 420)


def test_with_no_producer_or_no_camera_it_says_which(producer):
    for options, cause in (
        ([], "No GenTL producer was found"),
        (["--producer", producer], "No camera answers to test.cti"),
    ):
        result = pillgate("camera", "list", *options)
        assert (result.returncode, cause in result.stderr) == (1, True)


def test_a_camera_in_use_is_called_so(open_camera, producer):
    open_camera()
    assert "00420 is in use" in pillgate("camera", "list", "--producer", producer).stdout
    assert "00420 is in use" in refusal_of("camera", "grab", "--producer", producer)


def test_info_gives_every_feature_with_what_it_accepts():
    report = report_of("camera", "info", "--producer", VIKY, "--serial", 2)
    features = {one["name"]: (one["access"], one["value"], one["accepts"]) for one in report["features"]}
    assert features["Width"] == ("RW", "400", "100 to 800")
    assert features["PixelFormat"] == ("RW", "RGBa8", "RGBa8, Mono8")
    assert features["ChunkNrBounces"] == ("NA", None, "")


def test_grab_saves_pictures_and_measures_the_rate_and_the_delay(producer, source, tmp_path):
    report = report_of(
        "camera", "grab", "--producer", VIKY, "--serial", 0, "--seconds", 0.5, "--out", tmp_path
    )
    assert read_picture(tmp_path / report["pictures"][2]).shape == (400, 400, 3)
    assert (report["timestamps"], report["delay_ms"]) == (False, None)

    def grab(*features):
        camera = f"producer: {producer}\n  scan: area\n  frame_rate_hz: 200\n  buffers: 512"
        station = STATION.replace("  max_delay_ms: 2\n", "").replace(  # `grab` is what measures it
            "kind: shared-memory\n  path: camera", f"{camera}\n  features: [{', '.join(features)}]"
        )
        (tmp_path / "station.yaml").write_text(station)
        result = pillgate("camera", "grab", "--config", tmp_path / "station.yaml", "--seconds", 1.5, "--json")
        return result.returncode, json.loads(result.stdout)

    status, report = grab()
    assert (status, report["lost"], report["frames_per_s"]) == (0, 0, pytest.approx(200, rel=0.5))
    assert report["delay_ms"]["median"] > 0.8 * 1000 * DELAY_S
    limits = report["delay_limits"]
    assert limits["min_delay_ms"] < report["delay_ms"]["least"] < limits["max_delay_ms"]
    shown = pillgate("camera", "grab", "--config", tmp_path / "station.yaml", "--seconds", 1).stdout
    lines = "".join(line for line in shown.splitlines(keepends=True) if "_delay_ms: " in line)
    pasted = (tmp_path / "station.yaml").read_text().replace("camera:\n", f"camera:\n{lines}")
    (tmp_path / "station.yaml").write_text(pasted)
    camera = load_config(tmp_path / "station.yaml").camera
    assert 0 < camera.min_delay_ms < camera.max_delay_ms > 1000 * DELAY_S
    status, report = grab("TestDropEvery: 10")
    assert (status, report["losses"]) == (1, {"skipped": report["lost"]})
    assert report["lost"] == pytest.approx(report["frames"] / 9, abs=2)


@pytest.mark.parametrize(
    ("speed", "limit", "is_allowed", "causes"),
    [
        (5000, 0, True, []),
        (5000, 1000, False, ["permission"]),
        (480, 16, True, ["USB 2", "usbfs_memory_mb is 16"]),
    ],
)
def test_what_linux_holds_against_a_usb_camera_is_named(
    tmp_path, monkeypatch, speed, limit, is_allowed, causes
):
    camera = {"busnum": 2, "devnum": 5, "idVendor": "2bdf", "speed": speed}
    camera |= {"2-1:1.0/bInterfaceClass": "ef", "2-1:1.0/bInterfaceSubClass": "05"}
    mouse = {"speed": 1.5, "1-1:1.0/bInterfaceClass": "03", "1-1:1.0/bInterfaceSubClass": "01"}
    files = {
        f"bus/usb/devices/{port}/{name}": text
        for port, one in (("2-1", camera), ("1-1", mouse))
        for name, text in one.items()
    }
    for name, text in (files | {"module/usbcore/parameters/usbfs_memory_mb": limit}).items():
        (tmp_path / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sys" / name).write_text(f"{text}\n")
    # Root may open anything, so a mode cannot stand in for this.
    monkeypatch.setattr(os, "access", lambda path, _: is_allowed and path == tmp_path / "dev/bus/usb/002/005")
    troubles = usb_troubles(tmp_path)
    assert len(troubles) == len(causes)
    assert all(cause in trouble for cause, trouble in zip(causes, troubles, strict=True))
