"""The command `recipe tune`: makes a draft, proves it as a station would, and shows what it changes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from pillgate.core.errors import BadInput, CheckFailed, naming_camera
from pillgate.core.files import read_document
from pillgate.core.marks import Label
from pillgate.core.progress import Progress, of_camera, phase
from pillgate.core.severity import Severity
from pillgate.core.verdicts import Reason
from pillgate.imaging.files import decode_picture, list_pictures, read_picture
from pillgate.imaging.fragments import dust_in_px
from pillgate.imaging.measurement import Bounds, MeasurementLimits, size_limits
from pillgate.imaging.origin import by_camera
from pillgate.imaging.pixels import is_colour
from pillgate.inference.cascade import Cascade
from pillgate.inference.choice import EngineName
from pillgate.inference.provenance import successor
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
    MOST_AREA_SHARE,
    MOST_AREAS,
    SENSITIVITIES,
    Knobs,
    LenientArea,
    ProofCrop,
    Tuning,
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
from pillgate.training.tuning.samples import TaughtRecipe, TrialTablet, WhatIf
from pillgate.training.tuning.sources import MarkSet, Wanted, relatives_of, stored_pictures

MOST_DELTA_E_RATIO = 2  # to the taught limit
MOST_SPOTS_A_SIZE = 20  # for the smallest defect; half of teaching's, for speed


@dataclass(frozen=True)
class TuneOptions:
    """What is None or empty stays as the recipe has it."""

    records: Path | None = None
    batches: Sequence[str] = ()
    shelves: Sequence[Path] = ()  # folders of recipes, among which this one's relatives are looked for
    good: Path | None = None
    defects: Path | None = None
    forget_marks: bool = False
    camera: str = ""  # the only one that the next seven are for
    sensitivity: float | None = None
    areas: Sequence[LenientArea] = ()
    clear_areas: bool = False
    length: Bounds | None = None
    width: Bounds | None = None
    colour_delta_e: float | None = None
    shade_percent: Bounds | None = None
    severities: Mapping[str, Severity] = field(default_factory=dict)
    pictures: int = 400
    use_verifier: bool = True
    engine: EngineName = "auto"
    dust_px: Mapping[str, float] = field(default_factory=dict)  # by camera

    @property
    def sets_limits(self) -> bool:
        return bool(self.length or self.width or self.shade_percent or self.colour_delta_e is not None)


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
    _check_camera(parent, options)
    drafts = {model.camera: _edited(model, _for_camera(model, options)) for model in parent.per_camera}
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
                _for_camera(model, options),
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


def _check_camera(parent: Recipe, options: TuneOptions) -> None:
    """Each camera has its own crop and its own measures."""
    parent.for_camera(options.camera)
    if parent.camera_names and not options.camera and (options.areas or options.sets_limits):
        raise BadInput(
            f"Areas and limits belong to one camera. Name it with --camera: {', '.join(parent.camera_names)}."
        )


def _for_camera(model: Recipe, options: TuneOptions) -> TuneOptions:
    """Without what is set by hand for another camera."""
    if not (model.camera and options.camera) or model.camera == options.camera:
        return options
    options = replace(options, length=None, width=None, colour_delta_e=None, shade_percent=None)
    return replace(options, sensitivity=None, areas=(), clear_areas=False)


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


def _edited(parent: Recipe, options: TuneOptions) -> Recipe:
    """With what is set by hand, and no marks or features yet."""
    settings = parent.settings
    old = parent.tuning.settings if parent.tuning else _first_settings(parent)
    sensitivity = old.knobs.sensitivity if options.sensitivity is None else options.sensitivity
    areas = dict.fromkeys([*(() if options.clear_areas else old.knobs.areas), *options.areas])
    if not SENSITIVITIES[0] <= sensitivity <= SENSITIVITIES[1]:
        raise BadInput("Give a sensitivity from {:g} to {:g}, where 1 is as taught.".format(*SENSITIVITIES))
    try:
        knobs = Knobs(sensitivity=sensitivity, areas=list(areas))
    except ValidationError:
        raise BadInput(
            f"A recipe has at most {MOST_AREAS} lenient areas, which cover at most {MOST_AREA_SHARE:.0%} "
            "of its crop together. Give fewer or smaller ones; --clear-areas drops those that it has."
        ) from None
    tuning = TuningSettings(
        knobs=knobs,
        ancestors=[*old.ancestors, parent.id],
        taught_scores=old.taught_scores,
        taught_delta_e=old.taught_delta_e,
    )
    update = {
        "limits": _limits(parent, options, old.taught_delta_e),
        "severities": settings.severities.changed(options.severities),
        "provenance": successor(settings.provenance, parent.id),
    }
    return replace(parent, settings=settings.model_copy(update=update), tuning=Tuning(tuning))


def _first_settings(taught: Recipe) -> TuningSettings:
    limits = taught.settings.limits
    return TuningSettings(
        taught_scores=taught.reference.stage1_scores.tolist(),
        taught_delta_e=limits.colour_delta_e if limits else None,
    )


def _limits(parent: Recipe, options: TuneOptions, taught_delta_e: float | None) -> MeasurementLimits | None:
    settings, delta_e = parent.settings, options.colour_delta_e
    if not options.sets_limits:
        return settings.limits
    if delta_e and taught_delta_e and delta_e > MOST_DELTA_E_RATIO * taught_delta_e:
        raise BadInput(
            f"The colour's limit can be at most {MOST_DELTA_E_RATIO * taught_delta_e:g}, which is twice what "
            "was taught. For tablets of another colour, teach a recipe from them."
        )
    return (settings.limits or size_limits(settings.geometry, settings.mm_per_px)).edited(
        settings.geometry,
        settings.mm_per_px,
        length=options.length,
        width=options.width,
        colour_delta_e=delta_e,
        shade_percent=options.shade_percent,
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
