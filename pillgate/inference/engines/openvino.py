"""The engine that every PC has. OpenVINO is imported through this module, which bars its telemetry."""

import platform
import sys
import tempfile
from pathlib import Path

import numpy as np

from pillgate.imaging.pixels import Floats, Picture
from pillgate.inference.recipe import ONNX_DATA, Network

# Importing OpenVINO's converter, or NNCF, starts their telemetry. Both libraries do without these two.
for _unwanted in ("openvino.tools.ovc", "openvino_telemetry"):
    sys.modules.setdefault(_unwanted, None)  # type: ignore[arg-type]

import openvino  # noqa: E402
from openvino import opset13 as ops  # noqa: E402

__all__ = ["OpenVinoEngine", "cpu_precisions", "has_exact_int8", "openvino", "read_graph"]

EXACT_BETWEEN = "exact_between"  # an int8 graph with this note scores alike on PCs with bf16 and without


def cpu_precisions(network: Network) -> list[str]:
    """Fastest first."""
    usable = {"int8": bool(network.int8_graph) and has_exact_int8(), "bf16": _has_bf16(), "f32": True}
    return [precision for precision in usable if usable[precision]]


def has_exact_int8() -> bool:
    """An x86 without VNNI sums int8 products in 16 bits, which overflow. OpenVINO still claims INT8."""
    return platform.machine() != "x86_64" or "vnni" in Path("/proc/cpuinfo").read_text()


def _has_bf16() -> bool:
    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoEngine:
    def __init__(
        self, network: Network, crop_shape: tuple[int, int, int], precision: str, threads: int
    ) -> None:
        self.name = f"openvino-{precision}"
        core = openvino.Core()
        if precision == "int8":
            model = core.read_model(network.int8_graph, network.int8_data)
            # For what lies between its convolutions.
            precision = "bf16" if _has_bf16() and not model.has_rt_info(EXACT_BETWEEN) else "f32"
        else:
            model = read_graph(core, network)
        # One fixed shape means one set of kernels: the number of crops in a call cannot change a score.
        model.reshape([1, *crop_shape])
        _add_checksums(model)
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": precision,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
        }
        self._request = core.compile_model(model, "CPU", options).create_infer_request()
        self._crop = self._request.get_input_tensor().data[0]
        self.checksums: Floats = np.empty(0)

    def anomaly_maps(self, crops: Floats) -> Floats:
        maps, checksums = zip(*map(self._infer, crops), strict=True)
        self.checksums = np.concatenate(checksums)
        return np.concatenate(maps)

    def _infer(self, crop: Picture) -> tuple[Floats, Floats]:
        np.copyto(self._crop, crop)
        anomaly_map, checksum = self._request.infer().to_tuple()
        return anomaly_map, checksum


def _add_checksums(model: openvino.Model) -> None:
    """As a second output, so that a recipe's files need not hold it. Integers are never lowered to bf16."""
    [crops], [maps] = model.get_parameters(), model.get_results()
    sums = ops.reduce_sum(ops.convert(crops, "i32"), np.array([2, 3]))
    peak = ops.reduce_max(ops.reshape(maps.input_value(0), np.array([1, -1]), False), np.array([1]), True)
    model.add_results([ops.result(ops.concat([ops.convert(sums, "f32"), peak], 1))])


def read_graph(core: openvino.Core, network: Network) -> openvino.Model:
    if not network.onnx_data:
        return core.read_model(network.onnx)
    # OpenVINO reads a graph's outside weights only from disk.
    core.set_property({"ENABLE_MMAP": False})
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "graph.onnx").write_bytes(network.onnx)
        Path(folder, ONNX_DATA).write_bytes(network.onnx_data)
        return core.read_model(Path(folder, "graph.onnx"))
