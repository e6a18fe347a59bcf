"""The belt's likeliest position and speed. `BeltTrack`'s bounds are too wide to join frames by."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from pillgate.core.clock import HostTime

MEMORY_S = 0.25
AHEAD_S = 0.05
FEWEST_READINGS = 6
READINGS_FITTED = 512
SPEED_DOUBT = 0.01  # ripple that a parabola does not follow
LAG_S = 0.02  # of the fit, while the speed changes


@dataclass(frozen=True)
class Fix:
    position_mm: float
    speed_mm_s: float
    doubt_mm_s: float


class Odometer:
    """One thread may add readings while another asks. A jump of the counter shows as a great doubt."""

    def __init__(self) -> None:
        self._readings: deque[tuple[HostTime, float]] = deque(maxlen=READINGS_FITTED)

    def add(self, time: HostTime, position_mm: float) -> None:
        self._readings.append((time, position_mm))

    def at(self, time: HostTime, ahead_s: float = AHEAD_S) -> Fix | None:
        """From a parabola through the readings around this time. None if there are too few."""
        near: list[tuple[float, float]] = []
        for read, position_mm in reversed(self._readings.copy()):
            if read < time - MEMORY_S and len(near) >= FEWEST_READINGS:
                break
            if read <= time + ahead_s:
                near.append((read - time, position_mm))
        if len(near) < FEWEST_READINGS or near[0][0] < -MEMORY_S:
            return None
        ages, positions = np.array(near).T
        powers = np.vander(ages, 3, increasing=True)
        solver = np.linalg.pinv(powers)
        travels = positions - positions[0]
        offset, speed, curve = fitted = solver @ travels
        scatter = np.linalg.norm(travels - powers @ fitted) / np.sqrt(len(ages) - 3)
        doubt = 3 * scatter * np.linalg.norm(solver[1]) + SPEED_DOUBT * abs(speed) + LAG_S * abs(2 * curve)
        return Fix(float(positions[0] + offset), float(speed), float(doubt))
