"""What makers call each feature and each choice. A camera is probed for them, and never known by its model.

One text holds one feature's names, in the order in which they are tried: "ExposureTime ExposureTimeAbs".
"""

from dataclasses import dataclass

# A switch may be an enumeration, and so may Hikrobot's binning.
OFF_WORDS = "Off", "Disabled", "Disable", "False", "None", "Normal", "BinOff", "FreeRunning"
ON_WORDS = "On", "Enabled", "Enable", "True", "Active"
ONE_WORDS = "{name}1", "X1", "One", *OFF_WORDS

# ---- What is switched off ----


@dataclass(frozen=True)
class Neutral:
    """Features with the value at which they do nothing, for each entry of their selector."""

    values: dict[str, bool | int | float]
    selector: str = ""
    is_vital: bool = True  # otherwise it may be stuck, as a colour stage is that a raw picture bypasses
    unless_off: str = ""  # a switch that, when off, makes these harmless


def _off(names: str) -> dict[str, bool | int | float]:
    return dict.fromkeys(names.split(), False)


GAMMA_SWITCH = "GammaEnable GammaEnabled"
TRIGGER_DELAYS = "TriggerDelay TriggerDelayAbs LineTriggerDelay FrameTriggerDelay"
TRIGGER_DELAY_SWITCH = "TriggerDelayEnabled"
FRAME_RATE_AUTO = "AcquisitionFrameRateAuto"  # Point Grey locks the rate until it is off

# These decide which formats and windows there are, so they come before the format.
SHAPING = (
    Neutral(_off("SequencerMode SequencerConfigurationMode SequenceEnable ImageCompressionMode")),
    Neutral(_off("ReverseX ReverseY HorizontalFlip CenterX CenterY ChunkModeActive")),
    Neutral(_off("BslMultipleROIRowsEnable BslMultipleROIColumnsEnable StackedZoneImagingEnable")),
    Neutral(_off("MultiRoiEnable MultipleRegionEnable multipleROIMode cyclingPresetMode")),
    Neutral(_off("ROIZoneMode"), "ROIZoneSelector"),
    Neutral({"BinningVertical": 1, "BinningHorizontal": 1, "Binning": 1}, "BinningSelector"),
    Neutral({"DecimationVertical": 1, "DecimationHorizontal": 1}, "DecimationSelector"),
    Neutral({"ScalingHorizontal": 1.0, "ScalingHorizontalAbs": 1.0, "LegacyBinningVertical": False}),
)
PROCESSING = (
    Neutral(_off("ExposureAuto GainAuto BalanceWhiteAuto BlackLevelAuto ContrastAuto autoBrightnessMode")),
    Neutral(_off("TestPattern"), "TestPatternGeneratorSelector"),
    Neutral(_off("TestImageSelector DefectPixelTestMode pgrDefectPixelCorrectionTestMode CrosshairOverlay")),
    Neutral(_off("pgrHDRModeEnabled HDR_Mode HDREnable StreamHoldEnable SyncFreeRunTimerEnable")),
    Neutral(_off(GAMMA_SWITCH), is_vital=False),
    Neutral({"Gamma": 1.0}, unless_off=GAMMA_SWITCH),
    Neutral(_off("LUTEnable lutMode"), "LUTSelector"),
    Neutral(_off("TriggerMode"), "TriggerSelector"),
    Neutral(_off("LineTriggerMode FrameTriggerMode AcquisitionTrigMode")),
    # Counters that are written over the first pixels.
    Neutral(_off("FrameSpecInfo"), "FrameSpecInfoSelector"),
    Neutral(_off("InfoFieldFrameCounterEnable InfoFieldRoiEnable InfoFieldTimeStampEnable")),
    Neutral(
        _off(
            "pgrExposureCompensationAuto SharpnessAuto SharpeningAuto HueAuto SaturationAuto "
            "SharpnessEnable SharpnessEnabled SharpeningEnable SharpnessMode EdgeFilter PgiMode "
            "HueEnable HueEnabled SaturationEnable SaturationEnabled SaturationMode "
            "ColorTransformationEnable ColorTransformationMode ColorAdjustmentEnable CCMEnable "
            "DenoisingEnable NoiseReductionMode MedianFilter DigitalShiftEnable ContrastEnable "
            "ConvolutionMode LightSourceSelector LightSourcePreset BslLightSourcePreset ProcessedRawEnable"
        ),
        is_vital=False,
    ),
    Neutral(
        {"DigitalShift": 0, "BslBrightness": 0.0, "BslContrast": 0.0, "BslHue": 0.0, "BslSaturation": 1.0},
        is_vital=False,
    ),
    Neutral({"AnalogGain": 1, FRAME_RATE_AUTO: False}, is_vital=False),
)

# ---- Exposure, gain and white balance ----

