"""Alignment: finds a tablet's rotation from its face.

A signature is the face in polar coordinates, counted from the contour's long axis. Turning the
tablet slides its signature sideways, so one circular correlation with a template tries every angle.

Print turns with the tablet, but an embossing is lit from another side at each angle. So a template has
three terms for each face of the product: at angle a it expects  print + cos(a) x relief1 + sin(a) x relief2.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from pillgate.imaging.compiled import Bytes2, Bytes3, helper, kernel
from pillgate.imaging.pixels import Floats, Picture
from pillgate.imaging.resampling import shrunk
from pillgate.imaging.segmentation import Contour

RINGS = 32
ANGLES = 192
LOUDEST_DETAIL = 8  # levels; a dark speckle then counts for no more than a faint embossing
SECOND_FACE_SHARE = 0.1
FEWEST_OF_A_FACE = 6
SECOND_FACE_GAIN = 0.75  # what is left unexplained with two faces, over what is left with one
LEAST_SECOND_FACE = 0.03  # of a signature's energy; less is only a better fit to the first
LEAST_END_CONTRAST = 12  # levels, as a distance in RGB
LAMP_END_SHARE = 0.25  # of its shade: the most that a lamp makes one half of a tablet lighter
_STARTS = 8
_ROUNDS = 4
_FACE_PX = 2 * RINGS + 16
_SHADING_PX = 9  # what is broader than this is shading, and no detail

_radius = np.arange(1, RINGS + 1, dtype=np.float32)[:, None]
_angle = np.linspace(0, 2 * np.pi, ANGLES, endpoint=False, dtype=np.float32)
_POLAR_X = _FACE_PX / 2 + _radius * np.cos(_angle)
_POLAR_Y = _FACE_PX / 2 + _radius * np.sin(_angle)
_RING_WEIGHT, _RING_MEAN = np.sqrt(_radius), np.full(ANGLES, 1 / ANGLES, np.float32)
# Places on each half, in lengths and widths, clear of the seam and of the rim.
_half = np.stack(np.meshgrid(np.linspace(0.16, 0.36, 7), np.linspace(-0.22, 0.22, 7)), axis=-1).reshape(-1, 2)
_HALF_PLACES = np.stack([-_half, _half]).astype(np.float32)
_CORE = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))


class Signature(NamedTuple):
    layers: Floats  # rings x angles x (RGB detail, silhouette)
    axis_deg: float


class _Fit(NamedTuple):
    template: Floats
    sides: Floats  # which face each tablet shows
    turns: Floats  # in steps of the signature
    misfits: Floats

    @property
    def unexplained(self) -> float:
        """The residual for each degree of freedom, with outliers capped."""
        spare = max(1, len(self.sides) - 3 * len(self.template))
        return float(np.minimum(self.misfits, np.quantile(self.misfits, 0.9)).sum() / spare)


def placement(
    centre: tuple[float, float], angle_deg: float, scale: float, target: tuple[float, float]
) -> Floats:
    """The affine map that moves `centre` to `target` and lays the given direction along +x."""
    matrix: Floats = cv2.getRotationMatrix2D(centre, angle_deg, scale)
    matrix[0, 2] += target[0] - centre[0]
    matrix[1, 2] += target[1] - centre[1]
    return matrix


def subpixel_minimum(before: float, least: float, after: float) -> float:
    """Where a parabola through three even samples is lowest, in steps from the middle one."""
    return 0.5 * (before - after) / max(before - 2 * least + after, 1e-9)


def signature(picture: Picture, contour: Contour) -> Signature:
    oversample = 2
    # Shrunk beforehand, a large picture needs no more samples than that against aliasing.
    shrink = max(1, int(contour.length / (2 * RINGS * oversample)))
    side = _FACE_PX * oversample
    middle = (side + oversample - 1) / 2
    scale = 2 * RINGS * oversample / contour.length
    matrix = placement(contour.centre, contour.axis_deg, scale, (middle, middle))
    small = shrunk(picture, shrink)
    from_small = matrix @ [[shrink, 0, (shrink - 1) / 2], [0, shrink, (shrink - 1) / 2], [0, 0, 1]]
    warped = cv2.warpAffine(small, from_small, (side, side), borderMode=cv2.BORDER_REPLICATE)
    face = cv2.resize(warped, (_FACE_PX, _FACE_PX), interpolation=cv2.INTER_AREA)

    # The rim and the shading follow the lamp, not the tablet: keep only the detail inside the rim.
    inside = np.zeros((_FACE_PX, _FACE_PX), np.uint8)
    rim = cv2.transform(contour.points[None], matrix) / oversample
    cv2.fillPoly(inside, [np.rint(rim).astype(np.int32)], (1,))
    layers = _detail(face, cv2.erode(inside, _CORE))
    np.tanh(layers, out=layers)
    # The silhouette is what turns a square or a triangle with a blank face. It is as loud as detail can be.
    layers[..., 3] = cv2.boxFilter(inside, cv2.CV_32F, (5, 5))
    polar = cv2.remap(layers, _POLAR_X, _POLAR_Y, cv2.INTER_LINEAR)
    return Signature(_normalised(polar), contour.axis_deg)


@kernel
def _detail(face: Bytes3, core: Bytes2) -> Floats:
    """Within the core, each colour less its mean nearby, in `LOUDEST_DETAIL`s. A fourth layer is left 0."""
    levels, width = _padded_core(face, core), 4 * _FACE_PX
    detail = np.zeros((_FACE_PX, _FACE_PX, 4), np.float32)
    of_columns, sums = np.empty(levels.shape[1], np.float32), np.empty(width, np.float32)
    for row in range(_FACE_PX):
        for at in range(len(of_columns)):
            total = np.float32(0)
            for other in range(_SHADING_PX):
                total += levels[row + other, at]
            of_columns[at] = total
        for at in range(width):
            total = np.float32(0)
            for other in range(_SHADING_PX):
                total += of_columns[at + 4 * other]
            sums[at] = total
        for at in range(_FACE_PX):
            share = np.float32(1) / (sums[4 * at + 3] + np.float32(1e-3 * _SHADING_PX**2))
            gain = core[row, at] * np.float32(1 / LOUDEST_DETAIL)
            for layer in range(3):
                detail[row, at, layer] = (face[row, at, layer] - sums[4 * at + layer] * share) * gain
    return detail


@helper
def _padded_core(face: Picture, core: Floats) -> Floats:
    """Rows of each pixel's colours, and a 1 to count it by."""
    reach = _SHADING_PX // 2
    levels = np.zeros((_FACE_PX + 2 * reach, 4 * (_FACE_PX + 2 * reach)), np.float32)
    for row in range(_FACE_PX):
        for at in range(_FACE_PX):
            for layer in range(4):
                level = face[row, at, layer] if layer < 3 else np.uint8(1)
                levels[row + reach, 4 * (at + reach) + layer] = level if core[row, at] else np.uint8(0)
    return levels


