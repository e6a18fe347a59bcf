"""A crop paints over nothing but belt, shadow and powder."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from pillgate.core.verdicts import Reason
from pillgate.imaging.alignment import learn_template, signature
from pillgate.imaging.pixels import plain
from pillgate.imaging.product import Crop, Product, learn_geometry, shade_of
from pillgate.imaging.segmentation import find_contours
from tests.imaging.litter import (
    BLACK,
    BLUE,
    CRUMB,
    LUMP,
    MM_PER_PX,
    SLIVER,
    WHITE,
    with_fragment,
    with_powder,
    with_room,
    with_shadow,
    with_weave,
)
from tests.kit import OVAL, ROUND, product_of, tablet, turned

DESIGNS = {
    "dark belt": OVAL,
    "light belt": ROUND,
    "grey camera, dark belt": replace(OVAL, mono=True),
    "grey camera, light belt": replace(ROUND, mono=True),
}
SIDES = 0.03, 0.27, 0.55, 0.8
every_design = pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)


def found(design, picture):
    return product_of(design).crops(picture, dust_px=0.6 / MM_PER_PX)[0]


@every_design
@pytest.mark.parametrize("colour", [BLUE, WHITE, BLACK], ids=["blue", "white", "black"])
@pytest.mark.parametrize("size_mm", [CRUMB, LUMP, SLIVER], ids=["crumb", "lump", "sliver"])
def test_a_fragment_beside_a_tablet_is_a_reject(design, colour, size_mm):
    clean, colour = with_room(tablet(design)), (colour[1],) * 3 if design.mono else colour
    for side, gap_mm in zip(SIDES * 2, (0.2, 0.3, 0.2, 0.3, 0.6, 1, 1.5, 2.2), strict=True):
        assert found(design, with_fragment(clean, size_mm, colour, gap_mm, side)) is Reason.TOUCHING, (
            side,
            gap_mm,
        )


@pytest.mark.parametrize("size_mm", [CRUMB, LUMP, SLIVER], ids=["crumb", "lump", "sliver"])
@pytest.mark.parametrize(
    "colour", [WHITE, (200, 200, 195), (60, 60, 58)], ids=["white", "belt's", "dark grey"]
)
def test_a_shadow_hides_no_fragment(size_mm, colour):
    shaded = with_shadow(with_room(tablet(ROUND)), depth=0.25, softness_px=4, shift=(22, 0))
    assert isinstance(found(ROUND, shaded), Crop)
    assert found(ROUND, with_fragment(shaded, size_mm, colour, 0.25, side=0.5)) is Reason.TOUCHING


@pytest.mark.parametrize("colour", [WHITE, (165, 190, 200)], ids=["lighter", "darker, of another hue"])
def test_a_sliver_against_the_rim_that_is_too_faint_for_the_contour_is_no_shadow(colour):
    assert found(ROUND, with_fragment(with_room(tablet(ROUND)), SLIVER, colour, 0, 0.3)) is Reason.TOUCHING


def test_slivers_all_round_are_not_taken_for_the_belts_texture():
    picture = with_room(tablet())
    [contour] = find_contours(picture)
    for side in np.arange(8) / 8:
        picture = with_fragment(picture, SLIVER, BLUE, 0.3, side, contour)
    assert found(OVAL, picture) is Reason.TOUCHING


@every_design
@pytest.mark.parametrize("softness_px", [0.7, 3, 10])
def test_a_shadow_is_no_fragment(design, softness_px):
    for turn, shift in enumerate([(4, 3), (-12, 9), (0, -25)]):
        picture = with_shadow(turned(with_room(tablet(design)), 50 * turn), 0.25, softness_px, shift)
        assert isinstance(found(design, picture), Crop)


@every_design
def test_powder_and_a_soft_focus_are_no_fragments(design):
    clean = with_room(tablet(design))
    pictures = [cv2.GaussianBlur(clean, (0, 0), 3), *(with_powder(clean, 10, seed) for seed in range(6))]
    assert all(isinstance(found(design, picture), Crop) for picture in pictures)


def test_a_woven_belt_is_no_fragment_and_hides_none():
    woven = with_weave(with_room(tablet()), levels=28)
    assert isinstance(found(OVAL, woven), Crop)
    assert found(OVAL, with_fragment(woven, LUMP, BLUE, 0.3, 0.4)) is Reason.TOUCHING


def test_a_station_that_allows_coarser_dust_allows_it_beside_a_tablet():
    picture = with_fragment(with_room(tablet()), CRUMB, WHITE, 0.5, 0.2)
    assert product_of().crops(picture, dust_px=10) == [Reason.TOUCHING]
    assert [type(one) for one in product_of().crops(picture, dust_px=20)] == [Crop]


@pytest.mark.parametrize(
    "discs",
    [[(170, 250), (330, 250)], [(250, 170), (180, 290), (320, 290)]],
    ids=["waisted", "three lobes"],
)
def test_a_tablet_with_hollows_is_not_its_own_fragment(discs):
    drawn = plain(OVAL.belt, 500, 500)
    for centre in discs:
        cv2.circle(drawn, centre, 88, (220, 220, 210), -1, cv2.LINE_AA)
    pictures = [turned(cv2.GaussianBlur(drawn, (0, 0), 1), 47 * turn) for turn in range(8)]
    contours = [find_contours(picture)[0] for picture in pictures]
    geometry = learn_geometry(contours, list(map(shade_of, pictures, contours)), OVAL.belt, colour=True)
    template = learn_template(list(map(signature, pictures, contours)), oblong=geometry.oblong)
    assert {type(Product(geometry, template).crops(picture)[0]) for picture in pictures} == {Crop}
