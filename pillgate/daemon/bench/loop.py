"""An endless belt of raw line-scan blocks, with a recipe's own held-out tablets on it."""

from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.acquisition.blobs import PATCH_MARGIN_PX, Blob
from pillgate.acquisition.isolating import isolate
from pillgate.acquisition.strip import Strip
from pillgate.core.verdicts import Reason
from pillgate.imaging.aligning import placement
from pillgate.imaging.flatfield import FlatField
from pillgate.imaging.pixels import PixelFormat, Raw, mosaic, plain
from pillgate.imaging.product import Crop, Product
from pillgate.inference.recipe import Recipe, SampleKind

LANES, TABLETS_A_LANE = 7, 6
BLOCK_ROWS = 128
PITCH = 2.2  # of a lane's width
MIN_CONTRAST, DUST_PX, SHADOW_PX = 4, 10, 16


@dataclass(frozen=True)
class Loop:
    blocks: list[Raw]
    flat: FlatField
    product: Product

    @property
    def tablets_a_block(self) -> float:
        return LANES * TABLETS_A_LANE / len(self.blocks)

    def strip(self) -> Strip:
        return Strip(self.flat, MIN_CONTRAST, DUST_PX)

    def isolate(self, blob: Blob) -> Crop | Reason:
        return isolate(blob, self.product, SHADOW_PX, DUST_PX)


def make_loop(recipe: Recipe) -> Loop:
    geometry, rng = recipe.settings.geometry, np.random.default_rng(0)
    pixel_format = PixelFormat.BAYER_RG8 if geometry.colour else PixelFormat.MONO8
    side = 8 * int(geometry.length.high / 8) + 2 * PATCH_MARGIN_PX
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
