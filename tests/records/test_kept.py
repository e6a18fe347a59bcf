"""An archive holds the recipe and the calibration that it names."""

import codecs
import hashlib
import shutil
from types import SimpleNamespace

import pytest

from pillgate.core.errors import BadInput
from pillgate.inference.recipe import MANIFEST, Manifest
from pillgate.records.archive import check_outside_records, copy_batch
from pillgate.records.entries import Change, Judged, Setup
from pillgate.records.kept import KEPT, calibration_in, keep, keep_recipe, recipe_in
from tests.records.kit import START, answer_of, batch_of, json_of, tablet, written

CALIBRATION = b'{\n "format": 1\n}'
CALIBRATION_ID = hashlib.sha256(CALIBRATION).hexdigest()[:12]


def save(folder, settings):
    files = {"settings.json": settings, "stage1.onnx": b"network"}
    manifest = Manifest(sha256={name: hashlib.sha256(one).hexdigest() for name, one in files.items()})
    folder.mkdir(exist_ok=True)
    for name, content in {**files, MANIFEST: manifest.to_bytes()}.items():
        (folder / name).write_bytes(content)
    return manifest.id


@pytest.fixture
def station(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=1e12, free=1e11))
    recipe, calibration = tmp_path / "aspirin", tmp_path / "calibration.json"
    recipe_id = save(recipe, b"first")
    facts = {"recipe.path": str(recipe), "recipe.id": recipe_id, "calibration": str(calibration)}
    judged = Judged(tablet().row, Setup(recipe_id, CALIBRATION_ID, "openvino", 0.06))
    entries = [Change(START, "pillgate", "first_settings", None, facts), *batch_of("A", judged)]
    records = written(tmp_path / "records", entries)
    return SimpleNamespace(records=records, recipe=recipe, id=recipe_id, archive=tmp_path / "archive")


def archived(station):
    copy_batch(station.records, "A", station.archive)
    return json_of("audit", "verify", "--records", station.archive)


def test_they_are_archived_though_their_folders_were_replaced_and_are_then_verified(station):
    keep(station.records, CALIBRATION)
    keep_recipe(station.records, station.recipe, station.id)
    keep_recipe(station.records, station.recipe, save(station.recipe, b"tuned"))
    assert len(list((station.records / KEPT).iterdir())) == 6  # the network only once

    result = archived(station)
    assert (result["recipes"], result["calibrations"], result["lacking"]) == (
        [station.id],
        [CALIBRATION_ID],
        [],
    )
    settings = recipe_in(station.archive, station.id) / "settings.json"
    assert settings.read_bytes() == b"first"
    with pytest.raises(BadInput, match="over records"):
        check_outside_records(settings)

    settings.write_bytes(b"tuned")
    calibration_in(station.archive, CALIBRATION_ID).unlink()
    checks = json_of("report", "A", "--records", station.archive)["checks"]
    assert f"recipe {station.id} was lost or changed" in checks[0]["detail"]
    assert f"calibration {CALIBRATION_ID} was lost or changed" in checks[0]["detail"]


def test_for_older_records_they_are_taken_from_the_folders_that_the_trail_names(station, tmp_path):
    manifest = station.recipe / MANIFEST
    manifest.write_bytes(codecs.BOM_UTF8 + manifest.read_bytes().replace(b"\n", b"\r\n"))
    (tmp_path / "calibration.json").write_text("{}")
    (tmp_path / "calibration-history").mkdir()
    (tmp_path / "calibration-history/version-1.json").write_bytes(CALIBRATION)
    result = archived(station)
    assert (result["recipes"], result["calibrations"]) == ([station.id], [CALIBRATION_ID])


def test_another_recipe_is_never_archived_in_place_of_one_that_is_gone(station):
    (station.recipe / "stage1.onnx").write_bytes(b"another")
    with pytest.raises(BadInput, match="no longer holds"):
        keep_recipe(station.records, station.recipe, station.id)
    assert archived(station)["recipes"] == []
    assert not (station.archive / "recipes").exists()
    assert f"lacks recipe {station.id}" in answer_of("audit", "verify", "--records", station.archive).stdout


def test_a_copy_never_takes_the_room_that_is_left_for_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=1e12, free=1e9))
    with pytest.raises(BadInput, match="needed for rows"):
        keep(tmp_path, CALIBRATION)
