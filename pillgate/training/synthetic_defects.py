"""Paints synthetic defects on good tablets, so that training needs no real ones.

`paint` draws defects of named kinds, which validate a recipe. `add_marks` draws the ones that the networks
train on. A mark is a random shape with a random effect, so a network cannot memorise marks. It can only
learn that they are not the product.
"""

from enum import StrEnum
from functools import partial

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, Mask, Picture, is_colour, to_bytes
from pillgate.imaging.segmentation import Contour, belt_colour

Rng = np.random.Generator

WINDOW_PX = 96  # a mark fits in this square. Sizes here are in a crop's pixels, whatever the product
FEATHER_PX = 3  # a crop fades into its backdrop within this of the rim
FAINTEST_LEVELS = 7
LEAST_PALE_INK, LEAST_INK = 350, 200  # pixels x levels: a pale mark with less is what dust leaves
MISPRINTED_SHARE = 0.15
_MIDDLE = np.full(2, WINDOW_PX / 2)


class SyntheticDefect(StrEnum):
    SPOT = "spot"
    SCRATCH = "scratch"
    CRACK = "crack"
    CHIP = "chip"
    STAIN = "stain"
    MOULD = "mould"
    BUMP = "bump"
    FRAGMENT = "fragment"


PLAIN = (SyntheticDefect.SPOT, SyntheticDefect.SCRATCH, SyntheticDefect.CRACK, SyntheticDefect.CHIP)


def paint(picture: Picture, contour: Contour, kind: SyntheticDefect, strength: float, rng: Rng) -> Picture:
    """At strength 1 anybody would reject the tablet at a glance; at 0.3 it takes a close look."""
    size = contour.area**0.5
    rim = contour.points[rng.integers(len(contour.points))]
    inward = np.subtract(contour.centre, rim)
    place = rim + rng.uniform(0.35, 1) * inward
    cover = np.zeros(picture.shape[:2], np.uint8)
    thickness = max(1, round(0.018 * size * strength))
    match kind:
        case SyntheticDefect.SPOT:
            cv2.fillPoly(cover, [lump(place, 0.06 * size * strength**0.7, rng)], (255,), cv2.LINE_AA)
        case SyntheticDefect.CHIP:
            cv2.fillPoly(cover, [lump(rim, 0.16 * size * strength, rng)], (255,), cv2.LINE_AA)
        case SyntheticDefect.SCRATCH:
            heading = np.subtract(contour.centre, place) + rng.normal(0, 0.1 * size, 2)
            path = walk(place, heading, 0.35 * size * strength**0.5, 0.08, rng)
            cv2.polylines(cover, [path], False, (255,), thickness, cv2.LINE_AA)
        case SyntheticDefect.CRACK:
            path = walk(rim, inward, 0.5 * size * strength**0.5, 0.6, rng)
            cv2.polylines(cover, [path], False, (255,), thickness, cv2.LINE_AA)
        case SyntheticDefect.MOULD:
            for place_of_one in rng.normal(place, 0.05 * size, (14, 2)):
                cv2.fillPoly(cover, [lump(place_of_one, 0.012 * size, rng)], (255,), cv2.LINE_AA)
        case _:
            cv2.fillPoly(cover, [lump(place, 0.09 * size, rng)], (255,), cv2.LINE_AA)

    softness = {SyntheticDefect.STAIN: 0.04 * size, SyntheticDefect.BUMP: 0.015 * size}.get(kind, 0.8)
    weight = cv2.GaussianBlur(cover, (0, 0), softness)[..., None] / np.float32(255)
    if kind in (SyntheticDefect.BUMP, SyntheticDefect.FRAGMENT):  # only the relief shows
        weight = np.roll(weight, (2, 2), (0, 1)) - weight
    if kind is SyntheticDefect.CHIP:
        return to_bytes(picture + weight * (belt_colour(picture) - picture))
    tablet = np.zeros_like(cover)
    cv2.fillPoly(tablet, [np.rint(contour.points).astype(np.int32)], (1,))
    # Pale ink on a dark place and dark ink on a pale one: a mark must show to count as a defect.
    shade = cv2.blur(picture, (9, 9)).mean(axis=2, keepdims=True)
    ink = np.where(shade < 128, 235, 25).astype(np.float32)
    return to_bytes(picture + weight * tablet[..., None] * 0.8 * strength * (ink - picture))


