"""What a sensor records of the belt and its tablets: uneven light, a Bayer mosaic and noise."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.acquisition.camera import Identity
from pillgate.config.camera import Controls
from pillgate.core.position import Span
from pillgate.core.scanning import Direction, Sees
from pillgate.imaging.pixels import Floats, Mask, PixelFormat, Raw, mosaic, plain, to_bytes
from pillgate.rig.cutouts import Cutout
from pillgate.rig.description import CLEAN, MM_PER_PX, Surface
from pillgate.rig.faults import Optics
from pillgate.rig.feeder import Placement
from pillgate.rig.layout import LINE_SCAN, WIDTH_PX, CameraView
from pillgate.rig.surface import BeltSurface, cast_shadow, shadow_reach_px

MARGIN_PX = 8
SPARE_POSES = 128  # kept of those that were not planned

# Of each camera in turn: the light that its right edge gains, and its left loses.
LAMP_TILTS = (0.04, -0.06, 0.07, -0.03, 0.01, -0.08)
NOMINAL = Controls(exposure_us=40, gain_db=0)
NOISE = 1.5
NOISE_STEPS = 24  # it is kept in bytes
PERFECT = Optics()
BELT_ROWS = 2048
EMPTY_FRAMES = 4  # of an area sensor, each with its own noise
LOOK_AHEAD_MM = 60
ROLLBACK_ROWS = 64
SPARE_ROWS = 256  # of noise, so that no two frames of a card are alike
MIXTURES = 1_000_003  # a prime: the frames before two noises are mixed in the same way again
MIXTURE_STRIDE = 7919
MIXTURES_PER_FEED = 65_536


@dataclass(frozen=True)
class _Sprite:
    top: int  # both are even: from the tablet's centre, or once it is placed, on the belt
    left: int
    differences: list[Floats]  # from the empty belt, in raw levels: to begin on an even row, and an odd one
    # Both are out of 255, and None where they would change nothing.
    uncovered: Mask | None
    unshaded: Mask | None


class _Poses:
    def __init__(
        self,
        cutouts: Sequence[Cutout],
        belt: Floats,
        formats: Sequence[PixelFormat],
        surface: Surface,
        view: CameraView,
    ) -> None:
        self._cutouts = [cutout.edge_on() for cutout in cutouts] if view.sees is Sees.SIDE else cutouts
        self._belt, self._formats = to_bytes(belt), formats
        self._runs_down, self._is_mirrored = view.belt_runs is Direction.DOWN, view.is_mirrored
        self._shadow, self._is_clean = surface.shadow, surface == CLEAN
        self._planned: dict[tuple[int, float], _Sprite] = {}
        self._spare: dict[tuple[int, float], _Sprite] = {}

    def plan(self, cutout: int, angle_deg: float) -> None:
        if (cutout, angle_deg) not in self._planned:
            self._planned[cutout, angle_deg] = self._draw(self._cutouts[cutout], angle_deg)

    def posed(self, cutout: int, angle_deg: float) -> _Sprite:
        key = cutout, angle_deg
        if sprite := self._planned.get(key) or self._spare.get(key):
            return sprite
        if len(self._spare) == SPARE_POSES:
            del self._spare[next(iter(self._spare))]
        self._spare[key] = self._draw(self._cutouts[cutout], angle_deg)
        return self._spare[key]

    def _draw(self, cutout: Cutout, angle_deg: float) -> _Sprite:
        middle = (np.array(cutout.alpha.shape[::-1]) - 1) / 2
        matrix = cv2.getRotationMatrix2D(tuple(middle), angle_deg, 1)
        matrix[:, 2] -= middle
        if self._is_mirrored:
            matrix[0] *= -1
        rim = cutout.rim() @ matrix[:, :2].T
        least, most = rim.min(axis=0), rim.max(axis=0)
        if self._runs_down:  # it is turned upside down within the rows that it covers
            matrix[1] = (0, 0, least[1] + most[1]) - matrix[1]
        margin_px = MARGIN_PX + shadow_reach_px(self._shadow)
        left, top = ((least - margin_px).astype(int) & ~1).tolist()
        right, bottom = ((most + margin_px).astype(int) & ~1).tolist()
        matrix[:, 2] -= left, top
        size = right - left, bottom - top
        turned = cv2.warpAffine(cutout.pixels, matrix, size, flags=cv2.INTER_CUBIC)
        cover = cv2.warpAffine(cutout.alpha, matrix, size) / np.float32(255)
        lost = self._light_lost(cover)
        differences = []
        for pixel_format in self._formats:
            belt = mosaic(plain(self._belt, *size[::-1]), pixel_format)
            tablet = mosaic(turned, pixel_format).astype(np.float32)
            if lost is not None:
                tablet = (tablet.T * (1 - lost).T).T
            differences.append(np.rint(((tablet - belt).T * cover.T).T).astype(np.int16))
        uncovered = None if self._is_clean else cv2.convertScaleAbs(1 - cover, alpha=255)
        unshaded = None if lost is None else cv2.convertScaleAbs(1 - lost, alpha=255)
        return _Sprite(top, left, differences, uncovered, unshaded)

    def _light_lost(self, cover: Floats) -> Floats | None:
        if not self._shadow.mm:
            return None
        # A cutout's outermost pixel is its photograph's belt, which lies in the shadow too.
        body = cv2.erode(cover, np.ones((3, 3), np.uint8))
        return cast_shadow(body, self._shadow, mirrored=self._runs_down)


@dataclass(frozen=True)
class Sheet:
    """Something grey and flat that covers the belt's whole width."""

    levels: Raw
    top: int = 0


