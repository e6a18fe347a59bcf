import codecs

import cv2
import pytest

from pillgate.core.errors import BadInput
from pillgate.core.verdicts import Reason
from pillgate.imaging.origin import ORIGIN_FILE, Origin, ScaleCheck, captured_at
from pillgate.imaging.product import Crop
from tests.kit import product_of, tablet, turned


def check(*pictures):
    """The reason for each picture's object, unless one is refused."""
    scale, reasons = ScaleCheck(product_of()), []
    for number, picture in enumerate(pictures):
        [found] = product_of().crops(picture)
        reasons.append(Reason.GOOD if isinstance(found, Crop) else found)
        scale.note(f"{number}.png", picture, reasons[-1:])
    scale.conclude()
    return reasons


@pytest.mark.parametrize("factor", [0.25, 0.9, 1.1, 2])
def test_a_resized_picture_is_refused_by_name(factor):
    with pytest.raises(BadInput, match=rf"1\.png shows the product's shape at {factor:.1f}.* another scale"):
        check(tablet(), cv2.resize(tablet(), None, fx=factor, fy=factor))


def test_a_smaller_tablet_is_told_from_a_farther_camera_by_a_right_one():
    small = turned(tablet(), 0, 0.7)
    assert check(small, tablet()) == [Reason.TOO_SMALL, Reason.GOOD]
    with pytest.raises(BadInput, match="another scale"):
        check(small, small)


def test_a_squeezed_tablet_is_a_reject_even_alone():
    assert check(cv2.resize(tablet(), None, fx=1, fy=0.88)) == [Reason.TOO_SMALL]


def test_pictures_captured_at_another_scale_are_refused(tmp_path):
    note = Origin(mm_per_px=0.06, calibration="abc").to_bytes()
    (tmp_path / ORIGIN_FILE).write_bytes(codecs.BOM_UTF8 + note)  # as Notepad saves it
    pictures = [tmp_path / "a.png", tmp_path / "photos/b.png"]
    assert captured_at(0.06, pictures) == {tmp_path}
    assert captured_at(None, pictures) == set()
    with pytest.raises(BadInput, match=r"captured at 0\.06 mm a pixel, but the recipe was taught at 0\.062"):
        captured_at(0.062, pictures)