def lump(centre: Floats, radius: float, rng: Rng) -> Floats:
    angles = np.linspace(0, 2 * np.pi, 9, endpoint=False) + rng.uniform(0, 1)
    radii = radius * rng.uniform(0.8, 1.2, (len(angles), 1))
    corners: Floats = np.rint(centre + radii * np.column_stack([np.cos(angles), np.sin(angles)]))
    return corners.astype(np.int32)


def walk(start: Floats, heading: Floats, length: float, wobble: float, rng: Rng) -> Floats:
    angles = np.arctan2(heading[1], heading[0]) + rng.normal(0, wobble, 10)
    strides = length / len(angles) * np.column_stack([np.cos(angles), np.sin(angles)])
    path: Floats = np.rint(np.vstack([start, start + strides.cumsum(axis=0)]))
    return path.astype(np.int32)


def tablet_mask(crop: Picture) -> Mask:
    """Where the tablet is. The rest of a crop is painted in one colour."""
    differs = cv2.bitwise_not(cv2.inRange(crop, crop[0, 0], crop[0, 0]))
    contours, _ = cv2.findContours(differs, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    body = np.zeros_like(differs)
    cv2.fillPoly(body, [max(contours, key=cv2.contourArea)], (1,))
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * FEATHER_PX + 1,) * 2)
    return cv2.erode(body, disc, borderValue=(0,))


def up_to_the_rim(body: Mask) -> Floats:
    """The share of each pixel that is tablet, as one channel. `body` ends inside the true edge."""
    return softened(255 * cv2.dilate(body, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))), 0.7)[
        ..., None
    ]


def add_marks(crop: Picture, marks: int, rng: Rng) -> Picture:
    half = WINDOW_PX // 2
    marked = _misprinted(crop, rng) if rng.random() < MISPRINTED_SHARE else crop
    canvas = np.pad(marked, ((half, half), (half, half), (0, 0)), "edge").astype(np.float32)
    body = np.pad(tablet_mask(crop), half)
    whole = up_to_the_rim(body)
    rim = body - cv2.erode(body, square(7))
    # Print and rims are where defects hide best, so they get more than their share.
    detail = cv2.morphologyEx(canvas[..., 1], cv2.MORPH_GRADIENT, square(3)) * (body - rim)
    anywhere, on_rim, on_detail = (np.cumsum(odds, dtype=float) for odds in (body, rim, detail**2 + body))
    colour = is_colour(crop)
    painted = 0
    for _ in range(20 * marks):
        odds, shapes, effects = [
            (anywhere, _SHAPES, (_tint, _tint, _dye, _relief, _roughen, _graft)),
            (on_detail, (_patch, _patch, _scuff, _crack), (_wipe, _wipe, _graft, _tint, _roughen)),
            (on_rim, (_patch, _patch, _crack), (_bite, _dent, _tint, _relief, _roughen)),
            (on_rim, (_sliver,), (_bite, _soil, _soil, _tint)),
            (anywhere, (_speck,), (_soil, _soil, _dye, _discolour, _discolour)),
            (anywhere, (_arc, _arc, _scuff, _crack), (_graze,)),
        ][rng.choice(6, p=(0.3, 0.14, 0.11, 0.08, 0.19, 0.18))]
        row, column = divmod(int(np.searchsorted(odds, rng.uniform(0, odds[-1]))), body.shape[1])
        window = slice(row - half, row + half), slice(column - half, column + half)
        shape, effect = shapes[rng.integers(len(shapes))], effects[rng.integers(len(effects))]
        cover = _facing_out(shape(rng), body[window]) if shape is _sliver else shape(rng)
        change = effect(canvas[window], cover, rng)
        if effect not in (_bite, _dent):
            change *= whole[window]
        if not colour:
            change[:] = change[..., 1:2]
        shown = np.abs(np.clip(canvas[window] + change, 0, 255) - canvas[window]).max(axis=2)
        is_pale = (change.sum(axis=(0, 1)) > 0).all()
        if shown[shown > FAINTEST_LEVELS].sum() >= (LEAST_PALE_INK if is_pale else LEAST_INK):
            canvas[window] += change
            painted += 1
        if painted == marks:
            break
    return to_bytes(canvas[half:-half, half:-half])


