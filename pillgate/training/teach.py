"""The command `teach`: trains on good tablets alone, and validates the recipe before saving it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from pillgate.core.errors import BadInput, naming_camera
from pillgate.core.progress import Progress, of_camera, phase
from pillgate.core.severity import Severities
from pillgate.imaging.fragments import dust_in_px
from pillgate.inference.provenance import Provenance, successor
from pillgate.inference.recipe import (
    Recipe,
    check_destination,
    identify_recipe,
    join_cameras,
    load_recipe,
    save_recipe,
)
from pillgate.training.cameras import find_cameras
from pillgate.training.dataset import Dataset, Resolution, crop_defects, load_datasets, load_defects
from pillgate.training.defects.learning import with_defects_learnt
from pillgate.training.faces import check_faces_option, learn_faces
from pillgate.training.options import TeachOptions
from pillgate.training.outlines import UntrustedOutlines
from pillgate.training.preview import SHEET, CameraReport, shown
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


def teach(folder: Path, out: Path, options: TeachOptions, progress: Progress) -> list[CameraReport[Taught]]:
    """Every camera's pictures are checked before the first model is trained."""
    check_libraries()
    check_destination(out)
    provenance = _provenance(out, options.product)
    cameras = find_cameras(folder, options.cameras)
    check_faces_option(cameras, options.faces)
    names = [camera.name for camera in cameras if camera.name]
    defects = load_defects(options.defects, None if options.forget_defects else out, names)
    try:
        datasets = load_datasets(cameras, progress, Resolution(options.mm_per_px, options.crop_mm_per_px))
    except UntrustedOutlines as doubt:
        raise shown(doubt, out.resolve().with_name(f"{out.resolve().name}.{SHEET}")) from None
    learn_faces(datasets, options.faces, progress)
    for dataset in datasets[1:]:  # the first camera's are checked before its training
        with naming_camera(dataset.camera.name):
            crop_defects(defects[dataset.camera.name], dataset.product, dust_in_px(dataset.mm_per_px))
    # Only now, since torch takes seconds to load, and bad input need not wait for that.
    from pillgate.training.train import train_recipe, trainer_for

    # Any one view can reject a tablet, so the cameras share the false rejects.
    options = replace(options, false_reject_rate=options.false_reject_rate / len(cameras))
    inherited = {"provenance": provenance, "severities": _severities(out)}
    models, reports, trainers = {}, [], []
    while datasets:
        dataset = datasets.pop(0)  # so that its crops are freed for the next
        name, rng = dataset.camera.name, np.random.default_rng(options.seed)
        trainer = trainer_for(dataset, defects[name], options, out, of_camera(name, progress))
        trainers.append(trainer)
        with naming_camera(name):
            model, data = train_recipe(dataset, defects[name], options, rng, trainer)
            with phase(trainer.progress, "Proving"):
                model, validation = validate(model, options.verifier_ms, rng)
            model = with_defects_learnt(model, options.steps, rng, trainer.progress)
        models[name] = replace(model, settings=model.settings.model_copy(update=inherited))
        taught = _taught(
            model, dataset, (len(data.train), len(data.held_out)), validation, trainer.device_name
        )
        reports.append(CameraReport.of(dataset, taught))
        del data
    recipe_id = save_recipe(join_cameras(models), out)
    for trainer in trainers:
        trainer.forget_checkpoints()
    return [replace(one, report=replace(one.report, recipe=recipe_id)) for one in reports]


def _taught(
    model: Recipe, dataset: Dataset, split: tuple[int, int], proof: Validation, device: str
) -> Taught:
    settings = model.settings
    limits, kinds, smallest = settings.limits, settings.defect_kinds, settings.smallest_defect
    geometry, mm_per_px = settings.geometry, settings.mm_per_px
    assert limits and kinds
    return Taught(
        recipe=model.id,
        faces=2 if settings.faces else len(model.template),
        taught_on=split[0],
        held_out=split[1],
        known_defects=len(model.defects),
        false_reject_rate=settings.false_reject_rate,
        mm_per_px=mm_per_px,
        crop_px=(geometry.crop_width, geometry.crop_height),
        crop_mm_per_px=mm_per_px and mm_per_px / geometry.crop_scale,
        set_aside={str(path): why for path, why in sorted(dataset.set_aside.items())},
        proof=proof,
        device=device,
        limits=limits.model_dump(exclude={"standard"}),
        taught_kinds=kinds.taught_kinds,
        smallest_defect=smallest.model_dump() if smallest else None,
    )
