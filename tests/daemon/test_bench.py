import json

import pytest

from pillgate.daemon.bench import report as bench
from pillgate.daemon.bench.steps import BATCHES
from pillgate.daemon.bench.trial import STEP_DOWN
from tests.kit import pillgate, report_of, run_here

pytestmark = pytest.mark.wall_clock


def test_bench_times_each_step_and_steps_down_to_a_rate_that_held(recipe_folder):
    report = report_of("bench", recipe_folder, "--tablets", 40, "--deadline-ms", 2000)
    assert list(report["steps_ms"])[:4] == ["scan and develop", "outline and align", "cut", "stage 1"]
    assert list(report["crops_per_s"]) == ["1", "4", "16"]
    ceilings = report["ceilings_per_s"]
    assert {"grabber", "main loop", "detector", "link", "recorder", "processor"} <= ceilings.keys()
    assert ceilings["main loop"] == pytest.approx(1000 / report["ms_a_tablet"]["main loop"], rel=0.02)
    *failed, held = report["trials"]
    assert all(trial["late"] and not trial["held"] for trial in failed)
    assert (held["late"], held["tablets"] >= 40, held["rate_per_s"]) == (0, True, report["max_rate_per_s"])
    ceiling = report["workers"] * max(report["crops_per_s"].values())
    assert held["rate_per_s"] <= ceiling * STEP_DOWN ** len(failed) + 1


def test_a_deadline_that_no_rate_can_meet_fails(recipe_folder):
    result = pillgate("bench", recipe_folder, "--deadline-ms", 0.01, "--no-verifier")
    assert (result.returncode, "holds no rate" in result.stderr, "Stage 1" in result.stdout) == (
        1,
        True,
        True,
    )


def test_a_deadline_that_only_stage_1_can_meet_is_refused_without_a_trial(recipe_folder, monkeypatch):
    steps = {"stage 1": 0.005, "stage 2": 0.05}, dict.fromkeys(BATCHES, 0.005)
    monkeypatch.setattr(bench, "_time_steps", lambda *_: steps)
    result = run_here("bench", recipe_folder, "--json")
    assert (result.returncode, json.loads(result.stdout)["trials"]) == (1, [])
    assert "105 ms" in result.stderr and "--no-verifier" in result.stderr
