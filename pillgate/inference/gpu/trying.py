"""Ways to try the kernel with no recipe and no network, on a card or in the tests."""

from collections.abc import Sequence

import cv2
import numpy as np

from pillgate.imaging.aligning import placement
from pillgate.imaging.cutting import Cut, RawCut, Tablet
from pillgate.imaging.pixels import Floats, PixelFormat, mosaic
from pillgate.inference.gpu.cuda import Cuda, Stream
from pillgate.inference.gpu.pipeline import Pipeline
from pillgate.inference.levels import IMAGENET, Levels


class Mirror:
    """In a network's place. Its maps are its pictures, so the kernel's work comes back whole."""

    def __init__(
        self,
        crop_shape: tuple[int, ...],
        batches: tuple[int, ...],
        cuda: Cuda,
        stream: Stream,
        levels: Levels = IMAGENET,
    ) -> None:
        self.levels = levels
        height, width, colours = crop_shape
        self.batches, self.map_shape = batches, (colours * height, width)
        self.pictures = self.maps = cuda.allocate(4 * max(batches) * colours * height * width)

    def enqueue(self, size: int) -> None:
        """The pictures are already in place."""

    def close(self) -> None:
        """It holds nothing of its own."""


def mirrored_crops(pipeline: Pipeline, tablets: Sequence[Tablet]) -> Floats:
    """The crops that a pipeline with a `Mirror` makes, in levels."""
    maps = np.array([heat_map for _, heat_map in pipeline.score(tablets, -np.inf)])
    pictures = maps.reshape(len(maps), 3, -1, maps.shape[2]).transpose(0, 2, 3, 1)
    levels: Floats = pictures * IMAGENET.deviation + IMAGENET.mean
    return levels


def random_tablet(
    pixel_format: PixelFormat,
    crop_shape: tuple[int, ...],
    scale: float,
    rng: np.random.Generator,
    *,
    whole_tables: bool = False,
) -> RawCut:
    """Harsher than a real one: sharp noise, clipped levels, dead pixels, and an outline past its patch."""
    height, width = crop_shape[:2]
    turn_deg, reach = rng.uniform(0, 360), np.array([width, height]) / (2 * scale)
    axes = int(0.9 * reach[0]), int(0.9 * reach[1])
    rim = np.array(cv2.ellipse2Poly((0, 0), axes, round(turn_deg), 0, 360, 5))
    columns, rows = (2 * int(side) for side in rim.max(axis=0) - 1)
    centre = (columns / 2 + rng.uniform(-1, 1), rows / 2 + rng.uniform(-1, 1))
    matrix = placement(centre, turn_deg, scale, ((width - 1) / 2, (height - 1) / 2))

    blotches = cv2.resize(rng.uniform(-40, 300, (8, 8, 3)), (columns, rows))
    raw = mosaic((blotches + rng.normal(0, 25, blotches.shape)).clip(0, 255).astype(np.uint8), pixel_format)
    table = pixel_format.shape(rows if whole_tables else 2, columns)
    dead = np.array(
        [(1, columns // 2, columns // 2 + 2), (table[0] // 2 - 1, columns // 3, columns // 3 - 2)]
    )
    return RawCut(
        raw,
        pixel_format,
        rng.integers(0, 16, table, np.uint8),
        rng.uniform(0.8, 1.4, table).astype(np.float32),
        dead,
        Cut.round((rim + centre).astype(np.float32), matrix, crop_shape, (210, 200, 190)),
    )
