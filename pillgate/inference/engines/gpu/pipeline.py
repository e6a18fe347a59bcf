"""Tablets in, scores out. While the card works on one mini-batch, the next is packed and copied.

host:         pack A | pack B |      read A | pack A ...
A's stream:          | copy in |      | scores out, then maps of rejects
B's stream:                   | copy in |
work stream:                   | cut, network, score A | cut, network, score B |

Any of these steps could fail in silence, and leave earlier tablets in its buffer. So a score counts only if
its mini-batch's serial number comes back, the kernel's sums of the crop that it cut are the graph's sums of
the crop that it read, and the graph's maximum is that score.
"""

import math
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

import numpy as np

from pillgate.imaging.crop import CropSource
from pillgate.imaging.pixels import Floats
from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.base import CURE, Levels, Scored, check_result
from pillgate.inference.engines.gpu.cuda import Address, Cuda, Stream, cubin_for
from pillgate.inference.engines.gpu.staging import StagingBuffer

THREADS = 256
LEAST_STAGING_BYTES = 12 << 20
_MOST_BYTES_A_PIXEL = 18  # RGB8, with its dark and its gains
_FLOAT_BYTES = _INT_BYTES = 4
_SERIALS = 1 << 31


class Runner(Protocol):
    """A network on the card. It reads and writes FP32 at fixed addresses, on the stream it was made for."""

    levels: Levels
    batch_sizes: tuple[int, ...]
    map_shape: tuple[int, int]
    pictures: Address
    maps: Address

    @property
    def checksums(self) -> Address | None:
        """Where its graph puts them. None only for what stands in a network's place, to try the kernels."""

    def enqueue(self, size: int) -> None: ...

    def close(self) -> None: ...


MakeRunner = Callable[[Cuda, Stream], Runner]


class _Slot:
    """All that one mini-batch in flight needs."""

    def __init__(self, cuda: Cuda, runner: Runner, crop_shape: tuple[int, ...], room: int) -> None:
        most, cells = max(runner.batch_sizes), math.prod(runner.map_shape)
        self.stream = cuda.stream()
        self.copied, self.scored, self.back = cuda.event(), cuda.event(), cuda.event()
        self.staging = StagingBuffer(cuda.pinned(room), crop_shape, runner.levels)
        self.scores = cuda.pinned(most * _FLOAT_BYTES).view(np.float32)
        self.maps = cuda.pinned(most * cells * _FLOAT_BYTES).view(np.float32).reshape(most, *runner.map_shape)
        rows = crop_shape[0]
        self.cut_sums = cuda.pinned(most * (1 + rows) * _INT_BYTES).view(np.int32).reshape(most, -1)
        self.checksums = cuda.pinned(most * (rows + 1) * _FLOAT_BYTES).view(np.float32).reshape(most, -1)
        self.staged_on_card, self.scores_on_card, self.maps_on_card = map(
            cuda.allocate, (room, self.scores.nbytes, self.maps.nbytes)
        )
        self.count = self.serial = 0


