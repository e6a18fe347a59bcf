"""Builds a plan with TensorRT 10, TensorRT 11 or TensorRT-RTX, and keeps it in the cache."""

import json
import tempfile
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pillgate.core.progress import Progress, phase
from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.cache import CacheEntry, digest
from pillgate.inference.gpu.cuda import Card
from pillgate.inference.networks.levels import Levels

OLDEST_MAJOR = 10
_METHOD = "2"  # raise it when the same order would give another plan


@dataclass(frozen=True)
class BuildRequest:
    onnx: bytes
    onnx_data: bytes
    precision: str
    batches: tuple[int, ...]  # each size gets a profile of exactly that shape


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
    cause, logger.first_error = logger.first_error or "it gives no reason", ""
    if result is None or result is False:
        raise EngineFault(
            f"TensorRT could not {doing} ({cause}). Check that it supports this card and driver."
        )
    return result


def plan_for(
    trt: Any, card: Card, order: BuildRequest, progress: Progress, *, anew: bool
) -> tuple[Plan, bool]:
    """With whether it came from the cache."""
    model = digest(order.onnx, order.onnx_data)
    entry = CacheEntry("plan", model, order.precision, str(order.batches), str(card), describe(trt), _METHOD)
    if not anew and (kept := entry.read()):
        levels, _, content = kept.partition(b"\n")
        return Plan(content, Levels(*map(tuple, json.loads(levels)))), True
    with phase(progress, f"Building tensorrt-{order.precision}"):
        plan = build(trt, order, card)
    entry.write(json.dumps(plan.levels).encode() + b"\n" + plan.content)
    return plan, False


def build(trt: Any, order: BuildRequest, card: Card) -> Plan:
    builder = trt.Builder(logger_of(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger_of(trt))  # it owns the weights, so it must outlive the build
    levels = _parse(parser, order)
    (_, *picture), (_, *cells) = network.get_input(0).shape, network.get_output(0).shape
    require(trt, min(*picture, *cells) > 0, "fix the size of a map")

    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    if hasattr(trt, "ComputeCapability"):
        _aim_at(card, trt, config)
    for size in order.batches:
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


def _parse(parser: Any, order: BuildRequest) -> Levels:
    import onnx  # a start from the cache does without it

    from pillgate.inference.gpu.graph import add_checksums, begin_at_pictures, halve, read_graph

    model = read_graph(order.onnx, order.onnx_data)
    levels = begin_at_pictures(model.graph)
    if order.precision == "fp16":
        halve(model.graph)
    add_checksums(model.graph, levels)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.onnx")
        onnx.save_model(model, path, save_as_external_data=bool(order.onnx_data), location="weights")
        if not parser.parse_from_file(str(path)):
            cause = parser.get_error(0).desc() if parser.num_errors else "it gives no reason"
            raise EngineFault(f"TensorRT could not read the network ({cause}). Install a newer TensorRT.")
    return levels
