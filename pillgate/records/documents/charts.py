"""A line chart, as SVG that needs no style sheet. The page, the HTML and the PDF all show this one."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby

LEFT, TOP, RIGHT_MARGIN, BOTTOM_MARGIN = 52, 28, 74, 38  # round the plot
LABEL_WIDTH = 95
LINE, BAND, LIMIT, RULE, TEXT = "#1456a0", "#cfe0f3", "#b00020", "#dddddd", "#333333"
# Control codes, halves of a pair, non-characters, and the codes that would show a text backwards.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class ChartPoint:
    label: str  # on the horizontal axis
    value: float | None  # None leaves a gap
    low: float | None = None  # the ends of a band round the line
    high: float | None = None


@dataclass(frozen=True)
class Chart:
    title: str
    points: Sequence[ChartPoint]  # evenly spaced
    x_title: str = ""
    limits: Sequence[float] = ()


def spelt_out(character: str) -> str:
    return f"[U+{ord(character):04X}]"


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: spelt_out(found[0]), text)


def as_svg(chart: Chart, width: int = 720, height: int = 190) -> str:
    right, bottom = width - RIGHT_MARGIN, height - BOTTOM_MARGIN
    numbers = [
        one for point in chart.points for one in (point.value, point.low, point.high) if one is not None
    ]
    ticks = _ticks([*numbers, *chart.limits] or [0])
    step = (right - LEFT) / max(1, len(chart.points))

    def y(value: float) -> float:
        return round(bottom - (value - ticks[0]) / (ticks[-1] - ticks[0]) * (bottom - TOP), 1)

    placed = [(round(LEFT + (at + 0.5) * step, 1), point) for at, point in enumerate(chart.points)]
    parts = [_text(0, 14, chart.title, 'font-size="13" font-weight="bold"')]
    for tick in ticks:
        parts.append(f'<path d="M{LEFT} {y(tick)}H{right}" stroke="{RULE}"/>')
        parts.append(_text(LEFT - 6, y(tick) + 4, f"{tick:g}", 'text-anchor="end"'))
    for has_values, run in groupby(placed, lambda one: one[1].value is not None):
        if has_values:
            parts += _curve(list(run), y)
    for limit in chart.limits:
        parts.append(f'<path d="M{LEFT} {y(limit)}H{right}" stroke="{LIMIT}" stroke-dasharray="6 4"/>')
        parts.append(_text(right + 5, y(limit) + 4, f"limit {limit:g}", f'fill="{LIMIT}"'))
    for x, point in placed[:: max(1, math.ceil(LABEL_WIDTH / step))]:
        parts.append(f'<path d="M{x} {bottom}v4" stroke="{TEXT}"/>')
        parts.append(_text(x, bottom + 16, point.label, 'text-anchor="middle"'))
    parts.append(_text((LEFT + right) / 2, height - 5, chart.x_title, 'text-anchor="middle"'))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img" '
        f'aria-label="{escape(printable(chart.title))}" font-family="FiraGO, system-ui, sans-serif" '
        f'font-size="11" fill="{TEXT}">{"".join(parts)}</svg>'
    )


def _curve(run: list[tuple[float, ChartPoint]], y: Callable[[float], float]) -> Iterator[str]:
    highs = [f"{x},{y(point.high)}" for x, point in run if point.high is not None]
    lows = [f"{x},{y(point.low)}" for x, point in run if point.low is not None]
    if highs:  # its stroke shows the range of a single point
        corners = " ".join(highs + lows[::-1])
        yield f'<polygon points="{corners}" fill="{BAND}" stroke="{BAND}" stroke-width="2"/>'
    line = [(x, y(point.value)) for x, point in run if point.value is not None]
    corners = " ".join(f"{x},{height}" for x, height in line)
    yield f'<polyline points="{corners}" fill="none" stroke="{LINE}" stroke-width="1.5"/>'
    for x, height in line:
        yield f'<circle cx="{x}" cy="{height}" r="2" fill="{LINE}"/>'


def _text(x: float, y: float, text: str, attributes: str) -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(printable(text))}</text>'


def _ticks(numbers: Sequence[float]) -> list[float]:
    """Round values, at most seven, from under the lowest number to over the highest."""
    low, high = min(numbers), max(numbers)
    if high - low < 1e-6 * max(1, abs(high)):
        low, high = (0, high) if high > 0 else (low, low + 1)
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(one * power for one in (1, 2, 5, 10) if one * power * 5 >= high - low)
    return [round(at * step, 9) for at in range(math.floor(low / step), math.ceil(high / step) + 1)]
