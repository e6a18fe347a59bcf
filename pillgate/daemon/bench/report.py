"""What `bench` and `check` measure on this PC."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import partial
from statistics import fmean
from typing import Any

import cv2

from pillgate.config.model import Config, InferenceConfig
from pillgate.core.errors import CheckFailed
from pillgate.core.processes import settle_memory
from pillgate.core.progress import Progress, phase, silently
from pillgate.daemon.bench.serial_parts import time_serial_parts
from pillgate.daemon.bench.steps import (
    BATCHES,
    ROUNDS,
    Loop,
    check_found,
    doubtful_share,
    inspection_job,
    make_loop,
    time_grabber,
    time_pictures,
    time_stage,
    typical_s,
)
from pillgate.daemon.bench.trial import Course
from pillgate.daemon.budget import Effort
from pillgate.daemon.cores import keep_to_fast_cores
from pillgate.daemon.devices import open_link
from pillgate.daemon.ipc.pool import pool_cores, pool_size
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.daemon.logs import silence_log
from pillgate.daemon.station import Station, Viewpoint
from pillgate.daemon.workers.inspection import Inspector
from pillgate.imaging.compiled import compile_all
from pillgate.inference.cascade import open_stages
from pillgate.inference.recipe import Recipe
from pillgate.inference.stage import Stage
from pillgate.plc.commissioning import Conversation
from pillgate.plc.links.base import SerialLine, TextTiming
from pillgate.plc.protocol import State
from pillgate.tracking.part import Result

TIMED_CROPS = 10
USUAL_LINK = TextTiming(scan_s=0.005, batch=8, line=SerialLine(115_200))  # `check` has the station's own


def measure(
    recipe: Recipe, settings: InferenceConfig, deadline_ms: float, tablets: int, progress: Progress
) -> dict[str, Any]:
    """Times and rates are for whole tablets, each with a view from every camera of the recipe."""
    silence_log()
    keep_to_fast_cores()
    cv2.setNumThreads(1)  # as in the daemon
    models = recipe.per_camera
    stages = open_both_stages(models, settings, progress)
    with phase(progress, "Timing each step"):
        loops = list(map(make_loop, models))
        settle_memory()
        steps, batches = zip(*map(_time_steps, loops, stages), strict=True)
        seconds = {step: sum(one.get(step, 0) for one in steps) for step in max(steps, key=len)}
        rates = {size: 1 / fmean(one[size] for one in batches) for size in BATCHES}
        each = partial(measure_effort, max_batch=settings.max_batch)
        effort = _of_a_tablet(list(map(each, models, loops, stages)))
    engines = [stage.engine.name for stage in max(stages, key=len)]
    del stages  # a card's memory is needed by the trial's processes

    # The trials have no tracker, link or records, and find stage 2's limit for themselves.
    ceilings = effort.ceilings_per_s(settings, USUAL_LINK)
    on_trial = replace(effort, main_loop_s=0, recorder_s=0, stage2_s=0).ceilings_per_s(settings, USUAL_LINK)
    ceiling_per_s = min(rate for part, rate in on_trial.items() if part != "link")
    # A doubtful tablet may wait for another, or for a probe, however slow the feed.
    least_deadline_ms = 1000 * max(one["stage 1"] + 2 * one.get("stage 2", 0) for one in steps)
    trials = []
    if least_deadline_ms < deadline_ms:
        with phase(progress, "Trying rates"), ExitStack() as stack:
            trials = list(
                Course(recipe, loops, settings, stack).trials(ceiling_per_s, tablets, deadline_ms / 1000)
            )
    return {
        "recipe": recipe.id,
        **({"cameras": list(recipe.camera_names)} if recipe.camera_names else {}),
        "engines": engines,
        "cores": len(pool_cores(settings)),
        "workers": pool_size(settings),
        "steps_ms": {step: round(1000 * taken, 3) for step, taken in seconds.items()},
        "crops_per_s": {size: round(rate, 1) for size, rate in rates.items()},
        "ms_a_tablet": {part: round(1000 * taken, 3) for part, taken in effort.by_part.items()},
        "ceilings_per_s": {part: round(rate, 1) for part, rate in ceilings.items()},
        "deadline_ms": deadline_ms,
        "least_deadline_ms": round(least_deadline_ms, 1),
        "trials": list(map(asdict, trials)),
        "max_rate_per_s": next((trial.rate_per_s for trial in trials if trial.held), None),
    }


def open_both_stages(
    models: Sequence[Recipe], settings: InferenceConfig, progress: Progress = silently
) -> list[list[Stage]]:
    """For each model its stage 1, and its stage 2 if a line would use that."""
    threads, engine = settings.threads, settings.engine
    detectors = open_stages(models, 1, threads, engine, progress, max_batch=settings.max_batch)
    used = [one if settings.verifier and one.settings.band else replace(one, stage2=None) for one in models]
    verifiers = open_stages(used, 2, threads, engine, progress)
    return [list(filter(None, both)) for both in zip(detectors, verifiers, strict=True)]


def _time_steps(loop: Loop, stages: Sequence[Stage]) -> tuple[dict[str, float], dict[int, float]]:
    """Seconds a view: for each step, and for stage 1 by the size of its batch."""
    seconds, crops = time_pictures(loop)
    pixels = [crop.pixels for crop in crops]
    seconds |= {f"stage {number}": time_stage(stage, pixels) for number, stage in enumerate(stages, 1)}
    return seconds, {size: time_stage(stages[0], pixels, size) for size in BATCHES}


def check_plc_answers(config: Config) -> bool:
    """Gives whether its program knows the codes for streams and jets."""
    link = open_link(config)
    with closing(link.port):
        return State.STREAMS in Conversation(link, config.plc.mm_per_count).first_answer().state


def measure_effort(model: Recipe, loop: Loop, stages: Sequence[Stage], max_batch: int) -> Effort:
    """Of one view. Each part of the daemon alone, running its own code on the model's own tablets."""
    compile_all()
    with os.fdopen(os.memfd_create("pillgate-images")) as memory:
        ring = ImageRing(memory.fileno())
    ring.prepare()
    grabber_s, image_ids = time_grabber(loop, ring)
    inspector = Inspector(inspection_job(model), stages[:1], ring)
    check_found(sum(result.score is not None for result in _inspect_all(inspector, image_ids, max_batch)))
    effort = _time_networks(model, stages, max_batch)
    round_s = typical_s(lambda _: _inspect_all(inspector, image_ids, max_batch), range(ROUNDS))
    cropping_s = max(round_s / len(image_ids) - effort.by_part["stage 1"], 0)
    return replace(effort, grabber_s=grabber_s, cropping_s=cropping_s)


