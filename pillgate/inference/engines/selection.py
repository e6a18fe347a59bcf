"""Takes the best engine that passes validation on this PC. Only OpenVINO is imported up front."""

import platform
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import numpy as np

from pillgate.core.errors import CheckFailed, PillgateError, extra_cure, naming_camera
from pillgate.core.progress import Progress, phase
from pillgate.imaging.pixels import Floats
from pillgate.inference.choice import Choice, EngineFault, EngineName
from pillgate.inference.engines.base import Engine
from pillgate.inference.engines.cache import CacheEntry, digest
from pillgate.inference.engines.gpu import tensorrt
from pillgate.inference.engines.gpu.cuda import Card
from pillgate.inference.engines.gpu.engine import GpuEngine
from pillgate.inference.engines.gpu.pipeline import MakeRunner
from pillgate.inference.engines.gpu.support import JETSON_CURE, is_jetson, open_supported
from pillgate.inference.engines.openvino import OpenVinoEngine, cpu_precisions
from pillgate.inference.recipe import Network, Recipe
from pillgate.inference.stage import ReferenceScores, Stage

GPU_PRECISIONS = "fp16", "f32"
GPU_BATCH_SIZES = 1, 4, 16
MAX_BATCH = 4  # a station's default, so that `inspect` scores as the line does
MOST_FLOPS_A_RUN = 1e12  # a lone tablet may be padded to the largest batch size, and must not wait long
PATCH_SHARE, PATCH_MARGIN_PX = 1.5, 64  # more than acquisition ever leaves round a tablet

S = TypeVar("S", bound=Stage)
_METHOD = "2"  # raise it when reference scores cached by earlier code must no longer count
Validate = Callable[[Engine, ReferenceScores], S]


@dataclass(frozen=True)
class EngineRequest:
    """One stage of a recipe, and how it is to be opened."""

    network: Network
    recipe: Recipe
    threads: int  # 0 for every core
    progress: Progress
    anew: bool  # whatever the cache holds
    max_batch: int = MAX_BATCH  # the most tablets that it will get at once

    @property
    def crop_shape(self) -> tuple[int, int, int]:
        return self.recipe.settings.geometry.crop_shape

    @property
    def batch_sizes(self) -> tuple[int, ...]:
        """Those that are built, whatever `max_batch` is, so that one plan serves every station."""
        if self.network is self.recipe.stage2:  # it gets one tablet at a time
            return (1,)
        most = max(1, MOST_FLOPS_A_RUN / self.recipe.settings.sizes[0].flops)
        return tuple(size for size in GPU_BATCH_SIZES if size <= most)

    @property
    def patch_px(self) -> int:
        return round(PATCH_SHARE * self.recipe.settings.geometry.length.high) + PATCH_MARGIN_PX

    @cached_property
    def fingerprint(self) -> str:
        """Of the network and of the crops that it is validated on."""
        parts = (*vars(self.network).values(), self.recipe.reference.crops)
        return digest(*(part if isinstance(part, bytes) else np.asarray(part).tobytes() for part in parts))


@dataclass(frozen=True)
class Candidate:
    name: str
    device: str
    library: str
    open: Callable[[], Engine]
    settings: tuple[str, ...] = ()  # whatever else its scores depend on


def _tensorrt(request: EngineRequest) -> list[Candidate]:
    card = open_supported().card  # first, since TensorRT can crash a process that has no driver
    trt, network = tensorrt.load_tensorrt(), request.network

    def runner(precision: str) -> MakeRunner:
        build = tensorrt.BuildRequest(network.onnx, network.onnx_data, precision, request.batch_sizes)
        return partial(tensorrt.TensorRtRunner.of, trt, build, request.progress, request.anew)

    return _on_card("tensorrt", card, tensorrt.describe(trt), request, runner)


def _torch_cuda(request: EngineRequest) -> list[Candidate]:
    card = open_supported().card  # first, since importing torch takes seconds
    from pillgate.inference.engines.torch import LIBRARY, GraphRunner, sees_card
    from pillgate.training.models.serialisation import rebuild

    if not sees_card():
        raise EngineFault(f"{LIBRARY} cannot use the card. Install a CUDA build that fits the driver.")

    def runner(precision: str) -> MakeRunner:
        network = rebuild(request.network.weights, *request.crop_shape[:2])
        return partial(GraphRunner, network, request.crop_shape, precision, request.batch_sizes)

    return _on_card("torch-cuda", card, LIBRARY, request, runner)


def _on_card(
    family: str, card: Card, library: str, request: EngineRequest, runner: Callable[[str], MakeRunner]
) -> list[Candidate]:
    largest = max(size for size in request.batch_sizes if size <= request.max_batch)

    def opened(precision: str) -> Engine:
        crops = request.recipe.reference.crops
        return GpuEngine(
            f"{family}-{precision}", runner(precision), crops, request.patch_px, max_batch=largest
        )

    return [
        Candidate(f"{family}-{each}", str(card), library, partial(opened, each), (f"batches of {largest}",))
        for each in GPU_PRECISIONS
    ]


def _openvino(request: EngineRequest) -> list[Candidate]:
    def opened(precision: str) -> Engine:
        return OpenVinoEngine(request.network, request.crop_shape, precision, request.threads)

    library = f"OpenVINO {version('openvino')}"
    return [
        Candidate(f"openvino-{each}", _cpu(), library, partial(opened, each))
        for each in cpu_precisions(request.network)
    ]


