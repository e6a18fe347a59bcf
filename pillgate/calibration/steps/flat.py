"""The flat and belt steps: flat-field correction from a dark frame and a white card, and the empty belt."""

from contextlib import suppress

import cv2
import numpy as np

from pillgate.calibration.guide import FROM_LEFT, Arrangement, Check, Findings, Plot, Refused, at_most
from pillgate.calibration.session import CalibrationSession
from pillgate.calibration.steps import card
from pillgate.calibration.steps.belt import CLEAN_OR_RUN_LIGHT, check_belt, learn_belt
from pillgate.calibration.steps.card import CardReading, tiles_of
from pillgate.calibration.store import MOST_GAIN
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.pixels import Floats, Mask, Raw, thumbnail, to_bytes

LIKE_THE_CARD = 0.03

WHITE = 204  # the card, once corrected. Being fixed, it lets a recipe outlive its lamp
NOISIER = 0.1
RUN_LIGHT = "Run `pillgate calibrate light`."


def measure_belt(session: CalibrationSession, findings: Findings) -> None:
    """With no card, the belt itself shows how the light falls."""
    if session.needs_card:
        raise Refused(
            "The light was evened with a card, and learning the belt alone would hide a change in it. "
            "Run `pillgate calibrate flat`."
        )
    session.ask(Arrangement.BELT)
    session.field = learn_belt(session, findings, None)


def _wait_for_card_to_go(session: CalibrationSession, reading: CardReading) -> None:
    def is_still_there(raw: Raw) -> str | None:
        change = np.abs(tiles_of(raw, session.identity.pixel_format) / reading.tiles - 1)
        return "The card seems to be still there." if np.quantile(change, 0.1) < LIKE_THE_CARD else None

    with suppress(Refused):  # a belt can be as white as the card
        session.wait_for(is_still_there)


def measure_flat(session: CalibrationSession, findings: Findings) -> None:
    limits, pixel_format = session.limits, session.identity.pixel_format
    dark = _dark_frame(session)
    advice = "The capped picture is not black. Check the cap, and lower the camera's BlackLevel or gain."
    findings.checks.append(at_most("Dark level", float(dark.mean()), limits.dark_level, advice, "{:.1f}"))

    first = session.mean(_take_card(session, Arrangement.UNCAPPED_CARD))
    frames = _take_card(session, Arrangement.MOVED_CARD)
    white, dirt = card.cleaned(first, session.mean(frames))
    reading = CardReading.of(frames[:4], pixel_format)
    if_dim, if_bright = f"The card is too dim. {RUN_LIGHT}", f"It is too bright. {RUN_LIGHT}"
    findings.checks += reading.exposure_checks(limits, if_dim, if_bright)
    less_dark = CardReading.of(frames[:4], pixel_format, float(dark.mean()))
    findings.checks.append(less_dark.evenness_check(limits))

    dead = card.dead_pixels(dark, white)
    findings.checks.append(_dead_check(session, dead))
    if not findings.checks[-1].passed:
        return
    places = [(row, column) for row, column in np.argwhere(dead).tolist()]
    light = white - to_bytes(dark)
    for row, column, donor in FlatField(white, pixel_format, np.ones_like(white), dead=places).dead.tolist():
        light[row, column] = light[row, donor]
    gains = (WHITE / light.clip(min=1)).clip(max=MOST_GAIN)
    flat = FlatField(white, pixel_format, gains, to_bytes(dark), places)
    findings.checks += [_dust_check(session, light), _dirt_fact(dirt)]
    fresh = session.grab(0.5)
    _prove_on_card(session, findings, flat, fresh, "Use a clean, flat card, and keep out of the light.")
    noise = _noise(flat, *fresh[:2])
    findings.checks.append(_noise_fact(noise, session.last_noise))
    if findings.passed:
        session.ask(Arrangement.BELT)
        _wait_for_card_to_go(session, reading)
        session.field = learn_belt(session, findings, flat).model_copy(update={"noise": noise})


def _take_card(session: CalibrationSession, setup: Arrangement) -> list[Raw]:
    mm_per_px = session.settings.mm_per_px
    session.ask(setup)
    session.wait_for(lambda raw: card.unfit_card(raw, mm_per_px, session.limits))
    session.guide.tell("Measuring the card")
    frames = session.grab()
    # A line sensor shows what goes by in only a few of its blocks.
    for raw in frames if session.settings.is_line_sensor else frames[-1:]:
        if trouble := card.object_on(raw, mm_per_px):
            raise Refused(trouble)
    return frames


