"""A pipeline as an engine, once it has shown on this very card what no reference crop can."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from pillgate.imaging.crop import CropSource
from pillgate.imaging.pixels import Floats
from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.gpu.cuda import Cuda
from pillgate.inference.engines.gpu.drivers import open_cuda
from pillgate.inference.engines.gpu.pipeline import GpuPipeline, MakeRunner, Scored
from pillgate.inference.engines.gpu.self_test import try_kernels

FEWEST_TRIED = 4

SMALL_CROP, SCALES = (24, 40, 3), (1.1, 0.6)


def steady_batches(
    maps_at: Callable[[int, Floats], Floats], sizes: tuple[int, ...], sample: Floats
) -> tuple[int, ...]:
    """The largest size in which neither place nor company matters, and the smaller ones that match it.

    `maps_at(size, crops)` runs them in batches of that size, padding the last.
    """
    crops = sample[np.linspace(0, len(sample) - 1, max(*sizes, FEWEST_TRIED)).astype(int)]

    def agrees(size: int, expected: Floats) -> bool:
        moved, alone = np.roll(np.arange(len(crops)), 1), [len(crops) - 1]
        return all(
            np.array_equal(maps_at(size, crops[some]), expected[some], equal_nan=True)
            for some in (moved, alone)
        )

    for largest in sorted(sizes, reverse=True):
        expected = maps_at(largest, crops)
        if agrees(largest, expected):
            return *(size for size in sizes if size < largest and agrees(size, expected)), largest
    raise EngineFault(
        "It gives one crop different scores from run to run. Have the card tested, or update its driver."
    )


class GpuEngine:
    """Uses only those sizes of batch that give `sample`, a few crops, the very same maps."""

    def __init__(
        self, name: str, make_runner: MakeRunner, sample: Floats, patch_px: int, cuda: Cuda | None = None
    ) -> None:
        self.name, cuda = name, cuda or open_cuda()
        try_kernels(cuda, SMALL_CROP, SCALES)
        self.pipeline = GpuPipeline(cuda, make_runner, sample.shape[1:], patch_px)
        self.pipeline.batches = steady_batches(self._maps_in_batches_of, self.pipeline.batches, sample)

    @property
    def checksums(self) -> Floats:
        return np.array(self.pipeline.checksums)

    def heat_maps(self, crops: Floats) -> Floats:
        return np.array([heat_map for _, heat_map in self.score(crops, -math.inf)])

    def score(self, tablets: Sequence[CropSource] | Floats, maps_above: float) -> list[Scored]:
        return self.pipeline.score(tablets, maps_above)

    def _maps_in_batches_of(self, size: int, crops: Floats) -> Floats:
        self.pipeline.batches = (size,)
        return self.heat_maps(crops)
