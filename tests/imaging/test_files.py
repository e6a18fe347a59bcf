import cv2
import numpy as np
import pytest

from pillgate.core.errors import BadInput
from pillgate.imaging.files import list_pictures, read_picture, write_picture
from tests.kit import tablet


def test_listing_takes_any_case_and_skips_what_desktops_leave_behind(tmp_path):
    for name in ["b.JPG", "день 1/a b.png", "._b.JPG", ".DS_Store", "Thumbs.db", ".cache/c.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in list_pictures(tmp_path)] == ["b.JPG", "a b.png"]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("plain.bmp", lambda bgr: bgr),
        ("deep.png", lambda bgr: bgr.astype(np.uint16) * 257),
        ("deep.tif", lambda bgr: bgr.astype(np.uint16) * 257),
        ("alpha.png", lambda bgr: cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA)),
    ],
)
def test_every_way_of_saving_reads_as_the_same_picture(tmp_path, name, change):
    cv2.imwrite(str(tmp_path / name), change(cv2.cvtColor(tablet(), cv2.COLOR_RGB2BGR)))
    assert (read_picture(tmp_path / name) == tablet()).all()


@pytest.mark.parametrize("name", ["cut.png", "cut.jpg"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_file_is_refused_by_name(tmp_path, name, kept):
    path = tmp_path / name
    write_picture(path, tablet())
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(BadInput, match=name):
        read_picture(path)


def test_a_header_that_claims_an_absurd_size_is_refused_by_name(tmp_path):
    write_picture(path := tmp_path / "wide.bmp", tablet())
    path.write_bytes(path.read_bytes()[:21] + b"\x10" + path.read_bytes()[22:])
    with pytest.raises(BadInput, match=r"wide\.bmp"):
        read_picture(path)
