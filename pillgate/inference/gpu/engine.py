"""A pipeline as an engine, once it has shown on this very card what no reference crop can."""

import math
from collections.abc import Sequence

import numpy as np

from pillgate.imaging.cutting import CropSource
from pillgate.imaging.pixels import Floats
from pillgate.inference.gpu.batching import steady_batches
from pillgate.inference.gpu.cuda import Cuda
from pillgate.inference.gpu.drivers import open_cuda
from pillgate.inference.gpu.pipeline import GpuPipeline, MakeRunner, Scored
from pillgate.inference.gpu.trying import try_kernels

SMALL_CROP, SCALES = (24, 40, 3), (1.1, 0.6)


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
