"""Tells a new picture from old pixels under a fresh number, by remembering hashes of recent frames.

A sensor's noise never comes twice, whatever it looks at. So noisy pixels that were at the same place in an
earlier frame are stale. Clipped or noiseless ones prove nothing, unless a whole frame with an object recurs.
"""

import mmap
import os
import zlib
from collections.abc import Callable
from enum import Enum, auto
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from pillgate.imaging.compiled import Bytes2, Layout, kernel
from pillgate.imaging.pixels import Raw

SEGMENT_BYTES = 256
LEAST_STALE_SEGMENTS = 2  # one alone matches by a chance of the hash about once an hour
LEAST_NOISY_PIXELS = 12  # of a segment; with fewer, the same noise could come again by chance
SAME_COLOUR_BYTES = 6  # from a pixel to another of its colour, in Mono, Bayer and RGB alike
SAME_COLOUR_SEGMENTS = 3  # the same for segments
SEGMENTS_AT_ONCE = 256
FRAMES_KEPT = 4096  # four times the most buffers that a driver is given
SLOT_BITS = 22
SLOTS = 1 << SLOT_BITS

Indices = NDArray[np.intp]
Slots = Annotated[NDArray[np.uint32], Layout(np.uint32, 1, is_written=True)]
_MULTIPLIERS = np.random.default_rng(0).integers(2**64, size=SEGMENT_BYTES // 8, dtype=np.uint64) | 1
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, which spreads any sequence evenly
_HISTORY = np.dtype(
    [("count", "<u8"), ("is_frozen", "<u8"), ("frames", "<u8", FRAMES_KEPT), ("segments", "<u4", SLOTS)]
)


class Novelty(Enum):
    NEW = auto()
    REPEATED = auto()  # all of it, or a part
    BLANK = auto()  # noiseless empty belt once more, which is evidence of nothing


class FrameHistory:
    """Whole frames are kept in turn. A segment is kept until a later one happens to take its slot."""

    def __init__(self, shows_object: Callable[[Raw], bool], file: int | None = None) -> None:
        """A history in a `file` goes on from where the last one in it ended."""
        if file is not None:
            os.ftruncate(file, _HISTORY.itemsize)
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        memory = mmap.mmap(-1 if file is None else file, _HISTORY.itemsize, flags)
        self._memory = np.frombuffer(memory, _HISTORY)[0]
        self._frames, self._segments = self._memory["frames"], self._memory["segments"]
        self._shows_object = shows_object

    @property
    def is_frozen(self) -> bool:
        """Set by the history's user, and kept with it."""
        return bool(self._memory["is_frozen"])

    @is_frozen.setter
    def is_frozen(self, is_frozen: bool) -> None:
        self._memory["is_frozen"] = is_frozen

    def note(self, pixels: Raw) -> Novelty:
        """Compares a frame with the earlier ones, and remembers it."""
        data = pixels.reshape(-1)
        whole = len(data) - len(data) % SEGMENT_BYTES
        segments = data[:whole].reshape(-1, SEGMENT_BYTES)
        varied, known, frame_hash = _note_segments(segments, self._segments)
        if self._note_frame(int(frame_hash) ^ zlib.crc32(data[whole:].data)):
            is_repeated = _has_noise(segments, varied) or self._shows_object(pixels)
            return Novelty.REPEATED if is_repeated else Novelty.BLANK
        return Novelty.REPEATED if _has_noise(segments, known) else Novelty.NEW

    def _note_frame(self, frame_hash: int) -> bool:
        """Whether it was known."""
        count = int(self._memory["count"])
        if (self._frames[:count] == frame_hash).any():
            return True
        self._frames[count % FRAMES_KEPT] = frame_hash
        self._memory["count"] = count + 1
        return False


@kernel
def _note_segments(segments: Bytes2, slots: Slots) -> tuple[Indices, Indices, np.uint64]:
    """Remembers the varied ones. Gives their places, those of them that were known, and a hash of all."""
    words, count = segments.view(np.uint64), len(segments)
    contents, hashes = np.empty(count, np.uint64), np.empty(count, np.uint64)
    total, half = np.uint64(0), np.uint64(32)
    for place in range(count):
        content = np.uint64(0)
        for at in range(words.shape[1]):
            content += words[place, at] * _MULTIPLIERS[at]
        # It is tied to the segment's place, and stirred so that all its bits depend on all the pixels.
        stirred = content + np.uint64(place + 1) * _GOLDEN
        stirred = (stirred ^ stirred >> half) * _GOLDEN
        contents[place], hashes[place] = content, stirred ^ stirred >> half
        total += hashes[place]

    varied, known = np.empty(count, np.intp), np.empty(count, np.intp)
    varied_count = known_count = 0
    apart = SAME_COLOUR_SEGMENTS % max(count, 1)  # negative indices go round
    for place in range(count):
        # Equal neighbours are a clipped area, which would only crowd the others out.
        if contents[place] != contents[place - apart]:
            varied[varied_count], known[known_count] = place, place
            varied_count += 1
            if slots[hashes[place] >> np.uint64(64 - SLOT_BITS)] == np.uint32(hashes[place]):
                known_count += 1
    for place in varied[:varied_count]:
        slots[hashes[place] >> np.uint64(64 - SLOT_BITS)] = np.uint32(hashes[place])
    return varied[:varied_count], known[:known_count], total


def _has_noise(segments: Raw, chosen: Indices) -> bool:
    """Noise puts a pixel above both its neighbours or below both, which no edge or smooth shading does."""
    noisy, step = 0, SAME_COLOUR_BYTES
    for start in range(0, len(chosen), SEGMENTS_AT_ONCE):
        some = segments[chosen[start : start + SEGMENTS_AT_ONCE]]
        left, middle, right = some[:, : -2 * step], some[:, step:-step], some[:, 2 * step :]
        stands_out = (middle > np.maximum(left, right)) | (middle < np.minimum(left, right))
        stands_out &= (middle > 0) & (middle < 255)
        noisy += int((stands_out.sum(axis=1, dtype=np.uint8) >= LEAST_NOISY_PIXELS).sum())
        if noisy >= LEAST_STALE_SEGMENTS:
            return True
    return False
