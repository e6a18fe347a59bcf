from pathlib import Path

import numpy as np
import pytest

from pillgate.core.errors import BadInput
from pillgate.imaging.origin import ORIGIN_FILE, Origin, read_origins
from pillgate.training.dataset import Dataset
from pillgate.training.options import TeachOptions
from pillgate.training.train import _fingerprint, split


def test_teaching_names_what_it_set_aside_and_how_sure_it_is(taught):
    _, report = taught
    set_aside = {Path(path).name: why for path, why in report["set_aside"].items()}
    assert set_aside == {"slipped in.png": "looks defective", "zz copy.png": "a copy of 000.png"}
    assert (report["taught_on"], report["held_out"], report["mm_per_px"]) == (52, 18, None)
    low, high = report["proof"]["likely_false_reject_rates"]
    assert low <= report["proof"]["held_out_rejected"] / 18 < high


def test_the_tablets_of_one_photograph_stay_on_one_side_of_the_split():
    crops = {Path(f"{number}.png"): [np.full((1, 1, 3), number)] * 3 for number in range(60)}
    scores = {path: int(path.stem) for path in crops}
    taught_on, held_out = split(Dataset(Path(), None, [], crops), scores, np.random.default_rng(0))
    assert (len(taught_on), len(held_out)) == (135, 45)
    assert not set(taught_on.flat) & set(held_out.flat)
    assert {number // 4 for number in held_out.flat} == set(range(15))  # from ordinary to odd


def test_captured_pictures_do_not_mix_with_photographs(tmp_path):
    (tmp_path / ORIGIN_FILE).write_bytes(Origin(mm_per_px=0.06, calibration="abc").to_bytes())
    assert read_origins([tmp_path / "a.png"])[0].mm_per_px == 0.06
    with pytest.raises(BadInput, match="one scale"):
        read_origins([tmp_path / "a.png", tmp_path / "photos/b.png"])


def test_checkpoints_of_earlier_versions_keep_their_fingerprint():
    assert _fingerprint(Dataset(Path(), None, []), TeachOptions()).startswith("567da8183c646e79")
