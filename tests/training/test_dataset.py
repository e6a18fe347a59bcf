import numpy as np
import pytest

from pillgate.core.errors import BadInput
from pillgate.core.progress import silently
from pillgate.imaging.files import write_picture
from pillgate.imaging.pixels import plain
from pillgate.training.dataset import MOST_TABLETS, load_dataset


def no_long_work(items, description):
    pytest.fail(f"{description} began")


def test_too_many_pictures_are_refused_before_any_is_read(tmp_path):
    for number in range(MOST_TABLETS + 1):
        (tmp_path / f"{number}.png").touch()
    with pytest.raises(BadInput, match="too many pictures: 5001"):
        load_dataset(tmp_path, no_long_work)


def test_a_last_file_that_is_no_picture_is_refused_before_the_long_work(tmp_path):
    for number in range(40):
        write_picture(tmp_path / f"{number}.png", plain(0, 16, 16))
    (tmp_path / "last.png").write_text("Access denied")
    with pytest.raises(BadInput, match=r"last\.png is broken"):
        load_dataset(tmp_path, no_long_work)


def test_too_many_tablets_are_refused_as_soon_as_they_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr("pillgate.training.dataset.MOST_TABLETS", 40)
    cell = np.pad(plain(200, 12, 12), ((6, 6), (6, 6), (0, 0)))
    for number in range(30):
        write_picture(tmp_path / f"{number}.png", np.tile(cell, (3, 3, 1)))
    with pytest.raises(BadInput, match=r"The first 5 pictures .* over 40 tablets"):
        load_dataset(tmp_path, silently)
