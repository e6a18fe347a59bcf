"""The inference process: from tickets to scores."""

from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.core.processes import settle_memory
from pillgate.daemon.children import Parent, serve
from pillgate.daemon.events import EngineReady, Scored
from pillgate.daemon.shelf import CropShelf
from pillgate.imaging.pixels import Picture
from pillgate.inference.recipe import Recipe
from pillgate.inference.scorer import open_scorer


def infer(job: tuple[Recipe, int], shelf_descriptor: int, parent: Parent) -> None:
    recipe, threads = job
    shelf = CropShelf(shelf_descriptor, recipe.settings.geometry.crop_shape)
    scorer = open_scorer(recipe, threads)

    def score(crop: Picture | None) -> float | None:
        return None if crop is None else float(scorer.heat_maps(crop[None]).max())

    probe = recipe.reference.crops[-1]
    probe_score = score(probe)
    settle_memory()
    parent.send(EngineReady(scorer.engine.name))
    while True:
        tickets = parent.receive()
        began = now()
        scores = [score(shelf.fetch(ticket)) for ticket in tickets]
        # An empty batch asks for proof of life.
        if not tickets and score(probe) != probe_score:
            raise CheckFailed(
                "The engine's score for the same crop has changed. Have the PC's memory tested."
            )
        parent.send(Scored(scores, (now() - began) / max(1, len(tickets))))


if __name__ == "__main__":
    serve(infer)
