"""A line camera's view of the empty belt: it evens out the light, and tells objects from belt."""

import cv2
import numpy as np

from pillgate.imaging.pixels import SITES, Floats, Mask, Picture, PixelFormat, Raw, demosaic

CELL_PX = 4  # objects are found on a grid this coarse, which reads one 2 x 2 block of each cell
SMOOTHING_PX = 16  # streaks of the belt itself must not be printed on to tablets
NOISE_FLOOR = 1.0


class FlatField:
    def __init__(self, levels: Floats, pixel_format: PixelFormat) -> None:
        """`levels` is 2 x width: the empty belt's mean raw level in even rows and in odd rows."""
        self.pixel_format = pixel_format
        self.width: int = levels.shape[1]
        self._levels = levels.astype(np.float32)
        self._gains = np.empty_like(self._levels)
        typical = np.empty_like(self._levels)
        for row, column in SITES:
            site = self._levels[row : row + 1, column::2]
            light = cv2.GaussianBlur(site, (0, 0), SMOOTHING_PX / 2)
            typical[row, column::2] = np.median(site)
            self._gains[row, column::2] = (np.median(site) + NOISE_FLOOR) / (light + NOISE_FLOOR)
        self.belt_colour = demosaic(np.tile(np.rint(typical[:, :8]).astype(np.uint8), (4, 1)), pixel_format)[
            4, 4
        ]

    @property
    def evenness(self) -> float:
        """The dimmest column's light over the brightest's."""
        return float(self._gains.min() / self._gains.max())

    def occupied(self, row_pairs: Raw, min_contrast: float) -> Mask:
        """Which cells are not empty belt. `row_pairs` is cells x 2 x width: each cell's first two rows."""
        found = np.zeros((len(row_pairs), self.width // CELL_PX), bool)
        for row, column in SITES:
            site = row, slice(column, None, CELL_PX)
            found |= np.abs(row_pairs[:, *site] - self._levels[site]) * self._gains[site] >= min_contrast
        return found.view(np.uint8)

    def develop(self, raw: Raw, left: int) -> Picture:
        """`raw` starts at an even row and at the even column `left`, and has an even number of rows."""
        gains = np.tile(self._gains[:, left : left + raw.shape[1]], (len(raw) // 2, 1))
        return demosaic(cv2.multiply(raw, gains, dtype=cv2.CV_8U), self.pixel_format)
