"""The focus step: how sharp the printed target is, at the centre and at both edges."""

from collections.abc import Iterator

import cv2
import numpy as np

from pillgate.calibration.guide import (
    FROM_LEFT,
    Arrangement,
    Findings,
    LiveView,
    Meter,
    Plot,
    Refused,
    at_most,
)
from pillgate.calibration.session import CalibrationSession
from pillgate.calibration.steps.card import darkness
from pillgate.imaging.pixels import SITES, Floats, Raw

PLACES = {"left edge": 0.0, "centre": 0.4, "right edge": 0.8}  # where each zone begins
ZONE = 0.2
ROW_PAIRS = 16
LEAST_CONTRAST = 0.3  # of the paper
FEWEST_EDGES = 2
RISE = 1.02  # a blurred edge's 10 to 90% width, as a multiple of its height over its steepest slope
NO_TARGET = "The target's bars do not show at the {}. Lay it across the whole view, and focus roughly."


def edge_widths(raw: Raw, pitch_px: float) -> tuple[Floats, Floats]:
    """The column and the width, in pixels, of each edge that some rows cross."""
    pairs = raw.reshape(len(raw) // 2, 2, *raw.shape[1:])[:: max(1, len(raw) // 2 // ROW_PAIRS)]
    rows = np.ascontiguousarray(pairs[..., 1] if raw.ndim == 3 else pairs, np.float32)
    for row, column in SITES:  # the paper is white, so every colour's site sees the same picture
        rows[:, row, column::2] /= max(float(np.quantile(rows[:, row, column::2], 0.9)), 24)
    grey = rows.mean(axis=1)
    around, near = (np.ones((1, int(share * pitch_px) | 1), np.uint8) for share in (0.6, 0.3))
    slope = np.abs(np.diff(grey, axis=1))
    smooth = cv2.blur(grey, (3, 1))[:, 1:]
    high, low = cv2.dilate(smooth, around), cv2.erode(smooth, around)
    is_halfway = np.abs(smooth - (high + low) / 2) < 0.4 * (high - low)
    is_edge = (slope == cv2.dilate(slope, near)) & (high - low > LEAST_CONTRAST) & is_halfway & (slope > 0)
    return np.nonzero(is_edge)[1], RISE * (high - low)[is_edge] / slope[is_edge]


def _zone_widths(raw: Raw, pitch_px: float) -> dict[str, float | None]:
    columns, widths = edge_widths(raw, pitch_px)
    shares = columns / raw.shape[1]
    fewest = FEWEST_EDGES * min(ROW_PAIRS, len(raw) // 2) / 2
    zones = {name: widths[(start <= shares) & (shares < start + ZONE)] for name, start in PLACES.items()}
    return {name: float(np.median(zone)) if len(zone) >= fewest else None for name, zone in zones.items()}


def expected_pitch_px(session: CalibrationSession) -> float:
    return session.limits.target_pitch_mm / session.settings.mm_per_px


def measure_focus(session: CalibrationSession, findings: Findings) -> None:
    pitch = expected_pitch_px(session)

    def trouble(raw: Raw) -> str | None:
        missing = [name for name, width in _zone_widths(raw, pitch).items() if width is None]
        return darkness(raw) or (NO_TARGET.format(missing[0]) if missing else None)

    session.ask(Arrangement.BARS)
    session.guide.watch(_live_views(session, pitch))
    session.wait_for(trouble)
    [raw] = session.grab(0)
    if cause := trouble(raw):
        raise Refused(cause)
    judge_focus(session, findings, raw)


def judge_focus(session: CalibrationSession, findings: Findings, raw: Raw) -> None:
    pitch, limit = expected_pitch_px(session), session.limits.edge_px
    widths = {name: width for name, width in _zone_widths(raw, pitch).items() if width}
    for name, width in widths.items():
        findings.checks.append(
            at_most(f"Focus, {name}", width, limit, _focus_advice(widths, limit), "{:.1f} px")
        )
    columns, edges = edge_widths(raw, pitch)
    curves = {"edge": (columns * session.settings.mm_per_px, edges.clip(max=5 * limit))}
    findings.plots.append(Plot("Width of edges", FROM_LEFT, "pixels", curves, (limit,), as_dots=True))


def _focus_advice(widths: dict[str, float], limit: float) -> str:
    soft = [name for name, width in widths.items() if width > limit]
    if not soft:
        return "It is sharp. Stop at each bar's peak, and lock the ring."
    if "centre" in soft:
        return "The picture is soft. Turn the focus ring until the bars are at their peak."
    if len(soft) == 1:
        return f"Only the {soft[0]} is soft, so the camera leans. Set it square to the belt."
    return "Both edges are soft. Close the iris a little, and run `pillgate calibrate light`."


def _live_views(session: CalibrationSession, pitch: float) -> Iterator[LiveView]:
    limit = session.limits.edge_px
    best = dict.fromkeys(PLACES, np.inf)
    while True:
        widths = _zone_widths(session.grab(0)[0], pitch)
        meters = []
        for name, width in widths.items():
            best[name] = min(best[name], width or np.inf)
            shown = f"{width:.1f} px  (best {best[name]:.1f}; at most {limit:g})" if width else "no bars"
            fill, peak = (limit / 2 / (one or np.inf) for one in (width, best[name]))
            meters.append(Meter(name.capitalize(), fill, shown, bool(width and width <= limit), peak))
        seen = {name: width for name, width in widths.items() if width}
        missing = next((name for name in widths if name not in seen), None)
        yield LiveView(meters, NO_TARGET.format(missing) if missing else _focus_advice(seen, limit))
