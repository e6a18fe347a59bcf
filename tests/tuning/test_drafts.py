"""What marks and settings make a draft pass, and what they never can."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from pillgate.core.errors import BadInput, CheckFailed
from pillgate.core.severity import Severity
from pillgate.imaging.files import read_picture
from pillgate.inference.cascade import open_verifier
from pillgate.inference.description import describe
from pillgate.inference.detector import open_detector
from pillgate.inference.recipe import load_recipe, save_recipe
from pillgate.inference.tuning import Knobs, LenientArea
from pillgate.training.dataset import load_defects
from pillgate.training.tuning.learning import FeatureLearner
from tests.tuning.kit import (
    ANOTHER,
    CRACKED,
    ELSEWHERE,
    FAINT,
    FALSE,
    HERE,
    OLD,
    ONE,
    PLAIN,
    crop_of,
    folder_of,
    old_recipe,
    passes_under,
    spotted,
    tuned,
)

TOP = LenientArea(left=0.2, top=0, right=0.6, bottom=0.45, leniency=1.5)


@pytest.fixture(scope="module")
def passed_before():
    return passes_under(old_recipe())


@pytest.fixture(scope="module")
def forgiving(tmp_path_factory):
    """A draft from one false reject, and from a cracked tablet that was marked as good by mistake."""
    folder = tmp_path_factory.mktemp("forgiving")
    good = folder_of(folder / "good", spotted(ANOTHER, (HERE, FALSE)), read_picture(CRACKED))
    report, draft = tuned(OLD, folder / "draft", good=good)
    return folder / "draft", report, passes_under(draft)


def test_a_marked_feature_passes_on_another_tablet_too(forgiving, passed_before):
    *_, passes = forgiving
    for picture in spotted(ANOTHER, (HERE, FALSE)), spotted(ONE, (HERE, FALSE)):
        assert not passed_before(picture)
        assert passes(picture)


@pytest.mark.parametrize(
    "spots",
    [
        [(HERE, FALSE), (ELSEWHERE, 1 - FALSE)],
        [(HERE, FALSE), ((HERE[0] + 12, HERE[1]), 1 - FALSE)],
        [(HERE, 1 - FALSE)],
        [(HERE, (0, 0, 1.6 * FALSE))],
        [(HERE, 2 * FALSE)],
    ],
    ids=["and another", "and another beside it", "pale", "yellow", "deeper"],
)
def test_it_forgives_nothing_but_that_feature(forgiving, spots):
    *_, passes = forgiving
    assert not passes(spotted(ANOTHER, *spots))


def test_a_plain_defect_that_is_marked_as_good_is_reported_and_still_rejected(forgiving):
    _, report, passes = forgiving
    [wrong] = report["still_wrong"]
    assert (wrong["name"], wrong["would_be"]) == ("1.png", "defect")
    assert "plainly defective" in wrong["why"]
    assert wrong["new_score"] == wrong["old_score"]
    assert not passes(read_picture(CRACKED))


def test_no_mark_forgives_a_notch_however_low_it_scores(tmp_path, monkeypatch):
    monkeypatch.setattr(FeatureLearner, "_plain_score", np.inf)
    picture = read_picture(ANOTHER)
    x, y = crop_of(picture).contour.points[0].round().astype(int).tolist()
    cv2.circle(picture, (x, y), 4, picture[0, 0].tolist(), cv2.FILLED, cv2.LINE_AA)
    report, draft = tuned(OLD, tmp_path / "draft", good=folder_of(tmp_path / "good", picture))
    assert "missing from its rim" in report["still_wrong"][0]["why"]
    assert not draft.tuning.patches


def test_the_changes_are_shown_in_pictures(forgiving):
    folder, report, _ = forgiving
    [freed] = report["now_passes"]
    assert (freed["name"], freed["mark"], freed["was"]) == ("0.png", "good", "defect")
    assert report["rejected_after"] == report["rejected_before"] - 1
    before, after = np.array_split(read_picture(folder.with_suffix(".changes") / freed["picture"]), 2, axis=1)
    assert (before[..., 0].astype(int) - before[..., 1]).max() > 120  # outlined in red
    assert (after[..., 0].astype(int) - after[..., 1]).max() < 60
    assert folder.with_suffix(".changes").joinpath("index.html").read_text().count("<img") == 2


def test_a_good_mark_gives_way_to_a_like_one_that_is_defective(tmp_path):
    good = folder_of(tmp_path / "good", spotted(ANOTHER, (HERE, FALSE)))
    defective = spotted(ONE, (HERE, FALSE))
    report, draft = tuned(OLD, tmp_path / "draft", good=good, defects=folder_of(tmp_path / "bad", defective))
    assert "would also pass 0.png" in report["still_wrong"][0]["why"]
    assert not passes_under(draft)(defective)


def test_a_marked_defect_that_passed_raises_the_sensitivity(tmp_path, passed_before):
    escape = spotted(ANOTHER, (HERE, FAINT))
    assert passed_before(escape)
    folder_of(tmp_path / "bad/Black Spot", escape)
    report, draft = tuned(OLD, tmp_path / "draft", defects=tmp_path / "bad")
    assert "to be sure of catching" in report["notes"][0]
    assert "Black Spot/0.png" in [one["name"] for one in report["now_rejected"]]
    passes = passes_under(draft)
    assert not passes(escape)
    assert passes(read_picture(ANOTHER))
    [kept] = load_defects(None, tmp_path / "draft")[""].keys() - old_recipe().defects.keys()
    assert kept.startswith("black spot/")  # for a full teaching

    # Each engine proves that at its start, whatever made the recipe.
    settings = draft.tuning.settings.model_copy(
        update={"raised_sensitivity": 0, "knobs": Knobs(sensitivity=0.8)}
    )
    blinded = replace(draft, tuning=replace(draft.tuning, settings=settings))
    with pytest.raises(CheckFailed, match=r"would pass Black Spot/0\.png"):
        open_detector(blinded, engine="openvino")


def test_a_defect_that_only_the_verifier_catches_is_proved_by_it(tmp_path):
    band = old_recipe().settings.band.model_copy(update={"limit": 0.8})
    save_recipe(
        replace(old_recipe(), settings=old_recipe().settings.model_copy(update={"band": band})),
        tmp_path / "a",
    )
    defects = folder_of(tmp_path / "bad", defective := spotted(ANOTHER, (HERE, FAINT)))
    _, draft = tuned(tmp_path / "a", tmp_path / "b", defects=defects)
    assert (describe(draft)["sensitivity"], describe(draft)["needs_verifier"]) == (1, True)
    with pytest.raises(CheckFailed, match=r"would pass 0\.png"):
        open_verifier(replace(draft, settings=old_recipe().settings), engine="openvino")

    _, alone = tuned(tmp_path / "b", tmp_path / "c", use_verifier=False)
    assert not describe(alone)["needs_verifier"]
    assert not passes_under(alone, use_verifier=False)(defective)


def test_a_good_tablet_that_is_marked_as_defective_gives_no_draft(tmp_path):
    with pytest.raises(CheckFailed, match=r"To catch 0\.png.*take its mark back"):
        tuned(OLD, tmp_path / "draft", defects=folder_of(tmp_path / "bad", read_picture(ANOTHER)))
    assert not (tmp_path / "draft").exists()


def test_an_area_is_lenient_only_there_and_only_so_far(tmp_path):
    passes = passes_under(tuned(OLD, tmp_path / "draft", areas=[TOP])[1])
    assert passes(spotted(ANOTHER, (HERE, FALSE - 2)))
    assert not passes(spotted(ANOTHER, (ELSEWHERE, FALSE - 2)))
    assert not passes(spotted(ANOTHER, (HERE, PLAIN)))


@pytest.mark.parametrize(
    ("options", "cause"), [({"areas": [TOP]}, "lenient areas"), ({"sensitivity": 0.8}, "Give at least")]
)
def test_no_setting_may_pass_a_known_defect(tmp_path, options, cause):
    defects = folder_of(tmp_path / "bad", spotted(ANOTHER, (HERE, FALSE - 3)))
    with pytest.raises(CheckFailed, match=cause):
        tuned(OLD, tmp_path / "draft", defects=defects, **options)


def test_a_size_limit_takes_effect_and_cannot_be_widened_past_a_marked_defect(tmp_path):
    picture = read_picture(ANOTHER)
    length, limits = (
        old_recipe().gauge.measure(crop_of(picture)).length_mm,
        describe(old_recipe())["limits"]["length"],
    )
    narrow = (
        (limits["low"], length - 0.002) if length > limits["typical"] else (length + 0.002, limits["high"])
    )
    _, draft = tuned(OLD, tmp_path / "a", length=narrow, defects=folder_of(tmp_path / "bad", picture))
    assert not passes_under(draft)(picture)
    with pytest.raises(CheckFailed, match="Widen them less"):
        tuned(tmp_path / "a", tmp_path / "b", length=(limits["low"], limits["high"]))


def test_tuning_again_keeps_what_the_draft_had_and_adds_nothing_up(forgiving, tmp_path):
    options = {"sensitivity": 0.9, "areas": [TOP], "severities": {"scratch": Severity.CRITICAL}}
    _, second = tuned(forgiving[0], tmp_path / "second", **options)
    _, third = tuned(tmp_path / "second", tmp_path / "third", **options)
    report, fourth = tuned(tmp_path / "third", tmp_path / "fourth")
    assert (report["settings"], report["now_passes"], report["now_rejected"]) == ([], [], [])
    assert fourth.tuning.settings.features == second.tuning.settings.features
    assert np.array_equal(fourth.reference.stage1_scores, second.reference.stage1_scores)
    shown = describe(fourth)
    assert (shown["version"], shown["parent"], shown["sensitivity"]) == (5, third.id, 0.9)
    assert (len(shown["marks"]), len(shown["areas"]), shown["severities"]["scratch"]) == (2, 1, "critical")


def test_a_draft_replaces_only_another_draft(forgiving, tmp_path):
    save_recipe(old_recipe(), tmp_path / "taught")
    for out in forgiving[0], forgiving[0] / "within", tmp_path / "taught":
        with pytest.raises(BadInput, match="Name a new folder"):
            tuned(forgiving[0], out)


def test_a_recipe_that_breaks_a_bound_does_not_load(forgiving, tmp_path):
    draft = load_recipe(forgiving[0])
    features = [one.model_copy(update={"leniency": 50.0}) for one in draft.tuning.settings.features]
    settings = draft.tuning.settings.model_copy(update={"features": features})
    save_recipe(replace(draft, tuning=replace(draft.tuning, settings=settings)), tmp_path / "forged")
    with pytest.raises(BadInput, match="not a whole recipe"):
        load_recipe(tmp_path / "forged")
