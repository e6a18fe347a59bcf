"""An inference process: from tickets to scores. Each stage has its own, so neither waits for the other."""

import math
import os
from collections.abc import Iterable, Sequence
from typing import TypeVar

from pillgate.core.clock import now
from pillgate.core.processes import keep_to_one_of_two_cores, settle_memory
from pillgate.daemon.children import Parent, serve
from pillgate.daemon.events import Scored
from pillgate.daemon.shelf import Shelf
from pillgate.inference.cascade import open_verifier
from pillgate.inference.choice import EngineName, Preparing
from pillgate.inference.recipe import Recipe
from pillgate.inference.scorer import open_scorer

# A pass waits longest for the belt behind its tablet, so where cores are short, the camera and link go first.
NICENESS = 6

T = TypeVar("T")


def infer(job: tuple[Recipe, int, bool, EngineName], shelf_descriptor: int, parent: Parent) -> None:
    recipe, threads, verifying, engine = job
    os.nice(NICENESS)
    if threads == 1 and not verifying:
        keep_to_one_of_two_cores(1)

    def announced(steps: Sequence[T], work: str, /) -> Iterable[T]:
        parent.send(Preparing(work))
        return steps

    shelf = Shelf(shelf_descriptor)
    stage = (open_verifier if verifying else open_scorer)(recipe, threads, engine, announced)
    # The records draw stage 1's map on every tablet that may be rejected for its score.
    band = recipe.settings.band
    maps_above = math.inf if verifying else min(1, band.low if band else 1)

    fetch = shelf.tablet if stage.takes_raw else shelf.crop
    if not verifying:
        shelf.wants_raw = stage.takes_raw

    def score(tickets: list[int]) -> list[float | None]:
        tablets = {ticket: tablet for ticket in tickets if (tablet := fetch(ticket)) is not None}
        scores = {}
        for ticket, (score, heat_map) in zip(
            tablets, stage.assess([*tablets.values()], maps_above), strict=True
        ):
            scores[ticket] = score
            if heat_map is not None and not verifying:
                shelf.put_heat(ticket, heat_map)
        return [scores.get(ticket) for ticket in tickets]

    settle_memory()
    parent.send(stage.choice)
    while True:
        tickets = parent.receive()
        began = now()
        if not tickets:  # an empty batch asks for a probe
            stage.probe()
        scores = score(tickets) if tickets else []
        parent.send(Scored(scores, (now() - began) / max(1, len(tickets))))


if __name__ == "__main__":
    serve(infer)
