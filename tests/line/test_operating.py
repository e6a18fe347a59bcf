"""Batches, changeovers, challenges and records, on the running line."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from pillgate.imaging.files import list_pictures
from pillgate.inference.recipe import load_recipe, save_recipe
from pillgate.rig.cutouts import canaries
from pillgate.rig.runs.processes import alarms_of
from tests.kit import assert_good_tablets_pass, pillgate, report_of, wait_for
from tests.line.station import in_turn, kill_at_random


@pytest.fixture
def cutouts(taught_cutouts):
    """Every tenth is a canary."""
    half, blot = canaries(taught_cutouts[0])
    return [*taught_cutouts[:9], blot, *taught_cutouts[9:18], half]


def actions(station):
    return [entry["action"] for entry in station.ask("audit", "list")["entries"]]


def test_a_batch_from_its_start_to_its_archive(station, tmp_path):
    station.change(records={"require_batch": True, "pass_sample": 3})
    with station.start() as daemon:
        daemon.wait_until_running("held")
        assert station.judged(station.feed(7, seconds=0.3), 7)["passed"] == 0
        station.ask("batch", "start", "007")
        daemon.wait_until_running()
        at_gate = station.judged(station.feed(60, seconds=2.5), 60)
        assert "007 is open" in station.refusal("batch", "start", "008")
        seal = station.ask("batch", "end")["seal"]
        assert "is taken" in station.refusal("batch", "start", "007")

        report = station.ask("report", "007")
        assert (report["seal"], report["plc"]["difference"], report["gaps"]) == (seal, 0, [])
        assert report["plc"]["used"] <= at_gate["passed"] <= report["plc"]["used"] + report["plc"]["dropped"]
        assert_good_tablets_pass(at_gate)
        assert at_gate["passed"] / 2 < report["passed"] < report["seen"]
        assert report["setups"][0]["recipe"] == daemon.status()["recipe"]
        assert (report["recipe"]["id"], report["station"]["name"]) == (daemon.status()["recipe"], "station")
        assert [one["result"] for one in report["limits"][:4]] == ["pass"] * 4
        [engines], stated = report["engines"], daemon.status()["engines"]
        assert engines == stated | {"from": engines["from"]}
        assert min(stated["stage1.threshold"], stated["stage2.threshold"]) > 0
        assert "OpenVINO 20" in stated["stage1.library"] and stated["stage1.device"]
        assert "no_batch" in station.ask("batch", "list")["batches"][0]["counts"]

        same = station.ask("replay", "007", tmp_path / "recipe")
        assert [one for one in same["changes"] if abs((one["old_score"] or 0) - 1) > 0.1] == []
        recipe = load_recipe(tmp_path / "recipe")
        geometry = recipe.settings.geometry
        narrow = geometry.model_copy(update={"area": geometry.area.model_copy(update={"high": 1})})
        save_recipe(
            replace(recipe, settings=recipe.settings.model_copy(update={"geometry": narrow})),
            tmp_path / "other",
        )
        changes = station.ask("replay", "007", tmp_path / "other")["changes"]
        assert 0 < len(changes) < same["replayed"]
        assert {(one["was"], one["would_be"]) for one in changes} == {("good", "too_large")}

        (tmp_path / "recipe/settings.json").write_text("replaced")
        station.ask("batch", "archive", "007", "--out", tmp_path / "archive", "--reason", "released")
        moved = [path.relative_to(tmp_path / "archive") for path in tmp_path.glob("archive/pictures/*/*")]
        wait_for(lambda: moved and not any((tmp_path / "records" / path).exists() for path in moved))
    assert report_of("report", "007", "--records", tmp_path / "archive") == report
    assert load_recipe(tmp_path / "archive/recipes" / recipe.id).id == report["recipe"]["id"]
    assert station.ask("audit", "verify", "--seal", seal)["elsewhere"] == ["007"]


def test_a_challenge_ejects_everything_through_a_restart_and_names_what_was_missed(station):
    with station.start() as daemon:
        daemon.wait_until_running()
        station.ask("challenge", "start")
        daemon.kill()
        daemon.start()
        daemon.wait_until_running("held")
        assert station.judged(station.feed(40, seconds=2), 40)["passed"] == 0
        ended = pillgate("challenge", "end", "--fed", 40, "--config", station.config, "--json")
        result = json.loads(ended.stdout)
        assert (ended.returncode, "would pass" in ended.stderr) == (1, True)
        assert 0 < result["caught"] < result["missed"]
        assert daemon.status()["held"] == "challenge"
        assert "A challenge is running" in station.refusal("challenge", "start")
        pillgate("challenge", "end", "--reason", "good tablets were fed", "--config", station.config)
        daemon.wait_until_running()

        station.ask("challenge", "start")
        station.judged(station.play(in_turn(station.cutouts, 20, 1, station.rig.view, [9])), 20)
        for options in (["--fed", 25], ["--fed", 20], [], ["--reason", "."]):
            ended = pillgate("challenge", "end", *options, "--config", station.config)
            assert (ended.returncode, "of 25 were found defective. The gates stay" in ended.stderr) == (
                1,
                True,
            )
        station.ask("challenge", "start")
        assert daemon.status()["held"] == "challenge"
    [batch] = station.ask("batch", "list")["batches"]
    report = station.ask("report", batch["name"])
    assert [(one["outcome"], one["fed"], one["failed_attempts"]) for one in report["challenges"]] == [
        ("overridden", 40, 1),
        ("failed", 25, 4),
        ("running", None, 0),
    ]
    assert report["challenges"][0]["why"] == "good tablets were fed"


def test_a_recipe_is_changed_between_batches_and_a_bad_change_leaves_the_old(station, tmp_path):
    recipe = load_recipe(tmp_path / "recipe")
    other = save_recipe(
        replace(recipe, settings=recipe.settings.model_copy(update={"seed": 9})), tmp_path / "other"
    )
    save_recipe(
        replace(recipe, reference=replace(recipe.reference, crops=recipe.reference.crops[::-1])),
        tmp_path / "unsound",
    )
    station.change(inference={"engine": "openvino"})  # or torch is loaded, only to refuse the unsound one too
    with station.start() as daemon:
        daemon.wait_until_running()
        assert station.ask("recipe", "list")["recipes"] == ["other", "recipe", "unsound"]
        assert "has no recipe ../recipe" in station.refusal("recipe", "use", "../recipe", "--reason", "why")
        failed = pillgate("recipe", "use", "unsound", "--reason", "why", "--config", station.config)
        assert (failed.returncode, daemon.status()["recipe"]) == (1, recipe.id)

        assert station.ask("recipe", "use", "other", "--reason", "next order")["new"]["recipe.id"] == other
        daemon.wait_until_running()
        station.ask("batch", "start", "A")
        assert "A is open" in station.refusal("recipe", "use", "recipe", "--reason", "why")
        daemon.wait_until_running()
        assert_good_tablets_pass(station.judged(station.feed(14, seconds=1), 14))
        assert daemon.status()["pids"]["main"] == daemon.process.pid
    station.change(belt={"max_defects_in_a_row": 30})
    with station.start() as daemon:
        status = daemon.wait_until_sound()
        assert (status["recipe"], status["batch"], alarms_of(status)) == (other, "A", {"batch_disturbed"})
        station.ask("batch", "end")
        daemon.wait_until_running()
    entries = station.ask("audit", "list")["entries"]
    changed, edited = (one for one in entries if one["why"])
    assert (changed["action"], changed["old"]["recipe.id"], changed["why"]) == (
        "recipe_changed",
        recipe.id,
        "next order",
    )
    assert (edited["action"], edited["old"], edited["new"]) == (
        "edited_by_hand",
        {"belt.max_defects_in_a_row": 20},
        {"belt.max_defects_in_a_row": 30},
    )


def test_a_reload_takes_good_settings_and_keeps_the_old_over_bad_ones(station, tmp_path):
    good = station.config.read_text()
    with station.start() as daemon:
        daemon.wait_until_running()
        station.config.write_text(good + "nonsense: [")
        daemon.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "reload_refused" in station.log.read_text())
        for change, message in (
            ({"camera": {"gain_db": 3}}, "pillgate calibrate"),
            ({"page": {"port": 1}}, "Restart it"),
            ({"plc": {"port": "calibration.json"}}, "not a working serial port"),
        ):
            station.config.write_text(good)
            station.change(**change)
            assert message in station.refusal("reload", "--reason", "why")
        station.config.write_text(good)
        station.change(records={"require_batch": True})
        assert station.ask("reload", "--reason", "audit finding")["new"] == {"records.require_batch": True}
        daemon.wait_until_running("held")
    assert actions(station) == ["daemon_started", "first_settings", "engines_changed", "settings_changed"]


def test_capture_works_through_the_daemon_which_ejects_until_the_caller_has_gone(station, tmp_path):
    with station.start() as daemon, ThreadPoolExecutor() as pool:
        daemon.wait_until_running()
        capture = pool.submit(
            station.ask, "capture", "--out", tmp_path / "out", "--count", 5, "--seconds", 20
        )
        wait_for((tmp_path / "out").exists)
        assert station.judged(station.feed(20, seconds=1), 20)["passed"] == 0
        assert capture.result()["captured"] == len(list_pictures(tmp_path / "out")) == 5
        daemon.wait_until_running()


def test_missing_devices_are_waited_for(station, tmp_path):
    station.change(camera={"path": "camera"}, plc={"port": "port"})
    with station.start() as daemon:
        wait_for(lambda: "camera_failed" in station.log.read_text())
        assert station.log.read_text().count("waiting_for_device") == 2
        (tmp_path / "camera").symlink_to(station.rig.camera)
        (tmp_path / "port").symlink_to(station.rig.port)
        daemon.wait_until_running()


def test_after_kills_every_pass_has_its_row_and_the_records_show_their_gaps(station):
    report, at_gate = kill_at_random(station, 2, np.random.default_rng(0))
    assert station.ask("audit", "verify")["faults"] == []
    assert (len(report["gaps"]), report["rows_in_doubt"], at_gate["unproven_passes"]) == (2, 0, 0)
    assert report["plc"]["used"] <= at_gate["passed"] <= report["plc"]["used"] + report["plc"]["dropped"]
    assert at_gate["passed"] <= report["passed"] + report["unconfirmed"]
    assert (report["plc"]["difference"], report["plc"]["doubts"]) == (0, [])
