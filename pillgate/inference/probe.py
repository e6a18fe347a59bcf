"""Shows that a running engine still tells a defect, and still answers the crop that it is given.

A checksum cannot see into the network. It misses damaged weights, and a layer that has stopped.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pillgate.imaging.crop import CropSource, RawCrop
from pillgate.imaging.pixels import Floats, Picture
from pillgate.inference.choice import EngineFault
from pillgate.inference.engines.base import CURE, row_sums

PROBE_CROPS = 2  # they take turns, so that no engine can pass by repeating itself
REMEMBERED = 64  # results; twice what the GPU's buffers hold

Assessed = tuple[float, Floats | None]  # a score in units of the threshold, and its map if that came back
Run = Callable[[Sequence[CropSource], float], list[Assessed]]  # given the score above which maps are wanted


@dataclass(frozen=True)
class _Result:
    sums: bytes  # of the tablet's rows
    score: float
    heat_map: Floats | None

    def has_values_of(self, other: "_Result") -> bool:
        if self.score != other.score:
            return False
        if self.heat_map is None or other.heat_map is None:
            return True
        return np.array_equal(self.heat_map, other.heat_map)


class Probe:
    """`defects` are crops that scored above the threshold in the proof. `run` is the way tablets take."""

    def __init__(self, defects: Sequence[Picture], run: Run) -> None:
        self._defects, self._run = defects, run
        self._recent: deque[_Result] = deque(maxlen=REMEMBERED)
        self._turn = 0
        self._expected = [self._result_of(defect) for defect in defects]
        self._recent.extend(self._expected)
        for result in self._expected:
            if not 1 < result.score < math.inf:
                raise EngineFault(
                    f"The engine gives a known defect a score of {result.score:.3g}, so it would pass. {CURE}"
                )

    def check(self) -> None:
        """Scores the next defect, whose score and map must be the same as at the start, bit for bit."""
        if not self._defects:  # only a verifier that decides nothing, since it has no doubt band
            return
        result, expected = self._result_of(self._defects[self._turn]), self._expected[self._turn]
        self._turn = (self._turn + 1) % len(self._defects)
        if not result.has_values_of(expected):
            raise EngineFault(
                f"The engine's result for a known defect has changed: its score was {expected.score:.6g}, "
                f"and is {result.score:.6g}. {CURE}"
            )
        self._recent.append(result)

    def watch(self, tablet: CropSource, assessed: Assessed) -> None:
        """Doubts a result that another tablet has just had. Nearly equal crops can share one in int8."""
        result = _Result(_sums_of(tablet), *assessed)
        if any(result.sums != other.sums and result.has_values_of(other) for other in self._recent):
            for _ in self._defects:
                self.check()
            if not self._result_of(tablet).has_values_of(result):
                raise EngineFault(f"The engine gave one tablet the result of another. {CURE}")
        self._recent.append(result)

    def _result_of(self, tablet: CropSource) -> _Result:
        [assessed] = self._run([tablet], -math.inf)
        return _Result(_sums_of(tablet), *assessed)


def _sums_of(tablet: CropSource) -> bytes:
    return row_sums(tablet.raw if isinstance(tablet, RawCrop) else tablet).tobytes()
