"""A stand-in for the part of TensorRT that pillgate uses. Its plan is the ONNX, which OpenVINO runs."""

import json
import math
from enum import IntEnum

import numpy as np
import onnx

from pillgate.inference.engines.openvino import openvino
from tests.inference.gpu.card import card

__version__ = "11.4.0"
_TIMINGS = b"timings"
_TENSORS = "pictures", "maps", "checksums"


def _bend(maps, size, precision):
    """A test replaces this."""
    return maps


class ILogger:
    Severity = IntEnum("Severity", ["INTERNAL_ERROR", "ERROR", "WARNING", "VERBOSE"])


NetworkDefinitionCreationFlag = IntEnum("NetworkDefinitionCreationFlag", ["STRONGLY_TYPED"])
BuilderFlag = IntEnum("BuilderFlag", ["TF32"])


def _shape(value):
    return tuple(side.dim_value or -1 for side in value.type.tensor_type.shape.dim)


class ITensor:
    __slots__ = ["shape"]


class INetworkDefinition:
    def get_input(self, index):
        tensor = ITensor()
        tensor.shape = _shape(self._model.graph.input[index])
        return tensor

    def get_output(self, index):
        tensor = ITensor()
        tensor.shape = _shape(self._model.graph.output[index])
        return tensor


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse_from_file(self, model):
        self._network._model = onnx.load(model)
        onnx.checker.check_model(self._network._model, full_check=True)  # which refuses mixed operands too
        return True


class IOptimizationProfile:
    def set_shape(self, input, min, opt, max):
        card.demand(input == "pictures" and min <= opt <= max, "a profile is for the input, and in order")
        self._sizes = min[0], max[0]


class ITimingCache:
    def serialize(self):
        return memoryview(_TIMINGS)


class IBuilderConfig:
    __slots__ = "_profiles", "_target", "_timings", "num_compute_capabilities"

    def __init__(self):
        self._profiles, self._timings, self._target, self.num_compute_capabilities = [], None, None, 0

    def set_compute_capability(self, compute_capability, index):
        self._target = compute_capability
        return index < self.num_compute_capabilities

    def clear_flag(self, flag):
        card.demand(isinstance(flag, BuilderFlag), "a flag is a BuilderFlag")

    def add_optimization_profile(self, profile):
        self._profiles.append(profile._sizes)
        return len(self._profiles) - 1

    def create_timing_cache(self, serialized_timing_cache):
        card.calls["timings reused"] += serialized_timing_cache == _TIMINGS
        return ITimingCache() if serialized_timing_cache in (b"", _TIMINGS) else None

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = cache
        return True


class Builder:
    def __init__(self, logger):
        card.call("builder")

    def create_network(self, flags):
        card.demand(
            flags >> NetworkDefinitionCreationFlag.STRONGLY_TYPED & 1, "version 10 needs STRONGLY_TYPED"
        )
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        card.call("build")
        card.demand(config._profiles and config._timings, "a build has profiles and a timing cache")
        target = card.capability
        if "ComputeCapability" in globals() and config._target is not ComputeCapability.CURRENT:
            target = divmod(config._target or 80, 10)
        header = json.dumps([__version__, target, config._profiles]).encode()
        return memoryview(header + b"\n" + network._model.SerializeToString())


class Runtime:
    def __init__(self, logger):
        card.call("runtime")
        self._logger = logger

    def deserialize_cuda_engine(self, serialized_engine):
        header, _, graph = serialized_engine.partition(b"\n")
        version, capability, profiles = json.loads(header)
        if (version, tuple(capability)) != (__version__, card.capability) or card.fault() == "stale plan":
            return self._logger.log(ILogger.Severity.ERROR, "The engine plan file is not compatible")
        return ICudaEngine(graph, profiles)


# These four are TensorRT-RTX's alone.
ComputeCapability = IntEnum("ComputeCapability", {"CURRENT": 1, "SM75": 75})
DynamicShapesKernelSpecializationStrategy = IntEnum("DynamicShapesKernelSpecializationStrategy", ["EAGER"])


class IRuntimeConfig:
    __slots__ = "_cache", "dynamic_shapes_kernel_specialization_strategy"

    def create_runtime_cache(self):
        return IRuntimeCache()

    def set_runtime_cache(self, cache):
        self._cache = cache
        return True


class IRuntimeCache:
    _content = b""

    def deserialize(self, blob):
        card.calls["kernels reused"] += blob == b"kernels"
        return True

    def reset(self):
        self._content = b""

    def serialize(self):
        return memoryview(self._content)


class ICudaEngine:
    def __init__(self, graph, profiles):
        parsed, core = onnx.load_from_string(graph).graph, openvino.Core()
        self._shapes = {value.name: _shape(value) for value in (*parsed.input, *parsed.output)}
        halves = any(each.data_type == onnx.TensorProto.FLOAT16 for each in parsed.initializer)
        self._profiles, self._taken, self._precision = profiles, set(), "fp16" if halves else "f32"
        model = core.read_model(graph)
        model.reshape([1, *self._shapes["pictures"][1:]])
        self._model = core.compile_model(
            model, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
        )

    def get_tensor_shape(self, name):
        return self._shapes[name]

    def create_runtime_config(self):
        return IRuntimeConfig()

    def create_execution_context(self, runtime_config=None):
        card.call("context")
        if "DynamicShapesKernelSpecializationStrategy" in globals():
            card.demand(
                runtime_config.dynamic_shapes_kernel_specialization_strategy, "kernels must not be swapped"
            )
            runtime_config._cache._content = b"kernels"
        return IExecutionContext(self)


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._profile, self._size, self._addresses = engine, None, None, {}

    def set_optimization_profile_async(self, profile_index, stream_handle):
        card.demand(profile_index not in self._engine._taken, "each context has a profile of its own")
        self._engine._taken.add(profile_index)
        card.enqueue("profile", stream_handle, lambda: None)
        self._profile, self._size = self._engine._profiles[profile_index], None
        return True

    def set_input_shape(self, name, shape):
        (least, most), self._size = self._profile, shape[0]
        return least <= shape[0] <= most and shape[1:] == self._engine._shapes[name][1:]

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return name in self._engine._shapes

    def execute_async_v3(self, stream_handle):
        card.demand(self._size and len(self._addresses) == 3, "shapes and addresses are set before a run")
        engine, fault = self._engine, card.fault()
        pictures, maps, checksums = map(self._floats, _TENSORS)

        def run():
            card.strike(fault)
            card.calls[f"batch of {self._size}"] += 1
            if fault == "no run":
                return
            padding = np.zeros_like(maps[:1]), np.zeros_like(checksums[:1])
            outputs = [engine._model(each[None]).to_tuple() if each.any() else padding for each in pictures]
            made, checksums[:] = map(np.concatenate, zip(*outputs, strict=True))
            bent = _bend(made, self._size, engine._precision)
            if bent is not made:  # as other arithmetic would, it bends the graph's own maximum too
                checksums[:, -1] = bent.max(axis=(1, 2))
            if fault != "stale maps":
                maps[:] = bent
            if fault == "swapped":
                maps[:2], checksums[:2] = maps[[1, 0]], checksums[[1, 0]]
            if fault == "nan":
                maps[0, 0, 0] = np.nan

        read, *written = (card.buffer_at(self._addresses[name]) for name in _TENSORS)
        card.enqueue("network", stream_handle, run, [read], written)
        return fault != "refusal"

    def _floats(self, name):
        shape = self._size, *self._engine._shapes[name][1:]
        return card.view(self._addresses[name], 4 * math.prod(shape)).view(np.float32).reshape(shape)
