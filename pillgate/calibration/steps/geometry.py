"""The geometry step: a pixel's size and shape, and the belt's direction, from the printed target."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from pillgate.acquisition.camera import Frame
from pillgate.calibration.guide import (
    FROM_LEFT,
    Arrangement,
    Check,
    Findings,
    Plot,
    Refused,
    at_most,
)
from pillgate.calibration.session import CalibrationSession
from pillgate.calibration.steps.card import cells_of
from pillgate.calibration.steps.focus import edge_widths, expected_pitch_px, judge_focus
from pillgate.calibration.target import SHEET_MM, Lattice, find_lattice
from pillgate.config.camera import CameraKind
from pillgate.core.scanning import Direction
from pillgate.imaging.pixels import Raw

FEEDING_S = 90  # for a person to walk upstream
CHANGE_LEVELS = 40
LONGEST_STRIP = 16_384  # rows
PITCHES_IN_VIEW = 2.5
SMALLEST_PITCH_PX = 20
ROUGH = 1.3
FINE_ASPECT = 0.002
GLIMPSES = 24  # of a moving target, kept from an area sensor
LOOK_S = 2.0
NO_GRID = (
    "The target's squares were not found. Send it through flat and face up, after the light and focus steps."
)


@dataclass(frozen=True)
class _TargetView:
    raw: Raw
    lattice: Lattice
    direction: Direction | None


def measure_geometry(session: CalibrationSession, findings: Findings) -> None:
    seen = _find_target(session)
    if _square_the_pixels(session, seen.lattice):
        session.guide.tell("The rate of rows has been changed, and must be proved")
        seen = _find_target(session)
    _, along = seen.lattice.mm_per_px(session.limits.target_pitch_mm)
    session.set("camera.mm_per_px", float(f"{along:.5g}"))  # positions are reckoned in rows
    if seen.direction:
        session.set("camera.belt_runs", seen.direction.value)
    _judge_geometry(session, findings, seen)


def check_geometry(session: CalibrationSession, findings: Findings) -> None:
    """For `calibrate check`: whether the scale, the direction and the focus still hold."""
    seen = _find_target(session)
    settings = session.settings
    _, along = seen.lattice.mm_per_px(session.limits.target_pitch_mm)
    moved = "The scale has changed, so the camera has moved. Put it back, or run `pillgate calibrate`."
    change = abs(along / settings.mm_per_px - 1)
    findings.checks.append(at_most("Change of scale", change, session.limits.scale, moved, "{:.2%}"))
    if seen.direction not in (None, settings.belt_runs):
        advice = "The belt runs the other way in the picture. Run `pillgate calibrate geometry`."
        findings.checks.append(Check("Direction", seen.direction, "reversed", "as before", False, advice))
    _judge_geometry(session, findings, seen)
    judge_focus(session, findings, seen.raw)


def _find_target(session: CalibrationSession) -> _TargetView:
    pitch, settings, rows = expected_pitch_px(session), session.settings, session.identity.height
    tallest = math.inf if settings.is_line_sensor else rows / PITCHES_IN_VIEW
    if not SMALLEST_PITCH_PX <= pitch <= tallest:
        fitting_mm = min(80, 0.9 * tallest) * settings.mm_per_px
        raise Refused(
            f"The target's squares do not suit this view. Set limits.target_pitch_mm to {fitting_mm:.1f}, "
            "and print it again with `pillgate calibrate target`."
        )
    session.ask(Arrangement.TARGET)
    seen = _on_strip(session, pitch) if settings.is_line_sensor else _in_frames(session, pitch)
    across, _ = seen.lattice.mm_per_px(session.limits.target_pitch_mm)
    if not 1 / ROUGH < across / settings.mm_per_px < ROUGH:
        raise Refused(
            f"The target gives {across:.4f} mm a pixel, but camera.mm_per_px is {settings.mm_per_px:g}. "
            "Check that its pitch is limits.target_pitch_mm, and correct whichever is wrong."
        )
    return seen


def _from_arrival(session: CalibrationSession, pitch: float) -> tuple[Iterator[Frame], Direction | None]:
    """The frames from the first that shows something new, and the way from where that came in."""
    frames, is_line = session.frames(), session.settings.is_line_sensor
    first = next(frames)
    if not is_line and find_lattice(first.pixels, pitch):  # it lies there already
        return session.frames(), None
    before, began = cells_of(first.pixels), first.arrival.latest
    session.guide.watching()
    for frame in frames:
        is_new = (np.abs(cells_of(frame.pixels) - before) > CHANGE_LEVELS).mean(axis=1) > 0.02
        if is_new.any():
            upper, lower = (half.sum() for half in np.array_split(is_new, 2))
            way = Direction.UP if lower > upper else Direction.DOWN
            return chain([frame], frames), None if lower == upper else way
        if frame.arrival.latest - began > FEEDING_S:
            break
    raise Refused("No target came. Lay it on the running belt before the camera, so that it rides through.")


def _on_strip(session: CalibrationSession, pitch: float) -> _TargetView:
    """Its rows come in the belt's order, so a belt that runs down shows the target's mirror image.

    So does a mirror, and the two together show it the right way round.
    """
    wanted = min(LONGEST_STRIP, 1.2 * SHEET_MM[1] / session.settings.mm_per_px)
    stretches: list[list[Raw]] = []
    rows, last = 0, None
    for frame in _from_arrival(session, pitch)[0]:
        if frame.number - 1 != last:
            stretches.append([])
        stretches[-1].append(frame.pixels.copy())
        rows, last = rows + len(frame.pixels), frame.number
        if rows >= wanted:
            break
    raw, lattice = _best([np.concatenate(blocks) for blocks in stretches], pitch)
    if lattice.is_mirrored is None:
        return _TargetView(raw, lattice, None)
    runs_up = lattice.is_mirrored == session.settings.mirrored
    return _TargetView(raw, lattice, Direction.UP if runs_up else Direction.DOWN)


def _in_frames(session: CalibrationSession, pitch: float) -> _TargetView:
    """Frames are kept first and searched later, since a search takes longer than the sheet does."""
    frames, way = _from_arrival(session, pitch)
    site = session.site
    glimpses: list[Raw] = []
    times = [-math.inf]
    passing_s = SHEET_MM[1] / site.max_speed_mm_s if site.max_speed_mm_s else LOOK_S
    for frame in frames:
        # Close together at first, and further apart in case the belt is slow.
        if frame.arrival.latest - times[-1] >= passing_s / 10 * (1 + len(glimpses) / 8):
            glimpses.append(frame.pixels.copy())
            times.append(frame.arrival.latest)
        if len(glimpses) == GLIMPSES or times[-1] - times[1] > 3 * passing_s:
            break
    return _TargetView(*_best(glimpses, pitch), way if site.has_belt else None)


def _best(pictures: list[Raw], pitch: float) -> tuple[Raw, Lattice]:
    found = [(raw, lattice) for raw in pictures if (lattice := find_lattice(raw, pitch))]
    if not found:
        raise Refused(NO_GRID)
    raw, lattice = max(found, key=lambda one: len(one[1].centres))
    top, bottom = (2 * int(row / 2) for row in np.quantile(lattice.centres[:, 1], (0, 1)))
    return raw[top : bottom + 2], lattice


def _square_the_pixels(session: CalibrationSession, lattice: Lattice) -> bool:
    """Whether it has changed the camera's rate of rows."""
    settings = session.settings
    across, along = lattice.mm_per_px(1)
    is_settable = settings.is_line_sensor and settings.kind is CameraKind.GENTL
    if not is_settable or abs(along / across - 1) < FINE_ASPECT:
        return False
    if settings.encoder_a:
        session.set("camera.encoder_divider", max(1, round(settings.encoder_divider * across / along)))
    elif settings.line_rate_hz:
        session.set("camera.line_rate_hz", round(settings.line_rate_hz * along / across, 1))
    return session.settings != settings