def _noise(shape: tuple[int, ...], rng: np.random.Generator) -> Raw:
    return np.rint(NOISE_STEPS * rng.standard_normal(shape, np.float32)).clip(-127, 127).astype(np.int8)


def _two_offsets(rng: np.random.Generator, spare_rows: int) -> list[int]:
    """Even ones, which keep the Bayer pattern. They differ wherever there is room."""
    offsets: list[int] = (2 * rng.choice(spare_rows // 2 + 1, 2, replace=spare_rows < 2)).tolist()
    return offsets


def _within(
    frame: Floats, top: int, masks: list[tuple[_Sprite, Mask | None]]
) -> Iterator[tuple[slice, slice, Floats]]:
    """The rows and columns of a frame that each sprite's mask lies on, and that part of it as a share."""
    for sprite, mask in masks:
        begins = sprite.top - top
        first, last = max(0, begins), min(len(frame), begins + len(sprite.differences[0]))
        if mask is not None and first < last:
            share = mask[first - begins : last - begins] * np.float32(1 / 255)
            columns = slice(sprite.left, sprite.left + mask.shape[1])
            yield slice(first, last), columns, share[..., None] if frame.ndim == 3 else share


class Sensor:
    def __init__(
        self,
        cutouts: Sequence[Cutout],
        belt: Floats,
        seed: int,
        pixel_format: PixelFormat = PixelFormat.BAYER_RG8,
        view: CameraView = LINE_SCAN,
        surface: Surface = CLEAN,
    ) -> None:
        self.identity = Identity(f"RIG-{view.number + 1:04}", WIDTH_PX, view.rows, pixel_format)
        self._belt, self._view = belt, view
        # Frames are drawn in the order in which the belt comes, and turned over at the end if need be.
        self._is_turned = view.belt_runs is Direction.DOWN and not view.is_line_sensor
        self._format = pixel_format.upside_down if self._is_turned else pixel_format
        self._formats = [self._format] if view.is_line_sensor else [self._format, self._format.upside_down]
        self._poses = _Poses(cutouts, belt, self._formats, surface, view)
        self._surface = BeltSurface(surface, seed)
        self._plain_belt = mosaic(plain(to_bytes(belt), 2, WIDTH_PX), self._format).astype(np.float32)
        self._reach_mm = 1 + shadow_reach_px(surface.shadow) * MM_PER_PX
        self._rng = np.random.default_rng(seed)
        self._coming: deque[Placement] = deque()
        self._sprites: list[_Sprite] = []
        shape = pixel_format.shape(BELT_ROWS if view.is_line_sensor else view.rows, WIDTH_PX)
        self._noise = [_noise(shape, self._rng) for _ in range(1 if view.is_line_sensor else EMPTY_FRAMES)]
        self._coins = self._rng.integers(2, size=MIXTURES + self._noise[0].size, dtype=np.uint8)
        self._seed = seed
        self._feeds = self._first_block = self._frames_taken = 0
        self.expose(NOMINAL)

    def expose(self, controls: Controls, optics: Optics = PERFECT) -> None:
        self.controls, self._defocus_px = controls, abs(optics.defocus_px)
        gains = np.multiply(controls.balance, 10 ** (controls.gain_db / 20), dtype=np.float32)
        across = np.linspace(-1, 1, WIDTH_PX, dtype=np.float32)
        level = optics.level if optics.lamp_is_on else 0.0
        lamp = np.outer(level * (1 + optics.tilt * across), optics.colour)
        falloff = 1 - optics.vignetting * across**2 + LAMP_TILTS[self._view.number] * across
        lens = falloff * controls.exposure_us / NOMINAL.exposure_us
        self._light = ((lamp + optics.stray) * lens[:, None] * gains).astype(np.float32)
        row_pair = np.stack([self._light] * 2)
        self._site_light = [mosaic(row_pair, pixel_format) for pixel_format in self._formats]
        along = np.linspace(-1, 1, self._view.rows, dtype=np.float32)
        shading = (1 - 0.15 * along**2 + 0.03 * along)[:, None]
        self._shading = shading[..., None] if self._format is PixelFormat.RGB8 else shading
        self._lit_belt = mosaic(plain(to_bytes(self._belt), 2, WIDTH_PX) * self._light, self._format)
        # Gain and balance make the noise grow too.
        self._noise_scale = mosaic(np.tile(gains * NOISE / NOISE_STEPS, (2, WIDTH_PX, 1)), self._format)
        self._frames: list[Raw] = []
        self._for_sheets: tuple[Floats, Floats] | None = None

    @property
    def _empty(self) -> list[Raw]:
        if not self._frames:
            lit = self._whole(self._lit_belt, len(self._noise[0]))
            self._frames = [cv2.add(lit, self._scaled(noise), dtype=cv2.CV_8U) for noise in self._noise]
        return self._frames

    def _whole(self, row_pair: Floats, rows: int) -> Floats:
        lit = np.concatenate([row_pair] * (rows // 2))
        return lit if self._view.is_line_sensor else lit * self._shading

    def _scaled(self, noise: Raw) -> Floats:
        scaled: Floats = noise.reshape(-1, *self._noise_scale.shape) * self._noise_scale
        return scaled.reshape(noise.shape)

    def _mixed(self, one: Raw, other: Raw, mixture: int) -> Raw:
        """Each pixel from one or the other, at random: noise that never repeats, yet is cheap to make."""
        start = mixture * MIXTURE_STRIDE % MIXTURES
        mixed, coins = one.copy(), self._coins[start : start + one.size]
        rows = len(one), -1
        cv2.copyTo(other.reshape(rows), coins.reshape(rows), mixed.reshape(rows))
        return mixed

    def _empty_belt(self, top: int, rows: int) -> Raw:
        if not self._view.is_line_sensor:
            one, other = self._rng.choice(len(self._empty), 2, replace=False)
            return self._mixed(self._empty[one][:rows], self._empty[other][:rows], self._frames_taken)
        # By its place in the feed, so that one seed gives each tablet the same noise in every run.
        place = top // self._view.rows - self._first_block
        rng = np.random.default_rng([self._seed, self._feeds, place % 2**32])
        empty = self._empty[0]
        one, other = _two_offsets(rng, len(empty) - rows)
        mixture = self._feeds * MIXTURES_PER_FEED + place
        return self._mixed(empty[one : one + rows], empty[other : other + rows], mixture)

    def _cover(self, block: Raw, sheet: Sheet, top: int) -> None:
        first, last = max(0, sheet.top - top), min(len(block), sheet.top + len(sheet.levels) - top)
        if first >= last:
            return
        if self._for_sheets is None:
            noise = np.concatenate([self._noise[0], self._noise[-1][:SPARE_ROWS]])
            self._for_sheets = self._whole(self._site_light[0], len(block)), self._scaled(noise)
        light, noise = self._for_sheets
        levels = sheet.levels[top + first - sheet.top : top + last - sheet.top]
        if block.ndim == 3:
            levels = cv2.merge([levels] * 3)
        lit = cv2.multiply(levels, light[first:last], dtype=cv2.CV_32F)
        one, other = (
            cv2.add(lit, noise[offset + first : offset + last], dtype=cv2.CV_8U)
            for offset in _two_offsets(self._rng, len(noise) - len(block))
        )
        block[first:last] = self._mixed(one, other, self._frames_taken)

    def prerender(self, placements: Iterable[Placement]) -> None:
        """Draws these now, so that the run need not."""
        for placement in placements:
            self._poses.plan(placement.cutout, placement.angle_deg)

    def load(self, placements: Iterable[Placement]) -> None:
        self._coming.extend(placements)
        if self._coming:
            self._feeds += 1
            self._first_block = int(self._coming[0].span.start / MM_PER_PX) // self._view.rows

    def soil(self, belt: Span) -> None:
        """Powder lies from the start of `belt` on. The film grows along it, and then stays."""
        self._surface.soil(belt)

    def block(self, top: int, rows: int, sheet: Sheet | None = None) -> Raw:
        """Frames must be asked for in order; a line sensor's at even rows."""
        self._move_to(top, top + rows)
        self._frames_taken += 1
        block = self._empty_belt(top, rows)
        dirt = self._surface.levels(top, rows, self._plain_belt)
        if dirt is None and any(sprite.unshaded is not None for sprite in self._sprites):
            dirt = np.zeros(block.shape, np.float32)
        if dirt is not None:
            block = cv2.add(block, self._seen(dirt, top), dtype=cv2.CV_8U)
        for sprite in self._sprites:
            begins = sprite.top - top
            difference = sprite.differences[begins % 2]
            first, last = max(0, begins), min(rows, begins + len(difference))
            if first < last:
                part = difference[first - begins : last - begins]
                if not self._view.is_line_sensor:
                    part = part * self._shading[first:last]
                under = block[first:last, sprite.left : sprite.left + part.shape[1]]
                under[:] = cv2.add(under, part, dtype=cv2.CV_8U)
        if sheet:
            self._cover(block, sheet, top)
        return block[::-1] if self._is_turned else block

    def _seen(self, dirt: Floats, top: int) -> Floats:
        """The belt's texture, dirt and shadows under the lamp, where no tablet hides them."""
        for rows, columns, share in _within(dirt, top, [(one, one.unshaded) for one in self._sprites]):
            belt = self._plain_belt[np.arange(rows.start, rows.stop) % 2, columns]
            dirt[rows, columns] = (dirt[rows, columns] + belt) * share - belt
        for rows, columns, share in _within(dirt, top, [(one, one.uncovered) for one in self._sprites]):
            dirt[rows, columns] *= share
        dirt[0::2] *= self._site_light[0][0]
        dirt[1::2] *= self._site_light[0][1]
        if not self._view.is_line_sensor:
            dirt *= self._shading[: len(dirt)]
        return dirt

    def _move_to(self, top: int, bottom: int) -> None:
        # One sprite ahead of need for each frame spreads the cost of drawing them.
        if self._coming and self._coming[0].span.start < bottom * MM_PER_PX + LOOK_AHEAD_MM:
            self._sprites.append(self._draw(self._coming.popleft()))
        while self._coming and self._coming[0].span.start < bottom * MM_PER_PX + self._reach_mm:
            self._sprites.append(self._draw(self._coming.popleft()))
        gone = top - ROLLBACK_ROWS
        self._sprites = [one for one in self._sprites if one.top + len(one.differences[0]) > gone]

    def _draw(self, placement: Placement) -> _Sprite:
        pose = self._poses.posed(placement.cutout, placement.angle_deg)
        x, y = (2 * round(mm / MM_PER_PX / 2) for mm in placement.centre_mm)
        start = (WIDTH_PX - x if self._view.is_mirrored else x) + pose.left
        rows, columns = pose.differences[0].shape[:2]
        left, right = max(0, start), min(WIDTH_PX, start + columns)
        differences = []
        for difference, light in zip(pose.differences, self._site_light, strict=True):
            seen = difference[:, left - start : right - start]
            lit = seen.reshape(rows // 2, 2, *seen.shape[1:]) * light[:, left:right]
            differences.append(self._blurred(lit.reshape(seen.shape)))
        uncovered, unshaded = (
            None if mask is None else mask[:, left - start : right - start]
            for mask in (pose.uncovered, pose.unshaded)
        )
        return _Sprite(y + pose.top, left, differences, uncovered, unshaded)

    def _blurred(self, difference: Floats) -> Floats:
        if not self._defocus_px:
            return difference
        taps = np.arange(-8, 9)
        kernel = np.exp(-((taps / self._defocus_px) ** 2) / 2) * (taps % 2 == 0)  # each colour by itself
        return cv2.sepFilter2D(difference, -1, kernel / kernel.sum(), kernel / kernel.sum())
