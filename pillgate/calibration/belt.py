"""Learns what the empty belt looks like, and how little may differ from it."""

from contextlib import suppress

import numpy as np

from pillgate.acquisition.blobs import Pieces
from pillgate.calibration.card import CardReading, tiles_of
from pillgate.calibration.drift import light_limits
from pillgate.calibration.findings import Check, Findings, Plot, Refused
from pillgate.calibration.guide import Setup
from pillgate.calibration.session import CalibrationSession
from pillgate.calibration.stored import Field
from pillgate.imaging.flatfield import EmptyBelt, FlatField
from pillgate.imaging.pixels import Raw

LEAST_EVENNESS = 0.4
CONTRASTS = 12.0, 25.0  # as low as the belt allows, since what is fainter is painted over
LIKE_THE_CARD = 0.03


def measure_belt(session: CalibrationSession, findings: Findings) -> None:
    """With no card, the belt itself shows how the light falls."""
    if session.needs_card:
        raise Refused(
            "The light was evened with a card, and learning the belt alone would hide a change in it. "
            "Run `pillgate calibrate flat`."
        )
    session.ask(Setup.BELT)
    session.field = learn_belt(session, findings, None)


def wait_for_card_to_go(session: CalibrationSession, card: CardReading) -> None:
    def is_still_there(raw: Raw) -> str | None:
        change = np.abs(tiles_of(raw, session.identity.pixel_format) / card.tiles - 1)
        return "The card seems to be still there." if np.quantile(change, 0.1) < LIKE_THE_CARD else None

    with suppress(Refused):  # a belt can be as white as the card
        session.wait_for(is_still_there)


def learn_belt(session: CalibrationSession, findings: Findings, by_card: FlatField | None) -> Field:
    session.guide.tell("Measuring the belt")
    frames, limits, pixel_format = session.grab(), session.limits, session.identity.pixel_format
    if CardReading.of(frames[:2], pixel_format).clipped > limits.clipped + limits.dead_pixels:
        raise Refused(
            "The belt is too bright to measure. Run `pillgate calibrate light`, with a whiter card."
        )
    levels = session.mean(frames)
    if by_card:
        dead = [(row, column) for row, column, _ in by_card.dead.tolist()]
        flat = FlatField(levels, pixel_format, by_card.gains, by_card.dark, dead)
    else:
        flat = FlatField(levels, pixel_format)

    min_contrast = _least_contrast(flat, frames)
    if has_objects(session, flat, min_contrast, frames):
        raise Refused("The belt is not empty. Clear it and clean it.")
    if (evenness := flat.evenness) < LEAST_EVENNESS:
        raise Refused(
            f"The dimmest part of the view gets {evenness:.0%} of the brightest part's light, "
            f"and {LEAST_EVENNESS:.0%} is needed. Move the lamps, and keep all but the belt out of view."
        )

    warning, fault = light_limits(limits, flat, session.min_contrast(min_contrast))
    is_tight = fault < limits.light_fault
    findings.checks += [
        Check("Belt's colour", float(flat.belt_colour.mean()), "{}, {}, {} of 255".format(*flat.belt_colour)),
        Check("Faintest object", min_contrast, f"{min_contrast:.0f} levels"),
        Check(
            "Light may drift",
            fault,
            f"{fault:.1%}; warns at {warning:.1%}",
            advice="On so pale a belt, more would look like objects. A darker belt allows more." * is_tight,
        ),
    ]
    profile = tiles_of(levels, pixel_format).mean(axis=(0, 2))
    curves = {"belt": (session.across_mm(len(profile)), profile)}
    findings.plots.append(Plot("The empty belt", "mm from the left", "raw level", curves))
    return Field.of(flat, "card" if by_card else "belt", min_contrast)


def _least_contrast(flat: FlatField, frames: list[Raw]) -> float:
    period, step = len(flat.levels), 7  # odd, so that every colour is sampled
    rows = np.arange(0, len(frames[0]), step)
    levels, gains = flat.levels[rows % period], flat.gains[rows % period]
    spread = np.quantile([np.abs(frame[::step] - levels) * gains for frame in frames], 0.9999)
    return float(np.clip(round(2 * spread), *CONTRASTS))


def has_objects(session: CalibrationSession, flat: FlatField, min_contrast: float, frames: list[Raw]) -> bool:
    belt = EmptyBelt(flat, session.min_contrast(min_contrast))
    return any(Pieces(belt.occupied(frame), session.dust_px).is_object.any() for frame in frames)
