"""The command `teach`: trains on good tablets alone, and validates the recipe before saving it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from pillgate.core.errors import BadInput
from pillgate.core.progress import Progress, phase
from pillgate.core.severity import Severities
from pillgate.inference.provenance import Provenance, successor
from pillgate.inference.recipe import check_destination, identify_recipe, load_recipe, save_recipe
from pillgate.training.dataset import Resolution, load_dataset, load_defects
from pillgate.training.defects.learning import with_defects_learnt
from pillgate.training.options import TeachOptions
from pillgate.training.outlines import UntrustedOutlines
from pillgate.training.preview import SHEET, shown
from pillgate.training.validation import Validation, validate

LIBRARIES = "torch", "timm", "safetensors", "onnx", "onnxscript", "nncf", "sklearn"  # named before long work


@dataclass(frozen=True)
class Taught:
    """Its fields are the keys of `teach --json`."""

    recipe: str
    faces: int
    taught_on: int
    held_out: int
    known_defects: int
    false_reject_rate: float
    mm_per_px: float | None
    crop_px: tuple[int, int]  # width and height
    crop_mm_per_px: float | None
    set_aside: dict[str, str]
    proof: Validation
    device: str
    limits: dict[str, Any]
    taught_kinds: list[str]
    smallest_defect: dict[str, Any] | None


def check_libraries() -> None:
    for library in LIBRARIES:
        if not find_spec(library):
            raise ModuleNotFoundError(name=library)


def _provenance(out: Path, product: str) -> Provenance:
    """The next version of the recipe that is replaced, if there is one that can be read."""
    old = parent = None
    with suppress(BadInput):
        digest, old = identify_recipe(out)
        parent = digest[:12]
    return successor(old, parent, product)


def _severities(out: Path) -> Severities:
    """A person graded them, so they outlast the recipe that is replaced."""
    with suppress(BadInput):
        return load_recipe(out).settings.severities
    return Severities()


def teach(folder: Path, out: Path, options: TeachOptions, progress: Progress) -> Taught:
    check_libraries()
    check_destination(out)
    provenance = _provenance(out, options.product)
    defects = load_defects(options.defects, None if options.forget_defects else out)
    rng = np.random.default_rng(options.seed)
    try:
        dataset = load_dataset(folder, progress, Resolution(options.mm_per_px, options.crop_mm_per_px))
    except UntrustedOutlines as doubt:
        raise shown(doubt, out.resolve().with_name(f"{out.resolve().name}.{SHEET}")) from None
    # Only now, since torch takes seconds to load, and bad input need not wait for that.
    from pillgate.training.train import train_recipe, trainer_for

    trainer = trainer_for(dataset, defects, options, out, progress)
    recipe, data = train_recipe(dataset, defects, options, rng, trainer)
    with phase(progress, "Proving"):
        recipe, validation = validate(recipe, options.verifier_ms, rng)
    recipe = with_defects_learnt(recipe, options.steps, rng, progress)
    inherited = {"provenance": provenance, "severities": _severities(out)}
    recipe = replace(recipe, settings=recipe.settings.model_copy(update=inherited))
    recipe_id = save_recipe(recipe, out)
    trainer.forget_checkpoints()
    limits, kinds = recipe.settings.limits, recipe.settings.defect_kinds
    smallest = recipe.settings.smallest_defect
    geometry, mm_per_px = recipe.settings.geometry, recipe.settings.mm_per_px
    assert limits and kinds
    return Taught(
        recipe=recipe_id,
        faces=len(recipe.template),
        taught_on=len(data.train),
        held_out=len(data.held_out),
        known_defects=len(defects),
        false_reject_rate=options.false_reject_rate,
        mm_per_px=mm_per_px,
        crop_px=(geometry.crop_width, geometry.crop_height),
        crop_mm_per_px=mm_per_px and mm_per_px / geometry.crop_scale,
        set_aside={str(path): why for path, why in sorted(dataset.set_aside.items())},
        proof=validation,
        device=trainer.device_name,
        limits=limits.model_dump(exclude={"standard"}),
        taught_kinds=kinds.taught_kinds,
        smallest_defect=smallest.model_dump() if smallest else None,
    )
