"""A product's colour: learnt from good tablets, and measured on a few hundred pixels of each aligned one.

Levels are read as sRGB, and delta E is CIE76. The belt round a tablet shows how the lamp has drifted. But a
changed belt may only be dusty, so a tablet is read both ways, and the reading nearer to the standard counts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict

from pillgate.imaging.pixels import Floats, Mask, Picture
from pillgate.imaging.product import Crop, Geometry

GRID_PLACES = 640  # over the tablet's box
RIM_SHARE = 0.12  # of the way from the rim to the centre; the rim mirrors the belt
SEAM_SHARE = 0.08  # of the length, on each side of the middle of a two-colour product
BELT_PLACES = 12  # on each side of the picture
# A part's pixels are ranked, and a tone is the mean of a run of ranks. The ends hold specks and glints.
TONE_EDGES = 0.03, 0.18, 0.36, 0.64, 0.82, 0.97
MAIN_TONE = 2  # it is the part's colour, which neither print nor a hole moves

MOST_LAMP_DRIFT = 0.12  # the daemon stops passing at 0.1
BELT_DOUBT_LEVELS = 0.5  # rounding; on a black belt it hides much of the lamp's drift
CLIPPED_LEVEL = 245

# What the shade must not take for a change of lightness, though no taught tablet shows it.
LOT_DELTA_E, LAMP_CAST, CONTRAST_CHANGE, NOISE_LEVELS = 3, 0.015, 0.05, 0.6
USUAL_GAINS = 0.05, 0.95  # quantiles
FOLDS = 5
FACE_DELTA_E, FEWEST_OF_A_FACE = 10, 6

Rgb = tuple[float, float, float]


class ColourReading(NamedTuple):
    delta_e: float
    shade: float  # 1 is the standard's


class FaceColour(BaseModel):
    """How the product looks with one face up."""

    model_config = ConfigDict(frozen=True)

    colours: list[Rgb]  # of each part
    usual_gains: tuple[float, float]  # good tablets run from darker to lighter, and the nearest counts
    shade_weights: list[float]  # times the tones, they give the shade in which good tablets differ least


class ColourStandard(BaseModel):
    model_config = ConfigDict(frozen=True)

    places: list[str]  # rows of a grid over the tablet's box: each place has its part's number, or a dot
    belt: Rgb
    faces: list[FaceColour]


@dataclass(frozen=True)
class ColourSample:
    """All that learning needs of one good tablet."""

    grid: Picture
    inside: Mask
    belt: Floats

    @classmethod
    def of(cls, crop: Crop, geometry: Geometry) -> "ColourSample":
        grid = _Grid.over(geometry)
        widened = np.vstack([grid.to_picture(crop, 1 / (1 - RIM_SHARE)), (0, 0, 1)])
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        inside = cv2.warpAffine(crop.cut.weight, crop.cut.from_picture @ widened, grid.size, flags=flags)
        return cls(grid.sample(crop), inside > 127, _belt(crop.picture))


class _Grid(NamedTuple):
    size: tuple[int, int]  # columns and rows
    step_px: float

    @classmethod
    def over(cls, geometry: Geometry, size: tuple[int, int] | None = None) -> "_Grid":
        length = geometry.length.typical
        aspect = length / geometry.width.typical if geometry.oblong else 1
        columns = round(math.sqrt(GRID_PLACES * aspect))
        size = size or (columns, round(columns / aspect))
        return cls(size, length / size[0])

    def to_picture(self, crop: Crop, widening: float = 1) -> Floats:
        """The affine map from a place to its pixel. The grid is turned as the crop is."""
        cos, sin, _ = crop.cut.from_picture[0].tolist()
        step = widening * self.step_px / math.hypot(cos, sin)
        cos, sin = step * cos, step * sin
        x, y = crop.contour.centre
        column, row = (self.size[0] - 1) / 2, (self.size[1] - 1) / 2
        return np.array(
            [(cos, -sin, x - cos * column + sin * row), (sin, cos, y - sin * column - cos * row)],
        )

    def sample(self, crop: Crop) -> Picture:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(crop.picture, self.to_picture(crop), self.size, flags=flags)


def _belt(picture: Picture) -> Floats:
    step = max(1, min(picture.shape[:2]) // BELT_PLACES)
    border = np.concatenate(
        [picture[0, ::step], picture[-1, ::step], picture[::step, 0], picture[::step, -1]]
    )
    border.sort(axis=0)
    median: Floats = border[len(border) // 2]
    return median


class _Parts:
    """Turns a sampled grid into tones: a row for each tone of each part, in RGB."""

    def __init__(self, places: Sequence[str]) -> None:
        flat = np.array(list("".join(places)))
        found = [np.flatnonzero(flat == name) for name in sorted(set(flat) - {"."})]
        count = min(map(len, found))
        even = np.stack([part[np.linspace(0, len(part) - 1, count).astype(int)] for part in found])
        self._bytes = 3 * even[:, None] + np.arange(3)[:, None]  # parts x channels x places
        ranks, edges = (np.arange(count) + 0.5) / count, np.array(TONE_EDGES)
        runs = (edges[:-1] <= ranks[:, None]) & (ranks[:, None] < edges[1:])
        self._means = (runs / runs.sum(axis=0)).astype(np.float32)

    def tones(self, grid: Picture) -> Floats:
        """Parts x channels x tones."""
        ranked = grid.take(self._bytes)
        ranked.sort(kind="stable")  # a radix sort
        tones: Floats = ranked.astype(np.float32) @ self._means
        return tones


class _Face:
    def __init__(self, face: FaceColour) -> None:
        self._labs = [lab(*colour) for colour in face.colours]
        self._weights = np.array(face.shade_weights, np.float32)
        self._darkest, self._lightest = face.usual_gains
        self._levels = _levels(face.colours)

    def read(self, tones: Floats, dimmest: float, brightest: float) -> ColourReading:
        """The lamp gives between these two shares of the light in which the product was taught."""
        colours = tones[..., MAIN_TONE].tolist()
        gain = _clamped(_levels(colours) / self._levels, dimmest * self._darkest, brightest * self._lightest)
        delta_e = max(
            math.dist(lab(red / gain, green / gain, blue / gain), taught)
            for (red, green, blue), taught in zip(colours, self._labs, strict=True)
        )
        shade = float(tones.ravel() @ self._weights)
        return ColourReading(delta_e, shade / _clamped(shade, dimmest, brightest))


def _levels(colours: Sequence[Sequence[float]]) -> float:
    """Their lightness, in one number that a change of hue hardly moves. It is never 0."""
    return max(1, sum(0.3 * red + 0.6 * green + 0.1 * blue for red, green, blue in colours))


class Colorimeter:
    """A standard, made ready for many tablets."""

    def __init__(self, standard: ColourStandard, geometry: Geometry) -> None:
        self._grid = _Grid.over(geometry, (len(standard.places[0]), len(standard.places)))
        self._parts = _Parts(standard.places)
        self._faces = [_Face(face) for face in standard.faces]
        self._belt = standard.belt

    def read(self, crop: Crop) -> ColourReading:
        return _read(self._parts.tones(self._grid.sample(crop)), _belt(crop.picture), self._belt, self._faces)


def _read(tones: Floats, belt: Floats, taught_belt: Rgb, faces: Sequence[_Face]) -> ColourReading:
    now, taught = belt.tolist(), [max(level, 1.0) for level in taught_belt]
    gain, doubt = sum(now) / sum(taught), 3 * BELT_DOUBT_LEVELS / sum(taught)
    dimmest = _clamped(gain - doubt, 1 - MOST_LAMP_DRIFT, 1)
    brightest = _clamped(gain + doubt, 1, 1 + MOST_LAMP_DRIFT)
    readings = [face.read(tones, dimmest, brightest) for face in faces]

    excess = [level - gain * usual for level, usual in zip(now, taught, strict=True)]
    if max(map(abs, excess)) > BELT_DOUBT_LEVELS and abs(gain - 1) <= MOST_LAMP_DRIFT:
        sure = (levels - _clamped(levels, -BELT_DOUBT_LEVELS, BELT_DOUBT_LEVELS) for levels in excess)
        cast = [
            [1 + _clamped(levels / (gain * usual), -MOST_LAMP_DRIFT, MOST_LAMP_DRIFT)]
            for levels, usual in zip(sure, taught, strict=True)
        ]
        balanced = tones / np.array(cast, np.float32)
        readings += [face.read(balanced, dimmest, brightest) for face in faces]
    return min(readings)


def _clamped(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


def lab(red: float, green: float, blue: float) -> tuple[float, float, float]:
    """CIELAB of sRGB levels, in D65. For one colour, a call of OpenCV takes several times as long."""
    red, green, blue = _linear(red), _linear(green), _linear(blue)
    x = _compressed(0.43395 * red + 0.37621 * green + 0.18984 * blue)
    y = _compressed(0.21267 * red + 0.71516 * green + 0.07217 * blue)
    z = _compressed(0.01776 * red + 0.10948 * green + 0.87276 * blue)
    return 116 * y - 16, 500 * (x - y), 200 * (y - z)


def _linear(level: float) -> float:
    return level / 3294.6 if level <= 10.31 else math.pow((level + 14.025) / 269.025, 2.4)


def _compressed(share: float) -> float:
    return math.cbrt(share) if share > 0.008856 else 7.787 * share + 4 / 29


def learn_colour(
    samples: Sequence[ColourSample], geometry: Geometry
) -> tuple[ColourStandard, list[ColourReading]]:
    """With each tablet's reading against a standard that was learnt without it."""
    places = _learn_places(samples, two_colour=geometry.end_contrast is not None)
    parts = _Parts(places)
    tones = np.stack([parts.tones(sample.grid) for sample in samples]).astype(float)
    red, green, blue = np.median([sample.belt for sample in samples], axis=0).tolist()
    faces, readings = [], []
    for shown in _by_face(tones):
        faces.append(_learn_face(tones[shown]))
        for held_out in np.array_split(shown, FOLDS):  # in runs, since pictures come in lots
            face = _Face(_learn_face(tones[np.setdiff1d(shown, held_out)]))
            readings += [_read(tones[at], samples[at].belt, (red, green, blue), [face]) for at in held_out]
    return ColourStandard(places=places, belt=(red, green, blue), faces=faces), readings


