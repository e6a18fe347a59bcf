"""The command `recipe tune`: makes a draft, proves it as a station would, and shows what it changes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from pillgate.core.errors import BadInput, CheckFailed, naming_camera
from pillgate.core.files import read_document
from pillgate.core.marks import Label
from pillgate.core.progress import Progress, of_camera, phase
from pillgate.core.verdicts import Reason
from pillgate.imaging.files import decode_picture, list_pictures, read_picture
from pillgate.imaging.fragments import dust_in_px
from pillgate.imaging.origin import by_camera
from pillgate.imaging.pixels import is_colour
from pillgate.inference.cascade import Cascade
from pillgate.inference.recipe import (
    MANIFEST,
    TUNING,
    Manifest,
    Recipe,
    SampleKind,
    check_destination,
    join_cameras,
    load_recipe,
    save_recipe,
)
from pillgate.inference.tuning import (
    ProofCrop,
    TuningSettings,
)
from pillgate.records.database import reading
from pillgate.records.queries.views import SavedView
from pillgate.training.defects.smallest import measure_smallest
from pillgate.training.tuning.changes import (
    DraftComparison,
    check_changes_folder,
    setting_changes,
    write_changes,
)
from pillgate.training.tuning.learning import MARGIN, FeatureLearner, KnownDefects, changed, least_sensitivity
from pillgate.training.tuning.options import TuneOptions, check_camera, edited, options_for
from pillgate.training.tuning.samples import TaughtRecipe, TrialTablet, WhatIf
from pillgate.training.tuning.sources import MarkSet, Wanted, relatives_of, stored_pictures

MOST_SPOTS_A_SIZE = 20  # for the smallest defect; half of teaching's, for speed


@dataclass(frozen=True)
class _TunedModel:
    draft: Recipe
    plain_defects_caught: float
    notes: list[str]


def tune(folder: Path, out: Path, changes: Path, options: TuneOptions, progress: Progress) -> dict[str, Any]:
    """Gives the report, which is also in `changes`. A draft that fails its proof is not written."""
    parent = load_recipe(folder)
    _check_out(parent, folder, out)
    check_changes_folder(changes, [folder, out])
    check_camera(parent, options)
    drafts = {model.camera: edited(model, options_for(model, options)) for model in parent.per_camera}
    marks, stored = _gather(parent, folder, out, options)

    comparison, tuned = DraftComparison(), {}
    for model in parent.per_camera:
        camera = model.camera
        with naming_camera(camera):
            tuned[camera] = _tuned(
                model,
                drafts[camera],
                marks[camera],
                stored[camera],
                comparison,
                options_for(model, options),
                of_camera(camera, progress),
            )
    draft = join_cameras({camera: one.draft for camera, one in tuned.items()})

    notes = [_about(camera, note) for camera, one in tuned.items() for note in one.notes]
    if left_out := len(set().union(*(own.left_out for own in marks.values()))):
        notes.append(
            f"Marks made under other recipes were left out: {left_out}. --batch takes those of a batch."
        )
    if not any(stored.values()):
        notes.append("No stored pictures of this recipe were found, so few tablets were compared.")
    counts = {label.value: sum(own.count(label) for own in marks.values()) for label in Label}
    smallest = [
        _about(model.camera, model.settings.smallest_defect.summary())
        for model in draft.per_camera
        if model.settings.smallest_defect
    ]
    report = {
        "recipe": save_recipe(draft, out),
        "parent": parent.id,
        "path": str(out),
        "changes": str(changes),
        "notes": notes,
        "settings": setting_changes(parent, draft),
        "marks": counts,
        "known_defects": sum(len(model.defects) for model in draft.per_camera) + counts[Label.DEFECTIVE],
        "plain_defects_caught": min(one.plain_defects_caught for one in tuned.values()),
        "smallest_defect": "; ".join(smallest) or None,
    }
    return write_changes(changes, report, comparison)


def _about(camera: str, text: str) -> str:
    return f"{camera}: {text}" if camera else text


def _tuned(
    parent: Recipe,
    draft: Recipe,
    marks: MarkSet,
    stored: list[SavedView],
    comparison: DraftComparison,
    options: TuneOptions,
    progress: Progress,
) -> _TunedModel:
    """One camera's model. Its tablets are added to the comparison."""
    dust_px = options.dust_px.get(parent.camera or options.camera) or dust_in_px(parent.settings.mm_per_px)
    with phase(progress, "Opening the recipe"):
        taught = TaughtRecipe(parent, options.engine, dust_px)
    before = WhatIf(taught, parent.tuning, parent.gauge, options.use_verifier)
    marked = _marked_samples(taught, marks, progress)
    draft, causes, notes = _learnt(draft, before, marked, options, progress)
    assert draft.tuning
    settings = draft.tuning.settings.model_copy(update={"marks": list(marks.marks.values())})
    draft = replace(draft, tuning=replace(draft.tuning, settings=settings, pictures=marks.pictures))
    with phase(progress, "Proving"):
        draft, plain_defects_caught = _proven(draft, parent, options)

    after = WhatIf(taught, draft.tuning, draft.gauge, options.use_verifier)
    for sample in chain(marked, taught.of(SampleKind.GOOD), _stored_samples(taught, stored, progress)):
        comparison.add(sample, before, after, causes.get(sample))
    taught.probe()
    return _TunedModel(draft, plain_defects_caught, notes)


