"""Tablets to try a tuning on. The networks see each only once, and any tuning is then applied to its maps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pillgate.core.band import Scores
from pillgate.core.marks import Mark
from pillgate.core.verdicts import Reason
from pillgate.imaging.measurement import Gauge
from pillgate.imaging.pixels import Floats, Picture
from pillgate.imaging.product import Crop
from pillgate.inference.cascade import Cascade
from pillgate.inference.choice import EngineName
from pillgate.inference.recipe import Recipe, SampleKind
from pillgate.inference.stage import Stage
from pillgate.inference.tuning import MapTuner, StageNumber, Tuning


class TrialTablet:
    """One object. With a `fault`, the outline has rejected it, and `pixels` are its whole picture."""

    def __init__(
        self, name: str, pixels: Picture, crop: Crop | None = None, fault: Reason | None = None
    ) -> None:
        self.name, self.pixels, self.crop, self.fault = name, pixels, crop, fault
        self.tablet: int | None = None  # its id in the records
        self.mark: Mark | None = None
        self.maps: dict[StageNumber, Floats] = {}  # untuned, and made when first asked for


def untuned(recipe: Recipe) -> Recipe:
    if not recipe.tuning:
        return recipe
    scores = np.array(recipe.tuning.settings.taught_scores)
    return replace(recipe, reference=replace(recipe.reference, stage1_scores=scores), tuning=None)


class TaughtRecipe:
    """The networks and thresholds that every tuning of a recipe starts from."""

    def __init__(self, recipe: Recipe, engine: EngineName, dust_px: float | None) -> None:
        self.recipe, self._dust_px = untuned(recipe), dust_px
        self.band, self._product = recipe.settings.band, recipe.product
        self.faces = recipe.face_reader
        self.stages: tuple[StageNumber, ...] = (1, 2) if self.band else (1,)
        self._cascade = Cascade(self.recipe, engine=engine)

    def stage(self, number: StageNumber) -> Stage:
        return self._cascade.detector if number == 1 else self._cascade.verifier

    def samples_in(self, picture: Picture, name: str) -> list[TrialTablet]:
        return [
            TrialTablet(name, found.pixels, found)
            if isinstance(found, Crop)
            else TrialTablet(name, picture, fault=found)
            for found in self._product.crops(picture, self._dust_px)
        ]

    @cached_property
    def reference(self) -> list[TrialTablet]:
        """In the order of the recipe's reference crops."""
        reference = self.recipe.reference
        names: dict[int, str] = {}
        for kind, what in (SampleKind.GOOD, "taught tablet"), (SampleKind.PLAIN, "plain synthetic defect"):
            names |= {index: f"{what} {number}" for number, index in enumerate(reference.of(kind), 1)}
        for index, name in zip(reference.of(SampleKind.KNOWN), reference.known_names, strict=True):
            names[index] = f"the known defect {name}"
        return [TrialTablet(names[index], crop) for index, crop in enumerate(reference.crops)]

    def of(self, kind: SampleKind) -> list[TrialTablet]:
        return [self.reference[index] for index in self.recipe.reference.of(kind)]

    def map_of(self, sample: TrialTablet, stage: StageNumber) -> Floats:
        if stage not in sample.maps:
            sample.maps[stage] = self.stage(stage).anomaly_maps(sample.pixels[None])[0]
        return sample.maps[stage]

    def probe(self) -> None:
        """Raises EngineFault unless the engines still score as they did at the start."""
        for number in self.stages:
            self.stage(number).probe()


class Assessment(NamedTuple):
    reason: Reason
    score: float | None = None

    @property
    def passed(self) -> bool:
        return self.reason is Reason.GOOD


@dataclass(frozen=True)
class WhatIf:
    """Judges samples as a recipe with this tuning and this gauge would."""

    taught: TaughtRecipe
    tuning: Tuning | None
    gauge: Gauge
    use_verifier: bool

    @cached_property
    def tuners(self) -> dict[StageNumber, MapTuner]:
        return {stage: MapTuner(self.tuning, stage, self.taught.band) for stage in self.taught.stages}

    def map_of(self, sample: TrialTablet, stage: StageNumber) -> Floats:
        anomaly_map = self.taught.map_of(sample, stage)
        _, tuned = self.tuners[stage].tuned(sample.pixels, (float(anomaly_map.max()), anomaly_map))
        assert tuned is not None
        return tuned

    def stage_score(self, sample: TrialTablet, stage: StageNumber) -> float:
        return float(self.map_of(sample, stage).max())

    def scores(self, sample: TrialTablet, margin: float = 1) -> Scores:
        """With a margin, as an engine would give them whose scores are that many times lower."""
        band = self.taught.band if self.use_verifier else None
        scores = Scores(band, self.stage_score(sample, 1) / margin)
        return replace(scores, stage2=self.stage_score(sample, 2) / margin) if scores.needs_stage2 else scores

    def fault(self, sample: TrialTablet) -> Reason | None:
        """What rejects it whatever its score."""
        if not sample.crop:
            return sample.fault
        faces = self.taught.faces
        is_unclear = faces and faces.shown_in(sample.crop) is None
        return self.gauge.measure(sample.crop).fault or (Reason.WRONG_FACES if is_unclear else None)

    def assess(self, sample: TrialTablet) -> Assessment:
        if sample.fault:
            return Assessment(sample.fault)
        scores = self.scores(sample)
        if scores.reason is Reason.BAD_SCORE:
            return Assessment(scores.reason)
        return Assessment(self.fault(sample) or scores.reason, scores.score)
