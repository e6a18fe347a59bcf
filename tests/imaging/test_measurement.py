"""Size and colour as measurements, and the limits on them."""

import math
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from pillgate.core.errors import BadInput
from pillgate.core.verdicts import Reason
from pillgate.imaging.colour import ColourSample, lab
from pillgate.imaging.measurement import Gauge, MeasurementLimits, learn_limits, size_limits
from pillgate.imaging.pixels import to_bytes
from pillgate.imaging.product import Product
from pillgate.rig.drawn import Design
from tests.kit import OVAL, product_of, tablet, turned

MM_PER_PX = 0.06
CAPSULE = Design(310, 112, (200, 110, 70), (205, 205, 200), imprint="PG", cap_colour=(40, 70, 160))


@cache
def product(design):
    plain = product_of(design)
    ends = tuple(np.subtract(design.colour, design.cap_colour).tolist()) if design.cap_colour else None
    return Product(plain.geometry.model_copy(update={"end_contrast": ends}), plain.template)


@cache
def pictures(design):
    return [turned(tablet(design, seed=seed), 47 * seed) for seed in range(8)]


def crop_of(design, picture):
    """Whatever the outline's own ranges would say."""
    return product(design).crop(picture, product(design).contours(picture)[0])


def samples_of(design, shown):
    return [ColourSample.of(crop_of(design, picture), product(design).geometry) for picture in shown]


@cache
def samples(design):
    return samples_of(design, pictures(design)) * 5


@cache
def limits(design):
    return learn_limits(samples(design), product(design).geometry, MM_PER_PX)


def measured(design, picture, by=None):
    return Gauge(product(design), by or limits(design), MM_PER_PX).measure(crop_of(design, picture))


def recoated(design, picture, change, where=True):
    """The tablet alone is changed."""
    rim = np.rint(product(design).contours(picture)[0].points).astype(np.int32)
    inside = cv2.fillPoly(np.zeros(picture.shape[:2], np.uint8), [rim], 1).astype(bool) & where
    return np.where(inside[..., None], to_bytes(change(picture.astype(np.float32))), picture)


def hue(a, b):
    def change(levels):
        moved = cv2.cvtColor(levels / 255, cv2.COLOR_RGB2Lab) + np.float32([0, a, b])
        return 255 * cv2.cvtColor(moved, cv2.COLOR_Lab2RGB)

    return change


def test_lab_agrees_with_opencv():
    colours = np.random.default_rng(0).uniform(0, 255, (1, 200, 3)).astype(np.float32)
    theirs = cv2.cvtColor(colours / 255, cv2.COLOR_RGB2Lab)[0]
    assert np.abs([lab(*colour) for colour in colours[0].tolist()] - theirs).max() < 0.5


@pytest.mark.parametrize("design", [OVAL, CAPSULE], ids=["oval", "capsule"])
def test_a_good_tablet_has_its_drawn_size_and_the_taught_colour_at_any_angle(design):
    for degrees in (10, 100, 215):
        one = measured(design, turned(tablet(design, seed=1), degrees))
        assert one.length_mm == pytest.approx(design.length_px * MM_PER_PX, rel=0.015)
        assert one.width_mm == pytest.approx(design.width_px * MM_PER_PX, rel=0.02)
        assert one.colour_delta_e < 1.5 and abs(one.shade_percent) < 4 and one.fault is None


@pytest.mark.parametrize("design", [OVAL, CAPSULE], ids=["oval", "capsule"])
@pytest.mark.parametrize(("delta_e", "fault"), [(2, None), (8, Reason.WRONG_COLOUR)])
def test_a_change_of_hue_is_measured_in_delta_e_and_not_taken_for_a_shade(design, delta_e, fault):
    for angle in (0.3, 2.4, 4.5):
        change = hue(delta_e * math.cos(angle), delta_e * math.sin(angle))
        one = measured(design, recoated(design, tablet(design), change))
        assert (one.fault, one.colour_delta_e) == (fault, pytest.approx(delta_e, abs=1.2))


@pytest.mark.parametrize("side", [-1, 1])
def test_each_half_of_a_capsule_has_its_own_colour(side):
    picture = tablet(CAPSULE)
    half = side * (np.arange(picture.shape[1]) - picture.shape[1] / 2) > 0
    one = measured(CAPSULE, turned(recoated(CAPSULE, picture, hue(0, -8), half), 140))
    assert (one.fault, one.colour_delta_e) == (Reason.WRONG_COLOUR, pytest.approx(8, abs=1.5))


@pytest.mark.parametrize("design", [OVAL, CAPSULE], ids=["oval", "capsule"])
def test_a_darker_tablet_is_told_from_a_dimmer_lamp_and_a_dusty_belt(design):
    picture = tablet(design)
    darker = recoated(design, picture, lambda levels: 0.84 * levels)
    dusty = recoated(design, to_bytes(picture + 8.0), lambda levels: levels - 8)
    assert measured(design, darker).fault is Reason.WRONG_SHADE
    for fair in (dusty, to_bytes(0.91 * picture), to_bytes(1.09 * picture)):
        one = measured(design, fair)
        assert abs(one.shade_percent) < 3 and one.colour_delta_e < 2


