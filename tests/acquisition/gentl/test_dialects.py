"""Each maker's dialect, on a camera that starts as a viewer might have left it."""

import pytest

from pillgate.acquisition.drivers.gentl.configuring import configure
from pillgate.acquisition.drivers.gentl.signals import read_clock
from pillgate.acquisition.drivers.gentl.transport import gige_troubles
from tests.gentl import makers
from tests.gentl.makers import AREA, ENCODED, FIXED, STROBED, TRIGGERED, planned, under


def values(plan, *names):
    return [plan.nodes.get(name) for name in names]


@pytest.mark.parametrize(
    ("maker", "gain_db", "name", "value"),
    [
        (makers.raw_gain, 0, "GainRaw", 136),
        (makers.raw_gain, 12, "GainRaw", 339),
        (makers.gain_in_whole_decibels, 6.2, "GainRaw", 6),
        (makers.gain_as_a_factor, 0, "Gain", 1),
        (makers.gain_as_a_factor, 6.0206, "Gain", 2),
    ],
)
def test_gain_is_given_in_the_cameras_own_unit(maker, gain_db, name, value):
    plan = planned(AREA | {"gain_db": gain_db}, maker)
    assert plan.nodes.get(name) == pytest.approx(value)
    assert any("nominal" in note for note in plan.notes) == (maker is makers.raw_gain)


def test_with_no_green_the_colour_is_kept():
    keys = AREA | {"balance_red": 1.8, "balance_green": 1.2, "balance_blue": 3}
    nodes = planned(keys, makers.no_green).nodes
    factors = [under(nodes, "BalanceRatioSelector", colour, "BalanceRatio") for colour in ("Red", "Blue")]
    assert factors == pytest.approx([1.5, 2.5])


def test_a_balance_may_be_a_gain_for_each_colour():
    nodes = planned(AREA | {"balance_red": 1.5, "gain_db": 6.0206}, makers.gain_for_each_colour).nodes
    gains = [under(nodes, "GainSelector", entry, "Gain") for entry in ("All", "Red", "Green", "Blue")]
    assert gains == pytest.approx([2, 1.5, 1, 1])


def test_an_exposure_may_be_rounded_to_a_step_that_is_not_declared():
    plan = planned(AREA | {"exposure_us": 20.5}, makers.whole_microseconds)
    [write] = (one for one in plan.writes if one.feature == "ExposureTimeAbs")
    assert (write.value, write.read_back) == (20.5, 21)


def test_an_exposure_in_seconds_is_converted():
    plan = planned(AREA | {"exposure_us": 50}, makers.exposure_in_seconds)
    assert plan.nodes.get("ExposureTime") == pytest.approx(50e-6)


def test_a_basler_that_was_left_scaling_or_binning_in_its_old_way_is_set_back():
    def left_on(camera):
        camera.real("ScalingHorizontalAbs", 0.5, 0.125, 1)
        camera.choice("LegacyBinningVertical", ["Off", "Two_Rows"], "Two_Rows")

    assert values(planned(AREA, left_on), "ScalingHorizontalAbs", "LegacyBinningVertical") == [1, "Off"]


def test_a_rolling_shutter_is_told_of_until_the_advice_is_followed():
    def notes(modes, **keys):
        plan = planned(AREA | keys, lambda camera: camera.choice("ShutterMode", modes, "Rolling"))
        return " ".join(note for note in plan.notes if "ShutterMode" in note)

    assert "Use a camera with a global shutter" in notes(["Rolling", "GlobalResetRelease"])
    assert "Add `- ShutterMode: Global` to camera.first_features" in notes(["Rolling", "Global"])
    assert not notes(["Rolling", "Global"], first_features=[("ShutterMode", "Global")])


