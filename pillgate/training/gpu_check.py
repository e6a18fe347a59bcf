"""`make gpu-check`: tries every GPU part that this PC can run against the CPU, on random weights.

Nothing here needs OpenVINO, pydantic or a download, unless it is named as the reason for a skip.
"""

import argparse  # not typer, which needs more than a bare GPU machine may have
import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from statistics import median
from typing import Any

import numpy as np

from pillgate.core.errors import CheckFailed
from pillgate.imaging.crop import CropSource
from pillgate.imaging.pixels import Floats, PixelFormat
from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.gpu import tensorrt
from pillgate.inference.engines.gpu.cuda import Card, Cuda, CudaBindings, PyCuda, cubin_for
from pillgate.inference.engines.gpu.engine import GpuEngine, random_tablet, self_test
from pillgate.inference.engines.gpu.pipeline import MakeRunner
from pillgate.inference.engines.gpu.support import open_supported

CROP_SHAPE = 128, 352, 3  # a capsule's
PATCH_PX = 400
SCALES = 1.5, 1.08, 0.79, 0.3
TOLERANCES = {"fp16": 0.02, "f32": 0.002}  # of the highest score
RAW_TOLERANCE = 0.02
TIMING_S = 1.0
ABSENT_CARD = Card("no card", (8, 6), 13000)  # what TensorRT-RTX builds for, on a PC that has none
BATCH_SIZES = {
    "compact detector": (1, 4, 16),
    "compact verifier": (1,),
    "paper detector": (1, 4),
    "paper verifier": (1,),
}
_PAPER = {
    "channels": 384,
    "width": 256,
    "small": False,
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

PRESETS = "compact", "paper"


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
    for subject in (_Subject(name) for name in BATCH_SIZES if name.split()[0] in presets):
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


def _card(bindings: Callable[[], Cuda] = open_supported) -> Cuda:
    try:
        return bindings()
    except (ImportError, EngineFault) as error:
        raise _Skip(f"It needs {error.name}." if isinstance(error, ModuleNotFoundError) else error) from None


def _compile() -> Figures:
    capabilities = (7, 5), (9, 0), (12, 0)
    return {f"sm_{major}{minor}_bytes": len(cubin_for((major, minor))) for major, minor in capabilities}


def _run_kernels(bindings: Callable[[], Cuda]) -> Figures:
    cuda = _card(bindings)
    gaps = self_test(cuda, CROP_SHAPE, SCALES)
    off = {"most_levels_off": int(gaps.max()), "mean_levels_off": round(float(gaps.mean()), 5)}
    return {"card": str(cuda.card), "crops": len(gaps), **off}


class _Subject:
    """One network at its full size."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._batch_sizes = BATCH_SIZES[name]
        rng = np.random.default_rng(0)
        count = max(2, *self._batch_sizes)
        self._raw = [random_tablet(PixelFormat.BAYER_RG8, CROP_SHAPE, 1.08, rng) for _ in range(count)]
        self._crops = np.array([tablet.crop() for tablet in self._raw])
        self._plans: dict[str, tensorrt.Plan] = {}

    @cached_property
    def _network(self) -> Any:
        import torch

        from pillgate.training.models.serialisation import blank

        torch.manual_seed(0)
        kind = self.name if self.name == "paper verifier" else f"{self.name} 2"
        network = blank({"network": kind, **_PAPER}, *CROP_SHAPE[:2]).requires_grad_(False)
        # As torch starts them, some branches are zero and the rest fade, and the maps would ignore the crop.
        for layer in network.modules():
            if isinstance(layer, torch.nn.Conv2d):
                nonlinearity: Any = "linear" if "verifier" in self.name else "relu"
                torch.nn.init.kaiming_normal_(layer.weight, nonlinearity=nonlinearity)
            elif isinstance(layer, torch.nn.BatchNorm2d):
                torch.nn.init.ones_(layer.weight)
        getattr(network, "map_weights", torch.empty(0)).fill_(1)
        return network.eval()

    @cached_property
    def _expected(self) -> Floats:
        import torch

        maps: Floats = self._network(torch.tensor(self._crops)).numpy()
        return maps

    @cached_property
    def _exported(self) -> tuple[bytes, bytes]:
        import torch

        from pillgate.training.export import freeze

        frozen, _ = freeze(self._network, torch.tensor(self._crops[:1]))
        return frozen.onnx, frozen.onnx_data

    def on_torch(self, precision: str) -> Figures:
        cuda = _card()
        from pillgate.inference.engines import torch as on_torch

        if not on_torch.sees_card():
            raise _Skip(f"{on_torch.LIBRARY} cannot use the card.")
        runner = partial(
            on_torch.GraphRunner, deepcopy(self._network), CROP_SHAPE, precision, self._batch_sizes
        )
        return {"library": on_torch.LIBRARY, **self._measure(cuda, runner, precision)}

    def built(self, precision: str) -> Figures:
        trt = tensorrt.load_tensorrt()
        context: AbstractContextManager[None]
        try:
            cuda = _card()
            card, context = cuda.card, cuda.current()
        except _Skip:
            if trt.__name__ != "tensorrt_rtx":
                raise
            card, context = ABSENT_CARD, nullcontext()
        with context:
            self._plans[precision] = tensorrt.build(
                trt, tensorrt.BuildRequest(*self._exported, precision, self._batch_sizes), card
            )
        return {
            "library": tensorrt.describe(trt),
            "plan_mb": round(len(self._plans[precision].content) / 1e6, 1),
        }

    def on_tensorrt(self, precision: str) -> Figures:
        cuda, trt = _card(), tensorrt.load_tensorrt()
        if precision not in self._plans:
            raise _Skip("It was not built.")
        return self._measure(
            cuda,
            partial(tensorrt.TensorRtRunner, trt, self._plans.pop(precision), self._batch_sizes),
            precision,
        )

    def _measure(self, cuda: Cuda, runner: MakeRunner, precision: str) -> Figures:
        engine = GpuEngine(self.name, runner, self._crops, PATCH_PX, cuda)
        from_raw = np.array([anomaly_map for _, anomaly_map in engine.score(self._raw, -np.inf)])
        error, raw_error = (
            float(np.abs(maps - self._expected).max() / self._expected.max())
            for maps in (engine.anomaly_maps(self._crops), from_raw)
        )
        if not (error <= TOLERANCES[precision] and raw_error <= RAW_TOLERANCE):
            raise CheckFailed(
                f"It differs from torch on the CPU by {error:.2%}, and from raw pixels by {raw_error:.2%}."
            )
        raw, crops = self._raw[: max(self._batch_sizes)], list(self._crops[: max(self._batch_sizes)])
        figures = {
            "parity_error": round(error, 6),
            "steady_batches": engine.pipeline.batch_sizes,
            "ms_for_1_raw": round(1000 * _typical_s(engine, raw[:1]), 3),
            f"ms_for_{len(raw)}_raw": round(1000 * _typical_s(engine, raw), 3),
            f"ms_for_{len(raw)}_crops": round(1000 * _typical_s(engine, crops), 3),
            "raw_per_s": round(8 * len(raw) / _typical_s(engine, 8 * raw)),
            "crops_per_s": round(8 * len(raw) / _typical_s(engine, 8 * crops)),
        }
        for size in self._batch_sizes[1:-1]:  # as a station with a lower inference.max_batch runs it
            engine.pipeline.batch_sizes = (size,)
            figures[f"ms_for_{size}_raw"] = round(1000 * _typical_s(engine, raw[:size]), 3)
        return figures


def _typical_s(engine: GpuEngine, tablets: Sequence[CropSource]) -> float:
    """From the host's pixels to the host's scores, with packing and both copies."""
    times = [time.perf_counter()]
    while times[-1] - times[0] < TIMING_S:
        engine.score(tablets, np.inf)
        times.append(time.perf_counter())
    return float(median(np.diff(times)))


def main() -> int:
    name = "python -m pillgate.training.gpu_check"
    parser = argparse.ArgumentParser(name, description=__doc__, epilog=f"Example: {name} --preset compact")
    parser.add_argument("--preset", choices=PRESETS, help="Only this preset's networks.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    options = parser.parse_args()
    outcomes = []
    for outcome in check_all([options.preset] if options.preset else PRESETS):
        outcomes.append(outcome)
        told = outcome.why or ", ".join(f"{name} {value}" for name, value in outcome.figures.items())
        stream = sys.stderr if options.json else sys.stdout
        print(f"{outcome.result:8}{outcome.part}: {told}", file=stream, flush=True)
    counts = Counter(outcome.result for outcome in outcomes)
    summary = ", ".join(f"{counts[result]} {result}" for result in ("passed", "failed", "skipped"))
    print(json.dumps({"parts": list(map(asdict, outcomes))}, indent=2) if options.json else summary)
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
