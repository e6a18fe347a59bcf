"""Both stages together, with no torch. Each stage can also be opened alone, in a process of its own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from pillgate.core.band import Band, Scores
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.progress import Progress, of_camera, silently
from pillgate.core.verdicts import Reason
from pillgate.imaging.pixels import Floats, Picture
from pillgate.inference.choice import EngineName
from pillgate.inference.detector import check_catches, open_detector, validated_detector
from pillgate.inference.engines.base import Engine
from pillgate.inference.engines.selection import MAX_BATCH, EngineRequest, Validate, open_best_engine
from pillgate.inference.recipe import Recipe, Reference, SampleKind
from pillgate.inference.stage import PROBE_CROPS, ReferenceScores, Stage
from pillgate.inference.tuning import StageNumber, check_marked_defects

CROPS_A_PROBE = 50  # off the line, where no clock sets the interval


def open_verifier(
    recipe: Recipe,
    threads: int = 0,
    engine: EngineName = "auto",
    progress: Progress = silently,
    *,
    anew: bool = False,
) -> Stage:
    """Stage 2, once the cascade has caught the recipe's defects with it. It needs no engine for stage 1."""
    [verifier] = open_stages([recipe], 2, threads, engine, progress, anew=anew)
    if verifier is None:
        raise CheckFailed("The recipe has no verifier. Teach it again without --no-verifier.")
    return verifier


def open_stages(
    models: Sequence[Recipe],
    number: StageNumber,
    threads: int = 0,
    engine: EngineName = "auto",
    progress: Progress = silently,
    *,
    anew: bool = False,
    max_batch: int = MAX_BATCH,
) -> list[Stage | None]:
    """That stage of each camera's model, or None if it has none. Their engines are all of one family."""
    networks = [model.stage1 if number == 1 else model.stage2 for model in models]
    wanted: list[tuple[EngineRequest, Validate[Stage]]] = [
        (
            EngineRequest(network, model, threads, of_camera(model.camera, progress), anew, max_batch),
            partial(validated_detector if number == 1 else _validated_verifier, model),
        )
        for model, network in zip(models, networks, strict=True)
        if network
    ]
    opened = iter(open_best_engine(engine, wanted))
    return [next(opened) if network else None for network in networks]


def _validated_verifier(recipe: Recipe, engine: Engine, raw_scores: ReferenceScores) -> Stage:
    assert recipe.stage2
    verifier = Stage(engine, recipe.stage2, recipe, raw_scores)
    if recipe.settings.band:
        check_cascade(recipe.settings.band, verifier, recipe.reference)
        check_marked_defects(recipe.tuning, 2, recipe.settings.band, verifier.score)
    return verifier


def check_cascade(band: Band, verifier: Stage, reference: Reference) -> float:
    """Returns the share of the plain defects caught."""
    if len(verifier.probe_crops) < PROBE_CROPS:
        raise CheckFailed(
            "Stage 2 rejects too few of the recipe's defects to be probed with them. "
            "Teach the recipe again, or run without the verifier."
        )
    scores = reference.stage1_scores.astype(float)
    for index in reference.of(SampleKind.KNOWN) + reference.of(SampleKind.PLAIN):
        if Scores(band, scores[index]).needs_stage2:
            scores[index] = Scores(band, scores[index], verifier.reference_scores([index])[0]).score
    return check_catches(scores, reference)


@dataclass(frozen=True)
class Judgement:
    """Each score is its map's maximum, in units of its threshold."""

    band: Band | None
    stage1_map: Floats
    verifier_map: Floats | None

    @property
    def scores(self) -> Scores:
        return Scores(self.band, self.stage1_score, self.verifier_score)

    @property
    def score(self) -> float:
        return self.scores.score

    @property
    def anomaly_map(self) -> Floats:
        """Stage 1's map, scaled so that its maximum is the cascade's score."""
        return self.stage1_map * (self.score / self.stage1_score)

    @property
    def reason(self) -> Reason:
        return self.scores.reason

    @property
    def stage1_score(self) -> float:
        return float(self.stage1_map.max())

    @property
    def verifier_score(self) -> float | None:
        return None if self.verifier_map is None else float(self.verifier_map.max())


class Cascade:
    """Judges crops one after another, with all the time that it needs. A failed engine raises EngineFault."""

    def __init__(
        self,
        recipe: Recipe,
        *,
        use_verifier: bool = True,
        verify_all: bool = False,
        engine: EngineName = "auto",
    ) -> None:
        if recipe.tuning and recipe.tuning.settings.needs_verifier and not use_verifier:
            raise BadInput(
                "The recipe catches some marked defects only with its verifier. Leave out --no-verifier."
            )
        self._recipe = recipe
        self._engine: EngineName = engine
        self._verify_all = verify_all and use_verifier and recipe.stage2 is not None
        self.band = recipe.settings.band if use_verifier else None
        self.detector = open_detector(recipe, engine=engine)
        self._judged: Counter[Stage] = Counter()

    @cached_property
    def verifier(self) -> Stage:
        return open_verifier(self._recipe, engine=self._engine)

    def judge(self, crop: Picture) -> Judgement:
        first = self._anomaly_map(self.detector, crop)
        verify = self._verify_all or Scores(self.band, float(first.max())).needs_stage2
        second = self._anomaly_map(self.verifier, crop) if verify else None
        return Judgement(self.band, first, second)

    def finish(self) -> None:
        """Probes each stage that has run, so that the last verdicts are checked too."""
        for stage in self._judged:
            stage.probe()

    def _anomaly_map(self, stage: Stage, crop: Picture) -> Floats:
        anomaly_map: Floats = stage.anomaly_maps(crop[None])[0]
        self._judged[stage] += 1
        if self._judged[stage] % CROPS_A_PROBE == 0:
            stage.probe()
        return anomaly_map
