"""The flat step: the dark frame, the card's frame, and their proof on fresh frames."""

import cv2
import numpy as np

from pillgate.calibration.belt import learn_belt, wait_for_card_to_go
from pillgate.calibration.blemishes import cleaned, dead_pixels, dust_spots
from pillgate.calibration.card import CardReading, no_cap, object_on, place_of, tiles_of, unfit_card
from pillgate.calibration.findings import Check, Findings, Plot, Refused, at_most
from pillgate.calibration.guide import Setup
from pillgate.calibration.session import CalibrationSession
from pillgate.calibration.stored import MOST_GAIN
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.pixels import Floats, Mask, Raw, thumbnail, to_bytes

WHITE = 204  # the card, once corrected. Being fixed, it lets a recipe outlive its lamp
NOISIER = 0.1
RUN_LIGHT = "Run `pillgate calibrate light`."


def measure_flat(session: CalibrationSession, findings: Findings) -> None:
    limits, pixel_format = session.limits, session.identity.pixel_format
    dark = _dark_frame(session)
    advice = "The capped picture is not black. Check the cap, and lower the camera's BlackLevel or gain."
    findings.checks.append(at_most("Dark level", float(dark.mean()), limits.dark_level, advice, "{:.1f}"))

    first = session.mean(take_card(session, Setup.UNCAPPED_CARD))
    frames = take_card(session, Setup.MOVED_CARD)
    card, dirt = cleaned(first, session.mean(frames))
    reading = CardReading.of(frames[:4], pixel_format)
    findings.checks += [
        *reading.exposure_checks(
            limits, f"The card is too dim. {RUN_LIGHT}", f"It is too bright. {RUN_LIGHT}"
        ),
        CardReading.of(frames[:4], pixel_format, float(dark.mean())).evenness_check(limits),
    ]

    dead = dead_pixels(dark, card)
    findings.checks.append(_dead_check(session, dead))
    if not findings.checks[-1].passed:
        return
    places = [(row, column) for row, column in np.argwhere(dead).tolist()]
    light = card - to_bytes(dark)
    for row, column, donor in FlatField(card, pixel_format, np.ones_like(card), dead=places).dead.tolist():
        light[row, column] = light[row, donor]
    flat = FlatField(
        card, pixel_format, (WHITE / light.clip(min=1)).clip(max=MOST_GAIN), to_bytes(dark), places
    )
    findings.checks += [_dust_check(session, light), _dirt_fact(dirt)]
    fresh = session.grab(0.5)
    prove_on_card(session, findings, flat, fresh)
    noise = _noise(flat, *fresh[:2])
    findings.checks.append(_noise_fact(noise, session.last_noise))
    if findings.passed:
        session.ask(Setup.BELT)
        wait_for_card_to_go(session, reading)
        session.field = learn_belt(session, findings, flat).model_copy(update={"noise": noise})


def take_card(session: CalibrationSession, setup: Setup) -> list[Raw]:
    mm_per_px = session.settings.mm_per_px
    session.ask(setup)
    session.wait_for(lambda raw: unfit_card(raw, mm_per_px, session.limits))
    session.guide.tell("Measuring the card")
    frames = session.grab()
    # A line sensor shows what goes by in only a few of its blocks.
    for raw in frames if session.settings.is_line_sensor else frames[-1:]:
        if trouble := object_on(raw, mm_per_px):
            raise Refused(trouble)
    return frames


def _dark_frame(session: CalibrationSession) -> Floats:
    session.ask(Setup.CAP)
    session.wait_for(no_cap)
    session.guide.tell("Measuring the dark")
    frames = session.grab()
    dark = session.mean(frames)
    if np.median(frames[0][::2]) == 0:  # noise that is cut off at 0 has a mean, which a lit pixel lacks
        dark = (dark - np.median(dark[::2])).clip(min=0)
    return dark


def _dead_check(session: CalibrationSession, dead: Mask) -> Check:
    pixels = dead.any(axis=0) if session.settings.is_line_sensor else dead
    advice = "Too many pixels are dead, or the card is speckled. Try a new card, then another camera."
    return at_most(
        "Dead pixels", pixels.sum(), int(session.limits.dead_pixels * pixels.size), advice, "{:.0f}"
    )


def _dust_check(session: CalibrationSession, light: Floats) -> Check:
    spots, limit = dust_spots(light, session.settings.mm_per_px), session.limits.dust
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
    return Check("Noise", noise, f"{noise:.1f} levels", advice=advice * (rise > NOISIER))


def _dirt_fact(dirt: Mask) -> Check:
    spots = int(cv2.connectedComponents(dirt)[0]) - 1
    advice = "Some spots moved with the card, so they are dirt on it. They were left out." if spots else ""
    return Check("Dirt on the card", spots, f"{spots} seen" if spots else "none", advice=advice)


def prove_on_card(
    session: CalibrationSession, findings: Findings, flat: FlatField, frames: list[Raw], cure: str = ""
) -> None:
    """Corrected, fresh frames of the card must be evenly white."""
    mean = session.mean([flat.correct(frame) for frame in frames])
    # A speck of dirt darkens one tile, and bad light many.
    errors = cv2.medianBlur(tiles_of(mean, flat.pixel_format), 3) / WHITE - 1
    _, band, _ = worst = np.unravel_index(np.abs(errors).argmax(), errors.shape)
    advice = (
        f"Corrected, the {place_of(float(band) / errors.shape[1])} is {abs(errors[worst]):.0%} too "
        f"{'bright' if errors[worst] > 0 else 'dark'}. "
        + (cure or "Use a clean, flat card, and keep out of the light.")
    )
    limit = session.limits.flatness
    findings.checks.append(at_most("Corrected card", abs(errors[worst]), limit, advice))
    across_mm = session.across_mm(errors.shape[1])
    raw = tiles_of(session.mean(frames), flat.pixel_format).mean(axis=(0, 2))
    curves = {
        "raw": (across_mm, 100 * (raw / raw.max() - 1)),
        "corrected": (across_mm, 100 * errors.mean(axis=(0, 2))),
    }
    plot = Plot(
        "Fresh frames of the card", "mm from the left", "% from white", curves, (-100 * limit, 100 * limit)
    )
    findings.plots.append(plot)
