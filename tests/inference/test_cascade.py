from dataclasses import replace

import numpy as np
import pytest

from pillgate.core.band import Scores
from pillgate.core.errors import CheckFailed
from pillgate.core.verdicts import Reason
from pillgate.inference.cascade import Cascade, check_cascade, open_verifier
from pillgate.inference.inspection import PictureInspector
from pillgate.inference.recipe import SampleKind, load_recipe
from tests.inference.kit import DOUBT_ALL, with_band
from tests.kit import OVAL, tablet


@pytest.fixture(scope="module")
def recipe(recipe_folder):
    return load_recipe(recipe_folder)


@pytest.fixture(scope="module")
def cascade(recipe):
    return Cascade(with_band(recipe, DOUBT_ALL))


def test_the_verifier_alone_tells_defects_from_good_tablets(recipe, cascade):
    good, plain = (
        cascade.verifier.reference_scores(recipe.reference.of(kind))
        for kind in (SampleKind.GOOD, SampleKind.PLAIN)
    )
    assert (plain[:, None] > good).mean() > 0.95


def test_the_verifier_opens_without_stage_1_and_gives_the_same_verdict(recipe, cascade):
    crop = recipe.reference.crops[0]
    judgement = cascade.judge(crop)
    verifier = open_verifier(with_band(replace(recipe, stage1=None), DOUBT_ALL), threads=1)
    assert Scores(DOUBT_ALL, judgement.stage1_score, verifier.score(crop)).score == pytest.approx(
        judgement.score, rel=0.01
    )
    assert verifier.score(crop) == verifier.score(crop)
    assert judgement.anomaly_map.max() == pytest.approx(judgement.score)


def test_a_verifier_that_fails_rejects_the_tablet(recipe, cascade, monkeypatch):
    monkeypatch.setattr(
        cascade.verifier.engine, "anomaly_maps", lambda crops: np.nan * recipe.stage2.maps[:1]
    )
    assert PictureInspector(recipe, cascade).inspect(tablet())[0].reason is Reason.BAD_SCORE


def test_a_cascade_that_would_pass_defects_may_not_run(recipe, cascade):
    with pytest.raises(CheckFailed, match="plain synthetic defects"):
        check_cascade(DOUBT_ALL.model_copy(update={"limit": 1e3}), cascade.verifier, recipe.reference)
    kinds = np.append(SampleKind.KNOWN, recipe.reference.kinds[1:])
    reference = replace(
        recipe.reference,
        kinds=kinds,
        known_names=["faint.png"],
        stage1_scores=np.where(kinds == SampleKind.PLAIN, 1e4, 0.01),
    )
    with pytest.raises(CheckFailed, match=r"faint\.png"):
        check_cascade(DOUBT_ALL, cascade.verifier, reference)


def test_a_stranger_is_rejected(recipe):
    inspector = PictureInspector(recipe, Cascade(recipe), names_defects=False)
    for change in (
        {"colour": (236, 170, 178)},
        {"length_px": 270},
        {"imprint": "XK 75"},
        {"imprint": "PG 50"},
    ):
        assert not inspector.inspect(tablet(replace(OVAL, **change)))[0].passed, change
