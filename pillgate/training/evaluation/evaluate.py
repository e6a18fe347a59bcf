"""Measures a recipe on labelled pictures: each stage alone, and their cascade."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from pillgate.core.progress import Progress
from pillgate.imaging.crop import enlarged
from pillgate.imaging.pixels import Floats, Picture
from pillgate.imaging.product import Crop, Product
from pillgate.inference.cascade import Cascade, Judgement
from pillgate.inference.choice import EngineName
from pillgate.inference.inspection import Finding, draw_panels, inspect_files
from pillgate.inference.recipe import Recipe
from pillgate.training.evaluation.metrics import UNSCORED, Count, Figures, ScoreCollector
from pillgate.training.labelled import Sample

WORST_CASES = 8
TITLES = {"stage1": "Stage 1", "stage2": "Stage 2", "cascade": "Cascade"}


@dataclass(frozen=True)
class Evaluation:
    """`stages` has stage1, stage2 if there is a verifier, and cascade, which gives the recipe's verdicts."""

    recipe: str
    good: int
    defective: int
    rejected_unscored: int
    stages: dict[str, Figures]
    stage1_escapes_at_equal_false_rejects: int
    cascade_escapes_at_equal_false_rejects: int
    good_sent_to_stage2: Count
    defective_sent_to_stage2: Count
    engines: dict[str, str]
    parameters: dict[str, int]
    flops: dict[str, int]  # for one crop; the cascade's is the mean over the good pictures


@dataclass(frozen=True, order=True)
class Case:
    wrongness: float
    sample: Sample = field(compare=False)
    reason: str = field(compare=False)
    scores: dict[str, float] = field(compare=False)
    panels: Picture = field(compare=False)


@dataclass(frozen=True)
class ReportData:
    """What the report draws."""

    collectors: dict[str, ScoreCollector]
    worst_good: list[Case]
    worst_defective: list[Case]


def evaluate(
    recipe: Recipe,
    samples: Sequence[Sample],
    progress: Progress,
    engine: EngineName = "auto",
    dust_mm: float | None = None,
) -> tuple[Evaluation, ReportData]:
    cascade = Cascade(recipe, verify_all=True, engine=engine)
    collectors = {name: ScoreCollector() for name in TITLES if recipe.stage2 or name != "stage2"}
    has_masks = all(sample.mask for sample in samples if sample.defective)
    worst: dict[bool, list[Case]] = {False: [], True: []}
    doubted = {False: 0, True: 0}
    inspected = inspect_files([sample.path for sample in samples], recipe, cascade, progress, dust_mm)
    for sample, findings in zip(samples, inspected, strict=True):
        scores = {name: max(_score(finding.judgement, name) for finding in findings) for name in collectors}
        for name, collector in collectors.items():
            collector.add(sample, scores[name])
        if has_masks:
            _add_pixels(collectors, sample, findings, recipe.product, cascade)
        doubted[sample.defective] += any(
            finding.judgement.scores.doubtful for finding in findings if finding.judgement
        )
        shown = max(findings, key=lambda finding: _score(finding.judgement, "cascade"))
        wrongness = -scores["cascade"] if sample.defective else scores["cascade"]
        case = Case(wrongness, sample, shown.reason, scores, draw_panels(shown))
        worst[sample.defective] = heapq.nlargest(WORST_CASES, [*worst[sample.defective], case])

    stages = {name: collector.figures() for name, collector in collectors.items()}
    false_rejects, escapes = stages["cascade"].false_rejects, stages["cascade"].escapes
    sizes = dict(zip(collectors, recipe.settings.sizes, strict=False))
    flops = {name: size.flops for name, size in sizes.items()}
    flops["cascade"] = flops["stage1"] + flops.get("stage2", 0) * doubted[False] // false_rejects.of
    parameters = {name: size.parameters for name, size in sizes.items()}
    parameters["cascade"] = sum(parameters.values())
    engines = {"stage1": cascade.detector.engine.name}
    if recipe.stage2:
        engines["stage2"] = cascade.verifier.engine.name
    evaluation = Evaluation(
        recipe=recipe.id,
        good=false_rejects.of,
        defective=escapes.of,
        rejected_unscored=collectors["cascade"].scores.count(UNSCORED),
        stages=stages,
        stage1_escapes_at_equal_false_rejects=collectors["stage1"].escapes_when_rejecting(
            false_rejects.count
        ),
        cascade_escapes_at_equal_false_rejects=collectors["cascade"].escapes_when_rejecting(
            false_rejects.count
        ),
        good_sent_to_stage2=Count.among(doubted[False], false_rejects.of),
        defective_sent_to_stage2=Count.among(doubted[True], escapes.of),
        engines=engines,
        parameters=parameters,
        flops=flops,
    )
    return evaluation, ReportData(collectors, worst[False], worst[True])


def on_picture(maps: Iterable[tuple[Crop, Floats]], shape: tuple[int, ...]) -> Floats:
    """Anomaly maps of crops, warped back onto their photograph. The rest of it is 0."""
    anomaly = np.zeros(shape[:2], np.float32)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    for crop, anomaly_map in maps:
        full_size = enlarged(anomaly_map, crop.pixels)
        warped = cv2.warpAffine(full_size, crop.cut.from_picture, shape[1::-1], flags=flags)
        np.fmax(anomaly, warped, out=anomaly)
    return anomaly


def _add_pixels(
    collectors: dict[str, ScoreCollector],
    sample: Sample,
    findings: list[Finding],
    product: Product,
    cascade: Cascade,
) -> None:
    picture = findings[0].picture
    judged = [(finding.crop, finding.judgement) for finding in findings if finding.crop and finding.judgement]
    if not judged:  # its contour has rejected it, but its pixels count like any others
        crops = [product.crop(picture, contour) for contour in product.contours(picture)[:1]]
        judged = [(crop, cascade.judge(crop.pixels)) for crop in crops]
    mask = sample.read_mask(picture.shape)
    for name, collector in collectors.items():
        maps = [(crop, _map(judgement, name)) for crop, judgement in judged]
        collector.pixels.add(on_picture(maps, mask.shape), mask)


def _map(judgement: Judgement, stage: str) -> Floats:
    maps = {"stage1": judgement.stage1_map, "stage2": judgement.verifier_map}
    anomaly_map = maps.get(stage, judgement.anomaly_map)
    assert anomaly_map is not None
    return anomaly_map


def _score(judgement: Judgement | None, stage: str) -> float:
    if judgement is None:
        return UNSCORED
    return judgement.score if stage == "cascade" else float(_map(judgement, stage).max())
