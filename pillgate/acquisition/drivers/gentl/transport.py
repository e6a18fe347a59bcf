"""How frames travel: GigE packets, and what this PC must allow for them. None of it changes a picture."""

from contextlib import suppress
from pathlib import Path

from pillgate.acquisition.drivers.gentl import dialects
from pillgate.acquisition.drivers.gentl.nodes import Nodes, NumberRange
from pillgate.acquisition.drivers.gentl.plan import LAST, CameraPlan, Scale
from pillgate.config.camera import LONGEST_DELAY_MS, CameraSettings, is_transport
from pillgate.core.errors import BadInput

GIGE = "GEV"  # GenTL's name for the transport
ENOUGH_RECEIVE_BYTES = 32 * 2**20
PACKET_HEADERS = 36  # IP, UDP and GVSP, which a packet's size includes


def set_transport(plan: CameraPlan, settings: CameraSettings) -> set[str]:
    """Gives those of `camera.features` that it has set. If one is refused, all wait for their turn."""
    if settings.packet_size:
        _set_packet_size(plan, settings.packet_size)
    elif plan.nodes.has("GevSCPSPacketSize") and not set(dialects.PACKET_SIZE.split()) & set(plan.by_hand):
        plan.note("A GigE camera keeps the packet size that it has. Set camera.packet_size to be sure of it.")
    if settings.packet_delay is not None:
        plan.put(dialects.PACKET_DELAY, float(settings.packet_delay), "camera.packet_delay", Scale())
    early = [(name, value) for name, value in settings.features if is_transport(name)]
    try:
        for name, value in early:
            plan.put(name, value, LAST)
    except BadInput:
        return set()
    return {name for name, _ in early}


def _set_packet_size(plan: CameraPlan, size: int) -> None:
    """It is rounded down, as no packet over the network's limit would arrive."""
    key = "camera.packet_size"
    low, high, step = NumberRange.of(plan.need(dialects.PACKET_SIZE, key))
    if step and 0 <= low <= size <= high:
        size -= int((size - low) % step)
    plan.put(dialects.PACKET_SIZE, size, key, Scale())


def check_transfer(plan: CameraPlan, settings: CameraSettings) -> None:
    """A slower link voids no sorting test, so it must not take frames past the delay that was proved.

    A line camera is left out: it sends a block's rows while it takes the rest.
    """
    least_ms = 1000 * _least_transfer_s(plan.nodes)
    if not settings.is_line_sensor and least_ms > settings.max_delay_ms:
        measure = ", or run `pillgate camera grab` and paste its two lines" * (least_ms < LONGEST_DELAY_MS)
        raise plan.refusal(
            f"takes at least {least_ms:.1f} ms to send a frame, but camera.max_delay_ms is "
            f"{settings.max_delay_ms:g}. Lower its packet delay or raise its limit on throughput{measure}."
        )


def _least_transfer_s(nodes: Nodes) -> float:
    frame_bytes = nodes.get("PayloadSize") or 0
    seconds = [0.0]
    is_limited = nodes.get("DeviceLinkThroughputLimitMode") == "On"
    for name in ["StreamBytesPerSecond", *["DeviceLinkThroughputLimit"] * is_limited]:
        if bytes_per_s := nodes.get(name):
            seconds.append(frame_bytes / bytes_per_s)
    packet, ticks_per_s = nodes.get(dialects.PACKET_SIZE), nodes.get("GevTimestampTickFrequency")
    if packet and packet > PACKET_HEADERS and ticks_per_s:
        gaps = frame_bytes // (packet - PACKET_HEADERS)
        seconds.append(gaps * (nodes.get(dialects.PACKET_DELAY) or 0) / ticks_per_s)
    return max(seconds)


def gige_troubles(packet_size: int | None = None, root: Path = Path("/")) -> list[str]:
    """What about this PC loses a GigE camera's packets."""
    troubles = []
    with suppress(OSError, ValueError):
        most = int((root / "proc/sys/net/core/rmem_max").read_text(encoding="ascii"))
        if most < ENOUGH_RECEIVE_BYTES:
            troubles.append(
                f"net.core.rmem_max is {most}, too little for a GigE camera's packets. Put "
                f"net.core.rmem_max={ENOUGH_RECEIVE_BYTES} and net.core.rmem_default={ENOUGH_RECEIVE_BYTES} "
                "in /etc/sysctl.d/60-camera.conf, a line each, and run `sudo sysctl --system`."
            )
    with suppress(OSError, ValueError):
        ports = (path for path in root.glob("sys/class/net/*/mtu") if path.parent.name != "lo")
        mtu = max(int(path.read_text(encoding="ascii")) for path in ports)
        if packet_size and packet_size > mtu:
            troubles.append(
                f"The camera's packets have {packet_size} bytes, but no network port here takes over {mtu}. "
                f"Raise its port's MTU, or set camera.packet_size to {mtu}."
            )
    return troubles
