"""Masks, sizes and kinds, on defects that the classifier's own painter did not make."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from pydantic import ValidationError

from pillgate.core.verdicts import Reason
from pillgate.imaging.files import encode_picture
from pillgate.imaging.pixels import to_bytes
from pillgate.imaging.product import Crop
from pillgate.inference.defects.analyser import DefectAnalyser
from pillgate.inference.defects.drawing import outlined
from pillgate.inference.defects.naming import KindClassifier
from pillgate.inference.defects.traits import Traits
from pillgate.inference.recipe import SampleKind, load_recipe
from pillgate.training.defects.kinds import fit_kinds, taught_name
from tests.kit import OVAL, tablet, turned

MM_PER_PX = 0.05


def with_settings(recipe, **settings):
    return replace(recipe, settings=recipe.settings.model_copy(update=settings))


def map_of(change):
    """As coarse and as blurred as a network's."""
    heat = cv2.GaussianBlur(change.max(axis=2).astype(np.float32), (0, 0), 10)[8::16, 8::16]
    return 2 * heat / heat.max()


def ringed(picture, place):
    return cv2.circle(picture.copy(), place, 9, (60, 90, 200), 2, cv2.LINE_AA)


def spotted(picture, place, diameter):
    y, x = np.indices(picture.shape[:2])
    cover = cv2.GaussianBlur((np.hypot(x - place[0], y - place[1]) <= diameter / 2) * 1.0, (0, 0), 0.6)
    return to_bytes(picture + cover[..., None] * ((70, 50, 40) - picture))


@pytest.fixture(scope="module")
def recipe(recipe_folder):
    """With one known defect, from a folder that the user has named."""
    recipe = load_recipe(recipe_folder)
    reference, picture = recipe.reference, ringed(tablet(seed=5), (130, 150))
    known = recipe.product.crops(picture)[0].pixels
    change = cv2.absdiff(known, recipe.product.crops(tablet(seed=5))[0].pixels)
    reference = replace(
        reference,
        crops=np.concatenate([reference.crops, known[None]]),
        kinds=np.append(reference.kinds, SampleKind.KNOWN),
        known_names=["Ink ring/1.png"],
    )
    recipe = replace(recipe, reference=reference, defects={"Ink ring/1.png": encode_picture(picture, ".png")})
    kinds = fit_kinds(recipe, lambda crop: map_of(change), np.random.default_rng(0), effort=0.4)
    return with_settings(recipe, defect_kinds=kinds, mm_per_px=MM_PER_PX)


@pytest.fixture(scope="module")
def taught_analyser(recipe):
    return DefectAnalyser(recipe)


@pytest.fixture(scope="module", params=["classifier", "rules"])
def analyser(request, recipe, taught_analyser):
    is_old = request.param == "rules"
    return DefectAnalyser(with_settings(recipe, defect_kinds=None)) if is_old else taught_analyser


def defects_of(analyser, picture, good):
    crop = analyser.product.crops(picture)[0]
    if not isinstance(crop, Crop):
        return analyser.find(picture, crop)
    change = cv2.absdiff(crop.cut.of(picture), crop.cut.of(good))
    return analyser.find(picture, Reason.DEFECT, crop, map_of(change))


@pytest.mark.parametrize(("diameter", "degrees"), [(5, 0), (10, 70), (18, 200)])
def test_a_spot_is_placed_and_measured_in_the_picture(analyser, diameter, degrees):
    good, place = turned(tablet(seed=1), degrees), (217, 237)
    [spot] = defects_of(analyser, spotted(good, place, diameter), good)
    assert spot.kind == "spot"
    assert spot.size_px == pytest.approx(diameter, rel=0.25)
    assert spot.size_mm == pytest.approx(MM_PER_PX * spot.size_px, abs=0.01)
    assert (spot.x_px, spot.y_px) == pytest.approx(place, abs=1.5)


def test_the_worst_comes_first_and_there_are_no_millimetres_without_a_scale(recipe):
    good = tablet(seed=2)
    picture = spotted(spotted(good, (110, 170), 9), (270, 230), 12)
    defects = defects_of(DefectAnalyser(with_settings(recipe, mm_per_px=None)), picture, good)
    assert [(round(one.x_px, -1), one.size_mm) for one in defects] == [(270, None), (110, None)]


@pytest.mark.parametrize("radius", [10, 25])
def test_a_bite_is_a_chip(analyser, radius):
    good = tablet(seed=3)
    picture = cv2.circle(good.copy(), (192, 107), radius, OVAL.belt, cv2.FILLED, cv2.LINE_AA)
    chip = defects_of(analyser, picture, good)[0]
    assert (chip.kind, chip.size_px) == ("chip", pytest.approx(2 * radius, rel=0.25))