def _torch_cpu(request: EngineRequest) -> list[Candidate]:
    from pillgate.inference.engines.torch import LIBRARY, TorchCpuEngine
    from pillgate.training.models.serialisation import rebuild

    def opened() -> Engine:
        return TorchCpuEngine(rebuild(request.network.weights, *request.crop_shape[:2]), request.threads)

    return [Candidate(TorchCpuEngine.name, _cpu(), LIBRARY, opened)]


def _cpu() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return model[1] if model else platform.machine()


# The best first. Each gives its precisions, from the fastest to FP32.
FAMILIES: dict[str, Callable[[EngineRequest], list[Candidate]]] = {
    "tensorrt": _tensorrt,
    "torch-cuda": _torch_cuda,
    "openvino": _openvino,
    "torch-cpu": _torch_cpu,
}


def open_best_engine(name: EngineName, wanted: Sequence[tuple[EngineRequest, Validate[S]]]) -> list[S]:
    """The best family that can run them all. Each `Validate` raises CheckFailed to refuse an engine."""
    passed_over: dict[str, str] = {}
    for family in FAMILIES if name == "auto" else [name]:
        stages = []
        try:
            for request, validate in wanted:
                refusals = dict(passed_over)
                with _blaming_the_engine():  # a missing card or library is no one camera's trouble
                    candidates = FAMILIES[family](request)
                with naming_camera(request.recipe.camera):
                    stages.append(_fastest_of(candidates, request, validate, refusals))
        except EngineFault as fault:
            passed_over = refusals | {family: str(fault)}
        else:
            return stages
    if name == "auto":
        raise CheckFailed(f"No engine can run this recipe. With openvino: {passed_over['openvino']}")
    raise CheckFailed(f"The engine {name} cannot start. {passed_over[name]} Or choose the engine `auto`.")


def _fastest_of(
    candidates: list[Candidate], request: EngineRequest, validate: Validate[S], passed_over: dict[str, str]
) -> S:
    """What FP32 scores rightly and still refuses is the recipe's fault, so no other family is tried."""
    *faster, exact = candidates
    for candidate in faster:
        try:
            return _Attempt(candidate, request, last=False).open(validate, passed_over)
        except CheckFailed as refusal:
            passed_over[candidate.name] = str(refusal)
    return _Attempt(exact, request, last=True).open(validate, passed_over)


class _Attempt:
    """One try of a candidate. It stands in for the engine, so that a cached refusal need not open it."""

    def __init__(self, candidate: Candidate, request: EngineRequest, *, last: bool) -> None:
        self.name, self._candidate, self._wanted, self._last = candidate.name, candidate, request, last
        self._entry = CacheEntry(
            "proof",
            request.fingerprint,
            candidate.name,
            candidate.device,
            candidate.library,
            _METHOD,
            *candidate.settings,
        )

    def open(self, validate: Validate[S], passed_over: dict[str, str]) -> S:
        """With a cold or stale cache, one process scores the reference crops, and others take its result."""
        stage, anew = None, self._wanted.anew
        with _blaming_the_engine():
            while stage is None:
                kept = None if anew else self._entry.read()
                stage = self._from_cache(validate, kept) if kept else None
                cached = stage is not None
                if not cached:
                    with self._entry.lock(self._wanted.progress, self.name):
                        if anew or self._entry.read() == kept:
                            stage = self._from_scratch(validate)
            stage.engine = self._engine
            stage.start_probing()
        device, library = self._candidate.device, self._candidate.library
        stage.choice = Choice(self.name, stage.threshold, device, library, cached, dict(passed_over))
        return stage

    def _from_cache(self, validate: Validate[S], kept: bytes) -> S | None:
        scores = ReferenceScores.from_bytes(kept)
        try:
            stage = validate(self, scores)
        except CheckFailed:
            if self._last:  # a stale refusal may cost speed, but never the start
                return None
            raise
        if not scores.still_holds(self._engine, self._wanted.recipe.reference):
            return None
        if scores.to_bytes() != kept:
            self._entry.write(scores.to_bytes())
        return stage

    def _from_scratch(self, validate: Validate[S]) -> S:
        engine, scores = self._engine, ReferenceScores()
        try:
            with phase(self._wanted.progress, f"Proving {self.name}"):
                return validate(engine, scores)
        finally:
            if scores.map_gaps:  # a refusal is cached too
                self._entry.write(scores.to_bytes())

    @cached_property
    def _engine(self) -> Engine:
        return self._candidate.open()

    @property
    def checksums(self) -> Floats:
        return self._engine.checksums

    def anomaly_maps(self, crops: Floats) -> Floats:
        return self._engine.anomaly_maps(crops)


@contextmanager
def _blaming_the_engine() -> Iterator[None]:
    try:
        yield
    except PillgateError:
        raise
    except ModuleNotFoundError as error:
        extra = "gpu" if (error.name or "").startswith(("cuda", "onnx", "pycuda", "tensorrt")) else "train"
        if extra == "gpu" and is_jetson():
            raise EngineFault(f"It needs {error.name}. {JETSON_CURE}") from None
        raise EngineFault(f"It needs {error.name}. {extra_cure(extra)}") from None
    except Exception as error:  # each library raises its own kinds
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise EngineFault(f"It failed ({type(error).__name__}: {cause}). Reinstall its library.") from error
