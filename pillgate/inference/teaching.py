"""Learns a product from good tablets alone, and proves the recipe before saving it."""

from dataclasses import dataclass
from itertools import compress, cycle
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from pillgate.core.errors import BadInput
from pillgate.core.progress import Track, phase
from pillgate.imaging.blemishes import Blemish, paint
from pillgate.imaging.finding import find_outlines
from pillgate.imaging.pixels import Floats
from pillgate.inference.lesson import Lesson, gather
from pillgate.inference.recipe import Recipe, Reference, Settings, check_destination, save_recipe
from pillgate.inference.scorer import open_scorer
from pillgate.inference.screening import look_defective, oddness
from pillgate.inference.student_teacher import training
from pillgate.inference.student_teacher.export import to_onnx
from pillgate.inference.student_teacher.networks import Detector, load_backbone
from pillgate.inference.threshold import likely_rates

HELD_OUT_SHARE = 0.25
FEWEST_HELD_OUT = 10
MOST_HELD_OUT = 200  # every engine scores them all before it may run
PLAIN_DEFECTS = 40


@dataclass(frozen=True)
class Options:
    seed: int
    false_reject_rate: float
    steps: int
    mm_per_px: float | None = None
    weights: Path | None = None


@dataclass(frozen=True)
class Taught:
    recipe: str
    taught_on: int
    held_out: int
    held_out_rejected: int
    false_reject_rate: float
    likely_false_reject_rates: tuple[float, float]
    plain_defects_caught: float
    engine: str
    parity_error: float
    mm_per_px: float | None
    set_aside: dict[str, str]


def teach(folder: Path, out: Path, options: Options, track: Track) -> Taught:
    check_destination(out)
    torch.manual_seed(options.seed)
    rng = np.random.default_rng(options.seed)
    lesson = gather(folder, track)
    settings = _settings(lesson, options)
    detector = Detector(load_backbone(options.weights), *settings.geometry.crop_shape[:2]).eval()

    taught_on, held_out = split(lesson, _screen(lesson, detector, track), rng)
    training.train(detector, torch.from_numpy(taught_on), options.steps, track)
    training.level_maps(detector, torch.from_numpy(taught_on))
    training.weigh_maps(detector, torch.from_numpy(held_out))

    crops = torch.from_numpy(np.concatenate([held_out, _blemished(held_out, rng)]))
    maps = training.in_batches(detector, crops).numpy()
    reference = Reference(crops.numpy(), maps, is_good=np.arange(len(crops)) < len(held_out))
    weights = safetensors.torch.save(
        {name: value.contiguous() for name, value in detector.state_dict().items()}
    )
    with phase(track, "Exporting"):
        onnx = to_onnx(detector, crops)
    recipe = Recipe(settings, lesson.product.template, onnx, weights, reference)
    scorer = open_scorer(recipe)
    return Taught(
        recipe=save_recipe(recipe, out),
        taught_on=len(taught_on),
        held_out=len(held_out),
        held_out_rejected=scorer.held_out_rejected,
        false_reject_rate=options.false_reject_rate,
        likely_false_reject_rates=likely_rates(len(held_out), options.false_reject_rate),
        plain_defects_caught=scorer.plain_defects_caught,
        engine=scorer.engine.name,
        parity_error=scorer.parity_error,
        mm_per_px=settings.mm_per_px,
        set_aside={str(path): why for path, why in sorted(lesson.set_aside.items())},
    )


def split(lesson: Lesson, oddities: dict[Path, float], rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Crops to teach on, and crops to hold out. Those of one photograph stay together.

    One photograph is held out from each run of about equally odd ones. A plain draw can catch most of
    the unusual tablets or none, and the threshold would swing with that luck.
    """
    paths = sorted(lesson.crops, key=oddities.__getitem__)
    count = min(MOST_HELD_OUT, max(FEWEST_HELD_OUT, round(HELD_OUT_SHARE * len(paths))))
    held_out = [paths[rng.choice(run)] for run in np.array_split(np.arange(len(paths)), count)]
    taught_on = [path for path in paths if path not in held_out]
    return lesson.stacked(taught_on), rng.permutation(lesson.stacked(held_out))[:MOST_HELD_OUT]


def _settings(lesson: Lesson, options: Options) -> Settings:
    captured_scale = lesson.origins[0].mm_per_px if lesson.origins else None
    if captured_scale and options.mm_per_px not in (None, captured_scale):
        raise BadInput(f"{lesson.folder} was captured at {captured_scale} mm a pixel. Leave out --mm-per-px.")
    return Settings(
        preset="compact",
        seed=options.seed,
        false_reject_rate=options.false_reject_rate,
        mm_per_px=captured_scale or options.mm_per_px,
        calibrations=sorted({origin.calibration for origin in lesson.origins}),
        geometry=lesson.product.geometry,
    )


def _screen(lesson: Lesson, detector: Detector, track: Track) -> dict[Path, float]:
    """Sets aside what looks defective, and says how odd each photograph's oddest tablet is."""
    sources = [path for path, crops in lesson.crops.items() for _ in crops]
    crops = torch.from_numpy(lesson.stacked(list(lesson.crops)))
    with phase(track, "Looking for defective ones"):
        training.normalise(detector.static, crops)
        oddities = oddness(training.features_of(detector.static, crops))
    for path in compress(sources, look_defective(oddities)):
        lesson.put_aside(path, "looks defective")
    lesson.check_enough()
    return {sources[index]: float(oddities[index]) for index in oddities.argsort()}


def _blemished(good: Floats, rng: np.random.Generator) -> Floats:
    crops = good[rng.integers(len(good), size=PLAIN_DEFECTS)]
    return np.stack(
        [
            paint(crop, find_outlines(crop)[0], blemish, rng.uniform(0.8, 1.0), rng)
            for crop, blemish in zip(crops, cycle(Blemish))
        ]
    )
