"""Measures a recipe on labelled pictures."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from pillgate.core.errors import BadInput
from pillgate.core.progress import Track
from pillgate.imaging.dataset import Sample, labelled_samples
from pillgate.imaging.files import read_picture
from pillgate.imaging.pixels import Floats, Mask
from pillgate.inference.heatmaps import enlarged
from pillgate.inference.inspection import Finding, inspect_file
from pillgate.inference.recipe import Recipe
from pillgate.inference.scorer import Scorer

PRO_FALSE_POSITIVE_LIMIT = 0.3
PIXEL_SIDE = 256  # maps and masks are compared at this size
UNSCORED = 1e9  # an object rejected without a score ranks above every scored one


@dataclass(frozen=True)
class Evaluation:
    """Areas under curves are percentages. The pixel figures need a mask for every defective picture."""

    recipe: str
    engine: str
    good: int
    defective: int
    image_auroc: float
    average_precision: float
    pixel_auroc: float | None
    au_pro: float | None
    escapes: int
    false_rejects: int
    rejected_unscored: int
    kinds: dict[str, dict[str, int]]


def evaluate(recipe: Recipe, scorer: Scorer, dataset: Path, track: Track) -> Evaluation:
    samples = labelled_samples(dataset)
    has_masks = all(sample.mask.is_file() for sample in samples if sample.defective)
    scores, maps, masks = [], [], []
    passed: Counter[str] = Counter()
    for sample in track(samples, "Scoring"):
        findings = inspect_file(sample.path, recipe.product, scorer)
        worst = max(findings, key=lambda finding: finding.score or UNSCORED)
        scores.append(worst.score or UNSCORED)
        passed[sample.kind] += worst.passed
        if has_masks and worst.crop:
            maps.append(_map_on_picture(worst))
            masks.append(_mask_of(sample, worst.picture.shape))

    labels = [sample.defective for sample in samples]
    escapes = sum(passed[kind] for kind in {sample.kind for sample in samples if sample.defective})
    has_pixels = any(mask.any() for mask in masks)
    return Evaluation(
        recipe=recipe.id,
        engine=scorer.engine.name,
        good=labels.count(False),
        defective=labels.count(True),
        image_auroc=100 * float(roc_auc_score(labels, scores)),
        average_precision=100 * float(average_precision_score(labels, scores)),
        pixel_auroc=100 * float(roc_auc_score(np.ravel(masks), np.ravel(maps))) if has_pixels else None,
        au_pro=100 * area_under_pro(maps, masks) if has_pixels else None,
        escapes=escapes,
        false_rejects=labels.count(False) - (passed.total() - escapes),
        rejected_unscored=scores.count(UNSCORED),
        kinds={
            kind: {"pictures": count, "passed": passed[kind]}
            for kind, count in Counter(sample.kind for sample in samples).items()
        },
    )


def area_under_pro(maps: list[Floats], masks: list[Mask]) -> float:
    """Mean overlap per defect region, against false positives up to the limit (Bergmann et al., 2019)."""
    pairs = list(zip(maps, masks, strict=True))
    clean = np.concatenate([heat[mask == 0] for heat, mask in pairs])
    levels = np.quantile(clean, 1 - np.linspace(0, PRO_FALSE_POSITIVE_LIMIT, 301))
    overlaps = []
    for heat, mask in pairs:
        count, regions = cv2.connectedComponents(mask)
        overlaps += [(heat[regions == region][:, None] > levels).mean(axis=0) for region in range(1, count)]
    return float(np.mean(overlaps))


def _map_on_picture(finding: Finding) -> Floats:
    assert finding.crop and finding.heat_map is not None
    heat = cv2.warpAffine(
        enlarged(finding.heat_map, finding.crop.pixels),
        finding.crop.from_picture,
        (finding.picture.shape[1], finding.picture.shape[0]),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
    )
    return cv2.resize(heat, (PIXEL_SIDE, PIXEL_SIDE), interpolation=cv2.INTER_AREA)


def _mask_of(sample: Sample, shape: tuple[int, ...]) -> Mask:
    if not sample.defective:
        return np.zeros((PIXEL_SIDE, PIXEL_SIDE), np.uint8)
    mask = read_picture(sample.mask).max(axis=2)
    if mask.shape != shape[:2]:
        raise BadInput(f"{sample.mask} is not the size of {sample.path}. Save them at one size.")
    marked = (mask > mask.max() / 2).astype(np.float32)
    small = cv2.resize(marked, (PIXEL_SIDE, PIXEL_SIDE), interpolation=cv2.INTER_AREA)
    return np.asarray(small >= 0.5, np.uint8)
