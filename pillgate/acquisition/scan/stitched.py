"""An area camera as a line scanner: its thin, overlapping windows are stitched into a strip.

The strip keeps the Bayer phase, so its seams are up to a row out. That serves to find objects, but a
detector would see it. So an object's picture is developed from each window, and joined between rows.
"""

import math
from collections import deque
from dataclasses import dataclass, replace

import cv2
import numpy as np

from pillgate.acquisition.blobs import LONGEST_OBJECT_PX, Advance, Blob, Box, Travel
from pillgate.acquisition.scan.line import Strip
from pillgate.acquisition.scene import Scene
from pillgate.core.verdicts import Reason
from pillgate.imaging.alignment import subpixel_minimum
from pillgate.imaging.flatfield import CELL_PX
from pillgate.imaging.pixels import Floats, Picture, Raw, demosaic

BAND_PX = 8  # columns are averaged in bands, which costs no sharpness along the belt
NOISE = 3.0  # levels from the belt that count for nothing
ROLLBACK_PX = 3
# In squared levels for each row of the overlap.
FAINT_MISMATCH = 10.0
PLAIN_MISMATCH = 400.0
SHARP_PX = 3  # a match this narrow needs no help from the counter
MOST_SPREAD_PX = 10  # about a speck of dust, so that no sliver left out can hide an object
NEIGHBOURHOOD_BANDS = 15
MOST_MISMATCH = 0.05  # of a neighbourhood's contrast

LOWEST_WINDOW, TALLEST_WINDOW = 64, 512
USUAL_STEP = 0.5  # of a window: what a station may plan for
LONGEST_STEP = 0.6  # with jitter; beyond it, too little overlaps to tell shifts apart
EDGE_ROWS = 6  # demosaic and interpolation need this many beyond those that they give
MEMORY_ROWS = LONGEST_OBJECT_PX + 2 * TALLEST_WINDOW


@dataclass(frozen=True)
class _Seam:
    shift: float
    is_measured: bool  # by the pictures alone
    is_vague: bool  # other shifts fit as well
    disagrees: Floats  # for each band of columns: something there did not move by the shift


