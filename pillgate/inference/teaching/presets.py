"""The networks that each preset teaches."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from pillgate.imaging.files import list_pictures
from pillgate.imaging.pixels import Floats
from pillgate.inference.networks.exercises import TrainingPairs, make_pairs, varied
from pillgate.inference.networks.pretrained import FineFeatures
from pillgate.inference.networks.student_teacher import compact as compact_stage1
from pillgate.inference.networks.student_teacher import paper as paper_stage1
from pillgate.inference.networks.trainer import Trainer
from pillgate.inference.networks.verifier import compact as compact_stage2
from pillgate.inference.teaching.options import COMPACT_STEPS, TeachOptions

VERIFIER_SHARE = 0.7  # of the steps: it gains nothing from more


@dataclass(frozen=True)
class Material:
    taught_on: Floats
    held_out: Floats
    features: FineFeatures


Networks = tuple[nn.Module, nn.Module | None]


def compact_pairs(
    material: Material, steps: int, rng: np.random.Generator, trainer: Trainer
) -> tuple[TrainingPairs, TrainingPairs]:
    """As crops, and as features. Both stages practise on the same ones."""
    crops = make_pairs(varied(material.taught_on, steps, rng), steps, rng, trainer.progress)
    good, marred = (
        trainer.run(material.features, crops.good),
        trainer.run(material.features, crops.marred, "Encoding"),
    )
    return crops, replace(crops, good=good, marred=marred)


def teach_compact(
    material: Material, options: TeachOptions, rng: np.random.Generator, trainer: Trainer
) -> Networks:
    steps, size = options.steps or COMPACT_STEPS, material.taught_on.shape[1:3]
    verifier_steps = options.verifier_steps or round(VERIFIER_SHARE * steps)
    crops, features = compact_pairs(material, max(steps, verifier_steps), rng, trainer)
    detector = compact_stage1.CompactDetector(material.features, *size)
    compact_stage1.teach(detector, crops, features, steps, trainer)
    compact_stage1.level_maps(detector, torch.from_numpy(material.taught_on), trainer)
    compact_stage1.weigh_maps(detector, torch.from_numpy(material.held_out), trainer)
    if not options.verifier:
        return detector, None
    verifier = compact_stage2.CompactVerifier(material.features, *size)
    compact_stage2.teach(verifier, features, verifier_steps, trainer)
    return detector, verifier


def teach_paper(
    material: Material, options: TeachOptions, rng: np.random.Generator, trainer: Trainer
) -> Networks:
    from pillgate.inference.networks.verifier import (
        paper as paper_stage2,  # diffusers takes seconds to import
    )

    # Everything is loaded first, so that a missing file is named before any long work.
    assert options.teacher and options.natural
    detector, natural = (
        paper_stage1.PaperDetector(paper_stage1.load_teacher(options.teacher)),
        list_pictures(options.natural),
    )
    verifier = None
    if options.verifier:
        parts = paper_stage2.load_autoencoder(options.weights), paper_stage2.load_denoiser(options.denoiser)
        verifier = paper_stage2.PaperVerifier(*parts, *material.taught_on.shape[1:3])

    steps, window_px = options.steps or paper_stage1.STEPS, options.window_px or paper_stage1.SIDE_PX
    paper_stage1.teach(detector, torch.from_numpy(material.taught_on), natural, steps, window_px, trainer)
    paper_stage1.weigh_maps(detector, torch.from_numpy(material.held_out), trainer)
    if verifier:
        verifier_steps = options.verifier_steps or options.steps
        paper_stage2.teach(verifier, material.taught_on, verifier_steps, options.weights, rng, trainer)
    return detector, verifier


@dataclass(frozen=True)
class Preset:
    teach: Callable[[Material, TeachOptions, np.random.Generator, Trainer], Networks]
    parity_stride: int  # an engine is compared on every nth reference crop
    has_int8: bool


PRESETS = {
    "compact": Preset(teach_compact, 1, has_int8=True),
    "paper": Preset(teach_paper, 8, has_int8=False),
}
