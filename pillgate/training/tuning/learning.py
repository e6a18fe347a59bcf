"""From marks to a tuning: the sensitivity that the defects need, and the features of the good tablets."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise

import cv2
import numpy as np

from pillgate.core.errors import CheckFailed
from pillgate.imaging.pixels import Floats, Picture
from pillgate.inference.detector import MOST_GOOD_GIVEN_UP
from pillgate.inference.patches import PATCH_PX, Patch, PatchMemory, window_at
from pillgate.inference.recipe import SampleKind
from pillgate.inference.stage import KNOWN_DEFECT_MARGIN
from pillgate.inference.tuning import (
    MOST_LENIENCY,
    MOST_SPOTS,
    MOST_TOLERANCE,
    SENSITIVITIES,
    HarmlessFeature,
    HotSpot,
    StageNumber,
    Tuning,
    hot_spots,
)
from pillgate.training.synthetic_defects import tablet_mask
from pillgate.training.tuning.samples import TrialTablet, WhatIf

MARGIN = KNOWN_DEFECT_MARGIN - 0.01  # teaching may have left a known defect at exactly its own margin
FORGIVEN_TO = 0.7  # of the threshold, so that the same feature still passes when it shows more strongly
FEATURES_ABOVE = 0.75
KNOWN_SHARE = 0.95  # a spot that is lowered nearly enough already needs no feature of its own
# A mark is too plain a defect from this share of the way to a typical plain one, on a scale of ratios.
PLAIN_SHARE, LEAST_PLAIN_SCORE = 0.25, 1.25
COMPARED_TABLETS = 24
NOISE_LEVELS = 6  # two pictures of one feature differ by up to 5
TOLERATED_SHARE = 0.25  # of what sets a feature apart from good tablets
DISTINCT_LEVELS = 2 * NOISE_LEVELS
NOTCH_PX = 1.5


def changed(what_if: WhatIf, **settings: object) -> WhatIf:
    tuning = what_if.tuning or Tuning()
    return replace(what_if, tuning=replace(tuning, settings=tuning.settings.model_copy(update=settings)))


@dataclass(frozen=True)
class KnownDefects:
    """All that a draft's networks must catch, by a margin that lets other engines catch them too."""

    untuned: WhatIf
    marked: list[TrialTablet]  # as the station runs: with the verifier, if it has one

    @cached_property
    def _own(self) -> list[tuple[TrialTablet, tuple[float, ...]]]:
        """The recipe's, with their untuned scores. Stage 1 must catch them by itself too."""
        taught = self.untuned.taught
        own = taught.of(SampleKind.KNOWN) + taught.of(SampleKind.PLAIN)
        return [(sample, _alone_and_together(self.untuned, sample)) for sample in own]

    def missed_by(self, what_if: WhatIf) -> TrialTablet | None:
        for sample in self.marked:
            if not what_if.scores(sample, MARGIN).score > 1:
                return sample
        for sample, untuned in self._own:
            with_margin = _alone_and_together(what_if, sample, MARGIN)
            if min(with_margin) > 1:
                continue
            # One that never had the margin must not lose what it had.
            for old, new, sure in zip(
                untuned, _alone_and_together(what_if, sample), with_margin, strict=True
            ):
                if old > 1 and not (sure > 1 or new >= old):
                    return sample
        return None


def _alone_and_together(what_if: WhatIf, sample: TrialTablet, margin: float = 1) -> tuple[float, float]:
    scores = (what_if if what_if.use_verifier else replace(what_if, use_verifier=True)).scores(sample, margin)
    return scores.stage1, scores.score


def least_sensitivity(defects: KnownDefects) -> tuple[float, TrialTablet | None]:
    """The lowest that catches them all, and the defect that a lower one would miss."""
    missed = None
    for percent in range(round(100 * SENSITIVITIES[0]), round(100 * SENSITIVITIES[1]) + 1):
        what_if = _at_sensitivity(defects.untuned, percent / 100)
        if not (still_missed := defects.missed_by(what_if)):
            break
        missed = still_missed
    good = defects.untuned.taught.of(SampleKind.GOOD)
    given_up = np.mean([what_if.scores(sample).score > 1 for sample in good]) if percent > 100 else 0
    if missed and (still_missed or given_up > MOST_GOOD_GIVEN_UP):
        cost = (
            "a higher sensitivity than there is"
            if still_missed
            else f"to reject {given_up:.0%} of good tablets"
        )
        raise CheckFailed(
            f"To catch {missed.name}, the draft would need {cost}. If it is not defective, take its mark "
            "back. If it is, light that defect better and teach again."
        )
    return percent / 100, missed


def _at_sensitivity(untuned: WhatIf, sensitivity: float) -> WhatIf:
    return changed(untuned, knobs=Tuning().settings.knobs.model_copy(update={"sensitivity": sensitivity}))


