"""An inference process: from tickets to scores. Each stage has its own, so neither waits for the other."""

import os

from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.core.processes import settle_memory
from pillgate.daemon.children import Parent, serve
from pillgate.daemon.events import EngineReady, Scored
from pillgate.daemon.shelf import Shelf
from pillgate.inference.cascade import open_verifier
from pillgate.inference.recipe import Recipe
from pillgate.inference.scorer import open_scorer

VERIFIER_NICENESS = 3  # where cores are short, stage 1 goes first


def infer(job: tuple[Recipe, int, bool], shelf_descriptor: int, parent: Parent) -> None:
    recipe, threads, verifying = job
    os.nice(VERIFIER_NICENESS * verifying)
    shelf, stage = Shelf(shelf_descriptor), (open_verifier if verifying else open_scorer)(recipe, threads)

    def score(ticket: int) -> float | None:
        if (crop := shelf.crop(ticket)) is None:
            return None
        [heat_map] = stage.heat_maps(crop[None])
        if not verifying:
            shelf.put_heat(ticket, heat_map)
        return float(heat_map.max())

    probe = recipe.reference.crops[-1]
    probe_score = stage.score(probe)
    settle_memory()
    parent.send(EngineReady(stage.engine.name))
    while True:
        tickets = parent.receive()
        began = now()
        scores = list(map(score, tickets))
        # An empty batch asks for proof of life.
        if not tickets and stage.score(probe) != probe_score:
            raise CheckFailed(
                "The engine's score for the same crop has changed. Have the PC's memory tested."
            )
        parent.send(Scored(scores, (now() - began) / max(1, len(tickets))))


if __name__ == "__main__":
    serve(infer)
