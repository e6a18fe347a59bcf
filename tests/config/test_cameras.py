"""The `cameras` section, and the station that it makes."""

import re
from pathlib import Path

import pytest

from pillgate.config.loader import load_config
from pillgate.core.errors import BadInput
from pillgate.daemon.station import Station, check_recipe_fits, differences
from tests.kit import STATION
from tests.virtual_line import virtual_calibration, virtual_recipe

TWO = (
    STATION.replace("150", "350")
    + """\
cameras:
  top:
  bottom:
    path: below
    at_mm: 120
    sees: Underside
    mirrored: yes
"""
)
GENTL = TWO.replace("  kind: shared-memory\n  path: camera\n", "  height: 64\n  line_rate_hz: 17000\n")


@pytest.fixture
def load(tmp_path):
    def load(typed, **options):
        (tmp_path / "station.yaml").write_text(typed)
        return load_config(tmp_path / "station.yaml", **options)

    return load


def test_each_camera_has_what_they_share_and_what_its_own_entry_says(load, tmp_path):
    top, bottom = load(
        TWO + "    mm_per_px: 0.05\n    lanes_from_px: 12\n    features: [Gamma: 1]"
    ).per_camera
    assert [(one.camera_name, one.camera_number) for one in (top, bottom)] == [("top", 0), ("bottom", 1)]
    assert (top.camera.mm_per_px, top.belt.lanes_from_px, top.to_gate_mm) == (0.06, 0, 350)
    assert (bottom.camera.mm_per_px, bottom.belt.lanes_from_px, bottom.to_gate_mm) == (0.05, 12, 230)
    assert (top.camera.features, bottom.camera.features) == ((), (("Gamma", "1"),))
    assert (top.lanes_are_reversed, bottom.lanes_are_reversed) == (False, True)
    assert (top.calibration.name, bottom.calibration) == (
        "calibration.json",
        tmp_path / "calibration-bottom.json",
    )
    assert (bottom.camera.max_delay_ms, bottom.belt.lanes, bottom.camera.sees) == (2, 7, "underside")


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        (TWO.replace("    at_mm: 120\n", ""), "line 19: cameras.bottom.at_mm is missing"),
        (TWO.replace("120", "345"), "line 21: cameras.bottom.at_mm is at the gate or past it"),
        (TWO.replace("120", "12 cm"), "line 21: cameras.bottom.at_mm is '12 cm'. Write a plain number"),
        (TWO.replace("top:", "top: {at_mm: 5}"), "line 18: cameras.top.at_mm is not for the first camera"),
        (STATION.replace("  path:", "  at_mm: 5\n  path:"), "line 4: camera.at_mm is not for the first"),
        (TWO.replace("below", "./camera"), "line 20: cameras.bottom.path is that of top too"),
        (TWO.replace("    path: below\n", ""), "cameras.bottom.path is that of top too"),
        (TWO + "    calibration: calibration.json", "line 24: cameras.bottom.calibration is that of top"),
        (TWO.replace("  path: camera\n", ""), "cameras.top.path is missing"),
        (TWO.replace("0.06", "6"), "line 5: camera.mm_per_px is '6'"),
        (TWO.replace("Underside", "below"), "line 22: cameras.bottom.sees is 'below'"),
        (
            TWO.replace("mirrored", "mirror"),
            "cameras.bottom.mirror is not a known key. Did you mean mirrored?",
        ),
        (TWO + "    max_delay_ms:", "line 24: cameras.bottom.max_delay_ms is empty"),
        (TWO.replace("at_mm", "at"), "Did you mean at_mm?"),
        (TWO + "    side:", "if it is a camera's name, indent it"),
        (TWO + "    scan: area", "cameras.bottom.frame_rate_hz is missing"),
        (TWO + "    scan: triggered", "cameras.bottom.scan is unlike the first camera's"),
        (TWO + "  top:", "line 24: cameras.top is already set on line 18"),
        (TWO.replace("top:", "../top:"), "line 18"),
        (TWO.replace("top:", "Top Side:"), "line 18: 'Top Side' cannot name a camera"),
        (TWO.replace("top:", "top: a"), "line 18: cameras.top is a camera's name"),
        (STATION + "cameras: 2", "line 17: cameras takes 1 to 6 names"),
        (STATION + "cameras: [top, bottom]", "line 17: cameras holds a list, but takes names"),
        (TWO + "".join(f"  c{n}:\n" for n in range(5)), "line 17: cameras takes 1 to 6 names"),
        (GENTL.replace("path: below", "serial: 7"), "cameras.top.serial is missing"),
        (GENTL.replace("path: below", "serial: 7").replace("top:", "top: {serial: 7}"), "is that of top too"),
    ],
)
def test_a_mistake_is_named_where_it_was_typed(load, typed, words):
    with pytest.raises(BadInput, match=re.escape(words)):
        load(typed)


def test_a_command_that_places_no_tablet_needs_no_place(load):
    config = load(TWO.replace("    at_mm: 120\n", ""), is_measured=False)
    assert config.of_camera("Bottom").camera.path.name == "below"


@pytest.mark.parametrize(
    ("typed", "name", "words"),
    [
        (TWO, None, "several cameras.*top, bottom"),
        (TWO, "left", "no camera 'left'"),
        (STATION, "top", "one camera"),
    ],
)
def test_a_camera_that_cannot_be_told_is_refused(load, typed, name, words):
    with pytest.raises(BadInput, match=words):
        load(typed).of_camera(name)


def station_of(config, taught=("top", "bottom")):
    calibrations = tuple(virtual_calibration(64) for _ in config.per_camera)
    return Station(config, Path("r"), virtual_recipe(None, taught), calibrations)


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("120", "121", "at_mm"),
        ("mirrored: yes", "", "mirrored"),
        ("sees: Underside", "max_delay_ms: 3", "max_delay_ms"),
    ],
)
def test_a_later_cameras_place_is_audited_and_needs_a_new_sorting_test(load, old, new, key):
    before, after = station_of(load(TWO)), station_of(load(TWO.replace(old, new)))
    assert f"cameras.bottom.{key}" in differences(before.facts, after.facts)[1]
    assert list(differences(before.placement, after.placement)[1]) == [f"cameras.bottom.{key}"]


@pytest.mark.parametrize(
    ("typed", "taught", "words"),
    [
        (STATION, ("top", "bottom"), "the cameras top, bottom, but the station has one camera"),
        (TWO, (), "one camera, but the station has the cameras top, bottom"),
        (TWO, ("top", "side"), "the cameras top, side, but"),
        (TWO + "    mm_per_px: 0.05", ("top", "bottom"), "Camera bottom: r was taught at 0.06 mm"),
    ],
)
def test_a_recipe_must_have_a_fitting_model_for_each_camera_and_no_more(load, typed, taught, words):
    with pytest.raises(BadInput, match=words):
        check_recipe_fits(station_of(load(typed), taught))


def test_the_manuals_station_with_two_cameras_loads(load):
    manual = (Path(__file__).parents[2] / "docs/cameras.md").read_text()
    config = load(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    assert [one.camera_name for one in config.per_camera] == ["top", "bottom"]
