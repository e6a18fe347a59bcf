"""Known defects as lessons for the detector, and the smallest defect."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from pillgate.inference.recipe import SampleKind, load_recipe
from pillgate.training.defects.known import locate_known, paste
from pillgate.training.defects.smallest import measure_smallest, smallest_caught
from tests.kit import OVAL, tablet


@pytest.fixture(scope="module")
def recipe(recipe_folder):
    return load_recipe(recipe_folder)


@pytest.fixture(scope="module")
def good(recipe):
    return recipe.reference.crops[recipe.reference.of(SampleKind.GOOD)]


def test_known_defects_are_located_without_a_network_and_pasted_where_they_belong(recipe, good):
    plain = recipe.product.crops(tablet(seed=1))[0]
    spotted = cv2.circle(plain.picture.copy(), (250, 235), 6, (90, 60, 40), cv2.FILLED)
    chipped = cv2.circle(plain.picture.copy(), (192, 107), 14, OVAL.belt, cv2.FILLED)
    *defects, none = locate_known([plain.cut.of(spotted), plain.cut.of(chipped), plain.pixels], good)
    assert not none.is_located
    rng, backdrop = np.random.default_rng(0), good[0, 0, 0]
    assert (paste(none, good[0], rng)[0] == good[0]).all()

    for defect, is_chip in zip(defects, (False, True), strict=True):
        truth = cv2.absdiff(defect.crop, plain.pixels).max(axis=2) > 40
        assert (truth & (defect.mask > 0)).sum() > 0.6 * (truth | (defect.mask > 0)).sum()
        places = set()
        for other in good[:8]:
            pasted, mask = paste(defect, other, rng)
            assert 0.6 < mask.sum() / truth.sum() < 2
            assert cv2.absdiff(pasted, other)[mask == 0].max() < 8
            is_on_rim = (other[cv2.dilate(mask, np.ones((9, 9))) > 0] == backdrop).all(axis=1).any()
            assert is_on_rim == is_chip
            places.add(cv2.boundingRect(mask)[:2])
        assert len(places) > 2


@pytest.mark.parametrize(
    ("caught", "smallest"),
    [([0, 0.8, 1, 1], 2.5), ([0, 1, 0.5, 0.9], 4), ([1, 1, 1, 1], 1), ([0, 1, 1, 0.85], None)],
)
def test_the_smallest_size_is_the_one_from_which_all_larger_are_caught(caught, smallest):
    assert smallest_caught([1, 2, 3, 4], caught) == pytest.approx(smallest)


def test_the_smallest_defect_is_that_of_the_detector(recipe, good):
    """This one rejects more ink than 40 levels on a disc of 10 pixels, and one tablet that is good."""
    least_ink = 40 * np.pi * 5**2

    def judge(crop):
        changes = [cv2.norm(crop, one, cv2.NORM_L1) / 3 for one in good[:4]]
        return SimpleNamespace(score=2 if np.argmin(changes) == 0 else min(changes) / least_ink)

    recipe = replace(recipe, settings=recipe.settings.model_copy(update={"mm_per_px": 0.1}))
    smallest = measure_smallest(recipe, SimpleNamespace(judge=judge), np.random.default_rng(0), spots=3)
    assert [series.name for series in smallest.series][:3] == ["black", "grey", "faint"]
    for series in smallest.series:
        true_px = 10 * (40 / series.contrast_levels) ** 0.5 / recipe.settings.geometry.crop_scale
        assert 0.85 * true_px <= series.smallest_px < 1.5 * true_px
        assert series.smallest_mm == pytest.approx(series.smallest_px / 10, abs=0.01)
        assert series.caught[0] == 0
    assert f"{smallest.series[0].smallest_mm} mm if black" in smallest.summary()
    assert "synthetic" in smallest.summary()
