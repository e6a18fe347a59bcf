"""Which engine is taken, and what the cache may and may not spare it."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from pillgate.core.errors import CheckFailed, extra_cure
from pillgate.core.progress import silently
from pillgate.inference.cascade import open_stages
from pillgate.inference.choice import EngineFault
from pillgate.inference.detector import open_detector
from pillgate.inference.engines import cache
from pillgate.inference.engines import selection as candidates
from pillgate.inference.engines.cache import CacheEntry, cache_folder
from pillgate.inference.engines.selection import Candidate
from pillgate.inference.recipe import SampleKind, join_cameras, load_recipe
from tests.inference.faults import Honest


@pytest.fixture(scope="module")
def recipe(recipe_folder):
    return load_recipe(recipe_folder)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PILLGATE_CACHE", str(tmp_path / "cache"))


class Parrot(Honest):
    """Answers with the recipe's own maps, times `gain`, and counts what it is asked."""

    def __init__(self, recipe, name, gain=1.0):
        self.name, self.gain, self.library, self.opened, self.scored = name, gain, "1.0", 0, 0
        self._maps = dict(zip(map(bytes, recipe.reference.crops), recipe.stage1.maps, strict=True))

    def open(self):
        self.opened += 1
        return self

    def maps_of(self, crops):
        self.scored += len(crops)
        return self.gain * np.array([self._maps[bytes(crop)] for crop in crops])


def failing(error):
    def fail(*_):
        raise error

    return fail


@pytest.fixture
def offer(monkeypatch):
    def family(offered):
        if isinstance(offered, Exception):
            return failing(offered)
        return lambda _: [Candidate(each.name, "bench", each.library, each.open) for each in offered]

    def offer(**families):
        for name in candidates.FAMILIES:
            offered = families.get(name.replace("-", "_"), EngineFault(f"No {name} here."))
            monkeypatch.setitem(candidates.FAMILIES, name, family(offered))

    return offer


def test_every_cameras_model_takes_the_best_family_that_can_run_them_all(recipe, offer, monkeypatch):
    def on_card(request):
        opens = {"top": Parrot(recipe, "card").open, "bottom": failing(EngineFault("The card is full."))}
        return [Candidate("card", "bench", "1.0", opens[request.recipe.camera])]

    offer(openvino=[Parrot(recipe, "processor")])
    monkeypatch.setitem(candidates.FAMILIES, "tensorrt", on_card)
    stages = open_stages(join_cameras({"top": recipe, "bottom": recipe}).per_camera, 1)
    assert [stage.choice.engine for stage in stages] == ["processor"] * 2
    assert stages[0].choice.passed_over["tensorrt"] == "Camera bottom: The card is full."


def test_auto_takes_the_best_that_works_and_says_why_not_the_others(recipe, offer):
    crashing = Parrot(recipe, "crashing")
    crashing.open = failing(RuntimeError("out of\nmemory"))
    offer(
        tensorrt=ModuleNotFoundError(name="tensorrt"),
        torch_cuda=[crashing],
        openvino=[Parrot(recipe, "coarse", 0.8), Parrot(recipe, "fine"), Parrot(recipe, "exact")],
    )
    choice = open_detector(recipe).choice
    assert (choice.engine, list(choice.passed_over)) == ("fine", ["tensorrt", "torch-cuda", "coarse"])
    assert extra_cure("gpu") in choice.passed_over["tensorrt"]
    assert "out of memory" in choice.passed_over["torch-cuda"]
    assert "differs from the recipe's reference by 20.0%" in choice.passed_over["coarse"]


def test_a_named_engine_that_cannot_start_is_an_error(recipe, offer):
    offer(tensorrt=[Parrot(recipe, "bent", 0.8)], openvino=[Parrot(recipe, "sound")])
    with pytest.raises(CheckFailed, match=r"The engine tensorrt cannot start\. bent differs"):
        open_detector(recipe, engine="tensorrt")
    offer()
    with pytest.raises(CheckFailed, match="No engine can run this recipe"):
        open_detector(recipe)


def test_a_recipe_that_misses_its_defects_is_not_offered_to_further_engines(recipe, offer):
    spare = Parrot(recipe, "spare")
    offer(openvino=[Parrot(recipe, "exact")], torch_cpu=[spare])
    kinds = recipe.reference.kinds.copy()
    kinds[:5] = SampleKind.PLAIN
    with pytest.raises(CheckFailed, match="catches only"):
        open_detector(replace(recipe, reference=replace(recipe.reference, kinds=kinds)))
    assert not spare.opened


def test_a_second_start_scores_a_few_crops_and_opens_no_refused_engine(recipe, offer):
    offer(openvino=[coarse := Parrot(recipe, "coarse", 0.8), exact := Parrot(recipe, "exact")])
    first = open_detector(recipe)
    exact.scored = 0
    second = open_detector(recipe)
    assert (first.choice.cached, second.choice.cached) == (False, True)
    assert (second.threshold, second.parity_error) == (first.threshold, first.parity_error)
    assert second.choice.passed_over == first.choice.passed_over
    assert (coarse.opened, second.engine) == (1, exact)
    assert 2 <= exact.scored - len(second.probe_crops) <= 4

    coarse.gain = 1
    assert open_detector(recipe, anew=True).engine is coarse