def _learn_places(samples: Sequence[ColourSample], *, two_colour: bool) -> list[str]:
    covered = np.mean([sample.inside for sample in samples], axis=0)
    columns = covered.shape[1]
    along = (np.arange(columns) + 0.5) / columns - 0.5
    names = np.select([along < -SEAM_SHARE, along > SEAM_SHARE], ["1", "2"], ".") if two_colour else "1"
    return ["".join(row) for row in np.where(covered >= 0.9 * covered.max(), names, ".")]


def _by_face(tones: Floats) -> list[Floats]:
    """The tablets' numbers, in two groups if the product has two faces that differ plainly in colour."""
    labs = np.array([[lab(*part) for part in tablet] for tablet in tones[..., MAIN_TONE].tolist()])
    labs = labs.reshape(len(tones), -1) - labs.mean(axis=0).ravel()
    along = labs @ np.linalg.svd(labs, full_matrices=False)[2][0]
    ranked = np.argsort(along)
    gaps = np.diff(along[ranked])[FEWEST_OF_A_FACE - 1 : 1 - FEWEST_OF_A_FACE]
    if gaps.max(initial=0) < FACE_DELTA_E:
        return [np.arange(len(tones))]
    return [np.sort(group) for group in np.split(ranked, [FEWEST_OF_A_FACE + gaps.argmax()])]


