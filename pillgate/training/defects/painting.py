"""Paints a defect of each named kind on a good crop, for the classifier of kinds to learn from.

Sizes are in a crop's pixels. Each kind is painted in many ways, so that what is learnt is the kind.
"""

from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, Mask, Picture, is_colour, to_bytes
from pillgate.inference.defects.appearance import FEATHER_PX, PRINT_DEPTH_PX, body_of, signed_depth
from pillgate.inference.defects.defect import Kind, grown

Rng = np.random.Generator

OVERSAMPLING = 4
LEAST_INK_LEVELS, PRINT_REACH_PX = 6, 6
GROUND_PX = 41  # wider than two strokes of any print


class Canvas:
    """A good crop, with what there is to know about it before painting."""

    def __init__(self, crop: Picture, printed: Mask | None = None) -> None:
        """`printed` is where the product has print; speckles elsewhere are none."""
        self._printed = (
            np.zeros(crop.shape[:2], np.uint8) if printed is None else grown(printed, PRINT_REACH_PX)
        )
        self.crop, self.pixels = crop, crop.astype(np.float32)
        self.depth: Floats = signed_depth(body_of(crop)) - FEATHER_PX
        self.on_tablet: Floats = (self.depth + 0.5).clip(0, 1)
        self.width_px = 2 * float(self.depth.max())
        self._is_colour = is_colour(crop)
        self._inner, self._rim = _places(self.depth > 2), _places(np.abs(self.depth) <= 0.6)

    def anywhere(self, rng: Rng) -> Floats:
        """Print and rims get more than their share, since one kind looks most like another there."""
        choice = rng.random()
        if choice < 0.3 and self.has_print:
            return self.on_print(rng)
        if choice > 0.85:
            place, inward = self.on_rim(rng)
            return place + rng.uniform(3, 12) * inward
        return _one_of(self._inner, rng)

    def on_rim(self, rng: Rng) -> tuple[Floats, Floats]:
        """With the direction inwards."""
        place = _one_of(self._rim, rng)
        near = cv2.getRectSubPix(self.depth, (7, 7), place.tolist())
        inward = np.array([(near[:, -1] - near[:, 0]).sum(), (near[-1] - near[0]).sum()])
        return place, inward / (np.linalg.norm(inward) + 1e-6)

    def on_print(self, rng: Rng) -> Floats:
        return _one_of(_places(self.ink), rng)

    @cached_property
    def ink(self) -> Mask:
        """Its print or embossing."""
        if not self._printed.any():
            return self._printed
        ground = cv2.medianBlur(self.crop, GROUND_PX)
        seams = cv2.morphologyEx(ground, cv2.MORPH_GRADIENT, np.ones((7, 7))).max(axis=2) > 30
        strength = cv2.absdiff(self.crop, ground).max(axis=2) * self._printed * ~seams
        ink: Mask = strength > max(
            LEAST_INK_LEVELS, 0.35 * float(np.quantile(strength[self._printed > 0], 0.9))
        )
        return ink.astype(np.uint8)

    @cached_property
    def has_print(self) -> bool:
        return bool(self.ink.any())

    @cached_property
    def bare(self) -> Floats:
        """The crop without its print."""
        hole = grown(self.ink, 2)
        filled = cv2.GaussianBlur(cv2.inpaint(self.crop, hole, 3, cv2.INPAINT_TELEA), (0, 0), 2)
        return self.blended(cv2.GaussianBlur(hole.astype(np.float32), (0, 0), 0.8), filled)

    @property
    def near_print(self) -> Mask:
        return self._printed > 0

    def level_at(self, place: Floats) -> Floats:
        colour: Floats = cv2.getRectSubPix(self.pixels, (1, 1), place.tolist())[0, 0]
        return colour

    def cover(self, points: Floats, lens_px: float, thickness: float = 0) -> Floats:
        """How much of each pixel lies under this polygon, or under this line if it has a thickness."""
        rows, columns = self.depth.shape
        fine = np.zeros((OVERSAMPLING * rows, OVERSAMPLING * columns), np.uint8)
        corners = [np.rint((points + 0.5) * OVERSAMPLING - 0.5).astype(np.int32)]
        if thickness:
            cv2.polylines(fine, corners, False, (255,), max(1, round(OVERSAMPLING * thickness)))
        else:
            cv2.fillPoly(fine, corners, (255,))
        coarse = cv2.resize(fine, (columns, rows), interpolation=cv2.INTER_AREA)
        return cv2.GaussianBlur(coarse / np.float32(255), (0, 0), lens_px)

    def blended(self, cover: Floats, colour: Floats) -> Floats:
        pixels, places = self.pixels.copy(), np.nonzero(cover > 0.004)
        over = colour[places] if colour.ndim == 3 else colour
        pixels[places] += cover[places][:, None] * (over - pixels[places])
        return pixels

    def finished(self, pixels: Floats) -> Picture:
        crop = to_bytes(pixels if self._is_colour else pixels[..., [1, 1, 1]])
        crop[0, 0] = self.crop[0, 0]  # it tells the backdrop's colour
        return crop


