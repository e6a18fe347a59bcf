"""An evaluation as rows of text, and as one HTML file that needs no other."""

import base64
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import jinja2
import numpy as np

from pillgate.core.band import Band
from pillgate.imaging.pixels import Picture
from pillgate.training.evaluation.evaluate import TITLES, Evaluation, ReportData
from pillgate.training.evaluation.metrics import UNSCORED, Count, Figures, ScoreCollector

BARS = 40
OCTAVES = -2.5, 3.5  # a histogram's range, around the threshold


def table(evaluation: Evaluation) -> list[list[str]]:
    """A heading, then a row for each figure, with a column for each stage."""
    stages = evaluation.stages

    def row(title: str, cell: Callable[[Figures], float | Count | None]) -> list[str]:
        return [title, *(_text(cell(figures)) for figures in stages.values())]

    return [
        ["", *(TITLES[name] for name in stages)],
        row("Image AUROC", lambda figures: figures.image_auroc),
        [
            "  95% interval",
            *("{:.1f} to {:.1f}".format(*each.image_auroc_interval) for each in stages.values()),
        ],
        row("Average precision", lambda figures: figures.average_precision),
        row("F1", lambda figures: figures.f1),
        row("F1 at its best", lambda figures: figures.best_f1),
        row("Pixel AUROC", lambda figures: figures.pixel_auroc),
        row("AU-PRO", lambda figures: figures.au_pro),
        row("False rejects", lambda figures: figures.false_rejects),
        row("Escapes", lambda figures: figures.escapes),
        *(
            [f"  {kind}", *(_text(figures.escapes_by_kind[kind]) for figures in stages.values())]
            for kind in stages["cascade"].escapes_by_kind
        ),
        ["Parameters", *(f"{evaluation.parameters[name] / 1e6:.2f} M" for name in stages)],
        ["GFLOP a tablet", *(f"{evaluation.flops[name] / 1e9:.1f}" for name in stages)],
    ]


def confusion(evaluation: Evaluation) -> list[list[str]]:
    """A heading of the kinds given, then a row for each label that has rejects."""
    given = sorted({kind for kinds in evaluation.kinds_given.values() for kind in kinds})
    rows = [
        [label, *(str(kinds.get(kind, "")) for kind in given)]
        for label, kinds in evaluation.kinds_given.items()
    ]
    return [["Labelled", *given], *rows]


def summary(evaluation: Evaluation) -> list[tuple[str, str]]:
    return [
        ("Recipe", f"{evaluation.recipe} on {' and '.join(dict.fromkeys(evaluation.engines.values()))}"),
        ("Good, sent to stage 2", _text(evaluation.good_sent_to_stage2)),
        ("Defective, sent to stage 2", _text(evaluation.defective_sent_to_stage2)),
        ("Rejected by outline", f"{evaluation.rejected_unscored}"),
        ("Rejected by size or colour", f"{evaluation.rejected_by_limits}"),
        (
            "Escapes at equal false rejects",
            f"{evaluation.stage1_escapes_at_equal_false_rejects} by stage 1, "
            f"{evaluation.cascade_escapes_at_equal_false_rejects} by the cascade",
        ),
    ]


def to_html(evaluation: Evaluation, data: ReportData, band: Band | None, dataset: str) -> bytes:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("pillgate.training.evaluation", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    pages.filters |= {"jpeg": _jpeg, "place": _place}
    page = pages.get_template("report.html").render(
        dataset=dataset,
        summary=summary(evaluation),
        warnings=evaluation.warnings,
        table=table(evaluation),
        confusion=confusion(evaluation),
        titles=TITLES,
        histograms={name: _bars(collector) for name, collector in data.collectors.items()},
        band=band,
        data=data,
        unscored=UNSCORED,
    )
    return page.encode(errors="replace")


@dataclass(frozen=True)
class _Bar:
    """Places are percentages of the chart."""

    kind: str
    count: int
    left: float
    width: float
    height: float


def _bars(collector: ScoreCollector) -> list[_Bar]:
    # The threshold falls on the edge of a bar, so no bar mixes passes with rejects.
    width = _place(1) / round(_place(1) / 100 * BARS)
    last = int(100 / width) - 1
    counts = [
        np.bincount([min(last, int(_place(score) / width)) for score in scores])
        for scores in collector.split()
    ]
    most = max(each.max() for each in counts)
    return [
        _Bar(kind, int(count), at * width, 0.9 * width, 100 * count / most)
        for kind, each in zip(("good", "defective"), counts, strict=True)
        for at, count in enumerate(each)
        if count
    ]


def _place(score: float) -> float:
    return float(np.interp(np.log2(score), OCTAVES, (0, 100)))


def _text(figure: float | Count | None) -> str:
    if isinstance(figure, Count):
        return "{}/{} ({:.0f}-{:.0f}%)".format(figure.count, figure.of, *figure.interval)
    return "needs masks" if figure is None else f"{figure:.2f}"


def _jpeg(picture: Picture) -> str:
    bgr = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, 95))
    return "data:image/jpeg;base64," + base64.b64encode(encoded.tobytes()).decode()
