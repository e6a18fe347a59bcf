"""A camera's view of the empty belt: it evens out the light, and tells objects from belt."""

import cv2
import numpy as np

from pillgate.imaging.pixels import SITES, Floats, Mask, Picture, PixelFormat, Raw, demosaic, to_bytes

CELL_PX = 4  # objects are found on a grid this coarse, which reads one 2 x 2 block of each cell
SMOOTHING_PX = 16  # streaks of the belt itself must not be printed on to tablets
NOISE_FLOOR = 1.0
TILE_PX = 64, 8  # across and along: a thin window's light falls off within a few rows


class FlatField:
    """How the light differs from column to column."""

    def __init__(self, levels: Floats, pixel_format: PixelFormat) -> None:
        """`levels` is two rows of the format: the empty belt's mean in even rows and in odd rows."""
        self.pixel_format = pixel_format
        self.width: int = levels.shape[1]
        self.levels = levels.astype(np.float32)
        self.gains = np.empty_like(self.levels)
        typical = np.empty_like(self.levels)
        for row, column in SITES:
            site = self.levels[row : row + 1, column::2]
            light = cv2.GaussianBlur(site, (0, 0), SMOOTHING_PX / 2)
            typical[row, column::2] = median = np.median(site, axis=(0, 1))
            self.gains[row, column::2] = (median + NOISE_FLOOR) / (light + NOISE_FLOOR)
        self.belt_colour = demosaic(to_bytes(np.concatenate([typical[:, :8]] * 4)), pixel_format)[4, 4]

    @property
    def evenness(self) -> float:
        """The dimmest column's light over the brightest's."""
        return float(self.gains.min() / self.gains.max())

    def upside_down(self) -> "FlatField":
        return FlatField(self.levels[::-1], self.pixel_format.upside_down)

    def develop(self, raw: Raw, left: int) -> Picture:
        """`raw` starts at an even row and at the even column `left`, and has an even number of rows."""
        gains = self.gains[np.arange(len(raw)) % 2, left : left + raw.shape[1]]
        return demosaic(cv2.multiply(raw, gains, dtype=cv2.CV_8U), self.pixel_format)


class Shading:
    """How an area sensor's light differs from row to row, in shares of each column's mean."""

    def __init__(self, tiles: Floats, shape: tuple[int, ...]) -> None:
        gains = cv2.resize(1 / tiles.astype(np.float32), shape[1::-1], interpolation=cv2.INTER_LINEAR)
        self.gains: Floats = cv2.merge([gains] * 3) if len(shape) == 3 else gains

    def even(self, raw: Raw, top: int = 0, left: int = 0) -> Raw:
        gains = self.gains[top : top + len(raw), left : left + raw.shape[1]]
        return cv2.multiply(raw, gains, dtype=cv2.CV_8U)


def shading_tiles(mean_frame: Floats) -> Floats:
    rows, columns = mean_frame.shape[:2]
    # Pairs of rows first, so that no tile has more of one colour than its neighbour.
    grey = mean_frame.reshape(rows // 2, 2, columns, -1).mean(axis=(1, 3)) + NOISE_FLOOR
    size = max(1, columns // TILE_PX[0]), max(1, rows // TILE_PX[1])
    tiles: Floats = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    tiles /= tiles.mean(axis=0)
    return tiles


class EmptyBelt:
    """The range of raw levels in which a pixel is belt."""

    def __init__(self, flat: FlatField, min_contrast: float, shading: Shading | None = None) -> None:
        gains = shading.gains[::CELL_PX, None] if shading else 1
        reach = min_contrast / flat.gains
        self._low = to_bytes(np.floor((flat.levels - reach) / gains) + 1)
        self._span = to_bytes(np.ceil((flat.levels + reach) / gains) - 1) - self._low
        self._cells = flat.width // CELL_PX
        self._channels = flat.levels[0, 0].size

    def occupied(self, raw: Raw) -> Mask:
        """Which cells are not empty belt. `raw` is whole cells, and with shading a whole frame."""
        shape = len(raw) // CELL_PX, self._cells
        row_pairs = raw.reshape(shape[0], CELL_PX, *raw.shape[1:])[:, :2]
        # Bytes wrap, so one comparison finds both the too dark and the too bright.
        outside = row_pairs - self._low > self._span
        pixel_pairs = (
            (outside[:, 0] | outside[:, 1]).reshape(*shape, CELL_PX * self._channels).view(np.uint16)
        )
        found: Mask = np.logical_or.reduce([pixel_pairs[..., word] != 0 for word in range(self._channels)])
        return found.view(np.uint8)
