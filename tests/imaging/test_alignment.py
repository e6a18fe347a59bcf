"""The rig's products, lying at any angle under one lamp, from their folder to their crops."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from pillgate.core.progress import silently
from pillgate.imaging.files import write_picture
from pillgate.imaging.pixels import plain, to_bytes
from pillgate.imaging.segmentation import find_contours, has_faint_part
from pillgate.rig.drawn import PRODUCTS, draw_tablet
from pillgate.training.dataset import load_dataset

ANGLES = 137.5 * np.arange(48) % 360
TAUGHT = 40


@cache
def pictures_of(design, count=TAUGHT + 8):
    rng = np.random.default_rng(0)
    return [draw_tablet(design, None, rng, angle)[0] for angle in ANGLES[:count]]


def learnt(pictures, folder):
    for number, picture in enumerate(pictures):
        write_picture(folder / f"{number:02}.bmp", picture)
    lesson = load_dataset(folder, silently)
    assert not lesson.set_aside
    return lesson.product


def disagreement_deg(product, pictures, angles):
    """How far from their mean direction the tablets lie in their crops, at worst."""
    crops = [product.crops(picture)[0] for picture in pictures]
    lying = [
        complex(*crop.cut.from_picture[0, :2]) * np.exp(1j * np.radians(angle))
        for crop, angle in zip(crops, angles, strict=True)
    ]
    return np.abs(np.angle(lying / np.mean(lying), deg=True)).max()


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PRODUCTS if name != "two-faced"])
def test_new_tablets_lie_the_same_way_in_their_crops(name, tmp_path):
    design = PRODUCTS[name]
    product = learnt(pictures_of(design)[:TAUGHT], tmp_path)
    geometry = product.geometry
    assert (geometry.length.typical, geometry.width.typical) == pytest.approx(
        (design.length_px, design.width_px), abs=4
    )
    assert (len(product.template), geometry.colour) == (1, not design.mono)
    assert bool(geometry.end_contrast) == bool(design.cap_colour)
    assert disagreement_deg(product, pictures_of(design)[TAUGHT:], ANGLES[TAUGHT:]) < 4


@pytest.mark.slow
def test_each_of_two_faces_has_its_own_way_up(tmp_path):
    design = PRODUCTS["two-faced"]
    sides = [
        pictures_of(replace(design, imprint=text, back_imprint=None), 36)
        for text in (design.imprint, design.back_imprint)
    ]
    product = learnt(sides[0][:30] + sides[1][:30], tmp_path)
    assert len(product.template) == 2
    assert all(disagreement_deg(product, side[30:], ANGLES[30:36]) < 10 for side in sides)


@pytest.mark.parametrize("pale", [197, 205, 213])
def test_a_half_of_nearly_the_belts_shade_is_found_and_its_shadow_is_not(pale):
    shadow = cv2.GaussianBlur(
        cv2.line(np.zeros((300, 500), np.float32), (150, 175), (250, 175), 1, 100), (0, 0), 15
    )
    picture = to_bytes(plain((220, 220, 220), 300, 500) * (1 - 0.3 * shadow)[..., None])
    body = cv2.line(np.zeros((300, 500), np.uint8), (150, 150), (350, 150), 1, 100) > 0
    picture[body] = np.where(np.arange(500) < 270, 30, pale)[np.nonzero(body)[1], None]
    picture = to_bytes(picture + np.random.default_rng(0).normal(0, 1.5, picture.shape))
    assert has_faint_part([picture])
    [contour] = find_contours(picture, faint=True)
    assert (contour.length, contour.width) == pytest.approx((300, 100), abs=5)


def test_a_fibre_is_no_faint_part():
    picture = pictures_of(PRODUCTS["round"])[0].copy()
    cv2.polylines(picture, [np.array([(300, 190), (350, 150), (360, 220)])], False, (198, 198, 193), 1)
    assert find_contours(picture, faint=True)[0].area == pytest.approx(
        find_contours(picture)[0].area, rel=0.03
    )
