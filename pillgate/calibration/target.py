"""The printed target, and what the shape of its grid in a picture says about the camera.

Beside each square is a small one, placed so that the grid differs from its mirror image however it is turned.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, Raw

SHEET_MM = 297.0, 210.0  # across the belt and along it: A4
MARGIN_MM = 12.0
BARS_MM = 22.0, 62.0  # along the sheet
GRID_MM = 70.0, 186.0
RULER_MM = 200
SQUARE, SMALL_SQUARE = 0.4, 0.14  # of the pitch
SMALL_OFFSET = 0.39, 0.17

PAPER_LEVEL = 50
INK = 0.55  # of the paper around it
FEWEST_SQUARES = 12
MOST_SQUARES = 4000
ASTRAY = 0.2  # of a pitch


class Rectangle(NamedTuple):
    """In millimetres from the sheet's top left corner."""

    x: float
    y: float
    width: float
    height: float


def rectangles(pitch_mm: float) -> list[Rectangle]:
    def square(x: float, y: float, share: float) -> Rectangle:
        side = share * pitch_mm
        return Rectangle(x - side / 2, y - side / 2, side, side)

    columns = math.floor((SHEET_MM[0] - 2 * MARGIN_MM) / pitch_mm)
    rows = math.floor((GRID_MM[1] - GRID_MM[0]) / pitch_mm)
    shapes = []
    for x in (MARGIN_MM + (column + 0.3) * pitch_mm for column in range(columns)):
        shapes.append(Rectangle(x - pitch_mm / 4, BARS_MM[0], pitch_mm / 2, BARS_MM[1] - BARS_MM[0]))
        for y in (GRID_MM[0] + (row + 0.5) * pitch_mm for row in range(rows)):
            beside = x + SMALL_OFFSET[0] * pitch_mm, y + SMALL_OFFSET[1] * pitch_mm
            shapes += [square(x, y, SQUARE), square(*beside, SMALL_SQUARE)]
    return shapes


@dataclass(frozen=True)
class Lattice:
    steps: Floats  # its columns are the two steps from a square to its neighbours, in pixels
    centres: Floats
    residuals: Floats  # of each centre from a perfect grid
    is_mirrored: bool | None  # None if the small squares do not show

    def mm_per_px(self, pitch_mm: float) -> tuple[float, float]:
        """Across and along. However the sheet is turned, each row of `steps` is one pitch long."""
        across, along = pitch_mm / np.linalg.norm(self.steps, axis=1)
        return float(across), float(along)

    @property
    def skew(self) -> float:
        """The sine of the angle by which rows and columns are not square."""
        across, along = self.steps / np.linalg.norm(self.steps, axis=1, keepdims=True)
        return float(abs(across @ along))


def find_lattice(raw: Raw, pitch_px: float) -> Lattice | None:
    """`pitch_px` need only be rough."""
    squares, small = _marks(raw, pitch_px)
    if not FEWEST_SQUARES <= len(squares) <= MOST_SQUARES:
        return None
    origin = squares[np.linalg.norm(squares - np.median(squares, axis=0), axis=1).argmin()]
    offsets = squares - origin
    distances = np.linalg.norm(offsets, axis=1)
    first, *others = offsets[distances.argsort()[1:25]]
    sideways = (one for one in others if abs(one @ first) < 0.5 * np.linalg.norm(one) * np.linalg.norm(first))
    if (second := next(sideways, None)) is None:
        return None
    steps = np.array([first, second]).T
    steps = steps if np.linalg.det(steps) > 0 else steps[:, ::-1]

    # The grid is numbered outwards, so that a small error in its first steps cannot add up to a whole one.
    for reach in (2.5, 5, 10, 20, 40, np.inf):
        places = np.linalg.solve(steps, (squares - origin).T).T
        numbers = np.rint(places)
        fits = (np.abs(places - numbers).max(axis=1) < ASTRAY) & (np.abs(numbers).max(axis=1) < reach)
        terms = np.column_stack([numbers[fits], np.ones(fits.sum())])
        solution, _, rank, _ = np.linalg.lstsq(terms, squares[fits])
        if rank < 3:
            return None
        steps, origin = solution[:2].T, solution[2]
    if fits.sum() < max(FEWEST_SQUARES, 0.7 * len(squares)):
        return None
    residuals = squares[fits] - terms @ solution
    return Lattice(steps, squares[fits], residuals, _is_mirrored(np.linalg.solve(steps, (small - origin).T)))


def _is_mirrored(places: Floats) -> bool | None:
    """A quarter turn leaves four times a small square's bearing as it is, and a mirror negates it."""
    across, along = places - np.rint(places)
    agreement = float(np.sin(4 * np.arctan2(along, across)).mean()) if len(across) >= FEWEST_SQUARES else 0
    return None if abs(agreement) < 0.5 else agreement < 0


def _marks(raw: Raw, pitch_px: float) -> tuple[Floats, Floats]:
    """The centres of the whole squares, and of the small ones."""
    grey = cv2.resize(raw, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)  # one Bayer cell to a pixel
    grey = cv2.cvtColor(grey, cv2.COLOR_RGB2GRAY) if grey.ndim == 3 else grey
    paper = cv2.morphologyEx(grey, cv2.MORPH_CLOSE, np.ones((1, int(pitch_px / 2) | 1), np.uint8))
    ink = (grey < INK * paper.astype(np.float32)) & (paper > PAPER_LEVEL)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(ink.astype(np.uint8))
    left, top, width, height, area = stats[1:].T
    is_whole = (left > 0) & (top > 0) & (left + width < grey.shape[1]) & (top + height < len(grey))
    is_compact = is_whole & (np.maximum(width, height) < 4 * np.minimum(width, height))
    likely = area[is_compact & (np.abs(np.log(area / (SQUARE * pitch_px / 2) ** 2)) < np.log(4))]
    if not len(likely):
        return np.empty((0, 2)), np.empty((0, 2))
    size = area / np.quantile(likely, 0.75)
    places = 2 * _centres(labels, grey, paper) + 0.5
    is_small = np.abs(np.log(size / (SMALL_SQUARE / SQUARE) ** 2)) < np.log(2.5)
    return places[is_compact & (np.abs(size - 1) < 0.25)], places[is_compact & is_small]


def _centres(labels: Floats, grey: Raw, paper: Raw) -> Floats:
    """Weighted by darkness: a straight row of squares would all be rounded the same way."""
    grown = cv2.dilate(labels.astype(np.float32), np.ones((3, 3), np.uint8))
    rows, columns = places = np.nonzero(grown)
    marks = np.where(labels[places] > 0, labels[places], grown[places]).astype(int)
    darkness = (1 - grey[places] / np.maximum(paper[places], 1)).clip(min=0)
    total, *moments = (np.bincount(marks, darkness * factor)[1:] for factor in (1, columns, rows))
    centres: Floats = np.transpose(moments / total)
    return centres
