"""Paints synthetic defects on good tablets, so that teaching needs no real ones."""

from enum import StrEnum

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, Picture, to_bytes
from pillgate.imaging.segmentation import Contour, belt_colour


class Blemish(StrEnum):
    SPOT = "spot"
    SCRATCH = "scratch"
    CRACK = "crack"
    CHIP = "chip"
    STAIN = "stain"
    MOULD = "mould"
    BUMP = "bump"
    FRAGMENT = "fragment"


PLAIN = (Blemish.SPOT, Blemish.SCRATCH, Blemish.CRACK, Blemish.CHIP)


def paint(
    picture: Picture, contour: Contour, blemish: Blemish, strength: float, rng: np.random.Generator
) -> Picture:
    """At strength 1 anybody would reject the tablet at a glance; at 0.3 it takes a close look."""
    size = contour.area**0.5
    rim = contour.points[rng.integers(len(contour.points))]
    inward = np.subtract(contour.centre, rim)
    place = rim + rng.uniform(0.35, 1) * inward
    cover = np.zeros(picture.shape[:2], np.uint8)
    thickness = max(1, round(0.018 * size * strength))
    match blemish:
        case Blemish.SPOT:
            cv2.fillPoly(cover, [lump(place, 0.06 * size * strength**0.7, rng)], (255,), cv2.LINE_AA)
        case Blemish.CHIP:
            cv2.fillPoly(cover, [lump(rim, 0.16 * size * strength, rng)], (255,), cv2.LINE_AA)
        case Blemish.SCRATCH:
            heading = np.subtract(contour.centre, place) + rng.normal(0, 0.1 * size, 2)
            path = walk(place, heading, 0.35 * size * strength**0.5, 0.08, rng)
            cv2.polylines(cover, [path], False, (255,), thickness, cv2.LINE_AA)
        case Blemish.CRACK:
            path = walk(rim, inward, 0.5 * size * strength**0.5, 0.6, rng)
            cv2.polylines(cover, [path], False, (255,), thickness, cv2.LINE_AA)
        case Blemish.MOULD:
            for place_of_one in rng.normal(place, 0.05 * size, (14, 2)):
                cv2.fillPoly(cover, [lump(place_of_one, 0.012 * size, rng)], (255,), cv2.LINE_AA)
        case _:
            cv2.fillPoly(cover, [lump(place, 0.09 * size, rng)], (255,), cv2.LINE_AA)

    softness = {Blemish.STAIN: 0.04 * size, Blemish.BUMP: 0.015 * size}.get(blemish, 0.8)
    weight = cv2.GaussianBlur(cover, (0, 0), softness)[..., None] / np.float32(255)
    if blemish in (Blemish.BUMP, Blemish.FRAGMENT):  # only the relief shows
        weight = np.roll(weight, (2, 2), (0, 1)) - weight
    if blemish is Blemish.CHIP:
        return to_bytes(picture + weight * (belt_colour(picture) - picture))
    tablet = np.zeros_like(cover)
    cv2.fillPoly(tablet, [np.rint(contour.points).astype(np.int32)], (1,))
    # Pale ink on a dark place and dark ink on a pale one: a mark must show to count as a defect.
    shade = cv2.blur(picture, (9, 9)).mean(axis=2, keepdims=True)
    ink = np.where(shade < 128, 235, 25).astype(np.float32)
    return to_bytes(picture + weight * tablet[..., None] * 0.8 * strength * (ink - picture))


def lump(centre: Floats, radius: float, rng: np.random.Generator) -> Floats:
    angles = np.linspace(0, 2 * np.pi, 9, endpoint=False) + rng.uniform(0, 1)
    radii = radius * rng.uniform(0.8, 1.2, (len(angles), 1))
    corners: Floats = np.rint(centre + radii * np.column_stack([np.cos(angles), np.sin(angles)]))
    return corners.astype(np.int32)


def walk(start: Floats, heading: Floats, length: float, wobble: float, rng: np.random.Generator) -> Floats:
    angles = np.arctan2(heading[1], heading[0]) + rng.normal(0, wobble, 10)
    strides = length / len(angles) * np.column_stack([np.cos(angles), np.sin(angles)])
    path: Floats = np.rint(np.vstack([start, start + strides.cumsum(axis=0)]))
    return path.astype(np.int32)
