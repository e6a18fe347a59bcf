"""Draws a tablet of known size at any angle, on a belt with a shadow, texture and powder."""

from dataclasses import dataclass

import cv2
import numpy as np

from pillgate.imaging.pixels import to_bytes
from tests.imaging.litter import with_powder

SIDE = 256


@dataclass(frozen=True)
class Pill:
    length: float
    width: float
    colour: tuple
    belt: tuple
    cap: tuple | None = None
    bevel_px: float = 0  # it is darker on the side away from the lamp


@dataclass(frozen=True)
class Dirt:
    shadow_px: float = 0
    depth: float = 0.3
    softness_px: float = 3
    towards: float = 1  # radians
    texture: float = 0
    powder_per_cm2: float = 0


CLEAN = Dirt()


def grey(level):
    return (level,) * 3


def photograph(pill, rng, dirt=CLEAN, keep=None, angle=None):
    """`keep` takes each pixel's place along and across the tablet, and says which are still there."""
    angle = rng.uniform(0, 2 * np.pi) if angle is None else angle
    y, x = (np.mgrid[:SIDE, :SIDE] - SIDE / 2 + rng.uniform(-5, 5, (2, 1, 1))).astype(np.float32)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    depth = pill.width / 2 - np.hypot(np.maximum(abs(along) - (pill.length - pill.width) / 2, 0), across)
    cover = (np.clip(depth + 0.5, 0, 1) * (keep(along, across) if keep else 1)).astype(np.float32)
    away = np.array([np.cos(dirt.towards), np.sin(dirt.towards)])
    face = np.where((along < 0)[..., None], np.float32(pill.cap or pill.colour), np.float32(pill.colour))
    if pill.bevel_px:
        facing = (x * away[0] + y * away[1]) / (pill.length / 2)
        face *= (1 - 0.3 * facing.clip(0, 1) * (depth < pill.bevel_px))[..., None]

    belt = np.zeros((SIDE, SIDE, 1), np.float32) + np.float32(pill.belt)
    if dirt.texture:
        grain = cv2.GaussianBlur(rng.standard_normal((SIDE, SIDE), np.float32), (0, 0), 1.5)
        belt += (dirt.texture / grain.std() * grain)[..., None]
    if dirt.powder_per_cm2:
        belt = with_powder(belt, dirt.powder_per_cm2, rng.integers(1000)).astype(np.float32)
    if dirt.shadow_px:
        cast = cv2.warpAffine(cover, np.column_stack([np.eye(2), dirt.shadow_px * away]), (SIDE, SIDE))
        belt *= (1 - dirt.depth * cv2.GaussianBlur(cast, (0, 0), dirt.softness_px))[..., None]
    picture = cv2.GaussianBlur(belt + cover[..., None] * (face - belt), (0, 0), 0.7)
    return to_bytes(picture + rng.standard_normal((SIDE, SIDE, 1), np.float32))
