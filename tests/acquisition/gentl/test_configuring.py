import re
from contextlib import closing
from pathlib import Path

import pytest

from pillgate.acquisition.camera import Rounding
from pillgate.acquisition.drivers.gentl.configuring import configure
from pillgate.acquisition.drivers.gentl.discovery import Bus
from pillgate.acquisition.drivers.gentl.nodes import Nodes
from pillgate.config.camera import CameraSettings
from pillgate.config.loader import load_config
from pillgate.core.errors import BadInput
from pillgate.daemon.budget import Effort, cycle_budget
from tests.gentl.producer import SOURCE_VARIABLE, VIKY, describe
from tests.gentl.source import start_source
from tests.kit import STATION, report_of

EXAMPLES = Path(__file__).parents[3] / "pillgate/examples"
AREA = {"scan": "area", "frame_rate_hz": 50, "mm_per_px": 0.06, "max_delay_ms": 5}


def configured(producer, settings, *names):
    with closing(Bus(producer)) as bus:
        nodes = Nodes(bus.open(None)[1].remote_device.node_map, "it")
        configure(nodes, settings)
        return [nodes.get(name) for name in names]


def test_exposure_gain_and_an_integer_balance_reach_the_sensor(open_camera, source):
    open_camera({"exposure_us": 55.5, "gain_db": 3, "balance_red": 1.5, "balance_blue": 2.25})
    assert source.header()["applied"].tolist() == [55.5, 3, 1.5, 1, 2.25]


def test_whatever_a_viewer_left_on_is_switched_off(producer, source):
    names = (
        "ExposureAuto",
        "GainAuto",
        "BalanceWhiteAuto",
        "TriggerMode",
        "ReverseY",
        "OffsetX",
        "AcquisitionMode",
    )
    assert configured(producer, CameraSettings(**AREA), *names) == [*["Off"] * 4, False, 0, "Continuous"]


def test_the_trigger_and_the_strobe_are_found_under_the_makers_names(producer, source):
    settings = {
        "scan": "triggered",
        "trigger_source": "Line2",
        "trigger_edge": "falling",
        "strobe_line": "Line1",
    }
    names = (
        "TriggerSelector",
        "TriggerMode",
        "TriggerSource",
        "TriggerActivation",
        "LineMode",
        "LineSource",
        "StrobeEnable",
    )
    assert configured(producer, CameraSettings(**AREA | settings), *names) == [
        *("FrameBurstStart", "On", "Line2", "FallingEdge"),
        *("Strobe", "ExposureStartActive", True),
    ]


def test_a_line_cameras_rate_and_encoder_are_found_under_the_makers_names(line_producer, source):
    settings = CameraSettings(
        mm_per_px=0.06,
        max_delay_ms=5,
        height=16,
        line_rate_hz=16_666.7,
        trigger_source="EncoderModuleOut",
        encoder_a="Line1",
        encoder_b="Line2",
        encoder_divider=3,
    )
    names = (
        "AcquisitionLineRate",
        "AcquisitionLineRateEnable",
        "TriggerSelector",
        "rotaryEncoderInputBSource",
        "rotaryEncoderDivider",
        "rotaryEncoderOutputMode",
    )
    assert configured(line_producer, settings, *names) == [16_667, True, "LineStart", "Line2", 3, "Position"]


def test_raw_features_come_last_in_order_and_as_people_type_them(producer, source):
    features = [
        *(("LineSelector", "Line2"), ("LineMode", "Strobe"), ("LineSelector", "Line0")),
        *(
            ("StrobeEnable", "on"),
            ("Height", "0x10"),
            ("Width", "064"),
            ("Gain", "1e0"),
            ("DeviceTimestampLatch", ""),
        ),
    ]
    names = "LineMode", "StrobeEnable", "Height", "Width", "Gain", "DeviceTimestamp"
    *values, latched = configured(producer, CameraSettings(**AREA, features=features), *names)
    assert values == ["Input", True, 16, 64, 1]
    assert latched > 0


