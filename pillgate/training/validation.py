"""Validates a new recipe on the engines that will run it, and sets its doubt band."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import NamedTuple

import numpy as np

from pillgate.core.band import Band, Scores
from pillgate.core.errors import CheckFailed
from pillgate.imaging.pixels import Floats, Picture
from pillgate.imaging.segmentation import find_contours
from pillgate.inference.cascade import check_cascade, open_verifier
from pillgate.inference.detector import open_detector
from pillgate.inference.recipe import Recipe, Reference, SampleKind, Size
from pillgate.inference.stage import KNOWN_DEFECT_MARGIN, Stage, fit_threshold, scores_of
from pillgate.training.synthetic_defects import PLAIN, Rng, SyntheticDefect, add_marks, paint, tablet_mask

# Of a recent core. A timing would give each teaching another band.
INT8_FLOPS_A_MS, FP32_FLOPS_A_MS = 600e6, 225e6
MOST_DOUBTED = 0.5  # of good tablets
HIGH_LIMITS = 1.6, 2.5  # above that, no second opinion can save a tablet
VERIFIER_WEIGHTS = 0.7, 0.5, 0.3, 0.15  # the first that does no harm is taken
CHANCE = 0.01  # of the faint defects: two equally good judges differ by so many
COMPARED_UP_TO = 0.1  # a rate of false rejects; the few worst tablets alone would compare by chance

PLAIN_DEFECTS = 40
CALIBRATION_CROPS = 32
FAINT_DEFECTS = 56  # of each family
PLAIN_STRENGTHS, FAINT_STRENGTHS = (0.8, 1.0), (0.12, 0.4)


class ScoreTable(NamedTuple):
    """Both stages' scores for a set of crops."""

    stage1: Floats
    stage2: Floats

    def joint(self, verifier_weight: float) -> Floats:
        joint: Floats = self.stage1 ** (1 - verifier_weight) * self.stage2**verifier_weight
        return joint

    def cascade(self, band: Band) -> Floats:
        return np.array([Scores(band, float(one), float(two)).score for one, two in zip(*self, strict=True)])


@dataclass(frozen=True)
class Comparison:
    """Shares of faint synthetic defects caught, when each rejects as many of the held-out good tablets."""

    stage1: float
    cascade: float


def fit_band(
    good: ScoreTable, faint: ScoreTable, known: ScoreTable, rate: float, doubted_share: float
) -> tuple[Band | None, Comparison]:
    """No band, if at every weight the verifier lets more through than stage 1 alone, beyond chance."""
    low = min(float(np.quantile(good.stage1, 1 - max(doubted_share, 2 * rate))), 0.97)
    high = float(np.clip(fit_threshold(good.stage1, rate / 20), *HIGH_LIMITS))
    alone = _caught(good.stage1, faint.stage1, rate)
    for weight in VERIFIER_WEIGHTS:
        doubted = known.joint(weight)[known.stage1 <= high * KNOWN_DEFECT_MARGIN]
        to_catch_known = doubted.min(initial=np.inf) / KNOWN_DEFECT_MARGIN
        limit = min(fit_threshold(good.joint(weight), rate), to_catch_known)
        band = Band(low=low, high=high, verifier_weight=weight, limit=limit)
        together = _caught(good.cascade(band), faint.cascade(band), rate)
        if together >= alone - CHANCE:
            return band, Comparison(alone, together)
    return None, Comparison(alone, alone)


def _caught(good: Floats, defective: Floats, rate: float) -> float:
    rates = np.linspace(rate, max(rate, COMPARED_UP_TO), 10)
    return float((defective[:, None] > np.quantile(good, 1 - rates, method="lower")).mean())


def affordable_share(verifier: Size, budget_ms: float, *, has_int8: bool) -> float:
    """Of good tablets, that stage 2 can see while it adds `budget_ms` to the average one."""
    flops_a_ms = INT8_FLOPS_A_MS if has_int8 else FP32_FLOPS_A_MS
    return min(MOST_DOUBTED, budget_ms * flops_a_ms / verifier.flops)


@dataclass(frozen=True)
class Validation:
    """Counts are of held-out good tablets. `engines` and `parity_errors` have an entry for each stage."""

    engines: list[str]
    parity_errors: list[float]
    held_out_rejected: int
    likely_false_reject_rates: tuple[float, float]
    plain_defects_caught: float
    doubt_band: tuple[float, float] | None = None
    held_out_doubted: int = 0
    faint_defects_caught: Comparison | None = None


