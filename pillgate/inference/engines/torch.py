"""The trained torch network as an engine: on a CPU, or on a card that has no TensorRT."""

import gc
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pillgate.imaging.pixels import Floats
from pillgate.inference.engines.base import IMAGENET, Levels
from pillgate.inference.engines.gpu.cuda import Cuda, Stream

LIBRARY = f"torch {torch.__version__}"
WARM_UPS = 2
CELL_PX = 8  # of an anomaly map, in the crop's pixels


def as_input(crops: Tensor, levels: Levels = IMAGENET) -> Tensor:
    """From bytes, N x H x W x RGB, to normalised pictures, N x RGB x H x W."""
    mean, deviation = (torch.tensor(each, device=crops.device) for each in levels)
    return ((crops.float() - mean) / deviation).permute(0, 3, 1, 2)


class AnomalyNetwork(nn.Module):
    """From crops to anomaly maps at 1/8 scale. A GPU normalises crops itself, and enters at `maps_of`."""

    levels = IMAGENET

    def forward(self, crops: Tensor) -> Tensor:
        return self.maps_of(as_input(crops, self.levels))

    def maps_of(self, pictures: Tensor) -> Tensor:
        """It may copy nothing from the host, or it could not be part of a CUDA graph."""
        raise NotImplementedError

    def blueprint(self) -> dict[str, Any]:
        """What `serialisation.rebuild` needs beside the weights, as JSON."""
        raise NotImplementedError


def sees_card() -> bool:
    return torch.cuda.is_available()


class TorchCpuEngine:
    name = "torch-cpu-f32"

    def __init__(self, network: AnomalyNetwork, threads: int) -> None:
        if threads:
            torch.set_num_threads(threads)
        self._network = network
        self.checksums: Floats = np.empty(0)

    def anomaly_maps(self, crops: Floats) -> Floats:
        """One at a time, so that the number of crops in a call cannot change a score."""
        with torch.inference_mode():
            given = torch.tensor(crops)
            maps = torch.cat([self._network(crop[None]) for crop in given])
            self.checksums = _checksums(given.sum((2, 3), dtype=torch.int32), maps).numpy()
        anomaly_maps: Floats = maps.numpy()
        return anomaly_maps


def checksums_of(pictures: Tensor, levels: Tensor, maps: Tensor) -> Tensor:
    """Rounding gives the crops' bytes back from the pictures, which `levels` normalised."""
    mean, deviation = levels[:, :, None, None]
    return _checksums((pictures * deviation + mean).round().sum((1, 3)), maps)


def _checksums(sums: Tensor, maps: Tensor) -> Tensor:
    return torch.cat([sums.float(), maps.amax((1, 2))[:, None]], 1)


def at_precision(network: AnomalyNetwork, precision: str, device: str) -> Callable[[Tensor], Tensor]:
    """From pictures to FP32 maps. In FP16, norms and the final comparison stay FP32."""
    half = precision == "fp16"
    network.to(device).to(memory_format=torch.channels_last)
    for layer in network.modules():
        if half and isinstance(layer, nn.Conv2d | nn.Linear):  # or autocast would convert them at every run
            layer.half()

    def maps_of(pictures: Tensor) -> Tensor:
        with torch.no_grad(), torch.autocast(device, torch.float16, enabled=half, cache_enabled=False):
            return network.maps_of(pictures.contiguous(memory_format=torch.channels_last)).float()

    return maps_of


class GraphRunner:
    """A CUDA graph for each batch size, so that the whole network costs the host one call."""

    def __init__(
        self,
        network: AnomalyNetwork,
        crop_shape: tuple[int, ...],
        precision: str,
        batch_sizes: tuple[int, ...],
        cuda: Cuda,
        stream: Stream,
    ) -> None:
        height, width = crop_shape[:2]
        self.levels, self.batch_sizes = network.levels, batch_sizes
        self.map_shape = height // CELL_PX, width // CELL_PX
        self._stream = torch.cuda.ExternalStream(stream)
        self._maps_of = at_precision(network, precision, "cuda")  # the graphs read its weights
        self._pictures = torch.zeros(max(batch_sizes), 3, height, width, device="cuda")
        self._maps = torch.zeros(max(batch_sizes), *self.map_shape, device="cuda")
        self._checksums = torch.zeros(max(batch_sizes), height + 1, device="cuda")
        self._levels = torch.tensor(network.levels, dtype=torch.float32, device="cuda")
        self.pictures, self.maps = self._pictures.data_ptr(), self._maps.data_ptr()
        self.checksums = self._checksums.data_ptr()
        cuda.drain()
        # Kernels chosen by a race would differ from one start to the next, and so would the scores.
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False):
            self._graphs = {size: self._captured(size) for size in batch_sizes}
        cuda.drain()

    def _captured(self, size: int) -> torch.cuda.CUDAGraph:
        def run() -> None:
            pictures = self._pictures[:size]
            maps = self._maps_of(pictures)
            self._maps[:size].copy_(maps)
            self._checksums[:size].copy_(checksums_of(pictures, self._levels, maps))

        aside, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with torch.cuda.stream(aside):
            for _ in range(WARM_UPS):
                run()
        aside.synchronize()
        gc.collect()  # an engine that was freed during the capture would spoil it
        with torch.cuda.graph(graph, stream=aside):
            run()
        return graph

    def enqueue(self, size: int) -> None:
        with torch.cuda.stream(self._stream):
            self._graphs[size].replay()

    def close(self) -> None:
        self._graphs.clear()
        del self._maps_of, self._pictures, self._maps, self._checksums, self._levels
        torch.cuda.empty_cache()
