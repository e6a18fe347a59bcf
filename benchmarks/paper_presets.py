"""Teaches one stage of preset paper on a short schedule, exports it, and measures it alone on the engine.

`pillgate teach` would prove the recipe first, which doubles the time and which so short a run may fail.
"""

import time
from pathlib import Path

import numpy as np
import torch
import typer

from benchmarks.measuring import Bench
from pillgate.imaging.files import list_pictures
from pillgate.inference.engines.openvino import OpenVinoEngine, cpu_precisions
from pillgate.training.export import freeze
from pillgate.training.models.student_teacher import paper

app = typer.Typer(pretty_exceptions_enable=False)


@app.command()
def stage1(
    dataset: Path, teacher: Path, natural: Path, steps: int, window_px: int, checkpoints: Path | None = None
) -> None:
    bench = Bench(dataset, 0, checkpoints)
    detector = paper.PaperDetector(paper.load_teacher(teacher))
    crops = torch.from_numpy(bench.data.train)
    paper.train(detector, crops, list_pictures(natural), steps, window_px, bench.trainer)
    paper.weigh_maps(detector, torch.from_numpy(bench.data.held_out), bench.trainer)
    report("paper stage 1", detector, bench)


@app.command()
def stage2(dataset: Path, steps: int, checkpoints: Path | None = None) -> None:
    from pillgate.training.models.diffusion import paper

    bench = Bench(dataset, 0, checkpoints)
    verifier = paper.PaperVerifier(paper.load_autoencoder(None), paper.load_denoiser(None), *bench.size)
    paper.train(verifier, bench.data.train, steps, None, bench.rng, bench.trainer)
    report("paper stage 2", verifier, bench)


def report(title, network, bench):
    print(f"Taught in {time.process_time():.0f} CPU s", flush=True)
    crops = bench.data.held_out[:2]
    frozen, size = freeze(network, torch.from_numpy(crops))
    engine = OpenVinoEngine(frozen, crops.shape[1:], cpu_precisions(frozen)[0], threads=1)
    first, began = engine.anomaly_maps(crops), time.process_time()
    repeats = np.array_equal(first, engine.anomaly_maps(crops))
    print(
        f"{size.parameters / 1e6:.1f} M parameters, {size.flops / 1e9:.0f} GFLOP, "
        f"{(time.process_time() - began) / len(crops):.2f} s a crop on one core in {engine.name}, "
        f"within {np.abs(first - frozen.maps).max() / frozen.maps.max():.1%} of torch; "
        f"repeats exactly: {repeats}",
        flush=True,
    )
    bench.report(title, engine.anomaly_maps)


if __name__ == "__main__":
    app()
