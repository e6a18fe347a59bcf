"""What every exported network must bear, of either stage and preset."""

import numpy as np
import onnx
import torch
from onnx import TensorProto
from torch.utils._python_dispatch import TorchDispatchMode

from pillgate.inference.engines.gpu.cuda import Card
from pillgate.inference.engines.gpu.graph import add_checksums, begin_at_pictures, halve, read_graph
from pillgate.inference.engines.gpu.tensorrt import BuildRequest, build
from pillgate.inference.engines.openvino import openvino
from pillgate.inference.engines.torch import TorchCpuEngine, at_precision, checksums_of
from pillgate.training.models.serialisation import rebuild


def gap(maps, network):
    return np.abs(maps - network.maps[: len(maps)]).max() / network.maps.max()


def assert_exact(checksums, crops, maps):
    assert np.array_equal(checksums, np.column_stack([crops.sum(axis=(2, 3)), maps.max(axis=(1, 2))]))


def assert_tensorrt_rtx_builds(network, batch_sizes, precision="fp16", capability=(8, 9)):
    """The real library. It builds with no card, but cannot run what it has built."""
    import tensorrt_rtx

    card = Card("RTX", capability, 13000)
    plan = build(tensorrt_rtx, BuildRequest(network.onnx, network.onnx_data, precision, batch_sizes), card)
    assert len(plan.content) > len(network.weights) / 4


def assert_the_fp16_graph_is_sound(network, crops):
    model = read_graph(network.onnx, network.onnx_data)
    mean, deviation = np.array(levels := begin_at_pictures(model.graph), np.float32)
    halve(model.graph)
    add_checksums(model.graph, levels)
    graph = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    types = {each.name: each.type.tensor_type.elem_type for each in (*graph.value_info, *graph.output)}

    def types_of(*kinds):
        return {types[node.output[0]] for node in graph.node if node.op_type in kinds}

    assert types_of("Conv", "Gemm", "MatMul") == {TensorProto.FLOAT16}
    assert TensorProto.FLOAT16 not in types_of("Sub", "ReduceMean", "ReduceSum", "ReduceMax", "Softmax")
    assert types["maps"] == TensorProto.FLOAT

    # With its weights rounded, but not its sums; and in a batch, which the CPU's engine never is.
    core = openvino.Core()
    compiled = core.compile_model(
        core.read_model(model.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    maps, checksums = compiled(((crops[:2] - mean) / deviation).transpose(0, 3, 1, 2).copy()).to_tuple()
    assert gap(maps, network) < 0.02
    assert_exact(checksums, crops[:2], maps)


class NoHostTraffic(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        on_host = [
            each for each in arguments if isinstance(each, torch.Tensor) and each.is_cpu and each.dim()
        ]
        assert not on_host, f"{function} takes a tensor from the host"
        return function(*arguments, **(options or {}))


def assert_torch_runs_it(network, crops):
    rebuilt = rebuild(network.weights, *crops.shape[1:3])
    assert gap(TorchCpuEngine(rebuilt, 0).anomaly_maps(crops[:2]), network) < 1e-4

    mean, deviation = levels = torch.tensor(rebuilt.levels)
    pictures = ((torch.tensor(crops[:1]) - mean) / deviation).permute(0, 3, 1, 2)
    maps = at_precision(rebuilt, "fp16", "cpu")(pictures)
    assert 0 < gap(maps.numpy(), network) < 0.05
    assert_exact(checksums_of(pictures, levels, maps).numpy(), crops[:1], maps.numpy())

    # A CUDA graph can neither read a value back, which the meta device refuses, nor copy one in.
    rebuilt, pictures, levels = rebuilt.float().to("meta"), pictures.to("meta"), levels.to("meta")
    rebuilt.maps_of(pictures)
    with NoHostTraffic():
        maps = rebuilt.maps_of(pictures)
        assert maps.shape == network.maps[:1].shape
        checksums_of(pictures, levels, maps)
