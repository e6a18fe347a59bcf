"""The commands that take a recipe, with one for two cameras. Its networks are tiny; nothing is trained."""

import shutil
from dataclasses import replace

import pytest

from pillgate.core.errors import BadInput
from pillgate.core.scanning import Sees
from pillgate.imaging.files import read_picture, write_picture
from pillgate.inference.recipe import join_cameras, load_recipe, save_recipe
from pillgate.training.dataset import load_defects
from tests.kit import refusal_of, report_of
from tests.training.test_faces import captured
from tests.tuning.kit import ANOTHER, FALSE, HERE, ONE, PLAIN, old_recipe, spotted

pytestmark = pytest.mark.usefixtures("pillgate")


@pytest.fixture
def recipe(tmp_path):
    stricter = old_recipe().settings.model_copy(update={"false_reject_rate": 0.02})
    bottom = replace(old_recipe(), settings=stricter)
    save_recipe(join_cameras({"top": old_recipe(), "bottom": bottom}), tmp_path / "recipe")
    return tmp_path / "recipe"


def test_the_preview_shows_each_cameras_crops_by_face(tmp_path):
    captured(tmp_path / "good/top", "top", 0, Sees.TOP, ("PG 7", ""), 7)
    captured(tmp_path / "good/bottom", "bottom", 1, Sees.UNDERSIDE, ("PG 7", ""), 7)
    report = report_of("teach", tmp_path / "good", "--preview", tmp_path / "seen")
    counts = {"told_by": "imprint", "first": 7, "second": 7, "unclear": 0}
    assert [(one["name"], one["two_faces"]) for one in report["cameras"]] == [
        ("top", counts),
        ("bottom", counts),
    ]
    top, bottom = (
        {path.stem[:-1] for path in (tmp_path / "seen" / name).glob("crops/*")} for name in ("top", "bottom")
    )
    assert top == bottom and top in ({"face1-print", "face2-blank"}, {"face1-blank", "face2-print"})


def test_two_faces_cannot_be_asked_of_one_camera(tmp_path):
    captured(tmp_path / "good", "top", 0, Sees.TOP, [""])
    assert "needs the pictures of a camera" in refusal_of(
        "teach", tmp_path / "good", "--faces", 2, "--out", tmp_path / "r"
    )


def test_inspect_takes_the_camera_from_the_folder_or_the_option(recipe, tmp_path):
    for name in "bottom", "top", "unknown":
        write_picture(tmp_path / name / "a.png", read_picture(ONE))
    top, bottom = report_of("inspect", recipe, tmp_path / "bottom", tmp_path / "top")["tablets"]
    assert (top["camera"], bottom["camera"]) == ("top", "bottom") and top["score"] < bottom["score"]
    [told] = report_of("inspect", recipe, tmp_path / "unknown", "--camera", "bottom")["tablets"]
    assert told["score"] == bottom["score"]
    assert "Or add --camera NAME" in refusal_of("inspect", recipe, tmp_path / "unknown")
    assert "is from camera top" in refusal_of("inspect", recipe, tmp_path / "top", "--camera", "bottom")


def test_evaluate_measures_one_camera_at_a_time(recipe, tmp_path):
    for name in "good/top/a", "good/top/b", "good/bottom/a":
        write_picture(tmp_path / f"set/test/{name}.png", read_picture(ONE))
    write_picture(tmp_path / "set/test/spot/top/a.png", spotted(ONE, (HERE, PLAIN)))
    assert "Choose one with --camera" in refusal_of("evaluate", recipe, tmp_path / "set")
    assert "both good and defective" in refusal_of("evaluate", recipe, tmp_path / "set", "--camera", "bottom")
    report = report_of("evaluate", recipe, tmp_path / "set", "--camera", "top")
    assert (report["camera"], report["good"], report["defective"]) == ("top", 2, 1)


def test_one_draft_has_each_cameras_own_marks_and_settings(recipe, tmp_path):
    write_picture(tmp_path / "good/top/a.png", spotted(ONE, (HERE, FALSE)))
    write_picture(tmp_path / "bad/bottom/black spot/a.png", spotted(ANOTHER, (HERE, PLAIN)))
    tune = "recipe", "tune", recipe, "--out", tmp_path / "draft", "--area", "0,0,0.1,0.1"
    assert "Name it with --camera: top, bottom" in refusal_of(*tune)
    report = report_of(
        *tune, "--camera", "bottom", "--good", tmp_path / "good", "--defects", tmp_path / "bad"
    )
    assert [one["camera"] for one in report["now_passes"] if one["mark"]] == ["top"]
    assert "bottom: Lenient areas" in [one["name"] for one in report["settings"]]

    top, bottom = report_of("recipe", "show", tmp_path / "draft")["cameras"]
    assert (top["areas"], [mark["label"] for mark in top["marks"]]) == ([], ["good"])
    assert (len(bottom["areas"]), [mark["kind"] for mark in bottom["marks"]]) == (1, ["black spot"])
    assert top["id"] == bottom["id"] == report["recipe"] != top["parent"] == load_recipe(recipe).id


def test_known_defects_stay_with_their_camera_and_are_never_dropped_unasked(tmp_path):
    kept = replace(old_recipe(), defects={"old.png": ONE.read_bytes()})
    save_recipe(join_cameras({"top": replace(kept, defects={}), "bottom": kept}), tmp_path / "old")
    (tmp_path / "new/top/chip").mkdir(parents=True)
    shutil.copy(ANOTHER, tmp_path / "new/top/chip/a.png")
    defects = load_defects(tmp_path / "new", tmp_path / "old", ["top", "bottom"])
    assert {name: list(files) for name, files in defects.items()} == {
        "top": ["chip/a.png"],
        "bottom": ["old.png"],
    }
    with pytest.raises(BadInput, match=r"from camera bottom, which is not taught now.*--forget-defects"):
        load_defects(None, tmp_path / "old")


def test_build_proves_every_cameras_stages(recipe):
    top, bottom = report_of("build", recipe, "--engine", "openvino")["cameras"]
    assert len(top["stages"]) == len(bottom["stages"]) == 2
    assert top["stages"][0]["threshold"] > bottom["stages"][0]["threshold"]
