"""Runs a TensorRT plan, with a context for each size of batch."""

import math
from typing import Any

from pillgate.core.progress import Progress
from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.cache import CacheEntry, digest
from pillgate.inference.gpu.cuda import Card, Cuda, Stream
from pillgate.inference.gpu.tensorrt_building import (
    BuildRequest,
    Plan,
    describe,
    logger_of,
    plan_for,
    require,
)

_FLOAT_BYTES = 4


class TensorRtRunner:
    @classmethod
    def of(
        cls,
        trt: Any,
        card: Card,
        order: BuildRequest,
        progress: Progress,
        anew: bool,
        cuda: Cuda,
        stream: Stream,
    ) -> "TensorRtRunner":
        plan, was_kept = plan_for(trt, card, order, progress, anew=anew)
        try:
            return cls(trt, plan, order.batches, cuda, stream)
        except EngineFault:
            if not was_kept:
                raise
        # Whatever made it stale was not in its key.
        return cls(trt, plan_for(trt, card, order, progress, anew=True)[0], order.batches, cuda, stream)

    def __init__(self, trt: Any, plan: Plan, batches: tuple[int, ...], cuda: Cuda, stream: Stream) -> None:
        self.levels, self.batches = plan.levels, batches
        self._trt, self._stream = trt, stream
        self._runtime = trt.Runtime(logger_of(trt))
        self._engine = engine = require(
            trt, self._runtime.deserialize_cuda_engine(plan.content), "load its plan"
        )
        _, *picture = engine.get_tensor_shape("pictures")
        _, rows, columns = engine.get_tensor_shape("maps")
        self.map_shape = rows, columns
        self.pictures = cuda.allocate(max(batches) * math.prod(picture) * _FLOAT_BYTES)
        self.maps = cuda.allocate(max(batches) * rows * columns * _FLOAT_BYTES)
        _, checksum_length = engine.get_tensor_shape("checksums")
        self.checksums = cuda.allocate(max(batches) * checksum_length * _FLOAT_BYTES)

        late = _LateKernels(
            trt, engine, CacheEntry("late-kernels", digest(plan.content), str(cuda.card), describe(trt))
        )
        self._late_kernels, self._contexts = late, {}
        for profile, size in enumerate(batches):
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
