"""Reads the frames of a video file."""

import os
from collections.abc import Iterator
from pathlib import Path

import cv2

from pillgate.core.errors import BadInput
from pillgate.imaging.pixels import Picture

SUFFIXES = {
    ".avi", ".flv", ".h264", ".m2ts", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg",
    ".mts", ".ogv", ".ts", ".webm", ".wmv",
}  # fmt: skip
SPARE_FRAMES = 2  # some formats only estimate how many they hold


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


class Video:
    def __init__(self, path: Path) -> None:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # it would print its own complaint beside ours
        self._path = path
        with path.open("rb") as file:  # by its descriptor, since OpenCV cannot take every name
            level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
            self._capture = cv2.VideoCapture(f"/proc/self/fd/{file.fileno()}", cv2.CAP_FFMPEG)
            cv2.utils.logging.setLogLevel(level)
        self.rate_hz = max(0.0, self._capture.get(cv2.CAP_PROP_FPS))
        self._stated_frames = max(0, round(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))
        self._read, self._last_s = 0, 0.0

    def frames(self) -> Iterator[tuple[float, Picture]]:
        """Each with its time in seconds. They end at the first that cannot be read."""
        while (frame := self._capture.read()[1]) is not None:
            self._read, self._last_s = self._read + 1, self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield self._last_s, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)

    def check_opens(self) -> None:
        if not (self._read or self._capture.grab()):
            raise BadInput(f"{self._path} is broken or is not a video. Replace it, or save it as MP4 or AVI.")

    def check_all_read(self) -> None:
        self.check_opens()
        # Where the rate varies, the stated number is only the length in time.
        if max(self._read, self._last_s * self.rate_hz + 1) < self._stated_frames - SPARE_FRAMES:
            raise BadInput(
                f"{self._path} breaks off after {self._read} of its {self._stated_frames} frames. "
                "Copy it again, or save the whole part as a new video."
            )
