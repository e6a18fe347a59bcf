"""What times the camera's pictures: its trigger, encoder, strobe and clock."""

import math
import re

from pillgate.acquisition.drivers.gentl import dialects
from pillgate.acquisition.drivers.gentl.nodes import Nodes, NumberRange, may_be_writable
from pillgate.acquisition.drivers.gentl.plan import CameraPlan
from pillgate.config.camera import CameraSettings
from pillgate.core.clock import Ticks
from pillgate.core.errors import BadInput

TRIGGER = "camera.trigger_source"
DIVIDER = "camera.encoder_divider"
STROBE = "camera.strobe_line"


def set_trigger(plan: CameraPlan, settings: CameraSettings) -> None:
    if not settings.trigger_source:
        # A source that is given as none has been switched off on purpose, as `calibrate` does.
        if settings.trigger_edge == "falling" and "trigger_source" not in settings.model_fields_set:
            raise BadInput("camera.trigger_edge does nothing without camera.trigger_source. Set that too.")
        _clear_delays(plan, is_vital=False)
        return
    nodes = plan.nodes
    source = dialects.CONVERTER if _needs_converter(nodes, settings) else settings.trigger_source
    # Some of Hikrobot's have features for each kind of trigger, in place of a selector.
    prefix = "Line" if settings.is_line_sensor else "Frame"
    if nodes.find(f"{prefix}TriggerMode") is None:
        prefix = ""
        _select_trigger(plan, settings)
    plan.offer("AcquisitionBurstFrameCount", 1, TRIGGER)
    # Some makers take the source only while the trigger is off, and others only while it is on.
    plan.attempt(f"{prefix}TriggerSource", source, TRIGGER)
    if not nodes.has(f"{prefix}TriggerMode") and dialects.TRIGGERED_EXPOSURE in nodes.choices("ExposureMode"):
        plan.put("ExposureMode", dialects.TRIGGERED_EXPOSURE, TRIGGER)
    else:
        plan.put(f"{prefix}TriggerMode", True, TRIGGER)
    if not (plan.holds(f"{prefix}TriggerSource") and nodes.get(f"{prefix}TriggerSource") == source):
        plan.put(f"{prefix}TriggerSource", source, TRIGGER)
    _clear_delays(plan, is_vital=True)
    apply = plan.offer if settings.trigger_edge == "rising" else plan.put
    apply(f"{prefix}TriggerActivation", f"{settings.trigger_edge.title()}Edge", "camera.trigger_edge")


def _select_trigger(plan: CameraPlan, settings: CameraSettings) -> None:
    triggers = plan.nodes.choices("TriggerSelector")
    if not triggers:  # it has one trigger, or none
        return
    if settings.is_line_sensor:
        wanted: tuple[str, ...] = ("LineStart",)
    else:
        wanted = triggers if triggers == (dialects.OLD_FRAME_TRIGGER,) else dialects.FRAME_TRIGGERS
    if not set(wanted) & set(triggers):
        kind = "rows" if settings.is_line_sensor else "frames"
        raise plan.refusal(
            f"cannot trigger single {kind}, for {TRIGGER}: its TriggerSelector has only "
            f"{', '.join(triggers)}. Use another camera, or a `camera.scan` that needs no trigger."
        )
    plan.choose("TriggerSelector", wanted, TRIGGER)


def _clear_delays(plan: CameraPlan, *, is_vital: bool) -> None:
    """Some cameras have a least delay, of some microseconds."""
    nodes = plan.nodes
    plan.attempt(dialects.TRIGGER_DELAY_SWITCH, False)
    is_vital = is_vital and nodes.get(dialects.TRIGGER_DELAY_SWITCH) is not False
    for name in dialects.TRIGGER_DELAYS.split():
        if (node := nodes.find(name)) is not None:
            plan.neutralise(name, max(0, NumberRange.of(node).low), is_vital=is_vital)


def _needs_converter(nodes: Nodes, settings: CameraSettings) -> bool:
    if not settings.encoder_a or not nodes.has(dialects.PRE_DIVIDER):
        return False
    is_divided = settings.encoder_divider > 1 and not nodes.has(dialects.ENCODER_DIVIDER)
    return is_divided or settings.trigger_source == dialects.CONVERTER


def set_encoder(plan: CameraPlan, settings: CameraSettings) -> None:
    if not settings.encoder_a:
        return
    nodes = plan.nodes
    if re.fullmatch(r"Line\d+|Software", settings.trigger_source or "", re.IGNORECASE):
        raise BadInput(
            f"Rows that {settings.trigger_source} triggers bypass the camera's encoder. "
            "Set camera.trigger_source to the encoder's output, or remove the camera.encoder_* keys."
        )
    if encoders := nodes.choices("EncoderSelector"):
        encoder = settings.trigger_source if settings.trigger_source in encoders else encoders[0]
        plan.put("EncoderSelector", encoder, "camera.encoder_a")
    for phase, names, line in (
        ("A", dialects.ENCODER_A, settings.encoder_a),
        ("B", dialects.ENCODER_B, settings.encoder_b),
    ):
        key = f"camera.encoder_{phase.lower()}"
        if line and nodes.has(dialects.ENCODER_PHASE):
            plan.put(dialects.ENCODER_PHASE, f"Phase{phase}", key)
            plan.put(dialects.ENCODER_PHASE_SOURCE, line, key)
        elif line:
            plan.put(names, line, key)
    if settings.encoder_b:
        _set_direction(plan, settings)
    _set_divider(plan, settings)


