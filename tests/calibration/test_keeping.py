"""The file, its history, and what a configuration makes of it."""

import json
from dataclasses import replace
from html.parser import HTMLParser

import pytest
import yaml
from typer.testing import CliRunner

from pillgate.calibration.guide import Decision, Skipped, Step
from pillgate.calibration.report import report_page
from pillgate.calibration.store import History, Measured, read_calibration
from pillgate.cli.app import app
from pillgate.core.errors import BadInput
from pillgate.daemon.station import fitted
from pillgate.rig.layout import CameraView
from tests.calibration.workbench import Workbench, failures


@pytest.fixture(scope="module")
def runs():
    """By the belt at first, and then by a card under a dimmer lamp."""
    bench = Workbench()
    first = bench.calibrate(Step.BELT)
    bench.change(level=0.8)
    return first, bench.calibrate(Step.LIGHT, active=first.calibration)


@pytest.fixture
def calibration(runs):
    return runs[1].calibration


@pytest.fixture
def history(runs, tmp_path):
    history = History(tmp_path / "calibration.json")
    for run in runs:
        history.activate(run.calibration, history.active())
    return history


def test_a_calibration_names_its_camera_settings_person_and_time(history, runs):
    kept = history.active()
    assert (kept.id, kept.version, kept.who, kept.taken) == (
        runs[1].calibration.id,
        2,
        "tester",
        runs[1].taken,
    )
    assert (kept.camera.serial, kept.steps) == ("RIG-0001", ["light", "flat"])
    assert kept.controls.exposure_us == pytest.approx(40 * 0.775 * 255 / 216 / 0.8, rel=0.03)


@pytest.mark.parametrize(
    "damage",
    [lambda field: field | {"gains": field["gains"][:-400]}, lambda field: field | {"dead": [[0, 9999]]}],
)
def test_damage_is_named(history, damage):
    stored = json.loads(history.path.read_bytes())
    history.path.write_text(json.dumps(stored | {"field": damage(stored["field"])}))
    with pytest.raises(BadInput, match="damaged"):
        read_calibration(history.path)


def test_a_later_format_is_named_as_such(history):
    history.path.write_bytes(history.path.read_bytes().replace(b'"format": 1', b'"format": 2'))
    with pytest.raises(BadInput, match="Upgrade pillgate"):
        read_calibration(history.path)


def test_measured_settings_hold_until_their_keys_are_edited(calibration):
    bench = Workbench()
    assert (
        fitted(bench.config, calibration).camera.controls
        == calibration.controls
        != bench.config.camera.controls
    )
    bench.station["camera"]["exposure_us"] = 30
    with pytest.raises(BadInput, match="but the camera is set to 30 us"):
        fitted(bench.config, calibration)


@pytest.mark.parametrize("change", [{"serial": "OTHER"}, {"offset": (0, 2)}])
def test_another_camera_or_window_is_refused_and_inherits_nothing(calibration, change):
    bench = Workbench()
    bench.identity = replace(bench.identity, **change)
    with pytest.raises(BadInput, match="but the calibration is for RIG-0001"):
        calibration.check_camera(bench.identity)
    bench.station["camera"]["exposure_us"] = 36
    new = bench.calibrate(Step.FOCUS, active=calibration).calibration
    assert (new.settings, new.steps) == ({}, ["focus", "flat"])


def test_the_belt_alone_cannot_replace_a_card_even_at_other_controls(calibration):
    for exposure_us in (40, 30):
        bench = Workbench()
        bench.station["camera"]["exposure_us"] = exposure_us
        assert "calibrate flat" in failures(bench.calibrate(Step.BELT, active=calibration))["Refused"]


def with_measured_gate(calibration):
    gate = Measured(value=162.5, configured=150)
    return calibration.model_copy(update={"settings": {"gate.distance_mm": gate}})