def paint_kind(canvas: Canvas, kind: Kind, rng: Rng) -> Picture:
    """`Kind.PRINT` needs a canvas that has print."""
    return canvas.finished(_PAINTERS[kind](canvas, rng))


def _spot(canvas: Canvas, rng: Rng) -> Floats:
    """One speck or blot, or a splash of small ones."""
    place, radius = canvas.anywhere(rng), _between(0.8, canvas.width_px / 8, rng)
    shape = _blob(place, radius, rng.uniform(0, 0.25), rng.uniform(0.55, 1), rng)
    cover = canvas.cover(shape, _between(0.5, 1.2, rng))
    for _ in range(rng.choice((0, 0, 0, 0, 2, 4)) if 1.5 < radius < 6 else 0):
        heading = rng.normal(size=2)
        place = place + rng.uniform(1.8, 3) * radius * heading / np.linalg.norm(heading)
        cover = np.maximum(cover, canvas.cover(disc(place, radius * rng.uniform(0.7, 1.1)), 0.7))
    cover *= canvas.on_tablet
    if rng.random() < 0.3:  # the tablet shows through
        return canvas.blended(cover, canvas.pixels * rng.uniform(0.5, 0.85))
    return canvas.blended(cover * rng.uniform(0.6, 1), _foreign(canvas.level_at(place), rng))


def _chip(canvas: Canvas, rng: Rng) -> Floats:
    """Gone altogether, or flaked off to show a pale core or a slope in shadow."""
    (place, inward), radius = canvas.on_rim(rng), _between(2.2, canvas.width_px / 3, rng)
    middle = place - rng.uniform(0, 0.6) * radius * inward
    cover = canvas.cover(
        _blob(middle, radius, rng.uniform(0, 0.3), rng.uniform(0.7, 1), rng), _between(0.5, 1, rng)
    )
    way, grain = rng.random(), rng.uniform(0, 12) * _grain(canvas, _between(3, 10, rng), rng)[..., None]
    if way < 0.45:
        return canvas.blended(cover, canvas.pixels[0, 0])
    if way < 0.7 and canvas.level_at(place + 4 * inward).mean() > 100:
        return canvas.blended(cover * canvas.on_tablet, canvas.pixels * rng.uniform(0.3, 0.7) + grain)
    return canvas.blended(cover * canvas.on_tablet, rng.uniform(170, 250) + rng.normal(0, 6, 3) + grain)


def _crack(canvas: Canvas, rng: Rng) -> Floats:
    """Jagged. It may gape, and its broken edge or what spills from it may be pale."""
    place, heading = canvas.on_rim(rng) if rng.random() < 0.4 else (canvas.anywhere(rng), rng.normal(size=2))
    steps = int(rng.integers(4, 10))
    angles = _angle(heading) + rng.normal(0, rng.uniform(0.35, 0.8), steps)
    path = _path(place, angles, canvas.width_px * _between(0.2, 0.9, rng) * rng.dirichlet([4] * steps))
    cover = canvas.cover(path, 0.6, _between(0.8, 2.5, rng))
    gape = rng.integers(steps - 2)
    hole = rng.choice((0, 1)) * canvas.cover(path[gape : gape + 3], 0.6, _between(3, 12, rng))
    cover = np.maximum(cover, hole)
    lip = rng.choice((0, 1)) * (np.roll(cover, rng.choice((-2, 2), 2), (0, 1)) - cover).clip(0)
    spill = rng.choice((0, 1)) * hole * (0.6 + 0.6 * _grain(canvas, 5, rng)).clip(0, 1)
    pixels = canvas.blended(cover * canvas.on_tablet, canvas.pixels * rng.uniform(0.1, 0.7))
    pixels += (rng.uniform(30, 180) * (lip + spill) * canvas.on_tablet)[..., None]
    return pixels


