"""The pool's workers: their results, their probes under any load, and what becomes of one that fails."""

import math
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import cv2
import pytest

from pillgate.core.band import Band
from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.core.time import LONG_AGO
from pillgate.core.verdicts import Reason
from pillgate.daemon.ipc.messages import Failed, Inspected
from pillgate.daemon.ipc.pool import PREPARING_S, PoolWorker, StagePool
from pillgate.daemon.ipc.supervisor import START_S, Worker
from pillgate.daemon.pipeline import INFERENCE_SILENCE_S
from pillgate.inference.choice import Choice, Preparing
from pillgate.inference.detector import open_detector
from pillgate.inference.recipe import load_recipe
from pillgate.tracking.part import PartState, Result
from tests.daemon.kit import AnyStage, Queue, blob_of, real_pool
from tests.kit import tablet
from tests.traffic import traffic
from tests.virtual_line import VirtualLine

TICK_S = 0.001
READY = Choice("any", 1.0)


@pytest.fixture(scope="module")
def recipe(recipe_folder):
    """With a doubt band, so that it has a stage 2."""
    recipe = load_recipe(recipe_folder)
    band = recipe.settings.band or Band(low=0.8, high=1.3, verifier_weight=0.5, limit=1)
    return replace(recipe, settings=recipe.settings.model_copy(update={"band": band}))


