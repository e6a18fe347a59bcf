"""Tells which way round a tablet lies, from its face.

A signature is the face in polar coordinates, counted from the outline's long axis. Turning the
tablet slides its signature sideways, so one circular correlation with a template tries every angle.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from pillgate.imaging.finding import Outline
from pillgate.imaging.pixels import Floats, Picture

RINGS = 32
ANGLES = 192
_FACE_PX = 2 * RINGS + 16

_radius = np.arange(1, RINGS + 1, dtype=np.float32)[:, None]
_angle = np.linspace(0, 2 * np.pi, ANGLES, endpoint=False, dtype=np.float32)
_POLAR_X = _FACE_PX / 2 + _radius * np.cos(_angle)
_POLAR_Y = _FACE_PX / 2 + _radius * np.sin(_angle)
_RING_WEIGHT = np.sqrt(_radius)[..., None]


def placement(
    centre: tuple[float, float], angle_deg: float, scale: float, target: tuple[float, float]
) -> Floats:
    """The affine map that moves `centre` to `target` and lays the given direction along +x."""
    matrix: Floats = cv2.getRotationMatrix2D(centre, angle_deg, scale)
    matrix[:, 2] += np.subtract(target, centre)
    return matrix


def signature(picture: Picture, outline: Outline) -> Floats:
    oversample = 3
    side = _FACE_PX * oversample
    middle = (side + oversample - 1) / 2
    scale = 2 * RINGS * oversample / outline.length
    matrix = placement(outline.centre, outline.axis_deg, scale, (middle, middle))
    warped = cv2.warpAffine(picture, matrix, (side, side), borderMode=cv2.BORDER_REPLICATE)
    face = cv2.resize(warped, (_FACE_PX, _FACE_PX), interpolation=cv2.INTER_AREA).astype(np.float32)

    # The rim and the shading follow the lamp, not the tablet: keep only the detail inside the rim.
    inside = np.zeros((_FACE_PX, _FACE_PX), np.float32)
    rim = cv2.transform(outline.points[None], matrix) / oversample
    cv2.fillPoly(inside, [np.rint(rim).astype(np.int32)], (1.0,))
    core = cv2.erode(inside, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7)))[..., None]
    weight = cv2.blur(core, (9, 9))[..., None] + 1e-3
    detail = (face - cv2.blur(face * core, (9, 9)) / weight) * core
    # The silhouette is what turns a square or a triangle with a blank face.
    layers = np.dstack([detail, 8 * cv2.blur(inside, (5, 5))])

    polar = cv2.remap(layers, _POLAR_X, _POLAR_Y, cv2.INTER_LINEAR) * _RING_WEIGHT
    polar -= polar.mean(axis=1, keepdims=True)
    unit: Floats = polar / (np.linalg.norm(polar) + 1e-6)
    return unit


def best_turn_deg(face: Floats, template: Floats, *, oblong: bool) -> float:
    """How far past its long axis the tablet is turned. An oblong one can only lie end for end."""
    if oblong:
        turned = np.roll(face, ANGLES // 2, axis=1)
        return 0.0 if (face * template).sum() >= (turned * template).sum() else 180.0
    spectrum = np.fft.rfft(face, axis=1) * np.fft.rfft(template, axis=1).conj()
    match = np.fft.irfft(spectrum.sum(axis=(0, 2)), ANGLES)
    peak = int(match.argmax())
    before, top, after = match[peak - 1], match[peak], match[(peak + 1) % ANGLES]
    between = 0.5 * (before - after) / min(before - 2 * top + after, -1e-9)
    return float((peak + between) * 360 / ANGLES)


def learn_template(faces: Sequence[Floats], *, oblong: bool) -> Floats:
    """The mean face, each one turned to agree with the others."""
    template = faces[0]
    for _ in range(4):
        total = np.zeros_like(template)
        for face in faces:
            turn = best_turn_deg(face, template, oblong=oblong)
            total += np.roll(face, -round(turn * ANGLES / 360), axis=1)
        template = total / len(faces)
    return template
