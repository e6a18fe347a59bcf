"""All that `pillgate bench` measures."""

import os
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

import cv2

from pillgate.core.processes import settle_memory
from pillgate.core.progress import Progress, phase
from pillgate.daemon.bench.loop import make_loop
from pillgate.daemon.bench.steps import BATCHES, time_pictures, time_stage
from pillgate.daemon.bench.trial import Course
from pillgate.daemon.config import InferenceConfig
from pillgate.daemon.logs import silence_log
from pillgate.inference.cascade import open_verifier
from pillgate.inference.recipe import Recipe
from pillgate.inference.scorer import open_detector


def measure(
    recipe: Recipe, settings: InferenceConfig, deadline_ms: float, tablets: int, progress: Progress
) -> dict[str, Any]:
    silence_log()
    cv2.setNumThreads(1)  # as in the daemon
    openers = [open_detector, open_verifier][: 1 + bool(settings.verifier and recipe.settings.band)]
    stages = [opened(recipe, settings.threads, settings.engine, progress) for opened in openers]
    with phase(progress, "Timing each step"):
        loop = make_loop(recipe)
        settle_memory()
        seconds, crops = time_pictures(loop)
        acquiring_s = sum(seconds.values())
        pixels = [crop.pixels for crop in crops]
        seconds |= {f"stage {number}": time_stage(stage, pixels) for number, stage in enumerate(stages, 1)}
        rates = {size: 1 / time_stage(stages[0], pixels, size) for size in BATCHES}
    engines = [stage.engine.name for stage in stages]
    del stages  # a card's memory is needed by the trial's processes

    # Neither process can outrun its own steps, so the trials begin there.
    ceiling_per_s = min(1 / acquiring_s, max(rates.values()))
    trials = []
    if 1000 * seconds["stage 1"] < deadline_ms:
        with phase(progress, "Trying rates"), ExitStack() as stack:
            trials = list(
                Course(recipe, loop, settings, stack).trials(ceiling_per_s, tablets, deadline_ms / 1000)
            )
    return {
        "recipe": recipe.id,
        "engines": engines,
        "cores": len(os.sched_getaffinity(0)),
        "steps_ms": {step: round(1000 * taken, 3) for step, taken in seconds.items()},
        "crops_per_s": {size: round(rate, 1) for size, rate in rates.items()},
        "deadline_ms": deadline_ms,
        "trials": list(map(asdict, trials)),
        "max_rate_per_s": next((trial.rate_per_s for trial in trials if trial.held), None),
    }
