"""Every refusal names a cure, and doing what it says ends the refusal."""

import re

import pytest

from pillgate.core.errors import BadInput
from tests.gentl import makers
from tests.gentl.makers import AREA, ENCODED, FIXED, NEVER, STROBED, TRIGGERED, as_it_is, planned

NO_ENCODER = {"encoder_a": None, "encoder_b": None}


def no_strobe_switch(camera):
    camera.remove("StrobeEnable")


def inputs_only(camera):
    camera.remove("LineMode")
    camera.formula("IntSwissKnife", "IsOutput", "A = 2", "LineSelectorRegister")
    modes = '<EnumEntry Name="Input"><Value>0</Value></EnumEntry><EnumEntry Name="Output">'
    modes += "<pIsImplemented>IsOutput</pIsImplemented><Value>1</Value></EnumEntry>"
    camera.add("Enumeration", "LineMode", modes + camera.register("LineMode", 0, **makers.PER_LINE))


def unavailable_rate_switch(camera):
    camera.remove("AcquisitionFrameRateEnable")
    camera.switch("AcquisitionFrameRateEnable", head=NEVER)


def fixed_rate(camera):
    makers.no_frame_rate(camera)
    camera.real("AcquisitionFrameRate", 25, 1, 100, "Hz", FIXED)


def locked_balance(camera):
    camera.add("Float", "BalanceRatioAbs", f"{FIXED}<Value>1</Value>")


def rate_that_moves_the_exposure(camera):
    camera.nodes = [
        node.replace("<pValue>AcquisitionFrameRateRegister", "<pValue>ExposureTimeRegister")
        for node in camera.nodes
    ]


def unknown_encoder_modes(camera):
    camera.remove("rotaryEncoderOutputMode")
    camera.choice("EncoderOutputMode", ["Both", "Ahead"])


def no_encoder(camera):
    camera.remove(*makers.DALSA_ENCODER)


def no_trigger(camera):
    camera.remove("TriggerSelector", "TriggerMode", "TriggerSource", "TriggerActivation")


def no_exposure(camera):
    camera.remove("ExposureTime")


def stuck_test_image(camera):
    camera.choice("TestImageSelector", ["Off", "Ramp"], "Ramp", FIXED)