def test_the_lamps_colour_is_read_from_the_belt():
    cast = np.array([1.09, 1, 0.92])
    assert measured(CAPSULE, to_bytes(tablet(CAPSULE) * cast)).colour_delta_e < 1.5
    stained = recoated(CAPSULE, tablet(CAPSULE), lambda levels: levels * cast)
    assert measured(CAPSULE, stained).fault is Reason.WRONG_COLOUR


def test_no_change_of_the_belt_excuses_more_than_the_lamp_may_drift():
    assert measured(CAPSULE, to_bytes(0.7 * tablet(CAPSULE))).fault is Reason.WRONG_SHADE


def test_a_grey_camera_measures_lightness():
    def grey(picture):
        return np.dstack([picture[..., 1]] * 3)

    by = learn_limits(samples_of(OVAL, map(grey, pictures(OVAL))) * 5, product(OVAL).geometry, MM_PER_PX)
    [(level, _, _)] = by.standard.faces[0].colours
    one = measured(OVAL, recoated(OVAL, grey(tablet()), lambda levels: 0.8 * levels), by)
    assert one.fault is Reason.WRONG_SHADE
    assert one.colour_delta_e == pytest.approx(lab(*[level] * 3)[0] - lab(*[0.8 * level] * 3)[0], abs=2)


def test_two_faces_keep_a_colour_each_but_a_few_strangers_widen_nothing():
    back = [recoated(OVAL, picture, hue(20, -10)) for picture in pictures(OVAL)]
    between = recoated(OVAL, tablet(), hue(10, -5))
    for count, fault in ((8, None), (3, Reason.WRONG_COLOUR)):
        by = learn_limits(samples(OVAL) + samples_of(OVAL, back[:count]), product(OVAL).geometry, MM_PER_PX)
        faults = [measured(OVAL, picture, by).fault for picture in (tablet(), back[-1], between)]
        assert faults == [None, fault, Reason.WRONG_COLOUR]


def test_a_product_that_varies_gets_wider_limits():
    lots = [recoated(OVAL, tablet(), hue(a, 0)) for a in np.linspace(-7, 7, 10)]
    by = learn_limits(samples_of(OVAL, lots) * 3, product(OVAL).geometry, MM_PER_PX)
    assert {measured(OVAL, picture, by).fault for picture in lots[::3]} == {None}
    assert measured(OVAL, recoated(OVAL, tablet(), hue(0, 25)), by).fault is Reason.WRONG_COLOUR


def test_edited_limits_take_effect_and_survive_being_saved():
    taught = limits(OVAL)
    bounds = taught.length.typical - 0.2, taught.length.typical + 0.2
    edited = taught.edited(product(OVAL).geometry, MM_PER_PX, length=bounds, colour_delta_e=2)
    edited = MeasurementLimits.model_validate_json(edited.model_dump_json())
    shown = (
        turned(tablet(), 0, 0.97),
        turned(tablet(), 0, 1.03),
        recoated(OVAL, tablet(), hue(3, 1)),
        tablet(),
    )
    assert [measured(OVAL, picture).fault for picture in shown] == [None] * 4
    assert [measured(OVAL, picture, edited).fault for picture in shown] == [
        Reason.TOO_SMALL,
        Reason.TOO_LARGE,
        Reason.WRONG_COLOUR,
        None,
    ]


@pytest.mark.parametrize(
    "edit",
    [
        {"length": (10, 18.5)},
        {"length": (18.5, 17.5)},
        {"width": (math.nan, 10.5)},
        {"shade_percent": (-60, 5)},
        {"colour_delta_e": 0},
        {"colour_delta_e": math.nan},
    ],
)
def test_a_limit_that_could_not_take_effect_is_refused(edit):
    with pytest.raises(BadInput, match="limit"):
        limits(OVAL).edited(product(OVAL).geometry, MM_PER_PX, **edit)


def test_a_figure_that_is_no_number_never_passes():
    taught = limits(OVAL)
    good = [taught.length.typical, taught.width.typical, 0, 0]
    assert taught.fault(*good) is None
    assert all(taught.fault(*good[:at], math.nan, *good[at + 1 :]) for at in range(4))


def test_an_old_recipe_is_measured_but_gains_no_fault():
    crop = crop_of(OVAL, recoated(OVAL, tablet(), hue(20, 0)))
    one = Gauge(product(OVAL), None, None).measure(crop)
    assert one.length_px == pytest.approx(OVAL.length_px, rel=0.015)
    assert (one.length_mm, one.colour_delta_e, one.fault) == (None, None, None)
    with pytest.raises(BadInput, match="Teach it again"):
        size_limits(product(OVAL).geometry, None).edited(product(OVAL).geometry, None, colour_delta_e=3)


def test_what_the_outline_rejects_is_measured_if_it_is_one_object():
    gauge, small = Gauge(product(OVAL), limits(OVAL), MM_PER_PX), tablet(replace(OVAL, length_px=240))
    one = gauge.measure_rejected(small, Reason.TOO_SMALL)
    assert (one.length_mm, one.colour_delta_e) == (pytest.approx(14.4, rel=0.02), None)
    assert gauge.measure_rejected(small, Reason.TOUCHING) is None
