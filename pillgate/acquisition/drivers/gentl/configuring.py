"""Plans a station's settings in the order that GenICam needs, whatever the camera was left with."""

import math
from collections.abc import Iterable

from pillgate.acquisition.drivers.gentl import dialects
from pillgate.acquisition.drivers.gentl.dialects import Neutral, Rate
from pillgate.acquisition.drivers.gentl.levels import set_levels
from pillgate.acquisition.drivers.gentl.nodes import Nodes, NumberRange, is_sure_choice, may_be_writable
from pillgate.acquisition.drivers.gentl.plan import FIRST, LAST, OURS, CameraPlan, Scale
from pillgate.acquisition.drivers.gentl.signals import set_encoder, set_strobe, set_trigger
from pillgate.acquisition.drivers.gentl.transport import check_transfer, set_transport
from pillgate.config.camera import CameraSettings
from pillgate.core.errors import BadInput
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import WIRE_FORMATS

RATE_TOLERANCE = 0.01
RATES = dialects.FRAME_RATE, dialects.LINE_RATE


def configure(nodes: Nodes, settings: CameraSettings) -> CameraPlan:
    plan = CameraPlan(nodes, [name for name, _ in settings.controls.features])
    _unlock(plan)
    for name, value in settings.first_features:
        plan.put(name, value, FIRST)
    plan.offer("AcquisitionMode", "Continuous", OURS)
    _check_sensor(nodes, settings)
    set_early = set_transport(plan, settings)  # early, as the link limits the rate

    # A flip decides which formats there are, and the format which features.
    unfinished = [group for group in dialects.SHAPING if not _try_to_clear(plan, group)]
    _set_format(plan, settings.pixel_format)
    _clear(plan, [*unfinished, *dialects.PROCESSING])
    for rate in RATES:  # an old rate narrows the exposure's range
        plan.attempt(rate.switch, False)

    _set_window(plan, settings)
    set_levels(plan, settings)
    for rate in RATES:
        _set_rate(plan, rate, getattr(settings, rate.key))
    set_trigger(plan, settings)
    set_encoder(plan, settings)
    set_strobe(plan, settings)
    plan.read_back()

    for name, value in settings.features:
        if not (name in set_early and plan.holds(name)):
            plan.put(name, value, LAST)
    for rate in RATES:
        _check_rate(plan, rate, getattr(settings, rate.key))
    check_transfer(plan, settings)
    _note_shutter(plan)
    return plan


def keep_settings(nodes: Nodes) -> CameraPlan:
    """Changes only what a stream of frames needs."""
    plan = CameraPlan(nodes)
    _unlock(plan)
    plan.offer("AcquisitionMode", "Continuous", OURS)
    if nodes.get("PixelFormat") not in WIRE_FORMATS:
        _set_format(plan, None)
    return plan


def _unlock(plan: CameraPlan) -> None:
    """A process that was killed leaves the camera running, with its window locked."""
    plan.attempt("AcquisitionStop", "")
    plan.attempt("TLParamsLocked", 0)


def _check_sensor(nodes: Nodes, settings: CameraSettings) -> None:
    sensor = nodes.get("DeviceScanType")
    if sensor == "Areascan" and settings.is_line_sensor:
        raise BadInput(
            "The camera has an area sensor. Set `camera.thin_window: true`, or `camera.scan: area`. "
            "Give camera.frame_rate_hz, and remove the keys for a line rate, a trigger and an encoder."
        )
    if sensor == "Linescan" and not settings.is_line_sensor:
        raise BadInput(
            "The camera has a line sensor. Set `camera.scan: line`, without camera.thin_window and "
            "camera.frame_rate_hz. Give camera.height, and camera.line_rate_hz or camera.trigger_source."
        )


def _note_shutter(plan: CameraPlan) -> None:
    """It is left as it is, because a global reset under a strobe may be meant."""
    modes, mode = plan.nodes.choices(dialects.SHUTTER), plan.nodes.get(dialects.SHUTTER)
    if not modes or mode == "Global" or (mode is None and "Global" in modes):
        return
    name = plan.need(dialects.SHUTTER, OURS).node.name
    cure = f"Add `- {name}: Global` to {FIRST}" if "Global" in modes else "Use a camera with a global shutter"
    plan.note(
        f"{name} is {mode or ' or '.join(modes)}, which skews or smears a moving tablet. "
        f"{cure}, unless only a strobe lights it or it stands still."
    )


def _try_to_clear(plan: CameraPlan, group: Neutral) -> bool:
    """Whether nothing of it is left for a second try."""
    try:
        _clear(plan, [group])
    except BadInput:
        return False
    return all(plan.nodes.find(name) is not None for name in group.values if plan.nodes.has(name))


def _clear(plan: CameraPlan, groups: Iterable[Neutral]) -> None:
    nodes = plan.nodes
    for group in groups:
        if not nodes.has(" ".join(group.values)):
            continue
        is_vital = group.is_vital and nodes.get(group.unless_off) not in (False, "Off")
        # Where the configuration sets these first, it has also chosen the entry that they are for.
        is_chosen = any(map(plan.was_given_first, group.values))
        entries = () if is_chosen else nodes.choices(group.selector)
        for entry in entries or [""]:
            if entry:
                plan.attempt(group.selector, entry)
            for name, value in group.values.items():
                plan.neutralise(name, value, is_vital=is_vital)