def _aspect_advice(session: CalibrationSession, across: float, along: float) -> str:
    if not session.settings.is_line_sensor:
        return "Pixels are not square, so the camera leans. Set it square to the belt."
    way = "further from" if along > across else "closer to"
    return (
        f"Pixels are not square. Make rows come {abs(along / across - 1):.1%} "
        f"{'faster' if along > across else 'slower'}, or move the camera as much {way} the belt."
    )


def _judge_geometry(session: CalibrationSession, findings: Findings, seen: _TargetView) -> None:
    lattice, limit, settings = seen.lattice, session.limits.scale, session.settings
    across, along = lattice.mm_per_px(session.limits.target_pitch_mm)
    aside_px = np.quantile(np.abs(lattice.residuals), 0.98)
    distortion = aside_px / (np.ptp(lattice.centres[:, 0]) / 2)
    askew = "Turn the camera until its rows are square to the belt."
    leans = "The grid is bent. Keep the target flat and the belt's speed steady; set the camera square."
    way = seen.direction or settings.belt_runs
    findings.checks += [
        Check("Pixel across", across, f"{across:.5f} mm"),
        Check("Pixel along", along, f"{along:.5f} mm"),
        at_most("Aspect", abs(along / across - 1), limit, _aspect_advice(session, across, along), "{:.2%}"),
        at_most("Skew", lattice.skew, limit, askew, "{:.2%}"),
        at_most("Distortion", distortion, limit, leans, "{:.2%}"),
        _smallest_defect(session, seen, max(across, along)),
    ]
    if session.site.has_belt:
        unseen = "The target was not seen to come in, so the direction was not measured."
        advice = "" if seen.direction else unseen
        findings.checks.append(Check("Belt runs", way.value, f"{way} in the picture", advice=advice))
    if not settings.is_line_sensor and lattice.is_mirrored not in (None, settings.mirrored):
        shown = "yes" if lattice.is_mirrored else "no"
        advice = "Imprints will read backwards. Correct this camera's `mirrored`."
        findings.checks.append(Check("Mirror image", shown, shown, advice=advice))
    if settings.is_line_sensor and settings.encoder_a:
        divider = settings.encoder_divider
        findings.checks.append(Check("Encoder divider", divider, str(divider)))
    elif settings.is_line_sensor and settings.line_rate_hz:
        findings.checks.append(Check("Line rate", settings.line_rate_hz, f"{settings.line_rate_hz:g} Hz"))
    columns = lattice.centres[:, 0] * across
    curves = {name: (columns, lattice.residuals[:, axis]) for axis, name in enumerate(("across", "along"))}
    findings.plots.append(Plot("Squares, from a perfect grid", FROM_LEFT, "pixels", curves, as_dots=True))


def _smallest_defect(session: CalibrationSession, seen: _TargetView, mm_per_px: float) -> Check:
    """A spot keeps its contrast if it is two edges wide, and covers two pixels of each colour."""
    _, widths = edge_widths(seen.raw, expected_pitch_px(session))
    blur_px = session.settings.exposure_us / 1e6 * session.site.max_speed_mm_s / mm_per_px
    edge_px = math.hypot(float(np.median(widths)) if len(widths) else 0, blur_px)
    size_mm = max(2 * edge_px, 4 if session.identity.pixel_format.is_bayer else 2) * mm_per_px
    return Check("Smallest defect", size_mm, f"{size_mm:.2f} mm")
