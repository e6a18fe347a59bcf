"""An inference process: from image ids to scores. Each stage has its own, so neither waits for the other."""

import math
import os
from collections.abc import Iterable, Sequence
from typing import TypeVar

from pillgate.core.clock import now
from pillgate.core.processes import keep_to_one_of_two_cores, settle_memory
from pillgate.daemon.ipc.messages import Scored
from pillgate.daemon.ipc.ring import ImageRing
from pillgate.daemon.ipc.supervisor import Parent, serve
from pillgate.inference.cascade import open_verifier
from pillgate.inference.choice import EngineName, Preparing
from pillgate.inference.detector import open_detector
from pillgate.inference.recipe import Recipe

# A pass waits longest for the belt behind its tablet, so where cores are short, the camera and link go first.
NICENESS = 6

T = TypeVar("T")


def infer(job: tuple[Recipe, int, bool, EngineName], ring_descriptor: int, parent: Parent) -> None:
    recipe, threads, verifying, engine = job
    os.nice(NICENESS)
    if threads == 1 and not verifying:
        keep_to_one_of_two_cores(1)

    def announced(steps: Sequence[T], work: str, /) -> Iterable[T]:
        parent.send(Preparing(work))
        return steps

    ring = ImageRing(ring_descriptor)
    stage = (open_verifier if verifying else open_detector)(recipe, threads, engine, announced)
    # The records draw stage 1's map on every tablet that may be rejected for its score.
    band = recipe.settings.band
    maps_above = math.inf if verifying else min(1, band.low if band else 1)

    fetch = ring.tablet if stage.takes_raw else ring.crop
    if not verifying:
        ring.wants_raw = stage.takes_raw

    def score(image_ids: list[int]) -> list[float | None]:
        tablets = {image_id: tablet for image_id in image_ids if (tablet := fetch(image_id)) is not None}
        scores = {}
        for image_id, (score, heat_map) in zip(
            tablets, stage.assess([*tablets.values()], maps_above), strict=True
        ):
            scores[image_id] = score
            if heat_map is not None and not verifying:
                ring.put_heat(image_id, heat_map)
        return [scores.get(image_id) for image_id in image_ids]

    settle_memory()
    parent.send(stage.choice)
    while True:
        image_ids = parent.receive()
        began = now()
        if not image_ids:  # an empty batch asks for a probe
            stage.probe()
        scores = score(image_ids) if image_ids else []
        parent.send(Scored(scores, (now() - began) / max(1, len(image_ids))))


if __name__ == "__main__":
    serve(infer)