def _learn_face(tones: Floats) -> FaceColour:
    """The shade's weights are by generalised least squares: what varies among good tablets counts less."""
    typical = np.median(tones, axis=0)
    casts = [LAMP_CAST * typical * np.eye(3)[channel][:, None] for channel in range(3)]
    hues = [_hue_step(typical, step) for step in ((LOT_DELTA_E, 0), (0, LOT_DELTA_E))]
    contrast = CONTRAST_CHANGE * (typical - typical[..., MAIN_TONE, None])
    unseen = np.reshape([*casts, *hues, contrast], (-1, typical.size))
    flat = tones.reshape(len(tones), -1)
    covariance = np.cov(flat.T) + unseen.T @ unseen + NOISE_LEVELS**2 * np.eye(typical.size)

    # A clipped tone is steady, but says nothing of the shade.
    used = typical.ravel() <= max(CLIPPED_LEVEL, typical.min())
    weights = np.zeros(typical.size)
    weights[used] = np.linalg.solve(covariance[np.ix_(used, used)], typical.ravel()[used] + 1)
    weights /= max(np.median(flat @ weights), 1e-6)
    colours = typical[..., MAIN_TONE].round(2).tolist()
    gains = np.array([_levels(tablet) for tablet in tones[..., MAIN_TONE].tolist()]) / _levels(colours)
    darkest, lightest = np.quantile(gains, USUAL_GAINS).round(3).tolist()
    return FaceColour(
        colours=colours, usual_gains=(darkest, lightest), shade_weights=weights.round(7).tolist()
    )


def _hue_step(tones: Floats, step: tuple[float, float]) -> Floats:
    """How their levels change with a step in a* and b*."""
    labs = cv2.cvtColor((tones.transpose(0, 2, 1) / 255).astype(np.float32), cv2.COLOR_RGB2Lab)
    half = np.array((0, *step), np.float32) / 2
    after, before = (cv2.cvtColor(moved, cv2.COLOR_Lab2RGB) for moved in (labs + half, labs - half))
    return 255 * (after - before).transpose(0, 2, 1)
