"""The engine is probed under any load, and what a failed one scored does not pass."""

import os
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest

from pillgate.core.band import Band
from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.core.time import LONG_AGO
from pillgate.daemon.ipc.messages import Failed, Scored
from pillgate.daemon.ipc.pool import Inference
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.daemon.ipc.supervisor import Worker
from pillgate.daemon.ledger import Part, PartState
from pillgate.daemon.status import INFERENCE_SILENCE_S
from pillgate.inference.choice import Choice
from pillgate.inference.recipe import load_recipe
from pillgate.tracking.scheduler import Scheduler
from tests.daemon.test_inference import Desk, Puppet, scores_of, stepped_until
from tests.inference.test_stale_results import blotted

TICK_S = 0.001


class SoundPuppet(Puppet):
    """A sound child on a virtual clock. It notes when each request came, and its size."""

    def __init__(self, seconds_per_crop):
        super().__init__(Choice("any", 1.0))
        self.seconds_per_crop, self.requests, self.time, self._busy = seconds_per_crop, [], 0, None

    def send(self, image_ids):
        self.requests.append((self.time, len(image_ids)))
        self._busy = self.time + max(1, len(image_ids)) * self.seconds_per_crop, len(image_ids)

    def receive(self, time):
        self.time = time
        if self._busy and time >= self._busy[0]:
            self.says.append(Scored([0.5] * self._busy[1], self.seconds_per_crop))
            self._busy = None
        return super().receive(time)

    @property
    def probes(self):
        return [time for time, size in self.requests if not size]


@pytest.mark.parametrize(
    ("verifying", "seconds_per_crop", "longest_s"),
    [(False, 0.004, 0.62), (False, 0.2, 7.2), (True, 0.01, 2.03), (True, 0.2, 7.2)],
)
def test_a_queue_that_never_empties_delays_no_probe_and_probes_cost_little(
    verifying, seconds_per_crop, longest_s
):
    worker, context = SoundPuppet(seconds_per_crop), Desk()
    inference = Inference(worker, context, 4, verifying=verifying)
    inference.seconds_per_crop = seconds_per_crop
    for tick in range(30_000):
        context.waiting = [1, 2, 3, 4]
        inference.step(time := tick * TICK_S)
        assert time < 0.3 or time - inference.answered < INFERENCE_SILENCE_S
    assert max(later - earlier for earlier, later in pairwise([0, *worker.probes, time])) < longest_s
    assert len(worker.probes[1:]) / sum(size for _, size in worker.requests) < 0.031


def test_a_probe_waits_for_a_gap_while_the_line_has_gaps():
    worker, context = SoundPuppet(0.004), Desk()
    inference = Inference(worker, context, 4)
    for tick in range(5000):
        context.waiting += [tick] * (tick % 20 == 10)
        asked = len(worker.requests)
        inference.step(tick * TICK_S)
        assert not (context.waiting and len(worker.requests) > asked), "a probe went ahead of a tablet"
    assert len(worker.probes) > 5 / 0.6


def test_a_new_engine_gets_no_tablet_and_clears_no_alarm_before_its_first_probe():
    child, context = Puppet(Choice("any", 1.0)), Desk()
    inference, context.waiting = Inference(child, context, 4), [1]
    inference.step(1)
    assert (context.waiting, inference.answered) == ([1], LONG_AGO)
    child.says.append(Scored([], 0.001))
    inference.step(1.01)
    assert (context.waiting, inference.answered) == ([], 1.01)

    # Scores alone keep the alarm off only as long as that probe vouches for them.
    child.says.append(Scored([0.5], 0.001))
    inference.step(3)
    assert 3 - inference.answered > INFERENCE_SILENCE_S


class Waiting(Scheduler):
    """A real scheduler, whose good tablets wait for the belt behind them."""

    band = Band(low=0.8, high=1.3, verifier_weight=0.5, limit=1)

    def __init__(self, count):
        super().__init__(self, exchange_s=0)
        self.tablets = [Part(number, None, range(1), 0, number, deadline=99) for number in range(count)]
        self._undecided, self.reasons, self.doubtful = list(self.tablets), {}, 0

    def rejected(self, tablet, reason):
        tablet.stage, self.reasons[tablet.number] = PartState.CLOSED, reason

    def _announce(self, tablet, code):
        pass


@pytest.mark.parametrize(("failing", "lost"), [(0, [0, 1, 2, 3]), (1, [1, 2])])
def test_no_pass_is_left_to_rest_on_an_engine_that_has_failed(failing, lost):
    """Tablet 0 is clearly good, 1 is verified, 2 is with stage 2, and 3 waits for it."""
    scheduler = Waiting(4)
    children = [Puppet(Choice("any", 1.0)) for _ in range(2)]
    stages = Inference(children[0], scheduler, 4), Inference(children[1], scheduler, 1, verifying=True)
    for which, answers in enumerate([([], [0.5, 0.9, 0.9, 0.9]), ([], [0.5])]):
        stages[which].step(1)
        for scores in answers:
            children[which].says.append(Scored(scores, 0.001))
            stages[which].step(1)
    assert [tablet.stage for tablet in scheduler.tablets] == [
        *[PartState.SCORED] * 2,
        PartState.VERIFYING,
        PartState.DOUBTFUL,
    ]

    children[failing].says.append(Failed(CheckFailed("The probe has failed.")))
    stages[failing].step(1.1)
    assert scheduler.reasons == dict.fromkeys(lost, "inference_lost")


@pytest.mark.parametrize("verifying", [False, True], ids=["stage 1", "stage 2"])
@pytest.mark.parametrize("fault", ["last_map", "blind"])
def test_a_busy_engine_that_fails_is_replaced(recipe_folder, tmp_path, monkeypatch, fault, verifying):
    recipe, memory, context, switch = (
        load_recipe(recipe_folder),
        os.memfd_create("shelf"),
        Desk(),
        tmp_path / "on",
    )
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setenv("FAULT", fault)
    monkeypatch.setenv("FAULT_SWITCH", str(switch))
    ring, crop = ImageRing(memory), recipe.reference.crops[0]
    good, bad = (ring.put(each, each) for each in (crop, blotted(crop)))
    with closing(Worker("tests.daemon.faulty_inferrer", (recipe, 1, verifying, "openvino"), memory)) as child:
        inference = Inference(child, context, 1, verifying=verifying)
        sound, _ = scores_of(inference, context, [bad, good])
        assert sound > 1

        struck, give_up, scores = child.pid, now() + 12, []
        context.scored = lambda tablet, score: scores.append(score)

        def is_replaced():
            context.waiting = [bad]  # always, so the engine is never idle
            assert now() < give_up, f"{len(scores)} blotted tablets were scored, the last at {scores[-1]}"
            return child.pid != struck

        switch.touch()
        context.waiting = [bad]
        stepped_until(inference, is_replaced)
        assert inference.answered == LONG_AGO
        assert fault == "blind" or not any(scores)  # only a probe can find a blind engine

        switch.unlink()
        del context.scored
        context.waiting, context.scores = [], {}
        assert scores_of(inference, context, [bad]) == [sound]