EXPOSURE = "ExposureTime ExposureTimeAbs AcquisitionExpTime"
UNIT_US = {"s": 1e6, "sec": 1e6, "ms": 1e3, "ns": 1e-3}  # the standard's unit is the microsecond
SHUTTER = "SensorShutterMode ShutterMode"
EXPOSURE_STEP = "ExposureTimeIncrement"  # Allied Vision's
GAIN = "Gain GainAbs GainRaw DigitalGain"
WHOLE_GAINS = "All", "AnalogAll", "SensorAll", "SensorAnalog", "System"  # entries of GainSelector
RAW_GAIN_SPAN_DB = 24.0  # what the range of a gain with no unit is taken to cover
BALANCE = "BalanceRatioAbs BalanceRatio"
OLD_BALANCE = "BalanceRatioRaw"  # a factor too, where it is a float and the only one
WHOLE_BALANCE = 1024  # a factor of 1, where BalanceRatio is an integer

# ---- Rates ----


@dataclass(frozen=True)
class Rate:
    key: str
    names: str
    switch: str
    result: str


FRAME_RATE = Rate(
    "frame_rate_hz",
    "AcquisitionFrameRate AcquisitionFrameRateAbs FrameRate",
    "AcquisitionFrameRateEnable AcquisitionFrameRateEnabled AcquisitionFrameRateMode",
    "ResultingFrameRate ResultingFrameRateAbs AcquisitionResultingFrameRate "
    "BslResultingAcquisitionFrameRate CurrentAcquisitionFrameRate AcquisitionFrameRateLimit",
)
LINE_RATE = Rate(
    "line_rate_hz",
    "AcquisitionLineRate AcquisitionLineRateAbs",
    "AcquisitionLineRateEnable AcquisitionLineRateMode",
    "ResultingLineRate ResultingLineRateAbs CurrentAcquisitionLineRate",
)

# ---- Triggers, encoders and outputs ----

FRAME_TRIGGERS = "FrameStart", "FrameBurstStart", "ExposureStart"
OLD_FRAME_TRIGGER = "AcquisitionStart"  # where it is the only one, as on Basler's pilot
TRIGGERED_EXPOSURE = "TimedTriggerControl"  # Adimec's ExposureMode, in place of a TriggerMode

ENCODER_A = "EncoderSourceA rotaryEncoderInputASource"
ENCODER_B = "EncoderSourceB rotaryEncoderInputBSource"
ENCODER_PHASE = "ShaftEncoderModuleLineSelector"  # Basler selects a phase, and then gives its input
ENCODER_PHASE_SOURCE = "ShaftEncoderModuleLineSource"
ENCODER_DIVIDER = "EncoderDivider rotaryEncoderDivider"
ENCODER_MULTIPLIER = "rotaryEncoderMultiplier"
ENCODER_OUTPUT = "EncoderOutputMode rotaryEncoderOutputMode EncoderTriggerMode ShaftEncoderModuleMode"
ENCODER_COUNTING = "EncoderCounterMode ShaftEncoderModuleCounterMode"
ENCODER_ROLL_BACK = "EncoderMaxReverseCounter ShaftEncoderModuleReverseCounterMax"
ENCODER_ROLL_BACK_RESET = "EncoderReverseCounterReset ShaftEncoderModuleReverseCounterReset"
ENCODER_SIGNALS = "EncoderModuleOut", "ShaftEncoderModuleOut"
# With any other mode, a belt that rolls back is seen twice, or no row is triggered at all.
FORWARD_MODES = "PositionUp", "Position", "ForwardOnly"
# Which way is forward depends on the wiring, so a camera that counts down goes on doing so.
BACKWARD_MODES = {
    "DirectionDown": "PositionDown",
    "PositionDown": "PositionDown",
    "BackwardOnly": "BackwardOnly",
}

CONVERTER = "FrequencyConverter"  # the trigger source, where it stands in for an EncoderDivider
CONVERTER_INPUT = "InputSource FrequencyConverterInputSource"
PRE_DIVIDER = "PreDivider FrequencyConverterPreDivider"
MULTIPLIER = "Multiplier FrequencyConverterMultiplier"
POST_DIVIDER = "PostDivider FrequencyConverterPostDivider"

EXPOSING = "ExposureActive", "ExposureStartActive", "Exposing", "Strobe"
STROBE_SWITCH = "StrobeEnable StrobeEnabled"  # Hikrobot's, and Point Grey's
# At 0, the pulse is the exposure itself.
STROBE_TIMES = "StrobeLineDelay StrobeLinePreDelay StrobeLineDuration StrobeDelay StrobeDuration"

# ---- The clock and the cable ----

CLOCK_LATCHES = {
    "TimestampLatch": "TimestampLatchValue Timestamp",
    "GevTimestampControlLatch": "GevTimestampValue",
    "DeviceTimestampLatch": "DeviceTimestamp",
}
PACKET_SIZE = "GevSCPSPacketSize DeviceStreamChannelPacketSize"
PACKET_DELAY = "GevSCPD"
