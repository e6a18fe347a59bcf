"""Measures a recipe on labelled pictures: each stage alone, and their cascade."""

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import cv2
import numpy as np

from pillgate.core.progress import Progress
from pillgate.core.verdicts import Reason
from pillgate.imaging.crop import enlarged
from pillgate.imaging.pixels import Floats, Picture
from pillgate.imaging.product import Crop, Product
from pillgate.inference.cascade import Cascade, Judgement
from pillgate.inference.choice import EngineName
from pillgate.inference.inspection import FileInspector, Finding, describe_defects, draw_panels
from pillgate.inference.likeness import CURE, WARNING
from pillgate.inference.recipe import Recipe
from pillgate.training.evaluation.metrics import UNSCORED, Count, Figures, ScoreCollector
from pillgate.training.labelled import Sample

WORST_CASES = 8
BEYOND_LIMITS = 1.001  # the least score of a tablet that its size or colour rejects
IMPLAUSIBLE_PERCENT = (
    25  # of the good pictures; no recipe rejects so many of the kind that it was taught from
)
NO_KIND = "none"  # a reject in which no defect was found, such as a tablet that touches another
TITLES = {"stage1": "Stage 1", "stage2": "Stage 2", "cascade": "Cascade"}


@dataclass(frozen=True)
class Evaluation:
    """`stages` has stage1, stage2 if there is a verifier, and cascade, which gives the recipe's verdicts."""

    recipe: str
    good: int
    defective: int
    rejected_unscored: int
    rejected_by_limits: int  # on size and colour
    stages: dict[str, Figures]
    stage1_escapes_at_equal_false_rejects: int
    cascade_escapes_at_equal_false_rejects: int
    good_sent_to_stage2: Count
    defective_sent_to_stage2: Count
    engines: dict[str, str]
    parameters: dict[str, int]
    flops: dict[str, int]  # for one crop; the cascade's is the mean over the good pictures
    kinds_given: dict[str, dict[str, int]]  # rejected pictures, by their label and their worst defect's kind
    warnings: list[str]


@dataclass(frozen=True, order=True)
class Case:
    wrongness: float
    sample: Sample = field(compare=False)
    reason: str = field(compare=False)
    defects: str = field(compare=False)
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
    kinds_given: dict[str, Counter[str]] = {}
    rejected_by_limits = 0
    inspector, product = FileInspector(recipe, cascade, dust_mm), recipe.product
    with closing(inspector.inspect_files([sample.path for sample in samples], progress)) as inspected:
        for sample, findings in zip(samples, inspected, strict=True):
            scores = {name: max(_score(finding, name) for finding in findings) for name in collectors}
            for name, collector in collectors.items():
                collector.add(sample, scores[name])
            if has_masks:
                _add_pixels(collectors, sample, findings, product, cascade)
            doubted[sample.defective] += any(
                finding.judgement.scores.doubtful for finding in findings if finding.judgement
            )
            shown = max(findings, key=lambda finding: _score(finding, "cascade"))
            _keep_if_worst(worst[sample.defective], sample, shown, scores)
            rejected_by_limits += _is_beyond_limits(shown)
            if not shown.passed:
                given = shown.defects[0].kind if shown.defects else NO_KIND
                kinds_given.setdefault(sample.kind, Counter())[given] += 1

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
        rejected_by_limits=rejected_by_limits,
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
        kinds_given={label: dict(kinds.most_common()) for label, kinds in kinds_given.items()},
        warnings=_warnings(inspector.warnings, false_rejects),
    )
    return evaluation, ReportData(collectors, sorted(worst[False])[::-1], sorted(worst[True])[::-1])


def _warnings(unlike: list[str], false_rejects: Count) -> list[str]:
    """The labels show what the pictures alone may not."""
    if unlike or false_rejects.interval[0] < IMPLAUSIBLE_PERCENT:
        return unlike
    return [f"{WARNING}: it rejects {false_rejects.count} of the {false_rejects.of} good ones. {CURE}"]


def _keep_if_worst(cases: list[Case], sample: Sample, shown: Finding, scores: dict[str, float]) -> None:
    """`cases` is a heap. Drawing takes time, so only those that enter it are drawn."""
    wrongness = -scores["cascade"] if sample.defective else scores["cascade"]
    if len(cases) == WORST_CASES and wrongness <= cases[0].wrongness:
        return
    case = Case(wrongness, sample, shown.reason, describe_defects(shown.defects), scores, draw_panels(shown))
    (heapq.heapreplace if len(cases) == WORST_CASES else heapq.heappush)(cases, case)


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


def _score(finding: Finding, stage: str) -> float:
    if not (judgement := finding.judgement):
        return UNSCORED
    score = judgement.score if stage == "cascade" else float(_map(judgement, stage).max())
    return max(score, BEYOND_LIMITS) if _is_beyond_limits(finding) else score


def _is_beyond_limits(finding: Finding) -> bool:
    is_off = bool(finding.crop and finding.measurement and finding.measurement.fault)
    return is_off or finding.reason is Reason.WRONG_FACES
