"""Recordings of raw frames, and a camera that plays one, a folder of frames or a video."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Literal

import cv2
from pydantic import BaseModel, ConfigDict

from pillgate.acquisition.camera import EndOfRecording, Frame, FrameClock, Identity
from pillgate.config.camera import CameraSettings, Controls
from pillgate.core.errors import BadInput
from pillgate.core.files import Document, read_document, write_whole
from pillgate.core.position import Odometer
from pillgate.core.time import HostTime, Moment
from pillgate.imaging.files import list_pictures, read_picture
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import WIRE_FORMATS, Picture, PixelFormat, Raw, is_colour, mosaic
from pillgate.imaging.video import Video

INDEX_FILE = "recording.json"
MOST_WAITING_MB = 512  # beyond this the disk is too slow, and frames are left out

SERIAL = "files"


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
    clock = FrameClock(waits_for_fit=False)
    saved = []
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
            index = Recording(camera=camera, controls=controls, frames=saved)
            write_whole(folder / INDEX_FILE, index.to_bytes())


class Playback:
    """Plain pictures have no positions, so their belt is taken to run at `speed_mm_s`."""

    def __init__(self, settings: CameraSettings, speed_mm_s: float) -> None:
        assert settings.path
        self._path, self._settings, self._speed = settings.path, settings, speed_mm_s
        self.losses: Counter[str] = Counter()
        if (self._path / INDEX_FILE).is_file():
            self._frames = self._open_recording()
        elif self._path.is_dir():
            paths = sorted(list_pictures(self._path), key=_natural_order)
            self._frames = self._open_pictures(((path, read_picture(path)) for path in paths), None)
        else:
            self._frames = self._open_video()
        self.identity.check()

    def read(self, timeout_s: float) -> Frame:
        if frame := next(self._frames, None):
            return frame
        raise EndOfRecording

    def flush(self) -> None:
        """Files hold no frame back."""

    def dropped(self) -> Iterator[Raw]:
        return iter(())

    def read_clock(self) -> None:
        return None

    def close(self) -> None:
        self._frames = iter(())

    def _open_recording(self) -> Iterator[Frame]:
        recording = read_document(Recording, self._path / INDEX_FILE, "Record it again.")
        if recording.controls != self._settings.controls:
            raise BadInput(
                f"{self._path} was recorded at {recording.controls}, but the camera is set to "
                f"{self._settings.controls}. Play it with the settings that it was recorded with."
            )
        self.identity = recording.camera
        paths = (self._path / entry.file for entry in recording.frames)
        return (
            self._frame(path, read_picture(path), entry.number, entry.time_s, entry.position_mm)
            for path, entry in zip(paths, recording.frames, strict=True)
        )

    def _open_video(self) -> Iterator[Frame]:
        if not self._path.is_file():
            raise BadInput(f"{self._path} is missing. Correct camera.path.")
        video = Video(self._path)
        return self._open_pictures(((self._path, picture) for _, picture in video.frames()), video.rate_hz)

    def _open_pictures(
        self, pictures: Iterator[tuple[Path, Picture]], rate_hz: float | None
    ) -> Iterator[Frame]:
        settings = self._settings
        first = next(pictures, None)
        if first is None:
            raise BadInput(f"{self._path} is broken or is not a video. Name a video or a folder of frames.")
        rate_hz = settings.frame_rate_hz or rate_hz
        if settings.overlaps and not rate_hz:
            raise BadInput(f"{self._path} does not say how fast it was taken. Set camera.frame_rate_hz.")
        pixel_format = PixelFormat.RGB8 if is_colour(first[1]) else PixelFormat.MONO8
        if settings.pixel_format:
            pixel_format = WIRE_FORMATS[settings.pixel_format].pixel_format
        height, width = (side - side % CELL_PX for side in first[1].shape[:2])
        if settings.is_line_sensor and height != len(first[1]):  # trimming it would leave belt out
            raise BadInput(
                f"{first[0]} has {len(first[1])} rows. Blocks of a line camera come in steps of {CELL_PX}."
            )
        self.identity = Identity(SERIAL, width, height, pixel_format)
        return (
            self._frame(path, picture, number, number / (rate_hz or 1), None)
            for number, (path, picture) in enumerate(chain([first], pictures))
        )

    def _frame(
        self, path: Path, picture: Picture, number: int, time_s: float, position_mm: float | None
    ) -> Frame:
        camera = self.identity
        rows, columns = picture.shape[:2]
        is_short_block = self._settings.is_line_sensor and rows < camera.height and rows % 2 == 0
        has_rows = 0 <= rows - camera.height < CELL_PX or is_short_block
        if not (has_rows and 0 <= columns - camera.width < CELL_PX):
            raise BadInput(
                f"{path} is {columns} x {rows}, but the first frame is {camera.width} x {camera.height}. "
                "Remove it."
            )
        # A raw frame is stored as grey, so any channel of it is the mosaic.
        pixels = mosaic(picture[: camera.height, : camera.width], camera.pixel_format)
        taken = Moment(HostTime(time_s), HostTime(time_s))
        if position_mm is None:
            position_mm = self._speed * time_s
        return Frame(pixels, number, None, taken, position_mm)


def _natural_order(path: Path) -> list[str | int]:
    """Puts frame 2 before frame 10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", str(path)))]
