"""Engines turn crops into raw heat maps. They know nothing of thresholds."""

import sys
import tempfile
from pathlib import Path
from typing import Protocol

import numpy as np

from pillgate.imaging.pixels import Floats

# Importing OpenVINO's converter sends telemetry, so make that import fail; OpenVINO runs without it.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

ONNX_DATA = "weights.data"  # what a graph too large for one file calls the other


class Engine(Protocol):
    name: str

    def heat_maps(self, crops: Floats) -> Floats:
        """From N x H x W x RGB bytes to N maps at 1/8 scale."""
        ...


def cpu_precisions() -> list[str]:
    """Fastest first."""
    capabilities = openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return ["bf16", "f32"] if "BF16" in capabilities else ["f32"]


class OpenVinoEngine:
    def __init__(
        self,
        onnx: bytes,
        crop_shape: tuple[int, int, int],
        precision: str,
        threads: int,
        onnx_data: bytes = b"",
    ) -> None:
        self.name = f"openvino-{precision}"
        core = openvino.Core()
        model = _read_apart(core, onnx, onnx_data) if onnx_data else core.read_model(onnx)
        # One fixed shape means one set of kernels: the size of a batch cannot change a score.
        model.reshape([1, *crop_shape])
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": precision,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
        }
        self._request = core.compile_model(model, "CPU", options).create_infer_request()

    def heat_maps(self, crops: Floats) -> Floats:
        return np.concatenate([self._request.infer([crop[None]])[0] for crop in crops])


def _read_apart(core: openvino.Core, onnx: bytes, data: bytes) -> openvino.Model:
    """OpenVINO reads a graph's outside weights only from disk."""
    core.set_property({"ENABLE_MMAP": False})
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "graph.onnx").write_bytes(onnx)
        Path(folder, ONNX_DATA).write_bytes(data)
        return core.read_model(Path(folder, "graph.onnx"))
