"""Tells a faint object from a blotch of the belt's mottle: only the object has a rim."""

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, Mask

SECTORS, RAYS = 24, 4  # rays in each sector
SIDE_CELLS = 2  # that are averaged on each side of a rim


def rim_step(levels: Floats, free: Mask, centre: tuple[float, float], radii: range) -> tuple[float, float]:
    """The mean fall in level across the best rim round `centre`, and the share of that rim that is in view.

    The rim may have any rounded shape within `radii`. All places are in cells, and only `free` ones count.
    """
    angles = np.linspace(0, 2 * np.pi, SECTORS * RAYS, endpoint=False, dtype=np.float32)[:, None]
    along = np.arange(radii.start - SIDE_CELLS, radii.stop + SIDE_CELLS, dtype=np.float32)
    places = centre[0] + along * np.cos(angles), centre[1] + along * np.sin(angles)
    rays, seen = (cv2.remap(one.astype(np.float32), *places, cv2.INTER_LINEAR) for one in (levels, free))
    across = np.repeat([1, -1], SIDE_CELLS) / SIDE_CELLS
    steps = np.lib.stride_tricks.sliding_window_view(rays, len(across), axis=1) @ across
    is_seen = np.lib.stride_tricks.sliding_window_view(seen, len(across), axis=1).min(axis=2) > 0.99
    steps, shares = (one.reshape(SECTORS, RAYS, -1).mean(axis=1) for one in (steps * is_seen, is_seen))

    # The best path from sector to sector, moving in or out by a cell at most.
    columns = np.arange(steps.shape[1])
    totals, in_view = steps[0], shares[0]
    for step, share in zip(steps[1:], shares[1:], strict=True):
        options = (columns + np.array([[-1], [0], [1]])).clip(0, columns[-1])
        before = options[totals[options].argmax(axis=0), columns]
        totals, in_view = totals[before] + step, in_view[before] + share
    best = totals.argmax()
    return float(totals[best] / max(in_view[best], 1)), float(in_view[best] / SECTORS)
