"""What a technician asks of `recipe tune`, and the settings that it changes by hand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import ValidationError

from pillgate.core.errors import BadInput
from pillgate.core.severity import Severity
from pillgate.imaging.measurement import Bounds, MeasurementLimits, size_limits
from pillgate.inference.choice import EngineName
from pillgate.inference.provenance import successor
from pillgate.inference.recipe import (
    Recipe,
)
from pillgate.inference.tuning import (
    MOST_AREA_SHARE,
    MOST_AREAS,
    SENSITIVITIES,
    Knobs,
    LenientArea,
    Tuning,
    TuningSettings,
)

MOST_DELTA_E_RATIO = 2  # to the taught limit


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


def check_camera(parent: Recipe, options: TuneOptions) -> None:
    """Each camera has its own crop and its own measures."""
    parent.for_camera(options.camera)
    if parent.camera_names and not options.camera and (options.areas or options.sets_limits):
        raise BadInput(
            f"Areas and limits belong to one camera. Name it with --camera: {', '.join(parent.camera_names)}."
        )


def options_for(model: Recipe, options: TuneOptions) -> TuneOptions:
    """Without what is set by hand for another camera."""
    if not (model.camera and options.camera) or model.camera == options.camera:
        return options
    options = replace(options, length=None, width=None, colour_delta_e=None, shade_percent=None)
    return replace(options, sensitivity=None, areas=(), clear_areas=False)


def edited(parent: Recipe, options: TuneOptions) -> Recipe:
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