def _misprinted(crop: Picture, rng: Rng) -> Picture:
    """Without some of its imprint, or with another: every place looks fine, and the whole does not."""
    inner = cv2.erode(tablet_mask(crop), square(21))
    ground = cv2.medianBlur(crop, 45)
    seams = cv2.morphologyEx(ground, cv2.MORPH_GRADIENT, square(7)).max(axis=2) > 30  # as between two halves
    strength = cv2.blur(cv2.absdiff(crop, ground).max(axis=2), (3, 3)) * inner * ~seams
    strong = (strength > max(FAINTEST_LEVELS, 0.35 * strength.max())).astype(np.uint8)
    printed = cv2.dilate(cv2.morphologyEx(strong, cv2.MORPH_CLOSE, square(11)), square(7)) * ~seams

    # Any ghost of the print, or a place too smooth, would give the defect away.
    filled = cv2.inpaint(crop, printed, 3, cv2.INPAINT_NS)
    bare = cv2.GaussianBlur(filled, (0, 0), rng.uniform(2, 6)).astype(np.float32)
    grain = (crop - cv2.GaussianBlur(crop.astype(np.float32), (0, 0), 2)) * (inner > printed)[..., None]
    shift = rng.choice((-1, 1)) * int(crop.shape[1] * rng.uniform(0.3, 0.5))
    bare += np.roll(grain, shift, axis=1).clip(-6, 6)
    imprint = (crop - bare) * softened(255 * printed, 1.5)[..., None]
    other = rng.choice((0, 0, 0, 1)) * imprint[::-1] * inner[..., None]
    columns = np.arange(crop.shape[1]) / crop.shape[1]
    part = np.clip(rng.choice((-30, 30)) * (columns - rng.uniform(0.1, 0.9)), rng.choice((0, 1)), 1)
    return to_bytes(crop + part[:, None] * (other - imprint))


# Shapes: how much of each pixel of the window a mark covers.


def _patch(rng: Rng) -> Floats:
    corners = lump(np.zeros(2), 16 * _between(2.5, 18, rng), rng) * (1, rng.uniform(0.4, 1))
    turn = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 180), 1)[:, :2]
    cover = _blank()
    cv2.fillPoly(cover, [(corners @ turn + 16 * _MIDDLE).astype(np.int32)], (255,), cv2.LINE_AA, shift=4)
    return softened(cover, _between(0.5, 2, rng))


def _speck(rng: Rng) -> Floats:
    corners = lump(np.zeros(2), 16 * _between(0.8, 5, rng), rng) + 16 * (_MIDDLE + rng.random(2))
    cover = _blank()
    cv2.fillPoly(cover, [corners.astype(np.int32)], (255,), cv2.LINE_AA, shift=4)
    return softened(cover, rng.uniform(0.5, 0.9))


def _sliver(rng: Rng) -> Floats:
    """What a flat break takes off a rim that lies to the right."""
    corners = lump(np.zeros(2), 16 * 30, rng) * (rng.uniform(0.35, 0.5), rng.uniform(0.7, 1.25))
    cover = _blank()
    middle = np.add(_MIDDLE, (rng.uniform(2, 8), 0))
    cv2.fillPoly(cover, [(corners + 16 * middle).astype(np.int32)], (255,), cv2.LINE_AA, shift=4)
    return softened(cover, _between(0.6, 1.5, rng))


