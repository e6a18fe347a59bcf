"""How much each step on the rays across a silhouette looks like a tablet's rim.

Each table has a row for each distance outward, and a column for each ray.
"""

from typing import Any

import numpy as np

from pillgate.imaging.compiled import Indices1, Singles2, helper, kernel
from pillgate.imaging.pixels import Floats

SHADOW_WEIGHT = 0.35  # of a step that could be the edge of a shadow
INNER_WEIGHT = 0.25  # of a step that has the tablet's colour on its outer side too
BESIDE_PX = 3  # an edge is complete this far from its middle
BEVEL_PX, FAINTEST_BEVEL = 5, 5  # its least width, and the levels of its outer edge
RINGING = 0.12  # of a step: what sharpening and JPEG leave beside it
PLAIN_STEP = 16  # levels
SOFT_ROWS = 9  # a step that is spread over more rows than these is a slope
LONG_RAYS = 9  # a bevel's edge crosses this many
AROUND_ROWS = 2  # on each side of the rim, which place it between rows


@helper
def _rim(lightening: Any, estranging: Any) -> Any:
    return max(lightening, estranging, np.float32(-SHADOW_WEIGHT) * lightening)


@helper
def _near(table: Floats, row: int, column: int) -> Any:
    """The first and the last row go on without end."""
    return table[min(max(row, 0), len(table) - 1), column]


@kernel
def rim_evidence(lightening: Singles2, estranging: Singles2) -> Floats:
    """From the inward steps of a `Shading`'s two planes."""
    evidence = np.empty(lightening.shape, np.float32)
    for row in range(len(evidence)):
        for column in range(lightening.shape[1]):
            evidence[row, column] = _rim(lightening[row, column], estranging[row, column])
    return evidence


@kernel
def peaks_of(steps: Singles2) -> tuple[Floats, Floats]:
    """How far each step stands out of the slope round it; and with its sign, less the more of it is slope."""
    rows, rays = steps.shape
    floor, peaks = np.empty((rows, rays), np.float32), np.empty((rows, rays), np.float32)
    edges = np.empty((rows, rays), np.float32)
    for row in range(rows):
        for ray in range(rays):
            least = np.float32(np.inf)
            for other in range(SOFT_ROWS):
                least = min(least, abs(_near(steps, row + other - SOFT_ROWS // 2, ray)))
            floor[row, ray] = least
    for row in range(rows):
        for ray in range(rays):
            slope = np.float32(0)
            for other in range(SOFT_ROWS):
                slope = max(slope, _near(floor, row + other - SOFT_ROWS // 2, ray))
            peaks[row, ray] = abs(steps[row, ray]) - slope
        for ray in range(rays):
            share = peaks[row, ray] / (abs(steps[row, ray]) + np.float32(1e-3))
            edges[row, ray] = steps[row, ray] * (share * share)
    return peaks, edges


@kernel
def outermost_evidence(foreign: Singles2, lift_edges: Singles2, foreign_edges: Singles2) -> Floats:
    """Less for a step with more of the tablet beyond it, as at a bevel, a glint or print."""
    rows, rays = foreign.shape
    evidence = np.empty((rows, rays), np.float32)
    for row in range(rows):
        for ray in range(rays):
            within, beyond = _near(foreign, row + 1 - BESIDE_PX, ray), _near(foreign, row + BESIDE_PX, ray)
            # A step down into what is darker than any shadow counts in full.
            darkening = -lift_edges[row, ray] if within > beyond + np.float32(PLAIN_STEP) else np.float32(0)
            step = max(_rim(lift_edges[row, ray], foreign_edges[row, ray]), darkening)
            evidence[row, ray] = max(step - beyond / np.float32(2), np.float32(INNER_WEIGHT) * step)

    # A bevel may have a shadow's colour, but then it ends in a long step that no shadow makes.
    steps, further_out = np.empty(rays + LONG_RAYS - 1, np.float32), np.zeros(rays, np.float32)
    steps[:] = np.inf
    for outer in range(rows - 1, BEVEL_PX - 1, -1):
        for ray in range(rays):
            step = np.float32(0)
            for other in range(-1, 2):
                step = max(
                    step, _near(lift_edges, outer + other, ray), _near(foreign_edges, outer + other, ray)
                )
            steps[ray + LONG_RAYS // 2] = step
        inner = evidence[outer - BEVEL_PX]
        for ray in range(rays):
            long_step = steps[ray]
            for other in range(1, LONG_RAYS):
                long_step = min(long_step, steps[ray + other])
            further_out[ray] = highest = max(further_out[ray], long_step)
            is_bevel = highest > max(np.float32(FAINTEST_BEVEL), np.float32(RINGING) * inner[ray])
            inner[ray] = min(inner[ray], highest / np.float32(3)) if is_bevel else inner[ray]
    return evidence


@kernel
def edges_at(
    rows: Indices1, lift_peaks: Singles2, foreign_peaks: Singles2, lightening: Singles2, estranging: Singles2
) -> Floats:
    """For the rim in these rows: each edge's height, the belt's outside it, and its row to a fraction."""
    found = np.empty((3, len(rows)), np.float32)
    last = len(lift_peaks) - 1
    for ray in range(len(rows)):
        row = min(max(rows[ray], AROUND_ROWS), last - AROUND_ROWS)
        # A step that no shadow makes need not be sharp.
        height, total, moment = max(lightening[row, ray], estranging[row, ray]), 0.0, 0.0
        for apart in range(-AROUND_ROWS, AROUND_ROWS + 1):
            peak = _peak(
                lift_peaks[row + apart, ray], foreign_peaks[row + apart, ray], estranging[row + apart, ray]
            )
            height = max(height, peak) if abs(apart) < AROUND_ROWS else height
            total += peak * peak + 1e-6
            moment += (peak * peak + 1e-6) * apart
        outer = min(row + 2 * BESIDE_PX, last)
        outside = _peak(lift_peaks[outer, ray], foreign_peaks[outer, ray], estranging[outer, ray])
        found[0, ray], found[1, ray], found[2, ray] = height, outside, row + moment / total
    return found


@helper
def _peak(of_lift: Any, of_foreign: Any, estranging: Any) -> Any:
    return max(of_lift, of_foreign) if estranging > 0 else of_lift