def _scratch(canvas: Canvas, rng: Rng) -> Floats:
    """One straight line, or a scuff of many faint ones. They are broken, and mostly paler than the coat."""
    place, angle, count = canvas.anywhere(rng), rng.uniform(0, 2 * np.pi), rng.choice((1, 1, 2, 4, 8))
    cover, longest = np.zeros_like(canvas.depth), canvas.width_px * _between(0.15, 0.7, rng)
    for _ in range(count):
        strides = np.full(4, longest * rng.uniform(0.6, 1) / 4)
        path = _path(
            place + rng.normal(0, 1.5 * np.sqrt(count - 1), 2), angle + rng.normal(0, 0.08, 4), strides
        )
        cover = np.maximum(cover, canvas.cover(path - (path[2] - path[0]), 0.6, _between(0.7, 2.2, rng)))
    cover *= (0.7 + 0.4 * _grain(canvas, _between(2, 6, rng), rng)).clip(0, 1) * canvas.on_tablet
    is_paler = rng.random() < (0.85 if canvas.level_at(place).mean() < 160 else 0.4)
    levels = _between(25, 110 if count < 4 else 60, rng)
    return canvas.blended(cover, canvas.pixels + levels * (1 if is_paler else -0.7))


def _fibre(canvas: Canvas, rng: Rng) -> Floats:
    """A smooth curve of one thickness and one colour."""
    place, heading = canvas.on_rim(rng) if rng.random() < 0.6 else (canvas.anywhere(rng), rng.normal(size=2))
    curl = rng.normal(0, 1) * np.linspace(0, 1, 24) + rng.normal(0, 0.6) * np.linspace(-1, 1, 24) ** 2
    length = canvas.width_px * _between(0.5, 2.5, rng)
    path = _path(place, _angle(heading) + rng.normal(0, 0.4) + curl, np.full(24, length / 24))
    cover = canvas.cover(path, 0.6, _between(0.6, 2.2, rng)) * canvas.on_tablet
    return canvas.blended(cover, _foreign(canvas.level_at(path[4]), rng))


def _print(canvas: Canvas, rng: Rng) -> Floats:
    """Part or all of it is missing, worn, smeared or another."""
    shape = _blob(
        canvas.on_print(rng), canvas.width_px * _between(0.07, 0.9, rng), 0.1, rng.uniform(0.6, 1), rng
    )
    cover, imprint = canvas.cover(shape, 1), canvas.pixels - canvas.bare
    way = rng.choice(("missing", "worn", "smeared", "another"), p=(0.5, 0.15, 0.1, 0.25))
    if way == "missing":
        return canvas.blended(cover, canvas.bare)
    if way == "worn":
        return canvas.blended(cover * (0.7 + 0.4 * _grain(canvas, 4, rng)).clip(0, 1), canvas.bare)
    if way == "smeared":
        other = 1.3 * cv2.blur(imprint, rng.permutation([3, int(rng.integers(7, 17))]).tolist())
    else:  # mirrored about its middle, which puts other strokes in the same place
        axis, middle = int(rng.integers(2)), np.median(np.argwhere(canvas.ink * cover > 0), axis=0)
        other = np.roll(np.flip(imprint, axis), round(2 * middle[axis]) + 1, axis)
    return canvas.blended(cover * (canvas.depth > PRINT_DEPTH_PX), canvas.bare + other)


