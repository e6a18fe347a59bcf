"""Crops lie as the photographs do."""

from dataclasses import replace

import numpy as np
import pytest

from pillgate.imaging.alignment import end_contrast
from pillgate.training.defects.upright import upright
from tests.kit import OVAL, ROUND, product_of, tablet, turned


def tilt_deg(product, picture):
    """Of the crop against the picture."""
    cos, sin = product.crops(picture)[0].cut.from_picture[0, :2]
    return np.degrees(np.arctan2(sin, cos))


@pytest.mark.parametrize(("design", "degrees"), [(OVAL, 0), (OVAL, 180), (ROUND, 0), (ROUND, 110)])
def test_an_imprint_is_the_way_up_that_it_was_photographed(design, degrees):
    pictures = [turned(tablet(design, seed=seed), degrees) for seed in range(3)]
    product = upright(product_of(design), pictures)
    assert abs(tilt_deg(product, pictures[0])) < 3
    assert tilt_deg(product, turned(pictures[0], 50)) == pytest.approx(-50, abs=3)


@pytest.mark.parametrize("degrees", [0, 180])
def test_so_is_a_capsule_of_two_colours(degrees):
    product, picture = product_of(), tablet().copy()
    picture[120:265, 100:180] //= 2
    picture = turned(picture, degrees)
    contrast = tuple(np.abs(end_contrast(picture, product.contours(picture)[0])).tolist())
    shade = product.geometry.shade.model_copy(update={"low": 0})
    product = replace(
        product, geometry=product.geometry.model_copy(update={"end_contrast": contrast, "shade": shade})
    )
    assert abs(tilt_deg(upright(product, [picture]), picture)) < 3


def test_tablets_that_lie_every_way_change_nothing():
    product = product_of(ROUND)
    pictures = [turned(tablet(ROUND), degrees) for degrees in (0, 120, 240)]
    assert np.array_equal(upright(product, pictures).template, product.template)