def _dark_frame(session: CalibrationSession) -> Floats:
    session.ask(Arrangement.CAP)
    session.wait_for(card.no_cap)
    session.guide.tell("Measuring the dark")
    frames = session.grab()
    dark = session.mean(frames)
    if np.median(frames[0][::2]) == 0:  # noise that is cut off at 0 has a mean, which a lit pixel lacks
        dark = (dark - np.median(dark[::2])).clip(min=0)
    return dark


def _dead_check(session: CalibrationSession, dead: Mask) -> Check:
    pixels = dead.any(axis=0) if session.settings.is_line_sensor else dead
    advice = "Too many pixels are dead, or the card is speckled. Try a new card, then another camera."
    most = int(session.limits.dead_pixels * pixels.size)
    return at_most("Dead pixels", pixels.sum(), most, advice, "{:.0f}")


def _dust_check(session: CalibrationSession, light: Floats) -> Check:
    spots, limit = card.dust_spots(light, session.settings.mm_per_px), session.limits.dust
    if not spots:
        return Check("Dust on the lens", 0, "none", f"at most {limit:.0%}")
    worst = spots[0]
    passed = worst.depth <= limit
    advice = (
        f"A spot {worst.from_left_mm:.0f} mm from the left stayed when the card moved, so it is dust. "
        + ("It is corrected." if passed else "Clean the lens and its window.")
    )
    shown = f"{len(spots)}, to {worst.depth:.0%} deep"
    return Check("Dust on the lens", worst.depth, shown, f"at most {limit:.0%}", passed, advice)


def _noise(flat: FlatField, first: Raw, second: Raw) -> float:
    change = cv2.subtract(flat.correct(first), flat.correct(second), dtype=cv2.CV_32F)
    return round(float(thumbnail(change, flat.pixel_format, 2).std(axis=(0, 1)).max() / np.sqrt(2)), 2)


def _noise_fact(noise: float, before: float | None) -> Check:
    """No correction can take noise away, and a recipe knows only what it was taught with."""
    rise = noise / before - 1 if before else 0
    advice = (
        f"That is {rise:.0%} more than before. If more good tablets are rejected, "
        "use brighter, whiter lamps, or teach again."
    )
    return Check("Noise", noise, f"{noise:.1f} levels", advice=advice if rise > NOISIER else "")


def _dirt_fact(dirt: Mask) -> Check:
    spots = int(cv2.connectedComponents(dirt)[0]) - 1
    advice = "Some spots moved with the card, so they are dirt on it. They were left out." if spots else ""
    return Check("Dirt on the card", spots, f"{spots} seen" if spots else "none", advice=advice)


def _prove_on_card(
    session: CalibrationSession, findings: Findings, flat: FlatField, frames: list[Raw], cure: str
) -> None:
    """Corrected, fresh frames of the card must be evenly white."""
    mean = session.mean([flat.correct(frame) for frame in frames])
    # A speck of dirt darkens one tile, and bad light many.
    errors = cv2.medianBlur(tiles_of(mean, flat.pixel_format), 3) / WHITE - 1
    worst = np.unravel_index(np.abs(errors).argmax(), errors.shape)
    place = card.place_of(float(worst[1]) / errors.shape[1])
    way = "bright" if errors[worst] > 0 else "dark"
    advice = f"Corrected, the {place} is {abs(errors[worst]):.0%} too {way}. {cure}"
    limit = session.limits.flatness
    findings.checks.append(at_most("Corrected card", abs(errors[worst]), limit, advice))
    across_mm = session.across_mm(errors.shape[1])
    raw = tiles_of(session.mean(frames), flat.pixel_format).mean(axis=(0, 2))
    curves = {
        "raw": (across_mm, 100 * (raw / raw.max() - 1)),
        "corrected": (across_mm, 100 * errors.mean(axis=(0, 2))),
    }
    limits = -100 * limit, 100 * limit
    findings.plots.append(Plot("Fresh frames of the card", FROM_LEFT, "% from white", curves, limits))


def check_flat(session: CalibrationSession, findings: Findings) -> None:
    """For `calibrate check`: whether the active flat field still holds."""
    field, camera = session.field, session.identity
    assert field
    flat = field.unpacked(camera)
    if field.evened_by == "card":
        frames = _take_card(session, Arrangement.CARD)
        _prove_on_card(session, findings, flat, frames, CLEAN_OR_RUN_LIGHT)
        session.ask(Arrangement.BELT)
        _wait_for_card_to_go(session, CardReading.of(frames[:4], camera.pixel_format))
    else:
        session.ask(Arrangement.BELT)
    check_belt(session, findings, flat, field.min_contrast)
