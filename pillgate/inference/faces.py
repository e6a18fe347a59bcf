"""Tells which of a product's two unlike faces a camera sees."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict

from pillgate.imaging.alignment import Signature
from pillgate.imaging.colour import lab
from pillgate.imaging.pixels import Floats
from pillgate.imaging.product import Crop

LEAST_READING = 0.25  # the two faces usually read -1 and 1; a tablet that is nearer to 0 shows neither
RINGS, ANGLES = 16, 48
MIDDLE_SHARE = 0.3  # of the tablet's width, to each side of its centre
COLOUR_SAMPLES = 12  # along each side

Cue = Literal["imprint", "colour"]


def relief_of(signature: Signature) -> Floats:
    """Where a face has print or embossing, whichever side is lit: rings x angles, with a length of 1."""
    detail = signature.layers[..., :3]
    strength = np.sqrt(np.einsum("rac,rac->ra", detail, detail))
    coarse = cv2.resize(strength, (ANGLES, RINGS), interpolation=cv2.INTER_AREA)
    smooth = np.roll(coarse, 1, axis=1) + 2 * coarse + np.roll(coarse, -1, axis=1)
    relief: Floats = smooth / max(float(np.linalg.norm(smooth)), 1e-9)
    return relief


def colour_of(crop: Crop) -> Floats:
    """Of its middle, in CIELAB. It has the shape of one ring, to be matched as a relief is."""
    x, y = map(round, crop.contour.centre)
    reach = max(1, round(MIDDLE_SHARE * crop.contour.width))
    step = max(1, 2 * reach // COLOUR_SAMPLES)
    middle = crop.picture[max(0, y - reach) : y + reach : step, max(0, x - reach) : x + reach : step]
    levels = np.sort(middle.reshape(-1, 3), axis=0)  # for medians, which neither print nor a glint moves
    return np.array([lab(*levels[len(levels) // 2].tolist())])


def look_of(crop: Crop, cue: Cue) -> Floats:
    if cue == "colour":
        return colour_of(crop)
    assert crop.signature, "only a two-tone capsule has none, and that has no faces"
    return relief_of(crop.signature)


@dataclass(frozen=True)
class LookMatcher:
    """Compares looks with a few `usual` ones, at each of so many even `turns`."""

    usual: Floats
    turns: int

    def misfits(self, looks: Floats) -> Floats:
        """Looks x usual ones x turns: the squared distance."""
        shared = looks.reshape(len(looks), -1) @ self._turned.T
        own = np.square(looks).sum(axis=(1, 2))[:, None]
        misfits: Floats = own + np.square(self._turned).sum(axis=1) - 2 * shared
        return misfits.reshape(len(looks), len(self.usual), self.turns)

    @cached_property
    def _turned(self) -> Floats:
        step = self.usual.shape[2] // self.turns
        turned = [np.roll(one, turn * step, axis=1) for one in self.usual for turn in range(self.turns)]
        return np.reshape(turned, (len(turned), -1))


class Faces(BaseModel):
    """Every camera of a recipe gives a face the same number, 0 or 1."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    told_by: Cue
    looks: tuple[list[list[float]], list[list[float]]]  # the mean of each face
    turns: int  # at which a look is tried
    usual_gains: tuple[
        float, float
    ]  # of each face: its misfit from the first look, less that from the second


class FaceReader:
    def __init__(self, faces: Faces) -> None:
        self._faces, self._matcher = faces, LookMatcher(np.array(faces.looks, np.float32), faces.turns)

    def readings(self, looks: Floats) -> Floats:
        gains = np.subtract(*self._matcher.misfits(looks).min(axis=2).T)
        first, second = self._faces.usual_gains
        readings: Floats = (2 * gains - first - second) / (second - first)
        return readings

    def face_of(self, look: Floats) -> int | None:
        """None if it is unclear."""
        [reading] = self.readings(look[None])
        return int(reading > 0) if abs(reading) >= LEAST_READING else None

    def shown_in(self, crop: Crop) -> int | None:
        return self.face_of(look_of(crop, self._faces.told_by))
