"""`calibrate check`: does the active calibration still hold? It changes nothing."""

import numpy as np

from pillgate.calibration.drift import LightMeter, light_limits
from pillgate.calibration.guide import Arrangement, Check, Findings, at_most
from pillgate.calibration.session import CalibrationSession
from pillgate.calibration.steps.card import CardReading
from pillgate.calibration.steps.flat import has_objects, prove_on_card, take_card, wait_for_card_to_go
from pillgate.calibration.steps.focus import judge_focus
from pillgate.calibration.steps.geometry import judge_geometry, sight_target

AGAIN = "Clean the lens and lamps, or run `pillgate calibrate light`."


def check_flat(session: CalibrationSession, findings: Findings) -> None:
    field, camera = session.field, session.identity
    assert field
    flat, min_contrast = field.unpacked(camera), session.min_contrast(field.min_contrast)
    if field.evened_by == "card":
        frames = take_card(session, Arrangement.CARD)
        prove_on_card(session, findings, flat, frames, AGAIN)
        session.ask(Arrangement.BELT)
        wait_for_card_to_go(session, CardReading.of(frames[:4], camera.pixel_format))
    else:
        session.ask(Arrangement.BELT)

    frames, meter = session.grab(), LightMeter(flat, camera.height, min_contrast)
    brightness, colour = np.mean([(one.brightness, one.colour) for one in map(meter.read, frames)], axis=0)
    limit, _ = light_limits(session.limits, flat, min_contrast)
    way = "brighter" if brightness > 0 else "darker"
    is_empty = not has_objects(session, flat, min_contrast, frames)
    marked = "The belt shows objects. Clear it and clean it, or run `pillgate calibrate flat`."
    findings.checks += [
        at_most("Belt's brightness", abs(brightness), limit, f"The belt looks {way}. {AGAIN}"),
        at_most("Belt's colour", abs(colour), limit, f"The belt's colour has changed. {AGAIN}"),
        Check(
            "Belt is empty", is_empty, "yes" if is_empty else "no", "yes", is_empty, marked * (not is_empty)
        ),
    ]


def check_geometry(session: CalibrationSession, findings: Findings) -> None:
    seen, settings = sight_target(session), session.settings
    _, along = seen.lattice.mm_per_px(session.limits.target_pitch_mm)
    moved = "The scale has changed, so the camera has moved. Put it back, or run `pillgate calibrate`."
    findings.checks.append(
        at_most("Change of scale", abs(along / settings.mm_per_px - 1), session.limits.scale, moved, "{:.2%}")
    )
    if seen.direction not in (None, settings.belt_runs):
        advice = "The belt runs the other way in the picture. Run `pillgate calibrate geometry`."
        findings.checks.append(Check("Direction", seen.direction, "reversed", "as before", False, advice))
    judge_geometry(session, findings, seen)
    judge_focus(session, findings, seen.raw)
