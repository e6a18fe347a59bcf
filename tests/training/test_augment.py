import cv2
import numpy as np
import pytest

from pillgate.imaging.pixels import is_colour
from pillgate.imaging.segmentation import find_contours
from pillgate.rig.drawn import draw_tablet
from pillgate.training.pairs import augment
from pillgate.training.synthetic_defects import LEAST_INK, SyntheticDefect, add_marks, paint, tablet_mask
from tests.kit import OVAL, product_of, tablet


@pytest.fixture(scope="module")
def crop():
    return product_of().crops(tablet())[0].pixels


def test_the_body_is_the_tablet(crop):
    assert tablet_mask(crop).sum() == pytest.approx(find_contours(crop)[0].area, rel=0.04)


def test_a_mark_always_shows_and_leaves_the_belt_alone(crop):
    for seed in range(40):
        change = cv2.absdiff(add_marks(crop, 1, np.random.default_rng(seed)), crop).max(axis=2)
        assert change.sum() > 0.8 * LEAST_INK
        assert change[0, 0] == 0 and (change > 5).mean() < 0.25


def test_a_mono_crop_stays_grey(crop):
    rng = np.random.default_rng(0)
    assert not any(is_colour(add_marks(augment(crop[..., [1, 1, 1]], rng), 4, rng)) for _ in range(10))


@pytest.mark.parametrize("kind", SyntheticDefect)
def test_every_kind_of_defect_can_be_painted_and_drawn(crop, kind):
    rng = np.random.default_rng(0)
    assert cv2.absdiff(paint(crop, find_contours(crop)[0], kind, 1, rng), crop).max() > 20
    picture, mask = draw_tablet(OVAL, kind, np.random.default_rng(0), angle_deg=70)
    change = cv2.absdiff(picture, draw_tablet(OVAL, None, np.random.default_rng(0), angle_deg=70)[0]).max(
        axis=2
    )
    assert change[mask > 0].mean() > 3 * change[mask == 0].mean()
