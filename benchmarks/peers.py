"""Stage 1 beside anomalib's PatchCore and EfficientAD-S, all in OpenVINO, in one run.

    pip install anomalib    # best in a venv of its own, with ".[train]" from this checkout
    python -m benchmarks.peers RECIPE DATASET [THREADS]

The peers are exported by anomalib at 256 x 256 px, and only timed, so their weights are random. PatchCore's
memory is a 1% coreset of DATASET's teaching pictures, a tenth of its default. The AUROC is of stage 1 on
DATASET's test pictures, so RECIPE must have been taught from its photographs.

From raw frame to score, all are charged with finding the tablet in a line camera's frames and developing it,
on one core. The peers then only resize it, where pillgate outlines, turns, crops and measures it.
The exit status is 1 if stage 1 misses a goal at the precision that the line would use.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import cv2
import numpy as np
import torch

from pillgate.daemon.bench.report import measure_effort
from pillgate.daemon.bench.steps import make_loop, time_grabber, typical_s
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.imaging.files import list_pictures, read_picture
from pillgate.imaging.product import Crop
from pillgate.inference.detector import open_detector
from pillgate.inference.engines.openvino import OpenVinoEngine, cpu_precisions, openvino
from pillgate.inference.recipe import load_recipe
from pillgate.training.evaluation.metrics import UNSCORED, ScoreCollector
from pillgate.training.labelled import labelled_samples
from pillgate.training.quantisation import quantised

SIDE_PX = 256
PATCHES, FEATURES, CORESET = 32 * 32, 1536, 0.01
THREADS = 2
GOALS = {"PatchCore": 28, "EfficientAD-S": 42}  # times as long as stage 1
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


def runner(model: openvino.Model, precision: str, between: str, threads: int):
    pictures = np.random.default_rng(0).random((2, 3, SIDE_PX, SIDE_PX), np.float32)
    if precision == "int8":
        model, precision = quantised(model, pictures, spared=[]), between
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": threads,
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


def before_network_ms(recipe, detector) -> tuple[float, float]:
    """For pillgate, and for a peer."""
    cv2.setNumThreads(1)
    loop = make_loop(recipe)
    effort = measure_effort(recipe, loop, [detector], max_batch=1)
    with os.fdopen(os.memfd_create("pillgate-images")) as memory:
        ring = ImageRing(memory.fileno())
    _, image_ids = time_grabber(loop, ring)
    resizing_s = typical_s(
        lambda one: cv2.dnn.blobFromImage(ring.patch(one), 1 / 255, (SIDE_PX,) * 2), image_ids
    )
    return 1000 * (effort.grabber_s + effort.cropping_s), 1000 * (effort.grabber_s + resizing_s)


def main(recipe_folder: Path, dataset: Path, threads: int = THREADS) -> None:
    recipe = load_recipe(recipe_folder)
    product, crop, precisions = recipe.product, recipe.reference.crops[:1], cpu_precisions(recipe.stage1)
    ours = {each: OpenVinoEngine(recipe.stage1, crop.shape[1:], each, threads) for each in precisions}
    runs = {
        ("pillgate", each): lambda engine=engine: engine.anomaly_maps(crop) for each, engine in ours.items()
    }
    models = peers(len(list_pictures(dataset / "train/good")))
    runs |= {
        (name, each): runner(model, each, precisions[1], threads)
        for name, model in models.items()
        for each in precisions
    }
    ms = times_ms(runs)
    detector = open_detector(recipe, 1, "openvino")
    our_front_ms, their_front_ms = before_network_ms(recipe, detector)
    print(f"Before the network: pillgate {our_front_ms:.2f} ms, a peer {their_front_ms:.2f} ms")

    tests = [(sample, product.crops(read_picture(sample.path))[0]) for sample in labelled_samples(dataset)]
    for each, engine in ours.items():
        print(f"{each}: pillgate {ms['pillgate', each]:.2f} ms, AUROC {auroc(engine, tests):.2f}")
        for name in models:
            theirs = ms[name, each]
            print(
                f"  {name} {theirs:.1f} ms: {theirs / ms['pillgate', each]:.1f} times as long, "
                f"and {theirs / ms['pillgate', precisions[0]]:.1f} times pillgate's {precisions[0]}; "
                "from raw frame to score, "
                f"{(their_front_ms + theirs) / (our_front_ms + ms['pillgate', each]):.1f} times"
            )
    used = next(each for each in precisions if detector.engine.name == ours[each].name)
    missed = [name for name, goal in GOALS.items() if ms[name, used] < goal * ms["pillgate", used]]
    print(f"The line uses {used}. Goals missed: {', '.join(missed) or 'none'}")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]), *map(int, sys.argv[3:]))