def test_all_that_would_change_the_picture_or_its_timing_is_switched_off():
    def left_on(camera):
        camera.choice("TestImageSelector", ["Off", "Testimage1"], "Testimage1")
        camera.choice("TestPatternGeneratorSelector", ["Sensor", "PipelineStart"])
        camera.choice(
            "TestPattern", ["Off", "Ramp"], "Ramp", selector="TestPatternGeneratorSelector", copies=2
        )
        camera.real("TriggerDelayAbs", 3000, 9, 1e6, "us")
        camera.real("Gamma", 0.45, 0.1, 4)
        camera.whole("BinningVertical", 2, 1, 4)
        camera.choice("SequencerMode", ["Off", "On"], "On")
        camera.switch("SharpeningEnable", 1)

    plan = planned(TRIGGERED, left_on)
    names = "TestImageSelector TriggerDelayAbs Gamma BinningVertical SequencerMode SharpeningEnable GainAuto"
    assert values(plan, *names.split()) == ["Off", 9, 1, 1, "Off", False, "Off"]
    for generator in ("Sensor", "PipelineStart"):
        assert under(plan.nodes, "TestPatternGeneratorSelector", generator, "TestPattern") == "Off"


def test_a_gamma_that_is_stuck_behind_its_switch_is_no_reason_to_refuse():
    def stuck(camera):
        camera.switch("GammaEnable", 1)
        camera.real("Gamma", 0.8, 0.1, 4, head=FIXED)

    plan = planned(AREA, stuck)
    assert plan.nodes.get("GammaEnable") is False
    assert plan.notes == ["Gamma could not be switched off, and is 0.8."]


def test_point_greys_rate_is_unlocked_first():
    names = "AcquisitionFrameRate", "AcquisitionFrameRateEnabled", "GammaEnabled", "StrobeEnabled"
    assert values(planned(STROBED, makers.point_grey), *names) == [50, True, False, True]


def test_dahengs_rate_mode_and_strobe():
    names = "CurrentAcquisitionFrameRate", "LineSelector", "LineMode", "LineSource"
    assert values(planned(STROBED, makers.daheng), *names) == [50, "Line1", "Output", "Strobe"]


def test_a_rate_mode_that_is_no_switch_is_left_alone():
    def with_modes(camera):
        camera.remove("AcquisitionFrameRateEnable")
        camera.choice("AcquisitionFrameRateMode", ["Basic", "Scheduled"])

    assert values(planned(AREA, with_modes), "AcquisitionFrameRate", "AcquisitionFrameRateMode") == [
        50,
        "Basic",
    ]


@pytest.mark.parametrize("line", ["Line1", "SyncOut1"])
def test_allied_visions_outputs(line):
    plan = planned(AREA | {"strobe_line": line}, makers.sync_outputs)
    assert values(plan, "SyncOutSelector", "SyncOutSource") == ["SyncOut1", "Exposing"]


@pytest.mark.parametrize(("divider", "pre", "post"), [(3, 3, 1), (300, 100, 3)])
def test_hikrobots_frequency_converter_divides_forward_travel(divider, pre, post):
    plan = planned(ENCODED | {"encoder_divider": divider}, makers.hikrobot_encoder)
    names = "TriggerSource InputSource PreDivider Multiplier PostDivider"
    assert values(plan, *names.split()) == ["FrequencyConverter", "EncoderModuleOut", pre, 1, post]
    names = "EncoderSourceB EncoderOutputMode EncoderCounterMode EncoderMaxReverseCounter"
    assert values(plan, *names.split()) == ["Line2", "ForwardOnly", "FollowDirection", 32767]


def test_hikrobots_line_trigger_and_its_binning():
    plan = planned(ENCODED, makers.hikrobot_encoder, makers.hikrobot_line_trigger)
    names = "LineTriggerMode", "LineTriggerSource", "FrameTriggerMode", "BinningHorizontal"
    assert values(plan, *names) == [True, "EncoderModuleOut", False, "BinningHorizontal1"]


