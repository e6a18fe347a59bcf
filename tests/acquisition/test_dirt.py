"""A real belt gives no objects, and hides none."""

from functools import cache

import cv2
import numpy as np
import pytest

from pillgate.acquisition.blobs import Box
from pillgate.imaging.pixels import PixelFormat, mosaic, plain, to_bytes
from tests.acquisition.dirt import DARK, FORMAT, MM, PALE, dirty_belt, scanned, with_stranger
from tests.acquisition.scenery import BELT, LENGTH, WIDTH, Film

BELTS = {
    "clean": (DARK, 13, {}),
    "scratched": (DARK, 13, {"scratches": 12}),
    "dusty": (DARK, 25, {"texture": 4, "grains": 10, "film": 4}),
    "thick with powder": (DARK, 13, {"grains": 50}),
    "pale and rough": (PALE, 35, {"texture": 7, "grains": 50, "film": 4}),
}
ANY_BELT = pytest.mark.parametrize("name", BELTS)
PLACE = 380, 1400


@cache
def belt_of(name):
    colour, _, dirt = BELTS[name]
    return dirty_belt(colour, **dirt)


def scan(name, belt):
    return scanned(belt, *BELTS[name][:2])


def covers(blobs, reach_px):
    x, y = PLACE
    return any(
        blob.box.overlaps(Box(y - reach_px, y + reach_px, x - reach_px, x + reach_px)) for blob in blobs
    )


@ANY_BELT
def test_texture_scratches_powder_and_film_are_no_objects(name):
    blobs, strip = scan(name, belt_of(name))
    assert not blobs
    if name == "thick with powder":
        assert strip.marker.state.grains_per_cm2 == pytest.approx(50, rel=0.3)


@ANY_BELT
@pytest.mark.parametrize("levels", [(6, 6, 6), (-6, -6, -6), (0, 0, 6)], ids=["paler", "darker", "tinted"])
def test_a_stranger_of_8_mm_and_6_levels_is_an_object(name, levels):
    [blob], _ = scan(name, with_stranger(belt_of(name), levels, PLACE))
    assert covers([blob], 1)
    assert blob.box.sides == pytest.approx((9 * MM,) * 2, abs=2.5 * MM)


@ANY_BELT
def test_a_clear_softgel_is_an_object_down_to_the_contrast_that_the_line_states(name):
    faintest = scan(name, belt_of(name))[1].marker.state.faintest_edge
    assert faintest < 10 or "texture" in BELTS[name][2]
    for levels in max(10, faintest), -max(10, faintest):
        blobs, _ = scan(name, with_stranger(belt_of(name), (levels,) * 3, PLACE, (8, 14), edge_mm=0.3))
        assert covers(blobs, round(4 * MM))


@ANY_BELT
@pytest.mark.parametrize("size_px", [(10, 10), (4, 150)], ids=["speck", "fibre"])
def test_a_speck_or_a_fibre_is_an_object_wherever_it_falls_on_the_grid(name, size_px):
    belt, (rows, columns) = belt_of(name).copy(), size_px
    tops = [600 + 301 * step for step in range(4)]
    for top in tops:
        belt[top : top + rows, top // 4 : top // 4 + columns] += 70 if BELTS[name][0] == DARK else -70
    blobs, _ = scan(name, belt)
    assert [blob.box.top for blob in blobs] == pytest.approx([top - 4 for top in tops], abs=14)


@pytest.mark.parametrize("name", ["clean", "dusty"])
@pytest.mark.parametrize(
    ("levels", "length_mm", "width_mm"),
    [((-34, -44, -58), 12, 0.12), ((0, 0, 48), 8, 0.2), ((45, 45, 45), 10, 0.35), ((120, 120, 120), 2, 0.3)],
    ids=["black hair", "blue fibre", "dull wire", "sliver of foil"],
)
def test_a_straight_thing_is_no_scratch_unless_it_is_fine_faint_and_grey(name, levels, length_mm, width_mm):
    belt = belt_of(name)
    for turn in 10, 55, 80:
        corners = cv2.boxPoints((PLACE, (length_mm * MM, width_mm * MM - 1), turn))
        cover = cv2.fillConvexPoly(np.zeros(belt.shape, np.uint8), np.int32(16 * corners), 1, shift=4)
        thing = cv2.GaussianBlur(np.float32(levels) * cover[..., None], (0, 0), 0.6)
        assert covers(scan(name, belt + mosaic(thing, FORMAT))[0], round(length_mm * MM / 2))


@pytest.mark.parametrize("name", ["clean", "dusty"])
def test_a_heap_of_grains_that_do_not_touch_is_an_object(name):
    belt, (x, y) = belt_of(name).copy(), PLACE
    for down in range(0, 54, 9):
        for across in range(0, 54, 9):
            belt[y + down : y + down + 3, x + across : x + across + 3] = 235
    assert covers(scan(name, belt)[0], round(3 * MM))


def test_a_stream_of_faint_strangers_is_never_taken_for_the_belt():
    belt = dirty_belt(size=(1024, 512))
    fed = belt
    for x, y in [(x, y) for x in (130, 380) for y in (128, 384, 640, 896)]:
        fed = with_stranger(fed, (6, 6, 6), (x, y))
    blobs, _ = scanned(np.vstack([belt, *[fed] * 8, belt]), min_contrast=13)
    assert sum(min(blob.box.sides) > 6 * MM for blob in blobs) == 64


def test_the_belts_model_follows_a_film_and_a_streak_but_a_tablet_keeps_its_levels():
    def with_tablet(belt):
        return cv2.circle(belt, (300, len(belt) - 400), 100, 180, -1)

    clean = np.tile(dirty_belt(size=(1024, 768)), (8, 1))
    filmed = clean + np.linspace(0, 9, len(clean), dtype=np.float32)[:, None]
    filmed[:, 500:600] += 7
    [before], (*streaks, after) = (scanned(with_tablet(belt), min_contrast=13)[0] for belt in (clean, filmed))
    assert all(blob.box.bottom < 3000 and blob.box.left > 400 for blob in streaks)
    assert after.patch[0, 0].astype(int) - before.patch[0, 0] == pytest.approx([8] * 3, abs=2)
    assert after.patch[100:130, 100:130].mean() == before.patch[100:130, 100:130].mean() == 180


@pytest.mark.parametrize("pixel_format", [PixelFormat.MONO8, PixelFormat.RGB8])
@pytest.mark.parametrize(
    ("mode", "rows", "step"), [({}, 128, 128), ({"thin_window": True}, 128, 60), ({"scan": "area"}, 512, 120)]
)
def test_every_way_of_scanning_finds_faint_and_clear_objects_among_powder(mode, rows, step, pixel_format):
    picture = plain(BELT, LENGTH, WIDTH)
    cv2.circle(picture, (90, 300), 40, np.add(BELT, 6).tolist(), -1)
    cv2.ellipse(picture, ((150, 750), (80, 130), 20), np.add(BELT, 10).tolist(), 2)
    for x, y in np.random.default_rng(0).integers(0, (WIDTH, LENGTH), (280, 2)):
        picture[y : y + 2, x : x + 2] = 240
    found = Film(to_bytes(picture), rows, pixel_format).run(step, **mode)
    disc, *softgel = ((blob.box.left + blob.box.right) / 2 for blob, _ in found)
    assert disc == pytest.approx(90, abs=16)
    assert softgel in (pytest.approx([150] * pieces, abs=16) for pieces in (1, 2))
