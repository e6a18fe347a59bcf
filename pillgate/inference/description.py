"""A recipe as a person reads it, for `recipe show` and the console."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from pillgate.core.marks import Label
from pillgate.core.severity import Severity
from pillgate.imaging.measurement import MeasurementLimits, size_limits
from pillgate.imaging.pixels import Picture
from pillgate.inference import provenance
from pillgate.inference.patches import PATCH_PX
from pillgate.inference.recipe import Recipe, SampleKind
from pillgate.inference.tuning import LenientArea, TuningSettings

AREA_COLOUR, FEATURE_COLOUR, GRID_COLOUR = (255, 170, 0), (0, 200, 255), (128, 128, 128)
ENLARGEMENT, RULER_PX = 2, 28
SMALLEST = "Smallest defect"


def with_cameras(reports: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """A command's JSON: the first camera's report, and if there are several, a list of them all."""
    each = [{"name": camera, **report} for camera, report in reports.items()]
    return next(iter(reports.values())) | ({"cameras": each} if len(each) > 1 else {})


def describe(recipe: Recipe) -> dict[str, Any]:
    return with_cameras({model.camera: _describe_model(model) for model in recipe.per_camera})


def _describe_model(recipe: Recipe) -> dict[str, Any]:
    settings, tuning = recipe.settings, _tuning_of(recipe)
    return {
        "id": recipe.id,
        **provenance.describe(settings.provenance),
        **(_place_of(recipe) if recipe.camera else {}),
        "preset": settings.preset,
        "mm_per_px": settings.mm_per_px,
        "calibrations": settings.calibrations,
        "false_reject_rate": settings.false_reject_rate,
        "doubt_band": [settings.band.low, settings.band.high] if settings.band else None,
        "needs_verifier": tuning.needs_verifier,
        "sensitivity": tuning.sensitivity,
        "sensitivity_asked": tuning.knobs.sensitivity,
        "limits": _limits_of(recipe).model_dump(exclude={"standard"}),
        "areas": [area.model_dump() for area in tuning.knobs.areas],
        "severities": {kind: severity.value for kind, severity in settings.severities.kinds.items()},
        "marks": [mark.model_dump(mode="json") for mark in tuning.marks],
        "features": len(tuning.features),
        "known_defects": len(recipe.defects) + sum(mark.label is Label.DEFECTIVE for mark in tuning.marks),
        "smallest_defect": settings.smallest_defect.model_dump() if settings.smallest_defect else None,
    }


def _place_of(recipe: Recipe) -> dict[str, Any]:
    faces = recipe.settings.faces
    return {"sees": recipe.settings.sees, "faces_told_by": faces.told_by if faces else None}


def setting_rows(recipe: Recipe) -> list[tuple[str, str]]:
    """What a tuning can change, in words. With several cameras, each one's rows begin with its name."""

    def of_each(rows_of: Callable[[Recipe], list[tuple[str, str]]]) -> list[tuple[str, str]]:
        return [
            (f"{model.camera}: {name}" if model.camera else name, text)
            for model in recipe.per_camera
            for name, text in rows_of(model)
        ]

    severities = []
    for severity in Severity:
        kinds = [kind for kind, own in recipe.settings.severities.kinds.items() if own is severity]
        severities.append((severity.title(), ", ".join(kinds) or "none"))
    return [*of_each(_limit_rows), *severities, *of_each(_smallest_rows)]


def _limit_rows(model: Recipe) -> list[tuple[str, str]]:
    tuning, limits = _tuning_of(model), _limits_of(model)
    rows = [("Sensitivity", f"{tuning.sensitivity:g}")]
    for name, size in ("Length", limits.length), ("Width", limits.width):
        rows.append((name, f"{size.low:g} to {size.high:g} {limits.unit}"))
    if limits.colour_delta_e and (shades := limits.shade_percent):
        rows.append(("Colour", f"delta E up to {limits.colour_delta_e:g}"))
        rows.append(("Shade", f"{shades.low:+g}% to {shades.high:+g}%"))
    rows.append(("Lenient areas", _in_words(tuning.knobs.areas)))
    rows.append(("Good features", f"{len(tuning.features)} remembered" if tuning.features else "none"))
    return rows


def _smallest_rows(model: Recipe) -> list[tuple[str, str]]:
    smallest = model.settings.smallest_defect
    return [(SMALLEST, smallest.summary() if smallest else "not measured")]


def _in_words(areas: Sequence[LenientArea]) -> str:
    """With their places, so that an area which has only moved shows as a change."""
    if not areas:
        return "none"
    each = (
        f"x {one.leniency:g} ({one.left:.0%} to {one.right:.0%} along, "
        f"{one.top:.0%} to {one.bottom:.0%} across)"
        for one in areas
    )
    return f"{len(areas)} {'area' if len(areas) == 1 else 'areas'}, {'; '.join(each)}"


def _tuning_of(recipe: Recipe) -> TuningSettings:
    return recipe.tuning.settings if recipe.tuning else TuningSettings()


def _limits_of(recipe: Recipe) -> MeasurementLimits:
    settings = recipe.settings
    return settings.limits or size_limits(settings.geometry, settings.mm_per_px)


def typical_crop(recipe: Recipe) -> Picture:
    """The held-out good tablet with the middle score. Areas are given in shares of this picture."""
    reference = recipe.reference
    good = sorted(reference.of(SampleKind.GOOD), key=lambda index: reference.stage1_scores[index])
    crop: Picture = reference.crops[good[len(good) // 2]]
    return crop


def draw_tuning(recipe: Recipe) -> Picture:
    """The typical crop, enlarged, with the areas and the places where good features were found."""
    picture = cv2.resize(typical_crop(recipe), None, fx=ENLARGEMENT, fy=ENLARGEMENT)
    tuning = _tuning_of(recipe)
    for area in tuning.knobs.areas:
        cv2.rectangle(picture, *area.corners_px(*picture.shape[:2]), AREA_COLOUR, 2)
    for feature in tuning.features:
        x, y = (ENLARGEMENT * value for value in feature.place)
        cv2.circle(picture, (x, y), ENLARGEMENT * PATCH_PX // 2, FEATURE_COLOUR, 1, cv2.LINE_AA)
    return picture


def draw_each_camera(recipe: Recipe) -> Picture:
    """Each one's tuning with its rulers, one below the other."""
    sheets = [(model.camera, with_rulers(draw_tuning(model))) for model in recipe.per_camera]
    width, cards = max(sheet.shape[1] for _, sheet in sheets), []
    for camera, sheet in sheets:
        margins = (RULER_PX if camera else 0, 0), (0, width - sheet.shape[1]), (0, 0)
        cards.append(np.pad(sheet, margins, constant_values=255))
        cv2.putText(cards[-1], camera, (2, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (0, 0, 0), 1, cv2.LINE_AA)
    return np.vstack(cards)


def with_rulers(picture: Picture) -> Picture:
    """A grid of tenths, from which to read the shares of an area."""
    rows, columns = picture.shape[:2]
    sheet = np.pad(picture, ((RULER_PX, 0), (RULER_PX, 0), (0, 0)), constant_values=255)
    for tenth in range(1, 10):
        x, y = RULER_PX + tenth * columns // 10, RULER_PX + tenth * rows // 10
        sheet[RULER_PX::4, x] = sheet[y, RULER_PX::4] = GRID_COLOUR
        for place in (x - 10, RULER_PX - 8), (2, y + 4):
            cv2.putText(
                sheet, f"{tenth / 10}", place, cv2.FONT_HERSHEY_SIMPLEX, 0.4, (0, 0, 0), 1, cv2.LINE_AA
            )
    return sheet