def _normalised(polar: Floats) -> Floats:
    """Each ring without its mean, and weighted by its length. The whole then has a length of 1."""
    rings = polar.reshape(RINGS, -1)
    rings -= cv2.repeat(_RING_MEAN @ polar, 1, ANGLES)
    rings *= _RING_WEIGHT
    rings *= 1 / (math.sqrt(np.vdot(rings, rings)) + 1e-6 / LOUDEST_DETAIL)
    return polar


class RotationMatcher:
    """A template, made ready for many tablets. An oblong one can only lie end for end."""

    def __init__(self, template: Floats, *, oblong: bool) -> None:
        self._oblong = oblong
        self._faces = len(template)
        flat = template.reshape(*template.shape[:2], -1)
        self._overlaps = flat @ flat.transpose(0, 2, 1)
        if oblong:
            self._turns = np.array([0, ANGLES // 2])
            ends = np.stack([template, np.roll(template, ANGLES // 2, axis=3)], axis=2)
            self._patterns: Floats = ends.reshape(-1, template[0, 0].size)
        else:
            self._turns = np.arange(ANGLES)
            spectra = np.fft.rfft(template, axis=3).conj()
            # For each frequency: rings and layers, by faces and terms.
            self._patterns = spectra.transpose(3, 2, 4, 0, 1).reshape(spectra.shape[3], -1, 3 * self._faces)

    def turn_deg(self, face: Signature) -> float:
        """How far past its long axis the tablet is turned."""
        [misfits] = self.misfits([face])
        side, best = divmod(int(misfits.argmin()), ANGLES)
        if self._oblong:
            return best * 360 / ANGLES
        between = subpixel_minimum(*misfits[side, [best - 1, best, (best + 1) % ANGLES]])
        return float((best + between) * 360 / ANGLES)

    def misfits(self, faces: Sequence[Signature]) -> Floats:
        """Tablets x faces x turns: the squared distance from what the template expects."""
        layers = np.array([face.layers for face in faces])
        if self._oblong:
            correlation = layers.reshape(len(faces), -1) @ self._patterns.T
        else:
            ours = np.fft.rfft(layers, axis=2).transpose(2, 0, 1, 3)
            ours = ours.reshape(len(ours), len(faces), -1)
            correlation = np.fft.irfft((ours @ self._patterns).transpose(1, 2, 0), ANGLES)
        correlation = correlation.reshape(len(faces), self._faces, 3, -1)  # and terms x turns
        terms = _terms(np.array([face.axis_deg for face in faces])[:, None], self._turns)
        terms = terms.swapaxes(1, 2)[:, None]
        misfits = np.full((len(faces), self._faces, ANGLES), np.inf)
        misfits[..., self._turns] = 1 + ((self._overlaps @ terms - 2 * correlation) * terms).sum(axis=2)
        return misfits


def end_contrast(picture: Picture, contour: Contour) -> Floats:
    """The colour of the half that its axis points to, less that of the other half."""
    matrix = placement(contour.centre, contour.axis_deg, 1, (0, 0))
    places = cv2.transform(
        _HALF_PLACES * np.array([contour.length, contour.width], np.float32),
        cv2.invertAffineTransform(matrix),
    )
    halves = cv2.remap(picture, places, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    # Medians, which neither print nor a glint moves.
    back, front = np.sort(halves, axis=1, kind="stable")[:, halves.shape[1] // 2].astype(np.float32)
    contrast: Floats = front - back
    return contrast


def learn_end_contrast(
    contrasts: Floats, axes_deg: Floats, shade: float
) -> tuple[float, float, float] | None:
    """The usual `end_contrast` of a two-tone product, with its lighter half in front. None for any other."""
    direction = np.linalg.svd(contrasts, full_matrices=False)[2][0]
    direction *= np.sign(direction.sum()) or 1
    least, usual = np.quantile(np.abs(contrasts @ direction), (0.1, 0.5))
    # A lamp at one end also makes that end lighter. Tablets that lie every way show it up.
    lie_every_way = np.abs(np.exp(2j * np.radians(axes_deg)).mean()) < 0.5
    hue = usual * np.linalg.norm(direction - direction.mean())
    is_paint = lie_every_way or hue > LEAST_END_CONTRAST or usual > LAMP_END_SHARE * shade * np.sqrt(3)
    if least < max(LEAST_END_CONTRAST, usual / 2) or not is_paint:
        return None
    red, green, blue = (usual * direction).round(1).tolist()
    return red, green, blue


def learn_template(faces: Sequence[Signature], *, oblong: bool) -> Floats:
    """Faces x terms x a signature's shape."""
    one = _fit_one_face(faces, oblong)
    fewest = max(FEWEST_OF_A_FACE, SECOND_FACE_SHARE * len(faces))
    if len(faces) < 2 * fewest:
        return one.template
    # A second face is among the tablets that fit worst, though the very worst may be outliers.
    ranked = np.argsort(one.misfits)
    pairs = np.linspace((0, 0.95), (0.4, 0.55), _STARTS) * len(faces)
    two = _best_fit(faces, [[faces[at] for at in ranked[pair]] for pair in pairs.astype(int)], oblong)
    most_unexplained = min(SECOND_FACE_GAIN * one.unexplained, one.unexplained - LEAST_SECOND_FACE)
    if two.unexplained > most_unexplained or np.bincount(two.sides, minlength=2).min() < fewest:
        return one.template
    return _each_alone(faces, two.sides, one, oblong)


def learn_two_faces(faces: Sequence[Signature], sides: Floats, *, oblong: bool) -> Floats:
    """A template for tablets of which it is known which face each shows."""
    return _each_alone(faces, sides, _fit_one_face(faces, oblong), oblong)


def _each_alone(faces: Sequence[Signature], sides: Floats, one: _Fit, oblong: bool) -> Floats:
    turns = np.empty_like(one.turns)
    for side in (0, 1):
        shown = np.flatnonzero(sides == side)
        alone = _fit_one_face([faces[at] for at in shown.tolist()], oblong).turns
        # Each face lies as it mostly did with one template, so whatever the two share is in one place.
        turns[shown] = (alone + np.bincount((one.turns[shown] - alone) % ANGLES).argmax()) % ANGLES
    return _regress(faces, sides, turns, 2)


def _fit_one_face(faces: Sequence[Signature], oblong: bool) -> _Fit:
    return _best_fit(faces, [[start] for start in faces[:: math.ceil(len(faces) / _STARTS)]], oblong)


def _best_fit(faces: Sequence[Signature], starts: Sequence[Sequence[Signature]], oblong: bool) -> _Fit:
    """Aligns the faces to a template and refits it, by turns. It starts often, against local minima."""

    def improved(template: Floats, rounds: int) -> _Fit:
        for _ in range(rounds):
            misfits = RotationMatcher(template, oblong=oblong).misfits(faces).reshape(len(faces), -1)
            sides, turns = np.divmod(misfits.argmin(axis=1), ANGLES)
            template = _regress(faces, sides, turns, len(template))
        return _Fit(template, sides, turns, misfits.min(axis=1))

    fits = (improved(_seeded(seeds, relief=relief), _ROUNDS) for seeds in starts for relief in (False, True))
    return improved(min(fits, key=lambda fit: fit.unexplained).template, 2 * _ROUNDS)


def _seeded(seeds: Sequence[Signature], *, relief: bool) -> Floats:
    shares = [_terms(seed.axis_deg, np.array(0)) * ((0, 1, 1) if relief else (1, 0, 0)) for seed in seeds]
    faces = [np.multiply.outer(share, seed.layers) for share, seed in zip(shares, seeds, strict=True)]
    return np.stack(faces)


def _regress(faces: Sequence[Signature], sides: Floats, turns: Floats, count: int) -> Floats:
    terms = _terms(np.array([face.axis_deg for face in faces]), turns)
    aligned = np.stack([np.roll(face.layers, -turn, axis=1) for face, turn in zip(faces, turns, strict=True)])
    # If the tablets all lie one way, print cannot be told from relief, and is the likelier.
    prior = np.diag([1e-6, 0.5, 0.5])
    shown = (terms * (sides == side)[:, None] for side in range(count))
    weights = np.stack([np.linalg.solve(each.T @ each + prior, each.T) for each in shown])
    return np.tensordot(weights.astype(np.float32), aligned, 1)


def _terms(axis_deg: Floats | float, turns: Floats) -> Floats:
    angle = np.radians(axis_deg) + turns * (2 * np.pi / ANGLES)
    terms = np.ones((*angle.shape, 3))
    terms[..., 1], terms[..., 2] = np.cos(angle), np.sin(angle)
    return terms
