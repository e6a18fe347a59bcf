"""Builds, caches and runs a plan, with TensorRT 10, TensorRT 11 or TensorRT-RTX."""

import json
import math
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pillgate.core.progress import Progress, phase
from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.base import Levels
from pillgate.inference.engines.cache import CacheEntry, digest
from pillgate.inference.engines.gpu.cuda import Card, Cuda, Stream

OLDEST_MAJOR = 10
_METHOD = "2"  # raise it when the same request would give another plan

_FLOAT_BYTES = 4


@dataclass(frozen=True)
class BuildRequest:
    onnx: bytes
    onnx_data: bytes
    precision: str
    batch_sizes: tuple[int, ...]  # each size gets a profile of exactly that shape


@dataclass(frozen=True)
class Plan:
    content: bytes
    levels: Levels


def load_tensorrt() -> Any:
    if find_spec("tensorrt_rtx") and not find_spec("tensorrt"):
        return import_module("tensorrt_rtx")
    trt = import_module("tensorrt")
    if int(trt.__version__.partition(".")[0]) < OLDEST_MAJOR:
        raise EngineFault(f"TensorRT {trt.__version__} is too old. Install {OLDEST_MAJOR} or later.")
    return trt


def describe(trt: Any) -> str:
    return f"{'TensorRT-RTX' if trt.__name__ == 'tensorrt_rtx' else 'TensorRT'} {trt.__version__}"


@cache
def logger_of(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given for as long as the process lives."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.first_error = ""  # the later ones follow from it

        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.Severity.ERROR, trt.ILogger.Severity.INTERNAL_ERROR):
                self.first_error = self.first_error or message

    return Logger()


def require(trt: Any, result: Any, doing: str) -> Any:
    """TensorRT fails by answering None or False, and tells only its logger why."""
    logger = logger_of(trt)
    cause = logger.first_error or "it gives no reason"
    logger.first_error = ""
    if result is None or result is False:
        raise EngineFault(
            f"TensorRT could not {doing} ({cause}). Check that it supports this card and driver."
        )
    return result