def test_a_stale_proof_sets_no_threshold_and_lets_no_engine_in(recipe, offer):
    offer(openvino=[engine := Parrot(recipe, "drifting")])
    before = open_detector(recipe).threshold
    engine.gain = 1.001
    assert open_detector(recipe).threshold == pytest.approx(1.001 * before, rel=1e-5)
    engine.gain = 0.8
    with pytest.raises(CheckFailed, match="differs"):
        open_detector(recipe)
    engine.gain = 1
    assert open_detector(recipe).threshold == before


def test_a_proof_belongs_to_its_model_and_library_but_not_to_the_settings(recipe, offer):
    offer(openvino=[engine := Parrot(recipe, "exact")])
    before = open_detector(recipe).threshold
    stricter = replace(recipe, settings=recipe.settings.model_copy(update={"false_reject_rate": 0.2}))
    assert open_detector(stricter).choice.cached
    assert open_detector(stricter).threshold < before
    assert not open_detector(replace(recipe, stage1=replace(recipe.stage1, onnx=b"another"))).choice.cached
    engine.library = "2.0"
    assert not open_detector(recipe).choice.cached


def test_a_proof_made_without_checksums_does_not_count(recipe, offer):
    offer(openvino=[Parrot(recipe, "exact")])
    open_detector(recipe)
    [path] = cache_folder().glob("*.cached")
    content = b"{" + path.read_bytes().partition(b"{")[2]
    path.unlink()
    fingerprint = candidates.EngineRequest(recipe.stage1, recipe, 0, silently, False).fingerprint
    CacheEntry("proof", fingerprint, "exact", "bench", "1.0").write(content)  # where such a proof was kept
    assert not open_detector(recipe).choice.cached


@pytest.mark.parametrize(
    "damage",
    [lambda stored: stored[:-9], lambda stored: stored.replace(b", 0.", b", 9.", 1), lambda stored: b""],
    ids=["cut short", "one digit", "empty"],
)
def test_a_damaged_proof_is_made_again(recipe, offer, damage):
    offer(openvino=[Parrot(recipe, "exact")])
    before = open_detector(recipe).threshold
    [path] = cache_folder().glob("*.cached")
    path.write_bytes(damage(path.read_bytes()))
    detector = open_detector(recipe)
    assert (detector.choice.cached, detector.threshold) == (False, before)
    assert open_detector(recipe).choice.cached


def test_a_cache_that_cannot_be_written_stops_nothing(recipe, offer):
    cache_folder().write_text("in the way")
    offer(openvino=[Parrot(recipe, "exact")])
    assert [open_detector(recipe).choice.cached for _ in range(2)] == [False, False]


@pytest.mark.parametrize("stale", [False, True])
def test_of_several_starts_at_once_one_proves_and_the_others_say_that_they_wait(recipe, offer, stale):
    if stale:
        offer(openvino=[Parrot(recipe, "exact", 1.001)])
        open_detector(recipe)
    offer(openvino=[candidate := Parrot(recipe, "exact")])
    candidate.open = lambda: Parrot(recipe, "exact")
    all_announced, announced = threading.Barrier(3, timeout=30), []

    def progress(steps, work):
        announced.append(work.split()[0])
        if len(announced) <= 3:
            all_announced.wait()
        return steps

    with ThreadPoolExecutor(3) as pool:
        choices = list(pool.map(lambda _: open_detector(recipe, progress=progress).choice, range(3)))
    assert announced.count("Proving") == 1
    assert announced.count("Waiting") >= 2
    assert sorted(choice.cached for choice in choices) == [False, True, True]
    assert len({choice.threshold for choice in choices}) == 1


HOLDER = """
from pillgate.core.progress import silently
from pillgate.inference.engines.cache import CacheEntry
with CacheEntry("plan", "a").lock(silently, "a"):
    print(flush=True)
    input()
"""


def test_a_lock_holds_up_no_other_entry_and_ends_with_its_killed_holder():
    waited_for = []

    def kill_the_holder(steps, work):
        waited_for.append(work.split()[-1])
        holder.kill()
        return steps

    with subprocess.Popen(
        [sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        for name in "ba":
            with CacheEntry("plan", name).lock(kill_the_holder, name):
                pass
    assert waited_for == ["a"]


def test_writers_of_one_entry_never_leave_it_damaged():
    contents = [bytes([value]) * 200_000 for value in range(4)]

    def write_and_read(content):
        entry = CacheEntry("plan", "a")
        entry.write(content)
        return entry.read()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, 25 * contents)) <= set(contents)
    assert len(list(cache_folder().iterdir())) == 1


def test_an_entry_is_never_anothers_and_goes_when_long_unused():
    old, used, copied = (CacheEntry("plan", name) for name in "abc")
    for entry in (old, used):
        entry.write(b"plan")
    for entry in (old, used):
        os.utime(entry.path, (0, 0))
    copied.path.write_bytes(used.path.read_bytes())
    assert (used.read(), copied.read()) == (b"plan", None)
    copied.write(b"its own")
    assert (old.read(), used.read()) == (None, b"plan")


def test_the_services_user_gets_the_services_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("PILLGATE_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "mine"))
    monkeypatch.setattr(cache, "SERVICE_FOLDER", tmp_path)
    assert cache_folder() == tmp_path / "engines"
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    assert cache_folder() == tmp_path / "mine/pillgate"
