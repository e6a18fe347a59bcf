"""Same picture, same score: a GPU library may add in another order for another size of batch."""

from collections.abc import Callable

import numpy as np

from pillgate.imaging.pixels import Floats
from pillgate.inference.choice import EngineFault

FEWEST_TRIED = 4


def steady_batches(
    maps_at: Callable[[int, Floats], Floats], sizes: tuple[int, ...], sample: Floats
) -> tuple[int, ...]:
    """The largest size in which neither place nor company matters, and the smaller ones that match it.

    `maps_at(size, crops)` runs them in batches of that size, padding the last.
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
