"""Other makers' cameras, as changes to the test producer's description, and one that runs with no producer.

The names and quirks are those that the makers' own descriptions and samples show. The ranges are ours.
"""

import struct

from genicam import genapi

from pillgate.acquisition.drivers.gentl.configuring import configure
from pillgate.acquisition.drivers.gentl.nodes import Nodes
from pillgate.config.camera import GenTLSettings
from tests.gentl.producer import AUTO, LINES, describe

AREA = {"scan": "area", "frame_rate_hz": 50, "mm_per_px": 0.06, "max_delay_ms": 5}
TRIGGERED = AREA | {"scan": "triggered", "frame_rate_hz": None, "trigger_source": "Line1"}
STROBED = AREA | {"strobe_line": "Line1"}
ENCODED = {
    "mm_per_px": 0.06,
    "max_delay_ms": 5,
    "height": 16,
    "trigger_source": "EncoderModuleOut",
    "encoder_a": "Line1",
    "encoder_b": "Line2",
}
FIXED = "<ImposedAccessMode>RO</ImposedAccessMode>"
NEVER = "<pIsAvailable>TestIgnoredRegister</pIsAvailable>"
DALSA_ENCODER = (
    "rotaryEncoderInputASource",
    "rotaryEncoderInputBSource",
    "rotaryEncoderDivider",
    "rotaryEncoderOutputMode",
)
PER_LINE = {"selector": "LineSelector", "copies": len(LINES)}


