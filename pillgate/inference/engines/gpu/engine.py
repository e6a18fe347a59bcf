"""The GPU engine, and the self-tests that it must pass on this card before it scores a tablet."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

import cv2
import numpy as np

from pillgate.imaging.alignment import placement
from pillgate.imaging.crop import CropSource, CropTransform, RawCrop
from pillgate.imaging.pixels import Floats, PixelFormat, mosaic
from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.base import Levels, Scored
from pillgate.inference.engines.gpu.cuda import Cuda, Stream, open_cuda
from pillgate.inference.engines.gpu.pipeline import GpuPipeline, MakeRunner

FEWEST_TRIED = 4

SMALL_CROP, SCALES = (24, 40, 3), (1.1, 0.6)

LEVELS = Levels((120, 110, 100), (60, 58, 56))  # unequal, so that no colour can pass for another
# OpenCV 4 samples at 1/32 of a pixel, which shows on sharp noise. OpenCV 5 is within one level.
MOST_LEVELS_OFF, MOST_MEAN_LEVELS_OFF = 8, 0.5


def steady_batch_sizes(
    maps_at: Callable[[int, Floats], Floats], sizes: tuple[int, ...], sample: Floats
) -> tuple[int, ...]:
    """The largest batch size at which a crop's map depends on nothing else, and smaller ones that agree.

    `maps_at(size, crops)` runs them in mini-batches of that size, padding the last.
    """
    crops = sample[np.linspace(0, len(sample) - 1, max(*sizes, FEWEST_TRIED)).astype(int)]

    def agrees(size: int, expected: Floats) -> bool:
        moved, alone = np.roll(np.arange(len(crops)), 1), [len(crops) - 1]
        return all(
            np.array_equal(maps_at(size, crops[some]), expected[some], equal_nan=True)
            for some in (moved, alone)
        )

    for largest in sorted(sizes, reverse=True):
        expected = maps_at(largest, crops)
        if agrees(largest, expected):
            return *(size for size in sizes if size < largest and agrees(size, expected)), largest
    raise EngineFault(
        "It gives one crop different scores from run to run. Have the card tested, or update its driver."
    )


class GpuEngine:
    """Uses only those batch sizes that give `sample`, a few crops, the very same maps.

    Kernels differ with the size, so often only the largest is kept, and every batch is padded to it.
    That is why no size above `max_batch` is tried.
    """

    def __init__(
        self,
        name: str,
        make_runner: MakeRunner,
        sample: Floats,
        patch_px: int,
        cuda: Cuda | None = None,
        max_batch: float = math.inf,
    ) -> None:
        self.name = name
        cuda = cuda or open_cuda()
        self_test(cuda, SMALL_CROP, SCALES)
        self.pipeline = GpuPipeline(cuda, make_runner, sample.shape[1:], patch_px)
        sizes = tuple(size for size in self.pipeline.batch_sizes if size <= max_batch)
        self.pipeline.batch_sizes = steady_batch_sizes(self._maps_at, sizes, sample)

    @property
    def checksums(self) -> Floats:
        return np.array(self.pipeline.checksums)

    def anomaly_maps(self, crops: Floats) -> Floats:
        return np.array([anomaly_map for _, anomaly_map in self.score(crops, -math.inf)])

    def score(self, tablets: Sequence[CropSource] | Floats, maps_above: float) -> list[Scored]:
        return self.pipeline.score(tablets, maps_above)

    def _maps_at(self, size: int, crops: Floats) -> Floats:
        self.pipeline.batch_sizes = (size,)
        return self.anomaly_maps(crops)


def self_test(cuda: Cuda, crop_shape: tuple[int, ...], scales: Sequence[float]) -> Floats:
    """Compares the kernels' crops with the CPU's in every pixel format. Returns the gaps, in levels."""
    rng = np.random.default_rng(0)
    tablets = [
        random_tablet(pixel_format, crop_shape, scale, rng, whole_tables=whole)
        for pixel_format in PixelFormat
        for scale in scales
        for whole in (False, True)
    ]
    patch_px = max(max(tablet.raw.shape) for tablet in tablets)
    with closing(
        GpuPipeline(cuda, partial(Mirror, crop_shape, (1, 4, 16)), crop_shape, patch_px)
    ) as pipeline:
        crops, reversed_crops = (mirrored_crops(pipeline, each) for each in (tablets, tablets[::-1]))
        scores, maps = zip(*pipeline.score(tablets, -np.inf), strict=True)
    nan_in_green = partial(Mirror, crop_shape, (1,), levels=LEVELS._replace(mean=(0, np.nan, 0)))
    with closing(GpuPipeline(cuda, nan_in_green, crop_shape, patch_px)) as pipeline:
        [(spoilt, _)] = pipeline.score(tablets[:1], np.inf)

    gaps: Floats = np.abs(crops - [tablet.crop() for tablet in tablets]).round()
    is_close = gaps.max() <= MOST_LEVELS_OFF and gaps.mean(axis=(1, 2, 3)).max() <= MOST_MEAN_LEVELS_OFF
    for is_sound, otherwise in [
        (is_close, f"crops differ from the CPU's by up to {gaps.max():g} levels"),
        (np.array_equal(crops, reversed_crops[::-1]), "crops depend on their batch"),
        (np.array_equal(scores, np.max(maps, axis=(1, 2))), "scores are not their maps' maxima"),
        (np.isnan(spoilt), "scores lose a NaN"),
    ]:
        if not is_sound:
            raise EngineFault(f"The card's {otherwise}. Update its driver, or have it tested.")
    return gaps


class Mirror:
    """Stands in for a network. Its maps are its input pictures, so the kernel's crops can be read back."""

    checksums = None

    def __init__(
        self,
        crop_shape: tuple[int, ...],
        batch_sizes: tuple[int, ...],
        cuda: Cuda,
        stream: Stream,
        levels: Levels = LEVELS,
    ) -> None:
        self.levels = levels
        height, width, colours = crop_shape
        self.batch_sizes, self.map_shape = batch_sizes, (colours * height, width)
        self.pictures = self.maps = cuda.allocate(4 * max(batch_sizes) * colours * height * width)

    def enqueue(self, size: int) -> None:
        """The pictures are already in place."""

    def close(self) -> None:
        """It holds nothing of its own."""


def mirrored_crops(pipeline: GpuPipeline, tablets: Sequence[CropSource]) -> Floats:
    """The crops that a pipeline with a `Mirror` makes, in levels."""
    maps = np.array([anomaly_map for _, anomaly_map in pipeline.score(tablets, -np.inf)])
    pictures = maps.reshape(len(maps), 3, -1, maps.shape[2]).transpose(0, 2, 3, 1)
    levels: Floats = pictures * LEVELS.deviation + LEVELS.mean
    return levels


def random_tablet(
    pixel_format: PixelFormat,
    crop_shape: tuple[int, ...],
    scale: float,
    rng: np.random.Generator,
    *,
    whole_tables: bool = False,
) -> RawCrop:
    """Harsher than a real one: sharp noise, clipped levels, dead pixels, and a contour past its patch."""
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
    return RawCrop(
        raw,
        pixel_format,
        rng.integers(0, 16, table, np.uint8),
        rng.uniform(0.8, 1.4, table).astype(np.float32),
        dead,
        CropTransform.round((rim + centre).astype(np.float32), matrix, crop_shape, (210, 200, 190)),
    )