def _facing_out(cover: Floats, body: Mask) -> Floats:
    """Turns it so that its right faces away from the tablet."""
    down, right = _MIDDLE - np.argwhere(body).mean(axis=0)
    turn = cv2.getRotationMatrix2D(tuple(_MIDDLE), np.degrees(np.arctan2(-down, right)), 1)
    return cv2.warpAffine(cover, turn, cover.shape)


def _cloud(rng: Rng) -> Floats:
    cover = _blank()
    cv2.fillPoly(cover, [lump(_MIDDLE, rng.uniform(10, 30), rng)], (255,))
    return softened(cover, rng.uniform(2, 5)) * np.clip(0.8 + 0.4 * _noise(_between(3, 12, rng), rng), 0, 1)


def _dots(rng: Rng) -> Floats:
    cover = _blank()
    for x, y in rng.normal(_MIDDLE, rng.uniform(3, 9), (rng.integers(4, 16), 2)):
        cv2.circle(cover, (int(x), int(y)), int(rng.integers(1, 3)), (255,), -1, cv2.LINE_AA)
    return softened(cover, 0.7)


def _arc(rng: Rng) -> Floats:
    """A hairline that a point has drawn in one sweep."""
    angles = rng.uniform(0, 2 * np.pi) + np.linspace(0, rng.normal(0, 0.8), 16)
    path = (
        np.column_stack([np.cos(angles), np.sin(angles)]).cumsum(axis=0) * rng.uniform(25, 90) / len(angles)
    )
    cover = _blank()
    points = 16 * (path - path[len(path) // 2] + _MIDDLE)
    cv2.polylines(cover, [points.astype(np.int32)], False, (255,), 1, cv2.LINE_AA, shift=4)
    return softened(cover, rng.uniform(0.3, 0.8))


def _lines(count: int, wobble: float, rng: Rng) -> Floats:
    cover = _blank()
    angle = rng.uniform(0, np.pi)
    heading = np.array([np.cos(angle), np.sin(angle)])
    for _ in range(count):
        length = _between(20, 85, rng)
        start = _MIDDLE - heading * length / 2 + rng.normal(0, count - 1, 2)
        path = walk(16 * start, heading, 16 * length, wobble, rng)
        level, thickness = int(rng.integers(150, 256)), 1 if count > 1 else int(rng.choice((1, 1, 2, 3)))
        cv2.polylines(cover, [path], False, (level,), thickness, cv2.LINE_AA, shift=4)
    return softened(cover, 0.6) * np.clip(1.2 + 0.4 * _noise(6, rng), 0, 1.5)


def _scuff(rng: Rng) -> Floats:
    return _lines(int(rng.integers(2, 7)), 0.05, rng)


_scratch = partial(_lines, 1, 0.06)
_crack = partial(_lines, 1, 0.6)
_SHAPES = _patch, _patch, _patch, _cloud, _dots, _scratch, _scuff, _crack


# Effects: what a mark adds to the window's levels.


def _tint(window: Floats, cover: Floats, rng: Rng) -> Floats:
    hue = rng.choice((-1, 1)) + rng.normal(0, rng.choice((0.1, 0.1, 1)), 3)
    return np.asarray(cover[..., None] * hue * _between(10, 120, rng), np.float32)


def _graze(window: Floats, cover: Floats, rng: Rng) -> Floats:
    """A surface that is only just broken scatters a little more light, or less."""
    hue = rng.choice((-1, 1, 1)) + rng.normal(0, 0.2, 3)
    return np.asarray(cover[..., None] / cover.max() * hue * _between(9, 28, rng), np.float32)


def _soil(window: Floats, cover: Floats, rng: Rng) -> Floats:
    """Dirt takes away a share of the light, and not quite the same of each colour."""
    taken = np.clip(_between(0.12, 1, rng) * (1 + rng.normal(0, 0.15, 3)), 0, 1)
    return np.asarray(-cover[..., None] * taken * window, np.float32)


def _discolour(window: Floats, cover: Floats, rng: Rng) -> Floats:
    """Matter that is nearly as light as the tablet, and differs in hue."""
    hue = rng.normal(-0.3, 1, 3)
    return np.asarray(cover[..., None] * hue / np.abs(hue).max() * _between(12, 50, rng), np.float32)


def _dye(window: Floats, cover: Floats, rng: Rng) -> Floats:
    """Foreign matter of any colour."""
    colour = 255 * rng.beta(0.6, 0.6, 3)
    return np.asarray(cover[..., None] * _between(0.15, 1, rng) * (colour - window), np.float32)


def _relief(window: Floats, cover: Floats, rng: Rng) -> Floats:
    """A pit or a bump, lit from one side."""
    ground = cv2.GaussianBlur(cover * (1 + rng.uniform(0, 0.6) * _noise(3, rng)), (0, 0), rng.uniform(0.6, 2))
    slope = np.tensordot(rng.normal(size=2), np.gradient(ground), 1)
    light = slope / (np.abs(slope).max() + 1e-6) + rng.normal(0, 0.3) * cover
    return np.asarray(light[..., None] * np.ones(3) * _between(15, 100, rng), np.float32)


def _roughen(window: Floats, cover: Floats, rng: Rng) -> Floats:
    grain = cover * (_noise(_between(1.5, 5, rng), rng) + rng.normal(0, 0.7))
    return np.asarray(grain[..., None] * np.ones(3) * _between(8, 50, rng), np.float32)


def _graft(window: Floats, cover: Floats, rng: Rng) -> Floats:
    """Something of the product's own, in the wrong place."""
    moved = np.roll(window, rng.integers(4, 24, 2) * rng.choice((-1, 1), 2), (0, 1))
    return np.asarray(cover[..., None] * (moved - window), np.float32)


def _wipe(window: Floats, cover: Floats, rng: Rng) -> Floats:
    """Print that is worn or missing."""
    blank = cv2.medianBlur(to_bytes(window), 31)
    wear = np.clip(1 + rng.uniform(0, 0.6) * _noise(3, rng), 0, 1)
    return np.asarray((cover * wear)[..., None] * (blank - window), np.float32)


def _bite(window: Floats, cover: Floats, rng: Rng) -> Floats:
    corners = window[:: WINDOW_PX - 1, :: WINDOW_PX - 1].reshape(4, 3)
    farthest = corners[np.abs(corners - window[WINDOW_PX // 2, WINDOW_PX // 2]).sum(axis=1).argmax()]
    return np.asarray(np.minimum(cover, 1)[..., None] * (farthest - window), np.float32)


def _dent(window: Floats, cover: Floats, rng: Rng) -> Floats:
    """The rim pushed in or out."""
    push = cv2.GaussianBlur(cover, (0, 0), rng.uniform(4, 9))
    push = push / (push.max() + 1e-6)
    angle, reach = rng.uniform(0, 2 * np.pi), rng.uniform(4, 9)
    y, x = np.mgrid[:WINDOW_PX, :WINDOW_PX]
    from_x = (x + reach * np.cos(angle) * push).astype(np.float32)
    from_y = (y + reach * np.sin(angle) * push).astype(np.float32)
    dented = cv2.remap(window, from_x, from_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(dented - window)


def square(side: int) -> Mask:
    return np.ones((side, side), np.uint8)


def _blank() -> Mask:
    return np.zeros((WINDOW_PX, WINDOW_PX), np.uint8)


def softened(cover: Mask, sigma: float) -> Floats:
    return cv2.GaussianBlur(cover.astype(np.float32) / 255, (0, 0), sigma)


def _noise(grain_px: float, rng: Rng) -> Floats:
    coarse = rng.standard_normal((round(WINDOW_PX / grain_px),) * 2, np.float32)
    return cv2.resize(coarse, (WINDOW_PX, WINDOW_PX), interpolation=cv2.INTER_CUBIC)


def _between(low: float, high: float, rng: Rng) -> float:
    """Log-uniform."""
    return float(low * (high / low) ** rng.random())