def test_a_measured_gate_never_falls_back_to_the_configurations_guess(runs):
    def skip_gate(step, number, steps):
        if step is Step.GATE:
            bench.ask = skip

    def skip(*_):
        raise Skipped

    bench, active = Workbench(), with_measured_gate(runs[0].calibration)
    assert bench.calibrate(Step.BELT, active=active).calibration.settings == active.settings
    bench.identity = replace(bench.identity, serial="OTHER")
    with pytest.raises(BadInput, match=r"gate\.distance_mm was measured for another view"):
        bench.calibrate(Step.BELT, active=active)
    bench.begin = skip_gate
    run = bench.calibrate(Step.BELT, Step.GATE, active=active)
    assert (run.calibration, list(failures(run))) == (None, ["Outdated"])

    bench = Workbench()
    bench.identity = replace(bench.identity, serial="OTHER")
    bench.station["gate"]["distance_mm"] = 163  # by a tape
    assert bench.calibrate(Step.BELT, active=active).calibration.settings == {}


def test_a_scale_that_moves_the_edge_of_the_view_outdates_the_gates_distance():
    bench = Workbench(CameraView(thin_window=True), target_mm_per_px=(0.0655, 0.0655))
    active = with_measured_gate(bench.calibrate(Step.BELT).calibration)
    run = bench.calibrate(Step.GEOMETRY, active=active)
    assert (run.calibration, list(failures(run))) == (None, ["Outdated"])


def test_new_light_is_not_saved_without_its_flat_field(calibration):
    def skip_flat(findings):
        if findings.step is Step.FLAT:
            raise Skipped
        return Decision.ACCEPT

    bench = Workbench()
    bench.review = skip_flat
    run = bench.calibrate(Step.LIGHT, active=calibration)
    assert (run.calibration, list(failures(run))) == (None, ["Flat field"])


def test_a_step_that_is_tried_again_is_judged_by_its_last_try():
    def refocus(findings):
        bench.change(defocus_px=0)
        return Decision.ACCEPT if findings.passed else Decision.TRY_AGAIN

    bench = Workbench(defocus_px=3)
    bench.review = refocus
    assert bench.calibrate(Step.FOCUS).calibration.steps == ["focus", "belt"]


def test_history_and_rollback(history, runs, tmp_path):
    def command(*arguments):
        result = CliRunner().invoke(app, ["calibrate", *arguments, "--config", str(config), "--json"])
        return json.loads(result.stdout) if result.exit_code == 0 else str(result.exception)

    station = json.loads(json.dumps(Workbench().station)) | {"control_socket": "control"}
    (config := tmp_path / "station.yaml").write_text(yaml.safe_dump(station))
    assert command("rollback")["version"] == 1
    assert history.active().id == runs[0].calibration.id
    assert [(one["version"], one["active"]) for one in command("history")["versions"]] == [
        (1, True),
        (2, False),
    ]
    assert "no earlier" in command("rollback")
    assert "no version 7" in command("rollback", "7")
    assert history.next_version(history.active()) == 3
    with history.locked():
        assert "Somebody else" in command("rollback", "2")
    history.path.write_text("{")
    assert command("rollback")["calibration"] == runs[1].calibration.id


def test_a_check_with_every_step_skipped_proves_nothing(history, tmp_path, monkeypatch):
    def skip(guide, setup):
        raise Skipped

    bench = Workbench()
    station = json.loads(json.dumps(bench.station)) | {"control_socket": "control"}
    (config := tmp_path / "station.yaml").write_text(yaml.safe_dump(station))
    monkeypatch.setattr("pillgate.cli.calibrate.guided.site_of", lambda *_: bench.site)
    monkeypatch.setattr("pillgate.cli.calibrate.guided.TerminalGuide.ask", skip)
    result = CliRunner().invoke(app, ["calibrate", "check", "--config", str(config)])
    assert ("nothing was checked" in str(result.exception), "holds" in result.stdout) == (True, False)


def test_the_report_has_plots_and_keeps_users_text_as_text(runs):
    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)

    tags, page = [], report_page(replace(runs[1], why="<script>alert(1)</script>"), "<i>line</i>").decode()
    Page().feed(page)
    assert tags.count("svg") == 5 <= tags.count("polyline")
    assert not {"script", "i"} & set(tags)
    assert runs[1].calibration.id in page
