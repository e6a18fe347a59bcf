"""An endless belt with a recipe's own tablets on it, and each step of a tablet's way, timed alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, cycle, islice
from statistics import fmean, median
from typing import TypeVar

import cv2
import numpy as np

from pillgate.acquisition.blobs import Blob, isolate
from pillgate.acquisition.camera import Identity
from pillgate.acquisition.repeats import FrameHistory
from pillgate.acquisition.scan.line import Strip
from pillgate.acquisition.scene import Scene
from pillgate.core.band import Scores
from pillgate.core.clock import now
from pillgate.core.errors import CheckFailed
from pillgate.core.scanning import Sees
from pillgate.core.verdicts import Reason
from pillgate.daemon.ipc.pool import CameraJob, InspectionJob
from pillgate.daemon.ipc.ring import ImageRing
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
WARM_UP_S = 0.2  # an idle card takes this long to raise its clock
CARD_BATCHES = 30
DEFECT_SHARE = 0.1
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


def inspection_job(recipe: Recipe) -> InspectionJob:
    cameras = (
        CameraJob(one.camera, one.settings.sees or Sees.TOP, SHADOW_PX, DUST_PX) for one in recipe.per_camera
    )
    return InspectionJob(recipe, tuple(cameras))


def typical_s(work: Callable[[T], object], inputs: Sequence[T]) -> float:
    def timed(one: T) -> float:
        began = now()
        work(one)
        return now() - began

    return median(map(timed, inputs))


def check_found(tablets: int) -> None:
    if tablets < LEAST_FOUND * LANES * TABLETS_A_LANE:
        raise CheckFailed(
            "The recipe's own tablets are not found whole on a belt. Teach it from `pillgate capture`."
        )


def time_pictures(loop: Loop) -> tuple[dict[str, float], list[Crop]]:
    """Seconds a tablet for each step before the detector, and the crops that they gave."""
    strip = loop.strip()

    def scan(_: int) -> list[Blob]:
        advances = (strip.push(block, number) for number, block in enumerate(loop.blocks))
        blobs = [blob for advance in advances if advance for blob in advance.blobs]
        return [blob for blob in blobs if blob.patch is not None]  # asking for it develops it

    blobs = scan(0)
    crops = [crop for crop in map(loop.isolate, blobs) if isinstance(crop, Crop)]
    check_found(len(crops))
    seconds = {
        "scan and develop": typical_s(scan, range(ROUNDS)) / len(blobs),
        "outline and align": typical_s(loop.isolate, blobs * ROUNDS),
        "cut": typical_s(lambda crop: crop.cut.of(crop.picture), crops * ROUNDS),
    }
    return seconds, crops


def grab(strip: Strip, block: Raw, number: int, ring: ImageRing, camera: int = 0) -> list[int]:
    """Gives the ids of the block's tablets."""
    advance = strip.push(block, number)
    return [ring.put(blob, camera) for blob in (advance.blobs if advance else ()) if blob.footage]


def time_grabber(loop: Loop, ring: ImageRing) -> tuple[float, list[int]]:
    """Seconds a tablet to copy each block, check that it is new and find its objects; and one round's ids."""
    strip, numbers = loop.strip(), count()
    image_ids: list[int] = []

    def scan(_: int) -> None:
        image_ids[:] = [one for block in loop.blocks for one in grab(strip, block, next(numbers), ring)]

    # The loop has no noise, so it would look like a frozen camera.
    noise = np.random.default_rng(0).integers(256, size=(2 * ROUNDS, *loop.blocks[0].shape), dtype=np.uint8)
    history = FrameHistory(strip.marker.shows_object)
    checking_s = len(loop.blocks) * typical_s(lambda block: history.note(block.copy()), list(noise))
    return (typical_s(scan, range(ROUNDS)) + checking_s) / (LANES * TABLETS_A_LANE), image_ids


def usual_scores(recipe: Recipe) -> list[float]:
    """Stage 1's, as the recipe recorded them, for a line where one tablet in ten is defective."""
    reference = recipe.reference
    good, bad = (reference.stage1_scores[reference.of(kind)] for kind in (SampleKind.GOOD, SampleKind.PLAIN))
    return [*good.tolist(), *bad[: round(DEFECT_SHARE * len(good))].tolist()]


def doubtful_share(recipe: Recipe) -> float:
    return fmean(Scores(recipe.settings.band, score).needs_stage2 for score in usual_scores(recipe))


def time_stage(stage: Stage, tablets: Sequence[CropSource], batch: int = 1) -> float:
    """Seconds a crop, with any copies to and from a card."""
    endless, least = cycle(tablets), CARD_BATCHES if stage.takes_raw else ROUNDS
    batches = [list(islice(endless, batch)) for _ in range(max(least, len(tablets) // batch))]
    warm = now() + WARM_UP_S
    while stage.takes_raw and now() < warm:
        stage.assess(batches[0], math.inf)
    return typical_s(lambda some: stage.assess(some, math.inf), batches) / batch
