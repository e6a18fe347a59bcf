"""A GenICam camera's frames, numbered so that every loss leaves a gap."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from harvesters.core import Callback

from pillgate.acquisition.camera import CameraUnavailable, Frame, Identity, ValueFinder
from pillgate.acquisition.drivers.gentl import dialects
from pillgate.acquisition.drivers.gentl.configuring import configure, keep_settings
from pillgate.acquisition.drivers.gentl.discovery import CHECK_CABLE, Bus, usb_troubles
from pillgate.acquisition.drivers.gentl.harvesters_patches import CAMERA_ERRORS, explain
from pillgate.acquisition.drivers.gentl.levels import exposure_us
from pillgate.acquisition.drivers.gentl.nearest import NearestValues
from pillgate.acquisition.drivers.gentl.nodes import Nodes
from pillgate.acquisition.drivers.gentl.signals import read_clock
from pillgate.acquisition.drivers.gentl.transport import GIGE, gige_troubles
from pillgate.config.camera import CameraSettings
from pillgate.core.clock import Ticks, now
from pillgate.core.errors import BadInput
from pillgate.core.time import Moment
from pillgate.imaging.pixels import WIRE_FORMATS, Raw

GIGE_LAST_ID = 0xFFFF  # the next is 1
LATE_STEP = 1.5  # usual steps
STEPS_KEPT = 15

BUFFERS = 32
LOOK_S = 0.0005  # under harvesters' own wait, so that each call looks once; 0 would wait for ever
POLL_S = 0.1


class Numbering:
    def __init__(self, *, is_steady: bool) -> None:
        """`is_steady` says that frames are taken at a fixed rate."""
        self.losses: Counter[str] = Counter()
        self._is_steady = is_steady
        self._number = self._known = 0
        self._id: int | None = None
        self._ticks: int | None = None
        self._steps: deque[int] = deque(maxlen=STEPS_KEPT)

    def lose(self, cause: str, count: int = 1) -> None:
        self.losses[cause] += count
        self._known += count

    def next(self, frame_id: int | None, ticks: int | None) -> int:
        gaps = {"skipped": self._missing_by_id(frame_id), "unannounced": self._missing_by_time(ticks)}
        for cause, missing in gaps.items():
            if missing > self._known:
                self.lose(cause, missing - self._known)
        self._number += self._known + 1
        self._known = 0
        return self._number

    def _missing_by_id(self, frame_id: int | None) -> int:
        last, self._id = self._id, frame_id
        if last is None or frame_id is None or frame_id == last or (last, frame_id) == (GIGE_LAST_ID, 1):
            return 0
        return frame_id - last - 1 if frame_id > last else 1

    def _missing_by_time(self, ticks: int | None) -> int:
        last, self._ticks = self._ticks, ticks
        if not self._is_steady or last is None or ticks is None or ticks <= last:
            return 0
        self._steps.append(ticks - last)
        steps = self._steps[-1] / median(self._steps)
        return round(steps) - 1 if steps > LATE_STEP else 0


class _Incomplete(Callback):  # type: ignore[misc]
    """harvesters drops an incomplete buffer, and returns as if none had come."""

    count = 0

    def emit(self, context: object = None) -> None:
        self.count += 1


class GenTLCamera:
    """Waiting holds the GIL for a millisecond at a time. With no settings, the camera keeps those it has."""

    def __init__(
        self, producer: Path | None, serial: str | None, settings: CameraSettings | None = None
    ) -> None:
        self._bus, self._settings = Bus(producer), settings
        self._packet_size: int | None = None
        try:
            self._device, self._acquirer = self._bus.open(serial)
            self._nodes = Nodes(self._acquirer.remote_device.node_map, str(self._device))
            try:
                self._start(settings)
            except CAMERA_ERRORS as error:
                raise self._trouble("does not start", error) from None
        except BaseException:
            self.close()
            raise

    def _start(self, settings: CameraSettings | None) -> None:
        nodes, acquirer = self._nodes, self._acquirer
        self.plan = configure(nodes, settings) if settings else keep_settings(nodes)
        self.exposure_us = exposure_us(nodes)
        self._packet_size = nodes.get(dialects.PACKET_SIZE)
        name = nodes.get("PixelFormat")
        if name not in WIRE_FORMATS:
            raise BadInput(f"The camera {self._device} is set to {name}. Use Mono, Bayer or RGB8.")
        self._wire = WIRE_FORMATS[name]
        width, height, left, top = (
            nodes.get(name) or 0 for name in ("Width", "Height", "OffsetX", "OffsetY")
        )
        self.identity = Identity(self._device.serial, width, height, self._wire.pixel_format, (left, top))
        self.identity.check()
        self._pixels = np.empty(self.identity.shape, np.uint8)
        is_linescan = nodes.get("DeviceScanType") == "Linescan"
        self.is_line_sensor = is_linescan or (settings is not None and settings.is_line_sensor)
        self._numbering = Numbering(is_steady=settings is not None and not settings.trigger_source)
        self.losses = self._numbering.losses

        self._incomplete = _Incomplete()
        acquirer.add_callback(acquirer.Events.INCOMPLETE_BUFFER, self._incomplete)
        acquirer.num_buffers = max(settings.buffers if settings else BUFFERS, acquirer.min_num_buffers)
        self._stream, *others = acquirer.data_streams
        if others:
            raise BadInput(f"The camera {self._device} sends several streams. Use one that sends one.")
        self._start_stream()

    def _start_stream(self) -> None:
        self._underruns = _optional(self._stream, "num_underrun")
        self._is_flushing = False
        self._found_empty = self._answered = now()
        self._acquirer.start()

    def flush(self) -> None:
        try:
            self._acquirer.stop()
            self._start_stream()
        except CAMERA_ERRORS as error:
            raise self._trouble("does not start again", error) from None

    def read(self, timeout_s: float) -> Frame | None:
        give_up = now() + timeout_s
        try:
            while not (frame := self._look()) and now() < give_up:
                pass
            # Nothing announces a pulled camera: its frames just stop.
            if not frame and now() - self._answered > POLL_S:
                self._nodes.get("Width")
                self._answered = now()
        except CAMERA_ERRORS as error:
            raise self._trouble("does not answer", error) from None
        return frame

    def _look(self) -> Frame | None:
        looked = now()
        buffer = self._acquirer.try_fetch(timeout=LOOK_S, is_raw=True)
        arrived = now()
        if self._incomplete.count:
            self._numbering.lose("incomplete", self._incomplete.count)
            self._incomplete.count = 0
        # harvesters gives up without looking if it is held up first.
        elif buffer is None and not _optional(self._stream, "num_awaiting_delivery"):
            self._found_empty, self._is_flushing = looked, False
        if buffer is None:
            return None
        self._answered = arrived
        try:
            return self._take(buffer, Moment(self._found_empty, arrived))
        finally:
            self._stream.queue_buffer(buffer)  # from here on its bytes may be overwritten

    def _take(self, buffer: Any, arrival: Moment) -> Frame | None:
        # An underrun's gap lies somewhere among the waiting frames, and their ids may not show where.
        underruns, before = _optional(self._stream, "num_underrun"), self._underruns
        self._underruns = underruns
        if underruns is not None and before is not None and underruns > before:
            self._numbering.lose("underrun", underruns - before)
            self._is_flushing = True
        rows = self._unpack(buffer) if not self._is_flushing else 0
        if not rows:
            self._numbering.lose("flushed" if self._is_flushing else "incomplete")
            return None
        ticks = _optional(buffer, "timestamp") or _optional(buffer, "timestamp_ns")
        number = self._numbering.next(_optional(buffer, "frame_id"), ticks)
        return Frame(self._pixels[:rows], number, Ticks(ticks) if ticks else None, arrival)

    def _unpack(self, buffer: Any) -> int:
        """How many rows it held; 0 if it is not a whole picture."""
        camera = self.identity
        rows = _optional(buffer, "delivered_image_height") or _optional(buffer, "height") or camera.height
        padding, start = _optional(buffer, "padding_x") or 0, _optional(buffer, "image_offset") or 0
        data = np.frombuffer(buffer.raw_buffer, np.uint8)[: _optional(buffer, "size_filled") or None][start:]
        is_whole = rows == camera.height or (self.is_line_sensor and rows < camera.height)
        if not is_whole or _optional(buffer, "width") not in (None, 0, camera.width):
            return 0
        if len(data) < rows * (self._wire.row_bytes(camera.width) + padding) - padding:
            return 0
        rows -= rows % 2  # each block begins the Bayer pattern anew
        if rows:
            self._wire.unpack(data, padding, self._pixels[:rows])
        return rows

    def dropped(self) -> Iterator[Raw]:
        return iter(())  # their buffers have gone back to the producer

    def read_clock(self) -> Ticks | None:
        with suppress(*CAMERA_ERRORS):
            return read_clock(self._nodes)
        return None

    def try_values(self) -> ValueFinder:
        assert self._settings
        try:
            self._acquirer.stop()
        except CAMERA_ERRORS as error:
            raise self._trouble("does not stop", error) from None
        return NearestValues(self.plan, self._settings)

    def host_troubles(self) -> list[str]:
        """What about this PC would lose frames."""
        return gige_troubles(self._packet_size) if self._device.transport == GIGE else usb_troubles()

    def _trouble(self, what: str, error: Exception) -> CameraUnavailable:
        cure = " ".join(self.host_troubles()) or CHECK_CABLE
        return CameraUnavailable(f"The camera {self._device} {what}: {explain(error)}. {cure}")

    def close(self) -> None:
        self._bus.close()


def _optional(module: Any, name: str) -> int | None:
    """GenTL lets a producer leave most facts out."""
    try:
        fact: int = getattr(module, name)
    except CAMERA_ERRORS:
        return None
    return fact