def make_reference(held_out: Floats, known: list[tuple[str, Picture]], stride: int, rng: Rng) -> Reference:
    groups = {
        SampleKind.GOOD: list(held_out),
        SampleKind.KNOWN: [crop for _, crop in known],
        SampleKind.PLAIN: list(_with_defects(held_out, PLAIN_DEFECTS, PLAIN, PLAIN_STRENGTHS, rng)),
    }
    crops = np.stack([crop for group in groups.values() for crop in group])
    kinds = np.array([kind for kind, group in groups.items() for _ in group])
    return Reference(crops, kinds, [name for name, _ in known], stride, stage1_scores=np.empty(0))


def calibration_crops(train: Floats, rng: Rng) -> Floats:
    """They set int8's ranges, which must hold defects too. None is a reference crop."""
    good = train[rng.integers(len(train), size=CALIBRATION_CROPS // 2)]
    return np.concatenate([good, _with_defects(train, len(good), PLAIN, PLAIN_STRENGTHS, rng)])


def validate(recipe: Recipe, verifier_ms: float, rng: Rng) -> tuple[Recipe, Validation]:
    # A recipe must be sound on the engine that every PC has, whatever card trained it.
    detector = open_detector(recipe, engine="openvino")
    stage1_scores = detector.reference_scores(range(len(recipe.reference.crops)))
    reference = replace(recipe.reference, stage1_scores=stage1_scores)
    recipe = replace(recipe, reference=reference)
    stages: list[Stage] = [detector]
    good = first = reference.stage1_scores[reference.of(SampleKind.GOOD)]
    band, comparison = None, None
    caught = detector.plain_defects_caught
    if recipe.stage2:
        stages.append(open_verifier(recipe, engine="openvino"))
        crops = faintly_defective(reference.crops[reference.of(SampleKind.GOOD)], rng)
        faint = ScoreTable(*(scores_of(stage.anomaly_maps(crops)) for stage in stages))
        held_out, known = (
            ScoreTable(*(stage.reference_scores(reference.of(kind)) for stage in stages))
            for kind in (SampleKind.GOOD, SampleKind.KNOWN)
        )
        doubted = affordable_share(
            recipe.settings.sizes[1], verifier_ms, has_int8=bool(recipe.stage2.int8_graph)
        )
        band, comparison = fit_band(held_out, faint, known, recipe.settings.false_reject_rate, doubted)
        try:
            if band:
                caught = check_cascade(band, stages[1], reference)
                good = held_out.cascade(band)
        except CheckFailed:  # stage 1 has passed alone, so the recipe is sound without the verifier
            band = None
    validation = Validation(
        engines=[stage.engine.name for stage in stages],
        parity_errors=[stage.parity_error for stage in stages],
        held_out_rejected=int((good > 1).sum()),
        likely_false_reject_rates=likely_rates(int((good > 1).sum()), len(good)),
        plain_defects_caught=caught,
        doubt_band=(band.low, band.high) if band else None,
        held_out_doubted=sum(Scores(band, float(score)).doubtful for score in first),
        faint_defects_caught=comparison,
    )
    return replace(recipe, settings=recipe.settings.model_copy(update={"band": band})), validation


def faintly_defective(good: Floats, rng: Rng) -> Floats:
    """Half are of the family that the networks trained on, and half of one that they never saw."""
    defective = [add_marks(crop, 1, rng) for crop in good[rng.integers(len(good), size=FAINT_DEFECTS)]]
    return np.concatenate(
        [defective, _with_defects(good, FAINT_DEFECTS, tuple(SyntheticDefect), FAINT_STRENGTHS, rng)]
    )


def _with_defects(
    good: Floats, count: int, kinds: Sequence[SyntheticDefect], strengths: tuple[float, float], rng: Rng
) -> Floats:
    def painted(crop: Picture, kind: SyntheticDefect) -> Picture:
        contour = find_contours(np.dstack([255 * tablet_mask(crop)] * 3))[0]
        return paint(crop, contour, kind, rng.uniform(*strengths), rng)

    return np.stack(list(map(painted, good[rng.integers(len(good), size=count)], cycle(kinds))))


def likely_rates(rejected: int, count: int) -> tuple[float, float]:
    """Where the real rate lies 9 times in 10, given the count on held-out tablets (Clopper and Pearson).

    The fitted tail would promise a narrower range, but real tablets keep to it too loosely.
    """
    rng = np.random.default_rng(0)
    low = np.quantile(rng.beta(rejected, count - rejected + 1, 20_000), 0.05) if rejected else 0
    high = np.quantile(rng.beta(rejected + 1, count - rejected, 20_000), 0.95) if rejected < count else 1
    return float(low), float(high)
