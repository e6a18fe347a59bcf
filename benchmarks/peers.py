"""Stage 1 beside anomalib's PatchCore and EfficientAD-S, all in OpenVINO, in one run.

    pip install anomalib    # best in a venv of its own, with ".[train]" from this checkout
    python -m benchmarks.peers RECIPE DATASET

The peers are exported by anomalib at 256 x 256 px, and only timed, so their weights are random. PatchCore's
memory is a 1% coreset of DATASET's teaching pictures, a tenth of its default. The AUROC is of stage 1 on
DATASET's test pictures, so RECIPE must have been taught from its photographs.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch

from pillgate.imaging.files import list_pictures, read_picture
from pillgate.imaging.product import Crop
from pillgate.inference.engines.openvino import OpenVinoEngine, cpu_precisions, openvino
from pillgate.inference.recipe import load_recipe
from pillgate.training.evaluation.metrics import UNSCORED, ScoreCollector
from pillgate.training.labelled import labelled_samples
from pillgate.training.quantisation import quantised

SIDE_PX = 256
PATCHES, FEATURES, CORESET = 32 * 32, 1536, 0.01
THREADS = 2
ROUNDS = 5  # the models take turns, so that a slow moment of the PC falls on all
TURN_S = 0.3


def peers(pictures: int) -> dict[str, openvino.Model]:
    from anomalib.models import EfficientAd, Patchcore  # after pillgate, which turns telemetry off

    patchcore = Patchcore(pre_trained=False)
    patchcore.model.memory_bank = torch.randn(round(CORESET * pictures * PATCHES), FEATURES)
    models = {}
    for name, peer in {"PatchCore": patchcore, "EfficientAD-S": EfficientAd()}.items():
        with tempfile.TemporaryDirectory() as folder:
            models[name] = openvino.Core().read_model(
                peer.eval().to_onnx(folder, input_size=(SIDE_PX, SIDE_PX))
            )
        models[name].reshape([1, 3, SIDE_PX, SIDE_PX])
    return models


def runner(model: openvino.Model, precision: str, between: str):
    pictures = np.random.default_rng(0).random((2, 3, SIDE_PX, SIDE_PX), np.float32)
    if precision == "int8":
        model, precision = quantised(model, pictures, spared=[]), between
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": THREADS,
    }
    request = openvino.Core().compile_model(model, "CPU", options).create_infer_request()
    return lambda: request.infer([pictures[:1]])


def times_ms(runs: dict) -> dict:
    taken = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            run()
            ends = time.perf_counter() + TURN_S
            while (began := time.perf_counter()) < ends:
                run()
                taken[name].append(1000 * (time.perf_counter() - began))
    return {name: median(each) for name, each in taken.items()}


def auroc(engine: OpenVinoEngine, tests: list) -> float:
    collector = ScoreCollector()
    for sample, crop in tests:
        is_scored = isinstance(crop, Crop)
        collector.add(sample, float(engine.anomaly_maps(crop.pixels[None]).max()) if is_scored else UNSCORED)
    return collector.figures().image_auroc


def main(recipe_folder: Path, dataset: Path) -> None:
    recipe = load_recipe(recipe_folder)
    product, crop, precisions = recipe.product, recipe.reference.crops[:1], cpu_precisions(recipe.stage1)
    ours = {each: OpenVinoEngine(recipe.stage1, crop.shape[1:], each, THREADS) for each in precisions}
    runs = {
        ("pillgate", each): lambda engine=engine: engine.anomaly_maps(crop) for each, engine in ours.items()
    }
    models = peers(len(list_pictures(dataset / "train/good")))
    runs |= {
        (name, each): runner(model, each, precisions[1])
        for name, model in models.items()
        for each in precisions
    }
    ms = times_ms(runs)

    tests = [(sample, product.crops(read_picture(sample.path))[0]) for sample in labelled_samples(dataset)]
    for each, engine in ours.items():
        print(f"{each}: pillgate {ms['pillgate', each]:.2f} ms, AUROC {auroc(engine, tests):.2f}")
        for name in models:
            theirs = ms[name, each]
            print(
                f"  {name} {theirs:.1f} ms: {theirs / ms['pillgate', each]:.1f} times as long, "
                f"and {theirs / ms['pillgate', precisions[0]]:.1f} times pillgate's {precisions[0]}"
            )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
