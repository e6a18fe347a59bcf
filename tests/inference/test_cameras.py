"""Recipes with a model for each camera."""

from dataclasses import replace

import pytest

from pillgate.core.errors import BadInput
from pillgate.core.scanning import Sees
from pillgate.imaging.origin import Origin
from pillgate.inference.recipe import identify_recipe, join_cameras, load_recipe, save_recipe
from tests.tuning.kit import STORED, old_recipe


@pytest.fixture
def folder(tmp_path):
    bottom = replace(old_recipe(), defects={"crack.png": b"only the second camera's"})
    save_recipe(join_cameras({"top": old_recipe(), "bottom": bottom}), tmp_path / "recipe")
    return tmp_path / "recipe"


def test_each_camera_gets_its_own_model_under_the_id_of_the_whole(folder):
    recipe = load_recipe(folder)
    top, bottom = map(recipe.for_camera, recipe.camera_names)
    assert recipe.camera_names == ("top", "bottom") and bottom.camera_names == ()
    assert "crack.png" in bottom.defects and "crack.png" not in top.defects
    assert top.id == bottom.id == recipe.id == identify_recipe(folder)[0][:12]
    with pytest.raises(BadInput, match=r"no model for a camera named side\. Its cameras are top, bottom"):
        recipe.for_camera("side")


def test_a_recipe_for_one_camera_fits_any_name():
    assert old_recipe().camera_names == () and old_recipe().for_camera("top") is old_recipe()


@pytest.mark.parametrize("name", ["cameras.json", "bottom.settings.json", "bottom.stage1.onnx"])
def test_the_hash_covers_every_camera(folder, name):
    with (folder / name).open("ab") as file:
        file.write(b" ")
    with pytest.raises(BadInput, match=f"{name} has changed"):
        load_recipe(folder)


def test_it_is_replaced_whole_unless_the_folder_holds_something_else(folder):
    (folder / "side.settings.json").write_text("somebody's notes")
    with pytest.raises(BadInput, match="no part of a recipe"):
        save_recipe(old_recipe(), folder)
    (folder / "side.settings.json").unlink()
    save_recipe(old_recipe(), folder)
    assert load_recipe(folder).camera_names == () and not list(folder.glob("bottom.*"))


def test_an_origin_names_its_camera_only_if_there_are_several():
    stored = (STORED / "captured/capture.json").read_bytes()
    alone = Origin.model_validate_json(stored)
    assert alone.to_bytes() == stored
    named = alone.model_copy(update={"camera": "top", "camera_number": 0, "sees": Sees.TOP})
    assert Origin.model_validate_json(named.to_bytes()) == named
