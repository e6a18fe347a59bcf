import pytest

from tests.kit import refusal_of, report_of

DENSE = """\
calibration: calibration.json
camera: {mm_per_px: 0.06, height: 128, line_rate_hz: 6667, max_delay_ms: 4}
belt: {lanes: 2, max_speed_mm_s: 400, min_gap_mm: 4}
gate: {kind: jet, distance_mm: 300, valve_ms: 3, air_switch: true, ready_stops_feeder: true}
plc: {port: not-bought-yet, mm_per_count: 0.05, scan_ms: 5}
"""


@pytest.fixture
def plan(tmp_path, pillgate):
    def arguments(*changes):
        text = DENSE
        for old, new in changes:
            text = text.replace(old, new)
        (tmp_path / "station.yaml").write_text(text)
        return "check", "--plan", "--config", tmp_path / "station.yaml", "--tablet-mm", 18

    return arguments


def test_a_plan_needs_no_device_recipe_or_calibration(pillgate, plan):
    result = pillgate(*plan())
    assert result.returncode == 0
    for words in "Least gap 5.0 mm", "costs up to 2 good tablets,", "they eject nothing", "The plan holds":
        assert words in " ".join(result.stdout.split())


def test_a_plan_gives_its_budget_as_json(plan):
    budget = report_of(*plan(("min_gap_mm: 4", "min_gap_mm: 4.8")))["budget"]
    assert (budget["available_ms"], budget["spacing"]["lost_per_reject"]) == (750, 1)


def test_a_plan_names_the_key_that_it_lacks(plan):
    changes = ("height: 128, line_rate_hz: 6667", "kind: shared-memory, path: camera")
    assert "camera.height is missing" in refusal_of(*plan(changes))
