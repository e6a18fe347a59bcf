"""An endless belt with a recipe's own tablets on it, and each step of a tablet's way, timed alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import median
from typing import TypeVar

import cv2
import numpy as np

from pillgate.acquisition.blobs import Blob, isolate
from pillgate.acquisition.camera import Identity
from pillgate.acquisition.scan.line import Strip
from pillgate.acquisition.scene import Scene
from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.core.verdicts import Reason
from pillgate.imaging.alignment import placement
from pillgate.imaging.crop import CropSource
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.pixels import PixelFormat, Raw, mosaic, plain
from pillgate.imaging.product import Crop, Product
from pillgate.inference.recipe import Recipe, SampleKind
from pillgate.inference.stage import Stage

LANES, TABLETS_A_LANE = 7, 6
BLOCK_ROWS = 128
MARGIN_PX = 16
PITCH = 2.2  # of a lane's width
MIN_CONTRAST, DUST_PX, SHADOW_PX = 4, 10, 16

ROUNDS = 3
LEAST_FOUND = 0.8
BATCHES = 1, 4, 16

T = TypeVar("T")


@dataclass(frozen=True)
class Loop:
    blocks: list[Raw]
    flat: FlatField
    product: Product

    @property
    def tablets_a_block(self) -> float:
        return LANES * TABLETS_A_LANE / len(self.blocks)

    def strip(self) -> Strip:
        camera = Identity("bench", self.flat.width, BLOCK_ROWS, self.flat.pixel_format)
        return Strip(Scene(camera, self.flat, MIN_CONTRAST, DUST_PX))

    def isolate(self, blob: Blob) -> Crop | Reason:
        return isolate(blob, self.product, SHADOW_PX, DUST_PX)


def make_loop(recipe: Recipe) -> Loop:
    geometry, rng = recipe.settings.geometry, np.random.default_rng(0)
    pixel_format = PixelFormat.BAYER_RG8 if geometry.colour else PixelFormat.MONO8
    side = 8 * int(geometry.length.high / 8) + 2 * MARGIN_PX
    pitch = BLOCK_ROWS * round(PITCH * side / BLOCK_ROWS + 0.5)
    empty = mosaic(plain(geometry.backdrop, 2, LANES * side), pixel_format)
    belt = np.tile(empty, (TABLETS_A_LANE * pitch // 2, 1))
    good = recipe.reference.of(SampleKind.GOOD)
    for place in range(LANES * TABLETS_A_LANE):
        crop = recipe.reference.crops[good[place % len(good)]]
        middle = crop.shape[1] / 2, crop.shape[0] / 2
        matrix = placement(middle, rng.uniform(0, 360), 1 / geometry.crop_scale, (side / 2, side / 2))
        picture = cv2.warpAffine(crop, matrix, (side, side), borderValue=geometry.backdrop)
        top, left = place // LANES * pitch + 2 * rng.integers((pitch - side) // 2), place % LANES * side
        belt[top : top + side, left : left + side] = mosaic(picture, pixel_format)
    return Loop(np.split(belt, len(belt) // BLOCK_ROWS), FlatField(empty, pixel_format), recipe.product)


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
        blobs = [blob for advance in advances if advance for blob in advance.blobs]
        return [blob for blob in blobs if blob.patch is not None]  # asking for it develops it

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
