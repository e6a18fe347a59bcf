"""A taught silhouette finds the tablet amid shadows and dirt, and hides nothing."""

from functools import cache

import cv2
import numpy as np
import pytest

from pillgate.core.verdicts import Reason
from pillgate.imaging.product import Crop
from tests.imaging.litter import BLACK, BLUE, LUMP, SLIVER, WHITE, with_fragment
from tests.imaging.scenes import Dirt, Pill, grey, photograph
from tests.kit import product_from

DUST_PX = 10
SHADOW = Dirt(shadow_px=16, texture=2)
PILLS = {
    "white on black": Pill(170, 100, grey(225), (20, 18, 32)),
    "bevelled, white on pale grey": Pill(130, 130, grey(232), grey(200), bevel_px=9),
    "grey, like a shadow": Pill(170, 80, grey(105), grey(205)),
    "one half near the belt's shade": Pill(180, 66, (226, 226, 222), (205, 205, 200), cap=(40, 70, 160)),
}
WHITE_ON_BLACK, BEVELLED, GREY, PALE_HALF = PILLS.values()
all_but_bevelled = pytest.mark.parametrize(
    "pill", [WHITE_ON_BLACK, GREY, PALE_HALF], ids=["white", "grey", "pale"]
)
every_pill = pytest.mark.parametrize("pill", PILLS.values(), ids=PILLS)


@cache
def product(pill):
    rng = np.random.default_rng(0)
    return product_from([photograph(pill, rng, SHADOW) for _ in range(6)])


def found(pill, **how):
    return product(pill).crops(photograph(pill, np.random.default_rng(1), SHADOW, **how), DUST_PX)


@every_pill
def test_each_tablet_is_found_once_and_at_its_size_under_any_shadow_texture_and_powder(pill):
    rng = np.random.default_rng(2)
    for _ in range(16):
        dirt = Dirt(*rng.uniform((0, 0.1, 1.5, 0, 0, 0), (22, 0.4, 6, 2 * np.pi, 4, 50)))
        [crop] = product(pill).crops(photograph(pill, rng, dirt), DUST_PX)
        assert isinstance(crop, Crop), dirt
        assert crop.contour.length == pytest.approx(pill.length, rel=0.02), dirt
        assert crop.contour.width == pytest.approx(pill.width, rel=0.04), dirt


@pytest.mark.parametrize("pill", [WHITE_ON_BLACK, GREY], ids=["dark belt", "light belt"])
def test_a_crop_shows_next_to_nothing_of_shadow_and_powder(pill):
    def crop(dirt):
        picture = photograph(pill, np.random.default_rng(3), dirt, angle=0.3)
        return product(pill).crops(picture, DUST_PX)[0].pixels

    clean, dirty = crop(Dirt()), crop(Dirt(shadow_px=16, depth=0.4, powder_per_cm2=30))
    assert (cv2.absdiff(clean, dirty).max(axis=2) > 60).mean() < 0.001


@all_but_bevelled
@pytest.mark.parametrize("share", [0.5, 0.85])
def test_a_broken_tablet_is_not_mended(pill, share):
    for end in -1, 1:
        reasons = found(pill, keep=lambda along, _, end=end: end * along < (share - 0.5) * pill.length)
        assert reasons and not any(isinstance(one, Crop) for one in reasons)


@pytest.mark.parametrize("end", [-1, 1])
def test_a_break_that_has_the_shades_of_a_bevel_is_rejected_or_shows_in_the_crop(end):
    [broken] = found(BEVELLED, keep=lambda along, _: end * along < 0.35 * BEVELLED.length)
    [whole] = found(BEVELLED)
    if isinstance(broken, Crop):
        face, rest = (np.count_nonzero(crop.pixels[..., 0] > 220) for crop in (whole, broken))
        assert rest < 0.95 * face
    else:
        assert broken is Reason.TOO_SMALL


@pytest.mark.parametrize("pill", [WHITE_ON_BLACK, GREY], ids=["dark belt", "light belt"])
@pytest.mark.parametrize("radius", [9, 24])
def test_the_contour_follows_a_chip(pill, radius):
    def keep(along, across):
        return np.hypot(along, across + pill.width / 2) > radius

    pictures = (photograph(pill, np.random.default_rng(1), SHADOW, one, angle=0) for one in (None, keep))
    whole, chipped = (product(pill).contours(picture)[0].area for picture in pictures)
    assert whole - chipped == pytest.approx(np.pi * radius**2 / 2, rel=0.3)


@all_but_bevelled
def test_a_tablet_that_touches_another_gets_no_crop(pill):
    one = photograph(pill, np.random.default_rng(1), angle=0)
    [contour] = product(pill).contours(one)
    top, bottom = np.rint(contour.centre[1] + np.array([-1, 1]) * (pill.width / 2 - 1)).astype(int)
    reasons = product(pill).crops(np.vstack([one[:bottom], one[top:]]), DUST_PX)
    assert all(one in (Reason.TOUCHING, Reason.TOO_LARGE) for one in reasons)


@pytest.mark.parametrize(
    ("colour", "size_mm", "gap_mm"),
    [(BLUE, LUMP, 0.2), (WHITE, LUMP, 0.2), (BLACK, SLIVER, 0), (BLUE, (6, 5), -0.2)],
    ids=["blue", "white", "black sliver", "stranger"],
)
def test_what_lies_in_the_shadow_is_not_shadow(colour, size_mm, gap_mm):
    picture = np.pad(
        photograph(GREY, np.random.default_rng(1), SHADOW, angle=0), [(40, 40)] * 2 + [(0, 0)], "edge"
    )
    [contour] = product(GREY).contours(picture)
    side = np.argmin(np.hypot(*(contour.points - contour.centre - (10, 40)).T)) / len(contour.points)
    littered = with_fragment(picture, size_mm, colour, gap_mm, side, contour)
    assert not any(isinstance(one, Crop) for one in product(GREY).crops(littered, DUST_PX))


def test_a_crumb_against_the_rim_stays_in_the_crop_and_a_grain_of_powder_does_not():
    picture = photograph(WHITE_ON_BLACK, np.random.default_rng(1), angle=0)
    [clean] = product(WHITE_ON_BLACK).crops(picture, DUST_PX)

    def shown_px(colour):
        littered = with_fragment(picture, (0.28, 0.28), colour, 0, 0.3, clean.contour)
        [crop] = product(WHITE_ON_BLACK).crops(littered, DUST_PX)
        return np.count_nonzero(cv2.absdiff(crop.pixels, clean.pixels).max(axis=2) > 60)

    assert shown_px((200, 30, 30)) > 25 > 10 > shown_px(WHITE)


def test_a_bright_grain_does_not_make_powder_of_the_dull_fragment_under_it():
    picture = photograph(WHITE_ON_BLACK, np.random.default_rng(1), angle=0)
    [contour] = product(WHITE_ON_BLACK).contours(picture)
    for side in np.arange(10) / 10:
        littered = with_fragment(picture, (0.6, 0.6), grey(70), 0.6, side, contour)
        littered = with_fragment(littered, (0.2, 0.2), WHITE, 0.8, side, contour)
        assert product(WHITE_ON_BLACK).crops(littered, DUST_PX) == [Reason.TOUCHING], side