@pytest.mark.parametrize(("kept_px", "degrees"), [(280, 0), (200, 130)])
def test_a_broken_tablet_has_no_crop_but_its_missing_end_is_outlined(taught_analyser, kept_px, degrees):
    picture = tablet(seed=3).copy()
    picture[:, kept_px:] = OVAL.belt
    missing = turned(cv2.absdiff(picture, tablet(seed=3)), degrees).max(axis=2) > 60
    picture = turned(picture, degrees)
    assert taught_analyser.product.crops(picture) == [Reason.TOO_SMALL]
    [chip] = taught_analyser.find(picture, Reason.TOO_SMALL)
    mask = chip.mask(picture.shape) > 0
    assert chip.kind == "chip"
    assert (mask & missing).sum() > 0.8 * (mask | missing).sum()


def test_a_small_tablet_of_the_right_shape_has_no_chip(taught_analyser):
    picture = turned(tablet(), 20, scale=0.8)
    assert [one.kind for one in taught_analyser.find(picture, Reason.TOO_SMALL)] == ["other"]


def test_a_hair_across_is_one_fibre(analyser):
    good = tablet(seed=4)
    picture = cv2.line(good.copy(), (90, 90), (130, 295), (140, 130, 120), 1, cv2.LINE_AA)
    fibre = defects_of(analyser, picture, good)[0]
    assert (fibre.kind, fibre.size_px) == ("fibre", pytest.approx(209, rel=0.1))


def test_a_crumb_or_a_lack_of_time_is_no_defect(taught_analyser):
    picture = cv2.circle(tablet().copy(), (192, 97), 8, (200, 60, 60), cv2.FILLED)
    assert taught_analyser.find(picture, Reason.TOUCHING) == []
    assert taught_analyser.find(picture, Reason.LATE) == []
    assert taught_analyser.find(np.zeros_like(picture), Reason.TOO_SMALL) == []


def test_a_missing_imprint_is_print(analyser):
    picture, face = tablet().copy(), np.s_[150:235, 85:300]
    picture[face] = cv2.GaussianBlur(cv2.medianBlur(picture, 25), (0, 0), 3)[face]
    assert defects_of(analyser, picture, tablet())[0].kind == "print"


def test_another_hue_or_shade_is_the_whole_tablets_colour(taught_analyser):
    picture = tablet(replace(OVAL, colour=(216, 212, 190)))
    for defects in (
        defects_of(taught_analyser, picture, tablet()),
        taught_analyser.find(picture, Reason.WRONG_SHADE),
    ):
        assert [(one.kind, round(one.size_px, -1)) for one in defects] == [("colour", OVAL.length_px)]


def test_where_no_pixel_stands_out_the_hot_area_is_other(recipe, taught_analyser):
    crop, anomaly_map = recipe.product.crops(tablet(seed=6))[0], np.full((10, 17), 0.8)
    anomaly_map[2, 8] = 1.05
    [defect] = taught_analyser.find(crop.picture, Reason.DEFECT, crop, anomaly_map)
    assert defect.kind == "other"
    assert defect.size_px < 40


@pytest.mark.parametrize("level", [0, -1, np.nan, np.inf, 1e6])
def test_a_map_that_says_nothing_still_finds_a_plain_spot(recipe, taught_analyser, level):
    crop = recipe.product.crops(spotted(tablet(), (250, 235), 10))[0]
    assert taught_analyser.find(crop.picture, Reason.DEFECT, crop, np.full((3, 5), level))[0].kind == "spot"


def test_a_users_name_is_given_to_another_defect_like_theirs(recipe, taught_analyser):
    good = turned(tablet(seed=7), 40)
    assert recipe.settings.defect_kinds.taught_kinds == ["Ink ring"]
    assert defects_of(taught_analyser, ringed(good, (240, 200)), good)[0].kind == "Ink ring"


def test_names_come_from_the_first_subfolder():
    files = ["a.png", "Chip/b.png", "17/deep/c.png", "3/Chip/b.png", "4/a.png", " sticking  out /d.png"]
    assert [taught_name(file, files) for file in files] == [None, "chip", "17", "chip", None, "sticking out"]


def test_an_unsure_classifier_says_other_and_a_misshapen_one_is_refused():
    def classifier(lead, traits=("length",)):
        return KindClassifier(
            kinds=["spot", "chip"], traits=traits, hidden=[[0], [0]], output=[[0, 0], [lead, 0]]
        )

    traits = Traits(*[1] * len(Traits._fields))
    assert [classifier(lead).kind_of(traits) for lead in (2, 0.1, -2)] == ["spot", "other", "chip"]
    with pytest.raises(ValidationError):
        classifier(2, ["smell"])


def test_the_outline_hides_nothing_of_the_defect_and_stays_close(taught_analyser):
    picture = spotted(tablet(), (250, 235), 10)
    drawn = outlined(picture, defects_of(taught_analyser, picture, tablet()))
    distances = np.hypot(*(np.argwhere((drawn != picture).any(axis=2)) - (235, 250)).T)
    assert 5 < distances.min() < distances.max() < 13
