"""Tries a camera out: its rate, its losses, and how long its frames take to arrive."""

import math
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pillgate.acquisition.camera import Camera, Frame, Identity
from pillgate.acquisition.repeats import FrameHistory, Novelty
from pillgate.core.clock import LONGEST_DELAY_S, now
from pillgate.imaging.files import write_picture
from pillgate.imaging.pixels import demosaic

LATCH_S = 0.1
EARLY_MS, LATE_MS = 1.0, 2.0  # the margins on the best and the median delay


@dataclass(frozen=True)
class DelayLimits:
    """`camera.min_delay_ms` and `camera.max_delay_ms`, from the delays that were measured."""

    min_delay_ms: float
    max_delay_ms: float
    max_if_first_row_ms: float | None = None  # where the limits had to allow for a stamp on either row

    @classmethod
    def of(cls, least_ms: float, median_ms: float, exposure_ms: float, block_ms: float = 0) -> "DelayLimits":
        """`block_ms` is how long a line camera's block lasted. Its delay counts from the last row.

        A delay under a block cannot be from the first row. A longer one may be from either.
        """
        may_be_first_row = 0 < block_ms <= median_ms
        low_ms = least_ms - exposure_ms - EARLY_MS - (block_ms if may_be_first_row else 0)
        high_ms = median_ms + LATE_MS
        if_first_row = _tenth_above(high_ms - block_ms) if may_be_first_row else None
        return cls(max(0, math.floor(round(10 * low_ms, 6)) / 10), _tenth_above(high_ms), if_first_row)


def _tenth_above(ms: float) -> float:
    return math.ceil(round(10 * ms, 6)) / 10


class _Latch(NamedTuple):
    arrived: float
    asked: float
    frame_ticks: int
    latched_ticks: int


class CameraSelfTest:
    def __init__(self, camera: Camera, pictures: int) -> None:
        self._camera, self._pictures = camera, pictures
        self.kept: list[Frame] = []
        self._first: Frame | None = None
        self._last: Frame | None = None
        self._count = self._repeated = 0
        self._history = FrameHistory(shows_object=lambda _: False)  # only a calibration could tell
        self._latches: list[_Latch] = []

    def note(self, frame: Frame) -> None:
        self._first = self._first or frame
        self._last = frame
        self._count += 1
        self._latch(frame)
        if self._history.note(frame.pixels) is Novelty.REPEATED:
            self._repeated += 1
        if len(self.kept) < self._pictures:
            self.kept.append(replace(frame, pixels=frame.pixels.copy()))

    def _latch(self, frame: Frame) -> None:
        is_due = not self._latches or now() - self._latches[-1].asked >= LATCH_S
        if frame.ticks is None or frame.queued or not is_due:
            return
        asked = now()
        if (ticks := self._camera.read_clock()) is not None:
            self._latches.append(_Latch(frame.arrival.latest, (asked + now()) / 2, frame.ticks, ticks))

    def report(self) -> dict[str, Any]:
        first, last = self._first, self._last
        if not first or not last:
            return {"frames": 0, "lost": self._camera.losses.total(), "losses": dict(self._camera.losses)}
        seconds = last.arrival.latest - first.arrival.latest
        return {
            "frames": self._count,
            "frames_per_s": round((self._count - 1) / seconds, 2) if seconds else None,
            "lost": last.number - first.number + 1 - self._count,
            "losses": dict(self._camera.losses),
            "repeated": self._repeated,
            "timestamps": last.ticks is not None and last.ticks != first.ticks,
            "delay_ms": self._delays_ms(),
            "level": round(float(last.pixels.mean()), 1),
            "clipped": round(float((last.pixels == 255).mean()), 4),
        }

    def _delays_ms(self) -> dict[str, float] | None:
        """From a frame's timestamp to its arrival. The ticks' unit is measured, never taken on trust."""
        if len(self._latches) < 3:
            return None
        arrived, asked, stamped, latched = np.array(self._latches, float).T
        ticks_per_s = np.median(np.diff(latched) / np.diff(asked))
        if ticks_per_s <= 0:
            return None
        delays = (latched - stamped) / ticks_per_s - (asked - arrived)
        least, median = np.percentile(delays, (10, 50))
        if not 0 <= least <= median < LONGEST_DELAY_S:
            return None
        return {"least": round(1000 * float(least), 2), "median": round(1000 * float(median), 2)}


def save_pictures(frames: list[Frame], camera: Identity, folder: Path) -> list[Path]:
    paths = [folder / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{frame.number:04}.png" for frame in frames]
    for path, frame in zip(paths, frames, strict=True):
        write_picture(path, demosaic(frame.pixels, camera.pixel_format))
    return paths
