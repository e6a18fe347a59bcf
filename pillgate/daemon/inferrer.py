"""The inference process: from tickets to scores."""

from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.core.processes import settle_memory
from pillgate.daemon.children import Parent, serve
from pillgate.daemon.events import EngineReady, Scored
from pillgate.daemon.shelf import Shelf
from pillgate.inference.recipe import Recipe
from pillgate.inference.scorer import open_scorer


def infer(job: tuple[Recipe, int], shelf_descriptor: int, parent: Parent) -> None:
    recipe, threads = job
    shelf = Shelf(shelf_descriptor)
    scorer = open_scorer(recipe, threads)

    def score(ticket: int) -> float | None:
        if (crop := shelf.crop(ticket)) is None:
            return None
        [heat_map] = scorer.heat_maps(crop[None])
        shelf.put_heat(ticket, heat_map)
        return float(heat_map.max())

    def probe() -> float:
        return float(scorer.heat_maps(recipe.reference.crops[-1:]).max())

    probe_score = probe()
    settle_memory()
    parent.send(EngineReady(scorer.engine.name))
    while True:
        tickets = parent.receive()
        began = now()
        scores = list(map(score, tickets))
        # An empty batch asks for proof of life.
        if not tickets and probe() != probe_score:
            raise CheckFailed(
                "The engine's score for the same crop has changed. Have the PC's memory tested."
            )
        parent.send(Scored(scores, (now() - began) / max(1, len(tickets))))


if __name__ == "__main__":
    serve(infer)
