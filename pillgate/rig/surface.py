"""What a real belt adds to a plain one: its texture, the tablets' shadows, powder and a film."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.core.position import Span
from pillgate.imaging.pixels import Floats
from pillgate.rig.description import MM_PER_PX, Shadow, Surface
from pillgate.rig.layout import WIDTH_PX

STRIP_ROWS = 128
# The texture is a fine grain and a mottle: the size of each in pixels, and its share of the variance.
TEXTURE_SCALES = ((4, 0.6), (32, 0.4))
INTERPOLATED_SD = 2 / 3  # what linear interpolation leaves of random values' spread
POWDER_LEVEL = 240
GRAIN_MM = (0.1, 0.3)
GRAIN_REACH_PX = 4
PENUMBRA = 0.15  # of a shadow's length

_TEXTURE, _POWDER = range(2)


@dataclass(frozen=True)
class _Grains:
    """The pixels of the belt that powder covers."""

    rows: Floats
    columns: Floats
    cover: Floats


class BeltSurface:
    """Each strip of belt is drawn from its own seed, so it never repeats, and every frame shows it alike."""

    def __init__(self, surface: Surface, seed: int) -> None:
        self._surface, self._seed = surface, seed
        self._soiled = Span(math.inf, math.inf)
        self._textures: dict[int, Floats] = {}
        self._grains: dict[int, _Grains] = {}
        # Without it, rounding to whole levels would make the film come in steps.
        self._dither = np.random.default_rng(seed).random((STRIP_ROWS, WIDTH_PX), np.float32) - 0.5

    def soil(self, belt: Span) -> None:
        """Powder lies from the start of `belt` on. The film grows along it, and then stays."""
        self._soiled = belt
        self._grains.clear()

    def levels(self, top: int, rows: int, plain_belt: Floats) -> Floats | None:
        """What it adds to these rows, unlit; None if nothing. `plain_belt` is a frame's first two rows."""
        surface = self._surface
        film = surface.film_levels * self._film_share((top + rows / 2) * MM_PER_PX)
        has_powder = surface.powder_per_cm2 and (top + rows) * MM_PER_PX > self._soiled.start
        if not (surface.texture_levels or film or has_powder):
            return None
        strips = range(top // STRIP_ROWS, (top + rows - 1) // STRIP_ROWS + 1)
        self._textures = {strip: self._texture(strip) for strip in strips}
        levels: Floats = np.concatenate(list(self._textures.values()))[top % STRIP_ROWS :][:rows]
        if film:
            levels += film
        if plain_belt.ndim == 3:
            levels = cv2.merge([levels] * 3)
        if has_powder:
            # A grain near the edge of a strip reaches into the next.
            near = range(strips.start - 1, strips.stop + 1)
            self._grains = {strip: self._grains.get(strip) or self._scatter(strip) for strip in near}
            for grains in self._grains.values():
                _sprinkle(levels, grains, top, plain_belt)
        return levels

    def _film_share(self, at_mm: float) -> float:
        if at_mm <= self._soiled.start:
            return 0
        return 1 if at_mm >= self._soiled.end else (at_mm - self._soiled.start) / self._soiled.length

    def _rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, *(part % 2**32 for part in key)])

    def _texture(self, strip: int) -> Floats:
        if strip in self._textures:
            return self._textures[strip]
        if not self._surface.texture_levels:
            return self._dither
        (fine_px, fine_share), (coarse_px, coarse_share) = TEXTURE_SCALES
        fine, coarse = self._knots(strip, fine_px, fine_share), self._knots(strip, coarse_px, coarse_share)
        times = coarse_px // fine_px
        fine += cv2.resize(coarse, None, fx=times, fy=times)[times // 2 :][: len(fine), : fine.shape[1]]
        return cv2.resize(fine, None, fx=fine_px, fy=fine_px)[fine_px // 2 :][:STRIP_ROWS, :WIDTH_PX]

    def _knots(self, strip: int, step_px: int, share: float) -> Floats:
        """Random levels, `step_px` apart. The last rows are the next strip's first, so there is no seam."""
        columns = math.ceil(WIDTH_PX / step_px)
        own, following = (
            self._rng(_TEXTURE, step_px, number).standard_normal((rows, columns), np.float32)
            for number, rows in ((strip, STRIP_ROWS // step_px), (strip + 1, 2))
        )
        spread = self._surface.texture_levels * math.sqrt(share) / INTERPOLATED_SD
        return np.concatenate([own, following]) * np.float32(spread)

    def _scatter(self, strip: int) -> _Grains:
        rng = self._rng(_POWDER, strip)
        area_cm2 = STRIP_ROWS * WIDTH_PX * MM_PER_PX**2 / 100
        count = rng.poisson(self._surface.powder_per_cm2 * area_cm2)
        y = (strip + rng.random((count, 1, 1))) * STRIP_ROWS
        x = rng.uniform(GRAIN_REACH_PX, WIDTH_PX - GRAIN_REACH_PX, (count, 1, 1))
        radius = rng.uniform(*GRAIN_MM, (count, 1, 1)) / MM_PER_PX / 2
        around = np.arange(1 - GRAIN_REACH_PX, GRAIN_REACH_PX)
        rows, columns = np.broadcast_arrays(np.rint(y) + around[:, None], np.rint(x) + around)
        cover = np.minimum(radius + 0.5 - np.hypot(rows - y, columns - x), 1)
        covered = (cover > 0) & (y * MM_PER_PX >= self._soiled.start)
        return _Grains(rows[covered].astype(int), columns[covered].astype(int), cover[covered])


def _sprinkle(levels: Floats, grains: _Grains, top: int, plain_belt: Floats) -> None:
    inside = (grains.rows >= top) & (grains.rows < top + len(levels))
    rows, columns = grains.rows[inside] - top, grains.columns[inside]
    paler = POWDER_LEVEL - plain_belt[rows % 2, columns] - levels[rows, columns]
    levels[rows, columns] += (paler.T * grains.cover[inside]).T


def shadow_reach_px(shadow: Shadow) -> int:
    return math.ceil(shadow.mm * (1 + 3 * PENUMBRA) / MM_PER_PX)


def cast_shadow(body: Floats, shadow: Shadow, *, mirrored: bool) -> Floats:
    """The share of the light that the belt loses round a tablet. `body` is 1 on the tablet, and 0 off it."""
    length_px = shadow.mm / MM_PER_PX
    angle = math.radians(-shadow.towards_deg if mirrored else shadow.towards_deg)
    swept = body.copy()
    for step_px in np.linspace(0, length_px, math.ceil(length_px / 8) + 1)[1:]:
        shift = np.array([[1, 0, step_px * math.cos(angle)], [0, 1, step_px * math.sin(angle)]])
        np.maximum(swept, cv2.warpAffine(body, shift, body.shape[::-1], flags=cv2.INTER_NEAREST), out=swept)
    lost: Floats = cv2.GaussianBlur(swept, (0, 0), PENUMBRA * length_px) * (1 - body) * shadow.depth
    return lost
