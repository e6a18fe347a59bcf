"""The empty belt: its colour, its guide rails, and how faint an object may be on it."""

import numpy as np

from pillgate.acquisition.finding.marker import STRONG, BeltState, Marker
from pillgate.acquisition.scene import Scene, whole_cells
from pillgate.calibration.drift import LightMeter, light_limits
from pillgate.calibration.guide import FROM_LEFT, Check, Findings, Plot, Refused, at_most
from pillgate.calibration.session import CalibrationSession
from pillgate.calibration.soiling import roughness
from pillgate.calibration.steps.card import CardReading, tiles_of
from pillgate.calibration.store import StoredFlatField
from pillgate.config.limits import Limits
from pillgate.imaging.flatfield import CELL_PX, FlatField
from pillgate.imaging.pixels import Floats, Raw

LEAST_EVENNESS = 0.4
CONTRASTS = 12.0, 25.0  # as low as the belt allows, since a speck that is fainter is ignored
MOST_CONTRAST, CONTRAST_STEP = 60.0, 5.0  # for a belt whose own pattern would be specks
MOST_DOTS = 5  # of that pattern on a square centimetre, which would count as powder
GLINT_LEVELS = 48
RAILS = "If guide rails are in view, set belt.lanes_from_px and belt.lanes_to_px between them."
CLEAN_OR_RUN_LIGHT = "Clean the lens and lamps, or run `pillgate calibrate light`."


def scene_for(session: CalibrationSession, flat: FlatField, min_contrast: float) -> Scene:
    """As the line will see it."""
    return Scene(
        session.identity,
        flat,
        session.min_contrast(min_contrast),
        session.dust_px,
        session.settings.mm_per_px,
        lanes_px=_lanes_px(session),
    )


def _lanes_px(session: CalibrationSession) -> tuple[int, int | None]:
    left, right = session.value("belt.lanes_from_px"), session.value("belt.lanes_to_px")
    return int(left or 0), int(right) if right else None


def learn_belt(session: CalibrationSession, findings: Findings, by_card: FlatField | None) -> StoredFlatField:
    session.guide.tell("Measuring the belt")
    frames = session.grab()
    limits, pixel_format = session.limits, session.identity.pixel_format
    lanes = whole_cells(_lanes_px(session), session.identity.width)
    in_lanes = CardReading.of([frame[:, lanes] for frame in frames[:2]], pixel_format)
    if in_lanes.clipped > limits.clipped + limits.dead_pixels:
        raise Refused(
            f"The belt is too bright to measure. Run `pillgate calibrate light`, with a whiter card. {RAILS}"
        )
    levels = _with_glints(session.mean(frames), frames, lanes)
    flat = _flat_field(session, levels, by_card)
    min_contrast, state = _least_contrast(session, flat, frames)
    scene = scene_for(session, flat, min_contrast)
    in_view = FlatField(levels[:, scene.watched], pixel_format, flat.gains[:, scene.watched])
    if (evenness := in_view.evenness) < LEAST_EVENNESS:
        raise Refused(
            f"The dimmest part of the view gets {evenness:.0%} of the brightest part's light, "
            f"and {LEAST_EVENNESS:.0%} is needed. Move the lamps. {RAILS}"
        )

    warning, fault = light_limits(limits, flat, scene.min_contrast)
    pale = "On so pale a belt, more would look like objects. A darker belt allows more."
    advice = pale if fault < limits.light_fault else ""
    findings.checks += [
        Check("Belt's colour", float(flat.belt_colour.mean()), "{}, {}, {} of 255".format(*flat.belt_colour)),
        Check("Faintest object", min_contrast, f"{min_contrast:.0f} levels"),
        *_faintness_facts(state, limits),
        Check("Light may drift", fault, f"{fault:.1%}; warns at {warning:.1%}", advice=advice),
    ]
    profile = tiles_of(levels, pixel_format).mean(axis=(0, 2))
    curves = {"belt": (session.across_mm(len(profile)), profile)}
    findings.plots.append(Plot("The empty belt", FROM_LEFT, "raw level", curves))
    return StoredFlatField.of(flat, "card" if by_card else "belt", min_contrast)


