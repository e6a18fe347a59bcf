"""Belts covered in dust, powder or fragments."""

import cv2
import numpy as np
import pytest

from pillgate.acquisition.blobs import LONGEST_OBJECT_PX, MOST_SCRAPS, Travel
from pillgate.acquisition.camera import Frame
from pillgate.acquisition.scan.area import MOST_TRACKS, Area
from pillgate.acquisition.scan.line import Strip
from pillgate.core.position import Odometer
from pillgate.core.time import Moment
from pillgate.core.verdicts import Reason
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.pixels import PixelFormat, plain
from tests.acquisition.scenery import BELT, DISC, LEAD_IN, LENGTH, TABLET_PX, WIDTH, Film, scene_on

LITTERED_ROWS = 400
FLAT = FlatField(np.full((2, WIDTH), 30), PixelFormat.MONO8)


def squares(side, pitch):
    rows, columns = np.ogrid[:LITTERED_ROWS, : WIDTH - 40]
    return (rows % pitch < side) & (columns % pitch < side)


LITTER = {
    "specks": squares(8, 24),
    "fragments": squares(16, 36),
    "powder": np.random.default_rng(0).random((LITTERED_ROWS, WIDTH - 40)) < 0.3,
}


def littered(kind):
    """Litter, then clean belt with one tablet."""
    picture = plain(BELT, LENGTH, WIDTH)
    picture[20 : 20 + LITTERED_ROWS, 20:-20][LITTER[kind]] = 200
    return cv2.circle(picture, (128, LENGTH - 60), TABLET_PX // 2, (200, 200, 200), -1)


@pytest.mark.parametrize("kind", LITTER)
@pytest.mark.parametrize(
    ("mode", "rows", "step"), [({}, 128, 128), ({"thin_window": True}, 128, 60), ({"scan": "area"}, 512, 120)]
)
def test_litter_costs_few_pictures_and_the_clean_belt_after_it_gives_tablets(mode, rows, step, kind):
    found = Film(littered(kind), rows, tablet=DISC).run(step, **mode)
    *litter, tablet = (blob for blob, _ in found if blob.patch is not None)
    assert tablet.box.sides == pytest.approx((TABLET_PX + 8,) * 2, abs=8)
    assert len(litter) <= 1.25 * MOST_SCRAPS
    assert all(blob.box.is_scrap(TABLET_PX) for blob in litter)


@pytest.mark.parametrize("kind", LITTER)
def test_a_littered_part_gives_no_picture_and_the_next_part_gives_its_tablet(kind):
    film = Film(littered(kind), 512, tablet=DISC)
    processor = film.processor(Odometer(), scan="triggered")
    litter, clean = (
        processor.see(Frame(film.pixels(LEAD_IN + top), 0, None, Moment(0, 0))) for top in (0, 640)
    )
    assert litter is None or [blob.fault for blob in litter[0].blobs] == [Reason.TOUCHING]
    assert [blob.patch is not None for blob in clean[0].blobs] == [True]


@pytest.mark.parametrize("tail_px", [20, 60, 100])
def test_the_tail_of_an_object_too_long_to_follow_is_not_whole(tail_px):
    raw = np.full((LONGEST_OBJECT_PX + 512, WIDTH), 30, np.uint8)
    raw[40 : LONGEST_OBJECT_PX + 128 + tail_px, 100:160] = 200
    strip = Strip(scene_on(FLAT, dust_px=6, tablet=DISC))
    blocks = enumerate(np.split(raw, len(raw) // 128))
    pieces = [blob for number, block in blocks for blob in strip.push(block, number).blobs]
    assert [(piece.patch, piece.fault) for piece in pieces] == [(None, Reason.CUT_OFF)] * 2


def test_glints_on_a_standing_belt_do_not_pile_up():
    area, rng = Area(scene_on(FLAT, dust_px=6, gate_px=600)), np.random.default_rng(0)
    for _ in range(150):
        frame = np.full((2048, WIDTH), 30, np.uint8)
        for column, row, radius in rng.integers((20, 20, 5), (WIDTH - 20, 1000, 20), (20, 3)).tolist():
            cv2.circle(frame, (column, row), radius, 200, -1)
        advance = area.push(frame, Travel(0, 0, 10))
        assert advance is None or len(advance.unfinished) <= MOST_TRACKS + 20
