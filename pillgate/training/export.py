"""Exports a trained network as ONNX, with the reference maps that an engine must match.

The graph is `crops` (bytes, N x H x W x RGB) -> `pictures` (normalised) -> `maps`, for any N.
"""

import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from pillgate.inference.engines.base import Levels
from pillgate.inference.engines.torch import AnomalyNetwork, as_input
from pillgate.inference.recipe import ONNX_DATA, Network, Size
from pillgate.training.models.serialisation import pack_network

LARGEST_ONNX_BYTES = 1_900_000_000  # protobuf stops at 2 GiB


@torch.no_grad()
def freeze(network: nn.Module, crops: Tensor) -> tuple[Network, Size]:
    """The reference maps of `crops` are made on the CPU in FP32, whatever trained the network."""
    assert isinstance(network, AnomalyNetwork)
    network = network.cpu().eval().requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        first = network(crops[:1])
    maps = torch.cat([first, *(network(crop[None]) for crop in crops[1:])]).numpy()
    size = Size(
        parameters=sum(each.numel() for each in network.parameters()), flops=counter.get_total_flops()
    )
    weights, model = pack_network(network), _traced(network, crops[0])
    _begin_at_bytes(model.graph, network.levels)
    graph, data = _serialised(model, apart=len(weights) > LARGEST_ONNX_BYTES)
    return Network(graph, weights, maps, data), size


class _FromPictures(nn.Module):
    def __init__(self, network: AnomalyNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, pictures: Tensor) -> Tensor:
        return self.network.maps_of(pictures)


def _traced(network: AnomalyNetwork, crop: Tensor) -> onnx.ModelProto:
    pictures = as_input(torch.stack([crop, crop])).contiguous()  # torch would take a batch size of 1 as fixed
    # The exporter's notices are about its own insides. The parity check is what validates the result.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _FromPictures(network).eval(),
            (pictures,),
            input_names=["pictures"],
            output_names=["maps"],
            dynamic_shapes=({0: "batch"},),
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with paths of the training PC
    return model


def _begin_at_bytes(graph: onnx.GraphProto, levels: Levels) -> None:
    """These nodes are made here, under known names, so that a GPU's kernel can take their place."""
    batch, _, height, width = (
        side.dim_param or side.dim_value for side in graph.input[0].type.tensor_type.shape.dim
    )
    graph.value_info.append(graph.input.pop())
    graph.input.append(helper.make_tensor_value_info("crops", TensorProto.UINT8, [batch, height, width, 3]))
    graph.initializer.extend(
        numpy_helper.from_array(np.array(values, np.float32), f"crops.{name}")
        for name, values in levels._asdict().items()
    )
    entry = [
        helper.make_node("Cast", ["crops"], ["crops.levels"], "crops.cast", to=TensorProto.FLOAT),
        helper.make_node("Sub", ["crops.levels", "crops.mean"], ["crops.centred"], "crops.centre"),
        helper.make_node("Div", ["crops.centred", "crops.deviation"], ["crops.scaled"], "crops.scale"),
        helper.make_node("Transpose", ["crops.scaled"], ["pictures"], "crops.transpose", perm=[0, 3, 1, 2]),
    ]
    for place, node in enumerate(entry):
        graph.node.insert(place, node)


def _serialised(model: onnx.ModelProto, *, apart: bool) -> tuple[bytes, bytes]:
    if not apart:
        return bytes(model.SerializeToString()), b""
    with tempfile.TemporaryDirectory() as folder:
        graph = Path(folder, "graph.onnx")
        onnx.save_model(model, graph, save_as_external_data=True, location=ONNX_DATA)
        return graph.read_bytes(), Path(folder, ONNX_DATA).read_bytes()
