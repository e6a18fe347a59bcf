import shutil
from dataclasses import replace

import numpy as np
import pytest

from pillgate.core.errors import BadInput, CheckFailed
from pillgate.imaging.files import write_picture
from pillgate.imaging.pixels import plain
from pillgate.inference.detector import AnomalyDetector
from pillgate.inference.recipe import DEFECTS, SampleKind, load_recipe, save_recipe
from pillgate.inference.stage import fit_threshold
from pillgate.training.dataset import crop_defects, load_defects
from pillgate.training.options import FALSE_REJECT_RATE
from tests.inference.faults import Honest
from tests.kit import OVAL, product_of, tablet, turned

GOOD = np.linspace(1, 2, 41)


class Replay(Honest):
    """An engine whose crops are their own scores, in fortieths."""

    name = "replay"

    def maps_of(self, crops):
        return crops / 40


def detector_that_knows(score, recipe_folder):
    recipe = load_recipe(recipe_folder)
    crops = np.round(40 * np.array([*GOOD, score, 6])).astype(np.uint8)[:, None, None]
    kinds = np.array([SampleKind.GOOD] * len(GOOD) + [SampleKind.KNOWN, SampleKind.PLAIN])
    reference = replace(recipe.reference, crops=crops, kinds=kinds, known_names=["faint.png"])
    return AnomalyDetector(
        Replay(), replace(recipe, reference=reference, stage1=replace(recipe.stage1, maps=crops / 40))
    )


def test_a_known_defect_tightens_the_threshold_and_never_loosens_it(recipe_folder):
    assert 1.8 < detector_that_knows(1.95, recipe_folder).threshold < 1.9
    assert detector_that_knows(5, recipe_folder).threshold == pytest.approx(
        fit_threshold(GOOD, FALSE_REJECT_RATE)
    )


def test_a_known_defect_that_looks_good_is_named(recipe_folder):
    with pytest.raises(CheckFailed, match=r"To catch faint\.png, the recipe would reject 5.%"):
        detector_that_knows(1.5, recipe_folder)


def test_known_defects_outlive_their_recipe(recipe_folder, tmp_path):
    for folder, seed in (("old", 0), ("new", 1)):
        write_picture(tmp_path / folder / "a.png", tablet(seed=seed))
    shutil.copy(tmp_path / "old/a.png", tmp_path / "new/same again.png")
    old, out = load_defects(tmp_path / "old", None)[""], tmp_path / "recipe"
    save_recipe(replace(load_recipe(recipe_folder), defects=old), out)
    assert load_defects(None, out) == {"": old}
    assert list(load_defects(tmp_path / "new", out)[""].values()) == [
        old["a.png"],
        (tmp_path / "new/a.png").read_bytes(),
    ]

    (out / DEFECTS).write_bytes(b"")
    with pytest.raises(BadInput, match="--forget-defects"):
        load_defects(None, out)


def test_a_known_defect_needs_a_tablet_but_not_a_whole_one(tmp_path):
    write_picture(tmp_path / "small.png", turned(tablet(), 0, 0.7))
    write_picture(tmp_path / "whole.png", tablet())
    cropped = crop_defects(load_defects(tmp_path, None)[""], product_of())
    assert [name for name, _ in cropped] == ["whole.png"]
    write_picture(tmp_path / "empty.png", plain(OVAL.belt, 99, 99))
    with pytest.raises(BadInput, match=r"empty\.png shows no tablet"):
        crop_defects(load_defects(tmp_path, None)[""], product_of())
