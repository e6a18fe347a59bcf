"""A run's report, and the printed target, as HTML pages that need nothing beside them."""

import math
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

import jinja2
import numpy as np

from pillgate.calibration import target
from pillgate.calibration.guide import Plot
from pillgate.calibration.run import Run
from pillgate.imaging.pixels import Floats

WIDTH, HEIGHT = 340, 150  # of a plot's frame
MOST_POINTS = 600
NAMED_COLOURS = {"red": "#c62828", "green": "#2e7d32", "blue": "#1565c0"}
COLOURS = "#1565c0", "#e07b00"


def summary(run: Run) -> dict[str, Any]:
    new = run.calibration
    return {
        "passed": run.passed,
        "calibration": new.id if new else None,
        "version": new.version if new else None,
        "taken": run.taken.isoformat(),
        "who": run.who,
        "camera": str(run.camera) if run.camera else None,
        "settings": {key: one.value for key, one in new.settings.items()} if new else {},
        "steps": [
            {"step": one.step, "result": one.result, "checks": list(map(asdict, one.checks))}
            for one in run.findings
        ],
    }


def report_page(run: Run, station: str) -> bytes:
    return _render("report.html", run=run, station=station, drawn=_drawn, pillgate=version("pillgate"))


def target_page(pitch_mm: float) -> bytes:
    return _render("target.html", target=target, pitch_mm=pitch_mm)


def _render(template: str, **facts: object) -> bytes:
    pages = jinja2.Environment(loader=jinja2.PackageLoader("pillgate.calibration", "."), autoescape=True)
    return pages.get_template(template).render(**facts).encode()


@dataclass(frozen=True)
class _Axis:
    ticks: Floats
    length: float

    @classmethod
    def over(cls, values: Floats, length: float) -> "_Axis":
        least, most = float(values.min()), max(float(values.max()), float(values.min()) + 1e-3)
        power = 10 ** np.floor(np.log10((most - least) / 5))
        step = next(power * size for size in (1, 2, 5, 10) if power * size >= (most - least) / 5)
        return cls(np.arange(np.floor(least / step), np.ceil(most / step) + 0.5) * step, length)

    def place(self, values: Floats) -> list[float]:
        places: list[float] = ((values - self.ticks[0]) / np.ptp(self.ticks) * self.length).round(1).tolist()
        return places

    def labels(self) -> list[tuple[float, str]]:
        return [(at, f"{tick + 0:.5g}") for at, tick in zip(self.place(self.ticks), self.ticks, strict=True)]


def _drawn(plot: Plot) -> dict[str, Any]:
    """Heights are negative, from the frame's bottom left corner."""
    across = _Axis.over(np.concatenate([x for x, _ in plot.curves.values()]), WIDTH)
    up = _Axis.over(np.concatenate([plot.limits, *(y for _, y in plot.curves.values())]), -HEIGHT)
    curves = []
    for number, (name, (x, y)) in enumerate(plot.curves.items()):
        step = math.ceil(len(x) / MOST_POINTS)
        points = list(zip(across.place(x[::step]), up.place(y[::step]), strict=True))
        curves.append((name, NAMED_COLOURS.get(name) or COLOURS[number % len(COLOURS)], points))
    return {
        "size": (WIDTH, HEIGHT),
        "across": across.labels(),
        "up": up.labels(),
        "limits": up.place(np.array(plot.limits)),
        "curves": curves,
    }
