"""The inference process, and the main loop's side of it."""

import math
import os
from contextlib import closing
from types import SimpleNamespace

import pytest

from pillgate.core.clock import now
from pillgate.core.time import LONG_AGO
from pillgate.daemon.ipc.messages import Scored
from pillgate.daemon.ipc.pool import PREPARING_S, START_S, Inference
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.daemon.ipc.supervisor import Worker
from pillgate.inference.choice import Choice, Preparing
from pillgate.inference.detector import open_detector
from pillgate.inference.recipe import load_recipe
from tests.kit import wait_for


class Desk:
    """In the tracker's place."""

    def __init__(self):
        self.waiting, self.scores = [], {}

    def next_batch(self, time, seconds_per_crop, most, *, verifying):
        batch, self.waiting = self.waiting[:most], self.waiting[most:]
        return [SimpleNamespace(image_id=image_id, stage=None) for image_id in batch]

    def scored(self, tablet, score):
        self.scores[tablet.image_id] = score


def stepped_until(inference, condition):
    def step():
        inference.step(now())
        return condition()

    wait_for(step, 60)


def scores_of(inference, context, image_ids):
    context.waiting += image_ids
    stepped_until(inference, lambda: set(image_ids) <= set(context.scores))
    return [context.scores[image_id] for image_id in image_ids]


def test_the_process_scores_as_the_detector_does_and_names_a_lost_crop(recipe_folder):
    recipe, memory, context = load_recipe(recipe_folder), os.memfd_create("shelf"), Desk()
    ring, crops, detector = (
        ImageRing(memory),
        recipe.reference.crops[[0, -1]],
        open_detector(recipe, 1, "openvino"),
    )
    image_ids = [ring.put(crop, crop) for crop in crops]
    with closing(
        Worker("pillgate.daemon.workers.inspection", (recipe, 1, False, "openvino"), memory)
    ) as child:
        inference = Inference(child, context, 4)
        scores = scores_of(inference, context, [image_ids[0], 99, image_ids[1]])
    assert scores == [detector.score(crops[0]), None, detector.score(crops[1])]
    assert (inference.engine, inference.choice.threshold) == (detector.engine.name, detector.threshold)
    assert ring.heat(image_ids[1]).max() == pytest.approx(scores[2])


class Puppet:
    """In the child's place."""

    def __init__(self, *says):
        self.says, self.pid, self.started = list(says), 1, 0

    def receive(self, time):
        while self.says and self.pid:
            yield self.says.pop(0)

    def send(self, message):
        pass

    def kill(self, time):
        self.pid = None

    def keep_running(self, time):
        pass


@pytest.mark.parametrize("bad", [math.nan, math.inf, 0.0])
def test_one_bad_score_loses_its_whole_batch_and_the_process(bad):
    child, context = Puppet(Choice("any", 1.0)), Desk()
    inference, context.waiting = Inference(child, context, 4), [1, 2]
    inference.step(1)
    child.says.append(Scored([], 0.001))  # the first probe
    inference.step(1)
    child.says.append(Scored([0.5, bad], 0.001))
    inference.step(1.01)
    assert context.scores == {1: None, 2: bad}
    assert (child.pid, inference.answered) == (None, LONG_AGO)


def test_a_start_may_take_longer_only_while_an_engine_is_being_built():
    for says, patience_s in [([], START_S), ([Preparing("Building")], PREPARING_S)]:
        child = Puppet(*says)
        inference = Inference(child, Desk(), 4)
        inference.engine = "as before a restart"
        for time, pid in [(0, 1), (patience_s - 1, 1), (patience_s + 1, None)]:
            inference.step(time)
            assert child.pid == pid