def test_baslers_shaft_encoder():
    keys = ENCODED | {"trigger_source": "ShaftEncoderModuleOut", "encoder_divider": 5}
    plan = planned(keys, makers.basler_encoder)
    names = "TriggerSource FrequencyConverterInputSource FrequencyConverterPreDivider ShaftEncoderModuleMode"
    assert values(plan, *names.split()) == ["FrequencyConverter", "ShaftEncoderModuleOut", 5, "ForwardOnly"]
    sources = [
        under(plan.nodes, "ShaftEncoderModuleLineSelector", phase, "ShaftEncoderModuleLineSource")
        for phase in ("PhaseA", "PhaseB")
    ]
    assert sources == ["Line1", "Line2"]


@pytest.mark.parametrize(("keys", "mode"), [(AREA, "Off"), (TRIGGERED, "On")])
def test_a_camera_with_no_trigger_selector(keys, mode):
    assert planned(keys, makers.no_trigger_selector).nodes.get("TriggerMode") == mode


def test_a_camera_with_no_rate_to_set_runs_at_its_own():
    [note] = planned(AREA, makers.no_frame_rate).notes
    assert "sets its own rate" in note


@pytest.mark.parametrize(
    ("command", "value"),
    [
        ("DeviceTimestampLatch", "DeviceTimestamp"),
        ("TimestampLatch", "Timestamp"),
        ("TimestampLatch", "TimestampLatchValue"),
        ("GevTimestampControlLatch", "GevTimestampValue"),
    ],
)
def test_the_clock_is_latched_under_each_name(command, value):
    def latching(camera):
        camera.remove("DeviceTimestampLatch", "DeviceTimestamp")
        camera.whole(value)
        camera.add("Command", command, f"<pValue>{value}Register</pValue><CommandValue>77</CommandValue>")

    assert read_clock(makers.switched_on(makers.described(latching))) == 77


def test_a_sensor_of_an_odd_size_is_used_as_far_as_whole_cells_go():
    def single_columns(camera):
        camera.remove("Width")
        camera.whole("Width", 659, 1, 659)

    nodes = makers.switched_on(makers.described(single_columns, sensor=(659, 32)))
    configure(nodes, makers.settings_of(AREA))
    assert nodes.get("Width") == 656


def test_first_features_come_before_the_window_and_are_not_switched_off():
    def binning(camera):
        camera.whole("BinningHorizontal", 1, 1, 4)

    plan = planned(AREA | {"first_features": [("BinningHorizontal", "2")]}, binning)
    order = [write.feature for write in plan.writes]
    assert order.index("BinningHorizontal") < order.index("PixelFormat") < order.index("Width")
    assert plan.nodes.get("BinningHorizontal") == 2


@pytest.mark.parametrize(
    "keys",
    [
        {"packet_size": 8195, "packet_delay": 400},
        {"features": [("GevSCPSPacketSize", "8192"), ("GevSCPD", "400")]},
    ],
)
def test_packets_are_set_before_the_rate_that_needs_them(keys):
    plan = planned(AREA | keys, makers.gige)
    assert values(plan, "GevSCPSPacketSize", "GevSCPD", "AcquisitionFrameRate") == [8192, 400, 50]
    assert not plan.notes


@pytest.mark.parametrize(
    ("most_bytes", "mtu", "causes"),
    [(212_992, 9000, ["rmem_max is 212992"]), (2**25, 1500, ["packet_size to 1500"]), (2**25, 9000, [])],
)
def test_what_this_pc_lacks_for_gige_is_named(most_bytes, mtu, causes, tmp_path):
    files = {
        "proc/sys/net/core/rmem_max": most_bytes,
        "sys/class/net/lo/mtu": 65_536,
        "sys/class/net/eth1/mtu": mtu,
    }
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"{value}\n")
    troubles = gige_troubles(8192, tmp_path)
    assert all(cause in trouble for cause, trouble in zip(causes, troubles, strict=True))