def _colour(canvas: Canvas, rng: Rng) -> Floats:
    """A broad stain with no edge."""
    radius = canvas.width_px * _between(0.13, 0.4, rng)
    cover = canvas.cover(_blob(canvas.anywhere(rng), radius, 0.25, 0.7, rng), radius * rng.uniform(0.1, 0.3))
    tint = rng.normal(size=3)
    tint = (tint - tint.mean()) / tint.std() + rng.normal(0, 0.6)
    return canvas.blended(cover * canvas.on_tablet, canvas.pixels + _between(10, 30, rng) * tint)


def _other(canvas: Canvas, rng: Rng) -> Floats:
    """A rough and pitted place, a piece of the coat where it does not belong, or a dented side."""
    radius, way = canvas.width_px * _between(0.08, 0.35, rng), rng.random()
    cover = canvas.cover(_blob(canvas.anywhere(rng), radius, 0.4, 0.7, rng), 1) * canvas.on_tablet
    if way < 0.45:
        rough = _between(12, 60, rng) * (_grain(canvas, _between(2, 8, rng), rng) + rng.normal(0, 1))
        return canvas.blended(cover, canvas.pixels + rough[..., None])
    if way < 0.6:
        elsewhere = np.roll(
            canvas.bare, round(rng.choice((-1, 1)) * canvas.width_px * rng.uniform(0.3, 1)), 1
        )
        return canvas.blended(cover * (canvas.depth > PRINT_DEPTH_PX) * ~canvas.near_print, elsewhere)
    radius *= 1.5
    place, inward = canvas.on_rim(rng)
    rows, columns = np.indices(canvas.depth.shape, np.float32)
    push = (
        rng.uniform(3, 9)
        * rng.choice((-1, -1, 1))
        * np.exp(-((columns - place[0]) ** 2 + (rows - place[1]) ** 2) / (2 * radius) ** 2)
    )
    right, down = (one.astype(np.float32) for one in (columns + push * inward[0], rows + push * inward[1]))
    return cv2.remap(canvas.pixels, right, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


_PAINTERS: dict[Kind, Callable[[Canvas, Rng], Floats]] = {
    Kind.CHIP: _chip,
    Kind.CRACK: _crack,
    Kind.SCRATCH: _scratch,
    Kind.SPOT: _spot,
    Kind.FIBRE: _fibre,
    Kind.PRINT: _print,
    Kind.COLOUR: _colour,
    Kind.OTHER: _other,
}


def _foreign(ground: Floats, rng: Rng) -> Floats:
    """The colour of some dirt that shows on this ground."""
    while True:
        colour = 255 * rng.random() ** 2 + rng.choice((0, 15, 45)) * rng.normal(size=3)
        if np.abs(colour.clip(0, 255) - ground).max() > 30:
            return np.asarray(colour.clip(0, 255))


def disc(centre: Floats, radius: float | Floats, corners: int = 24) -> Floats:
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    points: Floats = centre + np.column_stack([radius * np.cos(angles), radius * np.sin(angles)])
    return points


def _blob(centre: Floats, radius: float, roughness: float, aspect: float, rng: Rng) -> Floats:
    points = disc(np.zeros(2), radius * (1 + roughness * rng.uniform(-1, 1, 12)), 12) * (1, aspect)
    turned: Floats = centre + points @ cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 180), 1)[:, :2]
    return turned


def _path(start: Floats, angles: Floats, strides: Floats) -> Floats:
    steps = strides[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return np.vstack([start, start + steps.cumsum(axis=0)])


def _angle(heading: Floats) -> float:
    return float(np.arctan2(heading[1], heading[0]))


def _grain(canvas: Canvas, grain_px: float, rng: Rng) -> Floats:
    rows, columns = canvas.depth.shape
    coarse = rng.standard_normal((round(rows / grain_px), round(columns / grain_px)), np.float32)
    return cv2.resize(coarse, (columns, rows), interpolation=cv2.INTER_CUBIC)


def _places(mask: Mask) -> Floats:
    return np.argwhere(mask)[:, ::-1]


def _one_of(places: Floats, rng: Rng) -> Floats:
    place: Floats = places[rng.integers(len(places))] + rng.uniform(-0.5, 0.5, 2)
    return place


def _between(low: float, high: float, rng: Rng) -> float:
    """Evenly, on a logarithmic scale."""
    return float(np.exp(np.log(low) + rng.random() * np.log(high / low)))