def _inspect_all(inspector: Inspector, image_ids: list[int], batch: int) -> list[Result]:
    batches = (image_ids[at : at + batch] for at in range(0, len(image_ids), batch))
    return [result for some in batches for result in inspector.inspect(some)]


def _time_networks(recipe: Recipe, stages: Sequence[Stage], max_batch: int) -> Effort:
    crops, batch = list(recipe.reference.crops[:TIMED_CROPS]), max_batch if stages[0].takes_raw else 0
    return Effort(
        inference_s=(batch or 1) * time_stage(stages[0], crops, batch or 1),
        card_batch=batch,
        stage2_s=doubtful_share(recipe) * time_stage(stages[1], crops) if stages[1:] else 0,
    )


def _of_a_tablet(views: Sequence[Effort]) -> Effort:
    silence_log()
    main_loop_s, recorder_s = time_serial_parts(len(views))
    return replace(Effort.of_views(views), main_loop_s=main_loop_s, recorder_s=recorder_s)


def measure_station(station: Station, stages: Sequence[Sequence[Stage]]) -> tuple[Effort, list[float | None]]:
    """Times this PC, with each camera's stages. Gives the milliseconds of each one's stage 2 too."""
    cv2.setNumThreads(1)  # as in the daemon
    views, verifiers_ms = zip(*map(_measure_view, station.cameras, stages), strict=True)
    return _of_a_tablet(views), list(verifiers_ms)


def _measure_view(camera: Viewpoint, stages: Sequence[Stage]) -> tuple[Effort, float | None]:
    model, max_batch = camera.model, camera.config.inference.max_batch
    crops = list(model.reference.crops[:TIMED_CROPS])
    try:
        effort = measure_effort(model, make_loop(model), stages, max_batch)
    except CheckFailed:  # the made-up belt does not suit this model, though the station's may
        scale = 1 / model.settings.geometry.crop_scale
        pictures = [cv2.resize(crop, None, fx=scale, fy=scale) for crop in crops]
        effort = _time_networks(model, stages, max_batch)
        effort = replace(effort, cropping_s=typical_s(model.product.crops, pictures))
    if not camera.config.camera.is_line_sensor:  # its work then depends on its frames, and not on the rate
        effort = replace(effort, grabber_s=0)
    return effort, round(1000 * time_stage(stages[1], crops), 1) if stages[1:] else None
