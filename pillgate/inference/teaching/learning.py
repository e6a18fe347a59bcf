"""The part of teaching that needs torch: from a lesson to a recipe."""

import hashlib
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from pillgate.core.errors import BadInput
from pillgate.core.progress import Progress, phase
from pillgate.imaging.fragments import dust_in_px
from pillgate.imaging.pixels import Floats
from pillgate.inference.networks.conditioning import condition
from pillgate.inference.networks.export import freeze
from pillgate.inference.networks.layers import smoothed
from pillgate.inference.networks.pretrained import FineFeatures
from pillgate.inference.networks.trainer import Trainer, checkpoints_beside
from pillgate.inference.recipe import Recipe, Settings
from pillgate.inference.teaching.known_defects import crop_defects
from pillgate.inference.teaching.lesson import Dataset
from pillgate.inference.teaching.options import TeachOptions
from pillgate.inference.teaching.presets import PRESETS, Material
from pillgate.inference.teaching.proving import (
    calibration_crops,
    faintly_defective,
    make_reference,
)
from pillgate.inference.teaching.quantising import with_int8
from pillgate.inference.teaching.screening import look_defective, oddness

HELD_OUT_SHARE = 0.25
FEWEST_HELD_OUT = 10
MOST_HELD_OUT = 200  # every engine scores them all before it may run


def learn(
    lesson: Dataset,
    defects: dict[str, bytes],
    options: TeachOptions,
    rng: np.random.Generator,
    trainer: Trainer,
) -> tuple[Recipe, Material]:
    """A recipe that has yet to be proved."""
    settings, preset = _settings(lesson, options), PRESETS[options.preset]
    known = crop_defects(defects, lesson.product, dust_in_px(settings.mm_per_px))
    material = prepare(lesson, options.weights, rng, trainer)
    reference = make_reference(material.held_out, known, preset.parity_stride, rng)
    networks = preset.teach(material, options, rng, trainer)
    with phase(trainer.progress, "Exporting"):
        crops = torch.from_numpy(reference.crops[:: reference.stride].copy())
        frozen = [freeze(network, crops) for network in networks if network is not None]
    settings = settings.model_copy(update={"sizes": [size for _, size in frozen]})
    stage1, stage2 = frozen[0][0], frozen[1][0] if options.verifier else None
    if preset.has_int8:  # the verifier magnifies small differences, and loses too much
        with phase(trainer.progress, "Quantising"):
            ranges, faint = (
                calibration_crops(material.taught_on, rng),
                faintly_defective(material.held_out, rng),
            )
            stage1 = with_int8(stage1, ranges, reference, faint)
    return Recipe(settings, lesson.product.template, reference, stage1, stage2, defects), material


def prepare(lesson: Dataset, weights: Path | None, rng: np.random.Generator, trainer: Trainer) -> Material:
    """Sets aside what looks defective, and splits the rest."""
    sources = [path for path, crops in lesson.crops.items() for _ in crops]
    crops = torch.from_numpy(lesson.stacked(list(lesson.crops)))
    with phase(trainer.progress, "Looking for defective ones"):
        features = FineFeatures(weights, crops, trainer)
        condition(features, torch.from_numpy(calibration_crops(crops.numpy(), rng)))
        oddities = oddness(trainer.run(lambda some: smoothed(features(some)), crops))
    for path in compress(sources, look_defective(oddities)):
        lesson.put_aside(path, "looks defective")
    lesson.check_enough()
    oddest_of_each = {sources[index]: float(oddities[index]) for index in oddities.argsort()}
    return Material(*split(lesson, oddest_of_each, rng), features)


def split(lesson: Dataset, oddities: dict[Path, float], rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Crops to teach on, and crops to hold out. Those of one photograph stay together.

    One photograph is held out from each run of about equally odd ones. A plain draw can catch most of
    the unusual tablets or none, and the threshold would swing with that luck.
    """
    paths = sorted(lesson.crops, key=oddities.__getitem__)
    count = min(MOST_HELD_OUT, max(FEWEST_HELD_OUT, round(HELD_OUT_SHARE * len(paths))))
    held_out = [paths[rng.choice(run)] for run in np.array_split(np.arange(len(paths)), count)]
    taught_on = [path for path in paths if path not in held_out]
    return lesson.stacked(taught_on), rng.permutation(lesson.stacked(held_out))[:MOST_HELD_OUT]


def _settings(lesson: Dataset, options: TeachOptions) -> Settings:
    captured_scale = lesson.origins[0].mm_per_px if lesson.origins else None
    if captured_scale and options.mm_per_px not in (None, captured_scale):
        raise BadInput(f"{lesson.folder} was captured at {captured_scale} mm a pixel. Leave out --mm-per-px.")
    return Settings(
        preset=options.preset,
        seed=options.seed,
        false_reject_rate=options.false_reject_rate,
        mm_per_px=captured_scale or options.mm_per_px,
        calibrations=sorted({origin.calibration for origin in lesson.origins}),
        geometry=lesson.product.geometry,
    )


def trainer_for(lesson: Dataset, options: TeachOptions, out: Path, progress: Progress) -> Trainer:
    """It resumes an interrupted teaching of the same lesson to the same place."""
    return Trainer(options.seed, progress, checkpoints_beside(out), _fingerprint(lesson, options))


def _fingerprint(lesson: Dataset, options: TeachOptions) -> str:
    """Of all that the networks depend on. Thresholds are set afterwards, so their options may change."""
    digest = hashlib.sha256(
        repr(replace(options, false_reject_rate=0, defects=None, forget_defects=False)).encode()
    )
    for crops in lesson.crops.values():
        digest.update(np.stack(crops).tobytes())
    if options.teacher and options.teacher.is_file():
        digest.update(options.teacher.read_bytes())
    return digest.hexdigest()
