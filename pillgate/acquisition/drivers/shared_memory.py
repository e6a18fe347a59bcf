"""A camera in a memory-mapped file, which any frame source can feed. See docs/reference/cameras.md."""

import fcntl
import time
from collections import Counter, deque
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from pillgate.acquisition.camera import CameraUnavailable, Frame, Identity
from pillgate.config.camera import Controls
from pillgate.core.clock import Ticks, now
from pillgate.core.time import Moment
from pillgate.imaging.pixels import PixelFormat, Raw

MAGIC = b"PGCAM001"
HEADER_BYTES = 256
HEADER = np.dtype(
    [
        ("magic", "S8"),
        ("serial", "S32"),
        ("pixel_format", "S16"),
        ("width", "<u8"),
        ("rows", "<u8"),
        ("slots", "<u8"),
        ("published", "<u8"),
        ("pulse", "<u8"),
        ("wanted", "<f8", 5),
        ("applied", "<f8", 5),
    ]
)
POLL_S = 0.001
SILENCE_S = 0.5
STEADY_FRAMES = 8
LONGEST_NAP_S = 0.02


def _slot_type(identity: Identity) -> np.dtype[np.void]:
    return np.dtype([("index", "<u8"), ("number", "<u8"), ("ticks", "<u8"), ("pixels", "u1", identity.shape)])


def _numbers(controls: Controls) -> tuple[float, ...]:
    return controls.exposure_us, controls.gain_db, *controls.balance


class _Cadence:
    """When a steady camera's next frame can come. Polling until then would cost as much as the frames do.

    A frame that comes sooner is found late, and its arrival says so. Only its ticks can then place it
    closely, so a camera without a clock is always polled.
    """

    def __init__(self) -> None:
        self._arrivals: deque[Moment] = deque(maxlen=STEADY_FRAMES)
        self._ticks: Ticks | None = None

    def note(self, frame: Frame) -> None:
        if frame.queued or frame.ticks == self._ticks:
            self._arrivals.clear()
        else:
            self._arrivals.append(frame.arrival)
        self._ticks = frame.ticks

    def nap_s(self, time: float) -> float:
        """How long no frame is expected for."""
        if len(self._arrivals) < STEADY_FRAMES:
            return 0
        shortest_s = min(after.latest - before.latest for before, after in pairwise(self._arrivals))
        return self._arrivals[-1].earliest + shortest_s - POLL_S - time if shortest_s < LONGEST_NAP_S else 0


