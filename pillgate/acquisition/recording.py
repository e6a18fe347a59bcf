"""Raw frames on disk, with their times and belt positions."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import cv2
from pydantic import BaseModel, ConfigDict

from pillgate.acquisition.camera import Controls, Frame, Identity
from pillgate.acquisition.stamps import FrameClock
from pillgate.core.documents import Document
from pillgate.core.errors import BadInput
from pillgate.core.files import write_whole
from pillgate.core.odometer import Odometer
from pillgate.imaging.pixels import Raw

INDEX_FILE = "recording.json"
MOST_WAITING_MB = 512  # beyond this the disk is too slow, and frames are left out


class RecordedFrame(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    number: int
    time_s: float
    position_mm: float | None

    @property
    def file(self) -> str:
        return f"{self.number:09d}.bmp"  # no format that compresses keeps up with a camera


class Recording(Document):
    format: Literal[1] = 1
    camera: Identity
    controls: Controls
    frames: list[RecordedFrame]


def record(
    frames: Iterable[Frame], camera: Identity, controls: Controls, odometer: Odometer, folder: Path
) -> Iterator[RecordedFrame]:
    """However it ends, the index lists the frames that reached the disk."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not empty. Name a new folder.")
    clock, saved = FrameClock(waits_for_fit=False), []
    waiting: deque[Future[None]] = deque()

    def save(entry: RecordedFrame, pixels: Raw) -> None:
        _, encoded = cv2.imencode(".bmp", pixels[..., ::-1] if pixels.ndim == 3 else pixels)
        write_whole(folder / entry.file, encoded.tobytes(), durably=False)
        saved.append(entry)

    try:
        with ThreadPoolExecutor(max_workers=1) as writer:
            for frame in frames:
                stamp = clock.stamp(frame)
                while waiting and waiting[0].done():
                    waiting.popleft().result()
                if stamp and len(waiting) * frame.pixels.nbytes < MOST_WAITING_MB * 1e6:
                    time = stamp.due.latest if stamp.ticks is None else stamp.due.earliest
                    fix = odometer.at(time)
                    position_mm = fix.position_mm if fix else frame.position_mm
                    entry = RecordedFrame(number=frame.number, time_s=time, position_mm=position_mm)
                    waiting.append(writer.submit(save, entry, frame.pixels.copy()))
                    yield entry
        for write in waiting:
            write.result()
    finally:
        if saved:
            write_whole(
                folder / INDEX_FILE, Recording(camera=camera, controls=controls, frames=saved).to_bytes()
            )
