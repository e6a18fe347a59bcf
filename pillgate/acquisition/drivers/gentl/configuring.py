"""Applies a station's settings in the order that GenICam needs, whatever the camera was left with."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from genicam import genapi

from pillgate.acquisition.drivers.gentl.nodes import Nodes, Value
from pillgate.config.camera import CameraSettings
from pillgate.core.errors import BadInput
from pillgate.imaging.pixels import WIRE_FORMATS

OURS = "pillgate's own needs"
WHOLE_BALANCE = 1024  # a factor of 1, where BalanceRatio is an integer
RATE_TOLERANCE = 0.01
FRAME_TRIGGERS = "FrameStart", "FrameBurstStart"
FRAME_RATE = "AcquisitionFrameRate AcquisitionFrameRateAbs"
FRAME_RATE_ENABLE = "AcquisitionFrameRateEnable AcquisitionFrameRateEnabled"
LINE_RATE = "AcquisitionLineRate AcquisitionLineRateAbs"
EXPOSURE = "ExposureTime ExposureTimeAbs"
GAIN = "Gain GainAbs"
STROBE_ENABLE = "StrobeEnable StrobeEnabled"  # Hikrobot's, and Point Grey's
INTERDEPENDENT = f"PixelFormat Width Height OffsetX OffsetY {EXPOSURE} {GAIN} {FRAME_RATE} {LINE_RATE}"
NEUTRAL: dict[str, Value] = {
    "GammaEnable": False,
    "Gamma": 1.0,
    "LUTEnable": False,
    "TestPattern": "Off",
    **{f"{kind}{axis}": 1 for kind in ("Binning", "Decimation") for axis in ("Horizontal", "Vertical")},
}
# With any other mode, a belt that rolls back is seen twice, or no row is triggered at all.
FORWARD_ONLY = {
    "Off": ["PositionUp"],
    "Motion": ["PositionUp", "Position"],
    "DirectionUp": ["PositionUp"],
    "DirectionDown": ["PositionDown"],
}
ENCODER_OUTPUT = "EncoderOutputMode rotaryEncoderOutputMode"


def configure(nodes: Nodes, settings: CameraSettings) -> None:
    _check_sensor(nodes, settings)
    _clear(nodes)
    set_format(nodes, settings.pixel_format)
    _clear(nodes)  # again: the format decides which features there are, and a flip which formats
    _set_window(nodes, settings)
    _set_exposure_and_gain(nodes, settings)
    _set_balance(nodes, settings)
    _set_rate(nodes, settings)
    _set_trigger(nodes, settings)
    _set_encoder(nodes, settings)
    _set_strobe(nodes, settings)
    nodes.check_kept(INTERDEPENDENT)
    for name, value in settings.features:
        nodes.put(name, value, "camera.features")
    _check_direction(nodes, settings)
    _check_rate_mode(nodes, settings)
    _check_rate(nodes, settings)


def unlock(nodes: Nodes) -> None:
    """A process that was killed leaves the camera running, with its window locked."""
    _try(nodes, {"AcquisitionStop": "", "TLParamsLocked": 0})
    nodes.offer("AcquisitionMode", "Continuous", OURS)


def set_format(nodes: Nodes, name: str | None) -> None:
    offered = nodes.choices("PixelFormat")
    usable = [known for known in WIRE_FORMATS if known in offered]
    if not name and not usable:
        raise BadInput(f"The camera sends only {', '.join(offered)}. Use one that sends Mono, Bayer or RGB8.")
    # A colour camera offers Mono8 too, which would throw its colour away.
    name = name or max(usable, key=lambda known: WIRE_FORMATS[known].pixel_format.is_colour)
    nodes.put("PixelFormat", name, "camera.pixel_format")


def _try(nodes: Nodes, values: Mapping[str, Value]) -> None:
    """For features that many cameras lack, lock or type differently."""
    for name, value in values.items():
        with suppress(BadInput):
            nodes.offer(name, value, OURS)


def _check_sensor(nodes: Nodes, settings: CameraSettings) -> None:
    sensor = nodes.get("DeviceScanType")
    if sensor == "Areascan" and settings.is_line_sensor:
        raise BadInput(
            "The camera has an area sensor. Set `camera.thin_window: true`, or `camera.scan: area`."
        )
    if sensor == "Linescan" and not settings.is_line_sensor:
        raise BadInput("The camera has a line sensor. Set `camera.scan: line`, without camera.thin_window.")


def _clear(nodes: Nodes) -> None:
    """Switches off all that would adapt the picture, or narrow the range of a later setting."""
    for auto in ("ExposureAuto", "GainAuto", "BalanceWhiteAuto", "BlackLevelAuto"):
        nodes.offer(auto, "Off", OURS)
    for switch in ("ReverseX", "ReverseY", "ChunkModeActive", FRAME_RATE_ENABLE, "AcquisitionLineRateEnable"):
        nodes.offer(switch, False, OURS)
    _try(nodes, NEUTRAL)
    for trigger in nodes.choices("TriggerSelector"):
        nodes.put("TriggerSelector", trigger, OURS)
        nodes.offer("TriggerMode", "Off", OURS)


def _set_window(nodes: Nodes, settings: CameraSettings) -> None:
    axes = ("Width", "OffsetX", "width", "offset_x"), ("Height", "OffsetY", "height", "offset_y")
    for size_node, offset_node, size_key, offset_key in axes:
        size, offset = getattr(settings, size_key), getattr(settings, offset_key)
        nodes.offer(offset_node, 0, f"camera.{offset_key}")  # an old offset narrows the size's range
        size = size or nodes.need(size_node, f"camera.{size_key}").max - offset
        nodes.put(size_node, size, f"camera.{size_key}")
        if offset:
            nodes.put(offset_node, offset, f"camera.{offset_key}")


def _set_exposure_and_gain(nodes: Nodes, settings: CameraSettings) -> None:
    nodes.offer("ExposureMode", "Timed", "camera.exposure_us")
    if "All" in nodes.choices("GainSelector"):
        nodes.put("GainSelector", "All", "camera.gain_db")
    _setter(nodes, settings, "exposure_us")(EXPOSURE, float(settings.exposure_us), "camera.exposure_us")
    gain = nodes.find(GAIN)
    if gain is None or gain.min != 1 or gain.unit.lower() == "db":
        _setter(nodes, settings, "gain_db")(GAIN, float(settings.gain_db), "camera.gain_db")
    elif settings.gain_db:
        raise BadInput(
            f"The camera {nodes.camera} takes its {gain.node.name} as a factor, not in decibels. "
            f"Remove camera.gain_db, and set {gain.node.name} in camera.features."
        )
    else:
        nodes.put(GAIN, 1.0, "camera.gain_db")


def _setter(nodes: Nodes, settings: CameraSettings, key: str) -> Callable[[str, Value, str], None]:
    """A camera may lack the feature only if the key was left at its default."""
    return nodes.put if key in settings.model_fields_set else nodes.offer


def _set_balance(nodes: Nodes, settings: CameraSettings) -> None:
    for colour, factor in zip(("Red", "Green", "Blue"), settings.controls.balance, strict=True):
        key = f"camera.balance_{colour.lower()}"
        if factor != 1 or colour in nodes.choices("BalanceRatioSelector"):
            nodes.put("BalanceRatioSelector", colour, key)
            ratio = nodes.need("BalanceRatioAbs BalanceRatio", key)
            unit = WHOLE_BALANCE if isinstance(ratio, genapi.IInteger) else 1
            nodes.put(ratio.node.name, float(factor * unit), key)


def _set_rate(nodes: Nodes, settings: CameraSettings) -> None:
    if settings.frame_rate_hz:
        nodes.put_if_present(FRAME_RATE_ENABLE, True, "camera.frame_rate_hz")
        nodes.put(FRAME_RATE, settings.frame_rate_hz, "camera.frame_rate_hz")
    if settings.line_rate_hz:
        nodes.put_if_present("AcquisitionLineRateEnable", True, "camera.line_rate_hz")
        nodes.put(LINE_RATE, settings.line_rate_hz, "camera.line_rate_hz")


def _set_trigger(nodes: Nodes, settings: CameraSettings) -> None:
    if not settings.trigger_source:
        # A source that is given as none has been switched off on purpose, as `calibrate` does.
        if settings.trigger_edge == "falling" and "trigger_source" not in settings.model_fields_set:
            raise BadInput("camera.trigger_edge does nothing without camera.trigger_source. Set that too.")
        return
    key = "camera.trigger_source"
    nodes.choose("TriggerSelector", ["LineStart"] if settings.is_line_sensor else FRAME_TRIGGERS, key)
    nodes.offer("AcquisitionBurstFrameCount", 1, key)
    with suppress(BadInput):  # some makers take the source only while the trigger is off, others while on
        nodes.put("TriggerSource", settings.trigger_source, key)
    nodes.put("TriggerMode", "On", key)
    nodes.put("TriggerSource", settings.trigger_source, key)
    _try(nodes, {"TriggerDelay": 0.0})
    apply = _setter(nodes, settings, "trigger_edge")
    apply("TriggerActivation", f"{settings.trigger_edge.title()}Edge", "camera.trigger_edge")


def _set_encoder(nodes: Nodes, settings: CameraSettings) -> None:
    if not settings.encoder_a:
        return
    if re.fullmatch(r"Line\d+|Software", settings.trigger_source or ""):
        raise BadInput(
            f"Rows that {settings.trigger_source} triggers bypass the camera's encoder. "
            "Set camera.trigger_source to the encoder's output, or remove camera.encoder_a."
        )
    if encoders := nodes.choices("EncoderSelector"):
        encoder = settings.trigger_source if settings.trigger_source in encoders else encoders[0]
        nodes.put("EncoderSelector", encoder, "camera.encoder_a")
    nodes.put("EncoderSourceA rotaryEncoderInputASource", settings.encoder_a, "camera.encoder_a")
    if settings.encoder_b:
        nodes.put("EncoderSourceB rotaryEncoderInputBSource", settings.encoder_b, "camera.encoder_b")
        if modes := FORWARD_ONLY.get(nodes.get(ENCODER_OUTPUT) or ""):
            nodes.choose(ENCODER_OUTPUT, modes, "camera.encoder_b")
    apply = nodes.put if settings.encoder_divider > 1 else nodes.offer
    apply("EncoderDivider rotaryEncoderDivider", settings.encoder_divider, "camera.encoder_divider")


def _set_strobe(nodes: Nodes, settings: CameraSettings) -> None:
    if not settings.strobe_line:
        return
    key = "camera.strobe_line"
    nodes.put("LineSelector", settings.strobe_line, key)
    nodes.choose("LineMode", ["Strobe", "Output"], key)
    nodes.choose("LineSource", ["ExposureActive", "ExposureStartActive"], key)
    # A line in the Strobe mode stays dark until its switch is on. A plain output needs none.
    if nodes.get("LineMode") == "Strobe":
        nodes.put(STROBE_ENABLE, True, key)
    else:
        nodes.offer(STROBE_ENABLE, True, key)


def _check_direction(nodes: Nodes, settings: CameraSettings) -> None:
    """Phase B is there so that only forward travel triggers rows. `features` may see to that instead."""
    is_by_hand = any(re.search("encoder.*(mode|direction)", name.lower()) for name, _ in settings.features)
    if not (settings.encoder_a and settings.encoder_b) or is_by_hand:
        return
    if not any(nodes.get(ENCODER_OUTPUT) in modes for modes in FORWARD_ONLY.values()):
        raise BadInput(
            f"pillgate cannot tell the camera {nodes.camera} to trigger rows on forward travel only, for "
            "camera.encoder_b. Set its encoder's mode in camera.features: see `pillgate camera info`."
        )


def _check_rate_mode(nodes: Nodes, settings: CameraSettings) -> None:
    if settings.frame_rate_hz and nodes.get("AcquisitionFrameRateMode") == "Off":
        raise BadInput(
            f"The camera {nodes.camera} ignores camera.frame_rate_hz while its "
            "AcquisitionFrameRateMode is Off. Switch that on in camera.features."
        )


def _check_rate(nodes: Nodes, settings: CameraSettings) -> None:
    """A camera takes a rate that its window, exposure or cable does not allow, and then runs slower."""
    for names, key in (
        ("ResultingFrameRate ResultingFrameRateAbs AcquisitionResultingFrameRate", "frame_rate_hz"),
        ("ResultingLineRate ResultingLineRateAbs", "line_rate_hz"),
    ):
        wanted, reached = getattr(settings, key), nodes.get(names)
        if wanted and reached and reached < wanted * (1 - RATE_TOLERANCE):
            raise BadInput(
                f"The camera's {names.split()[0]} is {reached:.4g}, but camera.{key} is {wanted:g}. "
                "Lower that, the exposure, the height or the bits of a pixel."
            )
