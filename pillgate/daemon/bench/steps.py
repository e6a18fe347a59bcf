"""Each step of a tablet's way, timed alone."""

import math
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from statistics import median
from typing import TypeVar

from pillgate.acquisition.blobs import Blob
from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.daemon.bench.loop import Loop
from pillgate.imaging.cutting import CropSource
from pillgate.imaging.product import Crop
from pillgate.inference.stage import Stage

ROUNDS = 3
LEAST_FOUND = 0.8
BATCHES = 1, 4, 16

T = TypeVar("T")


def typical_s(work: Callable[[T], object], inputs: Sequence[T]) -> float:
    def timed(one: T) -> float:
        began = now()
        work(one)
        return now() - began

    return median(map(timed, inputs))


def time_pictures(loop: Loop) -> tuple[dict[str, float], list[Crop]]:
    """Seconds a tablet for each step before the detector, and the crops that they gave."""
    strip = loop.strip()

    def scan(_: int) -> list[Blob]:
        advances = (strip.push(block, number) for number, block in enumerate(loop.blocks))
        return [blob for advance in advances if advance for blob in advance.blobs]

    blobs = scan(0)
    crops = [crop for crop in map(loop.isolate, blobs) if isinstance(crop, Crop)]
    if len(crops) < LEAST_FOUND * loop.tablets_a_block * len(loop.blocks):
        raise CheckFailed(
            "The recipe's own tablets are not found whole on a belt. Teach it from `pillgate capture`."
        )
    seconds = {
        "scan and develop": typical_s(scan, range(ROUNDS)) / len(blobs),
        "outline and align": typical_s(loop.isolate, blobs * ROUNDS),
        "cut": typical_s(lambda crop: crop.cut.of(crop.picture), crops * ROUNDS),
    }
    return seconds, crops


def time_stage(stage: Stage, tablets: Sequence[CropSource], batch: int = 1) -> float:
    """Seconds a crop, with any copies to and from a card."""
    endless = cycle(tablets)
    batches = [list(islice(endless, batch)) for _ in range(max(ROUNDS, len(tablets) // batch))]
    return typical_s(lambda some: stage.assess(some, math.inf), batches) / batch
