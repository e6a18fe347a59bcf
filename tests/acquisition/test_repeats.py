"""Old pixels under a fresh number, against real noise, clipping and sources that have no noise."""

from collections import Counter
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from pillgate.acquisition.camera import Frame, Identity
from pillgate.acquisition.finding.marker import Marker
from pillgate.acquisition.repeats import FrameHistory, Novelty
from pillgate.acquisition.scene import Scene
from pillgate.acquisition.self_test import CameraSelfTest
from pillgate.core.time import Moment
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.pixels import PixelFormat, mosaic, plain

ROWS, WIDTH = 64, 1224
BELT, TABLET = (30, 34, 40), (220, 170, 120)
ELECTRONS_PER_LEVEL = 41  # a full well of 10,500, as on the IMX264


def view(belt=BELT, tablet_at=None, pixel_format=PixelFormat.BAYER_RG8):
    picture = plain(belt, ROWS, WIDTH)
    if tablet_at is not None:
        cv2.ellipse(picture, ((tablet_at, ROWS // 2), (100, 44), 0), TABLET, -1)
    return mosaic(picture, pixel_format)


def history_for(belt=BELT, pixel_format=PixelFormat.BAYER_RG8):
    flat = FlatField(view(belt, None, pixel_format)[:2], pixel_format)
    return FrameHistory(Marker(Scene(Identity("1", WIDTH, ROWS, pixel_format), flat, 25, 6)).shows_object)


def exposures(light, count, seed=0):
    """With shot noise alone, the least that any sensor has."""
    rng, spread = np.random.default_rng(seed), np.sqrt(light / ELECTRONS_PER_LEVEL)
    for _ in range(count):
        yield (
            np.rint(light + spread * rng.standard_normal(light.shape, np.float32))
            .clip(0, 255)
            .astype(np.uint8)
        )


@pytest.mark.parametrize("pixel_format", PixelFormat)
@pytest.mark.parametrize("tablet_at", [None, 300])
def test_the_first_repeat_is_known(pixel_format, tablet_at):
    history = history_for(BELT, pixel_format)
    first, second = exposures(view(BELT, tablet_at, pixel_format), 2)
    assert [history.note(frame) for frame in (first, second, second)] == [
        *[Novelty.NEW] * 2,
        Novelty.REPEATED,
    ]


def test_a_ring_of_the_most_buffers_is_known_from_its_first_frame():
    history, ring = history_for(), list(exposures(view()[:8], 1024))
    assert {history.note(frame) for frame in ring} == {Novelty.NEW}
    assert {history.note(frame) for frame in ring} == {Novelty.REPEATED}


@pytest.mark.parametrize(
    "stale",
    [np.s_[ROWS // 2 :], np.s_[17:18], np.s_[:, 400:750]],
    ids=["the second half", "one row", "one lane"],
)
def test_a_frame_with_a_part_left_over_from_an_earlier_one_is_a_repeat(stale):
    history = history_for()
    *earlier, frame = exposures(view(), 33)
    for one in earlier:
        history.note(one)
    frame[stale] = earlier[0][stale]
    assert history.note(frame) is Novelty.REPEATED


def textured(level, contrast):
    return (level + contrast * np.random.default_rng(1).standard_normal((ROWS, WIDTH))).clip(min=0)


def backlit():
    return np.where(view(tablet_at=300) > 100, 3.0, 400.0)


def black_with_hot_pixels():
    light = np.where(view(tablet_at=300) > 100, 200.0, 0.0)
    light[::5, ::97] = 500
    return light


@pytest.mark.parametrize(
    "light",
    [textured(35, 8), textured(1.5, 0.7), textured(262, 6), backlit(), black_with_hot_pixels()],
    ids=["belt", "nearly black", "nearly clipped", "backlit", "hot pixels"],
)
def test_a_sensor_that_looks_at_a_standing_belt_never_repeats(light):
    history = history_for()
    assert {history.note(frame) for frame in exposures(light, 300)} == {Novelty.NEW}


@pytest.mark.parametrize("pixel_format", PixelFormat)
@pytest.mark.parametrize("belt", [BELT, (0, 0, 0)])
def test_noiseless_empty_belt_may_recur_but_a_noiseless_tablet_may_not(belt, pixel_format):
    history = history_for(belt, pixel_format)
    frames = (view(belt, at, pixel_format) for at in (None, None, 300, 700, None, 300))
    new, repeated, blank = Novelty
    assert list(map(history.note, frames)) == [new, blank, new, new, blank, repeated]


def test_noiseless_belt_in_uneven_light_may_recur():
    history, belt = history_for(), (view() * np.linspace(0.7, 1.3, WIDTH)).astype(np.uint8)
    assert [history.note(belt) for _ in range(2)] == [Novelty.NEW, Novelty.BLANK]


@pytest.mark.parametrize("rows", [2, 6])
def test_a_short_block_is_checked_too(rows):
    history, (block,) = history_for(), exposures(view()[:rows], 1)
    assert [history.note(block) for _ in range(2)] == [Novelty.NEW, Novelty.REPEATED]


def test_trying_a_camera_out_counts_its_repeats():
    tryout, (first, second) = CameraSelfTest(Mock(losses=Counter()), pictures=0), exposures(view(), 2)
    for number, pixels in enumerate((first, second, first, second, second)):
        tryout.note(Frame(pixels, number, None, Moment(number, number)))
    assert tryout.report()["repeated"] == 3