def _set_format(plan: CameraPlan, name: str | None) -> None:
    key = "camera.pixel_format"
    node = plan.need("PixelFormat", key)
    offered = plan.nodes.choices("PixelFormat")
    if not may_be_writable(node) and (fixed := plan.nodes.read(node)):
        offered = (fixed,)
    usable = [known for known in WIRE_FORMATS if known in offered]
    if not usable:
        raise plan.refusal(
            f"sends only {', '.join(offered)}. Use one that sends Mono or Bayer at 8 to 12 bits, or RGB8."
        )
    if name and name not in usable:
        raise plan.refusal(
            f"refuses PixelFormat = {name}, for {key}. It accepts {', '.join(offered)}. "
            f"Remove that key, or set it to one of {', '.join(usable)}."
        )
    # A colour camera offers Mono8 too, which would throw its colour away.
    colour = [known for known in usable if WIRE_FORMATS[known].pixel_format.is_colour]
    best = [known for known in colour if is_sure_choice(node, known)] or usable
    is_open = not name and colour and best[0] != colour[0]
    doubt = "a colour camera gets its first colour format instead" if is_open else ""
    plan.put("PixelFormat", name or best[0], key, doubt=doubt)


def _set_window(plan: CameraPlan, settings: CameraSettings) -> None:
    axes = ("Width", "OffsetX", "width", "offset_x"), ("Height", "OffsetY", "height", "offset_y")
    for size_node, offset_node, size_key, offset_key in axes:
        size, offset = getattr(settings, size_key), getattr(settings, offset_key)
        plan.offer(offset_node, 0, f"camera.{offset_key}")  # an old offset narrows the size's range
        if size:
            plan.put(size_node, size, f"camera.{size_key}")
        else:
            _set_whole_side(plan, size_node, offset, f"camera.{size_key}", f"camera.{offset_key}")
        if offset:
            plan.put(offset_node, offset, f"camera.{offset_key}")


def _set_whole_side(plan: CameraPlan, name: str, offset: int, key: str, offset_key: str) -> None:
    """All of the sensor from the offset on, in whole cells of the grid on which blobs are found."""
    node = plan.need(name, key)
    low, high, step = NumberRange.of(node)
    if not may_be_writable(node):
        low = high = plan.nodes.read(node) or math.inf
    if not math.isfinite(high - low):
        plan.defer(node, f"maximum less {offset}" if offset else "maximum", key)
        return
    sizes = range(int(low), int(high) - offset + 1, int(step) or 1)
    size = next((size for size in reversed(sizes) if size and size % CELL_PX == 0), None)
    if size is None:
        cure = f"Lower {offset_key}." if offset else "Use another camera."
        raise plan.refusal(f"has no {name} in steps of {CELL_PX} that fits its sensor. {cure}")
    plan.put(name, size, key)


def _set_rate(plan: CameraPlan, rate: Rate, wanted: float | None) -> None:
    if not wanted:
        return
    nodes, key = plan.nodes, f"camera.{rate.key}"
    modes = nodes.choices(rate.switch)
    if nodes.has(rate.switch) and (not modes or "On" in modes):  # with other makers, the mode is no switch
        plan.put(rate.switch, True, key)
    if rate is dialects.FRAME_RATE:
        plan.offer(dialects.FRAME_RATE_AUTO, False, key)
        node = nodes.find(rate.names)
        if not nodes.has(rate.names) or (node is not None and not may_be_writable(node)):
            # The key cannot be left out, and belt that a slower camera misses counts as unseen.
            plan.note(f"The camera sets its own rate. Set {key} to what `pillgate camera grab` measures.")
            _check_reached(plan, rate.names, wanted, key)
            return
    plan.put(rate.names, wanted, key, Scale())


def _check_rate(plan: CameraPlan, rate: Rate, wanted: float | None) -> None:
    """A camera takes a rate that its window, exposure or cable does not allow, and then runs slower."""
    if not wanted:
        return
    key = f"camera.{rate.key}"
    if plan.nodes.get(rate.switch) == "Off":
        switch = plan.need(rate.switch, key).node.name
        raise plan.refusal(f"ignores {key} while its {switch} is Off. Remove that from {LAST}.")
    if not plan.nodes.is_real:
        plan.note(f"Only the camera can tell if it reaches {key} with this window, exposure and cable.")
    _check_reached(plan, rate.result, wanted, key)


def _check_reached(plan: CameraPlan, names: str, wanted: float, key: str) -> None:
    reached = plan.nodes.get(names)
    if reached and reached < wanted * (1 - RATE_TOLERANCE):
        raise BadInput(
            f"The camera's {plan.need(names, key).node.name} is {reached:.4g}, but {key} is {wanted:g}. "
            f"Lower that to {reached:.4g}, or lower the exposure, the height or the bits of a pixel."
        )
