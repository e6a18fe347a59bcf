"""Tablets that lie close together, touch or overlap."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from pillgate.acquisition.blobs import LONGEST_OBJECT_PX, isolate
from pillgate.acquisition.camera import Frame
from pillgate.acquisition.finding.cells import BeltModel
from pillgate.acquisition.finding.clumps import distances_to_cores
from pillgate.acquisition.scene import TabletSize
from pillgate.core.position import Odometer
from pillgate.core.time import Moment
from pillgate.core.verdicts import Reason
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.pixels import mosaic, plain, to_bytes
from pillgate.imaging.product import Crop
from pillgate.imaging.segmentation import find_contours
from tests.acquisition.dirt import FORMAT, PALE, scanned
from tests.acquisition.scenery import BELT, LEAD_IN, LENGTH, WIDTH, Film, scene_on
from tests.kit import ROUND, product_of, tablet

SIDE = 150
ON_DARK = replace(ROUND, length_px=SIDE, width_px=SIDE, colour=(215, 180, 150), belt=BELT)
ON_PALE = replace(ON_DARK, colour=ROUND.colour, belt=PALE)
SHADOW_PX, DUST_PX = 16, 10


@cache
def cut_out(design):
    picture = tablet(design)
    contour = find_contours(picture)[0]
    cover = cv2.fillPoly(np.zeros(picture.shape[:2], np.uint8), [contour.points.astype(np.int32)], 1)
    left, top, width, height = cv2.boundingRect(cover)
    place = np.s_[top : top + height, left : left + width]
    return picture[place], cover[place]


def chain(design, count, gap_px, rows=LENGTH, shadow=0.3):
    """The belt's picture, and each tablet's first row. Shadows fall along the belt."""
    pixels, cover = cut_out(design)
    tops = [100 + number * (len(cover) + gap_px) for number in range(count)]
    shade = np.zeros((rows, WIDTH), np.float32)
    for top in [top + down for top in tops for down in (0, SHADOW_PX // 2, SHADOW_PX - 1)]:
        shade[top : top + len(cover), 50 : 50 + cover.shape[1]][cover > 0] = shadow
    picture = to_bytes(plain(design.belt, rows, WIDTH) * (1 - cv2.GaussianBlur(shade, (0, 0), 2))[..., None])
    for top in tops:
        cv2.copyTo(pixels, cover, picture[top : top + len(cover), 50 : 50 + cover.shape[1]])
    return picture, tops


def judged(picture, design):
    product = product_of(design)
    blobs, _ = scanned(mosaic(picture, FORMAT), design.belt, 14, tablet=TabletSize.of(product.geometry))
    return blobs, [isolate(blob, product, SHADOW_PX, DUST_PX) for blob in blobs]


@pytest.mark.parametrize("design", [ON_DARK, ON_PALE], ids=["dark belt", "pale belt"])
@pytest.mark.parametrize("gap_px", [1, 8, 17, 25, 50])
def test_close_and_touching_tablets_are_each_judged_once_in_a_box_that_holds_them(design, gap_px):
    picture, tops = chain(design, 4, gap_px, rows=1024)
    blobs, crops = judged(picture, design)
    assert [isinstance(crop, Crop) for crop in crops] == [True] * 4
    assert [crop.contour.length for crop in crops] == pytest.approx([SIDE] * 4, rel=0.03)
    for blob, top in zip(blobs, tops, strict=True):
        assert top - 16 <= blob.box.top <= top + 1
        assert top + SIDE - 1 <= blob.box.bottom <= top + SIDE + SHADOW_PX + 12


@pytest.mark.parametrize("gap_px", [-8, -20, -70])
def test_overlapping_tablets_are_never_judged(gap_px):
    _, crops = judged(chain(ON_DARK, 2, gap_px, rows=640)[0], ON_DARK)
    assert crops
    assert set(crops) <= {Reason.TOUCHING, Reason.TOO_LARGE}


@pytest.mark.parametrize("colour", [ON_DARK.colour, (60, 90, 200)], ids=["own colour", "blue"])
@pytest.mark.parametrize(("gap_px", "aside_px"), [(0, 30), (0, 42), (10, 0)])
def test_a_fragment_wedged_between_two_is_in_a_reject(colour, gap_px, aside_px):
    picture, tops = chain(ON_DARK, 2, gap_px, rows=640, shadow=0)
    cv2.circle(picture, (50 + SIDE // 2 + aside_px, tops[1] - gap_px // 2), 6, colour, -1)
    blobs, crops = judged(picture, ON_DARK)
    rejects = [blob.box for blob, crop in zip(blobs, crops, strict=True) if crop is Reason.TOUCHING]
    assert any(box.top < tops[1] - gap_px // 2 < box.bottom for box in rejects)


@pytest.mark.parametrize(
    ("design", "colour"), [(ON_DARK, (4, 4, 4)), (ON_PALE, (120, 120, 120))], ids=["black", "grey"]
)
@pytest.mark.parametrize("shadow", [0, 0.3])
@pytest.mark.parametrize(("gap_px", "aside_px"), [(0, 36), (0, 48), (14, 0)])
def test_a_dark_fragment_between_two_is_not_painted_out_as_a_shadow(design, colour, shadow, gap_px, aside_px):
    picture, tops = chain(design, 2, gap_px, rows=640, shadow=shadow)
    cv2.circle(picture, (50 + SIDE // 2 + aside_px, tops[1] - gap_px // 2), 7, colour, -1)
    assert Reason.TOUCHING in judged(picture, design)[1]


def test_a_chain_longer_than_any_object_is_given_tablet_by_tablet():
    picture, tops = chain(ON_DARK, 16, 1, rows=LONGEST_OBJECT_PX + 768)
    blobs, crops = judged(picture, ON_DARK)
    assert [blob.box.top for blob in blobs] == pytest.approx(tops, abs=10)
    assert all(isinstance(crop, Crop) for crop in crops)


@pytest.mark.parametrize("belt_runs", ["up", "down"])
@pytest.mark.parametrize(
    ("mode", "rows", "step"),
    [({"thin_window": True}, 128, 60), ({"scan": "area"}, 512, 50), ({"scan": "area"}, 640, 150)],
)
def test_overlapping_frames_give_each_tablet_of_a_chain_once(mode, rows, step, belt_runs):
    product = product_of(ON_DARK)
    film = Film(chain(ON_DARK, 6, 1)[0], rows, belt_runs=belt_runs, tablet=TabletSize.of(product.geometry))
    crops = [isolate(blob, product, SHADOW_PX, DUST_PX) for blob, _ in film.run(step, linger=4, **mode)]
    assert [isinstance(crop, Crop) or crop for crop in crops] == [True] * 6


def test_a_triggered_frame_splits_two_tablets_in_one_pocket():
    film = Film(chain(ON_DARK, 2, 0)[0], 512, tablet=TabletSize.of(product_of(ON_DARK).geometry))
    advance, _ = film.processor(Odometer(), scan="triggered").see(
        Frame(film.pixels(LEAD_IN), 0, None, Moment(0, 0))
    )
    assert [blob.is_apart for blob in advance.blobs] == [True, True]


def test_a_clear_softgel_squeezed_between_two_tablets_is_an_object():
    picture, tops = chain(ON_DARK, 2, 150, rows=768)
    softgel = cv2.circle(np.zeros_like(picture), (50 + SIDE // 2, tops[1] - 75), 66, (10, 10, 10), 4)
    blobs, crops = judged(picture + softgel, ON_DARK)
    rejects = [blob.box for blob, crop in zip(blobs, crops, strict=True) if not isinstance(crop, Crop)]
    assert any(box.top < tops[1] - 75 < box.bottom for box in rejects)


def test_a_faint_stranger_against_a_tablet_rejects_it():
    picture, [top] = chain(ON_DARK, 1, 0, rows=640)
    picture = np.roll(picture, 128, axis=0)
    stranger = cv2.circle(np.zeros_like(picture), (50 + SIDE // 2, top + 128 - 66), 66, (6, 6, 6), -1)
    assert judged(picture + stranger, ON_DARK)[1][-1] is Reason.TOUCHING


def test_a_bulge_in_a_neck_is_no_third_tablet():
    own = np.zeros((30, 80), np.uint8)
    for x, radius in (16, 12), (40, 7), (64, 12):
        cv2.circle(own, (x, 15), radius, 1, -1)
    own[12:19, 16:64] = 1
    assert len(distances_to_cores(own, np.zeros_like(own), width=24, shadow_length=4)) == 2


@pytest.mark.parametrize("lamp", [0.8, 1, 1.2])
def test_the_black_half_of_a_capsule_is_no_shadow_on_a_pale_belt(lamp):
    """Splitting leaves shadows out, so it would cut the capsule in two."""
    light = np.where(np.arange(WIDTH) < 64, lamp, 1)
    belt = mosaic(plain(PALE, 8, WIDTH), FORMAT) * light
    model = BeltModel(scene_on(FlatField(belt[:2], FORMAT), 25))
    model.differences(to_bytes(belt))
    for share, is_shadow in (0.1, False), (0.6, True):
        assert (model.is_shadow(model.differences(to_bytes(share * belt))) == is_shadow).all()


@pytest.mark.parametrize("is_turned", [False, True])
def test_a_map_is_blamed_on_the_cut_only_if_all_that_stands_out_is_beside_it(is_turned):
    product = product_of(ON_DARK)
    blob = judged(chain(ON_DARK, 2, 0, rows=640)[0], ON_DARK)[0][0].upright(
        is_turned=is_turned, is_mirrored=False
    )
    alone = judged(chain(ON_DARK, 1, 0, rows=640)[0], ON_DARK)[0][0]
    crop = isolate(blob, product, SHADOW_PX, DUST_PX)

    def hot_at(*downs_px):
        anomaly_map = np.full(np.floor_divide(crop.pixels.shape[:2], 8), 0.5, np.float32)
        for down_px in downs_px:
            x, y = crop.cut.from_picture @ (*np.add(crop.contour.centre, (0, down_px)), 1)
            anomaly_map[int(y) // 8, int(x) // 8] = 3
        return anomaly_map

    cut_px = (2 - SIDE / 2) if is_turned else (SIDE / 2 - 2)
    assert blob.stands_out_only_at_contacts(hot_at(cut_px), crop.cut)
    assert not blob.stands_out_only_at_contacts(hot_at(-cut_px), crop.cut)
    assert not blob.stands_out_only_at_contacts(hot_at(cut_px, 0), crop.cut)
    assert not alone.stands_out_only_at_contacts(hot_at(cut_px), crop.cut)