class GpuPipeline:
    """All memory is allocated here, once. `patch_px` is the longest side that a raw patch can have."""

    def __init__(
        self, cuda: Cuda, make_runner: MakeRunner, crop_shape: tuple[int, ...], patch_px: int
    ) -> None:
        self._cuda, self._size = cuda, crop_shape[:2]
        runners: list[Runner] = []
        self.close = weakref.finalize(self, _release, cuda, runners)
        cubin = cubin_for(cuda.card.capability)
        with cuda.current():
            self._cut, self._score = cuda.kernels(cubin, cut_crops=6, score_maps=4)
            self._work = cuda.stream()
            runners.append(make_runner(cuda, self._work))
            [self._runner] = runners
            room = LEAST_STAGING_BYTES + _MOST_BYTES_A_PIXEL * patch_px**2
            self._slots = deque(_Slot(cuda, self._runner, crop_shape, room) for _ in range(2))
        self.batch_sizes = self._runner.batch_sizes
        self.checksums: list[Floats] = []  # the graph's, for each tablet of the last call
        self._is_sound, self._serial = True, 0

    def score(self, tablets: Sequence[CropSource] | Floats, maps_above: float) -> list[Scored]:
        """Only the maps of scores above `maps_above`, or NaN, are copied back."""
        if not (self._is_sound and self.close.alive):
            raise EngineFault("The engine failed earlier, and may still hold other tablets. Restart it.")
        results: list[Scored] = []
        self.checksums = []
        self._is_sound = False  # until every result is back
        sent = 0
        with self._cuda.current():
            while len(results) < len(tablets):
                self._slots.rotate()
                slot = self._slots[0]
                if slot.count:
                    results += self._collect(slot, maps_above)
                if sent < len(tablets):
                    slot.serial = self._serial = (self._serial + 1) % _SERIALS
                    slot.count = slot.staging.pack(tablets[sent : sent + max(self.batch_sizes)], slot.serial)
                    self._submit(slot)
                    sent += slot.count
        self._is_sound = True
        return results

    def _submit(self, slot: _Slot) -> None:
        cuda, runner, work = self._cuda, self._runner, self._work
        height, width = self._size
        size = min(size for size in self.batch_sizes if size >= slot.count)
        tile_px = slot.staging.tile_px
        cuda.upload(slot.staged_on_card, slot.staging.packed, slot.stream)
        cuda.record(slot.copied, slot.stream)

        cuda.make_wait(work, slot.copied)
        tiles = math.ceil(width / tile_px), math.ceil(height / tile_px), size
        cut = slot.staged_on_card, runner.pictures, slot.count, height, width, tile_px
        cuda.launch(self._cut, tiles, THREADS, work, *cut)
        runner.enqueue(size)
        if runner.checksums is not None:  # on this stream, since the next mini-batch will overwrite them
            slot.checksums.fill(np.nan)
            cuda.download(slot.checksums[: slot.count], runner.checksums, work)
        maps = runner.maps, slot.maps_on_card, slot.scores_on_card, slot.maps[0].size
        cuda.launch(self._score, (slot.count, 1, 1), THREADS, work, *maps)
        cuda.record(slot.scored, work)

        slot.scores.fill(np.nan)  # so that a copy that never comes cannot leave another tablet's score
        cuda.make_wait(slot.stream, slot.scored)
        cuda.download(slot.scores[: slot.count], slot.scores_on_card, slot.stream)
        cuda.download(slot.cut_sums[: slot.count], slot.staged_on_card + slot.staging.sums_at, slot.stream)
        cuda.record(slot.back, slot.stream)

    def _collect(self, slot: _Slot, maps_above: float) -> list[Scored]:
        cuda = self._cuda
        cuda.wait(slot.back)
        scores = slot.scores[: slot.count].tolist()
        slot.count = 0
        self._check(slot, scores)
        wanted = [place for place, score in enumerate(scores) if not score <= maps_above]
        for place in wanted:
            cuda.download(slot.maps[place], slot.maps_on_card + place * slot.maps[0].nbytes, slot.stream)
        if wanted:
            cuda.record(slot.back, slot.stream)
            cuda.wait(slot.back)
        if not all(math.isnan(scores[place]) or slot.maps[place].max() == scores[place] for place in wanted):
            raise EngineFault(f"The card sent a heat map that is not its tablet's. {CURE}")
        return [
            (score, slot.maps[place].copy() if place in wanted else None)
            for place, score in enumerate(scores)
        ]

    def _check(self, slot: _Slot, scores: list[float]) -> None:
        if (slot.cut_sums[: len(scores), 0] != slot.serial).any():
            raise EngineFault(f"The card answered with an earlier batch. {CURE}")
        if self._runner.checksums is not None:
            for place, score in enumerate(scores):
                check_result(score, slot.cut_sums[place, 1:], slot.checksums[place])
            self.checksums.extend(slot.checksums[: len(scores)].copy())


def _release(cuda: Cuda, runners: list[Runner]) -> None:
    # After a CUDA error every call fails, and only the end of the process frees anything.
    with suppress(EngineFault), cuda.current():
        cuda.drain()
        for runner in runners:
            runner.close()
        cuda.free_all()