def _check_out(parent: Recipe, folder: Path, out: Path) -> None:
    """Another draft may be replaced, but nothing that one might have to go back to."""
    cure = "Name a new folder with --out."
    if folder.resolve() in (out.resolve(), *out.resolve().parents):
        raise BadInput(f"A draft cannot take the place of its parent, or lie in it. {cure}")
    check_destination(out)
    if (out / MANIFEST).exists():
        ancestors = parent.tuning.settings.ancestors if parent.tuning else []
        if not any(out.glob(f"*{TUNING}")) or read_document(Manifest, out / MANIFEST, cure).id in ancestors:
            raise BadInput(
                f"{out} was taught, or {folder} comes from it, so a draft must not replace it. {cure}"
            )


def _gather(
    parent: Recipe, folder: Path, out: Path, options: TuneOptions
) -> tuple[dict[str, MarkSet], dict[str, list[SavedView]]]:
    """By camera: the marks, and the stored pictures that have none."""
    models = {model.camera: model for model in parent.per_camera}
    marks = {
        name: MarkSet() if options.forget_marks else MarkSet.kept_by(one) for name, one in models.items()
    }
    stored: dict[str, list[SavedView]] = {name: [] for name in models}
    if options.records:
        shelves = {folder.resolve().parent, out.resolve().parent, *options.shelves}
        recipes = relatives_of(parent, folder, shelves)
        with reading(options.records) as database:
            for name in models:
                wanted = Wanted(recipes, options.batches, name or options.camera)
                stored[name] = stored_pictures(database, wanted, options.pictures)
                marks[name].take_from_records(database, wanted)
    elif options.batches:
        raise BadInput("--batch needs the records. Say where they are, with --config or --records.")
    for pictures, label in (options.good, Label.GOOD), (options.defects, Label.DEFECTIVE):
        if pictures:
            for name, paths in by_camera(
                list_pictures(pictures), parent.camera_names, options.camera
            ).items():
                marks[name].take_from_folder(pictures, paths, label, models[name])
    for name, own in marks.items():
        tablets = {mark.tablet for mark in own.marks.values()}
        stored[name] = [view for view in stored[name] if view.tablet not in tablets]
    return marks, stored


def _marked_samples(taught: TaughtRecipe, marks: MarkSet, progress: Progress) -> list[TrialTablet]:
    """Every tablet in a marked picture has that mark."""
    marked = []
    for mark in progress(list(marks.marks.values()), "Reading the marks") if marks.marks else []:
        picture = decode_picture(marks.pictures[mark.picture], mark.name)
        samples = taught.samples_in(picture, mark.name)
        is_foreign = is_colour(picture) != taught.recipe.settings.geometry.colour
        if mark.file and (is_foreign or samples[0].fault is Reason.NO_TABLET):
            raise BadInput(
                f"{mark.name} shows no tablet, or is from another camera than the recipe's. Remove it."
            )
        for sample in samples:
            sample.mark, sample.tablet = mark, mark.tablet
        marked += samples
    return marked


def _stored_samples(
    taught: TaughtRecipe, stored: list[SavedView], progress: Progress
) -> Iterator[TrialTablet]:
    for view in progress(stored, "Comparing") if stored else []:
        try:
            picture = read_picture(view.path)
        except (BadInput, FileNotFoundError):  # a power cut, or the quota
            continue
        sample, *others = taught.samples_in(picture, f"tablet {view.tablet}")
        if not others:  # the line rejects a picture that holds more, under any tuning
            sample.tablet = view.tablet
            yield sample


