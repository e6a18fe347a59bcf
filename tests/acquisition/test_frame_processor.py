"""Every way to look at a belt."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pillgate.acquisition.camera import Frame
from pillgate.acquisition.scan import area
from pillgate.acquisition.scan import stitched as thin_windows
from pillgate.core.errors import BadInput
from pillgate.core.position import Odometer
from pillgate.core.time import Moment
from pillgate.core.verdicts import Reason
from pillgate.imaging.pixels import PixelFormat, plain
from tests.acquisition.scenery import (
    BELT,
    GATE_PX,
    LEAD_IN,
    LENGTH,
    MM_PER_PX,
    TABLET_PX,
    WIDTH,
    Film,
    belt_with_tablets,
    is_mirrored,
)

THIN, AREA = {"thin_window": True}, {"scan": "area"}
ANY_FILM = {
    "seed": st.integers(0, 20),
    "pixel_format": st.sampled_from(PixelFormat),
    "belt_runs": st.sampled_from(["up", "down"]),
}
SHARES = st.integers(8, 100).map(lambda percent: percent / 100)
JITTERS = st.sampled_from([0, 0.08])


def heights(low, high):
    return st.integers(low // 4, high // 4).map(lambda cells: 4 * cells)


def assert_each_once_and_whole(found, film, centres, slack_px=6):
    blobs = [blob for blob, _ in found]
    assert len(blobs) == len(centres)
    assert len(film.stretches) == 1
    rows = np.array([row if film.belt_runs == "up" else LENGTH - row for _, row in centres])
    seen = np.array([(blob.box.left < WIDTH / 2 - 10, blob.box.middle_row) for blob in blobs])
    is_left = np.array([column < WIDTH / 2 for column, _ in centres])
    errors = np.concatenate(
        [np.sort(seen[seen[:, 0] == side, 1]) - np.sort(rows[is_left == side]) for side in (0, 1)]
    )
    assert np.ptp(errors) <= 2 * slack_px
    for blob in blobs:
        assert blob.patch is not None, blob.fault
        tablet = blob.patch.max(axis=2) > (125 if film.pixel_format.is_colour else 100)
        assert tablet.sum() == pytest.approx(np.pi * TABLET_PX * 54 / 4, rel=0.07)
        assert not film.pixel_format.is_colour or not is_mirrored(blob.patch)
        assert tablet[1::4, 1::4][blob.marks > 0].mean() > 0.8


@given(rows=heights(8, 2048), **ANY_FILM)
def test_a_line_sensor_finds_every_tablet_once(seed, **camera):
    picture, centres = belt_with_tablets(seed)
    film = Film(picture, **camera)
    assert_each_once_and_whole(film.run(step=film.rows), film, centres)


@settings(max_examples=30)
@given(
    rows=heights(thin_windows.LOWEST_WINDOW, thin_windows.TALLEST_WINDOW),
    share=SHARES,
    jitter=JITTERS,
    counted=st.sampled_from([0.99, 1, 1.01]),
    **ANY_FILM,
)
def test_thin_windows_find_every_tablet_once(seed, share, jitter, counted, **camera):
    picture, centres = belt_with_tablets(seed)
    film = Film(picture, **camera)
    max_step = thin_windows.USUAL_STEP * film.rows
    found = film.run(share * max_step / 1.02, max_step, counted, jitter, **THIN)
    assert_each_once_and_whole(found, film, centres, slack_px=8)


@settings(max_examples=30)
@given(
    rows=heights(200, 2048),
    share=SHARES,
    jitter=JITTERS,
    counted=st.sampled_from([0.99, 1, 1.01]),
    **ANY_FILM,
)
def test_whole_frames_give_every_tablet_once_from_its_most_central_view(
    seed, share, jitter, counted, **camera
):
    picture, centres = belt_with_tablets(seed)
    film = Film(picture, **camera)
    max_step = area.usual_step(film.rows, TABLET_PX)
    step = share * max_step / 1.02
    found = film.run(step, max_step, counted, jitter, **AREA)
    assert_each_once_and_whole(found, film, centres, slack_px=12)
    rows = np.array([LEAD_IN + (row if film.belt_runs == "up" else LENGTH - row) for _, row in centres])
    middles = np.array([offset + film.rows / 2 for _, offset in found])
    assert np.abs(np.sort(middles) - np.sort(rows)).max() <= step * (0.5 + 2 * jitter) + 6


@given(rows=heights(200, 1100), top=st.integers(0, 900), **ANY_FILM)
def test_a_triggered_frame_gives_each_tablet_in_it_once_and_no_part_of_one_as_whole(seed, top, **camera):
    picture, centres = belt_with_tablets(seed)
    film = Film(picture, **camera)
    advance, _ = film.processor(Odometer(), scan="triggered").see(
        Frame(film.pixels(LEAD_IN + top), 0, None, Moment(0, 0))
    )
    rows = np.array([row if film.belt_runs == "up" else LENGTH - row for _, row in centres])
    inside = np.minimum(rows - top, top + film.rows - rows)
    whole = [blob.patch for blob in advance.blobs if blob.patch is not None]
    assert (inside > TABLET_PX / 2 + 12).sum() <= len(whole) <= (inside > 27).sum()
    assert (inside > -20).sum() <= len(advance.blobs) <= (inside > -TABLET_PX / 2 - 4).sum()
    assert not film.pixel_format.is_colour or not any(map(is_mirrored, whole))


@pytest.mark.parametrize("step", [37.3, 51, 60.5])
def test_joined_windows_look_like_one_picture_even_when_the_counter_is_far_out(step):
    picture, _ = belt_with_tablets(0)
    for blob, _ in Film(picture, 128).run(step, max_step=64, counted=0.8, **THIN):
        rows, columns = np.nonzero(blob.patch.max(axis=2) > 100)
        tablet = blob.patch[rows.min() + 1 : rows.max(), columns.min() + 1 : columns.max()]
        moved = (
            cv2.warpAffine(picture, np.array([[1, 0, 0], [0, 1, by / 4]]), (WIDTH, LENGTH)) for by in range(4)
        )
        least = min(cv2.matchTemplate(one, tablet, cv2.TM_SQDIFF).min() for one in moved)
        assert (least / tablet.size) ** 0.5 < 4


def whole_ones(found):
    return [blob for blob, _ in found if blob.patch is not None]


def test_a_lost_window_is_a_gap_and_the_tablet_in_it_is_not_whole():
    picture, centres = belt_with_tablets(0)
    film = Film(picture, 128)
    found = film.run(60, lost=range(9, 11), **THIN)
    assert len(film.stretches) == 2
    assert len(whole_ones(found)) < len(centres)


@pytest.mark.parametrize(("lost", "stretches"), [([6], 1), ([6, 7, 8], 2)])
def test_whole_frames_lose_belt_only_when_their_neighbours_do_not_cover_it(lost, stretches):
    picture, centres = belt_with_tablets(0)
    film = Film(picture, 512)
    whole = whole_ones(film.run(100, lost=lost, **AREA))
    assert len(film.stretches) == stretches
    assert len(whole) == len(centres) if stretches == 1 else 0 < len(whole) < len(centres)


@pytest.mark.parametrize(("mode", "rows"), [(THIN, 128), (AREA, 256)])
def test_a_belt_too_fast_for_its_frames_is_never_one_stretch(mode, rows):
    film = Film(belt_with_tablets(0)[0], rows)
    film.run(0.7 * rows, **mode)
    assert len(film.stretches) > 5


def test_a_tablet_that_slides_between_two_windows_has_a_bad_seam_and_its_neighbour_has_not():
    picture = plain(BELT, LENGTH, WIDTH)
    picture[200:600:, 30:90] = (
        np.random.default_rng(0).integers(100, 250, (40, 6, 1)).repeat(10, 0).repeat(10, 1)
    )

    def slide(top, pixels):
        cv2.circle(pixels, (190, round(400 - top - 12 * (top > 300))), 40, 200, -1)

    found = Film(picture, 128, PixelFormat.MONO8).run(60, spoil=slide, **THIN)
    assert [(blob.box.left > 128, blob.patch is None) for blob, _ in found] == [(True, True), (False, False)]
    assert found[0][0].fault is Reason.BAD_SEAM


@pytest.mark.parametrize(("doubt_px", "is_whole"), [(2, True), (20, False)])
def test_a_featureless_seam_holds_only_if_the_counter_is_sure(monkeypatch, doubt_px, is_whole):
    monkeypatch.setattr("pillgate.core.position.SPEED_DOUBT", doubt_px / 50)
    picture = plain(BELT, LENGTH, WIDTH)
    picture[200:700, 30:90] = 200
    [(blob, _)] = Film(picture, 128).run(50, max_step=64, **THIN)
    assert (blob.patch is not None) == is_whole
    assert not is_whole or blob.box.bottom - blob.box.top == pytest.approx(508, abs=6)


def whole_frames_of(draw):
    found = Film(plain(BELT, LENGTH, WIDTH), 1024, PixelFormat.MONO8).run(120, spoil=draw, **AREA)
    return [(blob.box.left // 100, blob.patch is not None or blob.fault) for blob, _ in found]


def jumping(at_row):
    def draw(top, pixels):
        cv2.circle(pixels, (60 + 100 * (400 - top < at_row), round(400 - top)), 40, 200, -1)

    return draw


def test_a_tablet_that_jumps_sideways_on_its_way_in_is_rejected_once_and_blocks_both_places():
    [(blob, _)] = Film(plain(BELT, LENGTH, WIDTH), 1024, PixelFormat.MONO8).run(
        120, spoil=jumping(750), **AREA
    )
    assert (blob.patch, blob.fault) == (None, Reason.POSITION_UNSURE)
    assert blob.box.left <= 20 and blob.box.right >= 200


def test_a_tablet_that_jumps_after_its_picture_is_counted_once_and_blocks_both_places_until_the_gate():
    film = Film(plain(BELT, LENGTH, WIDTH), 1024, PixelFormat.MONO8)
    [(blob, _)] = film.run(120, spoil=jumping(300), linger=10, **AREA)
    blocking = [
        advance.rows - blob.box.bottom
        for advance in film.advances
        if any(box.overlaps(blob.box) and box.right >= 200 for box in advance.unfinished)
    ]
    assert blocking[0] < 300
    assert blocking[-1] > 512 + GATE_PX
    assert max(np.diff(blocking)) < 130
    assert not film.advances[-1].unfinished


def test_a_tablet_that_rolls_sideways_is_rejected_once():
    def roll(top, pixels):
        cv2.circle(pixels, (round(120 + top / 8), round(400 - top)), 30, 200, -1)

    assert [fault for _, fault in whole_frames_of(roll)] == [Reason.POSITION_UNSURE]


def test_a_tablet_that_slides_is_rejected_once_and_its_neighbour_is_not():
    def slide(top, pixels):
        cv2.circle(pixels, (60, round(400 - top)), 40, 200, -1)
        cv2.circle(pixels, (190, round(600 - 0.88 * top)), 40, 200, -1)

    assert whole_frames_of(slide) == [(0, True), (1, Reason.POSITION_UNSURE)]


def test_a_fragment_that_glints_once_is_not_forgotten():
    def glint(top, pixels):
        cv2.circle(pixels, (60, round(400 - top)), 10 * (-500 < top < -380), 200, -1)

    assert whole_frames_of(glint) == [(0, Reason.POSITION_UNSURE)]


@pytest.mark.parametrize("counted", [0.92, 1, 1.05])
@pytest.mark.parametrize(("mode", "rows"), [(THIN, 160), (AREA, 512)])
def test_the_counters_scale_is_measured_on_tablets_and_never_on_empty_belt(mode, rows, counted):
    empty, fed = Film(plain(BELT, LENGTH, WIDTH), rows), Film(belt_with_tablets(0)[0], rows)
    for film in (empty, fed):
        film.run(60, max_step=70, counted=counted, linger=30, **mode)
    assert not any(advance.steps for advance in empty.advances)
    measured_mm, counted_mm = np.sum([step for advance in fed.advances for step in advance.steps], axis=0)
    assert (measured_mm > 30, counted_mm / measured_mm) == (True, pytest.approx(counted, abs=0.01))


def test_an_object_longer_than_the_view_is_given_in_pieces_that_cover_it():
    picture = plain(BELT, LENGTH, WIDTH)
    picture[100:1000, 30:90] = 200
    found = Film(picture, 256).run(60, **AREA)
    covered = set().union(*(range(blob.box.top, blob.box.bottom) for blob, _ in found))
    assert not whole_ones(found)
    assert len(covered) == max(covered) - min(covered) + 1 == pytest.approx(900, abs=30)


@pytest.mark.parametrize(("mode", "rows", "step"), [(THIN, 128, 60), (AREA, 512, 60), (AREA, 2048, 600)])
def test_a_belt_that_runs_against_its_setting_gives_no_whole_tablet(mode, rows, step):
    found = Film(belt_with_tablets(0)[0], rows, belt_runs="down").run(step, **mode | {"belt_runs": "up"})
    assert found
    assert not whole_ones(found)


@pytest.mark.parametrize(("mode", "rows"), [(THIN, 256), (AREA, 512)])
def test_frames_that_overlap_count_no_tablet_twice_while_the_counter_is_silent(mode, rows):
    (picture, centres), odometer, step = belt_with_tablets(0), Odometer(), 30
    film = Film(picture, rows)
    processor, advances = film.processor(odometer, 103 * step, **mode), []
    for number in range(60):
        if not 10 <= number < 50:
            odometer.add(number / 100, step * number * MM_PER_PX)
        frame = Frame(film.pixels(LEAD_IN + step * number), number, None, Moment(number / 100, number / 100))
        if (seen := processor.see(frame)) and number > 10:
            advances.append(seen[0])
    assert processor.losses["unjoined"] > 10
    assert len({advance.stretch for advance in advances}) == 2  # so the belt between them is unseen
    assert 0 < sum(len(advance.blobs) for advance in advances) < len(centres)


def test_a_stale_frame_shows_nothing():
    film = Film(belt_with_tablets(0)[0], 128)
    frame = Frame(film.pixels(0), 0, None, Moment(1, 1))
    processor = film.processor(Odometer())
    assert processor.see(frame, stale_before=2) is None
    assert processor.see(frame, stale_before=0)
    assert processor.losses == {"stale": 1}


def test_a_window_too_tall_to_join_is_refused():
    with pytest.raises(BadInput, match="64 to 512 rows"):
        Film(None, 1024).processor(Odometer(), **THIN)
