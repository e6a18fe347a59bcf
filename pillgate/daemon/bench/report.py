"""What `bench` and `check` measure on this PC."""

import os
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import Any

import cv2

from pillgate.config.model import Config, InferenceConfig
from pillgate.core.processes import settle_memory
from pillgate.core.progress import Progress, phase
from pillgate.daemon.bench.steps import BATCHES, make_loop, time_pictures, time_stage, typical_s
from pillgate.daemon.bench.trial import Course
from pillgate.daemon.budget import Budget, Effort
from pillgate.daemon.devices import open_link
from pillgate.daemon.ipc.pool import pool_size
from pillgate.daemon.logs import silence_log
from pillgate.daemon.station import Station
from pillgate.inference.cascade import open_verifier
from pillgate.inference.detector import open_detector
from pillgate.inference.recipe import Recipe
from pillgate.inference.stage import Stage
from pillgate.plc.commissioning import Conversation
from pillgate.plc.protocol import State


def measure(
    recipe: Recipe, settings: InferenceConfig, deadline_ms: float, tablets: int, progress: Progress
) -> dict[str, Any]:
    silence_log()
    cv2.setNumThreads(1)  # as in the daemon
    stages: list[Stage] = [
        open_detector(recipe, settings.threads, settings.engine, progress, max_batch=settings.max_batch)
    ]
    if settings.verifier and recipe.settings.band:
        stages.append(open_verifier(recipe, settings.threads, settings.engine, progress))
    with phase(progress, "Timing each step"):
        loop = make_loop(recipe)
        settle_memory()
        seconds, crops = time_pictures(loop)
        imaging_s = sum(seconds.values())
        pixels = [crop.pixels for crop in crops]
        seconds |= {f"stage {number}": time_stage(stage, pixels) for number, stage in enumerate(stages, 1)}
        rates = {size: 1 / time_stage(stages[0], pixels, size) for size in BATCHES}
    engines = [stage.engine.name for stage in stages]
    del stages  # a card's memory is needed by the trial's processes

    # The workers cannot outrun their own steps, so the trials begin there.
    cores, engine_per_s = len(os.sched_getaffinity(0)), max(rates.values())
    ceiling_per_s = min(pool_size(settings), cores) / (imaging_s + 1 / engine_per_s)
    trials = []
    if 1000 * seconds["stage 1"] < deadline_ms:
        with phase(progress, "Trying rates"), ExitStack() as stack:
            trials = list(
                Course(recipe, loop, settings, stack).trials(ceiling_per_s, tablets, deadline_ms / 1000)
            )
    return {
        "recipe": recipe.id,
        "engines": engines,
        "cores": cores,
        "workers": pool_size(settings),
        "steps_ms": {step: round(1000 * taken, 3) for step, taken in seconds.items()},
        "crops_per_s": {size: round(rate, 1) for size, rate in rates.items()},
        "deadline_ms": deadline_ms,
        "trials": list(map(asdict, trials)),
        "max_rate_per_s": next((trial.rate_per_s for trial in trials if trial.held), None),
    }


def check_plc_answers(config: Config) -> bool:
    """Gives whether its program knows the codes for streams and jets."""
    link = open_link(config)
    with closing(link.port):
        return State.STREAMS in Conversation(link, config.plc.mm_per_count).first_answer().state


def time_verifier(station: Station) -> float | None:
    """Proves stage 2, if the station uses it, and gives its milliseconds a tablet."""
    if not station.band:
        return None
    settings = station.config.inference
    verifier = open_verifier(station.recipe, settings.threads, settings.engine)
    return round(1000 * typical_s(verifier.score, list(station.recipe.reference.crops[:10])), 1)


def measure_budget(station: Station, detector: Stage) -> Budget:
    """Times this PC on the recipe's own crops."""
    recipe = station.recipe
    crops = recipe.reference.crops[:10]
    scale = 1 / recipe.settings.geometry.crop_scale
    pictures = [cv2.resize(crop, None, fx=scale, fy=scale) for crop in crops]
    cropping_s = typical_s(recipe.product.crops, pictures)
    if not detector.takes_raw:
        return station.budget(Effort(cropping_s, time_stage(detector, list(crops))))
    batch = station.config.inference.max_batch
    return station.budget(Effort(cropping_s, batch * time_stage(detector, list(crops), batch), batch))
