"""Freezes a taught network as ONNX, with the evidence that an engine must match."""

import logging
import tempfile
import warnings
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from pillgate.inference.engines import ONNX_DATA
from pillgate.inference.recipe import Network, Size
from pillgate.inference.trainer import packed

LARGEST_ONNX_BYTES = 1_900_000_000  # protobuf stops at 2 GiB


@torch.no_grad()
def freeze(network: nn.Module, crops: Tensor) -> tuple[Network, Size]:
    """The reference maps of `crops` are made on the CPU in FP32, whatever taught the network."""
    network = network.cpu().eval().requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        first = network(crops[:1])
    maps = torch.cat([first, *(network(crop[None]) for crop in crops[1:])]).numpy()
    size = Size(
        parameters=sum(each.numel() for each in network.parameters()), flops=counter.get_total_flops()
    )
    weights = packed(network.state_dict())
    graph, data = _to_onnx(network, crops[:1], apart=len(weights) > LARGEST_ONNX_BYTES)
    return Network(graph, weights, maps, data), size


def _to_onnx(network: nn.Module, crop: Tensor, *, apart: bool) -> tuple[bytes, bytes]:
    # The exporter's notices are about its own insides. The parity check is what proves the result.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network, (crop,), input_names=["crops"], output_names=["maps"], opset_version=18, verbose=False
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with paths of the PC that taught
    if not apart:
        return bytes(model.SerializeToString()), b""
    with tempfile.TemporaryDirectory() as folder:
        graph = Path(folder, "graph.onnx")
        onnx.save_model(model, graph, save_as_external_data=True, location=ONNX_DATA)
        return graph.read_bytes(), Path(folder, ONNX_DATA).read_bytes()
