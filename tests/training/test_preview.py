"""`teach --preview`, and the folders that `teach` refuses for their outlines."""

import json
import subprocess
import sys

import numpy as np
import pytest

from pillgate.core.errors import BadInput
from pillgate.core.progress import silently
from pillgate.imaging.files import list_pictures, read_picture, write_picture
from pillgate.imaging.pixels import PixelFormat, is_mosaic, mosaic
from pillgate.training.options import TeachOptions
from pillgate.training.preview import write_preview
from pillgate.training.teach import teach
from tests.imaging.litter import BLUE, LUMP, with_fragment
from tests.imaging.scenes import Dirt, Pill, grey, photograph

TWO_COLOUR = Pill(180, 60, (58, 92, 112), (165, 165, 160), cap=(50, 28, 64))
GREY_CAP = Pill(190, 64, grey(255), grey(11), cap=grey(90))


def folder_of(pictures, folder):
    for number, picture in enumerate(pictures):
        write_picture(folder / f"{number:02}.bmp", picture)
    return folder


def pictures_of(pill, count=6, **how):
    rng = np.random.default_rng(0)
    return [photograph(pill, rng, **how) for _ in range(count)]


def test_a_preview_needs_no_torch_and_lays_an_unprinted_capsule_one_way(tmp_path):
    pictures = pictures_of(TWO_COLOUR, 8)
    good = folder_of([*pictures, pictures[0]], tmp_path / "good")
    without_torch = (
        "import sys, runpy; sys.modules['torch'] = None; runpy.run_module('pillgate', run_name='__main__')"
    )
    command = [sys.executable, "-c", without_torch, "teach", good, "--preview", tmp_path / "seen", "--json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (report["tablets"], report["set_aside"]) == (8, {str(good / "08.bmp"): "a copy of 00.bmp"})
    assert (report["length_px"], report["width_px"]) == pytest.approx((180, 60), abs=1)
    assert read_picture(tmp_path / "seen/outlines.png").shape[1] > 1000
    halves = [
        np.array_split(read_picture(path), 2, axis=1) for path in list_pictures(tmp_path / "seen/crops")
    ]
    assert [left.mean() < right.mean() - 10 for left, right in halves] == [True] * 8


def test_a_grey_cap_is_learnt_with_its_white_body_and_a_second_preview_replaces_the_first(tmp_path):
    write_picture(tmp_path / "seen/outlines.png", pictures_of(GREY_CAP, 1)[0])
    write_picture(tmp_path / "seen/crops/old.png", pictures_of(GREY_CAP, 1)[0])
    [seen] = write_preview(folder_of(pictures_of(GREY_CAP), tmp_path / "good"), tmp_path / "seen", silently)
    assert seen.report.length_px == pytest.approx(190, abs=1)
    assert [path.stem for path in list_pictures(tmp_path / "seen/crops")] == [f"0{at}" for at in range(6)]


def test_a_preview_neither_joins_the_good_pictures_nor_replaces_other_files(tmp_path):
    good = folder_of(pictures_of(GREY_CAP, 1), tmp_path / "crops")
    for folder in good / "seen", tmp_path:
        with pytest.raises(BadInput, match="would mix with the pictures"):
            write_preview(good, folder, silently)
    with pytest.raises(BadInput, match="no earlier preview"):
        write_preview(folder_of(pictures_of(GREY_CAP, 1), tmp_path / "other"), tmp_path, silently)
    assert list_pictures(good)


def test_raw_bayer_saved_as_grey_is_refused_and_a_grey_cameras_picture_is_not(tmp_path):
    raw = [np.dstack([mosaic(one, PixelFormat.BAYER_RG8)] * 3) for one in pictures_of(TWO_COLOUR, 1)]
    with pytest.raises(BadInput, match=r"00\.bmp is a raw Bayer mosaic"):
        write_preview(folder_of(raw, tmp_path / "good"), tmp_path / "seen", silently)
    [striped] = pictures_of(GREY_CAP, 1, dirt=Dirt(texture=6, powder_per_cm2=50))
    striped[:, ::2] //= 2
    assert not any(map(is_mosaic, [striped, *pictures_of(GREY_CAP, 3)]))


def test_half_a_capsule_is_refused_with_a_picture(tmp_path):
    faint = pictures_of(Pill(180, 60, grey(203), grey(200), cap=grey(40)), 10)
    good = folder_of(faint * 3, tmp_path / "good")
    with pytest.raises(BadInput, match=r"half a capsule.*recipe\.outlines\.png shows the outlines"):
        teach(good, tmp_path / "recipe", TeachOptions(), silently)
    assert read_picture(tmp_path / "recipe.outlines.png").any()
    assert not (tmp_path / "recipe").exists()


def test_a_tablet_that_really_has_one_square_end_is_taught(tmp_path):
    def keep(along, across):
        return np.hypot(np.maximum(along + 6, 0), np.maximum(abs(across) - 24, 0)) < 6

    bullets = pictures_of(Pill(180, 60, grey(40), grey(200)), keep=keep)
    [seen] = write_preview(folder_of(bullets, tmp_path / "good"), tmp_path / "seen", silently)
    assert seen.report.length_px == pytest.approx(90, abs=2)


def test_outlines_that_fail_in_many_pictures_are_refused_with_a_picture(tmp_path):
    pictures = pictures_of(GREY_CAP)
    pictures[::2] = [with_fragment(one, LUMP, grey(BLUE[2]), 0.5, 0.2) for one in pictures[::2]]
    with pytest.raises(BadInput, match=r"fail in 3 of 6 pictures, most as touching.*outlines\.png"):
        write_preview(folder_of(pictures, tmp_path / "good"), tmp_path / "seen", silently)
