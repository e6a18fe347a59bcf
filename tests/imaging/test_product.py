from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pillgate.core.errors import BadInput
from pillgate.core.verdicts import Reason
from pillgate.imaging.alignment import learn_template, signature
from pillgate.imaging.pixels import plain, to_bytes
from pillgate.imaging.product import Crop, Product, Range, learn_geometry, shade_of
from pillgate.imaging.segmentation import find_contours
from tests.kit import OVAL, ROUND, product_of, tablet, turned


@pytest.mark.parametrize("design", [OVAL, ROUND], ids=["oval on dark", "round on light"])
@given(
    degrees=st.integers(0, 3600).map(lambda tenths: tenths / 10), shift=st.tuples(*[st.integers(-20, 20)] * 2)
)
def test_a_tablet_gives_the_same_crop_however_it_lies(design, degrees, shift):
    product = product_of(design)
    [straight], [crooked] = (
        product.crops(tablet(design)),
        product.crops(turned(tablet(design), degrees, 1, shift)),
    )

    def angle(crop):
        return np.degrees(np.arctan2(crop.cut.from_picture[0, 1], crop.cut.from_picture[0, 0]))

    assert abs((angle(crooked) + degrees - angle(straight) + 180) % 360 - 180) < 1.5
    assert cv2.absdiff(straight.pixels, crooked.pixels).mean() < 3


def test_the_size_is_learnt_from_the_pictures():
    geometry = product_of(OVAL).geometry
    assert (geometry.length.typical, geometry.width.typical) == pytest.approx((300, 170), abs=3)
    assert geometry.oblong
    assert not product_of(ROUND).geometry.oblong


@pytest.mark.parametrize(
    "corners",
    [[(250, 110), (371, 320), (129, 320)], [(110, 180), (400, 235), (400, 265), (110, 320)]],
    ids=["triangle", "wedge"],
)
def test_a_lopsided_tablet_is_wholly_in_its_crop_or_else_rejected(corners):
    drawn = cv2.fillPoly(plain(OVAL.belt, 500, 500), [np.array(corners)], (220, 220, 210), cv2.LINE_AA)
    pictures = [turned(drawn, 47 * turn) for turn in range(8)]
    contours = [find_contours(picture)[0] for picture in pictures]
    geometry = learn_geometry(contours, list(map(shade_of, pictures, contours)), OVAL.belt, colour=True)
    template = learn_template(list(map(signature, pictures, contours)), oblong=geometry.oblong)
    [crop] = Product(geometry, template).crops(turned(drawn, 20))
    assert not find_contours(crop.pixels)[0].cut_off

    side = round(geometry.length.high * geometry.crop_scale)
    tight = geometry.model_copy(update={"crop_width": side, "crop_height": side})
    assert Product(tight, template).crops(turned(drawn, 20)) == [Reason.TOO_LARGE]


def test_a_two_colour_capsule_is_found_whole_and_without_its_shadow():
    shadow = np.zeros((300, 500), np.float32)
    cv2.line(shadow, (150, 170), (350, 170), 1, 110)
    picture = to_bytes(
        plain((220, 220, 215), 300, 500) * (1 - 0.35 * cv2.GaussianBlur(shadow, (0, 0), 15))[..., None]
    )
    cv2.line(picture, (150, 150), (350, 150), (180, 90, 70), 100)
    picture[:, :250][(picture[:, :250] == (180, 90, 70)).all(axis=2)] = 20
    [contour] = find_contours(picture)
    assert (contour.length, contour.width) == pytest.approx((300, 100), abs=4)


def pair(gap_px):
    picture = np.vstack([tablet()[:290], tablet()[94:]])
    picture[192 + 84 + gap_px :] = np.roll(picture, gap_px - 28, axis=0)[192 + 84 + gap_px :]
    return picture


@pytest.mark.parametrize(
    ("picture", "reason"),
    [
        (lambda: plain(OVAL.belt, 300, 300), Reason.NO_TABLET),
        (lambda: plain(OVAL.belt, 1, 1), Reason.NO_TABLET),
        (lambda: tablet()[:, 45:], Reason.CUT_OFF),
        (lambda: turned(tablet(), 20, 0.9), Reason.TOO_SMALL),
        (lambda: turned(tablet(), 20, 1.1), Reason.TOO_LARGE),
        (lambda: to_bytes(0.85 * tablet()), Reason.WRONG_SHADE),
        (lambda: to_bytes(1.17 * tablet()), Reason.WRONG_SHADE),
        (lambda: pair(-4), Reason.TOUCHING),
    ],
)
def test_what_is_not_one_whole_tablet_gets_its_reason(picture, reason):
    assert product_of().crops(np.ascontiguousarray(picture())) == [reason]


def test_a_lamp_that_fades_a_little_costs_no_tablet():
    assert [type(found) for found in product_of().crops(to_bytes(0.93 * tablet()))] == [Crop]


def test_the_shade_takes_in_a_second_face_but_no_stray_stranger():
    limits = Range.of_shades([200] * 88 + [150] * 10 + [90, 250])
    assert 90 < limits.low < 150 < 200 < limits.high < 250


def test_each_of_several_tablets_gets_a_crop():
    assert [type(found) for found in product_of().crops(pair(20))] == [Crop, Crop]


def test_a_large_photograph_is_measured_in_its_own_pixels():
    [contour] = find_contours(cv2.resize(tablet(), None, fx=6, fy=6))
    assert contour.length == pytest.approx(1800, rel=0.01)


def test_pictures_at_mixed_scales_teach_no_geometry():
    [contour] = find_contours(tablet())
    with pytest.raises(BadInput, match="differ in length"):
        learn_geometry(
            [replace(contour, length=length) for length in range(200, 400, 10)], [200], OVAL.belt, colour=True
        )


def test_a_tablet_amid_a_large_photograph_gets_the_same_crop():
    [alone] = product_of().crops(tablet())
    [amid] = product_of().crops(np.pad(tablet(), ((300, 300), (3000, 3000), (0, 0)), "edge"))
    assert abs(amid.contour.length - alone.contour.length) < 1
    assert np.abs(amid.pixels.astype(int) - alone.pixels).mean() < 1