class SharedCamera:
    """The reading end. One reader at a time, as with a real camera."""

    def __init__(self, path: Path, controls: Controls) -> None:
        self._path = path
        self.losses: Counter[str] = Counter()
        self._next = 0
        self._cadence = _Cadence()
        try:
            self._file = path.open("r+b")
        except OSError as error:
            cure = "Start its source, or correct camera.path"
            raise self._trouble(f"does not open: {error.strerror}. {cure}") from None
        try:
            self._attach()
            self._apply(controls)
        except BaseException:
            self.close()
            raise

    def _attach(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise self._trouble("is in use. Stop the daemon or command that has it") from None
        try:
            header = np.memmap(self._file, HEADER, "c", shape=(1,))[0]
            rows, width, slots = (int(header[name]) for name in ("rows", "width", "slots"))
            if header["magic"] != MAGIC or not (slots and rows and width):
                raise ValueError
            serial = header["serial"].decode(errors="replace")
            self.identity = Identity(serial, width, rows, PixelFormat(header["pixel_format"].decode()))
            memory = np.asarray(np.memmap(self._file, np.uint8, "r+"))
            self._header = np.frombuffer(memory, HEADER, 1)[0]
            self._slots = np.frombuffer(memory, _slot_type(self.identity), slots, HEADER_BYTES)
        except ValueError:
            raise self._trouble("is not a shared-memory camera. Correct camera.path") from None
        self.identity.check()
        self._pixels = np.empty(self.identity.shape, np.uint8)

    def _apply(self, controls: Controls) -> None:
        wanted = _numbers(controls)
        self._header["wanted"] = wanted
        self._pulse, self._pulsed = int(self._header["pulse"]), now()
        first_pulse, asked = self._pulse, now()
        while self._pulse == first_pulse or tuple(self._header["applied"]) != wanted:
            self._check_pulse()
            if now() - asked > 4 * SILENCE_S:
                raise self._trouble(f"refuses {controls}. Correct the camera's exposure, gain or balance")
            time.sleep(POLL_S)
        self.flush()

    def flush(self) -> None:
        self._found_empty = now()
        self._skip_to(int(self._header["published"]))
        self._last: tuple[int, int] | None = None  # the last block's index and number

    def _skip_to(self, index: int) -> None:
        self._dropped = range(max(self._next, index - len(self._slots)), index)
        self._next = index

    def dropped(self) -> Iterator[Raw]:
        indices, self._dropped = self._dropped, range(0)
        for index in indices:
            slot = self._slots[index % len(self._slots)]
            pixels = slot["pixels"].copy()
            if slot["index"] == index + 1:
                yield pixels

    def read(self, timeout_s: float) -> Frame | None:
        give_up = now() + timeout_s
        while True:
            looked = now()
            published = int(self._header["published"])
            if published < self._next:
                raise self._trouble("has restarted")
            if published > self._next:
                if frame := self._take(published):
                    self._cadence.note(frame)
                    return frame
            else:
                self._found_empty = looked
                self._check_pulse()
                time.sleep(max(POLL_S, min(self._cadence.nap_s(looked), give_up - looked)))
            if now() >= give_up:
                return None

    def _take(self, published: int) -> Frame | None:
        arrived = now()
        if published - self._next >= len(self._slots):  # overrun: the numbers will show the gap
            self.losses["overrun"] += published - 1 - self._next
            self._skip_to(published - 1)
        slot = self._slots[self._next % len(self._slots)]
        self._next += 1
        written = slot["index"] == self._next
        number, ticks = int(slot["number"]), Ticks(int(slot["ticks"]))
        np.copyto(self._pixels, slot["pixels"])
        if not written or slot["index"] != self._next:  # overwritten before or during the copy
            self.losses["overrun"] += 1
            return None
        self._count_skipped(number)
        return Frame(self._pixels, number, ticks, Moment(self._found_empty, arrived))

    def _count_skipped(self, number: int) -> None:
        """The numbers that the source left out, for blocks that it lost."""
        last, self._last = self._last, (self._next, number)
        if last and (skipped := (number - last[1]) - (self._next - last[0])) > 0:
            self.losses["skipped"] += skipped

    def read_clock(self) -> None:
        return None

    def _check_pulse(self) -> None:
        looked, pulse = now(), int(self._header["pulse"])
        if pulse != self._pulse:
            self._pulse, self._pulsed = pulse, looked
        elif looked - self._pulsed > SILENCE_S:
            raise self._trouble("does not answer. Start its source")

    def _trouble(self, what: str) -> CameraUnavailable:
        return CameraUnavailable(f"The camera {self._path} {what}.")

    def close(self) -> None:
        # The mapping holds its own descriptor, so closing alone would keep the lock.
        fcntl.flock(self._file, fcntl.LOCK_UN)
        self._file.close()


class SharedCameraSource:
    """The writing end."""

    def __init__(self, path: Path, identity: Identity, slots: int) -> None:
        slot_type = _slot_type(identity)
        draft = path.with_name(f".{path.name}.draft")
        memory = np.asarray(np.memmap(draft, np.uint8, "w+", shape=HEADER_BYTES + slots * slot_type.itemsize))
        self._header = np.frombuffer(memory, HEADER, 1)[0]
        self._slots = np.frombuffer(memory, slot_type, slots, HEADER_BYTES)
        names = identity.serial.encode(), identity.pixel_format.encode()
        fields = MAGIC, *names, identity.width, identity.height, slots
        for name, value in zip(HEADER.names or (), fields, strict=False):
            self._header[name] = value
        draft.replace(path)

    @property
    def wanted(self) -> Controls | None:
        exposure_us, gain_db, red, green, blue = self._header["wanted"].tolist()
        return Controls(exposure_us, gain_db, (red, green, blue)) if exposure_us else None

    def pulse(self, applied: Controls) -> None:
        """Says that the camera is alive, and with which controls every later frame is taken."""
        self._header["applied"] = _numbers(applied)
        self._header["pulse"] += 1

    def publish(self, pixels: Raw, number: int, ticks: int) -> None:
        published = int(self._header["published"])
        slot = self._slots[published % len(self._slots)]
        slot["index"] = 0
        slot["number"], slot["ticks"] = number, ticks
        np.copyto(slot["pixels"], pixels)
        slot["index"] = published + 1
        self._header["published"] = published + 1
