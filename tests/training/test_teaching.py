import hashlib
from pathlib import Path

import numpy as np
import pytest

from pillgate.core.errors import BadInput
from pillgate.core.progress import silently
from pillgate.imaging.origin import ORIGIN_FILE, Origin, read_origins
from pillgate.training.dataset import Dataset, Resolution, load_dataset
from pillgate.training.models.serialisation import blank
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
    taught_on, held_out = split(Dataset(None, None, [], [], crops), scores, np.random.default_rng(0))
    assert (len(taught_on), len(held_out)) == (135, 45)
    assert not set(taught_on.flat) & set(held_out.flat)
    assert {number // 4 for number in held_out.flat} == set(range(15))  # from ordinary to odd


def test_captured_pictures_do_not_mix_with_photographs(tmp_path):
    (tmp_path / ORIGIN_FILE).write_bytes(Origin(mm_per_px=0.06, calibration="abc").to_bytes())
    assert read_origins([tmp_path / "a.png"])[0].mm_per_px == 0.06
    with pytest.raises(BadInput, match="one scale"):
        read_origins([tmp_path / "a.png", tmp_path / "photos/b.png"])


def test_a_checkpoint_serves_only_a_teaching_of_the_same_networks():
    def fingerprint(defects=None, **options):
        return _fingerprint(Dataset(None, None, [], []), defects or {}, TeachOptions(**options))

    assert fingerprint(false_reject_rate=0.05, verifier_ms=3, product="aspirin") == fingerprint()
    assert len({fingerprint(), fingerprint(seed=1), fingerprint(steps=50), fingerprint({"chip": b"1"})}) == 4


def test_the_crop_has_the_resolution_asked_for(dataset):
    product = load_dataset(dataset / "train/good", silently, Resolution(0.06, 0.1)).product
    assert product.geometry.crop_scale == pytest.approx(0.6)
    assert 1 < product.geometry.crop_width / (0.6 * product.geometry.length.typical) < 1.4


@pytest.mark.parametrize(
    ("resolution", "cure"),
    [
        (Resolution(None, 0.1), "Add --mm-per-px"),
        (Resolution(0.06, 0.02), "finer crop than 0.04"),
        (Resolution(0.06, 1), "must have 4,096 to"),
    ],
)
def test_a_crop_resolution_that_cannot_serve_is_refused(dataset, resolution, cure):
    with pytest.raises(BadInput, match=cure):
        load_dataset(dataset / "train/good", silently, resolution)


@pytest.mark.parametrize(
    ("network", "shapes"), [("compact detector", "44fdd57ec4a9"), ("compact verifier", "442ce5ccc3cc")]
)
def test_the_networks_of_older_recipes_keep_their_weights_names_and_shapes(network, shapes):
    weights = blank({"network": network}, 64, 96).state_dict()
    listed = repr(sorted((name, tuple(value.shape)) for name, value in weights.items()))
    assert hashlib.sha256(listed.encode()).hexdigest()[:12] == shapes