def build(trt: Any, request: BuildRequest, card: Card) -> Plan:
    builder = trt.Builder(logger_of(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger_of(trt))  # it owns the weights, so it must outlive the build
    levels = _parse(parser, request)
    (_, *picture), (_, *cells) = network.get_input(0).shape, network.get_output(0).shape
    require(trt, min(*picture, *cells) > 0, "fix the size of a map")

    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    if hasattr(trt, "ComputeCapability"):
        _aim_at(card, trt, config)
    for size in request.batch_sizes:
        profile = builder.create_optimization_profile()
        profile.set_shape("pictures", *[(size, *picture)] * 3)
        require(trt, config.add_optimization_profile(profile) >= 0, f"take batches of {size}")
    # How fast each kernel was on this card, which shortens the build of any later recipe.
    timings = CacheEntry("timings", str(card), describe(trt))
    timing_cache = config.create_timing_cache(timings.read() or b"")
    if timing_cache is None or not config.set_timing_cache(timing_cache, False):
        timing_cache = require(trt, config.create_timing_cache(b""), "make a timing cache")
        require(trt, config.set_timing_cache(timing_cache, False), "take a timing cache")

    content = bytes(require(trt, builder.build_serialized_network(network, config), "build the network"))
    timings.write(bytes(timing_cache.serialize()))
    return Plan(content, levels)


def _aim_at(card: Card, trt: Any, config: Any) -> None:
    """Left alone, TensorRT-RTX builds for Ampere and later, and a Turing card could not load the plan."""
    targets = trt.ComputeCapability
    target = getattr(targets, "SM{}{}".format(*card.capability), targets.CURRENT)
    config.num_compute_capabilities = 1
    require(trt, config.set_compute_capability(target, 0), f"build for {card}")


def _parse(parser: Any, request: BuildRequest) -> Levels:
    import onnx  # a start from the cache does without it

    from pillgate.inference.engines.gpu.graph import add_checksums, begin_at_pictures, halve, read_graph

    model = read_graph(request.onnx, request.onnx_data)
    levels = begin_at_pictures(model.graph)
    if request.precision == "fp16":
        halve(model.graph)
    add_checksums(model.graph, levels)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.onnx")
        onnx.save_model(model, path, save_as_external_data=bool(request.onnx_data), location="weights")
        if not parser.parse_from_file(str(path)):
            cause = parser.get_error(0).desc() if parser.num_errors else "it gives no reason"
            raise EngineFault(f"TensorRT could not read the network ({cause}). Install a newer TensorRT.")
    return levels


class TensorRtRunner:
    @classmethod
    def of(
        cls, trt: Any, request: BuildRequest, progress: Progress, anew: bool, cuda: Cuda, stream: Stream
    ) -> "TensorRtRunner":
        """Loads the cached plan. If there is none that loads, one process builds it while others wait."""
        name = f"tensorrt-{request.precision}"
        model = digest(request.onnx, request.onnx_data)
        key = model, request.precision, str(request.batch_sizes), str(cuda.card), describe(trt), _METHOD
        entry = CacheEntry("plan", *key)
        while True:
            kept = None if anew else entry.read()
            if kept:
                levels, _, content = kept.partition(b"\n")
                plan = Plan(content, Levels(*map(tuple, json.loads(levels))))
                with suppress(EngineFault):  # whatever made it stale was not in its key
                    return cls(trt, plan, request.batch_sizes, cuda, stream)
            with entry.lock(progress, name):
                if anew or entry.read() == kept:
                    with phase(progress, f"Building {name}"):
                        plan = build(trt, request, cuda.card)
                    entry.write(json.dumps(plan.levels).encode() + b"\n" + plan.content)
                    return cls(trt, plan, request.batch_sizes, cuda, stream)

    def __init__(
        self, trt: Any, plan: Plan, batch_sizes: tuple[int, ...], cuda: Cuda, stream: Stream
    ) -> None:
        self.levels, self.batch_sizes = plan.levels, batch_sizes
        self._trt, self._stream = trt, stream
        self._runtime = trt.Runtime(logger_of(trt))
        self._engine = engine = require(
            trt, self._runtime.deserialize_cuda_engine(plan.content), "load its plan"
        )
        _, *picture = engine.get_tensor_shape("pictures")
        _, rows, columns = engine.get_tensor_shape("maps")
        self.map_shape = rows, columns
        self.pictures = cuda.allocate(max(batch_sizes) * math.prod(picture) * _FLOAT_BYTES)
        self.maps = cuda.allocate(max(batch_sizes) * rows * columns * _FLOAT_BYTES)
        _, checksum_length = engine.get_tensor_shape("checksums")
        self.checksums = cuda.allocate(max(batch_sizes) * checksum_length * _FLOAT_BYTES)

        late = _LateKernels(
            trt, engine, CacheEntry("late-kernels", digest(plan.content), str(cuda.card), describe(trt))
        )
        self._late_kernels = late
        self._contexts = {}
        for profile, size in enumerate(batch_sizes):
            context = require(trt, engine.create_execution_context(*late.config), "make a context")
            require(trt, context.set_optimization_profile_async(profile, stream), "choose a profile")
            require(trt, context.set_input_shape("pictures", (size, *picture)), f"take batches of {size}")
            require(trt, context.set_tensor_address("pictures", self.pictures), "take its input")
            require(trt, context.set_tensor_address("maps", self.maps), "take its output")
            require(trt, context.set_tensor_address("checksums", self.checksums), "take its output")
            self._contexts[size] = context
            self.enqueue(size)  # the first run is the slow one
        cuda.drain()
        late.keep()

    def enqueue(self, size: int) -> None:
        require(self._trt, self._contexts[size].execute_async_v3(self._stream), "run")

    def close(self) -> None:
        """Each must go before what made it."""
        self._contexts.clear()
        del self._late_kernels, self._engine, self._runtime


class _LateKernels:
    """TensorRT-RTX compiles on the card that runs. Left alone, it would swap kernels, and scores, mid-run."""

    def __init__(self, trt: Any, engine: Any, entry: CacheEntry) -> None:
        self.config: list[Any] = []
        self._entry, self._compiled = entry, None
        if hasattr(trt, "DynamicShapesKernelSpecializationStrategy"):
            config = require(trt, engine.create_runtime_config(), "configure its runtime")
            config.dynamic_shapes_kernel_specialization_strategy = (
                trt.DynamicShapesKernelSpecializationStrategy.EAGER
            )
            self._compiled = require(trt, config.create_runtime_cache(), "make a kernel cache")
            if (kept := entry.read()) and not self._compiled.deserialize(kept):
                self._compiled.reset()
            require(trt, config.set_runtime_cache(self._compiled), "take a kernel cache")
            self.config = [config]

    def keep(self) -> None:
        if self._compiled is not None and (content := self._compiled.serialize()) is not None:
            self._entry.write(bytes(content))
