"""Engines turn crops into raw anomaly maps, each tied to its crop by a checksum. They know no thresholds.

Beside each map, an engine's graph returns the sum of each row of the crop that it read, and then the map's
maximum. The sums are whole numbers below 2**24, so FP32 adds them exactly in any order.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from pillgate.imaging.crop import CropSource
from pillgate.imaging.pixels import Floats
from pillgate.inference.choice import EngineFault

CURE = "If this recurs, have the PC's memory and card tested, or reinstall the engine's library."


class Levels(NamedTuple):
    mean: tuple[float, ...]
    deviation: tuple[float, ...]


# Near ImageNet's own, but such that int8 and bf16 both hold a crop's bytes without rounding them.
IMAGENET = Levels((114.0,) * 3, (64.0,) * 3)
SIGNED = Levels((127.5,) * 3, (127.5,) * 3)

Scored = tuple[float, Floats | None]  # a score, with its anomaly map if that was asked for


class Engine(Protocol):
    name: str

    @property
    def checksums(self) -> Floats:
        """What its graph returned beside each map of the last call. `checked_maps` reads it."""
        ...

    def anomaly_maps(self, crops: Floats) -> Floats:
        """From N x H x W x RGB bytes to N maps at 1/8 scale."""
        ...


class RawPatchEngine(Protocol):
    """Takes several tablets at once, cuts their crops from raw pixels, and returns only some maps.

    Only it sees those crops, so it checks their checksums itself.
    """

    def score(self, tablets: Sequence[CropSource], maps_above: float) -> list[Scored]: ...


def row_sums(pixels: Floats) -> Floats:
    sums: Floats = cv2.reduce(pixels.reshape(len(pixels), -1), 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S)
    return sums.ravel()


def check_result(score: float, sums: Floats, checksum: Floats) -> None:
    """`sums` are those of the crop that the engine was given, and `checksum` is what its graph returned."""
    if np.isnan(score):  # it passes nothing, and a graph's own maximum may have dropped the NaN
        return
    if not np.array_equal(checksum[:-1], sums):
        raise EngineFault(f"The engine's result is not that of the crop it was given. {CURE}")
    if checksum[-1] != score:
        raise EngineFault(f"The engine's heat map is not the one that it has just made. {CURE}")


def checked_maps(engine: Engine, crops: Floats) -> Floats:
    maps = engine.anomaly_maps(crops)
    if not len(maps) == len(engine.checksums) == len(crops):
        raise EngineFault(f"The engine's results are not those of the crops it was given. {CURE}")
    for crop, anomaly_map, checksum in zip(crops, maps, engine.checksums, strict=True):
        check_result(anomaly_map.max(), row_sums(crop), checksum)
    return maps
