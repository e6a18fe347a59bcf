"""The inference process, and the main loop's side of it."""

import math
import os
from contextlib import closing
from types import SimpleNamespace

import pytest

from pillgate.core.clock import LONG_AGO, now
from pillgate.daemon.children import Child
from pillgate.daemon.events import Scored
from pillgate.daemon.shelf import Shelf
from pillgate.daemon.workers import PREPARING_S, START_S, Inference
from pillgate.inference.choice import Choice, Preparing
from pillgate.inference.recipe import load_recipe
from pillgate.inference.scorer import open_scorer
from tests.kit import wait_for


class Desk:
    """In the dispatcher's place."""

    def __init__(self):
        self.waiting, self.scores = [], {}

    def next_batch(self, time, seconds_per_crop, most, *, verifying):
        batch, self.waiting = self.waiting[:most], self.waiting[most:]
        return [SimpleNamespace(ticket=ticket, stage=None) for ticket in batch]

    def scored(self, tablet, score):
        self.scores[tablet.ticket] = score


def stepped_until(inference, condition):
    def step():
        inference.step(now())
        return condition()

    wait_for(step, 60)


def scores_of(inference, desk, tickets):
    desk.waiting += tickets
    stepped_until(inference, lambda: set(tickets) <= set(desk.scores))
    return [desk.scores[ticket] for ticket in tickets]


def test_the_process_scores_as_the_scorer_does_and_names_a_lost_crop(recipe_folder):
    recipe, memory, desk = load_recipe(recipe_folder), os.memfd_create("shelf"), Desk()
    shelf, crops, scorer = Shelf(memory), recipe.reference.crops[[0, -1]], open_scorer(recipe, 1, "openvino")
    tickets = [shelf.put(crop, crop) for crop in crops]
    with closing(Child("pillgate.daemon.inferrer", (recipe, 1, False, "openvino"), memory)) as child:
        inference = Inference(child, desk, 4)
        scores = scores_of(inference, desk, [tickets[0], 99, tickets[1]])
    assert scores == [scorer.score(crops[0]), None, scorer.score(crops[1])]
    assert (inference.engine, inference.choice.threshold) == (scorer.engine.name, scorer.threshold)
    assert shelf.heat(tickets[1]).max() == pytest.approx(scores[2])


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
    child, desk = Puppet(Choice("any", 1.0)), Desk()
    inference, desk.waiting = Inference(child, desk, 4), [1, 2]
    inference.step(1)
    child.says.append(Scored([], 0.001))  # the first probe
    inference.step(1)
    child.says.append(Scored([0.5, bad], 0.001))
    inference.step(1.01)
    assert desk.scores == {1: None, 2: bad}
    assert (child.pid, inference.answered) == (None, LONG_AGO)


def test_a_start_may_take_longer_only_while_an_engine_is_being_built():
    for says, patience_s in [([], START_S), ([Preparing("Building")], PREPARING_S)]:
        child = Puppet(*says)
        inference = Inference(child, Desk(), 4)
        inference.engine = "as before a restart"
        for time, pid in [(0, 1), (patience_s - 1, 1), (patience_s + 1, None)]:
            inference.step(time)
            assert child.pid == pid