def blotted():
    picture = tablet().copy()
    return cv2.circle(picture, (picture.shape[1] // 2, picture.shape[0] // 2), 14, (90, 20, 110), -1)


def test_every_worker_scores_as_the_detector_does_and_names_what_it_cannot_score(recipe):
    detector, blobs = open_detector(recipe, 1, "openvino"), [blob_of(tablet()), blob_of(blotted())]
    crops = [recipe.product.crops(blob.patch)[0].pixels for blob in blobs]
    with real_pool(recipe, 1, workers=2) as real:
        good, bad, small = map(real.ring.put, [*blobs, blob_of(cv2.resize(tablet(), None, fx=0.7, fy=0.7))])
        real.until(lambda: all(one.answered > LONG_AGO for one in real.pool.workers))
        scores = sorted(one.score for one in real.results_of([good, bad] * 4))
        faults = {one.fault for one in real.results_of([small, 99])}
        crop, anomaly_map = real.ring.anomaly_map(bad, blobs[1].patch)
    assert scores == [detector.score(crops[0])] * 4 + [detector.score(crops[1])] * 4
    assert faults == {Reason.TOO_SMALL, Reason.INFERENCE_LOST}
    assert (real.pool.choice.engine, real.pool.choice.threshold) == (detector.engine.name, detector.threshold)
    assert anomaly_map.max() == pytest.approx(scores[-1])
    assert cv2.absdiff(crop, crops[1]).mean() < 3


def test_two_workers_hold_twice_the_rate_of_one():
    feed = traffic(2, gaps_mm=(26, 60), bad_share=0)
    one, two = (VirtualLine(feed, seconds_per_crop=0.014, workers=count).run() for count in (1, 2))
    assert one.report["late"] > len(feed) / 4
    assert two.report["late"] < len(feed) / 50


class Puppet:
    """In a process's place."""

    def __init__(self, *says):
        self.says, self.pid = list(says), None

    def start(self):
        self.pid = 1
        return True

    def receive(self):
        while self.says and self.pid:
            yield self.says.pop(0)

    def send(self, message):
        pass

    def kill(self):
        self.pid = None


def pool_of(queue, *puppets, stage=1, most=4):
    workers = [PoolWorker(Worker("inference", puppet), stage, queue) for puppet in puppets]
    pool = StagePool(workers, stage, queue, most)
    pool.step(0)
    return pool


def answer(pool, puppet, scores, time=1):
    puppet.says.append(Inspected(list(map(Result, scores)), 0.001))
    pool.step(time)


@pytest.mark.parametrize("bad", [math.nan, math.inf, 0.0])
def test_one_bad_score_loses_all_its_jobs_and_the_process(bad):
    puppet, queue = Puppet(READY), Queue()
    pool, parts = pool_of(queue, puppet), [queue.add(1), queue.add(2)]
    pool.step(1)
    answer(pool, puppet, [])  # the first probe
    answer(pool, puppet, [0.5, bad], 1.01)
    assert [part.reason for part in parts] == [Reason.INFERENCE_LOST, Reason.BAD_SCORE]
    assert (puppet.pid, pool.answered) == (None, LONG_AGO)


@pytest.mark.parametrize(("says", "patience_s"), [([], START_S), ([Preparing("Building")], PREPARING_S)])
def test_a_start_may_take_longer_only_while_an_engine_is_being_built(says, patience_s):
    puppet = Puppet(*says)
    pool = pool_of(Queue(), puppet)
    for time, pid in [(0, 1), (patience_s - 1, 1), (patience_s + 1, None)]:
        pool.step(time)
        assert puppet.pid == pid
    assert "before it was ready" in str(pool.failure)


@pytest.mark.parametrize("other", [Failed(CheckFailed("The card is full.")), Choice("another", 2.0)])
def test_a_worker_that_cannot_have_the_others_engine_is_retired(other):
    puppets = Puppet(READY), Puppet(other)
    pool = pool_of(Queue(), *puppets)
    for time in (0.1, 0.2, 0.9):
        pool.step(time)
    assert (pool.choice, pool.has_started, pool.failure) == (READY, True, None)
    assert [puppet.pid for puppet in puppets] == [1, None]


def test_retired_workers_come_back_once_their_engine_is_the_pools():
    puppets, other = (Puppet(READY), Puppet(READY)), Choice("another", 2.0)
    pool = pool_of(Queue(), *puppets)
    pool.step(0.1)
    for puppet in puppets:  # the card is lost to one after the other
        puppet.says.append(other)
        pool.step(0.2)
    assert (pool.choice, pool.is_complete) == (other, False)
    puppets[0].says.append(other)
    for time in (0.8, 0.9):
        pool.step(time)
    assert pool.is_complete


class SoundPuppet(Puppet):
    """On a virtual clock. It notes when each request came, and its size."""

    def __init__(self, seconds_each):
        super().__init__(READY)
        self.seconds_each, self.requests, self.time, self._busy = seconds_each, [], 0, None

    def send(self, image_ids):
        self.requests.append((self.time, len(image_ids)))
        self._busy = self.time + max(1, len(image_ids)) * self.seconds_each, len(image_ids)

    def receive(self):
        if self._busy and self.time >= self._busy[0]:
            self.says.append(Inspected([Result(2.0)] * self._busy[1], self.seconds_each))
            self._busy = None
        return super().receive()

    @property
    def probes(self):
        return [time for time, size in self.requests if not size]


@pytest.mark.parametrize(
    ("stage", "seconds_each", "longest_s"), [(1, 0.004, 0.62), (1, 0.2, 7.2), (2, 0.01, 2.03), (2, 0.2, 7.2)]
)
def test_a_queue_that_never_empties_delays_no_probe_and_probes_cost_little(stage, seconds_each, longest_s):
    puppet, queue = SoundPuppet(seconds_each), AnyStage()
    pool = pool_of(queue, puppet, stage=stage)
    pool.workers[0].seconds_each = seconds_each
    for tick in range(30_000):
        for _ in range(4 - len(queue.waiting_for(1))):
            queue.add(1)
        puppet.time = time = tick * TICK_S
        pool.step(time)
        assert time < 0.3 or time - pool.answered < INFERENCE_SILENCE_S
    assert max(later - earlier for earlier, later in pairwise([0, *puppet.probes, time])) < longest_s
    assert len(puppet.probes[1:]) / sum(size for _, size in puppet.requests) < 0.031


def test_a_probe_waits_for_a_gap_while_the_line_has_gaps():
    puppet, queue = SoundPuppet(0.004), Queue()
    pool = pool_of(queue, puppet)
    for tick in range(5000):
        if tick % 20 == 10:
            queue.add(tick)
        asked, puppet.time = len(puppet.requests), tick * TICK_S
        pool.step(puppet.time)
        assert not (queue.waiting_for(1) and len(puppet.requests) > asked), "a probe went ahead of a tablet"
    assert len(puppet.probes) > 5 / 0.6


def test_a_new_engine_gets_no_tablet_and_clears_no_alarm_before_its_first_probe():
    puppet, queue = Puppet(READY), Queue()
    pool, part = pool_of(queue, puppet), queue.add(1)
    pool.step(1)
    assert (part.views[0].is_with_worker, pool.answered) == (False, LONG_AGO)
    answer(pool, puppet, [], 1.01)
    assert (part.views[0].is_with_worker, pool.answered) == (True, 1.01)

    # Scores alone keep the alarm off only as long as that probe vouches for them.
    answer(pool, puppet, [0.5], 3)
    assert 3 - pool.answered > INFERENCE_SILENCE_S


@pytest.mark.parametrize(("failing", "lost"), [(0, [0, 1, 2, 3]), (1, [1, 2])])
def test_no_pass_is_left_to_rest_on_an_engine_that_has_failed(failing, lost):
    """Part 0 is clearly good, 1 is verified, 2 is with stage 2, and 3 waits for it."""
    queue = Queue(Band(low=0.8, high=1.3, verifier_weight=0.5, limit=1))
    parts, puppets = [queue.add(number) for number in range(4)], [Puppet(READY), Puppet(READY)]
    pools = pool_of(queue, puppets[0]), pool_of(queue, puppets[1], stage=2, most=1)
    for pool, puppet, scores in zip(pools, puppets, ([0.5, 0.9, 0.9, 0.9], [0.5]), strict=True):
        pool.step(1)
        answer(pool, puppet, [])
        answer(pool, puppet, scores)
    assert [part.state for part in parts] == [PartState.GOOD] * 2 + [PartState.INSPECTING] * 2
    assert [part.views[0].is_with_worker for part in parts] == [False, False, True, False]

    puppets[failing].says.append(Failed(CheckFailed("The probe has failed.")))
    pools[failing].step(1.1)
    assert [number for number, part in enumerate(parts) if part.reason is Reason.INFERENCE_LOST] == lost


@pytest.mark.slow
@pytest.mark.parametrize("stage", [1, 2])
@pytest.mark.parametrize("fault", ["last_map", "blind"])
def test_a_busy_engine_that_fails_is_replaced(recipe, tmp_path, monkeypatch, fault, stage):
    monkeypatch.setattr("pillgate.daemon.ipc.pool.MODULE", "tests.daemon.faulty_worker")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setenv("FAULT", fault)
    monkeypatch.setenv("FAULT_SWITCH", str(switch := tmp_path / "on"))
    with real_pool(recipe, stage, most=1) as real:
        sound, _ = real.scores_of([blotted(), tablet()])
        assert sound > 1

        struck, give_up, bad = real.pid, now() + 12, real.ring.put(blob_of(blotted()))
        real.queue.results = []

        def is_replaced():
            assert now() < give_up, f"{len(real.queue.results)} blotted tablets were scored"
            if not real.queue.waiting_for(1):  # so the engine is never idle
                real.queue.add(bad)
            return real.pid != struck

        switch.touch()
        real.queue.add(bad)
        real.until(is_replaced)
        assert real.pool.answered == LONG_AGO
        assert fault == "blind" or not any(one.score for one in real.queue.results)  # only a probe finds that

        switch.unlink()
        real.queue.reject_all(Reason.STOPPED)
        assert real.scores_of([blotted()]) == [sound]
