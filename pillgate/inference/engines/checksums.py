"""Ties each result to its own crop.

Beside each map, an engine's graph returns the sum of each row of the crop that it read, and then the map's
maximum. The sums are whole numbers below 2**24, so FP32 adds them exactly in any order.
"""

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats
from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.engine import Engine

CURE = "If this recurs, have the PC's memory and card tested, or reinstall the engine's library."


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
    maps = engine.heat_maps(crops)
    if not len(maps) == len(engine.checksums) == len(crops):
        raise EngineFault(f"The engine's results are not those of the crops it was given. {CURE}")
    for crop, heat_map, checksum in zip(crops, maps, engine.checksums, strict=True):
        check_result(heat_map.max(), row_sums(crop), checksum)
    return maps