class _Profiler:
    """Reduces a window to its brightness against the belt, the same in every row of a Bayer mosaic."""

    def __init__(self, scene: Scene) -> None:
        self.bands = max(1, scene.flat.width // BAND_PX)
        self._belt = self._banded(scene.flat.levels).mean(axis=0)
        # A rail stands still, so it would disagree with every shift.
        lefts = np.arange(self.bands) * scene.flat.width / self.bands
        self._is_watched = (lefts >= scene.watched.start) & (lefts + BAND_PX <= scene.watched.stop)

    def profile(self, window: Raw) -> Floats:
        rows = self._banded(window).astype(np.float32)
        contrast = (rows[:-2] + 2 * rows[1:-1] + rows[2:]) / 4 - self._belt
        profile: Floats = (contrast - contrast.clip(-NOISE, NOISE)) * self._is_watched
        return profile

    def _banded(self, raw: Raw) -> Floats:
        return cv2.resize(raw.reshape(len(raw), -1), (self.bands, len(raw)), interpolation=cv2.INTER_AREA)


def _find_seam(before: Floats, after: Floats, travel: Travel) -> _Seam:
    """Matches two windows to find how far the belt moved. Where several shifts fit, the encoder decides."""
    shifts = np.arange(-ROLLBACK_PX, int(travel.most) + 2)
    mismatch = _mismatches(before, after, shifts)
    best = int(mismatch.argmin())
    possible = shifts[mismatch <= 1.5 * mismatch[best] + FAINT_MISMATCH]
    is_sharp = bool(np.ptp(possible) <= SHARP_PX) and 0 < best < len(shifts) - 1
    if is_sharp:
        shift = float(shifts[best]) + float(subpixel_minimum(*mismatch[best - 1 : best + 2]))
        spread = 0
    else:
        expected = possible[np.abs(possible - travel.likely) <= travel.doubt + 0.5]
        nearest = float(possible[np.abs(possible - travel.likely).argmin()])
        shift = travel.likely if abs(nearest - travel.likely) <= 0.5 else nearest
        spread = np.ptp(expected if len(expected) else possible)
    return _Seam(shift, is_sharp, spread > MOST_SPREAD_PX, _disagrees(before, after, round(shift)))


def _mismatches(before: Floats, after: Floats, shifts: Floats) -> Floats:
    """The mean squared distance between the rows that each shift lays on each other."""
    rows = np.arange(len(before))
    distances = (before**2).sum(axis=1)[:, None] + (after**2).sum(axis=1) - 2 * before @ after.T
    diagonals = np.bincount((rows[:, None] - rows + len(rows)).ravel(), distances.ravel(), 2 * len(rows))
    means: Floats = diagonals[shifts + len(rows)].clip(min=0) / (len(rows) - np.abs(shifts))
    return means


def _disagrees(before: Floats, after: Floats, shift: int) -> Floats:
    first, second = (before, after) if shift >= 0 else (after, before)
    first, second = first[abs(shift) :], second[: len(second) - abs(shift)]
    mismatch, contrast = (
        np.convolve(squares.mean(axis=0), np.ones(min(NEIGHBOURHOOD_BANDS, squares.shape[1])), "same")
        for squares in ((first - second) ** 2, (first**2 + second**2) / 2)
    )
    disagrees: Floats = mismatch > MOST_MISMATCH * contrast + PLAIN_MISMATCH
    return disagrees


@dataclass(frozen=True)
class _PlacedWindow:
    top: float  # on the strip
    pixels: Raw


class ThinWindows:
    def __init__(self, scene: Scene) -> None:
        self._flat = scene.flat
        even = scene.evened()
        self._strip = Strip(even, self._develop)
        self.marker = self._strip.marker
        self._profiler = _Profiler(even)
        self._before: Floats | None = None
        self._number = self._rows = 0
        self._top = 0.0  # of the last window
        self._windows: deque[_PlacedWindow] = deque()
        self._seams: deque[tuple[int, _Seam]] = deque()  # each with its row

    def push(self, frame: Raw, travel: Travel | None) -> Advance | None:
        window, height = self._flat.correct(frame), len(frame)
        before, self._before = self._before, self._profiler.profile(window)
        if before is None or travel is None or travel.most > LONGEST_STEP * height:
            self._begin_stretch()
            measured = None
        else:
            seam = _find_seam(before, self._before, travel)
            self._top += seam.shift
            self._note(seam)
            measured = seam.shift if seam.is_measured else None
        new_rows = max(0, 2 * round((self._top + height - self._rows) / 2))
        if new_rows:
            self._keep(_PlacedWindow(self._top, window))
        self._number += 1
        self._rows += new_rows
        advance = self._strip.push(window[height - new_rows :], self._number)
        if advance is None:
            self._before = None
            return None
        blobs = [self._vetted(blob, height) for blob in advance.blobs]
        return replace(advance, blobs=blobs, measured_rows=measured)

    def finish(self) -> list[Blob]:
        return [self._vetted(blob, len(self._flat.levels)) for blob in self._strip.finish()]

    def _begin_stretch(self) -> None:
        self._number += 1  # the gap ends the strip's stretch
        self._top = self._rows = 0
        self._windows.clear()
        self._seams.clear()

    def _keep(self, window: _PlacedWindow) -> None:
        """On a slow belt, most windows show nothing that their neighbours do not."""
        windows = self._windows
        if len(windows) > 1 and window.top - windows[-2].top <= LONGEST_STEP * len(window.pixels):
            windows.pop()
        windows.append(window)
        while windows[0].top < window.top - MEMORY_ROWS:
            windows.popleft()

    def _develop(self, box: Box) -> Picture:
        parts, top = [], box.top
        for window in self._windows:
            ends = math.floor(window.top) + len(window.pixels) - EDGE_ROWS
            bottom = box.bottom if window is self._windows[-1] else min(box.bottom, ends)
            if top < bottom:
                parts.append(self._part(window, replace(box, top=top, bottom=bottom)))
                top = bottom
        return np.vstack(parts)

    def _part(self, window: _PlacedWindow, box: Box) -> Picture:
        top, rows = box.top - window.top, box.bottom - box.top
        first = math.floor(max(0, top - EDGE_ROWS)) // 2 * 2  # even, to keep the Bayer phase
        last = math.floor(top + rows + EDGE_ROWS) // 2 * 2
        picture = demosaic(window.pixels[first:last, box.left : box.right], self._flat.pixel_format)
        move = np.array([[1, 0, 0], [0, 1, round(first - top, 3)]], float)
        size = picture.shape[1], rows
        return cv2.warpAffine(picture, move, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)

    def _note(self, seam: _Seam) -> None:
        if self._seams and self._seams[-1][0] == self._rows:  # the belt stands
            _, last = self._seams.pop()
            is_vague = seam.is_vague or last.is_vague
            seam = replace(seam, is_vague=is_vague, disagrees=seam.disagrees | last.disagrees)
        self._seams.append((self._rows, seam))
        while self._seams[0][0] < self._rows - MEMORY_ROWS:
            self._seams.popleft()

    def _vetted(self, blob: Blob, height: int) -> Blob:
        """A sliding tablet is stitched in pieces, so a bad seam also rejects what comes just after it."""
        box, bands_per_px = blob.box, self._profiler.bands / self._flat.width
        columns = slice(int(box.left * bands_per_px), math.ceil(box.right * bands_per_px))
        is_doubted = any(
            seam.disagrees[columns].any() or (seam.is_vague and row > box.top + CELL_PX)
            for row, seam in self._seams
            if box.top - height < row < box.bottom + height
        )
        return Blob(box, fault=Reason.BAD_SEAM) if is_doubted and blob.footage else blob