def _with_glints(levels: Floats, frames: list[Raw], lanes: slice) -> Floats:
    """A glinting rail may have the belt's colour on the whole. It is kept as white, which marks it a rail."""
    for side in slice(0, lanes.start), slice(lanes.stop, None):
        if (beside := levels[:, side]).size:
            peaks = np.max([frame[:, side].max(axis=0) for frame in frames], axis=0)
            rises = (peaks - beside.mean(axis=0)).reshape(beside.shape[1] // CELL_PX, -1).max(axis=1)
            beside[:, (rises > GLINT_LEVELS).repeat(CELL_PX)] = 255
    return levels


def _flat_field(session: CalibrationSession, levels: Floats, by_card: FlatField | None) -> FlatField:
    pixel_format = session.identity.pixel_format
    if by_card:
        dead = [(row, column) for row, column, _ in by_card.dead.tolist()]
        return FlatField(levels, pixel_format, by_card.gains, by_card.dark, dead)
    # A rail says nothing of the light, so the belt's last columns stand in for it.
    watched = scene_for(session, FlatField(levels, pixel_format), CONTRASTS[0]).watched
    columns = np.arange(levels.shape[1])
    nearest = (columns // 2 * 2).clip(watched.start, watched.stop - 2) + columns % 2
    return FlatField(levels, pixel_format, FlatField(levels[:, nearest], pixel_format).gains)


def _least_contrast(
    session: CalibrationSession, flat: FlatField, frames: list[Raw]
) -> tuple[float, BeltState]:
    """The contrast at which this belt is empty, and what it may then hide."""
    step = 7  # odd, so that every colour is sampled
    watched = scene_for(session, flat, CONTRASTS[0]).watched
    rows = np.arange(0, len(frames[0]), step) % len(flat.levels)
    levels, gains = flat.levels[rows, watched], flat.gains[rows, watched]
    spreads = [np.abs(frame[::step, watched] - levels) * gains for frame in frames]
    common, rare = np.quantile(spreads, (0.95, 0.9999))
    contrast = float(np.clip(round(2 * rare), *CONTRASTS))
    # Only a pattern that is all over the belt may raise it further, and never an object.
    most = max(contrast, min(3 * common, MOST_CONTRAST))
    while True:
        is_empty, state = _survey(scene_for(session, flat, contrast), frames)
        is_last = contrast + CONTRAST_STEP > most
        if is_empty and (is_last or state.grains_per_cm2 < MOST_DOTS):
            return contrast, state
        if is_last:
            break
        contrast += CONTRAST_STEP
    raise Refused(f"The belt is not empty. Clear it and clean it. {RAILS}")


def _survey(scene: Scene, frames: list[Raw]) -> tuple[bool, BeltState]:
    """Whether nothing stands out. Faint marks do not count: a mottled belt gives one now and then."""
    marker = Marker(scene)
    if len(scene.flat.levels) == 2:
        frames = [np.concatenate(frames)]
    is_empty = not any((marker.mark_frame(frame)[1] & STRONG).any() for frame in frames)
    return is_empty, marker.state


def _faintness_facts(state: BeltState, limits: Limits) -> list[Check]:
    consequence = "pass nothing" if roughness(state, limits) > 1 else "warn of that"

    def fact(name: str, levels: float, wanted: float, thing: str) -> Check:
        advice = (
            f"The belt is too rough to be sure of {thing} of {wanted:g} levels, and the line will "
            f"{consequence}. Clean it, or fit a smoother one."
        )
        return Check(name, levels, f"{levels:.1f} levels", advice=advice if levels > wanted else "")

    return [
        fact("Faintest at 8 mm", state.faintest, limits.faint_object, "an object"),
        fact("Faintest outline", state.faintest_edge, limits.faint_outline, "an outline"),
    ]


def check_belt(session: CalibrationSession, findings: Findings, flat: FlatField, min_contrast: float) -> None:
    scene, frames = scene_for(session, flat, min_contrast), session.grab()
    lights = [reading.light() for reading in map(LightMeter(scene).read, frames)]
    brightness, colour = np.mean([(one.brightness, one.colour) for one in lights], axis=0)
    limit, _ = light_limits(session.limits, flat, scene.min_contrast)
    way = "brighter. Clean the belt, if it has a film" if brightness > 0 else "darker"
    is_empty, state = _survey(scene, frames)
    shown = "yes" if is_empty else "no"
    marked = "The belt shows objects. Clear it and clean it, or run `pillgate calibrate flat`."
    findings.checks += [
        at_most("Belt's brightness", abs(brightness), limit, f"The belt looks {way}. {CLEAN_OR_RUN_LIGHT}"),
        at_most("Belt's colour", abs(colour), limit, f"The belt's colour has changed. {CLEAN_OR_RUN_LIGHT}"),
        Check("Belt is empty", is_empty, shown, "yes", is_empty, "" if is_empty else marked),
        *_faintness_facts(state, session.limits),
    ]
