"""The engines that could run a network on this PC. Only OpenVINO is loaded before it is asked for."""

import platform
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from pillgate.core.progress import Progress
from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.cache import digest
from pillgate.inference.engines.engine import Engine
from pillgate.inference.engines.on_openvino import OpenVinoEngine, cpu_precisions
from pillgate.inference.recipe import Network, Recipe

GPU_PRECISIONS = "fp16", "f32"
GPU_BATCHES = 1, 4, 16
MOST_FLOPS_A_BATCH = 1e12  # a lone tablet may be padded to the largest batch, and must not wait long for that
PATCH_SHARE, PATCH_MARGIN_PX = 1.5, 64  # more than acquisition ever leaves round a tablet


@dataclass(frozen=True)
class Wanted:
    """One stage of a recipe, and how it is to be opened."""

    network: Network
    recipe: Recipe
    threads: int  # 0 for every core
    progress: Progress
    anew: bool  # whatever the cache holds

    @property
    def crop_shape(self) -> tuple[int, int, int]:
        return self.recipe.settings.geometry.crop_shape

    @property
    def batches(self) -> tuple[int, ...]:
        if self.network is self.recipe.stage2:  # it gets one tablet at a time
            return (1,)
        most = max(1, MOST_FLOPS_A_BATCH / self.recipe.settings.sizes[0].flops)
        return tuple(size for size in GPU_BATCHES if size <= most)

    @property
    def patch_px(self) -> int:
        return round(PATCH_SHARE * self.recipe.settings.geometry.length.high) + PATCH_MARGIN_PX

    @cached_property
    def fingerprint(self) -> str:
        """Of the network and of the crops that it is proved on."""
        parts = (*vars(self.network).values(), self.recipe.reference.crops)
        return digest(*(part if isinstance(part, bytes) else np.asarray(part).tobytes() for part in parts))


@dataclass(frozen=True)
class Candidate:
    name: str
    device: str
    library: str
    open: Callable[[], Engine]


def _tensorrt(wanted: Wanted) -> list[Candidate]:
    from pillgate.inference.gpu.drivers import find_card

    card = find_card()  # first, since TensorRT can crash a process that has no driver
    from pillgate.inference.gpu import tensorrt_building as building
    from pillgate.inference.gpu.engine import GpuEngine
    from pillgate.inference.gpu.tensorrt_running import TensorRtRunner

    trt, network = building.load_tensorrt(), wanted.network

    def opened(precision: str) -> Engine:
        order = building.BuildRequest(network.onnx, network.onnx_data, precision, wanted.batches)
        runner = partial(TensorRtRunner.of, trt, card, order, wanted.progress, wanted.anew)
        return GpuEngine(f"tensorrt-{precision}", runner, wanted.recipe.reference.crops, wanted.patch_px)

    library = building.describe(trt)
    return [
        Candidate(f"tensorrt-{each}", str(card), library, partial(opened, each)) for each in GPU_PRECISIONS
    ]


def _torch_cuda(wanted: Wanted) -> list[Candidate]:
    from pillgate.inference.gpu.drivers import find_card

    card = find_card()  # first, since importing torch takes seconds
    from pillgate.inference.engines import on_torch
    from pillgate.inference.gpu.engine import GpuEngine
    from pillgate.inference.networks.rebuilding import rebuild

    if not on_torch.sees_card():
        raise EngineFault(
            f"{on_torch.LIBRARY} cannot use the card. Install a CUDA build that fits the driver."
        )

    def opened(precision: str) -> Engine:
        network = rebuild(wanted.network.weights, *wanted.crop_shape[:2])
        runner = partial(on_torch.GraphRunner, network, wanted.crop_shape, precision, wanted.batches)
        return GpuEngine(f"torch-cuda-{precision}", runner, wanted.recipe.reference.crops, wanted.patch_px)

    library = on_torch.LIBRARY
    return [
        Candidate(f"torch-cuda-{each}", str(card), library, partial(opened, each)) for each in GPU_PRECISIONS
    ]


def _openvino(wanted: Wanted) -> list[Candidate]:
    network, library = wanted.network, f"OpenVINO {version('openvino')}"

    def opened(precision: str) -> Engine:
        return OpenVinoEngine(network, wanted.crop_shape, precision, wanted.threads)

    return [
        Candidate(f"openvino-{each}", _cpu(), library, partial(opened, each))
        for each in cpu_precisions(network)
    ]


def _torch_cpu(wanted: Wanted) -> list[Candidate]:
    from pillgate.inference.engines.on_torch import LIBRARY, TorchCpuEngine

    opened = partial(TorchCpuEngine, wanted.network.weights, wanted.crop_shape, wanted.threads)
    return [Candidate(TorchCpuEngine.name, _cpu(), LIBRARY, opened)]


def _cpu() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return model[1] if model else platform.machine()


# The best first. Each gives its precisions, from the fastest to FP32.
FAMILIES: dict[str, Callable[[Wanted], list[Candidate]]] = {
    "tensorrt": _tensorrt,
    "torch-cuda": _torch_cuda,
    "openvino": _openvino,
    "torch-cpu": _torch_cpu,
}
