"""The warning that pictures are unlike the taught ones."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from pillgate.core.verdicts import Measurement, Reason
from pillgate.imaging.pixels import plain
from pillgate.inference.likeness import LikenessCheck
from pillgate.inference.recipe import load_recipe
from tests.kit import OVAL, tablet

USUAL, RAISED = np.full((20, 30), 0.4), np.full((20, 30), 0.7)
MARKED = cv2.circle(USUAL.copy(), (15, 10), 5, 9.0, -1)
RIGHT = Measurement(OVAL.length_px, OVAL.width_px, colour_delta_e=1)


@pytest.fixture(scope="module")
def recipe(recipe_folder):
    return load_recipe(recipe_folder)


def warning(recipe, objects, picture=None, *, from_line=False, is_captured=False, usual=USUAL):
    if from_line:
        recipe = replace(recipe, settings=recipe.settings.model_copy(update={"calibrations": ["1"]}))
    check = LikenessCheck(recipe, SimpleNamespace(judge=lambda crop: SimpleNamespace(stage1_map=usual)))
    for reason, measurement, stage1_map in objects:
        check.note_picture(tablet() if picture is None else picture, is_captured=is_captured)
        check.note_object(reason, measurement, stage1_map)
    return "".join(check.warnings())


@pytest.mark.parametrize(
    "one",
    [
        (Reason.DEFECT, RIGHT, MARKED),
        (Reason.WRONG_COLOUR, RIGHT._replace(colour_delta_e=20), RAISED),
        (Reason.DEFECT, RIGHT._replace(colour_delta_e=4), RAISED),
        (Reason.TOO_SMALL, RIGHT._replace(length_px=150), None),
        (Reason.TOUCHING, None, None),
    ],
    ids=["marked", "wrong colour", "stained", "broken", "with fragments"],
)
def test_a_folder_of_defects_gets_none(recipe, one):
    assert warning(recipe, [one] * 10) == ""


def test_tablets_that_score_high_all_over_get_one_only_if_nearly_all_do(recipe):
    raised, marked = (Reason.DEFECT, RIGHT, RAISED), (Reason.DEFECT, RIGHT, MARKED)
    assert "all over" in warning(recipe, [raised] * 10)
    assert warning(recipe, [raised] * 7 + [marked] * 3) == warning(recipe, [raised]) == ""


@pytest.mark.parametrize(("floor", "is_warned"), [(0.28, False), (0.33, True)])
def test_a_low_floor_need_not_rise_far(recipe, floor, is_warned):
    objects = [(Reason.DEFECT, RIGHT, np.full((20, 30), floor))] * 10
    assert ("all over" in warning(recipe, objects, usual=np.full((20, 30), 0.23))) is is_warned


def test_another_background_gets_one_even_if_the_tablets_pass(recipe):
    assert "background" in warning(recipe, [(Reason.GOOD, RIGHT, USUAL)], plain((30, 90, 40), 9, 9))


def test_another_product_gets_one(recipe):
    assert "size" in warning(recipe, [(Reason.TOO_SMALL, Measurement(200, 100), None)])


def test_rejected_photographs_get_one_if_the_recipe_is_from_the_line(recipe):
    rejects, passes = [(Reason.DEFECT, RIGHT, MARKED)] * 3, [(Reason.GOOD, RIGHT, USUAL)] * 3
    assert "pillgate capture" in warning(recipe, rejects, from_line=True)
    assert warning(recipe, passes, from_line=True) == ""
    assert warning(recipe, rejects, from_line=True, is_captured=True) == ""
    assert warning(recipe, rejects, plain(OVAL.belt, 9, 9), from_line=True) == ""  # as the records keep them


@pytest.mark.parametrize(("blur_px", "is_warned"), [(0.3, False), (2, True)])
def test_blurred_pictures_get_one(recipe, blur_px, is_warned):
    check = LikenessCheck(recipe, cascade=None)
    check.note_crop(cv2.GaussianBlur(recipe.reference.crops[0], (0, 0), blur_px))
    assert any("blurred" in one for one in check.warnings()) is is_warned