@pytest.mark.parametrize(
    ("settings", "features", "message"),
    [
        ({"width": 44}, {}, "refuses Width = 44, for camera.width. It accepts 32 to 96 in steps of 8."),
        (
            {"width": 64, "offset_x": 40},
            {},
            "OffsetX = 40, for camera.offset_x. It accepts 0 to 32 in steps of 4.",
        ),
        ({"gain_db": 30}, {}, "refuses Gain = 30, for camera.gain_db. It accepts 0 to 17 dB."),
        ({"pixel_format": "Mono12"}, {}, "It accepts YUV422_8, Mono8, BayerRG12Packed, BayerRG8."),
        (
            {"strobe_line": "Line7"},
            {},
            "LineSelector = Line7, for camera.strobe_line. It accepts Line0, Line1, Line2.",
        ),
        ({"frame_rate_hz": 5000}, {}, "ResultingFrameRate is 3875, but camera.frame_rate_hz is 5000"),
        ({"line_rate_hz": 5000}, {}, "has no AcquisitionLineRate or AcquisitionLineRateAbs"),
        ({"scan": "line", "height": 16, "line_rate_hz": 5000}, {}, "has an area sensor"),
        ({}, {"ExposureTme": 5}, "has no ExposureTme to set for camera.features. Did you mean ExposureTime?"),
        ({}, {"Gain": "1,5"}, "refuses Gain = 1,5, for camera.features. It accepts 0 to 17 dB."),
        ({}, {"StrobeEnable": "maybe"}, "It accepts true, false."),
        ({}, {"TestIgnored": 5}, "refuses TestIgnored = 5, for camera.features. It took 0 instead."),
        ({}, {"GainAuto": "Once", "Gain": 5}, "It is fixed at 0.0."),
        (
            {},
            {"ExposureAuto": "Once", "ExposureTime": 50},
            "accepts 15 to 10000000 us, but answers: Requested operation is not allowed",
        ),
    ],
)
def test_a_refusal_names_the_node_and_what_it_accepts(open_camera, settings, features, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        open_camera(settings, **features)
    assert open_camera().read(5)


def test_a_real_camera_is_given_the_plan_that_its_description_gives(producer, source, tmp_path):
    camera = f"producer: {producer}\n  scan: area\n  frame_rate_hz: 50\n  width: 64\n  height: 16"
    camera += "\n  gain_db: 3\n  pixel_format: BayerRG8\n  balance_red: 1.5\n  strobe_line: Line1"
    (tmp_path / "station.yaml").write_text(STATION.replace("kind: shared-memory\n  path: camera", camera))
    (tmp_path / "camera.xml").write_text(describe().xml())
    command = "camera", "plan", "--config", tmp_path / "station.yaml"
    real, described = report_of(*command), report_of(*command, "--description", tmp_path / "camera.xml")
    assert (real["carried_out"], described["carried_out"]) == (True, False)
    assert [(one["feature"], one["value"]) for one in real["writes"]] == [
        (one["feature"], one["value"]) for one in described["writes"]
    ]
    assert all(one["read_back"] == one["value"] and not one["doubt"] for one in real["writes"])
    assert not any(one["read_back"] for one in described["writes"])
    assert source.header()["applied"].tolist() == [40, 3, 1.5, 1, 1]


def test_trial_values_are_written_to_the_camera_and_read_back(open_camera):
    values = open_camera().try_values()
    assert values.nearest("exposure_us", 3, Rounding.DOWN) == 15
    assert values.nearest("gain_db", 30) == 17
    assert values.nearest_balance((1.5, 1, 16)) == (1.5, 1, pytest.approx(16376 / 1024, abs=1e-3))


def test_an_exposure_that_the_camera_cannot_set_is_refused_only_if_it_was_asked_for():
    with closing(Bus(VIKY)) as bus:
        nodes = Nodes(bus.open("2")[1].remote_device.node_map, "it")
        configure(nodes, CameraSettings(**AREA | {"frame_rate_hz": 20}))
        with pytest.raises(BadInput, match="has no ExposureTime or ExposureTimeAbs"):
            configure(nodes, CameraSettings(**AREA, exposure_us=40))


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_each_example_suits_its_camera_and_makes_its_gate(
    example, producer, line_producer, tmp_path, monkeypatch
):
    config = load_config(example).per_camera[-1]  # it has the least time
    source = start_source(tmp_path / "camera", 2448, 2048)
    monkeypatch.setenv(SOURCE_VARIABLE, str(source.path))
    with closing(source):
        camera = config.camera.model_copy(update={"serial": None})
        [height] = configured(line_producer if camera.is_line_sensor else producer, camera, "Height")
    cycle_budget(config, 20 / config.camera.mm_per_px, height, Effort(0.003, 0.012)).check()
