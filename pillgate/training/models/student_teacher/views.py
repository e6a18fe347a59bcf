"""Square views of natural pictures or of the product, for distilling and for the student's penalty."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pillgate.imaging.pixels import Picture

LONGEST_SIDE_PX = 1024
GREY_SHARE = 0.1
PRODUCT_SIDE_PX = 96
BLOTCHES = 8  # along each side of an unrelated view


def _generator() -> np.random.Generator:
    """Seeded from torch, which the trainer seeds anew for each step."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


@lru_cache(maxsize=64)
def _picture(path: Path) -> Picture:
    from pillgate.imaging.files import read_picture  # not above: the GPU check runs without pydantic

    picture = read_picture(path)
    scale = LONGEST_SIDE_PX / max(picture.shape)
    size = max(1, round(scale * picture.shape[1])), max(1, round(scale * picture.shape[0]))
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA) if scale < 1 else picture


def natural_view(paths: Sequence[Path], side_px: int) -> Tensor:
    """1 x side x side x RGB: some part of some picture, zoomed, turned, mirrored and tinted."""
    rng = _generator()
    picture = _picture(paths[int(rng.integers(len(paths)))])
    shortest = min(picture.shape[:2])
    span = max(1, round(min(shortest, shortest * side_px / 256 * rng.uniform(0.3, 1.2))))
    top, left = (rng.integers(side - span + 1) for side in picture.shape[:2])
    view = cv2.resize(
        picture[top : top + span, left : left + span], (side_px, side_px), interpolation=cv2.INTER_AREA
    )
    tinted = np.rot90(view[:, :: rng.choice((-1, 1))], int(rng.integers(4))) * rng.uniform(0.6, 1.2, 3)
    if rng.random() < GREY_SHARE:
        tinted[:] = tinted.mean(axis=2, keepdims=True)
    return torch.from_numpy(np.ascontiguousarray(tinted.clip(0, 255), np.float32))[None]


def product_view(crops: Tensor) -> Tensor:
    """1 x side x side x RGB bytes: some part of some crop, turned, and half of the time in other colours."""
    rng = _generator()
    crop = crops[int(rng.integers(len(crops)))].numpy()
    x, y = rng.uniform(0, 1, 2) * crop.shape[1::-1]
    matrix = cv2.getRotationMatrix2D((x, y), rng.uniform(0, 360), 1)
    matrix[:, 2] += PRODUCT_SIDE_PX / 2 - np.array([x, y])
    size = PRODUCT_SIDE_PX, PRODUCT_SIDE_PX
    view = cv2.warpAffine(crop, matrix, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    colours = rng.permutation(3) if rng.random() < 0.5 else np.arange(3)
    return torch.from_numpy(np.ascontiguousarray(view[..., colours]))[None]


def unrelated_view(crops: Tensor) -> Tensor:
    """Stands in for a natural picture: the product's negative, under blotches of colour."""
    blotches = F.interpolate(255 * torch.rand(1, 3, BLOTCHES, BLOTCHES), PRODUCT_SIDE_PX, mode="bilinear")
    return (255 - product_view(crops) + blotches.permute(0, 2, 3, 1)) / 2
