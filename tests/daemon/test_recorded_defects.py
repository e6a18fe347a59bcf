"""A reject's defects reach its row, or the row says that they did not."""

import threading
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest

from pillgate.daemon.ipc.ring import ImageRing
from pillgate.daemon.workers.defect_finder import NOT_NAMED, DefectFinder, with_defects
from pillgate.daemon.workers.recorder import quick_png
from pillgate.imaging.files import decode_picture, read_picture
from pillgate.inference.defects.analyser import DefectAnalyser
from pillgate.inference.recipe import join_cameras, load_recipe, save_recipe
from pillgate.records.batches import last_batch, row_faults
from pillgate.records.database import reading
from pillgate.records.entries import Change, ViewRow
from pillgate.records.pictures import HEAT_MAP, picture_path
from tests.daemon.kit import blob_of
from tests.daemon.recording import recording
from tests.kit import tablet
from tests.records.kit import SETUP, START, judged


@pytest.fixture(scope="module")
def recipe(recipe_folder):
    return load_recipe(recipe_folder)


@pytest.fixture(scope="module")
def station(recipe, recipe_folder):
    return {"recipe": str(recipe_folder), "recipe.path": str(recipe_folder), "recipe.id": recipe.id}


@pytest.fixture
def ring(memfd):
    return ImageRing(memfd)


def spotted(ring, recipe, verdict="reject", reason="defect", verifier_score=None):
    """As a worker and the ledger leave it."""
    blob = blob_of(cv2.circle(tablet().copy(), (250, 235), 5, (60, 50, 40), cv2.FILLED))
    image_id, crop = ring.put(blob), recipe.product.crops(blob.patch)[0]
    heat = cv2.blur(cv2.inRange(crop.pixels, (55, 45, 35), (65, 55, 45)) * 1.0, (25, 25))
    ring.put_anomaly_map(image_id, 2 * heat[4::8, 4::8] / heat.max(), crop.cut)
    plain = judged(verdict, reason, score=2.0 if reason == "defect" else 0.9)
    setup = SETUP._replace(recipe=recipe.id)
    view = ViewRow(0, "defect" if reason == "defect" else "good", plain.row.score, verifier_score)
    row = plain.row._replace(verifier_score=verifier_score)
    return replace(plain, row=row, setup=setup, image_ids=(image_id,), views=(view,))


def kinds_given(finder, *entries):
    return [
        [one.kind for one in entry.views[0].defects]
        for entry in with_defects(entries, finder.analyse(entries))
    ]


def test_rejects_and_doubtful_tablets_are_named_and_no_others(ring, recipe, station):
    with closing(DefectFinder(ring, patience_s=30)) as finder:
        finder.follow(station).result()
        assert kinds_given(
            finder,
            spotted(ring, recipe),
            spotted(ring, recipe, "pass", "good", verifier_score=0.4),
            spotted(ring, recipe, "pass", "good"),
            spotted(ring, recipe, "reject", "neighbour"),
            replace(spotted(ring, recipe), image_ids=(999,)),  # no longer in the ring
            replace(spotted(ring, recipe), setup=SETUP),  # of another recipe
        ) == [["spot"], ["spot"], [], [], [None], [None]]


def test_a_defect_is_named_in_the_view_that_shows_it_and_at_that_camera_s_scale(ring, recipe, tmp_path):
    def at(scale):
        return replace(recipe, settings=recipe.settings.model_copy(update={"mm_per_px": scale}))

    recipe_id = save_recipe(join_cameras({"top": at(0.06), "bottom": at(0.03)}), tmp_path / "both")
    good, bad = spotted(ring, recipe, "pass", "good", verifier_score=0.4), spotted(ring, recipe)
    views, setup = (good.views[0], bad.views[0]._replace(camera=1)), SETUP._replace(recipe=recipe_id)
    both = replace(bad, setup=setup, views=views, image_ids=good.image_ids + bad.image_ids)
    facts = {"recipe.path": str(tmp_path / "both"), "recipe.id": recipe_id, "cameras": ["top", "bottom"]}
    with closing(DefectFinder(ring, patience_s=30)) as finder:
        finder.follow(facts).result()
        [top, bottom] = with_defects([both], finder.analyse([both]))[0].views
    [spot] = bottom.defects
    assert (top.defects, spot.kind, spot.size_mm) == (
        (),
        "spot",
        pytest.approx(0.03 * spot.size_px, abs=0.01),
    )


def test_a_line_that_is_late_names_nothing(ring, recipe, station):
    with closing(DefectFinder(ring, patience_s=30)) as finder:
        finder.follow(station).result()
        assert kinds_given(finder, spotted(ring, recipe), judged("reject", "late")) == [[None], []]


def test_rows_do_not_wait_for_an_analysis_that_hangs(ring, recipe, station, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(DefectAnalyser, "find", lambda *_: released.wait(30) and [])
    with closing(DefectFinder(ring)) as finder:
        finder.follow(station).result()
        entries = [spotted(ring, recipe), spotted(ring, recipe)]
        analysed = finder.analyse(entries)
        released.set()
    assert analysed == {}
    assert [entry.views[0].defects for entry in with_defects(entries, analysed)] == [NOT_NAMED] * 2


def test_a_failed_analysis_or_a_lost_recipe_costs_only_the_kind(ring, recipe, station, monkeypatch):
    monkeypatch.setattr(DefectAnalyser, "find", lambda *_: 1 / 0)
    for facts in station, station | {"recipe.path": "nowhere"}:
        with closing(DefectFinder(ring, patience_s=30)) as finder:
            finder.follow(facts).result()
            assert kinds_given(finder, spotted(ring, recipe)) == [[None]]


def test_the_recorder_stores_defects_under_the_hash_with_an_outlined_picture(tmp_path, recipe, station):
    def named():
        run.write(spotted(run.ring, recipe))
        return [one for one in run.recorder_client.rejects if one["defects"][0]["kind"]]

    with recording(tmp_path) as run:
        run.write(spotted(run.ring, recipe))  # before any recipe is known
        run.write(Change(START, "technician", "recipe_changed", remember={"station": station}))
        run.until(named)
        number = named()[0]["tablet"]
    with reading(tmp_path) as database:
        query = "SELECT kind, size_mm, size_px, x_px, y_px FROM defects WHERE tablet = ?"
        assert database.execute(query, (1,)).fetchall() == [(None,) * 5]
        [(kind, _, size_px, x_px, y_px)] = database.execute(query, (number,))
        assert list(row_faults(database, last_batch(database))) == []
    assert (kind, size_px) == ("spot", pytest.approx(11, rel=0.2))
    assert read_picture(picture_path(tmp_path, number))[round(y_px), round(x_px)].tolist() == [60, 50, 40]
    for one in 1, number:
        red, _, blue = cv2.split(read_picture(picture_path(tmp_path, one, HEAT_MAP)).astype(int))
        assert 20 < (red - blue > 90).sum() < 300


@pytest.mark.parametrize("shape", [(1, 1), (37, 53)])
def test_a_stored_picture_is_a_png_that_others_read_exactly(shape):
    picture = np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8)[::-1]
    content = quick_png(picture)
    assert np.array_equal(decode_picture(content, "stored"), picture)
    assert np.array_equal(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB), picture)