def _set_direction(plan: CameraPlan, settings: CameraSettings) -> None:
    """Phase B is there so that only forward travel triggers rows. `features` may see to that instead."""
    nodes, key = plan.nodes, "camera.encoder_b"
    backward = dialects.BACKWARD_MODES.get(nodes.get(dialects.ENCODER_OUTPUT) or "")
    modes = [backward] if backward else dialects.FORWARD_MODES
    if not set(modes) & set(nodes.choices(dialects.ENCODER_OUTPUT)):
        if any(re.search("encoder.*(mode|direction)", name.lower()) for name in plan.by_hand):
            return
        raise plan.refusal(
            f"has no mode that pillgate knows to trigger rows on forward travel only, for {key}. "
            "Set its encoder's mode in camera.features: see `pillgate camera info`."
        )
    plan.choose(dialects.ENCODER_OUTPUT, modes, key)
    if "FollowDirection" in nodes.choices(dialects.ENCODER_COUNTING):
        plan.put(dialects.ENCODER_COUNTING, "FollowDirection", key)
    # It holds rows back until the belt has made up what it rolled back, but only as far as it counts.
    if (node := nodes.find(dialects.ENCODER_ROLL_BACK)) is not None:
        if math.isfinite(most := NumberRange.of(node).high):
            plan.put(dialects.ENCODER_ROLL_BACK, float(most), key)
        else:
            plan.defer(node, "maximum", key)
        plan.attempt(dialects.ENCODER_ROLL_BACK_RESET, "", key)


def _set_divider(plan: CameraPlan, settings: CameraSettings) -> None:
    nodes, divider = plan.nodes, settings.encoder_divider
    if not _needs_converter(nodes, settings):
        plan.attempt(dialects.ENCODER_MULTIPLIER, 1, DIVIDER)
        apply = plan.put if divider > 1 else plan.offer
        apply(dialects.ENCODER_DIVIDER, divider, DIVIDER)
        return
    pre, post = converter_dividers(nodes, divider)
    if pre * post != divider:
        raise plan.refusal(
            f"cannot divide by {divider} with its frequency converter. Set {DIVIDER} to {pre * post}."
        )
    plan.choose(dialects.CONVERTER_INPUT, dialects.ENCODER_SIGNALS, DIVIDER)
    plan.put(dialects.PRE_DIVIDER, pre, DIVIDER)
    plan.offer(dialects.MULTIPLIER, 1, DIVIDER)
    plan.offer(dialects.POST_DIVIDER, post, DIVIDER)


def converter_dividers(nodes: Nodes, divider: int) -> tuple[int, int]:
    """The two whose product is nearest, with as much as it takes in the first."""
    pre_node, post_node = nodes.find(dialects.PRE_DIVIDER), nodes.find(dialects.POST_DIVIDER)
    most_pre = 1 if pre_node is None else int(min(divider, NumberRange.of(pre_node).high))
    most_post = 1 if post_node is None else int(min(divider, NumberRange.of(post_node).high))
    pairs = ((pre, min(round(divider / pre), most_post)) for pre in range(most_pre, 0, -1))
    return min(pairs, key=lambda pair: abs(pair[0] * pair[1] - divider))


def set_strobe(plan: CameraPlan, settings: CameraSettings) -> None:
    if not (line := settings.strobe_line):
        return
    nodes = plan.nodes
    if nodes.has("SyncOutSelector"):  # Allied Vision's GigE cameras number their outputs apart from inputs
        plan.put("SyncOutSelector", re.sub(r"^Line(?=\d)", "SyncOut", line), STROBE)
        plan.choose("SyncOutSource", dialects.EXPOSING, STROBE)
    elif nodes.has("FlashStrobeMode") and not nodes.has("LineSelector"):
        plan.note(f"The camera has one strobe output, so {STROBE} only switches it on.")
        plan.put("FlashStrobeMode", "Automatic", STROBE)
    else:
        _set_output(plan, line)


def _set_output(plan: CameraPlan, line: str) -> None:
    nodes = plan.nodes
    plan.put("LineSelector", line, STROBE)
    if modes := nodes.choices("LineMode"):
        if not {"Strobe", "Output"} & set(modes) or _is_fixed_input(nodes):
            others = ", ".join(one for one in nodes.choices("LineSelector") if one.lower() != line.lower())
            cure = f"Name an output: its other lines are {others}." if others else "Remove that key."
            raise plan.refusal(f"has {line} only as an input, for {STROBE}. {cure}")
        plan.choose("LineMode", ["Strobe", "Output"], STROBE)
    sources = nodes.choices("LineSource")
    if sources and not set(dialects.EXPOSING) & set(sources):
        raise plan.refusal(
            f"cannot put its exposure on {line}, for {STROBE}, but only {', '.join(sources)}. "
            "Name another line, or remove that key and set the output up in camera.features."
        )
    plan.choose("LineSource", dialects.EXPOSING, STROBE)
    for name in dialects.STROBE_TIMES.split():
        plan.neutralise(name, 0, is_vital=False)
    # A line in the Strobe mode stays dark until its switch is on. A plain output needs none.
    apply = plan.put if nodes.get("LineMode") == "Strobe" else plan.offer
    apply(dialects.STROBE_SWITCH, True, STROBE)


def _is_fixed_input(nodes: Nodes) -> bool:
    return not may_be_writable(nodes.find("LineMode")) and nodes.get("LineMode") == "Input"


def read_clock(nodes: Nodes) -> Ticks | None:
    for command, value in dialects.CLOCK_LATCHES.items():
        if (latch := nodes.find(command)) is not None and nodes.has(value):
            latch.execute()
            ticks: Ticks | None = nodes.get(value)
            return ticks
    return None
