import cv2
import numpy as np
import pytest

from pillgate.acquisition.finding.rims import rim_step

CENTRE, RADII = (40, 40), range(12, 24)
FREE = np.ones((80, 80), np.uint8)


def oval(axes):
    return cv2.ellipse(np.zeros((80, 80), np.float32), CENTRE, axes, 30, 0, 360, 6, cv2.FILLED)


@pytest.mark.parametrize("axes", [(13, 13), (17, 17), (21, 15)])
def test_an_object_of_any_rounded_shape_has_a_rim_and_a_blotch_of_its_level_has_none(axes):
    step, in_view = rim_step(oval(axes), FREE, CENTRE, RADII)
    assert 4 < step <= 6 and in_view == 1
    assert rim_step(cv2.GaussianBlur(oval(axes), (0, 0), 4), FREE, CENTRE, RADII)[0] < 1.5


def test_a_rim_that_is_half_hidden_is_as_steep():
    free = FREE.copy()
    free[41:] = 0
    assert rim_step(oval((17, 17)) * free, free, CENTRE, RADII) == pytest.approx((5.3, 0.5), rel=0.15)