class Firmware(genapi.AbstractPort):
    """A camera's registers. `rounding` gives, by feature, what the camera makes of a value."""

    def __init__(self, camera, rounding):
        super().__init__()
        self.values = list(camera.power_up)
        self.rounding = {camera.addresses[name]: function for name, function in rounding.items()}

    def get_access_mode(self):
        return genapi.EAccessMode.RW

    def format_at(self, address):
        return "<d" if isinstance(self.values[address // 8], float) else "<q"

    def read(self, address, length):
        return struct.pack(self.format_at(address), self.values[address // 8])

    def write(self, address, data):
        [value] = struct.unpack(self.format_at(address), bytes(data))
        self.values[address // 8] = type(value)(self.rounding.get(address // 8, lambda same: same)(value))


def described(*alterations, line_scan=False, sensor=(96, 32)):
    camera = describe(line_scan)
    for name, size in zip(("WidthMax", "HeightMax"), sensor, strict=True):
        camera.power_up[camera.addresses[name]] = size
    for alter in alterations:
        alter(camera)
    return camera


def switched_on(camera, **rounding):
    node_map = genapi.NodeMap()
    node_map.load_xml_from_string(camera.xml())
    node_map.connect(Firmware(camera, rounding), "Device")
    return Nodes(node_map, "it")


def settings_of(keys):
    return GenTLSettings(**{key: value for key, value in keys.items() if value is not None})


def planned(keys, *alterations, **rounding):
    camera = described(*alterations, line_scan="encoder_a" in keys)
    return configure(switched_on(camera, **rounding), settings_of(keys))


def under(nodes, selector, entry, name):
    nodes.write(nodes.find(selector), entry)
    return nodes.get(name)


def as_it_is(camera):
    pass


def raw_gain(camera):
    """Basler's ace, scout and pilot."""
    camera.remove("Gain")
    camera.whole("GainRaw", 500, 136, 542)


def gain_in_whole_decibels(camera):
    """Allied Vision's Prosilica, where Gain is a category and only the help gives the unit."""
    camera.remove("Gain")
    camera.whole("GainRaw", 9, 0, 24, head="<Description>In dB.</Description>")
    camera.nodes.append('<Category Name="Gain"><pFeature>GainRaw</pFeature></Category>')


def gain_as_a_factor(camera):
    """DALSA's and Adimec's."""
    camera.remove("Gain")
    camera.real("Gain", 3, 1, 8)


def gain_for_each_colour(camera):
    """Adimec's white balance."""
    camera.remove("Gain", "BalanceRatioSelector", "BalanceRatio")
    camera.choice("GainSelector", ["All", "Red", "Green", "Blue"], "Blue")
    camera.real("Gain", 3, 1, 8, selector="GainSelector", copies=4)


def no_gain(camera):
    camera.remove("Gain")


def whole_microseconds(camera):
    """Basler's and FLIR's."""
    camera.remove("ExposureTime")
    camera.whole("ExposureTimeRaw", 5000, 10, 1_000_000)
    formulas = "<FormulaTo>FROM</FormulaTo><FormulaFrom>TO</FormulaFrom>"
    camera.add("Converter", "ExposureTimeAbs", f"{formulas}<pValue>ExposureTimeRaw</pValue><Unit>us</Unit>")


def exposure_in_seconds(camera):
    camera.remove("ExposureTime")
    camera.real("ExposureTime", 0.1, 1e-5, 100, "s")


def no_green(camera):
    """FLIR's and Allied Vision's."""
    camera.remove("BalanceRatioSelector", "BalanceRatio")
    camera.choice("BalanceRatioSelector", ["Red", "Blue"])
    camera.real("BalanceRatio", 1.7, 0.25, 4, selector="BalanceRatioSelector", copies=2)


def no_balance(camera):
    camera.remove("BalanceRatioSelector", "BalanceRatio")


def sync_outputs(camera):
    """Allied Vision's GigE cameras."""
    camera.remove("LineSelector", "LineMode", "LineSource", "StrobeEnable")
    camera.choice("SyncOutSelector", ["SyncOut1", "SyncOut2"], "SyncOut2")
    camera.choice("SyncOutSource", ["GPO", "Exposing"], selector="SyncOutSelector", copies=2)


def point_grey(camera):
    camera.remove("AcquisitionFrameRateEnable", "AcquisitionFrameRate", "StrobeEnable")
    camera.switch("AcquisitionFrameRateEnabled")
    camera.formula("IntSwissKnife", "IsRateOff", "A = 0", "AcquisitionFrameRateEnabledRegister")
    camera.choice("AcquisitionFrameRateAuto", AUTO, "Continuous", "<pIsLocked>IsRateOff</pIsLocked>")
    locked = "<pIsLocked>AcquisitionFrameRateAutoRegister</pIsLocked>"
    camera.real("AcquisitionFrameRate", 10, 1, 100, "Hz", locked)
    camera.switch("GammaEnabled", 1)
    camera.switch("StrobeEnabled", **PER_LINE)


def daheng(camera):
    camera.remove(
        "AcquisitionFrameRateEnable", "ResultingFrameRate", "LineMode", "LineSource", "StrobeEnable"
    )
    camera.choice("AcquisitionFrameRateMode", ["Off", "On"])
    rate = "((A = 1) &amp;&amp; (B &lt; 75)) ? B : 75"
    modes = "AcquisitionFrameRateModeRegister", "AcquisitionFrameRate"
    camera.formula("SwissKnife", "CurrentAcquisitionFrameRate", rate, *modes)
    camera.choice("LineMode", ["Input", "Output"], **PER_LINE)
    camera.choice("LineSource", ["UserOutput0", "Strobe"], **PER_LINE)


def hikrobot_encoder(camera):
    camera.remove(*DALSA_ENCODER, "TriggerSource")
    camera.choice("TriggerSource", [*LINES, "EncoderModuleOut", "FrequencyConverter"])
    camera.choice("EncoderSelector", ["Encoder0"])
    camera.choice("EncoderSourceA", LINES)
    camera.choice("EncoderSourceB", LINES)
    camera.choice("EncoderOutputMode", ["AnyDirection", "ForwardOnly"])
    camera.choice("EncoderCounterMode", ["IgnoreDirection", "FollowDirection"])
    camera.whole("EncoderMaxReverseCounter", 0, 0, 32767)
    camera.choice("InputSource", [*LINES, "EncoderModuleOut"])
    for name, most in (("PreDivider", 128), ("Multiplier", 32), ("PostDivider", 128)):
        camera.whole(name, 4, 1, most)


def hikrobot_line_trigger(camera):
    camera.remove("TriggerSelector", "TriggerMode", "TriggerSource", "TriggerActivation")
    camera.switch("FrameTriggerMode", 1)
    camera.switch("LineTriggerMode")
    camera.choice("LineTriggerSource", [*LINES, "EncoderModuleOut", "FrequencyConverter"])
    camera.choice("BinningHorizontal", ["BinningHorizontal1", "BinningHorizontal2"], "BinningHorizontal2")


def basler_encoder(camera):
    camera.remove(*DALSA_ENCODER, "TriggerSource")
    camera.choice("TriggerSource", [*LINES, "ShaftEncoderModuleOut", "FrequencyConverter"])
    camera.choice("ShaftEncoderModuleLineSelector", ["PhaseA", "PhaseB"])
    camera.choice("ShaftEncoderModuleLineSource", LINES, selector="ShaftEncoderModuleLineSelector", copies=2)
    camera.choice("ShaftEncoderModuleMode", ["AnyDirection", "ForwardOnly"])
    camera.choice("ShaftEncoderModuleCounterMode", ["IgnoreDirection", "FollowDirection"])
    camera.choice("FrequencyConverterInputSource", [*LINES, "ShaftEncoderModuleOut"])
    for name in ("PreDivider", "Multiplier", "PostDivider"):
        camera.whole(f"FrequencyConverter{name}", 4, 1, 32)


def no_trigger_selector(camera):
    camera.remove("TriggerSelector", "TriggerMode")
    camera.choice("TriggerMode", ["Off", "On"], "On")


def no_frame_rate(camera):
    camera.remove("AcquisitionFrameRateEnable", "AcquisitionFrameRate", "ResultingFrameRate")


def gige(camera):
    """Its frames are 5 MB, and it reaches its top rate only with large packets."""
    camera.remove("AcquisitionFrameRate")
    camera.whole("GevSCPSPacketSize", 1500, 220, 9156, 4)
    camera.whole("GevSCPD", 0, 0, 100_000)
    camera.whole("GevTimestampTickFrequency", 125_000_000)
    camera.whole("PayloadSize", 5_000_000)
    camera.formula("SwissKnife", "MostRate", "A &gt; 8000 ? 60 : 40", "GevSCPSPacketSize")
    value = camera.register("AcquisitionFrameRate", 10, "FloatReg")
    camera.add("Float", "AcquisitionFrameRate", f"{value}<Min>1</Min><pMax>MostRate</pMax>")
