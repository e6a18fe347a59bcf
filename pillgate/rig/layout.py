"""The rig's fixed facts, and the motion of its belt."""

import math
from dataclasses import dataclass

from pillgate.core.clock import HostTime

WIDTH_PX = 2448
LANES = 7
MM_PER_PX = 0.06
LANE_MM = WIDTH_PX * MM_PER_PX / LANES
BLOCK_ROWS = 128
BLOCK_MM = BLOCK_ROWS * MM_PER_PX
TABLET_MM = 18.0
CLEAR_MM = 26.0

SPEED_MM_S = 1000.0
RIPPLE = 0.02
RIPPLE_HZ = 1.3

GATE_MM = 150.0
SCAN_S = 0.005
VALVE_S = 0.015
BAUD = 115_200
MM_PER_COUNT = 0.05


@dataclass(frozen=True)
class Motion:
    """A function of the wall clock alone, so that the belt waits for nobody.

    A place on the belt is named by the travel at which it lies under the camera.
    """

    started: HostTime

    def travel_at(self, time: float) -> float:
        elapsed, turn = time - self.started, 2 * math.pi * RIPPLE_HZ
        return SPEED_MM_S * (elapsed + RIPPLE * math.sin(turn * elapsed) / turn)

    def time_at(self, travel_mm: float) -> HostTime:
        time = self.started + travel_mm / SPEED_MM_S
        for _ in range(4):
            time += (travel_mm - self.travel_at(time)) / SPEED_MM_S
        return HostTime(time)