def _learnt(
    draft: Recipe, before: WhatIf, marked: list[TrialTablet], options: TuneOptions, progress: Progress
) -> tuple[Recipe, dict[TrialTablet, str | None], list[str]]:
    """The draft, why nothing was learnt from some marks, and notes for the technician."""
    assert draft.tuning
    taught, asked, notes = before.taught, draft.tuning.settings.knobs.sensitivity, []
    what_if = WhatIf(taught, draft.tuning, draft.gauge, options.use_verifier)
    defects = KnownDefects(replace(what_if, tuning=None), _for_the_networks(marked, before, what_if))
    with phase(progress, "Trying the known defects"):
        least, weakest = least_sensitivity(defects)
    if weakest and asked < least:
        if options.sensitivity is not None and asked < 1:
            raise CheckFailed(
                f"At a sensitivity of {asked:g}, the draft could pass {weakest.name}. "
                f"Give at least {least:g}."
            )
        what_if = changed(what_if, raised_sensitivity=least)
        notes.append(
            f"The sensitivity is {least:g}, and not {asked:g}, to be sure of catching {weakest.name}."
        )
    if missed := defects.missed_by(what_if):
        raise CheckFailed(
            f"With those lenient areas, the draft could pass {missed.name}. Make them smaller or less "
            "lenient, or drop them with --clear-areas."
        )

    learner = FeatureLearner(what_if, defects)
    good = [sample for sample in marked if sample.mark and sample.mark.label is Label.GOOD]
    causes = {sample: learner.learn(sample) for sample in progress(good, "Learning")} if good else {}
    return _with_proofs(draft, learner.what_if, defects.marked), causes, notes


def _for_the_networks(marked: list[TrialTablet], before: WhatIf, after: WhatIf) -> list[TrialTablet]:
    """The defects that neither outline nor gauge rejects, and that have no crop in the recipe's reference."""
    defects = [sample for sample in marked if sample.mark and sample.mark.label is Label.DEFECTIVE]
    recipe = before.taught.recipe
    for name, content in recipe.defects.items():
        samples = before.taught.samples_in(decode_picture(content, name), f"the known defect {name}")
        if len(samples) > recipe.reference.known_names.count(name):
            defects += samples
    defects = [sample for sample in defects if not after.fault(sample)]
    for sample in defects:
        if (fault := before.fault(sample)) and after.scores(sample, MARGIN).score <= 1:
            raise CheckFailed(
                f"With those limits, the draft would pass {sample.name}, which is rejected now as {fault}. "
                "Widen them less."
            )
    return defects


def _with_proofs(draft: Recipe, what_if: WhatIf, defects: list[TrialTablet]) -> Recipe:
    """With all that an engine needs to prove the draft at its start."""
    proofs = [ProofCrop(name=one.name, stage1_score=what_if.stage_score(one, 1)) for one in defects]
    needs_verifier = any(proof.stage1_score <= MARGIN for proof in proofs)
    tuning = changed(what_if, proofs=proofs, needs_verifier=needs_verifier).tuning
    assert tuning
    scores = np.array([what_if.stage_score(sample, 1) for sample in what_if.taught.reference])
    return replace(
        draft,
        reference=replace(draft.reference, stage1_scores=scores),
        tuning=replace(tuning, proof_crops=tuple(sample.pixels for sample in defects)),
    )


def _proven(draft: Recipe, parent: Recipe, options: TuneOptions) -> tuple[Recipe, float]:
    """Opens both stages as a station would. Gives the share of the plain defects that stage 1 catches."""
    cascade = Cascade(draft, use_verifier=options.use_verifier, engine=options.engine)
    if draft.settings.band:
        cascade.verifier.probe()
    if (smallest := draft.settings.smallest_defect) and _map_settings(draft) != _map_settings(parent):
        rng = np.random.default_rng(draft.settings.seed)
        smallest = measure_smallest(draft, cascade, rng, min(smallest.spots_a_size, MOST_SPOTS_A_SIZE))
        draft = replace(draft, settings=draft.settings.model_copy(update={"smallest_defect": smallest}))
    cascade.finish()
    return draft, cascade.detector.plain_defects_caught


def _map_settings(recipe: Recipe) -> tuple[object, ...]:
    """While they stay the same, so does the smallest defect that it catches."""
    settings = recipe.tuning.settings if recipe.tuning else TuningSettings()
    return settings.sensitivity, settings.knobs.areas, settings.features
