"""What a picture of the white card says about the light, and what spots it: dead pixels, dust or dirt."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from pillgate.calibration.guide import Check, at_most
from pillgate.config.limits import Limits
from pillgate.imaging.pixels import SITES, Floats, Mask, PixelFormat, Raw, thumbnail

BANDS = 64
DARK_LEVEL = 24  # of 255: no card, however badly lit, is usable under this
CELL_PX = 8
SURROUND_MM = 50  # over twice the largest tablet
OBJECT_CONTRAST, OBJECT_MM = 0.12, 3
COLOURS = "red", "green", "blue"
CAPPED = "The picture is black: the lens is capped, or the lamps are off. Uncap it, and switch them on."
CLIPPED = "The card is clipped: it is too bright to measure. Run `pillgate calibrate light`."

HOT_LEVELS = 24
DEAD_SHARE = 0.25
DIRT_SHARE = 0.015
FAINTEST_DUST = 0.02
DUST_SURROUND_MM = 16


def tiles_of(raw: Floats, pixel_format: PixelFormat) -> Floats:
    """Mean red, green and blue, in bands across the belt and a few along it."""
    colours = thumbnail(raw, pixel_format, 2 if len(raw) <= 512 else 8).astype(np.float32)
    size = min(BANDS, colours.shape[1]), max(1, min(BANDS // 2, len(raw) // 32))
    return cv2.resize(colours, size, interpolation=cv2.INTER_AREA)


def colour_cast(colours: Floats) -> float:
    return float(np.abs(colours / max(colours[1], 1e-3) - 1).max())


def place_of(share: float) -> str:
    if share < 0.3:
        return "left edge"
    return "right edge" if share > 0.7 else "middle"


@dataclass(frozen=True)
class CardReading:
    tiles: Floats
    clipped: float

    @classmethod
    def of(cls, frames: list[Raw], pixel_format: PixelFormat, dark: float = 0) -> Self:
        tiles = np.mean([tiles_of(frame, pixel_format) for frame in frames], axis=0)
        clipped = np.mean([np.count_nonzero(frame == 255) / frame.size for frame in frames])
        return cls((tiles - dark).clip(min=0.01), float(clipped))

    @property
    def level(self) -> float:
        """Of the brightest place in its brightest colour, as a share of full scale."""
        return float(self.tiles.max()) / 255

    @property
    def colours(self) -> Floats:
        return np.asarray(self.tiles.mean(axis=(0, 1)))

    @property
    def profile(self) -> Floats:
        across: Floats = cv2.medianBlur(self.tiles, 3).mean(axis=(0, 2))  # without specks of dirt
        return np.asarray(across / across.max())

    def exposure_checks(self, limits: Limits, if_dim: str, if_bright: str) -> list[Check]:
        level, low, high = self.level, limits.level_low, limits.level_high
        passed = low <= level <= high
        cure = if_dim if level < low else if_bright
        glare = "Part of the card glares. Use a matt card, or turn the lamp so that it does not mirror."
        return [
            Check("Level", level, f"{level:.0%}", f"{low:.0%} to {high:.0%}", passed, "" if passed else cure),
            at_most("Clipped", self.clipped, limits.clipped, glare, "{:.2%}"),
        ]

    def evenness_check(self, limits: Limits) -> Check:
        profile = self.profile
        evenness, least = float(profile.min()), limits.evenness
        place = place_of(float(profile.argmin()) / len(profile))
        side = place.removesuffix(" edge")
        cure = "turn the lamps towards it" if place == "middle" else f"move the {side} lamp closer"
        advice = "" if evenness >= least else f"The {place} is {1 - evenness:.0%} darker: {cure}."
        return Check("Evenness", evenness, f"{evenness:.0%}", f"at least {least:.0%}", not advice, advice)

    def colour_check(self, limits: Limits, cure: str) -> Check:
        strongest = COLOURS[int(self.colours.argmax())]
        advice = f"The card looks too {strongest}. {cure}"
        return at_most("Colour cast", colour_cast(self.colours), limits.colour, advice)


def cells_of(raw: Floats) -> Floats:
    rows, columns = raw.shape[:2]
    size = max(1, columns // CELL_PX), max(1, rows // CELL_PX)
    cells: Floats = cv2.resize(raw, size, interpolation=cv2.INTER_AREA).astype(np.float32)
    return cells.mean(axis=2) if cells.ndim == 3 else cells


def _against_surround(cells: Floats, reach_px: float) -> Floats:
    """By what share each cell differs from the median across the belt around it, which ignores shading."""
    reach = int(np.clip(reach_px / CELL_PX / 2, 2, 64))
    padded = np.pad(cells, ((0, 0), (reach, reach)), mode="edge")
    step = max(1, reach // 8)
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1, axis=1)
    surround = np.median(windows[..., reach % step :: step], axis=2)
    contrast: Floats = cells / surround.clip(min=1) - 1
    return contrast


def is_dark(raw: Raw) -> bool:
    return float(np.quantile(cells_of(raw), 0.9)) < DARK_LEVEL


def darkness(raw: Raw) -> str | None:
    return CAPPED if is_dark(raw) else None


def no_cap(raw: Raw) -> str | None:
    return None if is_dark(raw) else "The lens is not capped. Put its cap on."


def object_on(card: Floats, mm_per_px: float) -> str | None:
    stands_out = np.abs(_against_surround(cells_of(card), SURROUND_MM / mm_per_px)) > OBJECT_CONTRAST
    _, _, stats, centres = cv2.connectedComponentsWithStats(stands_out.astype(np.uint8))
    # Only across the belt: to a line sensor, a standing speck is endlessly long.
    sizes_mm = stats[1:, cv2.CC_STAT_WIDTH] * CELL_PX * mm_per_px
    if not len(sizes_mm) or sizes_mm.max() < OBJECT_MM:
        return None
    from_left_mm = centres[1 + sizes_mm.argmax(), 0] * CELL_PX * mm_per_px
    return f"A tablet or other object lies on the card, {from_left_mm:.0f} mm from the left. Take it off."


def unfit_card(raw: Raw, mm_per_px: float, limits: Limits) -> str | None:
    if is_dark(raw):
        return CAPPED
    if np.count_nonzero(raw == 255) > (limits.clipped + limits.dead_pixels) * raw.size:
        return CLIPPED
    return object_on(raw, mm_per_px)


class Spot(NamedTuple):
    from_left_mm: float
    depth: float  # the share of the light that it takes


def cleaned(first: Floats, second: Floats) -> tuple[Floats, Mask]:
    """One clean card from two takes, and where the takes differ. Dirt moves with the card, and is dark."""
    first = first * np.float32(np.median(cells_of(second) / cells_of(first).clip(min=1)))
    # Enough blur to quiet the noise, and too little to hide a speck.
    change = cv2.blur(np.abs(cv2.blur(first - second, (4, 4))), (2, 2)) / cv2.blur(second, (4, 4)).clip(min=1)
    differs = np.atleast_3d(change).max(axis=2) > DIRT_SHARE
    dirt = cv2.dilate(differs.astype(np.uint8), np.ones((9, 9), np.uint8))
    card = (first + second) / 2
    card[dirt > 0] = np.maximum(first, second)[dirt > 0]
    return card, dirt


def dead_pixels(dark: Floats, card: Floats) -> Mask:
    """Those that shine in the dark, or answer the light unlike their neighbours of the same colour."""
    dead = np.zeros(dark.shape, bool)
    for row, column in SITES:
        site = slice(row, None, 2), slice(column, None, 2)
        black, response = np.ascontiguousarray(dark[site]), card[site] - dark[site]
        usual = cv2.medianBlur(response, 5)
        is_hot = black - np.median(black[::4]) > HOT_LEVELS
        dead[site] = is_hot | (np.abs(response - usual) > DEAD_SHARE * usual)
    return np.asarray(np.atleast_3d(dead).any(axis=2))


def dust_spots(light: Floats, mm_per_px: float) -> list[Spot]:
    """The dips that are left in a clean card, deepest first."""
    loss = -_against_surround(cells_of(light), DUST_SURROUND_MM / mm_per_px)
    count, labels, _, centres = cv2.connectedComponentsWithStats((loss > FAINTEST_DUST).astype(np.uint8))
    depths = np.zeros(count)
    np.maximum.at(depths, np.asarray(labels, int), loss)
    spots = [Spot(centres[one, 0] * CELL_PX * mm_per_px, float(depths[one])) for one in range(1, count)]
    return sorted(spots, key=lambda spot: -spot.depth)