class FeatureLearner:
    """Takes the tablets marked as good one by one. `what_if` is the draft so far."""

    def __init__(self, what_if: WhatIf, defects: KnownDefects) -> None:
        self.what_if, self._defects, self._taught = what_if, defects, what_if.taught
        self._good = [sample.pixels for sample in self._taught.of(SampleKind.GOOD)[:COMPARED_TABLETS]]

    def learn(self, sample: TrialTablet) -> str | None:
        """Gives the cause, if nothing of this tablet can be remembered."""
        if sample.fault:
            return None
        if self._plainness(sample) >= self._plain_score:
            return (
                "It looks plainly defective, so nothing like it was let pass. Look at it again. "
                "If such tablets are good, teach a recipe from them."
            )
        trial = self.what_if
        for stage in self._taught.stages:
            trial = self._with_features(trial, sample, stage)
        if self._is_chipped(sample, trial):
            return "A piece is missing from its rim, and no mark lets that pass. Look at it again."
        if trial.scores(sample).score > 1:
            return (
                "It differs from the taught tablets too much, or in too many places. "
                "If such tablets are good, teach a recipe from them."
            )
        if trial is not self.what_if and (missed := self._defects.missed_by(trial)):
            return f"To pass it would also pass {missed.name}. One of the two may be marked wrongly."
        self.what_if = trial
        return None

    def _is_chipped(self, sample: TrialTablet, trial: WhatIf) -> bool:
        """At one of its new features, the outline has a deeper notch than any good tablet has there."""
        assert trial.tuning
        assert self.what_if.tuning
        depths = _notch_depths(sample.pixels)
        for feature in trial.tuning.settings.features[len(self.what_if.tuning.patches) :]:
            x, y = feature.place
            patch = np.s_[
                max(0, y - PATCH_PX // 2) : y + PATCH_PX // 2, max(0, x - PATCH_PX // 2) : x + PATCH_PX // 2
            ]
            if depths[patch].max() > self._usual_notches[patch].max() + NOTCH_PX:
                return True
        return False

    @cached_property
    def _usual_notches(self) -> Floats:
        depths: Floats = np.max(list(map(_notch_depths, self._good)), axis=0)
        return depths

    def _plainness(self, sample: TrialTablet) -> float:
        """The stages err at different things, so a harmless feature seldom stands out in both."""
        scores = [self._taught.map_of(sample, stage).max() for stage in self._taught.stages]
        return float(np.prod(scores) ** (1 / len(scores)))

    @cached_property
    def _plain_score(self) -> float:
        plain = self._taught.recipe.reference.of(SampleKind.PLAIN)
        by_stage = [self._taught.stage(stage).reference_scores(plain) for stage in self._taught.stages]
        scores = np.prod(by_stage, axis=0) ** (1 / len(by_stage))
        score = np.clip(np.median(scores) ** PLAIN_SHARE, LEAST_PLAIN_SCORE, MOST_LENIENCY)
        return float(score)

    def _with_features(self, what_if: WhatIf, sample: TrialTablet, stage: StageNumber) -> WhatIf:
        anomaly_map, tuner = self._taught.map_of(sample, stage), what_if.tuners[stage]
        heights = anomaly_map * tuner.gains_by_place(anomaly_map.shape)
        spots = hot_spots(heights, sample.pixels.shape, max(tuner.spots_above, FEATURES_ABOVE))
        new = [
            self._feature_at(spot, sample, stage)
            for spot in islice(spots, MOST_SPOTS)
            if tuner.leniency_at(sample.pixels, spot) < KNOWN_SHARE * _leniency_for(spot)
        ]
        if not new:
            return what_if
        tuning = what_if.tuning or Tuning()
        patches = (*tuning.patches, *(window_at(sample.pixels, *feature.place) for feature in new))
        what_if = replace(what_if, tuning=replace(tuning, patches=patches))
        return changed(what_if, features=[*tuning.settings.features, *new])

    def _feature_at(self, spot: HotSpot, sample: TrialTablet, stage: StageNumber) -> HarmlessFeature:
        """The good tablets show, at this place, how distinct the feature is and how much a surface varies."""
        assert sample.mark
        differences = np.array(_differences(sample.pixels, self._good, spot))
        variation = [_differences(one, [other], spot)[0][1] for one, other in pairwise(self._good)]
        core = np.clip(TOLERATED_SHARE * np.median(differences[:, 0]), NOISE_LEVELS, MOST_TOLERANCE.core)
        return HarmlessFeature(
            stage=stage,
            mark=sample.mark.picture,
            place=(spot.x, spot.y),
            is_bound=differences[:, 0].min() < max(DISTINCT_LEVELS, 2 * core),
            core_tolerance=core,
            surround_tolerance=np.clip(np.median(variation), core, MOST_TOLERANCE.surround),
            leniency=_leniency_for(spot),
        )


def _notch_depths(crop: Picture) -> Floats:
    """For each pixel that is missing from the tablet's convex hull, how far within that it lies."""
    body = tablet_mask(crop)
    hull = cv2.fillConvexPoly(np.zeros_like(body), cv2.convexHull(cv2.findNonZero(body)), (1,))
    depths: Floats = cv2.distanceTransform(hull, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) * (body == 0)
    return depths


def _leniency_for(spot: HotSpot) -> float:
    return min(spot.peak / FORGIVEN_TO, MOST_LENIENCY)


def _differences(crop: Picture, others: list[Picture], spot: HotSpot) -> list[tuple[float, float]]:
    memory = PatchMemory([Patch(window_at(crop, spot.x, spot.y), (spot.x, spot.y))])
    return [difference for other in others for _, difference in memory.nearest(other, spot.x, spot.y)]
