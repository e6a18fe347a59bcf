"""Parity and speed of every GPU part that this PC can run, on random weights, so that it needs no recipe.

Nothing here needs OpenVINO, pydantic or a download, unless it is named as the reason for a skip.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from statistics import median
from typing import Any

import numpy as np

from pillgate.core.errors import CheckFailed
from pillgate.imaging.cutting import RawCut, Tablet
from pillgate.imaging.pixels import Floats, PixelFormat
from pillgate.inference.cache import Entry
from pillgate.inference.choice import EngineFault
from pillgate.inference.gpu.compiling import cubin_for
from pillgate.inference.gpu.cuda import Cuda
from pillgate.inference.gpu.drivers import open_cuda
from pillgate.inference.gpu.pipeline import GpuEngine, MakeRunner, Pipeline
from pillgate.inference.gpu.tensorrt_building import Order, Plan, build, describe, load_tensorrt
from pillgate.inference.gpu.tensorrt_running import TensorRtRunner
from pillgate.inference.gpu.trying import Mirror, mirrored_crops, random_tablet
from pillgate.inference.gpu.with_bindings import CudaBindings
from pillgate.inference.gpu.with_pycuda import PyCuda
from pillgate.inference.levels import IMAGENET

CROP_SHAPE = 128, 352, 3  # a capsule's
PATCH_PX = 1400
SCALES = 1.5, 1.08, 0.79, 0.3
TOLERANCES = {"fp16": 0.05, "f32": 0.002}  # of the highest score
TIMING_S = 1.0
BATCHES = {
    "compact detector": (1, 4, 16),
    "compact verifier": (1,),
    "paper detector": (1, 4),
    "paper verifier": (1,),
}
_PAPER = {
    "channels": 384,
    "width": 256,
    "autoencoder": {
        "block_out_channels": (128, 256, 512, 512),
        "layers_per_block": 2,
        "down_block_types": ("DownEncoderBlock2D",) * 4,
        "up_block_types": ("UpDecoderBlock2D",) * 4,
    },
    "unet": {
        "block_out_channels": (64, 128, 128, 256),
        "layers_per_block": 1,
        "down_block_types": ("DownBlock2D",) * 4,
        "up_block_types": ("UpBlock2D",) * 4,
        "cross_attention_dim": 64,
    },
}

Figures = dict[str, Any]


class _Skip(Exception):
    pass


@dataclass(frozen=True)
class Outcome:
    part: str
    result: str  # passed, failed or skipped
    why: str = ""
    figures: Figures = field(default_factory=dict)


def check_all(presets: Sequence[str]) -> Iterator[Outcome]:
    yield _outcome("kernels compile", _compile)
    for bindings in (PyCuda, CudaBindings):
        yield _outcome(f"kernels run through {bindings.bindings}", partial(_run_kernels, bindings))
    for subject in (_Subject(name) for name in BATCHES if name.split()[0] in presets):
        for precision in TOLERANCES:
            for title, part in [
                ("torch runs", subject.on_torch),
                ("TensorRT builds", subject.built),
                ("TensorRT runs", subject.on_tensorrt),
            ]:
                yield _outcome(f"{title} the {subject.name} in {precision}", partial(part, precision))


def _outcome(part: str, check: Callable[[], Figures]) -> Outcome:
    try:
        return Outcome(part, "passed", figures=check())
    except _Skip as skip:
        return Outcome(part, "skipped", str(skip))
    except ModuleNotFoundError as error:
        return Outcome(part, "skipped", f"It needs {error.name}.")
    except Exception as error:  # one part's failure must not hide the others' results
        return Outcome(part, "failed", f"{type(error).__name__}: {error}")


def _card(bindings: Callable[[], Cuda] = open_cuda) -> Cuda:
    try:
        return bindings()
    except (ImportError, EngineFault) as error:
        raise _Skip(f"It needs {error.name}." if isinstance(error, ModuleNotFoundError) else error) from None


def _demand(is_so: object, otherwise: str) -> None:
    if not is_so:
        raise CheckFailed(otherwise)


def _compile() -> Figures:
    return {
        f"sm_{major}{minor}_bytes": len(cubin_for((major, minor)))
        for major, minor in [(7, 5), (9, 0), (12, 0)]
    }


def _run_kernels(bindings: Callable[[], Cuda]) -> Figures:
    cuda, rng = _card(bindings), np.random.default_rng(0)
    pipeline = Pipeline(cuda, partial(Mirror, CROP_SHAPE, (1, 4, 16)), CROP_SHAPE, PATCH_PX)
    tablets = [
        random_tablet(pixel_format, CROP_SHAPE, scale, rng, whole_tables=whole)
        for pixel_format in PixelFormat
        for scale in SCALES
        for whole in (False, True)
    ]
    crops = mirrored_crops(pipeline, tablets)
    gaps = np.abs(crops - list(map(RawCut.crop, tablets))).round()
    _demand(gaps.max() <= 1, f"Its crops differ from the CPU's by up to {gaps.max():g} levels.")
    _demand(
        np.array_equal(mirrored_crops(pipeline, tablets[::-1])[::-1], crops),
        "Its crops depend on their batch.",
    )
    scores, maps = zip(*pipeline.score(tablets, -np.inf), strict=True)
    _demand(np.array_equal(scores, np.max(maps, axis=(1, 2))), "A score is not its map's maximum.")

    nan_in_green = partial(Mirror, CROP_SHAPE, (1,), levels=IMAGENET._replace(mean=(0, np.nan, 0)))
    spoilt = Pipeline(_card(bindings), nan_in_green, CROP_SHAPE, PATCH_PX)
    _demand(np.isnan(spoilt.score(tablets[:1], np.inf)[0][0]), "A NaN in a map was lost from its score.")
    return {"card": str(cuda.card), "crops": len(tablets), "share_off_by_one": float(gaps.mean())}


class _Subject:
    """One network at its full size."""

    def __init__(self, name: str) -> None:
        self.name, self._batches, rng = name, BATCHES[name], np.random.default_rng(0)
        self._raw = [
            random_tablet(PixelFormat.BAYER_RG8, CROP_SHAPE, 1.08, rng) for _ in range(max(self._batches))
        ]
        self._crops = np.array(list(map(RawCut.crop, self._raw)))
        self._plans: dict[str, Plan] = {}

    def _network(self) -> Any:
        """The same one every time."""
        import torch

        from pillgate.inference.rebuilding import blank

        torch.manual_seed(0)
        network = blank({"network": self.name, **_PAPER}, *CROP_SHAPE[:2]).eval().requires_grad_(False)
        for weights in network.parameters():  # a branch that starts at zero would go untried
            if not weights.any():
                weights.normal_(0, 0.02)
        getattr(network, "map_weights", torch.empty(0)).fill_(1)
        return network

    @cached_property
    def _expected(self) -> Floats:
        import torch

        maps: Floats = self._network()(torch.tensor(self._crops)).numpy()
        return maps

    @cached_property
    def _exported(self) -> tuple[bytes, bytes]:
        import torch

        from pillgate.inference.export import freeze

        frozen, _ = freeze(self._network(), torch.tensor(self._crops[:1]))
        return frozen.onnx, frozen.onnx_data

    def on_torch(self, precision: str) -> Figures:
        cuda = _card()
        from pillgate.inference import torch_engine

        if not torch_engine.sees_card():
            raise _Skip(f"{torch_engine.LIBRARY} cannot use the card.")
        runner = partial(torch_engine.GraphRunner, self._network(), CROP_SHAPE, precision, self._batches)
        return {"library": torch_engine.LIBRARY, **self._measure(cuda, runner, precision)}

    def built(self, precision: str) -> Figures:
        trt = load_tensorrt()
        order = partial(Order, precision=precision, batches=self._batches)
        if trt.__name__ == "tensorrt_rtx":
            self._plans[precision] = build(
                trt, order(*self._exported), Entry("timings", "check", describe(trt))
            )
        else:
            with (cuda := _card()).current():
                timings = Entry("timings", str(cuda.card), describe(trt))
                self._plans[precision] = build(trt, order(*self._exported), timings)
        return {"library": describe(trt), "plan_mb": round(len(self._plans[precision].content) / 1e6, 1)}

    def on_tensorrt(self, precision: str) -> Figures:
        cuda, trt = _card(), load_tensorrt()
        if precision not in self._plans:
            raise _Skip("It was not built.")
        return self._measure(
            cuda, partial(TensorRtRunner, trt, self._plans.pop(precision), self._batches), precision
        )

    def _measure(self, cuda: Cuda, runner: MakeRunner, precision: str) -> Figures:
        engine = GpuEngine(self.name, runner, self._crops, PATCH_PX, cuda)
        from_raw = np.array([heat_map for _, heat_map in engine.score(self._raw, -np.inf)])
        error = float(
            np.abs([engine.heat_maps(self._crops), from_raw] - self._expected).max() / self._expected.max()
        )
        _demand(error <= TOLERANCES[precision], f"It differs from torch on the CPU by {error:.2%}.")
        raw = self._raw
        return {
            "parity_error": round(error, 6),
            "steady_batches": engine.pipeline.batches,
            "ms_for_1_raw": round(1000 * _typical_s(engine, raw[:1]), 3),
            f"ms_for_{len(raw)}_raw": round(1000 * _typical_s(engine, raw), 3),
            f"ms_for_{len(raw)}_crops": round(1000 * _typical_s(engine, list(self._crops)), 3),
            "raw_per_s": round(8 * len(raw) / _typical_s(engine, 8 * raw)),
            "crops_per_s": round(8 * len(raw) / _typical_s(engine, 8 * list(self._crops))),
        }


def _typical_s(engine: GpuEngine, tablets: Sequence[Tablet]) -> float:
    """From the host's pixels to the host's scores, with packing and both copies."""
    times = [time.perf_counter()]
    while times[-1] - times[0] < TIMING_S:
        engine.score(tablets, np.inf)
        times.append(time.perf_counter())
    return float(median(np.diff(times)))