CASES = [
    (
        no_strobe_switch,
        STROBED,
        "has no StrobeEnable or StrobeEnabled .* Remove that key",
        {"strobe_line": None},
    ),
    (inputs_only, STROBED, "Line1 only as an input.* are Line0, Line2", {"strobe_line": "Line2"}),
    (
        unavailable_rate_switch,
        AREA,
        "put the one that unlocks it in camera.first_features",
        {"first_features": [("TestIgnored", "1")]},
    ),
    (fixed_rate, AREA, "Lower that to 25,", {"frame_rate_hz": 25}),
    (makers.daheng, AREA | {"frame_rate_hz": 90}, "Lower that to 75,", {"frame_rate_hz": 75}),
    (
        makers.daheng,
        AREA | {"features": [("AcquisitionFrameRateMode", "Off")]},
        "ignores camera.frame_rate_hz .* Remove that from camera.features",
        {"features": None},
    ),
    (makers.gige, AREA, "camera.frame_rate_hz to at least 1 and at most 40\\.", {"frame_rate_hz": 40}),
    (
        makers.gige,
        AREA | {"packet_size": 8192, "packet_delay": 4000},
        "at least 19.6 ms to send a frame.* paste its two lines",
        {"max_delay_ms": 22},
    ),
    (
        as_it_is,
        AREA | {"packet_size": 8192},
        "has no GevSCPSPacketSize .* Remove that key",
        {"packet_size": None},
    ),
    (
        makers.gige,
        AREA | {"packet_size": 8192, "features": [("GevSCPSPacketSize", "20000")]},
        "accepts 220 to 9156 in steps of 4. Correct camera.features",
        {"features": [("GevSCPSPacketSize", "9000")]},
    ),
    (makers.gain_as_a_factor, AREA | {"gain_db": 20}, "at least 0 and at most 18.06\\.", {"gain_db": 18.06}),
    (makers.raw_gain, AREA | {"gain_db": 30}, "nominal 24 dB. Lower camera.gain_db", {"gain_db": 24}),
    (makers.no_gain, AREA | {"gain_db": 3}, "Set that to 0", {"gain_db": 0}),
    (makers.exposure_in_seconds, AREA | {"exposure_us": 5}, "to at least 10 and", {"exposure_us": 10}),
    (
        no_exposure,
        AREA | {"exposure_us": 50},
        "has no ExposureTime .* Remove that key",
        {"exposure_us": None},
    ),
    (rate_that_moves_the_exposure, AREA, "changed ExposureTime from 40.0 to 50.0", {"exposure_us": 50}),
    (locked_balance, AREA | {"balance_red": 1.04}, "Set camera.balance_red to 1\\.", {"balance_red": 1}),
    (
        makers.no_green,
        AREA | {"balance_red": 9, "balance_green": 2},
        "Set camera.balance_red to at least 0.5 and at most 8\\.",
        {"balance_red": 8},
    ),
    (makers.no_balance, AREA | {"balance_blue": 2}, "Remove the camera.balance_", {"balance_blue": None}),
    (as_it_is, AREA | {"pixel_format": "Mono12"}, "set it to one of Mono8, Bayer", {"pixel_format": "Mono8"}),
    (as_it_is, AREA | {"offset_x": 90}, "Lower camera.offset_x", {"offset_x": 8}),
    (
        unknown_encoder_modes,
        ENCODED,
        "forward travel only.* in camera.features",
        {"features": [("EncoderOutputMode", "Ahead")]},
    ),
    (no_encoder, ENCODED, "Remove the camera.encoder_", NO_ENCODER),
    (as_it_is, ENCODED | {"trigger_source": "Line0"}, "bypass .* remove the camera.encoder_", NO_ENCODER),
    (
        makers.hikrobot_encoder,
        ENCODED | {"encoder_divider": 131},
        "Set camera.encoder_divider to 132",
        {"encoder_divider": 132},
    ),
    (as_it_is, AREA | {"trigger_edge": "falling"}, "does nothing without", {"trigger_source": "Line0"}),
    (no_trigger, TRIGGERED, "run free, with `camera.scan: area`", AREA | {"trigger_source": None}),
    (
        as_it_is,
        AREA | {"scan": "line", "height": 16, "frame_rate_hz": None, "line_rate_hz": 5000},
        "area sensor.* Give camera.frame_rate_hz, and remove the keys for a line rate",
        {"thin_window": True, "frame_rate_hz": 50, "line_rate_hz": None},
    ),
    (
        stuck_test_image,
        AREA,
        "keeps TestImageSelector at Ramp.* add `- TestImageSelector: Ramp` to camera.features",
        {"features": [("TestImageSelector", "Ramp")]},
    ),
    (
        as_it_is,
        AREA | {"first_features": [("ExposureTime", "70")], "features": [("ExposureAuto", "Off")]},
        "ExposureTime set again .* Move it to camera.features",
        {"first_features": None, "features": [("ExposureTime", "70")]},
    ),
]


@pytest.mark.parametrize(
    ("alter", "keys", "message", "cure"), CASES, ids=lambda value: getattr(value, "__name__", "")
)
def test_a_refusal_is_cured_by_what_it_says(alter, keys, message, cure):
    with pytest.raises(BadInput, match=message):
        planned(keys, alter)
    assert planned(keys | cure, alter).writes


def test_an_exposure_that_comes_back_far_off_is_cured_by_the_value_that_came_back():
    def in_rows(us):
        return 35 * round(us / 35)

    with pytest.raises(BadInput, match=re.escape("It took 35.0 instead. Set camera.exposure_us to 35.")):
        planned(AREA | {"exposure_us": 50}, ExposureTime=in_rows)
    assert planned(AREA | {"exposure_us": 35}, ExposureTime=in_rows).nodes.get("ExposureTime") == 35
