"""From a technician's marks on a running line to a draft that the line runs."""

import json
import shutil
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest
from typer.testing import CliRunner

from pillgate.cli.app import app
from pillgate.core.errors import BadInput, CheckFailed
from pillgate.daemon.station import check_recipe_fits, load_station
from pillgate.inference.tuning import Tuning, TuningSettings
from pillgate.records import audit
from pillgate.records.database import open_for_writing, reading
from pillgate.records.marks import standing_marks
from pillgate.records.pictures import picture_path
from tests.daemon.attended import attended_line
from tests.kit import report_of
from tests.tuning.kit import OLD, STORED

FALSE_REJECTS, CRACKED = [22, 27, 42], 21  # in the stored records


def invoked(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def line(tmp_path):
    """It runs the stored recipe, on a copy of the records that were made with it."""
    shutil.copytree(STORED / "records", tmp_path / "records")
    with closing(open_for_writing(tmp_path / "records")) as database:  # they were another station's
        database.execute("DELETE FROM state WHERE key IN ('station', 'batch_facts', 'plc', 'challenges')")
    with attended_line(tmp_path) as line:
        shutil.copytree(OLD, tmp_path / "recipes/old")
        line.configure(recipe="recipes/old")

        def command(*arguments):
            call = partial(invoked, *arguments, "--config", line.config, "--json")
            # Saving a recipe holds signals back, which only the main thread can do.
            done = call() if "tune" in arguments else line.together(call)[0].result()
            printed = done.stdout  # with the daemon's log, as they share this process
            return json.JSONDecoder().raw_decode(printed[printed.index("{\n") :])[0]

        line.command = command
        with line.running():
            yield line


@pytest.mark.slow
def test_marks_outlive_their_pictures_and_cure_the_false_rejects(line):
    listed = line.command(
        "rejects", "list", "--reason", "defect", "--max-score", 1.2, "--order", "lowest-score"
    )
    assert sorted(one["tablet"] for one in listed["tablets"] if one["picture"]) == FALSE_REJECTS
    line.command("rejects", "mark", *FALSE_REJECTS, "--good")
    line.command("rejects", "mark", CRACKED, "--defective", "--kind", " Crack", "--reason", "<b>long</b>")
    [cracked] = [one for one in line.command("rejects", "list")["tablets"] if one["tablet"] == CRACKED]
    assert (cracked["mark"]["kind"], cracked["mark"]["why"]) == ("crack", "<b>long</b>")
    picture_path(line.records, FALSE_REJECTS[0]).unlink()

    draft = line.command("recipe", "tune")
    assert draft["path"] == str(line.folder / "recipes/old-v2")
    assert sorted(one["tablet"] for one in draft["now_passes"] if one["mark"]) == FALSE_REJECTS
    assert (draft["marks"], draft["still_wrong"], draft["known_defects"]) == (
        {"good": 3, "defective": 1},
        [],
        2,
    )
    replayed = line.command("replay", "26-0412", draft["path"])
    scores = {one["tablet"]: one["new_score"] for one in draft["now_passes"]}
    assert {one["tablet"]: one["new_score"] for one in replayed["changes"]} == {
        27: scores[27],
    }

    line.command("batch", "end")
    line.command("recipe", "use", "old-v2", "--reason", "fewer false rejects")
    shown = line.command("recipe", "show")
    assert (shown["id"], shown["parent"], shown["approval"]) == (draft["recipe"], draft["parent"], None)
    line.command("rejects", "unmark", *FALSE_REJECTS)
    assert [one["tablet"] for one in line.command("rejects", "marks")["marks"]] == [CRACKED]
    again = line.command("recipe", "tune")
    assert (again["marks"], again["now_passes"]) == ({"good": 0, "defective": 1}, [])
    assert {27, 42} <= {one["tablet"] for one in again["now_rejected"]}


def test_only_a_technician_marks_and_the_trail_says_who(line):
    for name in "operator1", "technician1":
        line.add_account(name)
    with pytest.raises(BadInput, match="may not mark"):
        line.ask("mark_tablet", tablet=22, label="good", session=line.log_in("operator1"))
    session = line.log_in("technician1")
    for request, cause in [
        ({"tablet": 5, "label": "good"}, "has no picture"),
        ({"tablet": 10**30, "label": "good"}, "no tablet"),
        ({"tablet": 22, "label": "good", "kind": "chip"}, "has no kind"),
        ({"tablet": 22, "label": "defective", "kind": "../up"}, "A kind of defect"),
    ]:
        with pytest.raises(BadInput, match=cause):
            line.ask("mark_tablet", **request, session=session)
    line.ask("mark_tablet", tablet=22, label="good", session=session)
    line.ask("mark_tablet", tablet=22, label="defective", session=session)
    first, second = line.trail("tablet_marked")
    assert (first.who, second.old["label"], second.new["kind"]) == ("technician1", "good", "other")
    with reading(line.records) as database:
        assert audit.verify(database).faults == []

    [kept] = (line.records / "marks").iterdir()
    shutil.copy(picture_path(line.records, CRACKED), kept)
    with pytest.raises(CheckFailed, match="lost or changed"):
        line.command("recipe", "tune")


def test_a_stopped_station_takes_marks_too(tmp_path):
    station = shutil.copytree(STORED, tmp_path / "station") / "station.yaml"
    with pytest.raises(BadInput, match=r"no tablet 999.*only for 22, 27"):
        invoked("rejects", "mark", 22, 27, 999, "--good", "--config", station)
    invoked("rejects", "unmark", 22, "--config", station)
    with reading(station.with_name("records")) as database:
        assert list(standing_marks(database)) == [27]
        assert audit.verify(database).faults == []


def test_a_station_with_no_verifier_refuses_a_draft_that_needs_one(tmp_path):
    with attended_line(tmp_path) as line:
        line.configure(inference={"verifier": False})
        station = load_station(line.config)
    needy = replace(station.recipe, tuning=Tuning(TuningSettings(needs_verifier=True)))
    with pytest.raises(BadInput, match="--no-verifier"):
        check_recipe_fits(replace(station, recipe=needy))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--sensitivity 0.1", "from 0.8 to 1.5"),
        ("--sensitivity nan", "from 0.8 to 1.5"),
        ("--area 0,0,1,1", "at most 33%"),
        ("--area 0,0,0.2,0.2,9", "is no area"),
        ("--area 0.5,0,0.2,1", "is no area"),
        ("--length 5.8", "two numbers"),
        ("--length 1,100", "must lie"),
        ("--severity chip=harmless", "is no severity"),
        ("--batch 26-0412", "needs the records"),
    ],
)
def test_a_setting_out_of_bounds_is_refused(tmp_path, options, cause):
    with pytest.raises(BadInput, match=cause):
        invoked("recipe", "tune", OLD, "--out", tmp_path / "draft", *options.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_tuning_needs_none_of_the_libraries_for_teaching(tmp_path, monkeypatch):
    for library in "torch", "timm", "onnx", "nncf", "sklearn", "safetensors":
        (tmp_path / f"{library}.py").write_text("raise ModuleNotFoundError(name=__name__)")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{STORED.parents[2]}")
    report = report_of("recipe", "tune", OLD, "--out", tmp_path / "draft", "--sensitivity", 1.4)
    assert report["rejected_after"] > report["rejected_before"]
